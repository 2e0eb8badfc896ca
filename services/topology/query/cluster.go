package query

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

const (
	decisionTimeout = 10 * time.Second
	decisionRetry   = 20 * time.Millisecond
)

type clusterServer struct {
	pb.UnimplementedClusterServiceServer
	*Server
}

// decide records what choose returns for a cluster's latest view, and chooses again
// if another decision comes first. When it returns, this replica's view shows it.
func (s *Server) decide(ctx context.Context, cluster string, choose func(*view.View) ([]*pb.Delta, error)) (revision uint64, err error) {
	if err := s.live(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, decisionTimeout)
	defer cancel()
	for {
		views, err := s.views(cluster)
		if err != nil {
			return 0, err
		}
		v := views[0]
		deltas, err := choose(v)
		if err != nil {
			return 0, err
		}
		entries, err := s.replica.Commit(ctx, store.Commit{Cluster: v.Cluster, DecidedAt: &v.Position, Deltas: deltas, Traceparent: telemetry.Traceparent(ctx)})
		if errors.Is(err, store.ErrConflict) {
			time.Sleep(decisionRetry)
			continue
		} else if err != nil {
			return 0, err
		}
		_, err = s.replica.Await(ctx, v.Cluster, entries[0].Revision)
		return entries[0].Revision, err
	}
}

// impose records a decision that depends on no other, so that none can get in before it
// again and again. It works on a cluster that has not loaded, too.
func (s *Server) impose(ctx context.Context, cluster string, delta *pb.Delta) (revision uint64, err error) {
	if err := s.live(); err != nil {
		return 0, err
	}
	if _, err := s.views(cluster); err != nil {
		return 0, err
	}
	committing, cancel := context.WithTimeout(ctx, decisionTimeout)
	defer cancel()
	entries, err := s.replica.Commit(committing, store.Commit{Cluster: cluster, Imposed: true, Deltas: []*pb.Delta{delta}, Traceparent: telemetry.Traceparent(ctx)})
	if err != nil {
		return 0, err
	}
	// A view that is still behind after a lease's term is stale, and so leads to no write.
	ctx, cancel = context.WithTimeout(ctx, store.LeaseTerm)
	defer cancel()
	_, _ = s.replica.Await(ctx, cluster, entries[0].Revision)
	return entries[0].Revision, nil
}

func (s clusterServer) PauseCluster(ctx context.Context, req *pb.PauseClusterRequest) (*pb.PauseClusterResponse, error) {
	revision, err := s.impose(ctx, req.Cluster, fact.Put(&pb.Fact{Key: fact.PauseKey.Proto()}))
	return &pb.PauseClusterResponse{Revision: revision}, err
}

func (s clusterServer) ResumeCluster(ctx context.Context, req *pb.ResumeClusterRequest) (*pb.ResumeClusterResponse, error) {
	revision, err := s.impose(ctx, req.Cluster, fact.Remove(fact.PauseKey))
	return &pb.ResumeClusterResponse{Revision: revision}, err
}

func (s clusterServer) ApproveCluster(ctx context.Context, req *pb.ApproveClusterRequest) (_ *pb.ApproveClusterResponse, err error) {
	reply := &pb.ApproveClusterResponse{}
	reply.Revision, err = s.decide(ctx, req.Cluster, func(v *view.View) (records []*pb.Delta, err error) {
		if req.ApprovalId != "" {
			if v, err = narrowToDiff(v, req.ApprovalId); err != nil {
				return nil, err
			}
		}
		now := time.Now()
		for _, p := range v.Plans {
			if reason := v.Staleness(now, p.Needs...); reason != "" && p.Braked() {
				return nil, status.Errorf(codes.FailedPrecondition, "nothing was approved, because cluster %s is stale: %s", v.Cluster, reason)
			}
		}
		records, reply.Approved = v.Approval(now)
		return records, nil
	})
	return reply, err
}

// narrowToDiff returns v with only the plans that an approval id names.
func narrowToDiff(v *view.View, approvalID string) (*view.View, error) {
	ids, narrow := strings.Split(approvalID, approvalSeparator), *v
	narrow.Plans = slices.DeleteFunc(slices.Clone(v.Plans), func(p view.Plan) bool { return !p.Braked() || !slices.Contains(ids, p.BrakeID()) })
	if len(narrow.Plans) != len(ids) {
		return nil, status.Errorf(codes.FailedPrecondition,
			"nothing was approved: the writes that wait for approval in cluster %s have changed since that diff; read `isoline diff` again", v.Cluster)
	}
	return &narrow, nil
}

func (s clusterServer) ForgetCluster(ctx context.Context, req *pb.ForgetClusterRequest) (*pb.ForgetClusterResponse, error) {
	if err := s.live(); err != nil {
		return nil, err
	}
	if _, err := s.views(req.Cluster); err != nil {
		return nil, err
	}
	followed := s.replica.Cluster(req.Cluster)
	if err := s.store.Forget(ctx, req.Cluster); err != nil {
		return nil, err
	}
	if followed != nil {
		select {
		case <-followed.Done():
		case <-time.After(time.Second): // a watcher has already taken the name again
		}
	}
	return &pb.ForgetClusterResponse{}, nil
}
