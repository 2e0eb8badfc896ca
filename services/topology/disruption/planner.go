// Package disruption plans evictions: to preempt for a gang, to defragment a cluster, and to
// drain nodes. It changes nothing, and has no clock. The same state gives the same plan.
//
// Every function takes a [placement.Snapshot], and leaves it as it found it. Pods that are
// terminating count as gone. docs/plans.md has the rules, and docs/algorithm.md the search.
package disruption

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Limits on one plan, in the units of [placement.Snapshot.Work].
const (
	// maxWork ends the search for any plan at all.
	maxWork = 20_000_000
	// A cluster of up to smallCluster nodes gets more work to improve a plan, as that is likely to end in a proof.
	smallCluster     = 500
	smallClusterWork = 3_000_000
	largeClusterWork = 200_000
	// questionWork is what asking for a placement costs besides the nodes that it reads.
	questionWork = 100
)

// Options adjusts one plan.
type Options struct {
	// Now is the time up to which pods have run.
	Now time.Time
	// Allowed, if set, picks the workloads that may be disturbed. The other rules still apply to them.
	Allowed func(*running.Workload) bool
	// Work, if positive, lowers the limit of work. Finding a plan and improving it each get that much.
	Work int
	// Unexplained leaves out the blockers of a plan for a gang, and where a preemption's victims could go.
	Unexplained bool
}

// Plan is what to evict, and where everything then goes.
type Plan struct {
	// Report lacks its Basis, which the caller adds. A plan should not be carried out if this lists something as not evaluated.
	Report *pb.Plan
	// Placement is that of the gang, if there is one and the plan is feasible.
	Placement *placement.Placement
	// Victims is in the order of the report's.
	Victims []*Victim
}

// Feasible reports whether the plan reaches its aim.
func (p *Plan) Feasible() bool { return p.Report.GetFeasible() }

// planner holds what the parts of one plan share.
type planner struct {
	ctx      context.Context
	snapshot *placement.Snapshot
	state    *model.State
	options  Options
	cluster  *running.Cluster
	budgets  *budgets

	// gangs caches each workload's gang.
	gangs map[*running.Workload]readGang
	// free is worked out on first use.
	free freeGPUs

	// work counts what the snapshot's own count leaves out, less what that had at the start.
	work int
	// err is the first error of a question about the plan's own gang.
	err   error
	close func()
}

// newPlanner changes the snapshot until the planner is closed.
func newPlanner(ctx context.Context, snapshot *placement.Snapshot, options Options) *planner {
	p := &planner{
		ctx: ctx, snapshot: snapshot, state: snapshot.State(), options: options,
		cluster: running.Read(snapshot.State()), budgets: newBudgets(snapshot.State()),
		gangs: map[*running.Workload]readGang{}, work: -snapshot.Work(), close: snapshot.Checkpoint(),
	}
	p.remove(p.cluster.Terminating)
	return p
}

func (p *planner) workDone() int { return p.work + p.snapshot.Work() }

// exhausted reports whether the work has passed a limit, or must end for another reason.
func (p *planner) exhausted(limit int) bool {
	return p.workDone() > limit || p.err != nil || p.ctx.Err() != nil
}

func (p *planner) searchWork() int { return min(cmp.Or(max(p.options.Work, 0), maxWork), maxWork) }

func (p *planner) proofWork() int {
	if p.state.Count(pb.Kind_KIND_NODE) <= smallCluster {
		return min(p.searchWork(), smallClusterWork)
	}
	return min(p.searchWork(), largeClusterWork)
}

// remove counts pods as gone, whether they are bound or only pinned.
func (p *planner) remove(pods []running.Pod) {
	p.work += len(pods)
	for _, pod := range pods {
		if pod.Fact.GetPod().NodeName != "" {
			p.snapshot.RemovePod(pod.Fact)
		} else {
			p.snapshot.Forget(new(workload.PodOf(pod.Fact)))
		}
	}
}

// place asks the snapshot. An error reads as a search that gave up.
func (p *planner) place(gang *workload.Gang, options placement.PlaceOptions) (*placement.Placement, error) {
	p.work += questionWork
	answer, err := p.snapshot.Place(p.ctx, gang, options)
	if err != nil {
		answer = &placement.Placement{Report: &pb.ClusterPlacement{Verdict: pb.Verdict_VERDICT_GAVE_UP, Summary: err.Error()}}
	}
	return answer, err
}

func gaveUp(answer *placement.Placement) bool {
	return answer.Report.Verdict == pb.Verdict_VERDICT_GAVE_UP
}

// nodeOrder returns every node once, with those of one domain next to each other.
func (p *planner) nodeOrder() []uint32 {
	tree, seen := p.snapshot.Tree(), roaring.New()
	order := make([]uint32, 0, p.state.Count(pb.Kind_KIND_NODE))
	for d := range tree.All() {
		for _, id := range d.Members {
			if seen.CheckedAdd(id) {
				order = append(order, id)
			}
		}
	}
	return slices.Concat(order, tree.Unplaced)
}

func (p *planner) pinnedNodes(pins []placement.Pin) *roaring.Bitmap {
	nodes := roaring.New()
	for _, pin := range pins {
		nodes.Add(p.state.Node(pin.Node).ID)
	}
	return nodes
}
