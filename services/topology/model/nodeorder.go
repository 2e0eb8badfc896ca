package model

import (
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/tidwall/btree"
)

// SortedNodes returns the nodes in a bitmap by name.
func (s *State) SortedNodes(ids *roaring.Bitmap) []*Node {
	nodes := make([]*Node, 0, ids.GetCardinality())
	for _, id := range s.NodeNames(ids) {
		nodes = append(nodes, s.nodes.byID[id])
	}
	return nodes
}

// NodeNames yields the names of the nodes in a bitmap in order, each with the node's id.
func (s *State) NodeNames(ids *roaring.Bitmap) iter.Seq2[string, uint32] {
	var list []named
	count := int(ids.GetCardinality())
	if count*8 > s.nodes.ids.Len() {
		list = s.nodes.byName()
	} else { // sorting a few is quicker than picking them from all
		for node := range s.Nodes(ids) {
			list = append(list, named{node.Name, node.ID})
		}
		slices.SortFunc(list, func(a, b named) int { return strings.Compare(a.name, b.name) })
	}
	return func(yield func(string, uint32) bool) {
		for _, node := range list {
			if (len(list) == count || ids.Contains(node.id)) && !yield(node.name, node.id) {
				return
			}
		}
	}
}

// listOnce returns a function that lists a tree on first use. It copies the names next to each
// other, which saves a cache miss for each when thousands are sent in a reply.
func listOnce(tree *btree.BTreeG[named]) func() []named {
	return sync.OnceValue(func() []named {
		list := tree.Items()
		var text strings.Builder
		for _, node := range list {
			text.WriteString(node.name)
		}
		rest := text.String()
		for i, node := range list {
			list[i].name, rest = rest[:len(node.name)], rest[len(node.name):]
		}
		return list
	})
}
