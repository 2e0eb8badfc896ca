// Package workload turns manifests and live pods into gangs. It is the only package that knows
// the kinds, annotations and labels that describe a workload.
//
// Each kind has an adapter, which makes the pods that the kind's controller would. For a manifest
// those are all the pods there are. On a cluster they show which pods a gang still lacks. Either
// way [Objects.Identify] sorts pods into gangs and [Objects.Group] reads each gang, so an answer
// about a manifest is what the gate will do.
package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// MaxPods is the size of the largest gang.
const MaxPods = 20_000

// Gang is pods that are placed together or not at all.
type Gang struct {
	// Levels confines all the pods.
	Levels
	Roles []Role
	// Minimum is how many members must have a node, survivors included, if some are optional.
	Minimum int
	// TimeLimit is the longest that it runs once it has nodes, or 0 if it does not say.
	TimeLimit time.Duration
	// ExclusiveKeys is the node labels whose domains its pods keep to themselves, by anti-affinity
	// to all other workloads of their kind. A second copy of the gang needs other domains.
	ExclusiveKeys []string
}

// Levels says how close some pods must be, and should be. The zero value asks nothing.
type Levels struct{ Required, Preferred Level }

// Level is a tier of the network, by name or by number. The zero value is the
// whole cluster.
type Level struct {
	// Name is a label key or a tier name. kubernetes.io/hostname stands for one node.
	Name string
	// Tier, if Name is empty, stands for any domain of that tier or lower.
	Tier int
}

// String gives the level's name, or "tier N".
func (l Level) String() string { return cmp.Or(l.Name, "tier "+strconv.Itoa(l.Tier)) }

// IsSet reports whether l is narrower than the whole cluster.
func (l Level) IsSet() bool { return l != Level{} }

// NodeLevel is the level whose domains are single nodes.
var NodeLevel = Level{Name: corev1.LabelHostname}

// Role is the pods of a gang that do one job. They are usually of one shape.
type Role struct {
	Name string
	// Levels confines the role's members of one replica.
	Levels
	// Group, if set, makes Levels confine all roles of that group together.
	Group string
	// Slices cuts the role into equal parts by rank, widest first. Each size divides
	// the one before it.
	Slices []Slice
	// Members may leave ranks out, as when only some pods need a node.
	Members []Member
}

// Slice confines each run of Size ranks, from rank 0 on.
type Slice struct {
	Size int
	Levels
}

// Member is one pod of a role.
type Member struct {
	Pod
	// Rank is unique within the role.
	Rank int
	// Replica tells apart the copies of a role that its levels confine separately,
	// such as the groups of a LeaderWorkerSet.
	Replica int
	// Node is set for a survivor: a member that is bound or pinned there, and
	// stays. The others of its slice, role and gang must join its domains. A
	// survivor whose node is gone is skipped.
	Node string
	// Optional is set if the gang can run without the member, which then gets a node only if one
	// is left. The members of one slice get nodes together.
	Optional bool
	// DefaultLevels is set if the levels that confine it are its namespace's, as its gang states none.
	DefaultLevels bool
	// Subgroups nests the member inside its role's levels and outside its slices, widest first.
	Subgroups []Subgroup
	// PodSet is the same for the pods that one controller makes from one template.
	PodSet string
	// Origin tells apart the gangs of a manifest once they are made into one.
	Origin int
}

// Subgroup is members, of any roles, that its levels confine together.
type Subgroup struct {
	// Name tells it from the others at its depth.
	Name string
	// Role is what a message calls its pods.
	Role string
	Levels
	// Exclusive, if set, says that the pods' anti-affinity keeps all subgroups with this value in
	// different domains of the required level. The search uses it only to refuse sooner.
	Exclusive string
}

// Size counts the members.
func (g *Gang) Size() (n int) {
	for _, role := range g.Roles {
		n += len(role.Members)
	}
	return n
}

// Excerpt returns a copy with the members that pick keeps, and may alter.
func (g *Gang) Excerpt(pick func(*Role, *Member) bool) *Gang {
	out := &Gang{Levels: g.Levels, Minimum: g.Minimum, TimeLimit: g.TimeLimit, ExclusiveKeys: g.ExclusiveKeys}
	for _, role := range g.Roles {
		members := make([]Member, 0, len(role.Members))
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

// members yields each member with its role.
func (g *Gang) members(yield func(*Role, *Member) bool) {
	for i := range g.Roles {
		for j := range g.Roles[i].Members {
			if !yield(&g.Roles[i], &g.Roles[i].Members[j]) {
				return
			}
		}
	}
}

// hasLevels reports whether anything in the gang asks for closeness.
func (g *Gang) hasLevels() bool {
	for role, m := range g.members {
		if role.Levels != (Levels{}) || len(m.Subgroups) > 0 || slices.ContainsFunc(role.Slices, func(s Slice) bool { return s.Levels != Levels{} }) {
			return true
		}
	}
	return g.Levels != Levels{}
}

// requireWholeSlices makes the optional members of a slice required if one of its members is.
func (r *Role) requireWholeSlices() {
	if len(r.Slices) == 0 {
		return
	}
	for i, size := 1, max(r.Slices[0].Size, 1); i < len(r.Members); i++ {
		if before, m := &r.Members[i-1], &r.Members[i]; !before.Optional && before.Rank/size == m.Rank/size {
			m.Optional = false
		}
	}
}

// Check says why a gang is malformed, or returns nil.
func (g *Gang) Check() error {
	groups := map[string]Levels{}
	for _, role := range g.Roles {
		for i, slice := range role.Slices {
			if slice.Size < 1 {
				return fmt.Errorf("role %q: slice size %d is not positive", role.Name, slice.Size)
			}
			if i > 0 && role.Slices[i-1].Size%slice.Size != 0 {
				return fmt.Errorf("role %q: slice size %d does not divide %d, the one before it", role.Name, slice.Size, role.Slices[i-1].Size)
			}
		}
		if first, ok := groups[role.Group]; ok && role.Group != "" && first != role.Levels {
			return fmt.Errorf("the roles of group %q ask for different levels", role.Group)
		}
		groups[role.Group] = role.Levels
	}
	if pods := g.Size(); pods > MaxPods {
		return fmt.Errorf("%d pods are more than the limit of %d", pods, MaxPods)
	}
	return nil
}
