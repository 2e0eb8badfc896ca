package placement

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// treeNode is a place where pods can go together: the cluster, a domain or a node. A node
// has one in each hierarchy that holds it.
type treeNode struct {
	parent   *treeNode
	children []*treeNode
	// Exactly one of these is set.
	node   *framework.NodeInfo
	domain *treeDomain

	// index numbers tree nodes depth first, so neighbours have near indexes.
	index int
	// used counts the gang's pods below, survivors included.
	used int
	// next is the same node's place in the next hierarchy.
	next *treeNode
	// countedIn is the nearest ancestor that holds an earlier place of the same node, or nil.
	// Sums stop there, so that no ancestor counts a node twice.
	countedIn *treeNode
}

// treeDomain is the cluster, a domain of the tree, or the nodes with one value of a label.
type treeDomain struct {
	// domain is set for a domain of the tree, and label for a value of a label.
	domain *domains.Domain
	label  *pb.DomainReference
	// nodes is all of its nodes, with capacity or without.
	nodes *roaring.Bitmap
	// byLabel has, for a level that is a label, the same nodes divided by its values. Each
	// part holds its own copy of the tree below.
	byLabel map[string][]*treeNode
	// overlaps is set if an earlier hierarchy has some of its nodes.
	overlaps bool
}

// The tiers of the places that the tree of domains lacks.
const (
	nodeTier    = math.MinInt
	labelTier   = math.MaxInt - 1
	clusterTier = math.MaxInt
)

func (p *treeNode) tier() int {
	switch {
	case p.node != nil:
		return nodeTier
	case p.domain.domain != nil:
		return p.domain.domain.Tier
	case p.domain.label != nil:
		return labelTier
	default:
		return clusterTier
	}
}

// within reports whether p lies inside one domain of a level.
func (p *treeNode) within(l level) bool {
	switch {
	case l.kind == wholeCluster:
		return true
	case l.kind == oneNode:
		return p.node != nil
	case l.kind == byLabel && p.node != nil:
		_, ok := l.labelValue(p.node.Node)
		return ok
	case p.node != nil:
		p = p.parent
	}
	for ; p != nil; p = p.parent {
		if d := p.domain; d.domain != nil && l.covers(d.domain) || l.kind == byLabel && d.label.GetLevel() == l.Name {
			return true
		}
	}
	return false
}

// childrenFor returns the children among which to look for the domains of a level.
func (p *treeNode) childrenFor(l level) []*treeNode {
	if l.kind == byLabel && p.domain != nil {
		if parts, divided := p.domain.byLabel[l.Name]; divided {
			return parts
		}
	}
	return p.children
}

// domainsOf appends the widest places under p that each lie inside one domain of a level.
func (p *treeNode) domainsOf(l level, found []*treeNode) []*treeNode {
	if p.within(l) {
		return append(found, p)
	}
	for _, child := range p.childrenFor(l) {
		found = child.domainsOf(l, found)
	}
	return found
}

// nodeIDs returns all of p's nodes, with capacity or without. The result must not be modified.
func (p *treeNode) nodeIDs() *roaring.Bitmap {
	if p.node != nil {
		return roaring.BitmapOf(p.node.ID)
	}
	return p.domain.nodes
}

// intersects reports whether p holds one of the nodes.
func (p *treeNode) intersects(nodes *roaring.Bitmap) bool {
	if p.node != nil {
		return nodes.Contains(p.node.ID)
	}
	return p.domain.nodes.Intersects(nodes)
}

// leaves yields the nodes under p that have capacity for one of the classes, each once.
func (p *treeNode) leaves(classes []*podClass) iter.Seq[*treeNode] {
	return func(yield func(*treeNode) bool) { p.walkLeaves(p, classes, yield) }
}

func (p *treeNode) walkLeaves(top *treeNode, classes []*podClass, yield func(*treeNode) bool) bool {
	switch {
	case p.capacityFor(classes) == 0:
	case p.node != nil:
		return p.repeatsUnder(top) || yield(p)
	default:
		for _, child := range p.children {
			if !child.walkLeaves(top, classes, yield) {
				return false
			}
		}
	}
	return true
}

// repeatsUnder reports whether a node has an earlier place under one of its ancestors.
func (p *treeNode) repeatsUnder(top *treeNode) bool {
	return p.countedIn != nil && p.countedIn.index >= top.index
}

func (p *treeNode) capacityFor(classes []*podClass) (sum int) {
	for _, class := range classes {
		sum += class.capacity[p.index]
	}
	return sum
}

// reference returns nil for the cluster.
func (p *treeNode) reference() *pb.DomainReference {
	switch {
	case p.node != nil:
		return nodeReference(p.node.Name)
	case p.domain.domain != nil:
		return p.domain.domain.Reference()
	default:
		return p.domain.label
	}
}

// String names p in a message.
func (p *treeNode) String() string {
	switch {
	case p.node != nil:
		return "node " + p.node.Name
	case p.domain.domain != nil:
		return describeDomain(p.domain.domain)
	case p.domain.label == nil:
		return "the cluster"
	}
	text := p.domain.label.Level + " " + p.domain.label.Value
	if p.parent.parent != nil {
		text += " in " + p.parent.String()
	}
	return text
}

// pack appends the domains of a level under p, in the order that keeps n things closest.
// At each step down the largest children come first, until one can hold the rest. Of those
// that can, the smallest is taken. As soon as the children that the gang already uses can
// hold the rest, they go before the others.
func pack(order []*treeNode, p *treeNode, l level, n int, capacity func(*treeNode) int) []*treeNode {
	if p.within(l) {
		return append(order, p)
	}
	type option struct {
		*treeNode
		capacity int
	}
	var small [32]option
	options, inUsed := small[:0], 0
	for _, child := range p.childrenFor(l) {
		if c := capacity(child); c > 0 {
			options = append(options, option{child, c})
			if child.used > 0 {
				inUsed += c
			}
		}
	}
	slices.SortFunc(options, func(a, b option) int { return cmp.Or(b.capacity-a.capacity, a.index-b.index) })
	onlyUsed := false
	for i := range options {
		rest := options[i:]
		if !onlyUsed && n > 0 && inUsed >= n {
			onlyUsed = true
			slices.SortStableFunc(rest, func(a, b option) int { return trueFirst(a.used > 0, b.used > 0) })
		}
		if n > 0 && rest[0].capacity >= n {
			best := 0
			for j := 1; j < len(rest) && rest[j].capacity >= n && (!onlyUsed || rest[j].used > 0); j++ {
				if rest[j].capacity < rest[best].capacity {
					best = j
				}
			}
			smallest := rest[best]
			copy(rest[1:best+1], rest[:best])
			rest[0] = smallest
		}
		order = pack(order, options[i].treeNode, l, min(n, options[i].capacity), capacity)
		n -= options[i].capacity
		if options[i].used > 0 {
			inUsed -= options[i].capacity
		}
	}
	return order
}

// trueFirst orders true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
