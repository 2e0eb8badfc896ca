package devices

import (
	"iter"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// sharedPools is the part of an evaluator for the pools that several nodes can use. Pods on
// different nodes compete for those, so they are all judged together.
type sharedPools struct {
	// whole has an inventory of each pool by itself, for matching only.
	whole []*inventory
	// reach has the nodes that each selection admits.
	reach map[*pb.NodeSelection]*roaring.Bitmap
	// pods is those that may take from the pools.
	pods []expected
	// mixed has the nodes of those that may also take from their own node.
	mixed map[uint32]*mixedNode
	// nodeOf has the node of each inventory that mixes its own pools with shared ones.
	nodeOf map[*inventory]*model.Node
}

type mixedNode struct {
	node *model.Node
	pods int
}

func (s *sharedPools) expect(it *item, pods int) {
	s.pods = with(s.pods, it, pods)
	if node := s.nodeOf[it.inventory]; node != nil {
		if s.mixed[node.ID] == nil {
			s.mixed[node.ID] = &mixedNode{node: node}
		}
		if s.mixed[node.ID].pods += pods; s.mixed[node.ID].pods == 0 {
			delete(s.mixed, node.ID)
		}
	}
}

// readSharedPools reads every node's pending pods at once, if they may take from shared pools.
func (e *Evaluator) readSharedPools() {
	if len(e.state.SharedDevicePools()) == 0 {
		return
	}
	e.shared.mixed, e.shared.nodeOf = map[uint32]*mixedNode{}, map[*inventory]*model.Node{}
	for node := range e.state.Nodes(e.state.AllNodes()) {
		if slices.ContainsFunc(e.cluster.Pending(node), func(p Pending) bool { return e.Remote(p.Demand) }) {
			e.readNode(node)
		}
	}
}

// parts is a demand divided by where its devices are. Either may be nil.
type parts struct {
	// local is the requests that no shared pool serves, and that no constraint ties to one that is served.
	local, remote *Demand
	// pools is the shared pools that concern the remote requests.
	pools []*model.DevicePool
	// reach has, by node id, a digest of the devices of those pools that the node can use.
	reach []uint64
}

// Remote reports whether a demand may take devices that several nodes can use.
func (e *Evaluator) Remote(d *Demand) bool {
	return len(e.state.SharedDevicePools()) > 0 && e.partsOf(d).remote != nil
}

func (e *Evaluator) partsOf(d *Demand) *parts {
	if d.parts != nil {
		return d.parts
	}
	if e.shared.whole == nil {
		for i, pool := range e.state.SharedDevicePools() {
			e.shared.whole = append(e.shared.whole, &inventory{id: mix(uint64(i), 0), pools: []*model.DevicePool{pool}})
		}
	}
	d.parts = &parts{}
	remote := make([]bool, len(d.requests))
	for _, inv := range e.shared.whole {
		m, concerned := match(inv, d), false
		for i, r := range d.requests {
			// A request for all devices fails while any pool of the node is incomplete.
			if m.concerns(i) || m.unusable != "" && slices.ContainsFunc(r.alternatives, func(a alternative) bool { return a.All }) {
				remote[i], concerned = true, true
			}
		}
		if concerned {
			d.parts.pools = append(d.parts.pools, inv.pools[0])
		}
	}
	for range d.constraints { // each pass follows a chain of constraints at least one step
		for _, c := range d.constraints {
			if slices.ContainsFunc(c.requests, func(r int) bool { return remote[r] }) {
				for _, r := range c.requests {
					remote[r] = true
				}
			}
		}
	}
	d.parts.local, d.parts.remote = e.only(d, remote, false), e.only(d, remote, true)
	if d.parts.remote != nil {
		d.parts.reach = e.digestReach(d.parts.pools)
	}
	return d.parts
}

// only returns the part of a demand whose requests are remote, or are not.
func (e *Evaluator) only(d *Demand, remote []bool, wanted bool) *Demand {
	claims := slices.Clone(d.claims)
	for i := range claims {
		claims[i].Spec = &pb.ResourceClaimSpec{}
	}
	for i, r := range d.requests {
		if spec := claims[r.claim].Spec; remote[i] == wanted {
			spec.Requests = append(spec.Requests, d.claims[r.claim].Spec.Requests[r.index])
		}
	}
	for _, c := range d.constraints {
		if spec := claims[c.claim].Spec; len(c.requests) > 0 && remote[c.requests[0]] == wanted {
			spec.Constraints = append(spec.Constraints, c.DeviceConstraint)
		}
	}
	for i, claim := range claims {
		if wanted && claim.SharedAs != "" && len(claim.Spec.Requests) < len(d.claims[i].Spec.Requests) {
			claims[i].SharedAs += " remote" // the other part is allocated by itself
		}
	}
	return e.part(claims)
}

func (e *Evaluator) nodesReached(selection *pb.NodeSelection) *roaring.Bitmap {
	if e.shared.reach[selection] == nil {
		if e.shared.reach == nil {
			e.shared.reach = map[*pb.NodeSelection]*roaring.Bitmap{}
		}
		e.shared.reach[selection] = e.cluster.NodesOf(selection)
	}
	return e.shared.reach[selection]
}

func (e *Evaluator) digestReach(pools []*model.DevicePool) []uint64 {
	digests := make([]uint64, e.snapshot.NodeIDLimit())
	for _, pool := range pools {
		position, _ := slices.BinarySearchFunc(e.state.SharedDevicePools(), pool, model.CompareDevicePools)
		for i, d := range pool.Devices {
			if i > 0 && d.Reach() == pool.Devices[i-1].Reach() {
				continue
			}
			nodes, digest := e.nodesReached(d.Reach()), mix(uint64(position), uint64(i))
			e.cycle.Work += int(nodes.GetCardinality()) / 8
			for id := range roaring.Values(nodes) {
				digests[id] += digest
			}
		}
	}
	return digests
}

// reachedInventory returns the devices of some shared pools that a node can use, with the node's own if it is mixed.
func (e *Evaluator) reachedInventory(p *parts, node *model.Node, mixed bool) *inventory {
	id := mix(p.reach[node.ID], 1)
	if mixed {
		id = mix(id, uint64(node.ID))
	}
	if e.inventories[id] != nil {
		return e.inventories[id]
	}
	inv := &inventory{id: id, reaches: func(d *model.Device) bool { return e.nodesReached(d.Reach()).Contains(node.ID) }}
	for _, pool := range p.pools {
		if slices.ContainsFunc(pool.Devices, func(d model.Device) bool { return inv.reaches(&d) }) {
			inv.pools = append(inv.pools, pool)
		}
	}
	if mixed {
		inv.pools, e.shared.nodeOf[inv] = append(inv.pools, e.ownInventory(node).pools...), node
		slices.SortFunc(inv.pools, model.CompareDevicePools)
	}
	inv.status, e.inventories[id] = e.poolsStatus(inv.pools), inv
	return inv
}

// ownInventory returns a node's own devices, in an inventory that stands for no other node.
func (e *Evaluator) ownInventory(node *model.Node) *inventory {
	id := mix(uint64(node.ID), 2)
	if e.inventories[id] == nil {
		own := e.ownDevices(node)
		e.inventories[id] = &inventory{id: id, pools: own.Pools, status: e.nodeStatus(own), own: own}
	}
	return e.inventories[id]
}

// divide returns what a demand takes from a node's own devices, and what it may take from shared
// pools. Either may be nil. The node must have been read.
func (e *Evaluator) divide(d *Demand, node *model.Node) (local *Demand, remote *item) {
	if d == nil || !e.Remote(d) {
		return d, nil
	}
	p := d.parts
	if p.reach[node.ID] == 0 {
		return d, nil
	}
	if e.step(e.nodes[node.ID].inventory.empty, p.remote).item.matching.concernsAny() {
		return nil, e.item(e.reachedInventory(p, node, true), d)
	}
	return p.local, e.item(e.reachedInventory(p, node, false), p.remote)
}

// judgeShared says whether a pod fits beside all that take from shared pools, and beside those
// that share a node's own devices with one of them.
func (e *Evaluator) judgeShared(it *item, node *model.Node) *verdict {
	others, nodes := slices.Clone(e.shared.pods), map[uint32]*model.Node{}
	for id, m := range e.shared.mixed {
		nodes[id] = m.node
	}
	if e.shared.nodeOf[it.inventory] != nil {
		nodes[node.ID] = node
	}
	for _, id := range slices.Sorted(maps.Keys(nodes)) {
		for _, x := range e.nodes[id].pods {
			others = append(others, expected{e.item(e.ownInventory(nodes[id]), x.demand), x.pods})
		}
	}
	e.cycle.Work += len(others)
	if len(nodes) > 1 && e.ownDevicesSuffice(with(rivals(others, it), it, 1)) {
		return accepted
	}
	return e.judge(others, it)
}

// ownDevicesSuffice reports whether pods would all fit if there were no shared pools, and have
// demands so simple that taking a shared device instead can harm none of them.
func (e *Evaluator) ownDevicesSuffice(list []expected) bool {
	loads := map[*model.NodeDevices]*load{}
	for _, x := range list {
		inv := x.inventory
		if node := e.shared.nodeOf[inv]; node != nil {
			inv = e.ownInventory(node)
		}
		if inv.own == nil || !x.demand.simple() || x.demand.requests[0].alternatives[0].All {
			return false
		}
		if loads[inv.own] == nil {
			loads[inv.own] = e.loadOf(inv, nil)
		}
		l := loads[inv.own]
		if e.copiesOn(l, x.demand, x.pods) < x.pods {
			return false
		}
		loads[inv.own] = e.loadOf(inv, with(l.pods, e.item(inv, x.demand), x.pods))
	}
	return true
}

// SharedSuffice reports whether the shared pools that some nodes can use might serve some more pods with a
// remote demand. Each node comes with a bound on the pods that it can take.
func (e *Evaluator) SharedSuffice(d *Demand, pods int, nodes iter.Seq2[*framework.NodeInfo, int]) bool {
	bounds := map[*item]int{}
	for node, bound := range nodes {
		e.node(node.Node)
		_, remote := e.divide(d, node.Node)
		bounds[remote] += bound
	}
	sum := bounds[nil]
	for it, bound := range bounds {
		if it != nil {
			same := slices.DeleteFunc(slices.Clone(e.shared.pods), func(x expected) bool { return x.item != it })
			sum += e.copiesOn(e.loadOf(it.inventory, same), it.demand, min(bound, pods))
		}
	}
	return sum >= pods
}

// ServesBoth reports whether a claim that is allocated for one node, with whichever devices, is
// sure to serve another too.
func (e *Evaluator) ServesBoth(claim *Demand, a, b *model.Node) bool {
	e.node(a)
	e.node(b)
	local, first := e.divide(claim, a)
	_, second := e.divide(claim, b)
	return local == nil && first == second && !first.matching.bindsToNode
}
