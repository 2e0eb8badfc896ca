package placement

import (
	"iter"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// capacityTree arranges a question's nodes by domain, and keeps each class's capacity in
// each of them up to date as pods are assigned.
type capacityTree struct {
	question *question
	root     *treeNode
	all      []*treeNode // by index
	// first has, by node id, a node's first place. It is nil for a node that is left out.
	first []*treeNode
	// blocked marks, by node id, the nodes that count as full for now. It may be nil.
	blocked []bool
	memory  *treeMemory
}

// treeMemory is most of what a large question allocates. Reusing it spares the garbage collector.
type treeMemory struct {
	nodes      []treeNode
	all, first []*treeNode
	supply     []float64
}

var treeMemories = sync.Pool{New: func() any { return new(treeMemory) }}

// zeroed returns n zero values, in the memory of old if that is large enough.
func zeroed[T any](old []T, n int) []T { return append(old[:0], make([]T, n)...) }

// free ends the life of the tree and of its tree nodes.
func (t *capacityTree) free() {
	clear(t.memory.nodes)
	clear(t.all)
	clear(t.first)
	t.memory.all, t.memory.first = t.all, t.first
	treeMemories.Put(t.memory)
}

// treeBuilder holds what is needed only while a tree is built.
type treeBuilder struct {
	tree     *capacityTree
	snapshot *Snapshot
	// levels is those that the gang names.
	levels []level
	// included is the nodes that get a place, and isIncluded the same by id.
	included   *roaring.Bitmap
	isIncluded []bool
	// slab is memory for tree nodes.
	slab []treeNode
}

// newCapacityTree leaves out the nodes and domains where no pod fits, unless complete is set.
// Complete trees of one state and one set of levels number their tree nodes alike.
func newCapacityTree(q *question, levels []level, survivors *roaring.Bitmap, complete bool) *capacityTree {
	s := q.snapshot
	t := &capacityTree{question: q, memory: treeMemories.Get().(*treeMemory)}
	t.first = zeroed(t.memory.first, s.pods.NodeIDLimit())
	b := &treeBuilder{tree: t, snapshot: s, levels: levels, isIncluded: make([]bool, len(t.first))}
	b.included = b.boundClasses()
	b.included.Or(survivors)
	if complete {
		b.included = s.State().AllNodes()
	}
	for id := range roaring.Values(b.included) {
		b.isIncluded[id] = true
	}
	size := int(b.included.GetCardinality())
	t.memory.nodes = slices.Grow(t.memory.nodes[:0], size+size/8+4)[:size+size/8+4]
	t.all, b.slab = t.memory.all[:0], t.memory.nodes

	t.root = b.add(nil)
	t.root.domain = &treeDomain{nodes: s.State().AllNodes()}
	b.addBelow(t.root, s.tree().Roots, s.tree().Unplaced, nil)
	for _, class := range q.classes {
		class.capacity = make([]int, len(t.all))
		for id, p := range t.first {
			if p != nil && class.maxPods[id] > 0 {
				class.addCapacity(p, int(class.maxPods[id]))
			}
		}
	}
	for id := range roaring.Values(survivors) {
		t.first[id].addUsed(+1)
	}
	s.work += len(t.all)
	return t
}

// boundClasses works out each class's bound on each node, and returns the nodes where one is
// above zero. A class whose every pod has restrictions of its own is narrowed to their union.
func (b *treeBuilder) boundClasses() *roaring.Bitmap {
	q := b.tree.question
	within, unrestricted := make([][]*roaring.Bitmap, len(q.classes)), make([]bool, len(q.classes))
	for i, pod := range q.pods {
		if class := pod.class.Index; pod.within == nil {
			unrestricted[class] = true
		} else if i == 0 || pod != q.pods[i-1] {
			within[class] = append(within[class], pod.within)
		}
	}
	usable := roaring.New()
	for i, class := range q.classes {
		allowed := class.allowed
		if !unrestricted[i] {
			allowed = roaring.And(allowed, union(within[i]))
		}
		class.maxPods = make([]int32, len(b.tree.first))
		ids := allowed.ToArray()
		b.snapshot.work += len(ids)
		usable.AddMany(slices.DeleteFunc(ids, func(id uint32) bool {
			class.maxPods[id] = int32(class.bound(b.snapshot.pods.Node(id)))
			return class.maxPods[id] == 0
		}))
	}
	return usable
}

// union is quick for many sets of one node, for each of which roaring would copy all that it has so far.
func union(sets []*roaring.Bitmap) *roaring.Bitmap {
	all := roaring.New()
	var singles []uint32
	for _, set := range sets {
		if set.GetCardinality() == 1 {
			singles = append(singles, set.Minimum())
		} else {
			all.Or(set)
		}
	}
	slices.Sort(singles)
	all.AddMany(singles)
	return all
}

func (b *treeBuilder) add(parent *treeNode) *treeNode {
	if len(b.slab) == 0 {
		b.slab = make([]treeNode, len(b.tree.all))
	}
	p := &b.slab[0]
	p.parent, p.index = parent, len(b.tree.all)
	b.slab, b.tree.all = b.slab[1:], append(b.tree.all, p)
	return p
}

// addBelow gives p its children. Under the value of a label, only is the nodes that have it.
func (b *treeBuilder) addBelow(p *treeNode, children []*domains.Domain, members []uint32, only *roaring.Bitmap) {
	p.children = make([]*treeNode, 0, len(children)+len(members))
	for _, d := range children {
		nodes := d.Nodes
		if only != nil {
			nodes = roaring.And(nodes, only)
		}
		if nodes.Intersects(b.included) {
			child := b.add(p)
			child.domain = &treeDomain{domain: d, nodes: nodes}
			p.children = append(p.children, child)
			b.addBelow(child, d.Children, d.Members, only)
		}
	}
	for _, id := range members {
		if b.isIncluded[id] && (only == nil || only.Contains(id)) {
			b.addNode(p, id)
		}
	}
	for _, l := range b.levels {
		if l.kind == byLabel && !p.within(l) && b.confines(p) {
			b.divide(p, l, children, members)
		}
	}
}

// confines reports whether p is a whole domain of one of the gang's levels, or the cluster.
func (b *treeBuilder) confines(p *treeNode) bool {
	return p.domain.domain == nil || slices.ContainsFunc(b.levels, func(l level) bool { return l.covers(p.domain.domain) && !p.parent.within(l) })
}

// divide adds to p a part for each value of a label.
func (b *treeBuilder) divide(p *treeNode, l level, children []*domains.Domain, members []uint32) {
	state, values := b.snapshot.State(), sets.New[string]()
	for node := range state.Nodes(roaring.And(p.domain.nodes, b.included)) {
		if value, ok := l.labelValue(node); ok {
			values.Insert(value)
		}
	}
	var parts []*treeNode
	for _, value := range sets.List(values) {
		part := b.add(p)
		part.domain = &treeDomain{label: labelReference(l.Name, value), nodes: roaring.And(p.domain.nodes, state.WithLabel(l.Name, value))}
		b.addBelow(part, children, members, part.domain.nodes)
		parts = append(parts, part)
	}
	if p.domain.byLabel == nil {
		p.domain.byLabel = map[string][]*treeNode{}
	}
	p.domain.byLabel[l.Name] = parts
}

func (b *treeBuilder) addNode(parent *treeNode, id uint32) {
	link := &b.tree.first[id]
	var previous, countedIn *treeNode
	for ; *link != nil; link = &previous.next {
		previous = *link
	}
	if previous != nil {
		// The ancestors that are older than the previous place hold it too.
		var branch *treeNode
		for countedIn = parent; countedIn.index > previous.index; countedIn = countedIn.parent {
			branch = countedIn
		}
		// Hand-written domains may overlap within one hierarchy. The first keeps the node.
		if branch == nil || countedIn.domain.domain != nil && branch.domain.label == nil {
			return
		}
		branch.domain.overlaps = true
	}
	p := b.add(parent)
	p.node, p.countedIn = b.snapshot.pods.Node(id), countedIn
	*link, parent.children = p, append(parent.children, p)
}

// addCapacity changes a node's capacity in each of its places, and in their ancestors.
func (c *podClass) addCapacity(first *treeNode, change int) {
	for place := first; place != nil; place = place.next {
		for p := place; p != place.countedIn; p = p.parent {
			c.capacity[p.index] += change
		}
	}
}

// addUsed is called on a node's first place.
func (p *treeNode) addUsed(change int) {
	for place := p; place != nil; place = place.next {
		for above := place; above != place.countedIn; above = above.parent {
			above.used += change
		}
	}
}

// refresh brings every class's capacity on a node up to date.
func (t *capacityTree) refresh(first *treeNode) {
	id := first.node.ID
	for _, class := range t.question.classes {
		capacity := 0
		if class.maxPods[id] > 0 && (t.blocked == nil || !t.blocked[id]) {
			capacity = class.copies(first.node, int(class.maxPods[id]))
		}
		for _, b := range class.liveBounders {
			if capacity > 0 && len(t.question.classes) > 1 {
				capacity = b.MaxPods(first.node, capacity)
			}
		}
		if change := capacity - class.capacity[first.index]; change != 0 {
			class.addCapacity(first, change)
		}
	}
}

// assign is [question.assign], and keeps the capacities up to date.
func (t *capacityTree) assign(pod *podRequirements, node *framework.NodeInfo) {
	t.question.assign(pod, node)
	pod.class.maxPods[node.ID]--
	t.first[node.ID].addUsed(+1)
	t.refresh(t.first[node.ID])
}

// rewind takes back all but the first n assignments.
func (t *capacityTree) rewind(n int) {
	for len(t.question.assignments) > n {
		last := t.question.unassign()
		last.pod.class.maxPods[last.node.ID]++
		t.first[last.node.ID].addUsed(-1)
		t.refresh(t.first[last.node.ID])
	}
}

// accepts reports whether a pod can go on a node now.
func (t *capacityTree) accepts(pod *podRequirements, p *treeNode) bool {
	return pod.class.capacity[p.index] > 0 && pod.accepts(p.node)
}

// scope shows the nodes under top to the constraints.
func (t *capacityTree) scope(top *treeNode) framework.Scope {
	return func(of []*framework.PodClass) iter.Seq2[*framework.NodeInfo, int] {
		classes := make([]*podClass, len(of))
		for i, class := range of {
			classes[i] = t.question.classes[class.Index]
		}
		return func(yield func(*framework.NodeInfo, int) bool) {
			for leaf := range top.leaves(classes) {
				if !yield(leaf.node, leaf.capacityFor(classes)) {
					return
				}
			}
		}
	}
}
