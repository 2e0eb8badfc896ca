package workload

import (
	"fmt"
	"slices"
)

// merge makes one gang of several. The levels of each still confine only its own pods, but a group of
// Kueue's may span workloads.
func merge(steps []*plannedStep) *Gang {
	if len(steps) == 1 {
		return steps[0].Gang
	}
	type roleKey struct {
		source *workloadObject
		name   string
	}
	gangsOf := map[*workloadObject]int{}
	for _, s := range steps {
		gangsOf[s.gang.source]++
	}
	merged, indexes, taken := &Gang{}, map[roleKey]int{}, map[string]bool{}
	for i, s := range steps {
		g := s.Gang.Excerpt(func(*Role, *Member) bool { return true })
		g.requireMinimum()
		addNote(&merged.ExclusiveKeys, g.ExclusiveKeys...)
		if i == 0 || merged.TimeLimit > 0 && (g.TimeLimit == 0 || g.TimeLimit > merged.TimeLimit) {
			merged.TimeLimit = g.TimeLimit // the longest, unless one of them has none
		}
		for _, m := range g.members {
			m.Origin = i
			if len(m.Subgroups) > 0 {
				m.Subgroups = slices.Insert(slices.Clone(m.Subgroups), 0, Subgroup{Name: fmt.Sprint(i)})
			}
		}
		if g.Levels != (Levels{}) || gangsOf[s.gang.source] > 1 || slices.ContainsFunc(g.Roles, func(r Role) bool { return r.Group == leaderWorkerGroup }) {
			g.enclose(Subgroup{Name: fmt.Sprint(i), Role: s.gang.source.fact.Key.Name, Levels: g.Levels})
		}
		for _, role := range g.Roles {
			key := roleKey{s.gang.source, role.Name}
			if at, ok := indexes[key]; ok {
				merged.Roles[at].Members = append(merged.Roles[at].Members, role.Members...)
				continue
			}
			for taken[role.Name] {
				role.Name = s.gang.source.fact.Key.Name + "/" + role.Name
			}
			taken[role.Name], indexes[key] = true, len(merged.Roles)
			merged.Roles = append(merged.Roles, role)
		}
	}
	return merged
}

// requireMinimum makes the first optional members required, until the minimum is met without the others.
func (g *Gang) requireMinimum() {
	for _, m := range g.members {
		if !m.Optional {
			g.Minimum--
		}
	}
	for _, m := range g.members {
		if m.Optional && g.Minimum > 0 {
			m.Optional, g.Minimum = false, g.Minimum-1
		}
	}
	for i := range g.Roles {
		g.Roles[i].requireWholeSlices()
	}
	g.Minimum = 0
}
