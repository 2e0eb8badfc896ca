package query

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	estimatorpb "github.com/isoline-project/isoline/proto/karmada/estimator"
	"github.com/isoline-project/isoline/services/topology/fleet/estimator"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
	"github.com/isoline-project/isoline/services/topology/model"
)

type estimatorServer struct {
	estimatorpb.UnimplementedEstimatorServer
	*Server
}

func (s estimatorServer) MaxAvailableReplicas(_ context.Context, request *estimatorpb.MaxAvailableReplicasRequest) (*estimatorpb.MaxAvailableReplicasResponse, error) {
	n, err := estimate(s.Server, request, estimator.Replicas, room.Needs...)
	return &estimatorpb.MaxAvailableReplicasResponse{Replicas: n}, err
}

func (s estimatorServer) MaxAvailableComponentSets(_ context.Context, request *estimatorpb.MaxAvailableComponentSetsRequest) (*estimatorpb.MaxAvailableComponentSetsResponse, error) {
	n, err := estimate(s.Server, request, estimator.Sets, room.Needs...)
	return &estimatorpb.MaxAvailableComponentSetsResponse{Sets: n}, err
}

func (s estimatorServer) GetUnschedulableReplicas(_ context.Context, request *estimatorpb.GetUnschedulableReplicasRequest) (*estimatorpb.GetUnschedulableReplicasResponse, error) {
	n, err := estimate(s.Server, request, estimator.Unschedulable, pb.Kind_KIND_POD, pb.Kind_KIND_REPLICA_SET)
	return &estimatorpb.GetUnschedulableReplicasResponse{Replicas: n}, err
}

// estimate gives [estimator.Unknown] unless the cluster's facts of the kinds needed are fresh.
func estimate[R interface{ GetCluster() string }](s *Server, request R, count func(*model.State, R, time.Time) (int32, error), needs ...pb.Kind) (int32, error) {
	if request.GetCluster() == "" {
		return 0, status.Error(codes.InvalidArgument, "the request names no cluster")
	}
	now := time.Now()
	views, _ := s.views(request.GetCluster()) // none if it is not watched, or not loaded yet
	if len(views) == 0 || views[0].Staleness(now, needs...) != "" {
		return estimator.Unknown, nil
	}
	n, err := count(views[0].State, request, now)
	if err != nil {
		return 0, status.Error(codes.InvalidArgument, err.Error())
	}
	return n, nil
}
