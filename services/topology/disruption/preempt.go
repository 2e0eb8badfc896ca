package disruption

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Preempt chooses the cheapest workloads of a lower priority whose eviction lets a gang fit. It
// evicts nothing for a gang that fits as it is, or that has a pod whose preemptionPolicy is Never.
// The gang's pods may exist, and some may be survivors. Its own workload is never a victim.
// For an elastic gang it frees capacity only for the minimum.
//
// It returns an error if the gang is malformed or too large, or the context ends.
func Preempt(ctx context.Context, snapshot *placement.Snapshot, gang *workload.Gang, priority int32, options Options) (*Plan, error) {
	p := newPlanner(ctx, snapshot, options)
	defer p.close()
	never := slices.ContainsFunc(gang.Roles, func(r workload.Role) bool {
		return slices.ContainsFunc(r.Members, func(m workload.Member) bool { return m.Spec.GetNeverPreempts() })
	})
	return p.makeRoom(gang, false, func(w *running.Workload) *pb.Blocker {
		switch {
		case never:
			return &pb.Blocker{Type: pb.BlockerType_BLOCKER_TYPE_PRIORITY, Message: "its preemptionPolicy is Never"}
		case w.Priority >= priority:
			return newBlocker(pb.BlockerType_BLOCKER_TYPE_PRIORITY, w.String(), "has priority %d, which is not below %d", w.Priority, priority)
		}
		return nil
	})
}

// Defragment chooses the cheapest workloads to move, of any priority, so that a gang fits and they all run again.
func Defragment(ctx context.Context, snapshot *placement.Snapshot, gang *workload.Gang, options Options) (*Plan, error) {
	p := newPlanner(ctx, snapshot, options)
	defer p.close()
	return p.makeRoom(gang, true, refuseIncomplete)
}

// refuseIncomplete keeps a gang that lacks pods from being moved, since a move finds nodes only for the pods that it has.
func refuseIncomplete(w *running.Workload) *pb.Blocker {
	if missing := w.Missing(); missing > 0 {
		return newBlocker(pb.BlockerType_BLOCKER_TYPE_UNMOVABLE, w.String(), "is not moved, as it still needs nodes for %s", plural(missing, "pod"))
	}
	return nil
}

// makeRoom plans for a gang. Refuse says why a workload must stay, besides the rules of all plans.
func (p *planner) makeRoom(gang *workload.Gang, relocating bool, refuse func(*running.Workload) *pb.Blocker) (*Plan, error) {
	own := sets.New[string]()
	for _, role := range gang.Roles {
		for _, m := range role.Members {
			if m.UID != "" {
				own.Insert(m.UID)
				p.snapshot.Forget(&m.Pod)
			}
		}
	}
	unchanged, err := p.place(gang, placement.PlaceOptions{Unexplained: true})
	if err != nil {
		return nil, err
	}
	if unchanged.Fits() {
		return p.finish(outcome{feasible: true, proven: true, placement: unchanged, steps: []step{{action: start}}, summary: "it fits as it is: " + unchanged.Report.Summary})
	}
	whole := gang
	gang = placement.Smallest(gang)
	demand, err := p.snapshot.Demand(p.ctx, gang)
	if err != nil {
		return nil, err
	}

	all := slices.DeleteFunc(p.allCandidates(), func(c *candidate) bool {
		return len(own) > 0 && slices.ContainsFunc(c.workload.Pods, func(pod running.Pod) bool { return own.Has(pod.Fact.Uid) })
	})
	s := &search{planner: p, gang: gang, relocating: relocating, proven: true}
	for _, c := range all {
		if c.refusal = cmp.Or(c.refusal, refuse(c.workload)); c.refusal == nil {
			s.candidates = append(s.candidates, c)
		}
	}
	short := relocating && p.lacksGPUs(gang)
	if !short {
		s.run(demand)
	}
	proven := s.proven && !gaveUp(unchanged)
	switch {
	case s.best != nil && relocating:
		o := p.relocated(s.best, gang, proven)
		o.warnings = onlyMinimum(whole, gang)
		return p.finish(o)
	case s.best != nil:
		return p.finish(p.preempted(s.best, whole, proven))
	}

	o := outcome{proven: proven, placement: unchanged}
	if short {
		o.blockers = []*pb.Blocker{{Type: pb.BlockerType_BLOCKER_TYPE_CAPACITY, Message: fmt.Sprintf("it needs %s, and the cluster has %d free", plural(int(p.gpusOf(gang)), "GPU"), p.freeGPUs().total())}}
	} else if !p.options.Unexplained {
		o.blockers = p.blockers(gang, demand, all, relocating)
	}
	return p.finish(o)
}

// onlyMinimum returns a warning if a plan is for less than the whole of an elastic gang.
func onlyMinimum(whole, planned *workload.Gang) []string {
	if planned.Size() == whole.Size() {
		return nil
	}
	return []string{fmt.Sprintf("it is for the %d pods that the workload needs to start, of %d", planned.Size(), whole.Size())}
}

// preempted places the gang at its best, and then the victims where they can go, the highest priority first.
func (p *planner) preempted(found *solution, gang *workload.Gang, proven bool) outcome {
	defer p.snapshot.Checkpoint()()
	victims := victimsOf(found.candidates)
	slices.SortStableFunc(victims, func(a, b *Victim) int { return cmp.Compare(b.Workload.Priority, a.Workload.Priority) })
	o := outcome{feasible: true, proven: proven}
	for _, v := range victims {
		p.remove(v.Pods)
		o.steps = append(o.steps, step{evict, v})
	}
	if o.placement, _ = p.place(gang, placement.PlaceOptions{Unexplained: true}); !o.placement.Fits() {
		o.placement, _ = p.place(placement.Smallest(gang), placement.PlaceOptions{Within: found.scope.ids, Unexplained: true, AnyNodes: true}) // as the search asked
	}
	o.steps = append(o.steps, step{action: start})
	if !p.options.Unexplained {
		p.assume(o.placement.Pins)
		p.placeAllReplacements(victims, nil)
	}
	for _, v := range victims {
		if v.To != nil {
			o.steps = append(o.steps, step{start, v})
		}
	}
	o.summary = fmt.Sprintf("evict %s, for %s", describe(victims), o.placement.Report.Summary)
	return o
}

func (p *planner) relocated(found *solution, gang *workload.Gang, proven bool) outcome {
	steps, ok := p.order(relocation{victims: found.victims, placement: found.placement}, gang)
	if !ok {
		return outcome{}
	}
	summary := fmt.Sprintf("move %s, for %s", describe(found.victims), found.placement.Report.Summary)
	return outcome{feasible: true, proven: proven, placement: found.placement, steps: steps, summary: summary}
}

// blockers finds a plan that breaks the rules, and says which it breaks.
func (p *planner) blockers(gang *workload.Gang, demand *placement.Demand, all []*candidate, relocating bool) (blockers []*pb.Blocker) {
	for _, c := range all {
		if c.rank = 0; c.refusal != nil {
			c.rank = 1
		}
	}
	s := &search{planner: p, gang: gang, candidates: all, findingBlockers: true}
	if s.run(demand); s.best == nil {
		defer p.snapshot.Checkpoint()()
		for _, c := range all {
			p.remove(c.pods)
		}
		if answer, _ := p.place(gang, placement.PlaceOptions{}); !answer.Fits() {
			blockers = append(blockers, &pb.Blocker{Type: pb.BlockerType_BLOCKER_TYPE_CAPACITY, Message: "even with every workload gone, " + answer.Report.Summary})
		}
		return blockers
	}
	for _, c := range s.best.candidates {
		if c.refusal != nil {
			blockers = append(blockers, c.refusal)
		}
	}
	if blockers = append(blockers, overdrawn(s.best.candidates)...); relocating && len(blockers) == 0 {
		blockers = stuckBlockers(p.relocate(victimsOf(s.best.candidates), gang, s.best.scope.ids, nil).stuck)
	}
	return blockers
}

func stuckBlockers(stuck []*Victim) (blockers []*pb.Blocker) {
	for _, v := range stuck {
		blockers = append(blockers, newBlocker(pb.BlockerType_BLOCKER_TYPE_NO_DESTINATION, v.Workload.String(), "would not run again: %s", v.report.GetSummary()))
	}
	return blockers
}
