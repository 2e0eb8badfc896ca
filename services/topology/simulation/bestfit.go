package simulation

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// bestFit follows the rules of Kueue's topology-aware scheduling, with its default profile:
//
//   - A required level gets the domain with the least capacity that holds all the pods.
//   - A preferred level is tried in the same way, then each wider one, and last the whole cluster.
//   - Below that, each level gets the largest domains first, and the tightest that holds the remainder.
//   - With no level, the nodes with the least capacity are filled first.
//
// Ties go to the first in the order of the tree.
func bestFit(b *baseline, s shape, candidates []candidate) []int {
	switch {
	case s.required != "":
		if candidates = tightestDomain(b.level(s.required), candidates, s.pods); candidates == nil {
			return nil
		}
	case s.preferred == "":
		slices.SortStableFunc(candidates, func(x, y candidate) int { return x.pods - y.pods })
		return fill(candidates, s.pods)
	}
	if s.preferred != "" {
		wider := slices.IndexFunc(b.cluster.levels, func(l level) bool { return l.name == s.preferred })
		if s.preferred == corev1.LabelHostname {
			wider = len(b.cluster.levels)
		}
		for _, l := range slices.Backward(append(slices.Clone(b.cluster.levels[:max(wider, 0)]), b.level(s.preferred))) {
			if within := tightestDomain(l, candidates, s.pods); within != nil {
				candidates = within
				break
			}
		}
	}
	for _, l := range b.cluster.levels {
		candidates = fewestGroups(groupBy(candidates, func(node int) int { return l.domainOf[node] }), s.pods)
	}
	return fill(fewestGroups(groupBy(candidates, func(node int) int { return node }), s.pods), s.pods)
}

func (b *baseline) level(name string) level {
	if _, known := b.levels[name]; !known {
		b.levels[name] = b.cluster.levelNamed(name)
	}
	return b.levels[name]
}

// group is the candidates in one domain.
type group struct {
	domain, pods int
	candidates   []candidate
}

// groupBy returns the groups in the order of their domains.
func groupBy(candidates []candidate, domainOf func(node int) int) (groups []group) {
	sorted := slices.Clone(candidates)
	slices.SortFunc(sorted, func(x, y candidate) int { return cmp.Or(domainOf(x.node)-domainOf(y.node), x.node-y.node) })
	for len(sorted) > 0 {
		domain, n := domainOf(sorted[0].node), 1
		for n < len(sorted) && domainOf(sorted[n].node) == domain {
			n++
		}
		groups, sorted = append(groups, group{domain, capacity(sorted[:n]), sorted[:n]}), sorted[n:]
	}
	return groups
}

// tightest returns the candidates of the first group with the least capacity that holds some pods, or nil.
func tightest(groups []group, pods int) []candidate {
	var best group
	for _, g := range groups {
		if g.pods >= pods && (best.pods == 0 || g.pods < best.pods) {
			best = g
		}
	}
	return best.candidates
}

func tightestDomain(l level, candidates []candidate, pods int) []candidate {
	groups := groupBy(candidates, func(node int) int { return l.domainOf[node] })
	return tightest(slices.DeleteFunc(groups, func(g group) bool { return g.domain >= l.domains }), pods)
}

// fewestGroups takes the largest groups until one holds the remaining pods, and then the tightest that does.
func fewestGroups(groups []group, pods int) (chosen []candidate) {
	slices.SortStableFunc(groups, func(x, y group) int { return y.pods - x.pods })
	for groups[0].pods < pods {
		chosen, pods, groups = append(chosen, groups[0].candidates...), pods-groups[0].pods, groups[1:]
	}
	return append(chosen, tightest(groups, pods)...)
}
