package disruption

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// search finds the cheapest candidates whose eviction lets a gang fit. It allows ever higher
// ranks, until there is a way. For each rank it makes a greedy plan for the most promising scopes,
// and then improves on the best by branch and bound. The supply's bounds steer it, but only
// placement says that the gang fits.
type search struct {
	*planner
	gang       *workload.Gang
	candidates []*candidate
	// relocating is set if every victim must run again.
	relocating bool
	// findingBlockers ignores PodDisruptionBudgets and seeks no proof. It is for finding out what blocks a plan.
	findingBlockers bool

	supply *supply
	scopes []*scope
	// onNode has the candidates by node id, and remote those that may keep the gang off other nodes than their own.
	onNode [][]*candidate
	remote []*candidate
	// mayBeNeeded is the candidates whose eviction could keep the gang from fitting, as by pod affinity.
	mayBeNeeded map[*candidate]bool

	// These change as the search goes.
	rank   int32
	scope  *scope
	pool   []*candidate
	chosen []*candidate
	cost   cost
	limit  int
	// chaining lets a relocation move workloads only to make way for others. needsChains
	// is set if that might have found a better plan.
	chaining, needsChains bool

	best     *solution
	bestCost cost
	// proven stays true while nothing that might be better has been skipped.
	proven bool
}

// solution is candidates whose eviction works.
type solution struct {
	candidates []*candidate
	scope      *scope
	// These are set for a relocation: the gang's placement, and the victims with theirs.
	placement *placement.Placement
	victims   []*Victim
}

// run leaves the cheapest solution that it finds in best. The gang must not fit as it is.
func (s *search) run(demand *placement.Demand) {
	s.bestCost, s.proven = infiniteCost, true
	s.supply = s.newSupply(demand, s.candidates)
	s.supply.open = s.open
	s.index(len(demand.MaxPods))
	for _, ids := range s.snapshot.Scopes(s.gang) {
		s.scopes = append(s.scopes, s.supply.newScope(ids))
	}
	distinct := map[int32]bool{}
	for _, c := range s.candidates {
		distinct[c.rank] = true
	}
	ranks := slices.Sorted(maps.Keys(distinct))
	first := sort.Search(len(ranks), func(i int) bool { return len(s.promising(ranks[i])) > 0 })

	searchLimit, proofWork := s.workDone()+s.searchWork(), s.proofWork()
	for _, rank := range ranks[first:] {
		if s.exhausted(searchLimit) {
			s.proven = false
			return
		}
		scopes := s.promising(rank)
		s.each(scopes, searchLimit, s.greedy)
		if !s.findingBlockers {
			before := s.workDone()
			s.improve(scopes, before+proofWork)
			proofWork -= s.workDone() - before
		}
		if s.best != nil {
			return
		}
	}
}

func (s *search) improve(scopes []*scope, limit int) {
	s.chaining, s.needsChains = false, false
	s.each(scopes, limit, s.branch)
	if s.needsChains {
		s.chaining = true
		s.each(scopes, limit, s.branch)
	}
}

func (s *search) index(nodes int) {
	s.onNode, s.mayBeNeeded = make([][]*candidate, nodes), map[*candidate]bool{}
	rules := newInterPodRules(s.state, s.gang)
	for _, c := range s.candidates {
		for _, pod := range c.pods {
			if on := &s.onNode[pod.Node.ID]; len(*on) == 0 || (*on)[len(*on)-1] != c {
				*on = append(*on, c)
			}
			if rules.mayNeed(pod.Fact) {
				s.mayBeNeeded[c] = true
			}
			c.remote = c.remote || rules.mayBlockOtherNodes(pod.Fact)
		}
		if c.remote {
			s.remote = append(s.remote, c)
		}
	}
}

// promising allows a rank, and returns the scopes that might then do, the cheapest first.
func (s *search) promising(rank int32) (scopes []*scope) {
	s.rank = rank
	for _, sc := range s.scopes {
		s.supply.enter(sc)
		s.scope = sc
		if offers, ok := s.cheapest(); ok {
			sc.least, scopes = sum(offers), append(scopes, sc)
		}
	}
	slices.SortStableFunc(scopes, func(a, b *scope) int { return a.least.compare(b.least) })
	return scopes
}

// each searches the scopes that might hold a better plan, until the work reaches a limit.
func (s *search) each(scopes []*scope, limit int, search func()) {
	s.limit = limit
	for _, sc := range scopes {
		if !sc.least.less(s.bestCost) || s.stopped() {
			return
		}
		s.supply.enter(sc)
		s.scope, s.pool = sc, nil
		search()
	}
}

func (s *search) stopped() bool {
	stopped := s.exhausted(s.limit)
	s.proven = s.proven && !stopped
	return stopped
}

func (s *search) cheapest() ([]offer, bool) {
	offers, ok, work := s.supply.cheapest(s.scope)
	s.work += work
	return offers, ok
}

func (s *search) open(c *candidate) bool {
	return c.status == undecided && c.rank <= s.rank && !slices.ContainsFunc(c.charges, func(one charge) bool {
		return one.pods > one.budget.left && (!s.findingBlockers || one.budget.fact == nil)
	})
}

func (s *search) choose(c *candidate) {
	c.status, s.chosen, s.cost = chosen, append(s.chosen, c), s.cost.plus(c.cost)
	s.account(c, +1)
}

// restore takes back the choice of a candidate.
func (s *search) restore(c *candidate) {
	c.status, s.chosen, s.cost = undecided, slices.DeleteFunc(s.chosen, func(other *candidate) bool { return other == c }), cost{}
	for _, other := range s.chosen {
		s.cost = s.cost.plus(other.cost)
	}
	s.account(c, -1)
}

func (s *search) account(c *candidate, sign int) {
	s.supply.release(c, int64(sign))
	spend(c.charges, sign)
	for _, one := range c.charges {
		s.work += len(one.budget.candidates) / 8
		for _, other := range one.budget.candidates {
			other.touch()
		}
	}
}

func (c *candidate) setStatus(to status) {
	c.status = to
	c.touch()
}

// fit places the gang in the scope, as if some candidates were gone.
func (s *search) fit(gone ...[]*candidate) *placement.Placement {
	defer s.snapshot.Checkpoint()()
	for _, c := range slices.Concat(gone...) {
		s.remove(c.pods)
	}
	answer, err := s.place(s.gang, placement.PlaceOptions{Within: s.scope.ids, Unexplained: true, AnyNodes: true})
	s.err, s.proven = cmp.Or(s.err, err), s.proven && !gaveUp(answer)
	return answer
}

// accept makes the chosen candidates, with which the gang fits, the best solution. For a
// relocation it may instead return those that would not run again.
func (s *search) accept() (stuck []*candidate) {
	found := &solution{candidates: slices.Clone(s.chosen), scope: s.scope}
	if s.relocating {
		r := s.relocate(victimsOf(s.chosen), s.gang, s.scope.ids, nil)
		if len(r.stuck) > 0 {
			s.proven = s.proven && r.certain
			for _, v := range r.stuck {
				stuck = append(stuck, v.candidates...)
			}
			return stuck
		}
		found.placement, found.victims = r.placement, r.victims
	}
	s.best, s.bestCost = found, s.cost
	return nil
}

// branch tries every way to complete the chosen candidates that could beat the best.
func (s *search) branch() {
	if s.stopped() {
		return
	}
	offers, ok := s.cheapest()
	if !ok || !s.cost.plus(sum(offers)).less(s.bestCost) {
		return
	}
	if len(offers) > 0 {
		c := offers[0].candidate
		s.choose(c)
		s.branch()
		s.restore(c)
		c.setStatus(spared)
		s.branch()
		c.setStatus(undecided)
		return
	}

	// The resources are there, so the bounds are of no more help.
	var next []*candidate
	switch {
	case !s.fit(s.chosen).Fits():
		next = s.helpful()
	case len(s.accept()) == 0:
	case s.chaining:
		next = s.affordable(s.candidates)
	default:
		s.needsChains = true
	}
	for i, c := range next {
		if s.stopped() {
			next = next[:i]
			break
		}
		if s.cost.plus(c.cost).less(s.bestCost) {
			s.choose(c)
			s.branch()
			s.restore(c)
		}
		c.setStatus(spared)
	}
	for _, c := range next {
		c.setStatus(undecided)
	}
}

// affordable returns those of some candidates that could be part of a better plan, the cheapest first.
func (s *search) affordable(candidates []*candidate) []*candidate {
	s.work += len(candidates)
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool { return !s.open(c) || !s.cost.plus(c.cost).less(s.bestCost) })
	slices.SortStableFunc(candidates, func(a, b *candidate) int { return a.cost.compare(b.cost) })
	return candidates
}

// helpful returns the candidates of which at least one more must go for the gang to fit.
func (s *search) helpful() []*candidate {
	candidates := s.affordable(s.relevant())
	if len(candidates) == 0 || slices.ContainsFunc(candidates, func(c *candidate) bool { return s.mayBeNeeded[c] }) {
		return candidates
	}
	if !s.fit(s.chosen, candidates).Fits() {
		return nil
	}
	return candidates
}

// relevant returns the candidates that can affect whether the gang fits in the scope.
func (s *search) relevant() []*candidate {
	if s.pool == nil {
		found := s.candidatesOn(s.scope.ids)
		s.pool = slices.DeleteFunc(slices.Clone(s.candidates), func(c *candidate) bool { return !found[c] && !c.remote })
		s.work += len(s.candidates) / 8
	}
	return s.pool
}

func (s *search) candidatesOn(nodes *roaring.Bitmap) map[*candidate]bool {
	found := map[*candidate]bool{}
	for id := range roaring.Values(nodes) {
		for _, c := range s.onNode[id] {
			found[c] = true
		}
	}
	return found
}
