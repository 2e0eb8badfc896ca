package placement

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// group is pods that must share a domain of a level: the gang, a role or a slice.
type group struct {
	level Level
	// role names the role that it is, or is a slice of.
	role  string
	slice bool
	// families holds the groups inside it; the groups of one family could swap places.
	families [][]*group
	// runs holds the pods that are in no inner group, by shape.
	runs []*run

	// The rest covers inner groups too.
	pods  []int // indexes into board.demands
	needs []need
	// visits has, for each survivor and each pod with limits of its own, nodes of
	// which the group's domain must hold one.
	visits []*roaring.Bitmap
}

type need struct {
	*shape
	pods int
}

// run is pods of one shape, by rank.
type run struct {
	*shape
	pods []int
	// uniform is true if all have one demand.
	uniform bool
}

// entry is a member with its index among the pods being placed, or -1 for a survivor.
type entry struct {
	*Member
	pod int
}

// grouper turns a gang's levels into nested groups.
type grouper struct {
	*search
	// levels gives those to enforce, widest first.
	levels func(Levels) []Level
}

func (r grouper) gang(g *Gang, entries [][]entry) *group {
	type key struct {
		group         string
		role, replica int
	}
	root, parts := &group{}, map[key]*group{}
	for i := range g.Roles {
		role := &g.Roles[i]
		for replica := range chunks(entries[i], func(e entry) int { return e.Replica }) {
			k := key{role.Group, i, replica[0].Replica}
			if role.Group != "" {
				k.role = 0
			}
			if parts[k] == nil {
				parts[k] = r.nest(root, role.Levels, group{role: cmp.Or(role.Group, role.Name)})
			}
			r.fill(parts[k], role.Name, role.Slices, replica)
		}
	}
	r.finish(root)
	if len(root.runs) == 0 && len(root.families) == 1 && len(root.families[0]) == 1 && !g.Required.IsSet() &&
		len(root.visits) == len(root.families[0][0].visits) {
		return root.families[0][0]
	}
	root.level = g.Required
	return root
}

// chunks yields the longest stretches of entries that have one key.
func chunks(entries []entry, key func(entry) int) func(func([]entry) bool) {
	return func(yield func([]entry) bool) {
		for len(entries) > 0 {
			first, n := key(entries[0]), 1
			for n < len(entries) && key(entries[n]) == first {
				n++
			}
			if !yield(entries[:n]) {
				return
			}
			entries = entries[n:]
		}
	}
}

// nest adds a group inside parent for each level to enforce, and returns the innermost.
func (r grouper) nest(parent *group, levels Levels, like group) *group {
	for _, level := range r.levels(levels) {
		child := like
		child.level = level
		parent.families = append(parent.families, []*group{&child})
		parent = &child
	}
	return parent
}

func (r grouper) fill(g *group, role string, cuts []Slice, entries []entry) {
	if len(cuts) > 0 {
		for slice := range chunks(entries, func(e entry) int { return e.Rank / cuts[0].Size }) {
			r.fill(r.nest(g, cuts[0].Levels, group{role: role, slice: true}), role, cuts[1:], slice)
		}
		return
	}
	var last *run
	for i, e := range entries {
		if e.pod < 0 {
			if node := named(r.state, e.Node); !node.IsEmpty() {
				g.visits = append(g.visits, node)
			}
			continue
		}
		d := r.demands[e.pod]
		if last == nil || last.shape != d.shape {
			if at := slices.IndexFunc(g.runs, func(r *run) bool { return r.shape == d.shape }); at >= 0 {
				last = g.runs[at]
			} else {
				last = &run{shape: d.shape, uniform: true, pods: make([]int, 0, min(len(entries)-i, d.count))}
				g.runs = append(g.runs, last)
			}
		}
		last.pods = append(last.pods, e.pod)
		last.uniform = last.uniform && d == r.demands[last.pods[0]]
		if d.within != nil && (len(g.visits) == 0 || g.visits[len(g.visits)-1] != d.within) {
			g.visits = append(g.visits, d.within)
		}
	}
}

// finish sums up a group, and sorts what is in it, the hardest to place first.
func (r grouper) finish(g *group) {
	slices.SortStableFunc(g.runs, func(a, b *run) int { return r.harder(a.pods[0], b.pods[0]) })
	counts := map[*shape]int{}
	for _, run := range g.runs {
		counts[run.shape] += len(run.pods)
		g.pods = append(g.pods, run.pods...)
	}
	children := slices.Concat(g.families...)
	g.families = nil
	for _, child := range children {
		r.finish(child)
		g.visits = append(g.visits, child.visits...)
		if len(child.pods) == 0 {
			continue
		}
		for _, n := range child.needs {
			counts[n.shape] += n.pods
		}
		if last := len(g.families) - 1; last >= 0 && r.twins(g.families[last][0], child) {
			g.families[last] = append(g.families[last], child)
		} else {
			g.families = append(g.families, []*group{child})
		}
	}
	slices.SortStableFunc(g.families, func(a, b []*group) int {
		return cmp.Or(first(len(a[0].visits) > 0, len(b[0].visits) > 0), len(b[0].pods)-len(a[0].pods))
	})
	for _, family := range g.families {
		for _, child := range family {
			g.pods = append(g.pods, child.pods...)
		}
	}
	for _, sh := range slices.SortedFunc(maps.Keys(counts), func(a, b *shape) int {
		return slices.Index(r.shapes, a) - slices.Index(r.shapes, b)
	}) {
		g.needs = append(g.needs, need{sh, counts[sh]})
	}
}

// first orders true before false.
func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// harder puts pods that follow others last, and otherwise those with least room first.
func (r grouper) harder(i, j int) int {
	a, b := r.demands[i], r.demands[j]
	return cmp.Or(first(!a.follows(), !b.follows()), first(a.within != nil, b.within != nil), a.room[0]-b.room[0])
}

// follows reports whether pods of a shape need to be near others.
func (sh *shape) follows() bool {
	return slices.ContainsFunc(sh.ties, func(t tied) bool {
		_, ok := t.tie.(*attraction)
		return ok && t.role.carries
	})
}

// twins reports whether two groups could swap places, pod for pod.
func (r grouper) twins(a, b *group) bool {
	return a.level == b.level && a.role == b.role && slices.Equal(a.visits, b.visits) &&
		slices.EqualFunc(a.pods, b.pods, func(i, j int) bool { return r.demands[i] == r.demands[j] }) &&
		slices.EqualFunc(a.families, b.families, func(x, y []*group) bool { return len(x) == len(y) && r.twins(x[0], y[0]) })
}

// inside returns at most how many copies of a group fit in a spot, its own level aside.
func (g *group) inside(p *spot) int {
	copies := math.MaxInt
	for _, n := range g.needs {
		room := n.room[p.index]
		if room < n.pods {
			return 0
		}
		copies = min(copies, room/n.pods)
	}
	for _, nodes := range g.visits {
		if !p.meets(nodes) {
			return 0
		}
	}
	for _, family := range g.families {
		if copies = min(copies, family[0].across(p)/len(family)); copies == 0 {
			break
		}
	}
	return copies
}

// across returns at most how many copies of a group fit under a spot, each within its level.
func (g *group) across(p *spot) (copies int) {
	if p.within(g.level) {
		return g.inside(p)
	}
	most := math.MaxInt
	for _, n := range g.needs {
		most = min(most, n.room[p.index]/n.pods)
	}
	for _, child := range p.children {
		if copies < most {
			copies += g.across(child)
		}
	}
	return min(copies, most)
}
