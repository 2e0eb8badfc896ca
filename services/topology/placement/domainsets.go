package placement

import (
	"slices"
	"sort"
)

// domainSets enumerates the sets of domains, all of one tier, whose supply meets a gang's demand.
type domainSets struct {
	narrowing *narrowing
	// fixed is the domains with survivors, which every set has.
	fixed []*treeNode
	// optional is the others, the most useful first.
	optional []weightedDomain
	// weightBefore sums the weights before each position of optional.
	weightBefore []float64
	// largestFrom has, for each position, the largest supply of each measure from there on.
	largestFrom []float64
}

// weightedDomain is a domain with the share of the demand that it meets, summed over all measures.
type weightedDomain struct {
	*treeNode
	weight float64
	// pods is its capacity for the first class, which orders the domains that meet the whole demand.
	pods int
}

func (n *narrowing) newDomainSets(units []*treeNode) *domainSets {
	s := &domainSets{narrowing: n, optional: make([]weightedDomain, 0, len(units))}
	for _, p := range units {
		if n.survivors[p.index] {
			s.fixed = append(s.fixed, p)
		} else {
			s.optional = append(s.optional, weightedDomain{p, n.weight(n.supplyOf(p)), int(n.supplyOf(p)[0])})
		}
	}
	slices.SortFunc(s.optional, func(a, b weightedDomain) int {
		switch {
		case a.weight != b.weight:
			return trueFirst(a.weight > b.weight, b.weight > a.weight)
		case a.pods != b.pods:
			return b.pods - a.pods
		}
		return a.index - b.index
	})
	measures := len(n.demand)
	s.weightBefore, s.largestFrom = make([]float64, len(s.optional)+1), make([]float64, (len(s.optional)+1)*measures)
	for i, p := range s.optional {
		s.weightBefore[i+1] = s.weightBefore[i] + p.weight
	}
	for i, p := range slices.Backward(s.optional) {
		for d, amount := range n.supplyOf(p.treeNode) {
			s.largestFrom[i*measures+d] = max(amount, s.largestFrom[(i+1)*measures+d])
		}
	}
	return s
}

func (n *narrowing) weight(supply []float64) (sum float64) {
	for d, amount := range n.demand {
		if supply[d] < amount {
			sum += supply[d] / amount
		} else if amount > 0 {
			sum++
		}
	}
	return sum
}

// weightAt returns the weight of the lightest domain in the heaviest set of a size.
func (s *domainSets) weightAt(size int) float64 {
	if i := min(size-len(s.fixed), len(s.optional)) - 1; i >= 0 {
		return s.optional[i].weight
	}
	return 0
}

// mayReach reports whether supply could become enough with some more domains from a position on.
func (s *domainSets) mayReach(supply []float64, from, more int) bool {
	n := s.narrowing
	if n.weight(supply)+s.weightBefore[from+more]-s.weightBefore[from] < n.weight(n.demand)-roundingMargin {
		return false
	}
	for d, amount := range n.demand {
		if supply[d]+float64(more)*s.largestFrom[from*len(n.demand)+d] < amount {
			return false
		}
	}
	return true
}

func (s *domainSets) fixedSupply() []float64 {
	supply := make([]float64, len(s.narrowing.demand))
	for _, p := range s.fixed {
		s.add(supply, supply, p)
	}
	return supply
}

func (s *domainSets) add(sum, supply []float64, p *treeNode) {
	for d, amount := range s.narrowing.supplyOf(p) {
		sum[d] = supply[d] + amount
	}
}

// fewest returns a size below which no set has enough supply.
func (s *domainSets) fewest() int {
	supply := s.fixedSupply()
	return len(s.fixed) + sort.Search(len(s.optional)+1, func(more int) bool { return s.mayReach(supply, 0, more) })
}

// find calls test with each set of a size that has enough supply, until it returns true or the
// work runs out. If there are fewer domains than that, the one set is all of them.
func (s *domainSets) find(size int, test func(set []*treeNode) bool) bool {
	n, more := s.narrowing, min(size-len(s.fixed), len(s.optional))
	if more < 0 {
		return false
	}
	measures := len(n.demand)
	set, sums := slices.Clip(s.fixed), append(s.fixedSupply(), make([]float64, more*measures)...)

	var choose func(from, more int, supply, spare []float64) bool
	choose = func(from, more int, supply, spare []float64) bool {
		if more == 0 {
			return n.enough(supply) && test(set)
		}
		with := func(i int) bool {
			s.add(spare[:measures], supply, s.optional[i].treeNode)
			set = append(set, s.optional[i].treeNode)
			found := choose(i+1, more-1, spare[:measures], spare[measures:])
			set = set[:len(set)-1]
			return found
		}
		end := from
		for ; end+more <= len(s.optional) && n.spend(1) && s.mayReach(supply, end, more); end++ {
			if more > 1 && with(end) {
				return true
			}
		}
		// The last domain is the smallest that will do.
		for i := end - 1; more == 1 && i >= from && n.spend(1); i-- {
			if with(i) {
				return true
			}
		}
		return false
	}
	return n.spend(1) && choose(0, more, sums[:measures], sums[measures:])
}
