package query

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

type placementServer struct {
	pb.UnimplementedPlacementServiceServer
	*Server
}

// placementRequest is what the requests of the service have in common.
type placementRequest interface {
	GetManifest() string
	GetNamespace() string
	GetCluster() string
	GetClusterSelector() string
	GetAt() *timestamppb.Timestamp
}

// inquiry is a manifest with the clusters to ask about it.
type inquiry struct {
	// Manifest is as it would be in the cluster that views has yielded last.
	*workload.Manifest
	views iter.Seq2[*view.View, error]
	now   time.Time
}

func (s placementServer) inquire(ctx context.Context, req placementRequest) (*inquiry, error) {
	m, err := workload.ReadManifest("manifest", strings.NewReader(req.GetManifest()), req.GetNamespace())
	if err != nil {
		return nil, invalid("", err)
	}
	views, err := s.selected(ctx, req)
	if err != nil {
		return nil, err
	}
	q := &inquiry{Manifest: m, now: timeOf(req.GetAt())}
	q.views = q.readIn(withChanges(views, req, req.GetNamespace()))
	return q, nil
}

// readIn reads the manifest again for each view before it yields that. Its priorities, gates and
// default levels depend on the cluster.
func (q *inquiry) readIn(views iter.Seq2[*view.View, error]) iter.Seq2[*view.View, error] {
	return func(yield func(*view.View, error) bool) {
		for v, err := range views {
			if err == nil {
				var m *workload.Manifest
				if m, err = q.In(v.State); err == nil {
					q.Manifest = m
				} else {
					err = invalid("", err)
				}
			}
			if !yield(v, err) {
				return
			}
		}
	}
}

// askEach is [placementServer.inquire] for a question that is put to each cluster by itself. It asks several
// live clusters at once, and those in which the manifest reads alike share it, so ask must not modify it.
func askEach[T any](ctx context.Context, s placementServer, req placementRequest, ask func(*inquiry, *view.View) (T, error)) (answers []T, err error) {
	parsed, err := workload.ParseManifest("manifest", strings.NewReader(req.GetManifest()), req.GetNamespace())
	if err != nil {
		return nil, invalid("", err)
	}
	views, err := s.selected(ctx, req)
	var latest atomic.Pointer[workload.Manifest]
	if err == nil {
		now := timeOf(req.GetAt())
		live := req.GetAt() == nil // a past view is good only until the next is taken
		answers, err = mapViews(withChanges(views, req, req.GetNamespace()), live, func(v *view.View) (none T, err error) {
			m := latest.Load()
			if m == nil || !m.SameIn(v.State) {
				if m, err = parsed.In(v.State); err != nil {
					return none, invalid("", err)
				}
				latest.Store(m)
			}
			return ask(&inquiry{Manifest: m, now: now}, v)
		})
	}
	if latest.Load() == nil { // a faulty manifest is refused even if there is no cluster to ask
		if _, fault := parsed.In(nil); fault != nil && !errors.Is(fault, workload.ErrNeedsCluster) {
			return nil, invalid("", fault)
		}
	}
	return answers, err
}

// snapshot returns a cluster as the gang queue would see it for the manifest's pods.
func (q *inquiry) snapshot(v *view.View) *placement.Snapshot {
	return placement.NewSnapshot(v.State, q.snapshotOptions(v))
}

func (q *inquiry) snapshotOptions(v *view.View) placement.SnapshotOptions {
	return placement.SnapshotOptions{Tree: v.Tree, Now: q.now, Reserved: v.Gangs.Reserved, Claims: q.Claims}
}

// placementError blames the manifest, unless the caller has left.
func placementError(ctx context.Context, err error) error {
	return cmp.Or(ctx.Err(), invalid("manifest: ", err))
}

// gangBasis covers the domains as well.
func (q *inquiry) gangBasis(v *view.View) *pb.Basis {
	kinds := slices.Concat(placement.Needs(), needs(v, []pb.Feature{pb.Feature_FEATURE_HYPERNODES}))
	slices.Sort(kinds)
	return v.Basis(q.now, slices.Compact(kinds)...)
}

// remark puts the manifest's remarks before those of an answer.
func (q *inquiry) remark(notEvaluated, warnings *[]string) {
	*notEvaluated, *warnings = slices.Concat(q.NotEvaluated, *notEvaluated), slices.Concat(q.Warnings, *warnings)
}

// addNotEvaluated adds one cluster's lines to those at the top of a reply.
func addNotEvaluated(top *[]string, lines []string) {
	for _, line := range lines {
		if !slices.Contains(*top, line) {
			*top = append(*top, line)
		}
	}
}

func staleSummary(b *pb.Basis) string { return "a stale cluster gets no new pods: " + b.StaleReason }

func (s placementServer) Fit(ctx context.Context, req *pb.FitRequest) (*pb.FitResponse, error) {
	q, err := s.inquire(ctx, req)
	if err != nil {
		return nil, err
	}
	if _, err := q.Pod(); err != nil && !errors.Is(err, workload.ErrNeedsCluster) {
		return nil, invalid("manifest: ", err)
	}
	reply := &pb.FitResponse{}
	for v, err := range q.views {
		if err != nil {
			return nil, err
		}
		pod, err := q.Pod()
		if err != nil {
			return nil, invalid("manifest: ", err)
		}
		var nodes []string
		basis, report := v.Basis(q.now, placement.Needs()...), &pb.ClusterFit{NodeCount: uint32(v.Count(pb.Kind_KIND_NODE))}
		if !basis.Stale {
			if nodes, report, err = q.snapshot(v).Fit(ctx, pod, req.Explain); err != nil {
				return nil, placementError(ctx, err)
			}
		}
		reply.Nodes = appendFitting(reply.Nodes, v.Cluster, nodes)
		report.Basis = basis
		q.remark(&report.NotEvaluated, &report.Warnings)
		report.NotEvaluated = slices.DeleteFunc(report.NotEvaluated, func(line string) bool { return line == workload.SoftRules })
		addNotEvaluated(&reply.NotEvaluated, report.NotEvaluated)
		reply.Clusters = append(reply.Clusters, report)
	}
	return reply, nil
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
	reports, err := askEach(ctx, s, req, func(q *inquiry, v *view.View) (_ *pb.ClusterPlacement, err error) {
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
		reply.Pods = placedPods(best.placement.Pins)
	}
	return reply, nil
}

// placedPods makes all the messages in one allocation, as there may be thousands.
func placedPods(pins []placement.Pin) []*pb.PlacedPod {
	list, pods, ranks := make([]*pb.PlacedPod, len(pins)), make([]pb.PlacedPod, len(pins)), make([]uint32, len(pins))
	for i, pin := range pins {
		ranks[i] = uint32(pin.Member.Rank)
		pods[i] = pb.PlacedPod{Role: pin.Role, Rank: &ranks[i], Node: pin.Node, Namespace: pin.Member.Namespace, Name: pin.Member.Name}
		list[i] = &pods[i]
	}
	return list
}

func (s placementServer) Capacity(ctx context.Context, req *pb.CapacityRequest) (*pb.CapacityResponse, error) {
	reports, err := askEach(ctx, s, req, func(q *inquiry, v *view.View) (_ *pb.ClusterCapacity, err error) {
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
