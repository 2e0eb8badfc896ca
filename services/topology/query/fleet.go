package query

import (
	"cmp"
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

func (s estimatorServer) MaxAvailableReplicas(ctx context.Context, request *estimatorpb.MaxAvailableReplicasRequest) (*estimatorpb.MaxAvailableReplicasResponse, error) {
	n, err := estimate(ctx, s.Server, request, estimator.CountReplicas, room.Needs...)
	return &estimatorpb.MaxAvailableReplicasResponse{Replicas: n}, err
}

func (s estimatorServer) MaxAvailableComponentSets(ctx context.Context, request *estimatorpb.MaxAvailableComponentSetsRequest) (*estimatorpb.MaxAvailableComponentSetsResponse, error) {
	n, err := estimate(ctx, s.Server, request, estimator.CountSets, room.Needs...)
	return &estimatorpb.MaxAvailableComponentSetsResponse{Sets: n}, err
}

func (s estimatorServer) GetUnschedulableReplicas(ctx context.Context, request *estimatorpb.GetUnschedulableReplicasRequest) (*estimatorpb.GetUnschedulableReplicasResponse, error) {
	count := func(_ context.Context, state *model.State, request *estimatorpb.GetUnschedulableReplicasRequest, now time.Time) (int32, error) {
		return estimator.Unschedulable(state, request, now) // one pass over one ReplicaSet's pods
	}
	n, err := estimate(ctx, s.Server, request, count, pb.Kind_KIND_POD, pb.Kind_KIND_REPLICA_SET)
	return &estimatorpb.GetUnschedulableReplicasResponse{Replicas: n}, err
}

// estimate gives [estimator.Unknown] unless the cluster's facts of the kinds needed are fresh.
func estimate[R interface{ GetCluster() string }](ctx context.Context, s *Server, request R, count func(context.Context, *model.State, R, time.Time) (int32, error), needs ...pb.Kind) (int32, error) {
	if request.GetCluster() == "" {
		return 0, status.Error(codes.InvalidArgument, "the request names no cluster")
	}
	now := time.Now()
	views, _ := s.views(request.GetCluster()) // none if it is not watched, or not loaded yet
	if len(views) == 0 || views[0].Staleness(now, needs...) != "" {
		return estimator.Unknown, nil
	}
	n, err := count(ctx, views[0].State, request, now)
	if err != nil {
		return 0, cmp.Or(ctx.Err(), invalid("", err))
	}
	return n, nil
}
