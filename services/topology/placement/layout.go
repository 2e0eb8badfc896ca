package placement

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
)

// spot is a place where pods can go together: the cluster, a domain or a node.
// Spots form one tree, which leaves out the nodes where no pod has room. A node
// has a spot in each hierarchy that holds it.
type spot struct {
	domain   *domains.Domain // nil for the cluster and for a node
	slot     *slot           // nil but for a node
	parent   *spot
	children []*spot
	// index numbers spots depth first, so neighbours have near indexes.
	index int
	// also is the same node's spot in the next hierarchy.
	also *spot
}

func (p *spot) tier() int {
	switch {
	case p.slot != nil:
		return math.MinInt
	case p.domain != nil:
		return p.domain.Tier
	default:
		return math.MaxInt
	}
}

// within reports whether the spot lies inside one domain of a level.
func (p *spot) within(l Level) bool {
	if !l.IsSet() || l == nodeLevel && p.slot != nil {
		return true
	}
	for ; p != nil; p = p.parent {
		if p.domain != nil && covers(l, p.domain) {
			return true
		}
	}
	return false
}

func covers(l Level, d *domains.Domain) bool {
	if l.Name != "" {
		return d.Level == l.Name
	}
	return d.Tier <= l.Tier
}

// meets reports whether one of the nodes lies in the spot, with room or without.
func (p *spot) meets(nodes *roaring.Bitmap) bool {
	switch {
	case p.slot != nil:
		return nodes.Contains(p.slot.ID)
	case p.domain != nil:
		return p.domain.Nodes.Intersects(nodes)
	default:
		return !nodes.IsEmpty()
	}
}

// nodes yields the spots of the nodes under p, each node once.
func (p *spot) nodes() iter.Seq[*spot] {
	return func(yield func(*spot) bool) {
		p.walk(func(q *spot) bool { return q.slot == nil || p.parent == nil && q.slot.spot != q || yield(q) })
	}
}

func (p *spot) walk(visit func(*spot) bool) bool {
	if !visit(p) {
		return false
	}
	for _, child := range p.children {
		if !child.walk(visit) {
			return false
		}
	}
	return true
}

func (p *spot) roomFor(shapes []*shape) (room int) {
	for _, sh := range shapes {
		room += sh.room[p.index]
	}
	return room
}

// reference returns nil for the cluster.
func (p *spot) reference() *pb.DomainReference {
	switch {
	case p.slot != nil:
		return &pb.DomainReference{Name: p.slot.Name, Level: nodeLevel.Name, Value: p.slot.Name}
	case p.domain != nil:
		return p.domain.Reference()
	default:
		return nil
	}
}

// String names the spot in a message, such as "rack r7".
func (p *spot) String() string {
	switch {
	case p.slot != nil:
		return "node " + p.slot.Name
	case p.domain != nil:
		level := p.domain.Level[strings.LastIndex(p.domain.Level, "/")+1:]
		text := cmp.Or(level, "domain") + " " + p.domain.Value
		if p.parent.domain != nil { // values may repeat under different parents
			text += " of " + p.parent.String()
		}
		return text
	default:
		return "the cluster"
	}
}

// layout is a board with its spots, and the room of each shape in each of them.
type layout struct {
	*board
	root  *spot
	spots []*spot // by index
}

func newLayout(b *board, tree *domains.Tree) *layout {
	l := &layout{board: b}
	usable := l.usableNodes()
	l.spots = make([]*spot, 0, usable.GetCardinality()*9/8)
	grow := func(parent *spot, p *spot) *spot {
		p.parent, p.index = parent, len(l.spots)
		l.spots = append(l.spots, p)
		if parent != nil {
			parent.children = append(parent.children, p)
		}
		return p
	}

	var members []*slot
	addNodes := func(parent *spot, nodes *roaring.Bitmap, hierarchy int) {
		members = members[:0]
		nodes.Iterate(func(id uint32) bool {
			if s := b.read(id); s != nil && s.usable {
				members = append(members, s)
			}
			return true
		})
		// Shorter names first, so that node-2 comes before node-10.
		slices.SortFunc(members, func(a, b *slot) int { return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name)) })
		parent.children = slices.Grow(parent.children, len(members))
		for _, s := range members {
			link, repeated := &s.spot, false
			for ; *link != nil; link = &(*link).also {
				repeated = (*link).index > hierarchy
			}
			if repeated { // hand-written domains may overlap
				continue
			}
			p := &s.home
			if s.spot != nil {
				p = new(spot)
			}
			p.slot = s
			*link = grow(parent, p)
		}
	}
	var addDomain func(parent *spot, d *domains.Domain, hierarchy int)
	addDomain = func(parent *spot, d *domains.Domain, hierarchy int) {
		p := grow(parent, &spot{domain: d})
		for _, child := range d.Children {
			addDomain(p, child, hierarchy)
		}
		addNodes(p, d.Direct, hierarchy)
	}

	l.root = grow(nil, &spot{})
	for _, d := range tree.Roots {
		addDomain(l.root, d, len(l.spots))
	}
	addNodes(l.root, roaring.AndNot(usable, tree.Placed), len(l.spots))
	l.measure()
	return l
}

// usableNodes returns the nodes that have the resources for a pod that may go
// there. It narrows a shape whose every pod has limits of its own to their union.
func (l *layout) usableNodes() *roaring.Bitmap {
	unions, unlimited := map[*shape]map[*roaring.Bitmap]bool{}, map[*shape]bool{}
	for i, d := range l.demands {
		switch {
		case i > 0 && d == l.demands[i-1]:
		case d.within == nil:
			unlimited[d.shape] = true
		case unions[d.shape] == nil:
			unions[d.shape] = map[*roaring.Bitmap]bool{d.within: true}
		default:
			unions[d.shape][d.within] = true
		}
	}
	usable := roaring.New()
	for _, sh := range l.shapes {
		if !unlimited[sh] {
			sh.allowed = roaring.And(sh.allowed, union(maps.Keys(unions[sh])))
		}
		ids := slices.DeleteFunc(sh.allowed.ToArray(), func(id uint32) bool {
			s := l.slot(id)
			fits := sh.copies(s) > 0 && checkNode(sh.base, s.Node, nil)
			s.usable = s.usable || fits
			return !fits
		})
		sh.allowed = roaring.BitmapOf(ids...)
		usable.Or(sh.allowed)
	}
	return usable
}

// union is quick for many sets of one node, for each of which roaring would copy all that it has so far.
func union(sets iter.Seq[*roaring.Bitmap]) *roaring.Bitmap {
	all := roaring.New()
	for set := range sets {
		if set.GetCardinality() == 1 {
			all.Add(set.Minimum())
		} else {
			all.Or(set)
		}
	}
	return all
}

func (l *layout) measure() {
	for _, sh := range l.shapes {
		sh.room, sh.most = make([]int, len(l.spots)), make([]int, len(l.spots))
		for _, p := range l.spots {
			if p.slot != nil && p.slot.spot == p && (len(l.shapes) == 1 || sh.allowed.Contains(p.slot.ID)) {
				sh.most[p.index] = l.most(sh.plain, p.slot)
				sh.remeasure(p.slot)
			}
		}
	}
}

// remeasure brings a node's room, and that of the spots above it, up to date.
func (sh *shape) remeasure(s *slot) {
	most := sh.most[s.spot.index]
	if most > 0 {
		most = min(most, sh.copies(s))
	}
	change := most - sh.room[s.spot.index]
	if change == 0 {
		return
	}
	sh.room[0] += change
	for first := s.spot; first != nil; first = first.also {
		for p := first; p.parent != nil; p = p.parent {
			sh.room[p.index] += change
		}
	}
}

// put is add that keeps the rooms up to date.
func (l *layout) put(d *demand, s *slot) {
	l.add(d, s)
	d.most[s.spot.index]--
	for _, sh := range l.shapes {
		sh.remeasure(s)
	}
}

// rewind takes back all but the first n moves.
func (l *layout) rewind(n int) {
	for len(l.moves) > n {
		d := l.moves[len(l.moves)-1].demand
		s := l.remove()
		d.most[s.spot.index]++
		for _, sh := range l.shapes {
			sh.remeasure(s)
		}
	}
}

// admits applies the checks that a node's room does not already reflect.
func (l *layout) admits(d *demand, p *spot) bool {
	return d.room[p.index] > 0 && (d.within == nil || d.within.Contains(p.slot.ID)) &&
		l.checkHoldings(d, p.slot, nil) && checkTies(d, p.slot, nil)
}

// pack lists the spots under p for which last is true, in the order that keeps n
// things closest: at each step down, the roomiest children first, and then the
// tightest that holds the rest. The others that have room follow.
func pack(order []*spot, p *spot, n int, room func(*spot) int, last func(*spot) bool) []*spot {
	if last(p) {
		return append(order, p)
	}
	type option struct {
		*spot
		room int
	}
	var small [32]option
	options := small[:0]
	for _, child := range p.children {
		if r := room(child); r > 0 {
			options = append(options, option{child, r})
		}
	}
	slices.SortFunc(options, func(a, b option) int { return cmp.Or(b.room-a.room, a.index-b.index) })
	for i := range options {
		if rest := options[i:]; n > 0 && rest[0].room >= n {
			best := 0
			for j := 1; j < len(rest) && rest[j].room >= n; j++ {
				if rest[j].room < rest[best].room {
					best = j
				}
			}
			tightest := rest[best]
			copy(rest[1:best+1], rest[:best])
			rest[0] = tightest
		}
		order = pack(order, options[i].spot, min(n, options[i].room), room, last)
		n -= options[i].room
	}
	return order
}
