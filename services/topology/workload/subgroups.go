package workload

import (
	"cmp"
	"slices"
	"strconv"
)

// require adds the levels that a spec states to those of the annotations.
func (g *Gang) require(levels Levels) {
	switch {
	case levels.Required.IsSet() && g.Required.IsSet() && g.Required != levels.Required:
		g.enclose(Subgroup{Name: levels.Required.String(), Levels: levels})
	default:
		g.Required, g.Preferred = cmp.Or(g.Required, levels.Required), cmp.Or(g.Preferred, levels.Preferred)
	}
}

// Enclosed returns a copy in which each member is in some more subgroups, widest first. They lie
// outside all its other levels but those of the gang.
func (g *Gang) Enclosed(outer func(*Role, *Member) []Subgroup) *Gang {
	out := g.Excerpt(func(*Role, *Member) bool { return true })
	out.encloseEach(outer)
	return out
}

// enclose puts all members in one subgroup.
func (g *Gang) enclose(outer Subgroup) {
	g.encloseEach(func(*Role, *Member) []Subgroup { return []Subgroup{outer} })
}

// encloseEach puts members in subgroups outside the levels of their roles, which become subgroups too.
func (g *Gang) encloseEach(outer func(*Role, *Member) []Subgroup) {
	for role, m := range g.members {
		var own []Subgroup
		if role.Levels != (Levels{}) {
			name := cmp.Or(role.Group, role.Name)
			own = []Subgroup{{Name: name + " " + strconv.Itoa(m.Replica), Role: name, Levels: role.Levels}}
		}
		m.Subgroups = slices.Concat(outer(role, m), own, m.Subgroups)
	}
	for i := range g.Roles {
		g.Roles[i].Levels, g.Roles[i].Group = Levels{}, ""
	}
}

// addSubgroups puts each member in the subgroups that paths has for its value of a label, widest first.
// Those may span roles, so they go outside the roles' own levels, unless they would cut such a role in parts.
func (g *Gang) addSubgroups(label string, paths map[string][]Subgroup) {
	pathOf := func(_ *Role, m *Member) []Subgroup { return paths[m.Labels[label]] }
	byRole, nested, cut := map[string][]Subgroup{}, false, false
	for role, m := range g.members {
		if role.Levels != (Levels{}) {
			name, path := cmp.Or(role.Group, role.Name), pathOf(role, m)
			other, seen := byRole[name]
			byRole[name], nested, cut = path, nested || len(path) > 0, cut || seen && !slices.Equal(path, other)
		}
	}
	if nested && !cut {
		g.encloseEach(pathOf)
		return
	}
	for role, m := range g.members {
		m.Subgroups = slices.Concat(pathOf(role, m), m.Subgroups)
	}
}
