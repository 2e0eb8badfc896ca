package query

import "google.golang.org/grpc"

func (*Server) registerGangs(grpc.ServiceRegistrar) {}
