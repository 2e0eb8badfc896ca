package evictions

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// The parts under which pods and nodes are written. Plans never share a pod, but may share a node.
const (
	partEvict  = "evict"
	partCordon = "cordon-"
)

var eventReasons = map[pb.EvictionCause]string{
	pb.EvictionCause_EVICTION_CAUSE_PREEMPTION:      "Preempted",
	pb.EvictionCause_EVICTION_CAUSE_RESTART:         "GangRestarted",
	pb.EvictionCause_EVICTION_CAUSE_DEFRAGMENTATION: "Defragmented",
	pb.EvictionCause_EVICTION_CAUSE_DRAIN:           "Drained",
}

// uncordoned returns the nodes that a plan has yet to cordon. Once it has moved a workload, an operator may uncordon them.
func (c Cluster) uncordoned(p *appliedPlan) (nodes []*pb.Fact) {
	if slices.ContainsFunc(p.moves, func(m *move) bool { return m.done && m.begun }) {
		return nil
	}
	for _, name := range p.Cordon {
		if f := c.State.Get(nodeKey(name)); f.GetNode() != nil && !f.GetNode().Unschedulable {
			nodes = append(nodes, f)
		}
	}
	return nodes
}

// steps lists every write that a plan still needs, so that the brake permits all of them or none.
func (c Cluster) steps(p *appliedPlan, obstacle string) (steps []plan.Step) {
	var waitsFor string
	if obstacle != "" {
		waitsFor = "its plan to be unblocked: " + obstacle
	}
	why := fmt.Sprintf("%s (plan %s)", p.Purpose, p.Id)
	for _, node := range c.uncordoned(p) {
		steps = append(steps, plan.Step{WaitsFor: waitsFor, Risks: []*pb.Fact{node}, Intent: &pb.Intent{
			Target: node.Key, Part: partCordon + p.Id, Summary: "cordon, " + why, Observed: node,
			Action: &pb.Intent_Cordon{Cordon: &pb.Cordon{}},
			Events: []*pb.Event{{Reason: "Cordoned", Action: "Cordon", Note: "cordoned " + why}},
		}})
	}
	if len(steps) > 0 {
		waitsFor = cmp.Or(waitsFor, "its plan's nodes to be cordoned")
	}
	var concerns []fact.Key
	if target := p.target(); target != nil {
		concerns = []fact.Key{target.holdKey()}
	}
	for _, m := range p.moves {
		if m.Stage > p.stage {
			waitsFor = "the moves before it to be done"
		}
		for _, pod := range m.live {
			steps = append(steps, plan.Step{WaitsFor: waitsFor, Risks: []*pb.Fact{pod}, Concerns: concerns, Intent: &pb.Intent{
				Target: pod.Key, Part: partEvict, Summary: "evict, " + why, Observed: pod,
				Action: &pb.Intent_Evict{Evict: &pb.Evict{}},
				Events: []*pb.Event{{Warning: true, Reason: eventReasons[p.Cause], Action: "Evict", Note: "evicted " + why}},
			}})
		}
	}
	return steps
}

// failingWrite describes a write of the present stage that the API server refuses, or returns "".
func (c Cluster) failingWrite(p *appliedPlan) string {
	if c.State.Count(pb.Kind_KIND_FAILURE) == 0 {
		return ""
	}
	for _, f := range slices.Concat(c.uncordoned(p), livePods(p.current())) {
		key := fact.KeyOf(f)
		if failure := cmp.Or(c.State.Failure(key, partEvict), c.State.Failure(key, partCordon+p.Id)); failure != nil {
			return fmt.Sprintf("the API server refuses the write to %s: %s", key, failure.GetFailure().GetError())
		}
	}
	return ""
}

// announce tells the controllers of the workloads that have lost pods why. Unlike the Event on a pod,
// this one is emitted even if the writer dies just after the eviction.
func (c Cluster) announce(p *appliedPlan, out *plan.Output) {
	told := map[*pb.Fact]bool{}
	for _, m := range p.moves {
		for _, key := range m.Controllers {
			if owner := c.State.Get(fact.FromProto(key)); m.begun && !told[owner] && slices.Contains(m.ControllerUids, owner.GetUid()) {
				told[owner] = true
				out.Announce(owner, &pb.Event{
					Warning: true, Reason: eventReasons[p.Cause], Action: "Evict", Note: fmt.Sprintf("its pods are evicted %s (plan %s)", p.Purpose, p.Id),
				})
			}
		}
	}
}
