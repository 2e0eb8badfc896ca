package workload

// Needs returns how many of a role's pods, the lowest ranks first, the gang cannot run without,
// given how many the role has. The gang as a whole also needs its Minimum.
func (g *Group) Needs(role string, pods int) int { return g.needed(role, pods) }
