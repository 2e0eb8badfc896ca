package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxLabelLevels is how many of a gang's levels may be labels outside the tree. Each
// multiplies the size of the capacity tree.
const maxLabelLevels = 3

// rankedGang is a gang with its members in order, and its levels resolved in one cluster.
type rankedGang struct {
	*workload.Gang
	// byRank is, for each role, all members by replica and rank.
	byRank [][]rankedMember
	// pending is the members that need a node, and pods the same as pods.
	pending []pendingMember
	pods    []*workload.Pod

	survivors     []*workload.Member
	survivorNodes *roaring.Bitmap

	resolved map[workload.Level]level
	// levels is those that the cluster has, in the order of the roles.
	levels []level
	// innerPreference is true if a role or slice prefers a level that the cluster has.
	innerPreference bool
	// unknown says which required level the cluster lacks, if any.
	unknown  string
	warnings []string
}

// rankedMember is a member with its index among the pods being placed, or -1 for a survivor.
type rankedMember struct {
	*workload.Member
	pod int
}

type pendingMember struct {
	*workload.Member
	role string
}

func (s *Snapshot) rank(gang *workload.Gang) (*rankedGang, error) {
	if err := gang.Check(); err != nil {
		return nil, err
	}
	gang, warning := s.withClique(gang)
	size := gang.Size()
	g := &rankedGang{
		Gang: gang, pending: make([]pendingMember, 0, size), pods: make([]*workload.Pod, 0, size),
		survivorNodes: roaring.New(), resolved: map[workload.Level]level{},
	}
	if warning != "" {
		g.warnings = append(g.warnings, warning)
	}
	g.resolve(s, gang.Levels)
	for i := range gang.Roles {
		role := &gang.Roles[i]
		g.addRole(s.State(), role)
		g.innerPreference = g.resolve(s, role.Levels) || g.innerPreference
		for _, slice := range role.Slices {
			g.innerPreference = g.resolve(s, slice.Levels) || g.innerPreference
		}
		for j := range role.Members {
			for _, subgroup := range role.Members[j].Subgroups {
				g.innerPreference = g.resolve(s, subgroup.Levels) || g.innerPreference
			}
		}
	}
	labels := 0
	for _, l := range g.levels {
		if l.kind == byLabel {
			labels++
		}
	}
	if labels > maxLabelLevels {
		return nil, fmt.Errorf("%d levels that are not in the tree are more than the limit of %d", labels, maxLabelLevels)
	}
	return g, nil
}

func (g *rankedGang) addRole(state *model.State, role *workload.Role) {
	members := make([]rankedMember, len(role.Members))
	for i := range members {
		members[i] = rankedMember{&role.Members[i], -1}
	}
	slices.SortFunc(members, func(a, b rankedMember) int { return cmp.Or(a.Replica-b.Replica, a.Rank-b.Rank) })
	for i, m := range members {
		if m.Node == "" {
			members[i].pod = len(g.pods)
			g.pods, g.pending = append(g.pods, &m.Pod), append(g.pending, pendingMember{m.Member, role.Name})
			continue
		}
		g.survivors = append(g.survivors, m.Member)
		if node := state.Node(m.Node); node != nil {
			g.survivorNodes.Add(node.ID)
		}
	}
	g.byRank = append(g.byRank, members)
}

// resolve looks two levels up, notes those that the cluster lacks, and reports whether there
// is a preference to try.
func (g *rankedGang) resolve(s *Snapshot, levels workload.Levels) bool {
	for _, l := range []workload.Level{levels.Required, levels.Preferred} {
		if _, done := g.resolved[l]; !done {
			g.resolved[l] = s.resolve(l)
			if g.resolved[l].known() && !slices.Contains(g.levels, g.resolved[l]) {
				g.levels = append(g.levels, g.resolved[l])
			}
		}
	}
	required, preferred := g.resolved[levels.Required], g.resolved[levels.Preferred]
	if required.kind == unknownLevel && g.unknown == "" {
		g.unknown = fmt.Sprintf("no domain or node label has the required level %s; %s", required, s.describeLevels())
	}
	if preferred.kind == unknownLevel {
		if warning := fmt.Sprintf("no domain or node label has the preferred level %s; %s", preferred, s.describeLevels()); !slices.Contains(g.warnings, warning) {
			g.warnings = append(g.warnings, warning)
		}
	}
	return preferred.known() && preferred != required
}

// enforced returns the required level, if any, and then the preferred one if asked.
func (g *rankedGang) enforced(levels workload.Levels, withPreferred bool) (list []level) {
	required, preferred := g.resolved[levels.Required], g.resolved[levels.Preferred]
	if required.known() {
		list = append(list, required)
	}
	if withPreferred && preferred.known() && preferred != required {
		list = append(list, preferred)
	}
	return list
}

// preferences says which preferred levels to treat as required.
type preferences struct{ gang, inner bool }

// preferencesToTry goes from the most to none. The objective already favours a gang's own
// preferred level if that is in the tree.
func (g *rankedGang) preferencesToTry() (list []preferences) {
	if g.resolved[g.Preferred].kind == byLabel && g.Preferred != g.Required {
		if g.innerPreference {
			list = append(list, preferences{gang: true, inner: true}, preferences{inner: true})
		}
		return append(list, preferences{gang: true}, preferences{})
	}
	if g.innerPreference {
		list = append(list, preferences{inner: true})
	}
	return append(list, preferences{})
}

// gangSearch is a gang laid out against a snapshot. It changes the snapshot until it is closed.
type gangSearch struct {
	gang     *rankedGang
	question *question
	search   *search
}

// searchOptions says how to lay a gang out.
type searchOptions struct {
	filters []framework.Filter
	within  *roaring.Bitmap
	// whyNotOthers is as in [PlaceOptions].
	whyNotOthers string
	// complete keeps the nodes where no pod fits in the tree.
	complete bool
	// repeated is for counting copies.
	repeated bool
}

func (s *Snapshot) newGangSearch(ctx context.Context, g *rankedGang, options searchOptions) (*gangSearch, error) {
	q, err := newQuestion(ctx, s, g.pods, questionOptions{
		filters: options.filters, strict: true, repeated: options.repeated, within: options.within, survivors: g.survivors, timeLimit: g.TimeLimit,
		whyNotOthers: options.whyNotOthers,
	})
	if err != nil {
		return nil, err
	}
	gs := &gangSearch{g, q, newSearch(ctx, newCapacityTree(q, g.levels, g.survivorNodes, options.complete))}
	if q.cycle.Err != nil {
		gs.close()
		return nil, q.cycle.Err
	}
	return gs, nil
}

func (gs *gangSearch) close() {
	gs.question.snapshot.work += gs.search.work
	gs.question.close()
	gs.search.tree.free()
}

// groups nests the gang by its levels. It returns the outermost group, and all by id.
func (gs *gangSearch) groups(with preferences) (root *group, all []*group) {
	cache := map[workload.Levels][]level{}
	r := &grouper{question: gs.question, enforce: func(l workload.Levels) []level {
		if _, known := cache[l]; !known {
			cache[l] = gs.gang.enforced(l, with.inner)
		}
		return cache[l]
	}}
	root = r.gang(gs.gang, gs.gang.enforced(gs.gang.Levels, with.gang))
	return root, r.all
}

func filtersThatAre[T any]() []framework.Filter {
	return slices.DeleteFunc(slices.Clone(filters.All), func(f framework.Filter) bool {
		_, ok := f.(T)
		return !ok
	})
}
