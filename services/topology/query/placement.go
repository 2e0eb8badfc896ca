package query

import (
	"context"
	"slices"
	"strings"
	"sync"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

type placementServer struct {
	pb.UnimplementedPlacementServiceServer
	*Server
}

// clusterFit is one cluster's answer to Fit.
type clusterFit struct {
	nodes  []string
	report *pb.ClusterFit
}

func (s placementServer) Fit(ctx context.Context, req *pb.FitRequest) (*pb.FitResponse, error) {
	fits, err := askEach(ctx, s.Server, req, inParallel, func(q *inquiry, v *view.View) (clusterFit, error) { return q.fit(ctx, v, req.Explain) })
	if err != nil {
		return nil, err
	}
	reply := &pb.FitResponse{}
	for _, fit := range fits {
		reply.Clusters = append(reply.Clusters, fit.report)
		addNotEvaluated(&reply.NotEvaluated, fit.report.NotEvaluated)
		if req.Compact {
			fit.report.NodeNames = strings.Join(fit.nodes, ",")
		} else {
			reply.Nodes = appendFitting(reply.Nodes, fit.report.Basis.Cluster, fit.nodes)
		}
	}
	return reply, nil
}

func (q *inquiry) fit(ctx context.Context, v *view.View, explain bool) (clusterFit, error) {
	pod, err := q.Pod()
	if err != nil {
		return clusterFit{}, invalid("manifest: ", err)
	}
	var nodes []string
	basis, report := v.Basis(q.now, placement.Needs()...), &pb.ClusterFit{NodeCount: uint32(v.Count(pb.Kind_KIND_NODE))}
	if !basis.Stale {
		if nodes, report, err = q.snapshot(v).Fit(ctx, pod, explain); err != nil {
			return clusterFit{}, placementError(ctx, err)
		}
	}
	report.Basis = basis
	q.remark(&report.NotEvaluated, &report.Warnings)
	report.NotEvaluated = slices.DeleteFunc(report.NotEvaluated, func(line string) bool { return line == workload.SoftRules })
	return clusterFit{nodes, report}, nil
}

// appendFitting makes all the messages in one allocation, as there may be thousands.
func appendFitting(list []*pb.FittingNode, cluster string, names []string) []*pb.FittingNode {
	list, nodes := slices.Grow(list, len(names)), make([]pb.FittingNode, len(names))
	for i, name := range names {
		nodes[i].Name, nodes[i].Cluster = name, cluster
		list = append(list, &nodes[i])
	}
	return list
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
