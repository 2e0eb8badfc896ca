package placement

import "slices"

// packPods gives each of some pods a node under p, filling one node before the next.
func (s *search) packPods(own *podsOfClass, p *treeNode, next func() bool) bool {
	order := s.nodeOrder(own.class, own.withLater, p)
	if !own.interchangeable {
		return s.packEach(own, order, next)
	}
	pod, capacity := s.question.pods[own.pods[0]], own.class.capacity
	// A node that refuses the first of these pods would refuse the others too.
	if pod.within != nil || len(s.interPod) > 0 {
		order = slices.DeleteFunc(order, func(q *treeNode) bool { return !s.tree.accepts(pod, q) })
	}
	if pod.sameNode() {
		order = slices.DeleteFunc(order, func(q *treeNode) bool { return capacity[q.index] < len(own.pods) })
	}
	after := capacityAfter(order, func(q *treeNode) int { return capacity[q.index] })

	// Interchangeable pods take nodes in one order.
	return s.backtrack(len(own.pods), next, func(n int, chosen []int, again bool) int {
		i := 0
		if again {
			i = s.nextUnlike(order, chosen[n])
		} else if n > 0 {
			i = chosen[n-1]
		}
		for ; i < len(order) && capacity[order[i].index]+after[i] >= len(own.pods)-n; i++ {
			if s.tryNode(own.pods[n], order[i]) {
				return i
			}
		}
		return -1
	})
}

// packEach places pods that differ, as in their volumes. Each tries its matched node first.
func (s *search) packEach(own *podsOfClass, order []*treeNode, next func() bool) bool {
	choices := s.match(own, order)
	return choices != nil && s.backtrack(len(choices), next, func(n int, chosen []int, again bool) int {
		c, i := choices[n], 0
		if again {
			i = chosen[n] + 1
		}
		for ; i < len(c.nodes); i++ {
			if s.tryNode(c.pod, order[c.nodes[(c.first+i)%len(c.nodes)]]) {
				return i
			}
		}
		return -1
	})
}

// backtrack assigns some pods and then calls next, until that succeeds. Choose assigns the
// nth pod and returns its choice, or returns -1. If again is set, chosen[n] has just failed.
func (s *search) backtrack(pods int, next func() bool, choose func(n int, chosen []int, again bool) int) bool {
	start, chosen := len(s.question.assignments), make([]int, pods)
	for n, again := 0, false; ; {
		if n < pods {
			chosen[n] = choose(n, chosen, again)
			if chosen[n] >= 0 {
				n, again = n+1, false
				continue
			}
		} else if next() {
			return true
		}
		if n == 0 || !s.mayRetry() {
			s.tree.rewind(start)
			return false
		}
		n, again = n-1, true
		s.tree.rewind(start + n)
	}
}

// nextUnlike returns the position of the first node after order[i] that could succeed where
// that one has failed.
func (s *search) nextUnlike(order []*treeNode, i int) int {
	a := order[i]
	repeats := func(p *treeNode) bool { return s.tree.first[p.node.ID].next != nil }
	for i++; s.attempt.nodesAlike && i < len(order); i++ {
		b := order[i]
		apart := s.attempt.nested && (a.parent != b.parent || repeats(a) || repeats(b))
		differ := func(class *podClass) bool { return class.capacity[a.index] != class.capacity[b.index] }
		if apart || !slices.Equal(a.node.Available, b.node.Available) || slices.ContainsFunc(s.question.classes, differ) {
			break
		}
	}
	return i
}
