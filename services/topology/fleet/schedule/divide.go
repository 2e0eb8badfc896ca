package schedule

import (
	"cmp"
	"hash/fnv"
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// divide sets the share of each selected cluster, given in order of rank. It
// reports whether all the replicas were assigned.
func (d *decider) divide(selected []*candidate) bool {
	switch {
	case !d.counted:
		return true
	case d.strategy == duplicated:
		for _, c := range selected {
			if c.share = d.replicas; c.cannotGrow {
				c.share = min(c.placed, d.replicas)
			}
		}
		return true
	case d.strategy == static:
		return d.divideByWeight(selected)
	}

	left := d.replicas
	if d.Fresh || left >= sum(selected, placedOn) {
		var irreplaceable []*candidate
		irreplaceable, selected = partition(selected, isIrreplaceable)
		kept := min(left, sum(irreplaceable, placedOn))
		d.split(kept, irreplaceable, placedOn)
		left -= kept
	}
	for len(selected) > 0 {
		var tier []*candidate
		first := selected[0].tier
		tier, selected = partition(selected, func(c *candidate) bool { return c.tier == first })
		n := min(left, sum(tier, (*candidate).total))
		d.divideByCapacity(n, tier)
		left -= n
	}
	return left == 0
}

// divideByCapacity shares n replicas among clusters whose total is at least that.
func (d *decider) divideByCapacity(n int64, clusters []*candidate) {
	weigh := (*candidate).total
	growing := false
	switch kept := sum(clusters, placedOn); {
	case d.Fresh:
	case n < kept:
		weigh = placedOn
		position := func(c *candidate) int {
			return slices.IndexFunc(d.Binding.Clusters, func(s *pb.ClusterShare) bool { return s.Cluster == c.name })
		}
		slices.SortStableFunc(clusters, func(a, b *candidate) int { return cmp.Compare(position(a), position(b)) })
	default:
		weigh, growing, n = freeOn, true, n-kept
		for _, c := range clusters {
			c.share = c.placed
		}
	}

	if d.strategy == aggregated {
		slices.SortStableFunc(clusters, func(a, b *candidate) int { return cmp.Compare(weigh(b), weigh(a)) })
		if growing {
			holding, empty := partition(clusters, func(c *candidate) bool { return c.placed > 0 })
			clusters = slices.Concat(holding, empty)
		}
		end := 0
		for reached := int64(0); reached < n; end++ {
			reached += weigh(clusters[end])
		}
		clusters = clusters[:end]
	}
	d.split(n, clusters, weigh)
}

// divideByWeight splits from scratch. A cluster that this would take past what it
// may gain or lose keeps what it has, and the others split the rest.
func (d *decider) divideByWeight(selected []*candidate) bool {
	weights := map[*candidate]int64{}
	for _, c := range selected {
		if weight := d.weightOf(c.fact); weight > 0 {
			weights[c] = weight
		}
	}
	weigh := func(c *candidate) int64 {
		if len(weights) == 0 {
			return 1
		}
		return weights[c]
	}

	open, _ := partition(selected, func(c *candidate) bool { return weigh(c) > 0 })
	shrinking := d.replicas < sum(open, placedOn)
	mustKeep := func(c *candidate) bool {
		if c.cannotGrow {
			return !shrinking || c.share > c.placed
		}
		return d.onlyMoving && c.share < c.placed
	}
	for left := d.replicas; ; {
		if len(open) == 0 {
			return left == 0
		}
		for _, c := range open {
			c.share = 0
		}
		d.split(left, open, weigh)
		var keeping []*candidate
		if keeping, open = partition(open, mustKeep); len(keeping) == 0 {
			return true
		}
		for _, c := range keeping {
			c.share = c.placed
			left -= c.placed
		}
	}
}

// split adds n replicas to the clusters' shares by Webster's method. Ties go by
// name, in a direction that the resource's UID picks, so that the odd replica of
// every workload does not land in the same cluster.
func (d *decider) split(n int64, clusters []*candidate, weigh func(*candidate) int64) {
	clusters = slices.SortedFunc(slices.Values(clusters), func(a, b *candidate) int { return cmp.Compare(a.name, b.name) })
	uid := d.Binding.Resource.GetUid()
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(uid)) // never fails
	if uid != "" && hash.Sum32()%2 == 1 {
		slices.Reverse(clusters)
	}
	weights := make([]float64, len(clusters))
	for i, c := range clusters {
		weights[i] = float64(weigh(c))
	}
	for i, given := range webster(n, weights) {
		clusters[i].share += given
	}
}

// webster gives out n seats one at a time, each to the highest weight / (2 × given + 1).
// A tie goes to the fewest given, then to the first. Some weight must be positive
// unless n is 0. Its time does not depend on n.
func webster(n int64, weights []float64) []int64 {
	given := make([]int64, len(weights))
	var total float64
	for _, w := range weights {
		total += w
	}
	// Rounding moves each party by at most half a seat, so each is sure of its
	// quota of this many.
	if sure := n - int64(len(weights)); sure > 0 {
		for i, w := range weights {
			given[i] = int64(w / total * float64(sure))
			n -= given[i]
		}
	}
	for ; n > 0; n-- {
		best, highest := 0, -1.0
		for i, w := range weights {
			if quotient := w / float64(2*given[i]+1); quotient > highest || quotient == highest && given[i] < given[best] {
				best, highest = i, quotient
			}
		}
		given[best]++
	}
	return given
}
