// Package domains builds a cluster's tree of domains from node labels, fabrics and
// hand-written HyperNodes. A [Builder] keeps it up to date, and queries and placement
// walk the [Tree] that it gives.
package domains

import (
	"cmp"
	"iter"
	"regexp"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Domain is one member of a level, such as one rack.
type Domain struct {
	// Name is that of its HyperNode, and is unique.
	Name string
	// Level is its label key or tier name, and may be empty.
	Level string
	// Value is its label value, or its name if it does not come from labels. Domains
	// under different parents may share one; see [Domain.PathName].
	Value  string
	Source string
	Tier   int
	// Unpublished is true if it has no HyperNode, and is not meant to.
	Unpublished bool

	Parent   *Domain
	Children []*Domain // by value, with numbers in numeric order
	// Direct is its own node members, and Nodes those of its descendants too.
	Direct, Nodes *roaring.Bitmap
	// Members is the nodes of Direct, in the order of [SortNodes].
	Members []uint32

	pathName string
}

// Tree is a forest of domains; it never changes. Its node ids are those of the
// state that it came with. A node can be in no domain, and in several leaves if
// the cluster has several hierarchies.
type Tree struct {
	Roots []*Domain // widest first, then ordered like children
	// Placed is the nodes that are in some domain.
	Placed *roaring.Bitmap
	// Unplaced is the other nodes, in the order of [SortNodes].
	Unplaced []uint32

	byName      map[string]*Domain
	leaves      map[uint32][]*Domain
	overlay     *Tree
	unpublished []*pb.Hierarchy
}

// Build arranges definitions into a tree. Where they give a domain two parents
// or form a cycle, the earlier definition wins.
func Build(state *model.State, definitions []Definition) *Tree {
	t := &Tree{
		Placed: roaring.New(),
		byName: make(map[string]*Domain, len(definitions)),
		leaves: map[uint32][]*Domain{},
	}
	for _, def := range definitions {
		t.byName[def.Name] = &Domain{
			Name: def.Name, Level: def.Spec.GetTierName(), Value: def.Value, Source: def.Source,
			Tier: int(def.Spec.GetTier()), Unpublished: def.Unpublished, Direct: roaring.New(),
		}
	}
	for _, def := range definitions {
		d := t.byName[def.Name]
		for _, member := range def.Spec.GetMembers() {
			if member.Type == pb.MemberType_MEMBER_TYPE_NODE {
				d.Direct.Or(Match(state, member))
			} else if child := t.byName[member.GetName()]; child != nil && child.Parent == nil && !d.Within(child) {
				child.Parent = d
				d.Children = append(d.Children, child)
			}
		}
	}
	for _, def := range definitions {
		if d := t.byName[def.Name]; d.Parent == nil {
			t.Roots = append(t.Roots, d)
		}
	}
	t.Placed = t.finish(state, t.Roots)
	t.Unplaced = SortNodes(state, roaring.AndNot(state.AllNodes(), t.Placed))
	return t
}

// finish sorts and names siblings, and fills in the nodes under each, which it returns.
func (t *Tree) finish(state *model.State, siblings []*Domain) *roaring.Bitmap {
	slices.SortFunc(siblings, func(a, b *Domain) int {
		return cmp.Or(cmp.Compare(b.Tier, a.Tier), cmp.Compare(a.Level, b.Level),
			compareNatural(a.Value, b.Value), cmp.Compare(a.Name, b.Name))
	})
	namePaths(siblings)
	all := roaring.New()
	for _, d := range siblings {
		for id := range roaring.Values(d.Direct) {
			t.leaves[id] = append(t.leaves[id], d)
		}
		d.Members = SortNodes(state, d.Direct)
		d.Nodes = t.finish(state, d.Children)
		d.Nodes.Or(d.Direct)
		all.Or(d.Nodes)
	}
	return all
}

// SortNodes lists nodes by name, shorter names first, so that node-2 comes before node-10.
// A gang's ranks follow this order.
func SortNodes(state *model.State, nodes *roaring.Bitmap) []uint32 {
	ids := nodes.ToArray()
	slices.SortFunc(ids, func(x, y uint32) int {
		a, b := state.NodeByID(x).Name, state.NodeByID(y).Name
		return cmp.Or(len(a)-len(b), cmp.Compare(a, b))
	})
	return ids
}

// Match returns the existing nodes that a member's selector yields, whatever the
// member's type. An invalid or empty selector yields none.
func Match(state *model.State, member *pb.Member) *roaring.Bitmap {
	nodes := roaring.New()
	switch selector := member.Selector.(type) {
	case *pb.Member_Name:
		if node := state.Node(selector.Name); node != nil {
			nodes.Add(node.ID)
		}
	case *pb.Member_Pattern:
		if pattern, err := regexp.Compile(selector.Pattern); err == nil {
			for node := range state.Nodes(state.AllNodes()) {
				if pattern.MatchString(node.Name) {
					nodes.Add(node.ID)
				}
			}
		}
	case *pb.Member_Labels:
		if labels, err := model.Selector(selector.Labels); err == nil && !labels.Empty() {
			return state.Select(labels)
		}
	}
	return nodes
}

// Get returns the domain of that name, or nil.
func (t *Tree) Get(name string) *Domain { return t.byName[name] }

// Leaves returns the domains that have a node as a direct member, in tree order.
func (t *Tree) Leaves(node uint32) []*Domain { return t.leaves[node] }

// All yields every domain, each followed by its descendants.
func (t *Tree) All() iter.Seq[*Domain] {
	return func(yield func(*Domain) bool) { walk(t.Roots, yield) }
}

func walk(siblings []*Domain, yield func(*Domain) bool) bool {
	for _, d := range siblings {
		if !yield(d) || !walk(d.Children, yield) {
			return false
		}
	}
	return true
}

// Within reports whether d is ancestor or lies under it.
func (d *Domain) Within(ancestor *Domain) bool {
	for ; d != nil; d = d.Parent {
		if d == ancestor {
			return true
		}
	}
	return false
}

// Path returns the domains from d's root down to d.
func (d *Domain) Path() []*Domain {
	var path []*Domain
	for ; d != nil; d = d.Parent {
		path = append(path, d)
	}
	slices.Reverse(path)
	return path
}

// FromLabels reports whether node labels decide its members.
func (d *Domain) FromLabels() bool {
	return d.Unpublished || d.Source == sourceLabels || d.Source == sourceCliques
}

// Reference names d in an answer.
func (d *Domain) Reference() *pb.DomainReference {
	return &pb.DomainReference{Name: d.Name, Level: d.Level, Value: d.Value, Path: d.PathName()}
}
