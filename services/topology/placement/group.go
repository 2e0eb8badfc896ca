package placement

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// group is pods that must share a domain of a level: the gang, a role or a slice.
type group struct {
	// id is the same in every search for one gang with the same levels.
	id    int
	level level
	// role names the role that it is, or is a slice of.
	role string
	// exclusive is [workload.Subgroup.Exclusive], and hasExclusive is true if an inner group has that set.
	exclusive    string
	hasExclusive bool
	// inner holds the groups inside it.
	inner []equivalentGroups
	// own holds the pods that are in no inner group.
	own []*podsOfClass

	// The rest covers inner groups too.
	pods   []int // indexes into question.pods
	counts []classCount
	// mustReach has a set of nodes for each survivor, and for each pod with restrictions
	// of its own. The group's domain must hold a node of each.
	mustReach []*roaring.Bitmap
}

// equivalentGroups could swap places, pod for pod.
type equivalentGroups []*group

type classCount struct {
	class *podClass
	pods  int
}

// podsOfClass is some pods of one class, by rank.
type podsOfClass struct {
	class *podClass
	pods  []int
	// interchangeable is true if all have the same requirements.
	interchangeable bool
	// withLater adds to their number the group's pods that are placed after them, counted as
	// pods of this class. A leader thus starts in a domain that has space for its workers.
	withLater int
}

// grouper turns a gang's levels into nested groups.
type grouper struct {
	question *question
	// enforce gives the levels to enforce, widest first.
	enforce func(workload.Levels) []level
	// all has every group by id.
	all []*group
	// subgroups has the innermost group of each subgroup, which members of several roles may share.
	subgroups map[subgroupKey]*group
	// paths has those of subgroups. One that is met under a second parent has been cut in parts.
	paths sets.Set[string]
}

// subgroupKey is a subgroup's parent, and the names that lead to it from its role.
type subgroupKey struct {
	parent *group
	path   string
}

func (r *grouper) newGroup(l level, role string) *group {
	g := &group{id: len(r.all), level: l, role: role}
	r.all = append(r.all, g)
	return g
}

// gang returns the outermost group. The gang's own levels are given, widest first.
func (r *grouper) gang(gang *rankedGang, levels []level) *group {
	type key struct {
		group         string
		role, replica int
	}
	root := r.newGroup(level{}, "")
	whole, parts := r.nest(root, levels, ""), map[key]*group{}
	for i := range gang.Roles {
		role := &gang.Roles[i]
		for replica := range chunks(gang.byRank[i], func(m rankedMember) int { return m.Replica }) {
			k := key{role.Group, i, replica[0].Replica}
			if role.Group != "" {
				k.role = 0
			}
			if parts[k] == nil {
				parts[k] = r.nest(whole, r.enforce(role.Levels), cmp.Or(role.Group, role.Name))
			}
			r.fillSubgroups(parts[k], "", 0, role, replica)
		}
	}
	r.finish(root)
	// A group with no level adds nothing to its one inner group.
	if len(root.own) == 0 && len(root.inner) == 1 && len(root.inner[0]) == 1 && len(root.mustReach) == len(root.inner[0][0].mustReach) {
		return root.inner[0][0]
	}
	return root
}

// chunks yields the longest stretches of members that have one key.
func chunks[K comparable](members []rankedMember, key func(rankedMember) K) iter.Seq[[]rankedMember] {
	return func(yield func([]rankedMember) bool) {
		for len(members) > 0 {
			first, n := key(members[0]), 1
			for n < len(members) && key(members[n]) == first {
				n++
			}
			if !yield(members[:n]) {
				return
			}
			members = members[n:]
		}
	}
}

// nest adds a group inside parent for each level, and returns the innermost.
func (r *grouper) nest(parent *group, levels []level, role string) *group {
	for _, l := range levels {
		child := r.newGroup(l, role)
		parent.inner = append(parent.inner, equivalentGroups{child})
		parent = child
	}
	return parent
}

// fillSubgroups puts members in their subgroups from some depth on, and then in their slices.
func (r *grouper) fillSubgroups(g *group, path string, depth int, role *workload.Role, members []rankedMember) {
	subgroupOf := func(m rankedMember) (subgroup workload.Subgroup) {
		if depth < len(m.Subgroups) {
			return m.Subgroups[depth]
		}
		return subgroup
	}
	for chunk := range chunks(members, subgroupOf) {
		if depth == len(chunk[0].Subgroups) {
			r.fill(g, role.Name, role.Slices, chunk)
			continue
		}
		subgroup := chunk[0].Subgroups[depth]
		key := subgroupKey{g, path + "\x00" + subgroup.Name}
		if r.subgroups[key] == nil {
			if r.subgroups == nil {
				r.subgroups, r.paths = map[subgroupKey]*group{}, sets.New[string]()
			}
			if r.paths.Has(key.path) && subgroup.Required.IsSet() {
				r.question.cycle.Skip("whether a subgroup that spans roles with levels of their own shares one %s; each role's part of it does", subgroup.Required)
			}
			r.paths.Insert(key.path)
			r.subgroups[key] = r.nest(g, r.enforce(subgroup.Levels), subgroup.Role)
			if r.subgroups[key] != g {
				r.subgroups[key].exclusive = subgroup.Exclusive
			}
		}
		r.fillSubgroups(r.subgroups[key], key.path, depth+1, role, chunk)
	}
}

func (r *grouper) fill(g *group, role string, cuts []workload.Slice, members []rankedMember) {
	if len(cuts) > 0 {
		for slice := range chunks(members, func(m rankedMember) int { return m.Rank / cuts[0].Size }) {
			r.fill(r.nest(g, r.enforce(cuts[0].Levels), role), role, cuts[1:], slice)
		}
		return
	}
	var last *podsOfClass
	for i, m := range members {
		if m.pod < 0 {
			if node := filters.NodesNamed(r.question.snapshot.State(), m.Node); !node.IsEmpty() {
				g.mustReach = append(g.mustReach, node)
			}
			continue
		}
		pod := r.question.pods[m.pod]
		if last == nil || last.class != pod.class {
			if at := slices.IndexFunc(g.own, func(own *podsOfClass) bool { return own.class == pod.class }); at >= 0 {
				last = g.own[at]
			} else {
				last = &podsOfClass{class: pod.class, interchangeable: true, pods: make([]int, 0, min(len(members)-i, pod.class.count))}
				g.own = append(g.own, last)
			}
		}
		last.pods = append(last.pods, m.pod)
		last.interchangeable = last.interchangeable && pod == r.question.pods[last.pods[0]]
		if pod.within != nil && (len(g.mustReach) == 0 || g.mustReach[len(g.mustReach)-1] != pod.within) {
			g.mustReach = append(g.mustReach, pod.within)
		}
	}
}

// finish sums up a group, and sorts what is in it, the hardest to place first.
func (r *grouper) finish(g *group) {
	slices.SortStableFunc(g.own, r.harder)
	counts := make([]int, len(r.question.classes))
	for i, own := range g.own {
		own.withLater = len(own.pods)
		for _, later := range g.own[i+1:] {
			own.withLater += len(later.pods) * own.class.capacity[0] / max(later.class.capacity[0], own.class.capacity[0], 1)
		}
		counts[own.class.Index] += len(own.pods)
		g.pods = append(g.pods, own.pods...)
	}
	children := slices.Concat(g.inner...)
	g.inner = nil
	for _, child := range children {
		r.finish(child)
		g.mustReach = append(g.mustReach, child.mustReach...)
		if len(child.pods) == 0 {
			continue
		}
		g.hasExclusive = g.hasExclusive || child.hasExclusive || child.exclusive != ""
		for _, c := range child.counts {
			counts[c.class.Index] += c.pods
		}
		if last := len(g.inner) - 1; last >= 0 && r.equivalent(g.inner[last][0], child) {
			g.inner[last] = append(g.inner[last], child)
		} else {
			g.inner = append(g.inner, equivalentGroups{child})
		}
	}
	total := 0
	for _, n := range counts {
		total += n
	}
	g.pods = slices.Grow(g.pods, total-len(g.pods))
	slices.SortStableFunc(g.inner, func(a, b equivalentGroups) int {
		return cmp.Or(trueFirst(len(a[0].mustReach) > 0, len(b[0].mustReach) > 0), len(b[0].pods)-len(a[0].pods))
	})
	for _, child := range slices.Concat(g.inner...) {
		g.pods = append(g.pods, child.pods...)
	}
	for i, n := range counts {
		if n > 0 {
			g.counts = append(g.counts, classCount{r.question.classes[i], n})
		}
	}
}

// harder puts pods that wait for others last, and otherwise those with the least capacity first.
func (r *grouper) harder(x, y *podsOfClass) int {
	a, b := r.question.pods[x.pods[0]], r.question.pods[y.pods[0]]
	return cmp.Or(trueFirst(!a.class.waits(), !b.class.waits()), trueFirst(a.within != nil, b.within != nil),
		a.class.capacity[0]-b.class.capacity[0])
}

func (r *grouper) equivalent(a, b *group) bool {
	return a.level == b.level && a.role == b.role && slices.Equal(a.mustReach, b.mustReach) &&
		slices.EqualFunc(a.pods, b.pods, func(i, j int) bool { return r.question.pods[i] == r.question.pods[j] }) &&
		slices.EqualFunc(a.inner, b.inner, func(x, y equivalentGroups) bool { return len(x) == len(y) && r.equivalent(x[0], y[0]) })
}

// copiesIn returns at most how many copies of a group fit in p, its own level aside.
func (g *group) copiesIn(p *treeNode) int {
	copies := math.MaxInt
	for _, c := range g.counts {
		capacity := c.class.capacity[p.index]
		if capacity < c.pods {
			return 0
		}
		copies = min(copies, capacity/c.pods)
	}
	for _, nodes := range g.mustReach {
		if !p.intersects(nodes) {
			return 0
		}
	}
	for _, inner := range g.inner {
		if copies > 0 {
			copies = min(copies, inner[0].copiesUnder(p)/len(inner))
		}
	}
	return copies
}

// copiesUnder returns at most how many copies of a group fit under p, each within its level.
func (g *group) copiesUnder(p *treeNode) (copies int) {
	if p.within(g.level) {
		return g.copiesIn(p)
	}
	most := math.MaxInt
	for _, c := range g.counts {
		most = min(most, c.class.capacity[p.index]/c.pods)
	}
	for _, child := range p.childrenFor(g.level) {
		if copies < most {
			copies += g.copiesUnder(child)
		}
	}
	return min(copies, most)
}

// requested sums the group's requests by resource. Sums of bytes can overflow an integer,
// so they are approximate.
func (g *group) requested(resources int) []float64 {
	sums := make([]float64, resources)
	for _, c := range g.counts {
		for _, r := range c.class.requests {
			sums[r.resource] += float64(r.amount) * float64(c.pods)
		}
	}
	return sums
}

// usable fills in amounts, which are zero, with at most how much of each resource the group's pods could use on a node.
func (g *group) usable(leaf *treeNode, amounts []float64) {
	for _, c := range g.counts {
		if capacity := min(c.class.capacity[leaf.index], c.pods); capacity > 0 {
			for _, r := range c.class.requests {
				amounts[r.resource] += float64(r.amount) * float64(capacity)
			}
		}
	}
	for i, amount := range amounts {
		if available := float64(max(leaf.node.Available[i], 0)); available < amount {
			amounts[i] = available
		}
	}
}
