package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxTrials bounds the sets of groups and of clusters that one search looks at.
const maxTrials = 2000

// spread selects among ranked candidates, and keeps their order. If it selects
// none, the verdict says why.
func (d *decider) spread(candidates []*candidate) ([]*candidate, Verdict) {
	if !d.spreads() {
		return candidates, Verdict{}
	}
	var need int64
	if d.divided() {
		need = d.replicas
	}
	gaveUp := false
	find := func(keep func(*candidate) bool, need int64) []*candidate {
		s := &search{decider: d, need: need, trials: maxTrials}
		s.kept, _ = partition(candidates, keep)
		selected := s.narrow(candidates, nil)
		gaveUp = gaveUp || s.trials < 0
		return selected
	}

	// Replicas move only if they must, or to come back from an overflow tier.
	if !d.Fresh && candidates[len(candidates)-1].tier == 0 {
		if selected := find(isListed, need); selected != nil {
			return selected, Verdict{}
		}
	}
	// An irreplaceable cluster is given up for the constraints, but never for more capacity.
	for _, keep := range []func(*candidate) bool{isIrreplaceable, func(*candidate) bool { return false }} {
		if selected := find(keep, need); selected != nil {
			return selected, Verdict{}
		}
		if need == 0 || find(keep, 0) == nil {
			continue
		}
		if len(d.groupings) > 0 {
			return nil, d.lackOfCapacity()
		}
		return nil, failure(SchedulerError, "no spread over %s has capacity for %d replicas", d.describeSpread(), need)
	}
	if gaveUp {
		return nil, failure(SchedulerError, "no spread over %s was found within the limit of %d trials", d.describeSpread(), maxTrials)
	}
	return nil, failure(SchedulerError, "the %d clusters that fit cannot be spread over %s", len(candidates), d.describeSpread())
}

func (r *rules) describeSpread() string {
	var parts []string
	for _, g := range r.groupings {
		if g.label != "" {
			parts = append(parts, fmt.Sprintf("%s values of the label %q", g.bounds, g.label))
		} else {
			parts = append(parts, fmt.Sprintf("%s %ss", g.bounds, g.field))
		}
	}
	if r.clusters != unbounded {
		parts = append(parts, fmt.Sprintf("%s clusters", r.clusters))
	}
	return strings.Join(parts, " and ")
}

func (b bounds) String() string {
	switch b.most {
	case unbounded.most:
		return fmt.Sprintf("%d or more", b.least)
	case b.least:
		return fmt.Sprint(b.least)
	default:
		return fmt.Sprintf("%d to %d", b.least, b.most)
	}
}

// search looks for clusters that meet every spread constraint. For each grouping
// in turn it chooses groups, best first and no more than it must, and goes on
// with the clusters inside them.
type search struct {
	*decider
	// kept must be selected.
	kept []*candidate
	// need is the least total that the selected clusters must have.
	need   int64
	trials int
}

type group struct {
	name    string
	members []*candidate
	score   int64
}

// narrow chooses groups for the next grouping. Chosen has those of the earlier ones.
func (s *search) narrow(pool []*candidate, chosen [][]string) []*candidate {
	if len(pool) < s.clusters.least || sum(pool, (*candidate).total) < s.need {
		return nil
	}
	if len(chosen) == len(s.groupings) {
		return s.pick(pool)
	}
	g := s.groupings[len(chosen)]
	taken := spanned(g, s.kept)
	if len(taken) > g.most {
		return nil
	}
	others := slices.DeleteFunc(s.groups(g, pool), func(o group) bool { return slices.Contains(taken, o.name) })
	return s.extend(pool, chosen, taken, others)
}

// extend tries the taken groups, and then each way of adding others to them.
func (s *search) extend(pool []*candidate, chosen [][]string, taken []string, others []group) []*candidate {
	if s.trials--; s.trials < 0 {
		return nil
	}
	g := s.groupings[len(chosen)]
	inside, _ := partition(pool, func(c *candidate) bool {
		return !slices.ContainsFunc(g.groups(c.fact), func(name string) bool { return !slices.Contains(taken, name) })
	})
	if len(taken) >= g.least {
		if selected := s.narrow(inside, append(slices.Clip(chosen), taken)); selected != nil {
			return selected
		}
	}
	slots := g.most - len(taken)
	reach := func(of func(*candidate) int64) int64 { return sum(inside, of) + largest(others, slots, of) }
	if slots == 0 || reach(func(*candidate) int64 { return 1 }) < int64(s.clusters.least) || reach((*candidate).total) < s.need {
		return nil
	}
	for i := 0; i < len(others) && len(taken)+len(others)-i >= g.least; i++ {
		if selected := s.extend(pool, chosen, append(slices.Clip(taken), others[i].name), others[i+1:]); selected != nil {
			return selected
		}
	}
	return nil
}

// largest returns the most that n of the groups can add up to.
func largest(groups []group, n int, of func(*candidate) int64) (total int64) {
	sums := make([]int64, len(groups))
	for i, g := range groups {
		sums[i] = sum(g.members, of)
	}
	slices.Sort(sums)
	for _, s := range sums[max(len(sums)-n, 0):] {
		total += s
	}
	return total
}

// groups returns the pool's groups, best first.
func (s *search) groups(g grouping, pool []*candidate) []group {
	members := map[string][]*candidate{}
	for _, c := range pool {
		for _, name := range g.groups(c.fact) {
			members[name] = append(members[name], c)
		}
	}
	var groups []group
	for _, name := range slices.Sorted(maps.Keys(members)) {
		groups = append(groups, group{name, members[name], s.groupScore(g, members[name])})
	}
	slices.SortStableFunc(groups, func(a, b group) int {
		return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(len(b.members), len(a.members)))
	})
	return groups
}

// groupScore is Karmada's: first how well the group can take its part of the
// replicas, then how much of it is in use already.
func (s *search) groupScore(g grouping, members []*candidate) int64 {
	meanScore := func(of []*candidate) int64 { return sum(of, (*candidate).score) / int64(max(len(of), 1)) }
	if !s.divided() {
		able, _ := partition(members, func(c *candidate) bool { return c.total() >= s.replicas })
		return 1000*int64(len(able)) + meanScore(able)
	}
	part := (s.replicas + int64(g.least) - 1) / int64(g.least)
	var total int64
	walked := 0
	for ; walked < len(members) && (total < part || walked < max(g.least, s.clusters.least)); walked++ {
		total += members[walked].total()
	}
	return 1000*min(total, part) + meanScore(members[:walked])
}

// pick selects from a pool that spans no more groups than are allowed: the kept
// clusters, then enough to span the groups required, then the rest by rank.
func (s *search) pick(pool []*candidate) []*candidate {
	selected, ok := s.span(slices.Clone(s.kept), pool)
	if !ok {
		return nil
	}
	rest := slices.DeleteFunc(slices.Clone(pool), func(c *candidate) bool { return slices.Contains(selected, c) })
	fill := min(s.clusters.most-len(selected), len(rest))
	selected, rest = append(selected, rest[:fill]...), rest[fill:]
	if len(selected) < s.clusters.least || !s.swapForCapacity(selected, rest) {
		return nil
	}
	slices.SortFunc(selected, byRank)
	return selected
}

// span adds the first of the other clusters that make the selected ones span enough groups.
func (s *search) span(selected, others []*candidate) ([]*candidate, bool) {
	slots := s.clusters.most - len(selected)
	for _, g := range s.groupings {
		widest := 0
		for _, c := range others {
			widest = max(widest, len(g.groups(c.fact)))
		}
		if g.least-len(spanned(g, selected)) > min(slots, len(others))*widest {
			return nil, false
		}
	}
	lack := s.lack(selected)
	if lack == 0 {
		return selected, slots >= 0
	}
	for i, c := range others {
		more := append(slices.Clip(selected), c)
		if s.lack(more) == lack {
			continue
		}
		if more, ok := s.span(more, others[i+1:]); ok {
			return more, true
		}
		if s.trials--; s.trials < 0 {
			break
		}
	}
	return nil, false
}

// swapForCapacity replaces selected clusters, last first, with larger ones until they
// have the capacity that is needed, and reports whether they do.
func (s *search) swapForCapacity(selected, rest []*candidate) bool {
	short := func() bool { return sum(selected, (*candidate).total) < s.need }
	for i := len(selected) - 1; i >= len(s.kept) && short(); i-- {
		out, best := selected[i], -1
		for k, in := range rest {
			if previous := selected[i]; in.total() > previous.total() {
				if selected[i] = in; s.lack(selected) > 0 {
					selected[i] = previous
				} else {
					best = k
				}
			}
		}
		if best >= 0 {
			rest[best] = out
		}
	}
	return !short()
}

// lack counts the groups that the clusters are short of, over all groupings.
func (s *search) lack(clusters []*candidate) (n int) {
	for _, g := range s.groupings {
		n += max(g.least-len(spanned(g, clusters)), 0)
	}
	return n
}

func spanned(g grouping, clusters []*candidate) []string {
	var names []string
	for _, c := range clusters {
		names = append(names, g.groups(c.fact)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
