package query

import "google.golang.org/grpc"

func (*Server) registerPlacement(grpc.ServiceRegistrar) {}
