package gangs

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/services/topology/workload"
)

// arrange sorts the members by role and rank, with their nodes. The pods that are yet to be created are in it too.
func (g *gang) arrange() (*workload.Gang, error) {
	layout, err := g.Gang()
	if err != nil {
		return nil, err
	}
	byName := g.byName()
	for _, role := range layout.Roles {
		for i, m := range role.Members {
			if m.UID != "" {
				role.Members[i].Node = byName[m.Name].node
			}
		}
		keepRanks(role.Members, byName)
	}
	return layout, nil
}

// byName covers the expected pods as well.
func (g *gang) byName() map[string]*member {
	byName := make(map[string]*member, len(g.members)+len(g.expected))
	for _, m := range slices.Concat(g.expected, g.members) {
		byName[m.Key.Name] = m
	}
	return byName
}

// keepRanks fixes the ranks of pods that state none, which were ranked by age. Each
// keeps the rank that it was placed with, and newcomers fill the gaps.
func keepRanks(role []workload.Member, byName map[string]*member) {
	placedWith := func(m workload.Member) int {
		if m.UID == "" {
			return -1
		}
		return byName[m.Name].rank
	}
	if !slices.ContainsFunc(role, func(m workload.Member) bool { return placedWith(m) >= 0 && placedWith(m) != m.Rank }) {
		return
	}
	taken := sets.New[int]()
	for i := range role {
		role[i].Rank = placedWith(role[i])
		if taken.Has(role[i].Rank) {
			role[i].Rank = -1
		}
		taken.Insert(role[i].Rank)
	}
	free := 0
	for i := range role {
		for ; role[i].Rank < 0; free++ {
			if !taken.Has(free) {
				role[i].Rank = free
			}
		}
	}
	slices.SortFunc(role, func(a, b workload.Member) int { return a.Rank - b.Rank })
}

// toPlace returns the survivors with the members that need capacity.
func (g *gang) toPlace() *workload.Gang {
	byName := g.byName()
	// Expected pods get capacity only with the gang's first pods.
	first := !g.Started && !g.has((*member).held)
	return g.layout.Excerpt(func(_ *workload.Role, m *workload.Member) bool {
		return m.Node != "" || m.UID == "" && first || byName[m.Name].unplaced()
	})
}

// part is members of a started gang that get capacity together, whatever becomes of the rest.
type part struct {
	role, subgroup string
	replica, slice int
}

func partOf(role *workload.Role, m *workload.Member) part {
	p := part{role: cmp.Or(role.Group, role.Name), replica: m.Replica}
	if len(m.Subgroups) > 0 {
		p.role, p.subgroup = m.Subgroups[0].Role, m.Subgroups[0].Name
	}
	if len(role.Slices) > 0 && role.Group == "" {
		p.slice = m.Rank / role.Slices[0].Size
	}
	return p
}

// parts returns those that have a member with no node, by role and rank.
func parts(layout *workload.Gang) (all []part) {
	seen := sets.New[part]()
	for _, role := range layout.Roles {
		for _, m := range role.Members {
			if p := partOf(&role, &m); m.Node == "" && !seen.Has(p) {
				seen.Insert(p)
				all = append(all, p)
			}
		}
	}
	return all
}
