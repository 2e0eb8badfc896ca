package domains

import (
	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/services/topology/model"
)

// Fork returns the tree for a fork of its state in which nodes have only come and gone. Like gives,
// for the id of each new node, that of an earlier one, whose domains it joins whatever their source.
func (t *Tree) Fork(state *model.State, like map[uint32]uint32) *Tree {
	fork := &Tree{byName: make(map[string]*Domain, len(t.byName)), leaves: make(map[uint32][]*Domain, len(t.leaves))}
	for d := range t.All() {
		own := &Domain{Name: d.Name, Level: d.Level, Value: d.Value, Source: d.Source, Tier: d.Tier, Unpublished: d.Unpublished, Direct: roaring.And(d.Direct, state.AllNodes())}
		fork.byName[d.Name] = own
		if d.Parent == nil {
			fork.Roots = append(fork.Roots, own)
		} else {
			own.Parent = fork.byName[d.Parent.Name]
			own.Parent.Children = append(own.Parent.Children, own)
		}
	}
	for id, earlier := range like {
		for _, leaf := range t.Leaves(earlier) {
			fork.byName[leaf.Name].Direct.Add(id)
		}
	}
	fork.Placed = fork.finish(state, fork.Roots)
	fork.Unplaced = SortNodes(state, roaring.AndNot(state.AllNodes(), fork.Placed))
	return fork
}
