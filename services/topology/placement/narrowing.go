package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// narrowingWork bounds the effort of improving one placement.
const narrowingWork = 200_000

// narrowing improves a placement toward the objective: the fewest domains at each tier, the
// widest tier first, and then the fewest nodes.
//
// It is a branch and bound over sets of domains. At each tier it looks for a smaller set that
// has enough supply, and asks the search to place the gang there. Then, within each set of the
// best size, it does the same at the tier below. Among equal sets it tries those with the least
// to spare first, which leaves large domains for large gangs.
type narrowing struct {
	search *search
	root   *group
	// tiers goes from the widest to that of nodes. Costs have an entry for each.
	tiers []int
	// supply has, for each tree node, a measure for each entry of demand: its capacity for each
	// class, and then its usable amount of each resource. They date from before the search.
	supply, demand []float64
	// survivors marks the tree nodes that hold a survivor, and so belong to every set.
	survivors []bool
	// countable is true if enough supply means that the gang fits.
	countable bool

	best []int
	// bestAt is the pods' places, once a search has overwritten search.at. For a countable gang, bestSet is the domains that they go in.
	bestAt, bestSet []*treeNode
	// floor is a cost that no placement can beat at any tier.
	floor []int

	// units and lightest are by tier: memory for the domains being chosen from, and the weight
	// of the last that was needed when such domains were last sorted.
	units    [][]*treeNode
	lightest []float64
	// useful keeps the results of usefulUnits, by tree node and tier.
	useful map[[2]int][]*treeNode

	scope *treeNode
	// open is the nodes that are not blocked, once any are.
	open      []*treeNode
	workLimit int
}

// newNarrowing must come before any pod is assigned.
func newNarrowing(s *search, root *group) *narrowing {
	tree := s.tree
	n := &narrowing{
		search: s, root: root, tiers: append(slices.Clone(s.question.snapshot.treeLevels().tiers), nodeTier),
		survivors: make([]bool, len(tree.all)),
		countable: len(root.inner) == 0 && len(root.own) == 1 && root.own[0].interchangeable && s.question.pods[root.pods[0]].countable(),
	}
	for _, c := range root.counts {
		n.demand = append(n.demand, float64(c.pods))
	}
	if len(root.counts) > 1 {
		for _, amount := range root.requested(s.question.snapshot.pods.ResourceCount()) {
			n.demand = append(n.demand, amount*(1-roundingMargin))
		}
	}
	tree.memory.supply = zeroed(tree.memory.supply, len(tree.all)*len(n.demand))
	n.supply = tree.memory.supply
	// Children come after their parents, so going backward each sum is complete when it is needed.
	for _, p := range slices.Backward(tree.all) {
		n.survivors[p.index] = p.used > 0
		supply := n.supplyOf(p)
		for i, c := range root.counts {
			supply[i] = float64(c.class.capacity[p.index])
		}
		if resources := supply[len(root.counts):]; len(resources) > 0 {
			if p.node != nil {
				root.usable(p, resources)
			}
			// A node in two hierarchies may count twice, which only weakens the bound.
			if p.parent != nil && (p.node != nil || p.domain.label == nil) {
				sums := n.supplyOf(p.parent)[len(root.counts):]
				for i, amount := range resources {
					sums[i] += amount
				}
			}
		}
	}
	return n
}

func (n *narrowing) supplyOf(p *treeNode) []float64 {
	return n.supply[p.index*len(n.demand):][:len(n.demand)]
}

// place leaves the gang's places in search.at. If there are none, certain says whether there
// can be none.
func (n *narrowing) place(improve bool) (placed, certain bool) {
	if n.countable {
		return n.placeByCount(improve), true
	}
	s := n.search
	top, certain := s.place(n.root)
	if top != nil && improve {
		n.improve(n.costUnder(top))
		if n.bestAt != nil {
			s.at = n.bestAt
		}
	}
	return top != nil, certain
}

// placeByCount needs no search, as each node takes as many of the pods as its capacity says.
func (n *narrowing) placeByCount(improve bool) bool {
	s := n.search
	candidates := s.candidates(n.root)
	if len(candidates) == 0 {
		return false
	}
	top := s.best(n.root, candidates)
	used := n.fill([]*treeNode{top})
	if !improve {
		return true
	}
	for _, p := range used {
		s.tree.first[p.node.ID].addUsed(+1)
	}
	cost := n.costUnder(top)
	for _, p := range used {
		s.tree.first[p.node.ID].addUsed(-1)
	}
	n.improve(cost)
	if n.bestSet != nil {
		n.fill(n.bestSet)
	}
	return true
}

// fill gives a countable gang's pods their places in some domains, in order. It returns the
// nodes that got any.
func (n *narrowing) fill(set []*treeNode) (used []*treeNode) {
	s, own := n.search, n.root.own[0]
	pods, taken := own.pods, make([]bool, len(s.tree.first))
	used = make([]*treeNode, 0, min(len(pods), len(s.tree.all)))
	for _, domain := range set {
		for _, p := range s.nodeOrder(own.class, len(pods), domain) {
			if here := min(own.class.capacity[p.index], len(pods)); here > 0 && !taken[p.node.ID] {
				for _, pod := range pods[:here] {
					s.at[pod] = p
				}
				pods, used, taken[p.node.ID] = pods[here:], append(used, p), true
			}
		}
	}
	return used
}

// improve looks for a placement that costs less than the one found so far.
func (n *narrowing) improve(cost []int) {
	s := n.search
	n.best, n.workLimit = cost, s.work+narrowingWork
	if slices.Max(n.best) <= 1 {
		return
	}
	n.findFloor()
	if n.atFloor(0) {
		return
	}
	n.units, n.lightest = make([][]*treeNode, len(n.tiers)), make([]float64, len(n.tiers))
	n.useful = map[[2]int][]*treeNode{}
	scopes := slices.DeleteFunc(s.tree.root.domainsOf(n.root.level, nil), func(p *treeNode) bool {
		return !n.enough(n.supplyOf(p)) || slices.ContainsFunc(n.root.mustReach, func(nodes *roaring.Bitmap) bool { return !p.intersects(nodes) })
	})
	slices.SortStableFunc(scopes, func(a, b *treeNode) int { return cmp.Compare(n.supplyOf(a)[0], n.supplyOf(b)[0]) })
	for _, n.scope = range scopes {
		n.descend([]*treeNode{n.scope}, 0)
	}
}

// unitsUnder appends the widest places under p whose tier is no higher than the given one.
// A node that no domain of that tier holds counts as a domain by itself.
func unitsUnder(units []*treeNode, p *treeNode, tier int, keep func(*treeNode) bool) []*treeNode {
	if p.tier() <= tier {
		return append(units, p)
	}
	for _, child := range p.children {
		if keep(child) && (child.domain == nil || !child.domain.overlaps) {
			units = unitsUnder(units, child, tier, keep)
		}
	}
	return units
}

// costUnder counts the domains that the gang uses now, by tier.
func (n *narrowing) costUnder(top *treeNode) []int {
	cost := make([]int, len(n.tiers))
	var count func(p *treeNode, depth int)
	count = func(p *treeNode, depth int) {
		for tier := p.tier(); depth < len(cost) && tier <= n.tiers[depth]; depth++ {
			cost[depth]++
		}
		for _, child := range p.children {
			if child.used > 0 && (child.domain == nil || !child.domain.overlaps) {
				count(child, depth)
			}
		}
	}
	count(top, 0)
	return cost
}

// findFloor divides the demand by the largest supply of one domain, at each tier.
func (n *narrowing) findFloor() {
	measures, last := len(n.demand), len(n.tiers)-1
	largest, smallestNode := make([]float64, len(n.tiers)*measures), math.Inf(+1)
	for _, p := range n.search.tree.all {
		supply, depth := n.supplyOf(p), last
		if p.node == nil {
			depth = slices.Index(n.tiers, p.tier())
		} else if supply[0] > 0 && supply[0] < smallestNode {
			smallestNode = supply[0]
		}
		for d := 0; d < measures && depth >= 0; d++ {
			if supply[d] > largest[depth*measures+d] {
				largest[depth*measures+d] = supply[d]
			}
		}
	}
	n.floor = make([]int, len(n.tiers))
	for depth := last; depth >= 0; depth-- {
		for d, amount := range n.demand {
			if depth < last { // a domain of a lower tier counts here too, if it has no parent of this one
				largest[depth*measures+d] = max(largest[depth*measures+d], largest[(depth+1)*measures+d])
			}
			if amount > 0 {
				n.floor[depth] = max(n.floor[depth], int(math.Ceil(amount/largest[depth*measures+d])))
			}
		}
	}
	if n.countable && smallestNode == largest[last*measures] {
		n.floor[last] = math.MaxInt // all nodes are alike, so any set of them is filled at the same cost
	}
}

// atFloor reports whether nothing can be gained from one tier down.
func (n *narrowing) atFloor(depth int) bool {
	for i := depth; i < len(n.tiers); i++ {
		if n.best[i] > n.floor[i] {
			return false
		}
	}
	return true
}

func (n *narrowing) enough(supply []float64) bool {
	for d, amount := range n.demand {
		if supply[d] < amount {
			return false
		}
	}
	return true
}

func (n *narrowing) spend(work int) bool { return n.search.spend(work) && n.search.work < n.workLimit }

// descend looks for a better placement within parents, which are as few as the best placement
// has at the tier above.
func (n *narrowing) descend(parents []*treeNode, depth int) {
	if n.atFloor(depth) || !n.spend(1) {
		return
	}
	units := n.units[depth][:0]
	for _, p := range parents {
		units = append(units, n.usefulUnits(p, depth)...)
	}
	n.units[depth] = units
	if !n.spend(len(units)) || !n.promising(units, depth) {
		return
	}
	sets := n.newDomainSets(units)
	n.lightest[depth] = sets.weightAt(n.best[depth])
	improves := func(set []*treeNode) bool { return n.improveWith(set, depth) }

	// The smallest set with enough supply often holds the gang, which saves going there one by one.
	if fewest := sets.fewest(); fewest > n.best[depth] {
		return
	} else if fewest < n.best[depth]-1 {
		sets.find(fewest, func(set []*treeNode) bool {
			improves(set)
			return true
		})
	}
	for improved := true; improved; {
		improved = sets.find(n.best[depth]-1, improves)
	}
	if n.atFloor(depth + 1) {
		return
	}
	sets.find(n.best[depth], func(set []*treeNode) bool {
		n.descend(set, depth+1)
		return n.atFloor(depth + 1)
	})
}

// usefulUnits returns the domains of one tier under p that have capacity or a survivor.
func (n *narrowing) usefulUnits(p *treeNode, depth int) []*treeNode {
	key := [2]int{p.index, depth}
	units, known := n.useful[key]
	if !known {
		units = unitsUnder(make([]*treeNode, 0, len(p.children)), p, n.tiers[depth], func(p *treeNode) bool {
			return n.survivors[p.index] || slices.Max(n.supplyOf(p)[:len(n.root.counts)]) > 0
		})
		n.useful[key] = units
	}
	return units
}

// promising rules out most sets of domains without sorting them. Whatever the threshold, k
// domains weigh no more than k times that, plus all that any domain has above it.
func (n *narrowing) promising(units []*treeNode, depth int) bool {
	size, threshold := n.best[depth], n.lightest[depth]
	if n.atFloor(depth + 1) {
		size--
	}
	most := float64(size) * threshold
	for _, p := range units {
		if weight := n.weight(n.supplyOf(p)); weight > threshold {
			most += weight - threshold
		}
	}
	return most >= n.weight(n.demand)-roundingMargin
}

// improveWith reports whether a set of domains gives a better placement, and keeps it if so.
func (n *narrowing) improveWith(set []*treeNode, depth int) bool {
	if n.countable {
		n.best[depth] = len(set)
		for i := depth + 1; i < len(n.tiers); i++ {
			n.best[i] = math.MaxInt32
		}
		n.bestSet = slices.Clone(set)
		return true
	}
	if !n.searchIn(set) {
		return false
	}
	cost := n.costUnder(n.scope)
	if slices.Compare(cost, n.best) >= 0 {
		return false
	}
	n.best = cost
	copy(n.bestAt, n.search.at)
	return true
}

// searchIn places the gang on the nodes of some domains alone.
func (n *narrowing) searchIn(set []*treeNode) bool {
	s, tree := n.search, n.search.tree
	tree.rewind(0)
	if tree.blocked == nil {
		n.bestAt = slices.Clone(s.at)
		tree.blocked = make([]bool, len(tree.first))
		n.open = slices.DeleteFunc(slices.Clone(tree.first), func(p *treeNode) bool { return p == nil })
	}
	setBlocked := func(blocked bool) {
		for _, p := range n.open {
			tree.blocked[p.node.ID] = blocked
			tree.refresh(tree.first[p.node.ID])
		}
		s.work += len(n.open)
	}
	setBlocked(true)
	n.open = n.open[:0]
	for _, p := range set {
		n.open = unitsUnder(n.open, p, nodeTier, func(*treeNode) bool { return true })
	}
	setBlocked(false)
	return n.root.copiesIn(n.scope) > 0 && s.try(n.root, n.scope, shortPatience)
}
