package placement

import (
	"cmp"
	"slices"

	"github.com/bits-and-blooms/bitset"
)

// Anti-affinity is what keeps exclusive subgroups apart. But it makes each a class of its own, so a
// search would try them in every order before it gave up on too few domains. This counts the domains instead.

// exclusiveKey is equal for the groups of which no two may share a domain.
type exclusiveKey struct {
	name  string
	level level
}

// exclusiveRole is the exclusive groups of one role, with the domains that could hold any of them.
type exclusiveRole struct {
	exclusiveKey
	groups  []*group
	domains *bitset.BitSet
}

// exclusiveShortage is some groups that each need a domain, and have too few between them.
type exclusiveShortage struct {
	sample          *group
	groups, domains int
}

// exclusiveRoles appends the exclusive groups inside g to those of their roles.
func (g *group) exclusiveRoles(roles []*exclusiveRole) []*exclusiveRole {
	for _, inner := range slices.Concat(g.inner...) {
		if key := (exclusiveKey{inner.exclusive, inner.level}); key.name != "" {
			i := slices.IndexFunc(roles, func(r *exclusiveRole) bool { return r.exclusiveKey == key && r.groups[0].role == inner.role })
			if i < 0 {
				i, roles = len(roles), append(roles, &exclusiveRole{exclusiveKey: key, domains: &bitset.BitSet{}})
			}
			roles[i].groups = append(roles[i].groups, inner)
		} else {
			roles = inner.exclusiveRoles(roles)
		}
	}
	return roles
}

// lacksExclusiveDomains reports whether there are sure to be too few domains under top for the exclusive groups inside g.
func (s *search) lacksExclusiveDomains(g *group, top *treeNode) (exclusiveShortage, bool) {
	if !g.hasExclusive {
		return exclusiveShortage{}, false
	}
	roles := g.exclusiveRoles(nil)
	for _, role := range roles {
		for _, p := range top.domainsOf(role.level, nil) {
			s.work++
			role.domains.SetTo(uint(p.index), slices.ContainsFunc(role.groups, func(g *group) bool { return g.copiesIn(p) > 0 }))
		}
	}
	// The roles with the least choice must do with their own domains, and each further role with all so far.
	slices.SortStableFunc(roles, func(a, b *exclusiveRole) int { return cmp.Compare(a.domains.Count(), b.domains.Count()) })
	for i, role := range roles {
		groups, domains := 0, &bitset.BitSet{}
		for _, other := range roles[:i+1] {
			if other.exclusiveKey == role.exclusiveKey {
				groups += len(other.groups)
				domains.InPlaceUnion(other.domains)
			}
		}
		if n := int(domains.Count()); n < groups {
			return exclusiveShortage{role.groups[0], groups, n}, true
		}
	}
	return exclusiveShortage{}, false
}
