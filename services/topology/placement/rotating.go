package placement

import (
	"slices"

	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// rotation deals pods to nodes in turn. It suits pods that must spread, and pods that others
// must join, for which packing leaves no space.
type rotation struct {
	order []*treeNode
	// next is the position of the node whose turn it is.
	next int
}

func (s *search) newRotation(class *podClass, pods int, p *treeNode) *rotation {
	order := s.nodeOrder(class, pods, p)
	if len(class.balancers) > 0 {
		// In the tree's order, one domain would refuse node after node while the others lag.
		order = shuffled(order)
	}
	return &rotation{order: order}
}

// deal gives a pod the next node that takes it, and reports whether any did.
func (s *search) deal(r *rotation, pod int) bool {
	class := s.question.pods[pod].class
	for tried := 0; tried < len(r.order) && s.spend(1); tried++ {
		p := r.order[r.next]
		r.next = (r.next + 1) % len(r.order)
		unbalanced := func(b framework.Balancer) bool { return !b.Balanced(p.node) }
		if class.capacity[p.index] > 0 && !slices.ContainsFunc(class.balancers, unbalanced) && s.tryNode(pod, p) {
			return true
		}
	}
	return false
}

// rotate places some pods under p, with no second choice.
func (s *search) rotate(own *podsOfClass, p *treeNode, next func() bool) bool {
	if !own.interchangeable && len(own.class.balancers) == 0 {
		return s.packPods(own, p, next)
	}
	start, r := len(s.question.assignments), s.newRotation(own.class, len(own.pods), p)
	if !slices.ContainsFunc(own.pods, func(pod int) bool { return !s.deal(r, pod) }) && next() {
		return true
	}
	s.tree.rewind(start)
	return false
}
