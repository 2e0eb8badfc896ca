package model

import (
	"iter"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/tidwall/btree"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// WithLabel returns the nodes that carry key=value.
func (s *State) WithLabel(key, value string) *roaring.Bitmap {
	return s.nodes.labels.get(label{oneValue, key, value})
}

// WithKey returns the nodes that carry key, whatever its value.
func (s *State) WithKey(key string) *roaring.Bitmap {
	return s.nodes.labels.get(label{scope: anyValue, key: key})
}

// Values yields each value that key has on some node, in order, with those nodes.
func (s *State) Values(key string) iter.Seq2[string, *roaring.Bitmap] {
	return func(yield func(string, *roaring.Bitmap) bool) {
		s.nodes.labels.tree.Ascend(posting{label: label{scope: oneValue, key: key}}, func(p posting) bool {
			return p.key == key && yield(p.value, p.nodes)
		})
	}
}

// Keys yields each label key that some node carries, in order.
func (s *State) Keys() iter.Seq[string] {
	return func(yield func(string) bool) {
		s.nodes.labels.tree.Ascend(posting{label: label{scope: anyValue}}, func(p posting) bool {
			return p.scope == anyValue && yield(p.key)
		})
	}
}

type scope uint8

const (
	anyNode scope = iota
	anyValue
	oneValue
)

type label struct {
	scope      scope
	key, value string
}

// posting is the nodes under one label. The bitmaps are compressed because most
// labels, such as hostnames, are on one node, and a plain bitset for each would
// take memory quadratic in the number of nodes.
type posting struct {
	label
	nodes   *roaring.Bitmap
	edition uint64
}

type labelIndex struct{ tree *btree.BTreeG[posting] }

var noNodes = roaring.New()

func newLabelIndex() labelIndex {
	return labelIndex{newTree(func(a, b posting) bool {
		if a.scope != b.scope {
			return a.scope < b.scope
		}
		if a.key != b.key {
			return a.key < b.key
		}
		return a.value < b.value
	})}
}

func (x labelIndex) get(l label) *roaring.Bitmap {
	if p, ok := x.tree.Get(posting{label: l}); ok {
		return p.nodes
	}
	return noNodes
}

// update moves a node from its old labels to its new ones. A nil fact is no node.
func (x labelIndex) update(id uint32, old, next *pb.Fact, edition uint64) {
	x.mark(label{scope: anyNode}, id, next != nil, edition)
	for key, value := range old.GetLabels() {
		now, kept := next.GetLabels()[key]
		if !kept {
			x.mark(label{scope: anyValue, key: key}, id, false, edition)
		}
		if !kept || now != value {
			x.mark(label{oneValue, key, value}, id, false, edition)
		}
	}
	for key, value := range next.GetLabels() {
		if before, had := old.GetLabels()[key]; !had || before != value {
			x.mark(label{scope: anyValue, key: key}, id, true, edition)
			x.mark(label{oneValue, key, value}, id, true, edition)
		}
	}
}

func (x labelIndex) mark(l label, id uint32, member bool, edition uint64) {
	p, ok := x.tree.Get(posting{label: l})
	if !ok {
		p.nodes = noNodes
	}
	if p.nodes.Contains(id) == member {
		return
	}
	if !ok || p.edition != edition {
		p = posting{l, p.nodes.Clone(), edition}
		x.tree.Set(p)
	}
	if member {
		p.nodes.Add(id)
		return
	}
	if p.nodes.Remove(id); p.nodes.IsEmpty() {
		x.tree.Delete(p)
	}
}
