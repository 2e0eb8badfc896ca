package disruption

import (
	"cmp"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// maxGreedyTries is how often a relocation starts again in one scope, without the workloads that would not run again.
const maxGreedyTries = 16

// greedy makes a plan for the scope without going back on a choice.
func (s *search) greedy() {
	var stuck []*candidate
	for range maxGreedyTries {
		var more []*candidate
		if s.coverDemand() && (s.fit(s.chosen).Fits() || s.clearNodes()) {
			if s.reprieve(); s.cost.less(s.bestCost) {
				proven := s.proven // branch and bound comes next, and tries whatever this skips
				more = s.accept()
				s.proven = proven
			}
		}
		for _, c := range slices.Backward(slices.Clone(s.chosen)) {
			s.restore(c)
		}
		for _, c := range more {
			c.setStatus(spared)
		}
		if stuck = append(stuck, more...); len(more) == 0 {
			break
		}
	}
	for _, c := range stuck {
		c.setStatus(undecided)
	}
}

// coverDemand takes the lowest offer until the resources are there. It reports false if that leads to no better plan.
func (s *search) coverDemand() bool {
	// While many pods are missing, one choice hardly alters the next, so several are made at once.
	const podsPerChoice = 64
	for !s.stopped() {
		offers, ok := s.cheapest()
		if !ok || !s.cost.plus(sum(offers)).less(s.bestCost) {
			return false
		}
		if len(offers) == 0 {
			return true
		}
		for _, o := range offers[:max(len(offers)/podsPerChoice, 1)] {
			if s.open(o.candidate) {
				s.choose(o.candidate)
			}
		}
	}
	return false
}

// clearNodes is for a gang that needs more than resources. It evicts from ever more nodes, the
// cheapest first, until the gang fits. It spares the candidates that the gang may need to be near.
func (s *search) clearNodes() bool {
	type node struct {
		candidates []*candidate
		cost       cost
		usable     bool
		name       string
	}
	var nodes []node
	for id := range roaring.Values(s.scope.ids) {
		n := node{usable: s.supply.nodes[id] != nil, name: s.state.NodeByID(id).Name}
		for _, c := range s.onNode[id] {
			if s.open(c) && !s.mayBeNeeded[c] {
				n.candidates, n.cost = append(n.candidates, c), n.cost.plus(c.cost)
			}
		}
		if len(n.candidates) > 0 {
			nodes = append(nodes, n)
		}
	}
	s.work += len(nodes)
	slices.SortFunc(nodes, func(a, b node) int {
		if a.usable != b.usable {
			if a.usable {
				return -1
			}
			return +1
		}
		return cmp.Or(a.cost.compare(b.cost), cmp.Compare(a.name, b.name))
	})
	nodes = append(nodes, node{candidates: slices.DeleteFunc(slices.Clone(s.remote), func(c *candidate) bool { return s.mayBeNeeded[c] })})

	for count := 1; len(nodes) > 0 && !s.stopped(); count += (count + 1) / 2 {
		count = min(count, len(nodes))
		for _, n := range nodes[:count] {
			for _, c := range n.candidates {
				if s.open(c) {
					s.choose(c)
				}
			}
		}
		if answer := s.fit(s.chosen); answer.Fits() {
			used := s.candidatesOn(s.pinnedNodes(answer.Pins))
			s.spareIfPossible(slices.DeleteFunc(slices.Clone(s.chosen), func(c *candidate) bool { return used[c] || c.remote })...)
			return true
		}
		nodes = nodes[count:]
	}
	return false
}

// reprieve takes back the choices that the gang can do without, the costliest first.
func (s *search) reprieve() {
	byCost := slices.Clone(s.chosen)
	slices.SortStableFunc(byCost, func(a, b *candidate) int { return cmp.Or(cmp.Compare(b.rank, a.rank), b.cost.compare(a.cost)) })
	for _, c := range byCost {
		if !s.stopped() {
			s.spareIfPossible(c)
		}
	}
}

// spareIfPossible takes back some choices, if the gang still fits.
func (s *search) spareIfPossible(candidates ...*candidate) {
	for _, c := range candidates {
		s.restore(c)
	}
	s.work += len(s.scope.nodes) / 8
	if s.supply.missing(s.scope) > 0 || !s.fit(s.chosen).Fits() {
		for _, c := range candidates {
			s.choose(c)
		}
	}
}
