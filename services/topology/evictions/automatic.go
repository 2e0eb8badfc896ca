package evictions

import (
	"context"
	"fmt"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// searchWork bounds the search for one preemption.
const searchWork = 5_000_000

// planFor returns a preemption or else a restart for a gang, or nil. Preempting disturbs a lower priority, so it costs less.
func (c Cluster) planFor(ctx context.Context, snapshot *placement.Snapshot, gang *gangs.Info) *Draft {
	if gang.Refused() && len(gang.Stranded()) == 0 {
		switch p := c.preempt(ctx, snapshot, gang); {
		case p == nil || len(p.Report.NotEvaluated) > 0:
			return nil
		case p.Feasible() && len(p.Victims) == 0: // it fits once some terminating pods are gone
			return nil
		case p.Feasible():
			return c.draftPreemption(gang, p)
		}
	}
	if gang.MayRestart() {
		return c.restart(ctx, snapshot, gang)
	}
	return nil
}

// preempt returns nil if the question fails. The queue reports a gang that cannot be placed at all.
func (c Cluster) preempt(ctx context.Context, snapshot *placement.Snapshot, gang *gangs.Info) *disruption.Plan {
	defer snapshot.Checkpoint()()
	// A plan counts all terminating pods as gone, so those that are stuck get a stand-in.
	for pod := range c.State.All(pb.Kind_KIND_POD) {
		if node := pod.GetPod().GetNodeName(); pod.DeleteTime != nil && node != "" && !running.BelongsToNode(pod) && !fact.Finished(pod.GetPod()) && !c.Now.Before(gangs.OverdueAt(pod)) {
			standIn := workload.PodOf(pod)
			standIn.UID = ""
			snapshot.Assume(standIn, node)
		}
	}
	p, _ := disruption.Preempt(ctx, snapshot, gang.ToPlace(snapshot), gang.Priority, disruption.Options{
		Now: c.Now, Allowed: c.mayBePreempted, Work: searchWork, Unexplained: true,
	})
	return p
}

// mayBePreempted picks the gangs that Isoline has placed. The new pods of any other workload would have
// no gate, and kube-scheduler would give them the capacity back.
func (c Cluster) mayBePreempted(w *running.Workload) bool {
	if slices.ContainsFunc(w.Pods, func(pod running.Pod) bool { return !isPinned(pod.Fact) }) {
		return false
	}
	gang := c.Gangs.Find(w.Identity)
	return gang != nil && !gang.Releasing() && gang.Priority == w.Priority && c.State.Get(gangs.PlannedHoldKey(w.Identity)) == nil
}

func factsOf(pods []running.Pod) (facts []*pb.Fact) {
	for _, pod := range pods {
		facts = append(facts, pod.Fact)
	}
	return facts
}

func (c Cluster) draftPreemption(gang *gangs.Info, p *disruption.Plan) *Draft {
	if checkSize(p) != nil {
		return nil
	}
	d := newDraft(keyFor(gang.Identity), &pb.AppliedPlan{
		Cause: pb.EvictionCause_EVICTION_CAUSE_PREEMPTION, WaitingUids: uidsOf(gang.Gated()),
		Purpose: fmt.Sprintf("to make way for %s, which has priority %d", describe(gang.Identity), gang.Priority),
	})
	for _, v := range p.Victims {
		d.addVictim(c, v.Workload.Identity, factsOf(v.Pods), nil, 0)
	}
	d.addTarget(c, gang.Identity, p.Placement.Pins, true)
	return d
}

// restart finds nodes for a partly bound gang. It replaces only the stranded pods if that is enough, and otherwise all.
func (c Cluster) restart(ctx context.Context, snapshot *placement.Snapshot, gang *gangs.Info) *Draft {
	whole, err := gang.Whole(snapshot)
	if err != nil {
		return nil
	}
	// The scheduler may refuse a node for a reason that Isoline cannot see.
	within := c.State.AllNodes().Clone()
	for _, pod := range gang.Stranded() {
		if node := c.State.Node(gate.PinnedNode(pod)); node != nil {
			within.Remove(node.ID)
		}
	}
	for _, victims := range [][]*pb.Fact{gang.Stranded(), gang.Released()} {
		if len(victims) == 0 || disruption.Refusal(c.State, victims) != "" {
			continue
		}
		undo := snapshot.Checkpoint()
		removePods(snapshot, victims)
		again := withReplacements(whole, victims)
		answer, err := snapshot.Place(ctx, again, placement.PlaceOptions{Within: within, Unexplained: true})
		undo()
		if err != nil || !answer.Fits() || len(answer.Report.NotEvaluated) > 0 {
			continue
		}
		d := newDraft(keyFor(gang.Identity), &pb.AppliedPlan{
			Cause: pb.EvictionCause_EVICTION_CAUSE_RESTART, WaitingUids: uidsOf(slices.Concat(gang.Gated(), gang.Stranded())),
			Purpose: fmt.Sprintf("to restart %s, which cannot be completed where it is", describe(gang.Identity)),
		})
		d.addVictim(c, gang.Identity, victims, answer.Pins, again.Size())
		return d
	}
	return nil
}

// withReplacements returns a gang in which new pods stand for some evicted ones, and every member needs a node.
func withReplacements(gang *workload.Gang, evicted []*pb.Fact) *workload.Gang {
	byUID := map[string]*pb.Fact{}
	for _, pod := range evicted {
		byUID[pod.Uid] = pod
	}
	return gang.Excerpt(func(_ *workload.Role, m *workload.Member) bool {
		if pod := byUID[m.UID]; pod != nil {
			m.Pod, m.Node = running.Pod{Fact: pod}.Replacement(), ""
		} else if m.UID == "" {
			m.Node = ""
		}
		m.Optional = false
		return true
	})
}
