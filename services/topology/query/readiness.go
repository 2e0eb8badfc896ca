package query

import "google.golang.org/grpc"

func (*Server) registerReadiness(grpc.ServiceRegistrar) {}
