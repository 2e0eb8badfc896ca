package evictions

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// checker checks plans against one state.
type checker struct {
	Cluster
	// assumeOffers may be nil.
	assumeOffers func(*placement.Snapshot)
	// running is oldest first.
	running []*appliedPlan
	// evicting is the pods that the plans checked so far are about to evict. They share the PodDisruptionBudgets.
	evicting []*pb.Fact
	// cached is made on first use.
	cached *placement.Snapshot
}

func (c *checker) add(p *appliedPlan) {
	i, _ := slices.BinarySearchFunc(c.running, p, func(a, b *appliedPlan) int { return cmp.Or(a.created.Compare(b.created), a.key.Compare(b.key)) })
	c.running = slices.Insert(c.running, i, p)
}

func (c *checker) snapshot() *placement.Snapshot {
	if c.cached == nil {
		c.cached = placement.NewSnapshot(c.State, placement.SnapshotOptions{Tree: c.Tree})
		if c.assumeOffers != nil {
			c.assumeOffers(c.cached)
		}
	}
	return c.cached
}

// obstacle says why a plan must not go on now, or returns "". The victims of the others count as gone.
func (c *checker) obstacle(p *appliedPlan, others []*appliedPlan) string {
	current := p.current()
	live := livePods(current)
	if len(live) > 0 {
		if refusal := disruption.Refusal(c.State, slices.Concat(c.evicting, live)); refusal != "" {
			return refusal
		}
	}
	snapshot := c.snapshot()
	defer snapshot.Checkpoint()()
	for _, other := range others {
		if other != p {
			removeVictims(snapshot, other.current())
		}
	}
	removeVictims(snapshot, current)
	for _, m := range current {
		if why := c.obstacleToMove(m); why != "" {
			return why
		}
	}
	if target := p.target(); target != nil && target.hold != nil {
		removeVictims(snapshot, p.moves)
		return c.obstacleToTarget(p, target)
	}
	return ""
}

func (c *checker) obstacleToMove(m *move) string {
	switch gang := c.Gangs.Find(m.identity()); {
	case m.isTarget():
	case len(m.live) > 0 && m.hold == nil:
		return "the capacity for " + m.String() + " is no longer held"
	case len(m.live) > 0 && gang != nil && gang.Releasing():
		return m.String() + " has pods that are being placed"
	case m.hold == nil || len(m.ToNodes) == 0:
	case m.evicted > 0 && (!m.Gated && len(m.live) == 0 || c.hasPodOnDestination(m)): // its own new pods take that capacity
	case !c.fits(m):
		return noLongerFits(m)
	}
	return ""
}

// hasPodOnDestination reports whether kube-scheduler has put a new pod of a moved workload on one of its new nodes,
// which the hold then still counts as well.
func (c *checker) hasPodOnDestination(m *move) bool {
	began := m.hold.CreateTime.GetSeconds()
	for _, node := range m.ToNodes {
		for pod := range c.State.Lookup(model.PodsByNode, node) {
			if workload.Live(pod) && !isPinned(pod) && pod.CreateTime.GetSeconds() >= began && slices.Contains(m.ControllerUids, fact.Controller(pod).GetUid()) {
				return true
			}
		}
	}
	return false
}

func (c *checker) obstacleToTarget(p *appliedPlan, m *move) string {
	if !p.automatic() {
		if len(livePods(p.moves)) > 0 && !c.fits(m) {
			return noLongerFits(m)
		}
		return ""
	}
	gang := c.Gangs.Find(m.identity())
	switch victims := livePods(p.moves); {
	case gang != nil && gang.Releasing() && len(victims) == 0:
		return ""
	case gang == nil || !gang.WantsCapacity():
		return m.String() + " has gone, or waits for something other than capacity"
	case slices.ContainsFunc(victims, func(pod *pb.Fact) bool { return pod.GetPod().GetSpec().GetPriority() >= gang.Priority }):
		return m.String() + " no longer has the higher priority"
	}
	c.removeTerminating(m)
	if !gang.CanTakeOver(c.snapshot(), m.hold) {
		return noLongerFits(m)
	}
	return ""
}

func noLongerFits(m *move) string {
	return fmt.Sprintf("%s would no longer fit on %s", m, fact.List(m.ToNodes))
}

func removeVictims(snapshot *placement.Snapshot, moves []*move) {
	for _, m := range moves {
		removePods(snapshot, slices.Concat(m.live, m.terminating))
		for _, pod := range m.ended {
			snapshot.RemoveConsumer(pod.Namespace, pod.Name, pod.Uid)
		}
	}
}

// removePods counts pods as gone, whether they are bound or only pinned.
func removePods(snapshot *placement.Snapshot, pods []*pb.Fact) {
	for _, pod := range pods {
		snapshot.RemovePod(pod)
		snapshot.Forget(new(workload.PodOf(pod)))
	}
}

// removeTerminating counts the pods on a move's destination as gone if they are about to end.
func (c *checker) removeTerminating(m *move) {
	for _, node := range m.ToNodes {
		for pod := range c.State.Lookup(model.PodsByNode, node) {
			if pod.DeleteTime != nil && !c.isStuck(pod) {
				c.snapshot().RemovePod(pod)
			}
		}
	}
}

// isStuck reports whether a terminating pod has outlasted its grace period by so much that it is no longer expected to end.
func (c Cluster) isStuck(pod *pb.Fact) bool { return !c.Now.Before(gangs.OverdueAt(pod)) }

// fits reports whether the pods that a move's hold stands for fit on their nodes, and those are still in one domain.
func (c *checker) fits(m *move) bool {
	snapshot, hold := c.snapshot(), m.hold.GetHold()
	defer snapshot.Checkpoint()()
	snapshot.ForgetHold(m.hold)
	if gang := c.Gangs.Find(m.identity()); gang != nil {
		gang.ForgetOwnCapacity(snapshot)
	}
	c.removeTerminating(m)
	role := workload.Role{Name: workload.DefaultRole}
	for i, pin := range hold.Pins {
		template := hold.Templates[pin.Template]
		role.Members = append(role.Members, workload.Member{Rank: i, Pod: workload.Pod{
			Namespace: pin.Namespace, Name: pin.Name, Labels: template.Labels, Spec: template.Spec, OnlyNode: pin.Node,
		}})
	}
	answer, err := snapshot.Place(context.Background(), &workload.Gang{Roles: []workload.Role{role}}, placement.PlaceOptions{Unexplained: true, AnyNodes: true})
	return err == nil && answer.Fits() && c.domainOf(m.ToNodes) == m.ToDomain
}

func (c Cluster) domainOf(nodes []string) string {
	return placement.NarrowestDomain(c.State, c.Tree, nodes).GetPath()
}
