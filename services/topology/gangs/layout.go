package gangs

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// arrange sorts the members by role and rank, with their nodes.
func (g *gang) arrange() (*workload.Gang, error) {
	pods := make([]*pb.Fact, len(g.members))
	for i, m := range g.members {
		pods[i] = m.Fact
	}
	layout, err := workload.FromPods(pods, g.owners...)
	if err != nil {
		return nil, err
	}
	byName := g.byName()
	for _, role := range layout.Roles {
		for i := range role.Members {
			role.Members[i].Node = byName[role.Members[i].Name].node
		}
		keepRanks(role.Members, byName)
	}
	return layout, nil
}

func (g *gang) byName() map[string]*member {
	byName := make(map[string]*member, len(g.members))
	for _, m := range g.members {
		byName[m.Key.Name] = m
	}
	return byName
}

// keepRanks fixes the ranks of pods that state none, which were ranked by age. Each
// keeps the rank that it was placed with, and newcomers fill the gaps.
func keepRanks(role []workload.Member, byName map[string]*member) {
	if !slices.ContainsFunc(role, func(m workload.Member) bool { return byName[m.Name].rank >= 0 && byName[m.Name].rank != m.Rank }) {
		return
	}
	taken := sets.New[int]()
	for i := range role {
		if role[i].Rank = byName[role[i].Name].rank; taken.Has(role[i].Rank) {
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

// excerpt returns a copy of a layout with the members that pick keeps, and may alter.
func excerpt(layout *workload.Gang, pick func(*workload.Role, *workload.Member) bool) *workload.Gang {
	out := &workload.Gang{Levels: layout.Levels}
	for _, role := range layout.Roles {
		members := make([]workload.Member, 0, len(role.Members))
		for _, m := range role.Members {
			if pick(&role, &m) {
				members = append(members, m)
			}
		}
		if role.Members = members; len(members) > 0 {
			out.Roles = append(out.Roles, role)
		}
	}
	return out
}

// toPlace returns the survivors with the members that need capacity.
func (g *gang) toPlace() *workload.Gang {
	byName := g.byName()
	return excerpt(g.layout, func(_ *workload.Role, m *workload.Member) bool { return m.Node != "" || byName[m.Name].unplaced() })
}

// part is members of a started gang that get capacity together, whatever becomes of the rest.
type part struct {
	role           string
	replica, slice int
}

func partOf(role *workload.Role, m *workload.Member) part {
	p := part{role: cmp.Or(role.Group, role.Name), replica: m.Replica}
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
