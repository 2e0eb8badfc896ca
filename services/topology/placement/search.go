package placement

import (
	"cmp"
	"math"
	"slices"
)

// Work is counted in nodes considered, never in time, so that giving up is repeatable.
const (
	// A domain is given up after this much work that places no more pods than before.
	patience = 300_000
	// Once a question has cost questionWork, the remaining domains get less.
	questionWork  = 4_000_000
	shortPatience = 2_000
	// workLimit ends the question.
	workLimit = 30_000_000
)

// search places groups by backtracking. Its first choices pack tightly and its
// bounds are exact for pods of one shape, so most gangs need no second choice.
// Given enough work it tries every choice that could differ.
//
// Each step takes a function for all that follows it. If that fails, the step
// tries its next choice; when it has none it leaves the board as it found it.
type search struct {
	*layout
	// at is each pod's spot.
	at []*spot
	// top is the domain being tried.
	top *spot
	// simple is true if nodes differ only in their room; nested if groups have inner groups.
	simple, nested bool

	// deepest is the most moves that the board has had in this domain, and
	// advanced the work that had been done by then.
	work, deepest, advanced int
	gaveUp                  bool
}

// retry is asked before each second choice.
func (s *search) retry() bool {
	wasted := s.work - s.advanced
	s.gaveUp = s.gaveUp || wasted > patience || wasted > shortPatience && s.work > questionWork
	return !s.gaveUp
}

// place puts a group in the tightest spot of the lowest tier that holds it. If
// it finds none, certain says whether there is none.
func (s *search) place(g *group) (top *spot, certain bool) {
	var candidates []*spot
	for _, p := range s.spots {
		if g.inside(p) > 0 && p.within(g.level) {
			candidates = append(candidates, p)
		}
	}
	slices.SortFunc(candidates, func(a, b *spot) int {
		if c := cmp.Compare(a.tier(), b.tier()); c != 0 {
			return c
		}
		for p, q := a, b; p != q && p != nil && q != nil; p, q = p.parent, q.parent {
			if c := p.roomFor(s.shapes) - q.roomFor(s.shapes); c != 0 {
				return c
			}
		}
		return a.index - b.index
	})
	certain = true
	for _, p := range candidates {
		if s.try(g, p) {
			return p, true
		}
		if s.gaveUp && (p.parent == nil || !p.parent.within(g.level)) {
			certain = false // no wider spot will settle it
		}
	}
	return nil, certain
}

// try places a group inside one spot.
func (s *search) try(g *group, top *spot) bool {
	s.top, s.deepest, s.advanced, s.gaveUp = top, len(s.moves), s.work, s.work > workLimit
	s.nested = len(g.families) > 0
	s.simple = len(g.visits) == 0 && len(s.ties.all) == 0 &&
		!slices.ContainsFunc(g.pods, func(pod int) bool { return s.demands[pod].holds() })
	if s.gaveUp || !s.prepare(top) || s.inSum(g, top) == 0 {
		return false
	}
	start := len(s.moves)
	follows := slices.ContainsFunc(s.shapes, (*shape).follows)
	return s.fill(g, top, 0, func() bool {
		if follows {
			s.work += len(g.pods)
		}
		return !follows || bindable(s.moves[start:])
	})
}

func (s *search) prepare(top *spot) bool {
	possible := true
	for _, t := range s.ties.all {
		possible = t.prepare(top) && possible
	}
	return possible
}

// inSum returns at most how many copies of a group the resources under a spot
// hold, if they were all on one node. It catches shapes that fit, but not at once.
func (s *search) inSum(g *group, top *spot) int {
	if len(g.needs) < 2 {
		return math.MaxInt
	}
	// Sums of bytes can overflow an integer, so these are approximate and err high.
	need, free := make([]float64, len(s.resources)), make([]float64, len(s.resources))
	for _, n := range g.needs {
		for _, r := range n.requests {
			need[r.resource] += float64(r.amount) * float64(n.pods)
		}
	}
	for node := range top.nodes() {
		for i, amount := range node.slot.free {
			free[i] += float64(max(amount, 0))
		}
	}
	copies := float64(math.MaxInt32)
	for i := range need {
		if need[i] > 0 {
			copies = min(copies, free[i]/need[i]*(1+1e-9))
		}
	}
	return int(copies)
}

// fill places a group's inner groups and then its own pods inside a spot, from the given step on.
func (s *search) fill(g *group, p *spot, step int, next func() bool) bool {
	rest := func() bool { return s.fill(g, p, step+1, next) }
	switch run := step - len(g.families); {
	case run < 0:
		return s.family(g.families[step], p, rest)
	case run < len(g.runs):
		return s.seat(g.runs[run], p, rest)
	default:
		return next()
	}
}

// family gives each of some twins a domain of their level under a spot. Twins
// take domains in one order, since swapping them would change nothing.
func (s *search) family(twins []*group, p *spot, next func() bool) bool {
	model := twins[0]
	order := pack(nil, p, len(twins), model.across, func(q *spot) bool { return q.within(model.level) })
	s.work += len(order)
	beyond := roomBeyond(order, model.inside)

	var from func(twin, start int) bool
	from = func(twin, start int) bool {
		if twin == len(twins) {
			return next()
		}
		for i := start; i < len(order); i++ {
			s.work++
			room := model.inside(order[i])
			if room+beyond[i] < len(twins)-twin {
				break
			}
			if room == 0 {
				continue
			}
			if s.fill(twins[twin], order[i], 0, func() bool { return from(twin+1, i) }) {
				return true
			}
			if !s.retry() {
				break
			}
		}
		return false
	}
	return from(0, 0)
}

// roomBeyond returns, for each spot of an order, the room in those after it.
func roomBeyond(order []*spot, room func(*spot) int) []int {
	beyond := make([]int, len(order))
	for i := len(order) - 1; i > 0; i-- {
		beyond[i-1] = beyond[i] + room(order[i])
	}
	return beyond
}

// nodeOrder lists the nodes under a spot that have room for a run, best first.
func (s *search) nodeOrder(r *run, p *spot) []*spot {
	order := make([]*spot, 0, min(r.room[p.index], len(s.spots)))
	order = pack(order, p, len(r.pods), func(q *spot) int { return r.room[q.index] }, func(q *spot) bool { return q.slot != nil })
	s.work += len(order)
	return order
}

// seat gives each pod of a run a node under a spot.
func (s *search) seat(r *run, p *spot, next func() bool) bool {
	order := s.nodeOrder(r, p)
	if !r.uniform {
		return s.seatEach(r, order, next)
	}
	d := s.demands[r.pods[0]]
	// A node that refuses the first of these pods would refuse the others too.
	if d.within != nil || len(d.ties) > 0 {
		order = slices.DeleteFunc(order, func(q *spot) bool { return !s.admits(d, q) })
	}
	// One node must hold them all if they share a claim that only one node can mount.
	if slices.ContainsFunc(d.uses, func(c *claim) bool { return c.oneNode }) {
		order = slices.DeleteFunc(order, func(q *spot) bool { return r.room[q.index] < len(r.pods) })
	}
	beyond := roomBeyond(order, func(q *spot) int { return r.room[q.index] })

	// Interchangeable pods take nodes in one order.
	return s.backtrack(len(r.pods), next, func(pod int, chosen []int, again bool) int {
		i := 0
		if again {
			i = s.nextUnlike(order, chosen[pod])
		} else if pod > 0 {
			i = chosen[pod-1]
		}
		for ; i < len(order) && r.room[order[i].index]+beyond[i] >= len(r.pods)-pod; i++ {
			if s.offer(r.pods[pod], order[i]) {
				return i
			}
		}
		return -1
	})
}

// seatEach places pods that differ in their volumes, each on its matched node first.
func (s *search) seatEach(r *run, order []*spot, next func() bool) bool {
	choices := s.match(r, order)
	return choices != nil && s.backtrack(len(choices), next, func(pod int, chosen []int, again bool) int {
		c, i := choices[pod], 0
		if again {
			i = chosen[pod] + 1
		}
		for ; i < len(c.nodes); i++ {
			if s.offer(c.pod, order[c.nodes[(c.first+i)%len(c.nodes)]]) {
				return i
			}
		}
		return -1
	})
}

// backtrack makes n moves and then calls next, until that succeeds. Choose makes
// one move and returns its choice, or returns -1. If again is set, the choice in
// chosen[pod] has just failed.
func (s *search) backtrack(n int, next func() bool, choose func(pod int, chosen []int, again bool) int) bool {
	start, chosen := len(s.moves), make([]int, n)
	for pod, again := 0, false; ; {
		if pod == n {
			if next() {
				return true
			}
		} else if chosen[pod] = choose(pod, chosen, again); chosen[pod] >= 0 {
			pod, again = pod+1, false
			continue
		}
		if pod == 0 || !s.retry() {
			s.rewind(start)
			return false
		}
		pod, again = pod-1, true
		s.rewind(start + pod)
	}
}

// offer puts a pod on a node, unless it fails a check or takes room that the
// pods still to come cannot do without.
func (s *search) offer(pod int, p *spot) bool {
	if s.work++; s.work > workLimit {
		s.gaveUp = true
		return false
	}
	d := s.demands[pod]
	if !s.admits(d, p) {
		return false
	}
	s.put(d, p.slot)
	s.work += len(s.shapes) - 1
	for _, sh := range s.shapes {
		if sh.room[s.top.index] < sh.left {
			s.rewind(len(s.moves) - 1)
			return false
		}
	}
	if s.at[pod] = p; len(s.moves) > s.deepest {
		s.deepest, s.advanced = len(s.moves), s.work
	}
	return true
}

// nextUnlike returns the position of the first node after order[i] that could
// succeed where that one has failed.
func (s *search) nextUnlike(order []*spot, i int) int {
	a := order[i]
	for i++; s.simple && i < len(order); i++ {
		b := order[i]
		apart := s.nested && (a.parent != b.parent || a.slot.spot.also != nil || b.slot.spot.also != nil)
		differ := func(sh *shape) bool { return sh.room[a.index] != sh.room[b.index] }
		if apart || !slices.Equal(a.slot.free, b.slot.free) || slices.ContainsFunc(s.shapes, differ) {
			break
		}
	}
	return i
}

// arrange reorders interchangeable pods and groups so that ranks follow the tree.
func (s *search) arrange(g *group) {
	sortUnits := func(count int, unit func(int) []int) {
		width := len(unit(0))
		spots, order := make([]*spot, 0, count*width), make([]int, count)
		for i := range order {
			order[i] = i
			for _, pod := range unit(i) {
				spots = append(spots, s.at[pod])
			}
		}
		slices.SortFunc(order, func(a, b int) int { return cmp.Or(spots[a*width].index-spots[b*width].index, a-b) })
		for i, from := range order {
			for j, pod := range unit(i) {
				s.at[pod] = spots[from*width+j]
			}
		}
	}
	for _, r := range g.runs {
		if r.uniform {
			indexes := make([]int, len(r.pods))
			for i, pod := range r.pods {
				indexes[i] = s.at[pod].index
			}
			slices.Sort(indexes)
			for i, pod := range r.pods {
				s.at[pod] = s.spots[indexes[i]]
			}
		}
	}
	for _, family := range g.families {
		for _, twin := range family {
			s.arrange(twin)
		}
		sortUnits(len(family), func(i int) []int { return family[i].pods })
	}
}
