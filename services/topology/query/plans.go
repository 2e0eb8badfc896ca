package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/whatif"
	"github.com/isoline-project/isoline/services/topology/workload"
)

type planServer struct {
	pb.UnimplementedPlanServiceServer
	*Server
	// observe, if set, is shown each defragmentation and drain.
	observe func(*inquiry, *view.View, *disruption.Plan)
}

func (s planServer) PlanPreemption(ctx context.Context, req *pb.PlanPreemptionRequest) (*pb.Plan, error) {
	return s.forManifest(ctx, req, func(q *inquiry, v *view.View) (*pb.Plan, error) {
		if unknown := q.UnknownPriorityClasses; len(unknown) > 0 {
			return unknownPriority(v, unknown[0]), nil
		}
		return reportOf(v)(disruption.Preempt(ctx, q.snapshot(v), q.Gang, placement.Priority(q.Gang), disruption.Options{Now: q.now}))
	})
}

func unknownPriority(v *view.View, class string) *pb.Plan {
	message := fmt.Sprintf("the cluster has no PriorityClass %q, so it would refuse the pods", class)
	report := &pb.Plan{Feasible: new(false)}
	if v.Count(pb.Kind_KIND_PRIORITY_CLASS) == 0 || !v.Complete(pb.Kind_KIND_PRIORITY_CLASS) {
		message = fmt.Sprintf("the value of PriorityClass %q is not known; put that object in the manifest", class)
		report.NotEvaluated = []string{"PriorityClasses, which the watcher or the dump does not list"}
	}
	report.Summary, report.Blockers = message, []*pb.Blocker{{Type: pb.BlockerType_BLOCKER_TYPE_PRIORITY, Subject: "priorityclass/" + class, Message: message}}
	return report
}

func (s planServer) PlanDefragmentation(ctx context.Context, req *pb.PlanDefragmentationRequest) (*pb.Plan, error) {
	if req.Manifest != "" {
		return s.forManifest(ctx, req, func(q *inquiry, v *view.View) (*pb.Plan, error) {
			return reportOf(v)(s.observed(q, v)(disruption.Defragment(ctx, q.snapshot(v), q.Gang, disruption.Options{Now: q.now})))
		})
	}
	views, err := s.selected(ctx, req)
	if err != nil {
		return nil, err
	}
	q := &inquiry{Manifest: &workload.Manifest{}, now: timeOf(req.At)}
	return q.forOneCluster(views, func(*view.View) bool { return true }, func(v *view.View) (*disruption.Plan, error) {
		return s.observed(q, v)(disruption.Consolidate(ctx, q.snapshot(v), disruption.Options{Now: q.now}))
	})
}

func (s planServer) PlanDrain(ctx context.Context, req *pb.PlanDrainRequest) (*pb.Plan, error) {
	selector, err := labels.Parse(req.Selector)
	switch {
	case err != nil:
		return nil, invalid("selector: ", err)
	case selector.Empty() && len(req.Nodes) == 0:
		return nil, invalid("", errors.New("give a selector or the names of nodes"))
	case selector.Empty():
		selector = labels.Nothing()
	}
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}
	var nodes *roaring.Bitmap
	var missing []string
	q := &inquiry{Manifest: &workload.Manifest{}, now: timeOf(req.At)}
	report, err := q.forOneCluster(s.asOf(ctx, views, req.At), func(v *view.View) bool {
		nodes = v.Select(selector)
		var lacks []string
		for _, name := range req.Nodes {
			if node := v.Node(name); node != nil {
				nodes.Add(node.ID)
			} else {
				lacks = append(lacks, name)
			}
		}
		if !nodes.IsEmpty() {
			missing = lacks
		}
		return !nodes.IsEmpty()
	}, func(v *view.View) (*disruption.Plan, error) {
		return s.observed(q, v)(disruption.Drain(ctx, q.snapshot(v), nodes, disruption.Options{Now: q.now}))
	})
	switch {
	case err != nil:
		return nil, err
	case report.Basis == nil && len(req.Nodes) == 0:
		return nil, invalid("", fmt.Errorf("no node matches %s", selector))
	case report.Basis == nil:
		missing = req.Nodes
	}
	if len(missing) > 0 {
		return nil, invalid("", fmt.Errorf("there is no node %q", missing[0]))
	}
	return report, nil
}

func (s planServer) PlanGrowth(ctx context.Context, req *pb.PlanGrowthRequest) (*pb.Plan, error) {
	return s.forManifest(ctx, req, func(q *inquiry, v *view.View) (*pb.Plan, error) {
		return whatif.Grow(ctx, v.State, q.snapshotOptions(v), q.Gang)
	})
}

// reportOf returns a function that takes what a planner returns.
func reportOf(v *view.View) func(*disruption.Plan, error) (*pb.Plan, error) {
	return func(p *disruption.Plan, err error) (*pb.Plan, error) {
		if err != nil {
			return nil, err
		}
		if v.Detached && !v.FromAPIServer && v.Revision == 0 && v.Count(pb.Kind_KIND_POD_DISRUPTION_BUDGET) == 0 && len(p.Victims) > 0 {
			p.Report.Warnings = append(p.Report.Warnings, "the dump has no PodDisruptionBudgets, so none was checked")
		}
		return p.Report, nil
	}
}

// planIn returns a cluster's plan with its basis, or else says that the cluster is stale.
func (q *inquiry) planIn(v *view.View, planner func() (*pb.Plan, error)) (report *pb.Plan, err error) {
	basis := q.gangBasis(v)
	report = &pb.Plan{Feasible: new(false), Summary: "cannot plan while the cluster is stale: " + basis.StaleReason}
	if !basis.Stale {
		if report, err = planner(); err != nil {
			return nil, err
		}
	}
	report.Basis = basis
	q.remark(&report.NotEvaluated, &report.Warnings)
	return report, nil
}

func noPlan() *pb.Plan {
	return &pb.Plan{Feasible: new(false), Summary: "no cluster matches the request"}
}

// forManifest returns the best of the clusters' plans.
func (s planServer) forManifest(ctx context.Context, req placementRequest, planner func(*inquiry, *view.View) (*pb.Plan, error)) (*pb.Plan, error) {
	all, err := askEach(ctx, s.Server, req, oneByOne, func(q *inquiry, v *view.View) (*pb.Plan, error) {
		report, err := q.planIn(v, func() (*pb.Plan, error) { return planner(q, v) })
		if err != nil {
			return nil, placementError(ctx, err)
		}
		return report, nil
	})
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return noPlan(), nil
	}
	best := slices.MinFunc(all, comparePlans)
	for _, other := range all {
		if other != best {
			best.Proven = best.Proven && other.Proven
			best.OtherClusters = append(best.OtherClusters, &pb.OtherPlan{Basis: other.Basis, Feasible: other.GetFeasible(), Summary: other.Summary})
		}
	}
	return best, nil
}

// comparePlans puts the better first.
func comparePlans(a, b *pb.Plan) int {
	newNodes := func(p *pb.Plan) (count int) {
		for _, added := range p.NewNodes {
			count += len(added.Names)
		}
		return count
	}
	return cmp.Or(cmp.Compare(oneIf(b.GetFeasible()), oneIf(a.GetFeasible())), cmp.Compare(oneIf(a.Basis.Stale), oneIf(b.Basis.Stale)),
		newNodes(a)-newNodes(b), disruption.CompareCosts(a.Cost, b.Cost))
}

// forOneCluster plans for the one cluster that is meant. It fails if several are.
func (q *inquiry) forOneCluster(views iter.Seq2[*view.View, error], meant func(*view.View) bool, planner func(*view.View) (*disruption.Plan, error)) (*pb.Plan, error) {
	report := noPlan()
	var names []string
	for v, err := range views {
		if err == nil && meant(v) {
			if names = append(names, v.Cluster); len(names) == 1 { // a view of the past cannot be kept for later
				report, err = q.planIn(v, func() (*pb.Plan, error) { return reportOf(v)(planner(v)) })
			}
		}
		if err != nil {
			return nil, err
		}
	}
	if len(names) > 1 {
		return nil, invalid("", fmt.Errorf("this plan is for one cluster, so name one of %s", plan.List(names)))
	}
	return report, nil
}

// clustersRequest is what the requests that pick clusters have in common.
type clustersRequest interface {
	GetCluster() string
	GetClusterSelector() string
	GetAt() *timestamppb.Timestamp
}

// selected yields the clusters that a request covers, as of its time.
func (s *Server) selected(ctx context.Context, req clustersRequest) (iter.Seq2[*view.View, error], error) {
	selector, err := labels.Parse(req.GetClusterSelector())
	if err != nil {
		return nil, invalid("cluster selector: ", err)
	}
	views, err := s.views(req.GetCluster())
	if err != nil {
		return nil, err
	}
	wanted := func(v *view.View) bool {
		hub := v.Count(pb.Kind_KIND_NODE) == 0 && v.Count(pb.Kind_KIND_MEMBER_CLUSTER) > 0 // Karmada's, where no pod runs
		return (!hub || req.GetCluster() != "") && selector.Matches(labels.Set(v.Settings().GetClusterLabels()))
	}
	return func(yield func(*view.View, error) bool) {
		for v, err := range s.asOf(ctx, views, req.GetAt()) {
			if (err != nil || wanted(v)) && !yield(v, err) {
				return
			}
		}
	}, nil
}
