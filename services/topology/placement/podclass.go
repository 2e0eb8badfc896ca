package placement

import (
	"math/bits"
	"slices"
	"unique"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxClasses is how many pods of a gang may differ in more than their own volumes and nodes.
const maxClasses = 256

type request struct {
	name     string
	handle   unique.Handle[string]
	resource int
	amount   int64
}

// podClass is what pods have in common that take the same capacity wherever they go.
type podClass struct {
	framework.PodClass
	count int
	// requests begins with one of the resource "pods".
	requests     []request
	restrictions []*framework.NodeRestriction
	// allowed is the nodes within every restriction.
	allowed *roaring.Bitmap
	// static is the constraints whose verdict on a node no other pod can change, and dynamic the rest.
	static, dynamic []framework.Constraint
	bounders        []framework.Bounder
	liveBounders    []framework.LiveBounder
	consumers       []framework.Consumer
	balancers       []framework.Balancer

	// The capacity tree fills in the rest.

	// maxPods bounds, by node id, how many more of the pods a node can take, resources aside.
	maxPods []int32
	// capacity is, by tree node, at most how many more of the pods fit there.
	capacity []int
}

// podRequirements is all that one pod asks of a node.
type podRequirements struct {
	class *podClass
	// restrictions is those of the pod itself, and within the nodes that pass them all. It
	// is nil if there are none.
	restrictions []*framework.NodeRestriction
	within       *roaring.Bitmap
	// checks is the class's dynamic constraints, followed by the pod's own.
	checks    []framework.Constraint
	reservers []framework.Reserver
	bindOrder []framework.BindOrder
}

// locateResources fills in the snapshot's index for each request.
func (c *podClass) locateResources(s *framework.Snapshot) {
	for i, r := range c.requests {
		c.requests[i].resource = s.Resource(r.handle)
	}
}

// charge takes a pod's resources from a node (sign +1), or gives them back (-1).
func (c *podClass) charge(node *framework.NodeInfo, sign int64) {
	for _, r := range c.requests {
		node.Available[r.resource] -= sign * r.amount
	}
}

// copies returns for how many of the pods a node has the resources, up to a limit.
func (c *podClass) copies(node *framework.NodeInfo, limit int) int {
	n := int64(limit)
	for _, r := range c.requests {
		available := node.Available[r.resource]
		if available < r.amount {
			return 0
		}
		if high, needed := bits.Mul64(uint64(n), uint64(r.amount)); high > 0 || needed > uint64(available) {
			n = available / r.amount
		}
	}
	return int(n)
}

// bound returns at most how many of the pods an allowed node can take.
func (c *podClass) bound(node *framework.NodeInfo) int {
	n := c.copies(node, workload.MaxPods)
	if n == 0 {
		return 0
	}
	for _, constraint := range c.static {
		if !constraint.Check(node, nil) {
			return 0
		}
	}
	for _, b := range c.bounders {
		if n > 0 {
			n = min(n, b.MaxPods(node, n))
		}
	}
	return n
}

// waits reports whether the pods may have to wait for others to bind first.
func (c *podClass) waits() bool {
	return slices.ContainsFunc(c.dynamic, func(constraint framework.Constraint) bool {
		order, ok := constraint.(framework.BindOrder)
		return ok && order.Waits()
	})
}

// accepts applies the checks that the class's bound does not settle.
func (p *podRequirements) accepts(node *framework.NodeInfo) bool {
	if p.within != nil && !p.within.Contains(node.ID) {
		return false
	}
	for _, c := range p.checks {
		if !c.Check(node, nil) {
			return false
		}
	}
	return true
}

// candidates returns the nodes that the label index leaves.
func (p *podRequirements) candidates() *roaring.Bitmap {
	if p.within == nil {
		return p.class.allowed
	}
	return roaring.And(p.within, p.class.allowed)
}

// countable reports whether the class's bound on each node can always be reached.
func (p *podRequirements) countable() bool {
	return p.within == nil && !slices.ContainsFunc(p.checks, func(c framework.Constraint) bool {
		_, exact := c.(framework.ExactBounder)
		return !exact
	})
}

func (p *podRequirements) sameNode() bool {
	return slices.ContainsFunc(p.checks, func(c framework.Constraint) bool {
		colocator, ok := c.(framework.Colocator)
		return ok && colocator.SameNode()
	})
}
