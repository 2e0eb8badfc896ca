package query

import "google.golang.org/grpc"

func (*Server) registerFleet(grpc.ServiceRegistrar) {}
