package domains

import (
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// unpublishedSource gives domains from node labels for which no HyperNode is written. The
// publisher never learns of them, so they cannot rename, renumber or delete one either.
type unpublishedSource struct {
	// name is its domains' source, and begins their names.
	name string
	// kinds is what hierarchies reads, besides nodes.
	kinds []pb.Kind
	// hierarchies returns lists of label keys, each widest first, given the published domains.
	hierarchies func(state *model.State, published *Tree) []*pb.Hierarchy
	// overlay puts its domains in [Tree.Overlay], where they alter no placement. Otherwise they
	// join the tree with tiers from 1, and placement keeps gangs close in them.
	overlay bool
}

var unpublishedSources = []unpublishedSource{
	{name: sourceCliques, hierarchies: cliqueHierarchies, overlay: true},
	{name: sourceTopologies, kinds: topologyKinds, hierarchies: topologyHierarchies},
}

func readByUnpublishedSource(kind pb.Kind) bool {
	return slices.ContainsFunc(unpublishedSources, func(s unpublishedSource) bool { return slices.Contains(s.kinds, kind) })
}

// buildWithUnpublished is [Build] with the domains of the unpublished sources added.
func buildWithUnpublished(state *model.State, definitions []Definition) *Tree {
	published := Build(state, definitions)
	tree := published
	if more := unpublishedDefinitions(state, published, false); len(more) > 0 {
		tree = Build(state, slices.Concat(definitions, more))
	}
	if overlay := unpublishedDefinitions(state, published, true); len(overlay) > 0 {
		tree.overlay = Build(state, overlay)
	}
	for _, source := range unpublishedSources {
		tree.unpublished = append(tree.unpublished, source.hierarchies(state, published)...)
	}
	return tree
}

func unpublishedDefinitions(state *model.State, published *Tree, overlay bool) (definitions []Definition) {
	// A node is in one domain of a level, so this holds the nodes that each narrowest level has already.
	shown := map[string]*roaring.Bitmap{}
	for _, source := range unpublishedSources {
		if source.overlay != overlay {
			continue
		}
		for _, h := range source.hierarchies(state, published) {
			if len(h.Levels) == 0 {
				continue
			}
			narrowest := h.Levels[len(h.Levels)-1]
			if shown[narrowest] == nil {
				shown[narrowest] = published.nodesAt(narrowest)
			}
			nodes := roaring.AndNot(state.AllNodes(), shown[narrowest])
			for _, key := range h.Levels {
				nodes.And(Labelled(state, key))
			}
			shown[narrowest].Or(nodes)
			var root labelPath
			if !overlay { // hierarchies that share their widest level must not share its domains' names
				root = labelPath{{"levels", strings.Join(h.Levels, ",")}}
			}
			definitions, _ = source.define(definitions, state, root, h.Levels, nodes)
		}
	}
	return slices.DeleteFunc(definitions, func(def Definition) bool { return published.Get(def.Name) != nil })
}

// define appends the domains of some levels below a path, given the nodes under it. It also
// returns the members of the domain at that path.
func (s unpublishedSource) define(definitions []Definition, state *model.State, path labelPath, levels []string, nodes *roaring.Bitmap) (_ []Definition, members []*pb.Member) {
	if len(levels) == 0 {
		return definitions, nodeMembers(state, nodes)
	}
	byValue := map[string]*roaring.Bitmap{}
	var values []string
	for node := range state.Nodes(nodes) {
		value := node.Fact.Labels[levels[0]]
		if byValue[value] == nil {
			byValue[value], values = roaring.New(), append(values, value)
		}
		byValue[value].Add(node.ID)
	}
	slices.Sort(values)
	for _, value := range values {
		own := append(slices.Clip(path), label{levels[0], value})
		spec := &pb.HyperNodeSpec{Tier: int64(len(levels)), TierName: levels[0]}
		definitions, spec.Members = s.define(definitions, state, own, levels[1:], byValue[value])
		def := Definition{Name: pathName(s.name, spec.Tier, own), Value: value, Source: s.name, Spec: spec, Unpublished: true}
		definitions, members = append(definitions, def), append(members, ChildMember(def.Name).Proto())
	}
	return definitions, members
}

// pathName names a domain after its whole path, in a form that the label source never uses.
func pathName(source string, tier int64, path labelPath) string {
	return source + "-" + digest(suffixLen+pathSuffixLen, "%d\x00%s", tier, path)
}

func nodeMembers(state *model.State, nodes *roaring.Bitmap) (members []*pb.Member) {
	for _, node := range state.SortedNodes(nodes) {
		members = append(members, NodeMember(node.Name).Proto())
	}
	return members
}

// nodesAt returns the nodes that are in some domain of a level.
func (t *Tree) nodesAt(level string) *roaring.Bitmap {
	nodes := roaring.New()
	for d := range t.All() {
		if d.Level == level {
			nodes.Or(d.Nodes)
		}
	}
	return nodes
}

// Overlay returns the domains that need not nest in the tree, such as NVLink cliques. They are
// for people to see: placement knows them only as node labels. A fork of a tree has none.
func (t *Tree) Overlay() *Tree {
	if t.overlay == nil {
		return &Tree{Placed: roaring.New()}
	}
	return t.overlay
}

// UnpublishedHierarchies returns the levels that give unpublished domains, whether or not a node has them.
func (t *Tree) UnpublishedHierarchies() []*pb.Hierarchy { return t.unpublished }

// Holding returns the domain of the lowest tier that holds all of some nodes, or nil.
func (t *Tree) Holding(nodes *roaring.Bitmap) (narrowest *Domain) {
	if nodes.IsEmpty() {
		return nil
	}
	for _, d := range t.Leaves(nodes.Minimum()) {
		for d != nil && d.Nodes.AndCardinality(nodes) < nodes.GetCardinality() {
			d = d.Parent
		}
		if d != nil && (narrowest == nil || d.Tier < narrowest.Tier) {
			narrowest = d
		}
	}
	return narrowest
}
