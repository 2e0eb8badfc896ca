package query

import (
	"context"
	"sync"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
)

type placementServer struct {
	pb.UnimplementedPlacementServiceServer
	*Server
}

// bestOffer keeps the best of the clusters' placements, and of equally good ones the first by the cluster's name.
type bestOffer struct {
	mu        sync.Mutex
	cluster   string
	placement *placement.Placement
}

func (b *bestOffer) consider(cluster string, offer *placement.Placement) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if offer.Fits() && (b.placement == nil || offer.Better(b.placement) || !b.placement.Better(offer) && cluster < b.cluster) {
		b.cluster, b.placement = cluster, offer
	}
}

func (s placementServer) Place(ctx context.Context, req *pb.PlaceRequest) (*pb.PlaceResponse, error) {
	var best bestOffer
	reports, err := askEach(ctx, s.Server, req, inParallel, func(q *inquiry, v *view.View) (_ *pb.ClusterPlacement, err error) {
		basis := q.gangBasis(v)
		offer := &placement.Placement{Report: &pb.ClusterPlacement{Verdict: pb.Verdict_VERDICT_STALE, Summary: staleSummary(basis)}}
		if !basis.Stale {
			if offer, err = q.snapshot(v).PlaceSteps(ctx, q.Steps); err != nil {
				return nil, placementError(ctx, err)
			}
		}
		offer.Report.Basis = basis
		q.remark(&offer.Report.NotEvaluated, &offer.Report.Warnings)
		best.consider(v.Cluster, offer)
		return offer.Report, nil
	})
	if err != nil {
		return nil, err
	}
	reply := &pb.PlaceResponse{Placed: new(best.placement != nil), Cluster: best.cluster, Clusters: reports}
	for _, report := range reports {
		addNotEvaluated(&reply.NotEvaluated, report.NotEvaluated)
	}
	if best.placement != nil {
		reply.Pods = best.placement.Pods()
	}
	return reply, nil
}

func (s placementServer) Capacity(ctx context.Context, req *pb.CapacityRequest) (*pb.CapacityResponse, error) {
	reports, err := askEach(ctx, s.Server, req, inParallel, func(q *inquiry, v *view.View) (_ *pb.ClusterCapacity, err error) {
		basis := q.gangBasis(v)
		report := &pb.ClusterCapacity{Summary: staleSummary(basis)}
		if !basis.Stale {
			if report, err = q.snapshot(v).Capacity(ctx, q.Gang); err != nil {
				return nil, placementError(ctx, err)
			}
		}
		report.Basis = basis
		q.remark(&report.NotEvaluated, &report.Warnings)
		return report, nil
	})
	if err != nil {
		return nil, err
	}
	reply := &pb.CapacityResponse{Gangs: new(uint32(0)), Clusters: reports}
	for _, report := range reports {
		*reply.Gangs += report.Gangs
		addNotEvaluated(&reply.NotEvaluated, report.NotEvaluated)
	}
	return reply, nil
}
