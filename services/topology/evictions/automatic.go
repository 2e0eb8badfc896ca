package evictions

import (
	"context"
	"errors"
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
// Evicting is the pods that other plans are about to evict. An error says why the plan that it found cannot start.
func (c Cluster) planFor(ctx context.Context, snapshot *placement.Snapshot, gang *gangs.Info, evicting []*pb.Fact) (*Draft, error) {
	if gang.Refused() && len(gang.Stranded()) == 0 {
		switch p := c.preempt(ctx, snapshot, gang, evicting); {
		case p == nil:
			return nil, nil
		case p.Feasible() && len(p.Victims) == 0: // it fits in capacity that is about to come free
			return nil, nil
		case p.Feasible():
			return c.draftPreemption(gang, p)
		}
	}
	if gang.MayRestart() {
		return c.restart(ctx, snapshot, gang)
	}
	return nil, nil
}

func cannotStart(purpose string, cause error) error {
	return fmt.Errorf("the plan %s, cannot start: %w", purpose, cause)
}

// preempt counts all capacity that is about to come free as free, so that nothing is evicted in its place.
// It returns nil for a malformed gang, which the queue reports.
func (c Cluster) preempt(ctx context.Context, snapshot *placement.Snapshot, gang *gangs.Info, evicting []*pb.Fact) *disruption.Plan {
	defer snapshot.Checkpoint()()
	removePods(snapshot, evicting)
	c.releaseClaimsOfEndedPods(snapshot)
	c.keepStuckPods(snapshot)
	p, _ := disruption.Preempt(ctx, snapshot, gang.ToPlace(snapshot), gang.Priority, disruption.Options{
		Now: c.Now, Allowed: c.mayBePreempted, Work: searchWork, Unexplained: true,
	})
	return p
}

// releaseClaimsOfEndedPods frees the devices of pods that have ended. Kubernetes does that a little later.
func (c Cluster) releaseClaimsOfEndedPods(snapshot *placement.Snapshot) {
	for claim := range c.State.All(pb.Kind_KIND_RESOURCE_CLAIM) {
		for _, consumer := range claim.GetResourceClaim().GetReservedFor() {
			pod := c.State.Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: claim.Key.Namespace, Name: consumer.Name})
			if isPod := consumer.Resource == ""; isPod && (pod.GetUid() != consumer.Uid || fact.Finished(pod.GetPod())) {
				snapshot.RemoveConsumer(claim.Key.Namespace, consumer.Name, consumer.Uid)
			}
		}
	}
}

// keepStuckPods adds a stand-in for each terminating pod that is stuck, since a plan counts all terminating pods as gone.
func (c Cluster) keepStuckPods(snapshot *placement.Snapshot) {
	for pod := range c.State.All(pb.Kind_KIND_POD) {
		if node := pod.GetPod().GetNodeName(); pod.DeleteTime != nil && node != "" && !running.BelongsToNode(pod) && !fact.Finished(pod.GetPod()) && c.isStuck(pod) {
			standIn := workload.PodOf(pod)
			standIn.UID = ""
			snapshot.Assume(standIn, node)
		}
	}
}

// mayBePreempted picks the gangs that Isoline has placed, and will place again. New pods without the gate
// would get the capacity back from kube-scheduler. It skips a gang that is about to get more pods on
// nodes, since those would run on without the evicted ones.
func (c Cluster) mayBePreempted(w *running.Workload) bool {
	if slices.ContainsFunc(w.Pods, func(pod running.Pod) bool { return !isPinned(pod.Fact) || !c.replacementIsGated(pod.Fact) }) {
		return false
	}
	gang := c.Gangs.Find(w.Identity)
	return gang != nil && !gang.Releasing() && !gang.AwaitsNextStage() && gang.Priority == w.Priority && c.State.Get(gangs.PlannedHoldKey(w.Identity)) == nil
}

func (c Cluster) draftPreemption(gang *gangs.Info, p *disruption.Plan) (*Draft, error) {
	purpose := fmt.Sprintf("to make way for %s, which has priority %d", running.Name(gang.Identity), gang.Priority)
	if err := checkLimits(p); err != nil {
		return nil, cannotStart(purpose, err)
	}
	d := newDraft(keyFor(gang.Identity), &pb.AppliedPlan{
		Cause: pb.EvictionCause_EVICTION_CAUSE_PREEMPTION, WaitingUids: uidsOf(gang.Gated()), Purpose: purpose,
	})
	for _, v := range c.joinGatedReplicas(p.Victims) {
		d.addVictim(c, v.Workload.Identity, running.Facts(v.Pods), nil, 0)
	}
	d.addTarget(c, gang.Identity, p.Placement.Pins)
	return d, nil
}

// restart finds nodes for a partly bound gang. It replaces only the stranded pods if that is enough, and otherwise all.
func (c Cluster) restart(ctx context.Context, snapshot *placement.Snapshot, gang *gangs.Info) (*Draft, error) {
	purpose := fmt.Sprintf("to restart %s, which cannot be completed where it is", running.Name(gang.Identity))
	if !c.replacementsAreGated(gang.Released()) {
		return nil, cannotStart(purpose, errors.New("its new pods would not have the gate"))
	}
	whole, err := gang.Whole(snapshot)
	if err != nil {
		return nil, cannotStart(purpose, err)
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
		if err != nil || !answer.Fits() {
			continue
		}
		if len(answer.Report.NotEvaluated) > 0 {
			return nil, cannotStart(purpose, cannotCheck(answer.Report.NotEvaluated))
		}
		d := newDraft(keyFor(gang.Identity), &pb.AppliedPlan{
			Cause: pb.EvictionCause_EVICTION_CAUSE_RESTART, WaitingUids: uidsOf(slices.Concat(gang.Gated(), gang.Stranded())), Purpose: purpose,
		})
		d.addVictim(c, gang.Identity, victims, answer.Pins, again.Size())
		return d, nil
	}
	return nil, nil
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
