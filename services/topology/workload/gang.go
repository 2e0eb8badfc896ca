// Package workload turns manifests and live pods into gangs. It is the only package that knows
// the annotations and labels of Isoline, Kueue, KAI and Volcano that describe a workload.
package workload

import (
	"cmp"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// MaxPods is the size of the largest gang.
const MaxPods = 20_000

// Gang is pods that are placed together or not at all.
type Gang struct {
	// Levels confines all the pods.
	Levels
	Roles []Role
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
}

// Check says why a gang is malformed, or returns nil.
func (g *Gang) Check() error {
	pods, groups := 0, map[string]Levels{}
	for _, role := range g.Roles {
		pods += len(role.Members)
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
	if pods > MaxPods {
		return fmt.Errorf("%d pods are more than the limit of %d", pods, MaxPods)
	}
	return nil
}
