// Package devices says whether kube-scheduler will find devices for pods on a node.
//
// Isoline names the node and the scheduler picks the devices, for one pod at a time and with no
// regard for the next. So pods fit together only if they are allocated in every order. Each
// allocation is made by Kubernetes' own allocator, and is asked for as rarely as can be:
//
//   - A selector is evaluated once for all devices that agree in the attributes which it reads.
//   - Nodes whose devices the question cannot tell apart share one [inventory], and its answers.
//   - Too few devices are found by counting, which also gives the reason.
//   - Outcomes are kept between questions, by a digest of all that they depend on.
//   - A question about one pod reads only the nodes that changed since it was last asked, or that refused it.
package devices

import (
	"cmp"
	"math"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// maxPodsOfNode bounds the pods with one demand that are tried on a node.
const maxPodsOfNode = 1024

// Evaluator judges the demands of one question. It is for one goroutine.
type Evaluator struct {
	cycle    *framework.CycleState
	snapshot *framework.Snapshot
	state    *model.State
	rules    taintRules
	cluster  Cluster
	// reads is those of the demands that were announced.
	reads reads

	specDigests map[*pb.ResourceClaimSpec]uint64
	demands     map[uint64]*Demand
	inventories map[uint64]*inventory
	items       map[uint64]*item
	loads       map[uint64]*load
	outcomes    map[allocationKey]*outcome
	verdicts    map[uint64]*verdict
	reasons     map[string]*framework.Reason

	// nodes is by id. It is nil for a node that has not been asked about.
	nodes []*load
	// inventoryIDs is the state's table for the announced demands. It is nil until needed.
	inventoryIDs model.DeviceDigests
	shared       sharedPools
	reservations []reservation

	searchRefused bool
}

// Pending is some pods that are on a node, or expected there, and whose claims are not allocated.
type Pending struct {
	Demand *Demand
	Pods   int
}

type reservation struct {
	node   uint32
	before *load
	// remote is set if the pod may take from shared pools.
	remote *item
}

// Cluster is what an evaluator needs besides the snapshot.
type Cluster interface {
	// Pending returns the pending pods of a node.
	Pending(*model.Node) []Pending
	// NodesOf returns the nodes that a selection admits. Nil admits none.
	NodesOf(*pb.NodeSelection) *roaring.Bitmap
}

// NewEvaluator reads no node yet.
func NewEvaluator(c *framework.CycleState, cluster Cluster) *Evaluator {
	e := &Evaluator{
		cycle: c, snapshot: c.Snapshot, state: c.Snapshot.State, rules: readTaintRules(c.Snapshot.State), cluster: cluster,
		specDigests: map[*pb.ResourceClaimSpec]uint64{}, demands: map[uint64]*Demand{}, inventories: map[uint64]*inventory{},
		items: map[uint64]*item{}, loads: map[uint64]*load{},
		outcomes: map[allocationKey]*outcome{}, verdicts: map[uint64]*verdict{}, reasons: map[string]*framework.Reason{},
	}
	e.reads.seal()
	return e
}

// Announce must be called, before any node is asked about, with demands that together have every
// request of the question.
func (e *Evaluator) Announce(d *Demand) {
	e.reads.add(&d.reads)
	e.inventoryIDs = nil
}

// SearchRefused reports whether a pod was refused though there were enough free devices. Any
// allocation may then change which devices the scheduler picks, and so let it fit.
func (e *Evaluator) SearchRefused() bool { return e.searchRefused }

// load is an inventory with the pods that will take from it. It does not change, but for what is
// worked out on first use.
type load struct {
	inventory *inventory
	pods      []expected
	// steps is the first of a list. Most questions have one demand.
	steps step
	// free is by device class.
	free map[string]int
}

// step is about adding pods with one demand to a load.
type step struct {
	demand  *Demand
	item    *item
	verdict *verdict
	next    *load
	// copies is how many are known to fit. If full is set, no more do.
	copies int
	full   bool
	// other is the same load's step for another demand.
	other *step
}

func (e *Evaluator) loadOf(inv *inventory, pods []expected) *load {
	key := mix(inv.id, digestOf(pods))
	if e.loads[key] == nil {
		e.loads[key] = &load{inventory: inv, pods: pods}
	}
	return e.loads[key]
}

func (e *Evaluator) step(l *load, d *Demand) *step {
	s := &l.steps
	for s.demand != nil && s.demand != d {
		if s.other == nil {
			s.other = &step{}
		}
		s = s.other
	}
	if s.demand == nil {
		s.demand, s.item = d, e.item(l.inventory, d)
	}
	return s
}

// after returns a load with one more pod.
func (e *Evaluator) after(l *load, d *Demand) *load {
	s := e.step(l, d)
	if s.next == nil {
		s.next = e.loadOf(l.inventory, with(l.pods, s.item, 1))
	}
	return s.next
}

// alike returns how many pods a load has, if all have the item and one order settles them.
func (l *load) alike(it *item) (pods int, ok bool) {
	if len(l.pods) == 1 && l.pods[0].item == it {
		return l.pods[0].pods, it.hasOneOrder()
	}
	return 0, len(l.pods) == 0 && it.hasOneOrder()
}

// judgeOn says whether one more pod fits with a load.
func (e *Evaluator) judgeOn(l *load, d *Demand) *verdict {
	s := e.step(l, d)
	if s.verdict == nil {
		if _, alike := l.alike(s.item); alike && e.copiesOn(l, d, 1) > 0 {
			s.verdict = accepted
		} else {
			s.verdict = e.judge(l.pods, s.item)
		}
	}
	return s.verdict
}

// copiesOn returns how many more pods fit with a load, up to a limit.
func (e *Evaluator) copiesOn(l *load, d *Demand, limit int) int {
	s := e.step(l, d)
	if s.full || s.copies >= limit {
		return min(s.copies, limit)
	}
	switch pods, alike := l.alike(s.item); {
	case alike && pods > 0:
		s.copies = max(e.copiesOn(e.loadOf(l.inventory, nil), d, pods+limit)-pods, 0)
	case alike:
		tried := max(limit, 2*s.copies) // so that asking for one more each time is not quadratic
		s.copies, _, _ = e.inTurn(expected{s.item, tried})
		s.full = s.copies < tried
	default:
		for s.copies = 0; s.copies < limit && e.judgeOn(l, d) == accepted; s.copies++ {
			l = e.after(l, d)
		}
	}
	s.full = s.full || s.copies < limit
	return min(s.copies, limit)
}

// node returns a node's own devices with the pods that will take from them.
func (e *Evaluator) node(node *model.Node) *load {
	if e.nodes == nil {
		e.nodes = make([]*load, e.snapshot.NodeIDLimit())
		e.readSharedPools()
	}
	if e.nodes[node.ID] == nil {
		e.readNode(node)
	}
	return e.nodes[node.ID]
}

var noDevices = new(model.NodeDevices)

func (e *Evaluator) ownDevices(node *model.Node) *model.NodeDevices {
	return cmp.Or(e.state.NodeDevices(node.ID), noDevices)
}

// inventoryID is equal for nodes whose devices the announced demands cannot tell apart.
func (e *Evaluator) inventoryID(node *model.Node) uint64 {
	compute := func() uint64 {
		own := e.ownDevices(node)
		return mix(nodeLayout(own, &e.reads), e.nodeStatus(own))
	}
	if e.snapshot.MayRelease() {
		return compute()
	}
	if e.inventoryIDs == nil {
		e.inventoryIDs = e.state.DeviceDigests(mix(e.reads.digest, e.rules.digest))
	}
	return e.inventoryIDs.Get(node.ID, compute)
}

// inventoryOf returns one that stands for a node's own devices, as the announced demands and some pending pods see them.
func (e *Evaluator) inventoryOf(node *model.Node, pending []Pending) *inventory {
	own, id := e.ownDevices(node), e.inventoryID(node)
	for _, p := range pending {
		id += nodeLayout(own, &p.Demand.reads)
	}
	inv := e.inventories[id]
	if inv == nil {
		inv = &inventory{id: id, pools: own.Pools, status: e.nodeStatus(own), own: own}
		inv.empty = e.loadOf(inv, nil)
		e.inventories[id] = inv
	}
	return inv
}

func (e *Evaluator) readNode(node *model.Node) {
	pending := e.cluster.Pending(node)
	inv := e.inventoryOf(node, pending)
	e.nodes[node.ID] = inv.empty
	for _, p := range pending {
		local, remote := e.divide(p.Demand, node)
		if local != nil {
			e.nodes[node.ID] = e.loadOf(inv, with(e.nodes[node.ID].pods, e.item(inv, local), p.Pods))
		}
		if remote != nil {
			e.shared.expect(remote, p.Pods)
		}
	}
}

// Check reports whether a pod with a demand can go on a node, beside those that are pending or
// reserved. Otherwise it adds each cause to causes, which may be nil.
func (e *Evaluator) Check(d *Demand, node *model.Node, causes *framework.Causes) bool {
	if v := e.judgeAlone(d, node); v != nil {
		return e.report(v, causes)
	}
	l := e.node(node)
	local, remote := e.divide(d, node)
	if local != nil && !e.report(e.judgeOn(l, local), causes) {
		return false
	}
	if local != nil && e.shared.mixed[node.ID] != nil && !e.report(e.judgeShared(e.item(e.ownInventory(node), local), node), causes) {
		return false
	}
	return remote == nil || e.report(e.judgeShared(remote, node), causes)
}

// judgeAlone judges a pod by a node's own devices, or returns nil if other pods or pools could have a
// part in the verdict. The state remembers where a demand was met until that node's devices change.
//
// A strict question does without it: its search is bounded by the work that it counts, so its
// answer must not depend on what was asked before.
func (e *Evaluator) judgeAlone(d *Demand, node *model.Node) *verdict {
	if e.cycle.Strict || e.snapshot.MayRelease() || len(e.state.SharedDevicePools()) > 0 || len(e.reservations) > 0 || len(e.cluster.Pending(node)) > 0 {
		return nil
	}
	if d.metOn == nil {
		d.metOn = e.state.DeviceDigests(mix(d.digest, e.rules.digest))
	}
	const unknown, met = 0, 1
	v := accepted
	d.metOn.Get(node.ID, func() uint64 {
		l := e.inventoryOf(node, nil).empty
		v = e.judgeOn(l, d)
		if v == accepted && e.step(l, d).item.matching.unevaluated == "" {
			return met
		}
		return unknown
	})
	return v
}

// Copies returns at most how many more pods with a demand fit on a node, up to a limit. It is
// exact unless the demand is [Evaluator.Remote].
func (e *Evaluator) Copies(d *Demand, node *model.Node, limit int) int {
	limit = min(limit, maxPodsOfNode)
	if l := e.node(node); len(e.state.SharedDevicePools()) == 0 && e.copiesOn(l, d, limit) > 0 { // the usual case
		return e.copiesOn(l, d, limit)
	}
	if !e.Check(d, node, nil) {
		return 0
	}
	local, remote := e.divide(d, node)
	if local != nil {
		limit = e.copiesOn(e.nodes[node.ID], local, limit)
	}
	if remote != nil {
		limit = e.copiesOn(e.loadOf(remote.inventory, nil), remote.demand, limit)
	}
	return limit
}

// Reserve records that a pod with a demand, which may be nil, goes on a node.
func (e *Evaluator) Reserve(d *Demand, node *model.Node) {
	l := e.node(node)
	local, remote := e.divide(d, node)
	e.reservations = append(e.reservations, reservation{node.ID, l, remote})
	if local != nil {
		e.nodes[node.ID] = e.after(l, local)
	}
	if remote != nil {
		e.shared.expect(remote, +1)
	}
}

// Unreserve takes back the last Reserve.
func (e *Evaluator) Unreserve() {
	last := e.reservations[len(e.reservations)-1]
	e.reservations = e.reservations[:len(e.reservations)-1]
	e.nodes[last.node] = last.before
	if last.remote != nil {
		e.shared.expect(last.remote, -1)
	}
}

// Free returns at most how many more devices of a class the question's pods can get on a node.
// The class must be one of an announced demand.
func (e *Evaluator) Free(class string, node *model.Node) int {
	l := e.node(node)
	free, known := l.free[class]
	if !known {
		if l.free == nil {
			l.free = map[string]int{}
		}
		free = e.countFree(class, l)
		l.free[class] = free
	}
	return free
}

func (e *Evaluator) countFree(class string, l *load) int {
	d := e.part([]Claim{{Spec: &pb.ResourceClaimSpec{Requests: []*pb.DeviceRequest{{Alternatives: []*pb.DeviceAlternative{{DeviceClass: class, Count: 1}}}}}}})
	m := e.item(l.inventory, d).matching
	if e.Remote(d) || m.unevaluated != "" || m.unusable != "" {
		return math.MaxInt32
	}
	free, statuses := 0, (&usage{evaluator: e}).statuses(l.inventory)
	for i := range m.candidates[0][0].matches.EachSet() {
		if l.inventory.devices()[i].AllowMultipleAllocations {
			return math.MaxInt32
		}
		if !statuses[i].taken {
			free++
		}
	}
	for _, x := range l.pods {
		free -= x.pods * x.demand.Counts()[class]
	}
	return max(free, 0)
}
