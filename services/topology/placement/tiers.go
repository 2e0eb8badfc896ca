package placement

import (
	"slices"
	"strconv"
	"strings"

	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var nodeLevel = workload.NodeLevel

// tierPrefix begins the name that every tier has besides that of its level. The
// domains of UFM and of a Slurm tree have no other.
const tierPrefix = "tier-"

// withTiers returns a copy of the gang in which each level named tier-N is tier N,
// unless the tree has a level of that very name.
func withTiers(g *Gang, tree *domains.Tree) *Gang {
	resolve := func(l Level) Level {
		number, numbered := strings.CutPrefix(l.Name, tierPrefix)
		if !numbered {
			return l
		}
		for d := range tree.All() {
			if covers(l, d) {
				return l
			}
		}
		if tier, err := strconv.ParseUint(number, 10, 31); err == nil && tier > 0 {
			return Level{Tier: int(tier)}
		}
		return l
	}
	both := func(l *Levels) { l.Required, l.Preferred = resolve(l.Required), resolve(l.Preferred) }

	out := *g
	both(&out.Levels)
	out.Roles = slices.Clone(g.Roles)
	for i := range out.Roles {
		role := &out.Roles[i]
		both(&role.Levels)
		role.Slices = slices.Clone(role.Slices)
		for j := range role.Slices {
			both(&role.Slices[j].Levels)
		}
	}
	return &out
}
