package query

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

// Lists in replies are cut at these lengths; the counts beside them are whole.
const (
	maxProblems = 1000
	maxWrites   = 10_000
)

func (s topologyServer) GetStatus(_ context.Context, req *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}
	reply := &pb.GetStatusResponse{}
	for _, v := range views {
		reply.Clusters = append(reply.Clusters, clusterStatus(v, time.Now()))
	}
	return reply, nil
}

func clusterStatus(v *view.View, now time.Time) *pb.ClusterStatus {
	c := &pb.ClusterStatus{
		Basis: v.Basis(now, needs(v, nil)...), Uid: v.UID, Labels: v.Settings().GetClusterLabels(),
		Watcher: v.Watcher, Writer: v.Writer, Paused: v.Paused(), Levels: v.Levels,
		FailingWriteCount: uint32(v.Count(pb.Kind_KIND_FAILURE)),
	}
	if !v.Earliest.IsZero() {
		c.EarliestTime = timestamppb.New(v.Earliest)
	}
	for _, kind := range fact.Kinds() {
		if f := v.Freshness(kind); f != nil {
			c.Kinds = append(c.Kinds, &pb.KindStatus{Kind: kind, State: f.State, Error: f.Error, Objects: uint32(v.Count(kind))})
		}
	}
	for _, p := range v.Plans {
		for step := range p.Steps() {
			if !step.Announces() {
				c.PendingWrites++
			}
		}
	}
	if v.Fault != "" {
		c.Problems, c.ProblemCount = []*pb.Problem{{Reason: "ServiceFault", Message: v.Fault}}, 1
	}
	for problem := range v.Problems() {
		if c.ProblemCount++; len(c.Problems) < maxProblems {
			c.Problems = append(c.Problems, problem)
		}
	}
	for record := range v.All(pb.Kind_KIND_FAILURE) {
		if len(c.FailingWrites) == maxProblems {
			break
		}
		c.FailingWrites = append(c.FailingWrites, &pb.FailingWrite{Failure: record.GetFailure(), Since: record.CreateTime})
	}
	return c
}

// needs returns the kinds that some features read; all features if there are none.
func needs(v *view.View, features []pb.Feature) (kinds []pb.Kind) {
	for _, p := range v.Plans {
		if len(features) == 0 || slices.Contains(features, p.Feature) {
			kinds = append(kinds, p.Needs...)
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}
