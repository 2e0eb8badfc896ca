package placement

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// Work is counted in looks at a node, never in time, so that giving up is repeatable.
const (
	// A domain is given up after fullPatience work that places no more pods than before.
	fullPatience = 300_000
	// Once a question has cost questionWork, the remaining domains get shortPatience.
	questionWork  = 10_000_000
	shortPatience = 2_000
	// workLimit ends the question.
	workLimit = 30_000_000
	// contextInterval is how much work may pass before the caller's context is looked at.
	contextInterval = 10_000
)

// strategy is a way to place the pods of a group that are in no inner group.
type strategy uint8

const (
	// packing fills one node after another, and backtracks. Given enough work it tries every
	// choice that could differ, so only it can show that a gang does not fit.
	packing strategy = iota
	// rotating gives each node one pod in turn.
	rotating
	// rebalancing varies each node's mix of classes until the mixes add up to the gang.
	rebalancing
)

// search places groups. Its first choices pack tightly and its bounds are exact for pods of
// one class, so most gangs need no second choice.
//
// Each step takes a function for all that follows it. If that fails, the step tries its next
// choice; when it has none it leaves the assignments as it found them.
type search struct {
	ctx      context.Context
	question *question
	tree     *capacityTree
	interPod []framework.InterPodConstraint
	// ordered is true if some pod may have to wait for another to bind.
	ordered bool
	// at is each pod's place.
	at []*treeNode

	work, nextContextCheck int
	// exhausted is set for good once the work limit is passed or the context has ended.
	exhausted bool

	attempt attempt
}

// attempt is the state of one strategy in one domain.
type attempt struct {
	top      *treeNode
	strategy strategy
	patience int
	// nodesAlike is true if nodes differ only in their capacity; nested if there are inner groups.
	nodesAlike, nested bool
	// deepest is the most assignments that there have been, and advanced the work done by then.
	deepest, advanced int
	gaveUp            bool
}

func newSearch(ctx context.Context, tree *capacityTree) *search {
	q := tree.question
	return &search{
		ctx: ctx, question: q, tree: tree, at: make([]*treeNode, len(q.pods)),
		interPod: implementing[framework.InterPodConstraint](q.constraints), ordered: slices.ContainsFunc(q.classes, (*podClass).waits),
	}
}

// spend counts work, and reports whether the question may go on.
func (s *search) spend(work int) bool {
	s.work += work
	if s.work >= s.nextContextCheck {
		s.nextContextCheck = s.work + contextInterval
		s.exhausted = s.exhausted || s.work > workLimit || s.ctx.Err() != nil
	}
	return !s.exhausted
}

// mayRetry is asked before each second choice.
func (s *search) mayRetry() bool {
	a := &s.attempt
	a.gaveUp = a.gaveUp || s.exhausted || s.work-a.advanced > a.patience
	return !a.gaveUp
}

// patience is how much fruitless work the next domain gets.
func (s *search) patience() int {
	if s.work > questionWork {
		return shortPatience
	}
	return fullPatience
}

// candidates returns the places whose bounds allow a group.
func (s *search) candidates(g *group) (candidates []*treeNode) {
	var gather func(p *treeNode)
	gather = func(p *treeNode) {
		if !slices.ContainsFunc(g.counts, func(c classCount) bool { return c.class.capacity[p.index] < c.pods }) {
			if p.within(g.level) && g.copiesIn(p) > 0 {
				candidates = append(candidates, p)
			}
			for _, child := range p.childrenFor(g.level) {
				gather(child)
			}
		}
	}
	gather(s.tree.root)
	return candidates
}

// place puts a group in the domain with the least capacity, among those of the lowest tier
// that hold it. If it finds none, certain says whether there is none.
func (s *search) place(g *group) (top *treeNode, certain bool) {
	candidates := s.candidates(g)
	// The best candidate nearly always holds the gang, so the rest are sorted only if it does not.
	certain = true
	for i := range candidates {
		switch i {
		case 0:
			best := slices.Index(candidates, s.best(g, candidates))
			candidates[0], candidates[best] = candidates[best], candidates[0]
		case 1:
			slices.SortFunc(candidates[1:], s.tighter)
		}
		p := candidates[i]
		if s.try(g, p, s.patience()) {
			return p, true
		}
		if s.attempt.gaveUp && (p.parent == nil || !p.parent.within(g.level)) {
			certain = false // no wider domain will settle it
		}
	}
	return nil, certain
}

// tighter orders places by tier, then by their capacity, and then by that of their ancestors.
func (s *search) tighter(a, b *treeNode) int {
	if c := cmp.Compare(a.tier(), b.tier()); c != 0 {
		return c
	}
	for p, q := a, b; p != q && p != nil && q != nil; p, q = p.parent, q.parent {
		if c := p.capacityFor(s.question.classes) - q.capacityFor(s.question.classes); c != 0 {
			return c
		}
	}
	return a.index - b.index
}

// try places a group inside one domain. If it fails, attempt.gaveUp says whether it may yet fit.
func (s *search) try(g *group, top *treeNode, patience int) bool {
	s.attempt = attempt{gaveUp: !s.spend(1)}
	if s.attempt.gaveUp || !s.prepare(top) || s.copiesBySum(g, top) == 0 {
		return false
	}
	if _, lacking := s.lacksExclusiveDomains(g, top); lacking {
		return false
	}
	if s.run(g, top, packing, min(patience, shortPatience)) {
		return true
	}
	if !s.attempt.gaveUp {
		return false
	}
	if len(s.interPod) > 0 && s.run(g, top, rotating, min(patience, shortPatience)) ||
		len(g.counts) > 1 && s.run(g, top, rebalancing, patience) {
		return true
	}
	s.attempt.gaveUp = true
	return patience > shortPatience && s.run(g, top, packing, patience)
}

func (s *search) run(g *group, top *treeNode, how strategy, patience int) bool {
	q := s.question
	start := len(q.assignments)
	q.assignments = slices.Grow(q.assignments, len(g.pods))
	s.attempt = attempt{
		top: top, strategy: how, patience: patience, deepest: start, advanced: s.work, nested: len(g.inner) > 0,
		nodesAlike: len(g.mustReach) == 0 && !slices.ContainsFunc(g.pods, func(pod int) bool { return len(q.pods[pod].checks) > 0 }),
	}
	return s.fill(g, top, 0, func() bool {
		if !s.ordered {
			return true
		}
		ok, work := bindable(q.assignments[start:])
		return s.spend(work) && ok
	})
}

// prepare readies the constraints between pods, and reports whether they can be met under top.
func (s *search) prepare(top *treeNode) bool {
	possible := true
	for _, c := range s.interPod {
		possible = c.Prepare(s.tree.scope(top)) && possible
		s.work += min(top.capacityFor(s.question.classes), len(s.tree.all)) / 4
	}
	return possible
}

// copiesBySum returns at most how many copies of a group the resources under top hold, if
// they were all on one node. It catches classes that each fit, but not at once.
func (s *search) copiesBySum(g *group, top *treeNode) int {
	if len(g.counts) < 2 {
		return math.MaxInt
	}
	resources := s.question.snapshot.pods.ResourceCount()
	requested, available := g.requested(resources), make([]float64, resources)
	for leaf := range top.leaves(s.question.classes) {
		s.work++
		for i, amount := range leaf.node.Available {
			available[i] += float64(max(amount, 0))
		}
	}
	copies := float64(math.MaxInt32)
	for i := range requested {
		if requested[i] > 0 {
			copies = min(copies, available[i]/requested[i]*(1+roundingMargin))
		}
	}
	return min(int(copies), s.copiesByConsumers(g, top))
}

// copiesByConsumers is [search.copiesBySum] for what constraints take, such as devices.
func (s *search) copiesByConsumers(g *group, top *treeNode) int {
	taken, suppliers := map[string]int{}, map[string]framework.Consumer{}
	for _, c := range g.counts {
		for _, consumer := range c.class.consumers {
			for thing, n := range consumer.Takes() {
				taken[thing], suppliers[thing] = taken[thing]+n*c.pods, consumer
			}
		}
	}
	copies := math.MaxInt
	for thing, needed := range taken {
		free := 0
		for leaf := range top.leaves(s.question.classes) {
			s.work++
			free += suppliers[thing].Free(leaf.node, thing)
		}
		copies = min(copies, free/needed)
	}
	return copies
}

// roundingMargin makes bounds on sums of resources err toward fitting.
const roundingMargin = 1e-9

// fill places a group's inner groups and then its own pods under p, from the given step on.
func (s *search) fill(g *group, p *treeNode, step int, next func() bool) bool {
	rest := func() bool { return s.fill(g, p, step+1, next) }
	switch own := step - len(g.inner); {
	case own < 0:
		return s.placeEquivalent(g.inner[step], p, rest)
	case own == len(g.own):
		return next()
	case s.attempt.strategy == rotating:
		return s.rotate(g.own[own], p, rest)
	case s.attempt.strategy == rebalancing && len(g.own)-own > 1 && !slices.ContainsFunc(g.own[own:], func(o *podsOfClass) bool { return !o.interchangeable }):
		return s.rebalance(g.own[own:], p, next)
	default:
		return s.packPods(g.own[own], p, rest)
	}
}

// placeEquivalent gives each group a domain of their level under p. They take domains in
// one order, since swapping them would change nothing.
func (s *search) placeEquivalent(groups equivalentGroups, p *treeNode, next func() bool) bool {
	sample := groups[0]
	order := pack(nil, p, sample.level, len(groups), sample.copiesUnder)
	s.work += len(order)
	after := capacityAfter(order, sample.copiesIn)

	var from func(group, start int) bool
	from = func(group, start int) bool {
		if group == len(groups) {
			return next()
		}
		for i := start; i < len(order); i++ {
			s.work++
			copies := sample.copiesIn(order[i])
			if copies+after[i] < len(groups)-group {
				break
			}
			if copies == 0 {
				continue
			}
			if s.fill(groups[group], order[i], 0, func() bool { return from(group+1, i) }) {
				return true
			}
			if !s.mayRetry() {
				break
			}
		}
		return false
	}
	return from(0, 0)
}

// capacityAfter returns, for each place in an order, the capacity of those after it.
func capacityAfter(order []*treeNode, capacity func(*treeNode) int) []int {
	after := make([]int, len(order))
	for i := len(order) - 1; i > 0; i-- {
		after[i-1] = after[i] + capacity(order[i])
	}
	return after
}

// nodeOrder lists the nodes under p that have capacity for some pods, best first.
func (s *search) nodeOrder(class *podClass, pods int, p *treeNode) []*treeNode {
	order := make([]*treeNode, 0, min(class.capacity[p.index], len(s.tree.all)))
	order = pack(order, p, level{kind: oneNode}, pods, func(q *treeNode) int { return class.capacity[q.index] })
	s.work += len(order)
	return order
}

// tryNode puts a pod on a node, unless it fails a check or takes capacity that the pods
// still to come cannot do without.
func (s *search) tryNode(pod int, p *treeNode) bool {
	q, a := s.question, &s.attempt
	if !s.spend(1) {
		a.gaveUp = true
		return false
	}
	if !s.tree.accepts(q.pods[pod], p) {
		return false
	}
	s.tree.assign(q.pods[pod], p.node)
	s.work += len(q.classes) - 1
	for _, class := range q.classes {
		if class.capacity[a.top.index] < class.Left {
			s.tree.rewind(len(q.assignments) - 1)
			return false
		}
	}
	s.at[pod] = p
	if len(q.assignments) > a.deepest {
		a.deepest, a.advanced = len(q.assignments), s.work
	}
	return true
}

// arrange reorders interchangeable pods and equivalent groups so that ranks follow the tree.
func (s *search) arrange(g *group) {
	for _, own := range g.own {
		inOrder := slices.IsSortedFunc(own.pods, func(a, b int) int { return s.at[a].index - s.at[b].index })
		if own.interchangeable && !inOrder {
			indexes := make([]int, len(own.pods))
			for i, pod := range own.pods {
				indexes[i] = s.at[pod].index
			}
			slices.Sort(indexes)
			for i, pod := range own.pods {
				s.at[pod] = s.tree.all[indexes[i]]
			}
		}
	}
	for _, groups := range g.inner {
		places := make([][]*treeNode, len(groups))
		for i, inner := range groups {
			s.arrange(inner)
			places[i] = make([]*treeNode, len(inner.pods))
			for j, pod := range inner.pods {
				places[i][j] = s.at[pod]
			}
		}
		slices.SortStableFunc(places, func(a, b []*treeNode) int { return a[0].index - b[0].index })
		for i, inner := range groups {
			for j, pod := range inner.pods {
				s.at[pod] = places[i][j]
			}
		}
	}
}
