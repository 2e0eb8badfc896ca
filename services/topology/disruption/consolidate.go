package disruption

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
)

// maxRounds is how often a consolidation goes over the nodes and then the racks.
const maxRounds = 3

// Consolidate chooses workloads to move, all of which run again, so that the most nodes are free, and
// then the most racks. A node is free if no pod uses its GPUs, and a rack, which is any domain that
// has nodes as members, if all its GPU nodes are. Nodes that take no pods are not counted. In a
// cluster with no GPUs every node counts, and every workload keeps its nodes from being free.
//
// The plan is feasible even if it moves nothing.
func Consolidate(ctx context.Context, snapshot *placement.Snapshot, options Options) (*Plan, error) {
	p := newPlanner(ctx, snapshot, options)
	defer p.close()
	c := newConsolidation(p)
	before := c.free.Clone()

	best := c.greedy()
	o := outcome{feasible: true}
	if best.steps == nil {
		best = arrangement{free: before}
	}
	best, o.proven = c.exhaustive(best, before)
	if p.exhausted(p.searchWork()) {
		o.warnings = append(o.warnings, "the search reached its limit of work; plan again once this plan is carried out")
	}

	o.steps, o.freedNodes = best.steps, roaring.AndNot(best.free, before)
	for _, r := range c.racks {
		if r.freeIn(best.free) && !r.freeIn(before) {
			o.freedDomains = append(o.freedDomains, r.Reference())
		}
	}
	o.summary = "no moves that free a node or a rack were found"
	if o.proven {
		o.summary = "no moves would free a node or a rack"
	}
	if len(best.victims) > 0 {
		was, will := c.benefitOf(before), c.benefitOf(best.free)
		o.summary = fmt.Sprintf("move %s, so that free nodes go from %d to %d, and free racks from %d to %d", describe(best.victims), was.nodes, will.nodes, was.racks, will.racks)
	}
	return p.finish(o)
}

// consolidation tracks which nodes are free as workloads move.
type consolidation struct {
	*planner
	candidates []*candidate
	// counted is the nodes that could be free, in the order of the tree, and free those that are.
	counted []*nodeUse
	byID    map[uint32]*nodeUse
	free    *roaring.Bitmap
	racks   []rack
	// anyPod is set if the cluster has no GPUs.
	anyPod bool
}

// nodeUse is what keeps one node from being free.
type nodeUse struct {
	node *model.Node
	// gpus is those that it has, and used those of all its pods. In a cluster with none, used counts pods.
	gpus, used, usedAtFirst int
	// movers is the workloads there that may move, and movable what they use.
	movers  []*mover
	movable int
}

type rack struct {
	*domains.Domain
	// counted is its nodes that could be free.
	counted *roaring.Bitmap
}

func (r rack) freeIn(free *roaring.Bitmap) bool {
	return r.counted.AndCardinality(free) == r.counted.GetCardinality()
}

// benefit compares in the order of the fields.
type benefit struct{ nodes, racks int }

func (b benefit) compare(o benefit) int { return cmp.Or(b.nodes-o.nodes, b.racks-o.racks) }

func (c *consolidation) benefitOf(free *roaring.Bitmap) benefit {
	b := benefit{nodes: int(free.GetCardinality())}
	for _, r := range c.racks {
		if r.freeIn(free) {
			b.racks++
		}
	}
	return b
}

// arrangement is some moves in order, with the nodes that are then free.
type arrangement struct {
	victims []*Victim
	steps   []step
	free    *roaring.Bitmap
}

func newConsolidation(p *planner) *consolidation {
	c := &consolidation{planner: p, byID: map[uint32]*nodeUse{}, free: roaring.New()}
	c.anyPod = p.state.Meter().Usage(p.state.AllNodes()).Gpus == 0
	c.candidates = slices.DeleteFunc(p.allCandidates(), func(one *candidate) bool {
		return one.refusal != nil || !affordable(one.charges) || refuseIncomplete(one.workload) != nil
	})
	ids := roaring.New()
	for _, id := range p.nodeOrder() {
		node := p.state.NodeByID(id)
		use := &nodeUse{node: node, gpus: int(p.state.NodeUsage(node).Gpus)}
		if use.gpus == 0 && !c.anyPod || node.Cordoned || node.NotReady != "" || node.Held() {
			continue
		}
		for pod := range p.snapshot.PodsOn(node) {
			use.used += c.weight(running.GPUsOf(p.state, pod), running.BelongsToNode(running.FactOf(p.state, pod)))
		}
		c.counted, c.byID[id], use.usedAtFirst = append(c.counted, use), use, use.used
		if use.used == 0 {
			c.free.Add(id)
		}
		ids.Add(id)
	}
	for d := range p.snapshot.Tree().All() {
		if counted := roaring.And(d.Direct, ids); !counted.IsEmpty() {
			c.racks = append(c.racks, rack{d, counted})
		}
	}
	return c
}

// weight is what a pod adds to its node's use.
func (c *consolidation) weight(gpus uint32, belongsToNode bool) int {
	if c.anyPod && !belongsToNode {
		return 1
	}
	return int(gpus)
}

// mover is a candidate that the greedy search may move, perhaps more than once. The plan has only its last move.
type mover struct {
	*Victim
	moved bool
}

// nodeOf returns the id of the node that a mover's pod is on by now.
func (c *consolidation) nodeOf(m *mover, pod int) uint32 {
	if m.moved {
		return c.state.Node(m.To[pod]).ID
	}
	return m.Pods[pod].Node.ID
}

// count adds a mover to the nodes that it is on (sign +1), or takes it off them (-1).
func (c *consolidation) count(m *mover, sign int) {
	for i, pod := range m.Pods {
		use, weight := c.byID[c.nodeOf(m, i)], c.weight(pod.GPUs, false)
		if use == nil || weight == 0 {
			continue
		}
		use.used, use.movable = use.used+sign*weight, use.movable+sign*weight
		if use.movers = slices.DeleteFunc(use.movers, func(other *mover) bool { return other == m }); sign > 0 {
			use.movers = append(use.movers, m)
		}
		if c.free.Remove(use.node.ID); use.used == 0 {
			c.free.Add(use.node.ID)
		}
	}
}

// greedy empties the least used nodes into others that are in use, and then does the same with
// racks. It returns no steps if it finds nothing to move.
func (c *consolidation) greedy() arrangement {
	undo := c.snapshot.Checkpoint()
	var movers, moved []*mover
	for _, one := range c.candidates {
		if w := one.workload; w.Independent || len(one.pods) == len(w.Pods) {
			movers = append(movers, &mover{Victim: victimsOf([]*candidate{one})[0]})
		}
	}
	for _, m := range movers {
		c.count(m, +1)
		for _, pod := range m.Pods {
			if use := c.byID[pod.Node.ID]; use != nil {
				use.used -= c.weight(pod.GPUs, false) // the snapshot had counted it
			}
		}
	}
	for range maxRounds {
		before := len(moved)
		moved = slices.Concat(moved, c.emptyNodes(), c.emptyRacks())
		if len(moved) == before {
			break
		}
	}
	undo()

	a, listed := arrangement{free: c.free.Clone()}, map[*mover]bool{}
	for _, m := range slices.Backward(moved) {
		if listed[m] {
			continue
		}
		listed[m] = true
		spend(m.candidates[0].charges, -1)
		for i, pod := range m.Pods {
			if m.To[i] != pod.Node.Name {
				a.victims = append(a.victims, m.Victim)
				break
			}
		}
	}
	slices.Reverse(a.victims)
	a.steps, _ = c.order(relocation{victims: a.victims}, nil)
	return a
}

func (c *consolidation) emptyNodes() (moved []*mover) {
	targets := slices.DeleteFunc(slices.Clone(c.counted), func(use *nodeUse) bool { return use.used == 0 || use.movable < use.used })
	slices.SortStableFunc(targets, func(a, b *nodeUse) int {
		return cmp.Or(a.used-b.used, costOfMoving(a.movers).compare(costOfMoving(b.movers)))
	})
	gaps := c.gaps(nil)
	for _, target := range targets {
		if c.exhausted(c.searchWork()) {
			break
		}
		if target.used == 0 || !gaps.couldTake(c, target) {
			continue
		}
		if now := c.empty(roaring.BitmapOf(target.node.ID), gaps.nodes); now != nil {
			moved, gaps = append(moved, now...), c.gaps(nil)
		}
	}
	return moved
}

func (c *consolidation) emptyRacks() (moved []*mover) {
	used := map[*domains.Domain]int{}
	for _, r := range c.racks {
		for id := range roaring.Values(r.counted) {
			used[r.Domain] += c.byID[id].used
		}
	}
	targets := slices.Clone(c.racks)
	slices.SortStableFunc(targets, func(a, b rack) int { return used[a.Domain] - used[b.Domain] })
	var gaps *gaps
	for _, target := range targets {
		if c.exhausted(c.searchWork()) {
			break
		}
		if gaps == nil {
			gaps = c.gaps(c.freeInUsedRacks())
		}
		var uses []*nodeUse
		for id := range roaring.Values(target.counted) {
			uses = append(uses, c.byID[id])
		}
		if target.freeIn(c.free) || !gaps.couldTake(c, uses...) {
			continue
		}
		if now := c.empty(target.counted, gaps.nodes); now != nil {
			moved, gaps = append(moved, now...), nil
		}
	}
	return moved
}

func (c *consolidation) freeInUsedRacks() *roaring.Bitmap {
	nodes := c.free.Clone()
	for _, r := range c.racks {
		if r.freeIn(c.free) {
			nodes.AndNot(r.counted)
		}
	}
	return nodes
}

func costOfMoving(movers []*mover) (total cost) {
	for _, m := range movers {
		if !m.moved {
			total = total.plus(m.cost)
		}
	}
	return total
}

// gaps is the nodes that moves may fill.
type gaps struct {
	nodes *roaring.Bitmap
	// total counts their unused GPUs, and largest is the most on one node.
	total, largest int
}

// gaps returns the nodes that are in use and have GPUs left, and some free ones, which may be nil.
func (c *consolidation) gaps(free *roaring.Bitmap) *gaps {
	g := &gaps{nodes: roaring.New()}
	c.work += len(c.counted) / 16
	for _, use := range c.counted {
		if left := use.gpus - use.used; (left > 0 || c.anyPod) && (use.used > 0 || free != nil && free.Contains(use.node.ID)) {
			g.nodes.Add(use.node.ID)
			g.total, g.largest = g.total+left, max(g.largest, left)
		}
	}
	return g
}

// couldTake reports false if counting shows that the pods of some nodes cannot all go to the others.
func (g *gaps) couldTake(c *consolidation, uses ...*nodeUse) bool {
	left := g.total
	for _, use := range uses {
		if use.movable < use.used {
			return false
		}
		if left -= use.used; g.nodes.Contains(use.node.ID) {
			left -= use.gpus - use.used
		}
		for _, m := range use.movers {
			if len(use.movers) == 1 && len(uses) == 1 && int(largestPod(m.Pods)) > g.largest && running.Nodes(m.Pods).GetCardinality() == 1 {
				return false
			}
		}
	}
	return left >= 0 || c.anyPod
}

// empty moves the workloads off some nodes, into gaps and the nodes that they leave elsewhere.
// It returns nil, and changes nothing, unless they all run again and no fewer nodes are free.
func (c *consolidation) empty(targets, gaps *roaring.Bitmap) (movers []*mover) {
	var charges []charge
	within := gaps.Clone()
	for id := range roaring.Values(targets) {
		for _, m := range c.byID[id].movers {
			if slices.Contains(movers, m) {
				continue
			}
			movers = append(movers, m)
			for i := range m.Pods {
				within.Add(c.nodeOf(m, i))
			}
			for _, one := range m.candidates[0].charges {
				if !m.moved {
					charges = addCharge(charges, one)
				}
			}
		}
	}
	if !affordable(charges) {
		return nil
	}
	within.AndNot(targets)
	slices.SortFunc(movers, func(a, b *mover) int { return hardestFirst(a.Victim, b.Victim) })

	undo, free := c.snapshot.Checkpoint(), c.free.GetCardinality()
	saved := make([]Victim, len(movers))
	wasMoved := make([]bool, len(movers))
	for i, m := range movers {
		c.prepare(m.Victim)
		saved[i], wasMoved[i] = *m.Victim, m.moved
		c.count(m, -1)
		c.vacate(m)
	}
	placed := 0
	for ; placed < len(movers) && c.placeReplacements(movers[placed].Victim, within); placed++ {
		movers[placed].moved = true
		c.count(movers[placed], +1)
	}
	if placed == len(movers) && c.free.GetCardinality() >= free {
		spend(charges, +1)
		return movers
	}
	undo()
	for i, m := range movers {
		if i < placed {
			c.count(m, -1)
		}
		*m.Victim, m.moved = saved[i], wasMoved[i]
		c.count(m, +1)
	}
	return nil
}

// vacate stops counting a mover's pods wherever they are.
func (c *consolidation) vacate(m *mover) {
	if !m.moved {
		c.remove(m.Pods)
		return
	}
	for _, role := range m.gang.Roles {
		for _, member := range role.Members {
			c.snapshot.Forget(new(expected(member.Pod)))
		}
	}
}
