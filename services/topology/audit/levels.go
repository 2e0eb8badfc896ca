// Package audit says how well a cluster is used, whichever scheduler placed its pods: how spread
// out its workloads are, and what its free GPUs are good for. It does no I/O.
package audit

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/services/topology/domains"
)

// level numbers the domains of one level of the tree.
type level struct {
	name string
	tier int
	// domainOf is by node id, and counts from 1. It lacks the nodes that are in none.
	domainOf map[uint32]int
	domains  int
}

// levelsOf returns a tree's levels, the widest first.
func levelsOf(tree *domains.Tree) (levels []*level) {
	for d := range tree.All() {
		name := cmp.Or(d.Level, "tier-"+strconv.Itoa(d.Tier))
		i := slices.IndexFunc(levels, func(l *level) bool { return l.name == name })
		if i < 0 {
			i, levels = len(levels), append(levels, &level{name: name, tier: d.Tier, domainOf: map[uint32]int{}})
		}
		l := levels[i]
		l.domains++
		for id := range roaring.Values(d.Nodes) {
			l.domainOf[id] = cmp.Or(l.domainOf[id], l.domains)
		}
	}
	slices.SortStableFunc(levels, func(a, b *level) int { return b.tier - a.tier })
	return levels
}

// sums adds up amounts by domain, given them by node id. Outside has those of the nodes that are in no domain.
func (l *level) sums(amounts []int32) (inside, outside []int) {
	inside = make([]int, l.domains)
	for id, amount := range amounts {
		if amount == 0 {
			continue
		}
		if domain := l.domainOf[uint32(id)]; domain > 0 {
			inside[domain-1] += int(amount)
		} else {
			outside = append(outside, int(amount))
		}
	}
	return inside, outside
}
