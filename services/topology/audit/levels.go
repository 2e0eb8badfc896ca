// Package audit says how well a cluster is used, whichever scheduler placed its pods: how spread
// out its workloads are, and what its free GPUs are good for. It does no I/O.
package audit

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/services/topology/domains"
)

// level numbers the domains of one level of the tree.
type level struct {
	name string
	// domainOf is by node id, and counts from 1. It lacks the nodes that are in none.
	domainOf map[uint32]int
	domains  int
}

func levelName(d *domains.Domain) string { return cmp.Or(d.Level, "tier-"+strconv.Itoa(d.Tier)) }

// LevelNames returns a tree's levels as a gang would name them, the widest first and then by name.
func LevelNames(tree *domains.Tree) []string {
	tiers := map[string]int{}
	for d := range tree.All() {
		tiers[levelName(d)] = d.Tier
	}
	return slices.SortedFunc(maps.Keys(tiers), func(a, b string) int { return cmp.Or(tiers[b]-tiers[a], cmp.Compare(a, b)) })
}

// levelsOf returns a tree's levels in the order of [LevelNames].
func levelsOf(tree *domains.Tree) (levels []*level) {
	names := LevelNames(tree)
	for _, name := range names {
		levels = append(levels, &level{name: name, domainOf: map[uint32]int{}})
	}
	for d := range tree.All() {
		l := levels[slices.Index(names, levelName(d))]
		l.domains++
		for id := range roaring.Values(d.Nodes) {
			l.domainOf[id] = cmp.Or(l.domainOf[id], l.domains)
		}
	}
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
