package model

import (
	"maps"
	"slices"

	"github.com/tidwall/btree"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Change is the net difference at one key between two states. Old or New is nil
// where there was, or is, no fact.
type Change struct {
	Key      fact.Key
	Old, New *pb.Fact
}

// Builder makes the successive states of one cluster. It is for one goroutine.
type Builder struct {
	draft State
	nodes nodeEditor
	// before holds, for each key touched since the last Publish, its fact at that time.
	before map[fact.Key]*pb.Fact
}

// NewBuilder starts from an empty cluster.
func NewBuilder(cluster string) *Builder {
	b := &Builder{
		draft: State{
			Cluster: cluster,
			facts:   newTree(func(a, b keyed) bool { return a.key.Compare(b.key) < 0 }),
			counts:  map[pb.Kind]int{},
			indexed: newTree(lessIndexed),
			nodes:   newNodeTable(),
		},
		before: map[fact.Key]*pb.Fact{},
	}
	b.nodes = nodeEditor{table: &b.draft.nodes, vacated: map[string]uint32{}}
	return b
}

// newTree needs no locks: a published copy is only read.
func newTree[T any](less func(a, b T) bool) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true, Degree: 16})
}

// Apply takes ownership of the deltas and applies them in order. Any order
// across keys gives the same state: a pod may come before its node.
//
// It writes to a pod's fact, to share parts with its siblings. So a pod that anything
// else can read, as from another Builder's State, must be cloned first.
func (b *Builder) Apply(deltas ...*pb.Delta) {
	for _, delta := range deltas {
		b.set(fact.Target(delta), delta.GetPut())
	}
}

func (b *Builder) set(key fact.Key, next *pb.Fact) {
	if key.Kind == pb.Kind_KIND_POD && next != nil {
		b.draft.share(next)
	}
	var old keyed
	if next == nil {
		old, _ = b.draft.facts.Delete(keyed{key: key})
	} else {
		old, _ = b.draft.facts.Set(keyed{key, next})
		b.draft.counts[key.Kind]++
	}
	if old.fact != nil {
		b.draft.counts[key.Kind]--
	}
	if _, touched := b.before[key]; !touched {
		b.before[key] = old.fact
	}
	b.draft.reindex(key.Kind, old.fact, next)

	switch key.Kind {
	case pb.Kind_KIND_NODE:
		b.nodes.setNode(key.Name, next, b.draft.Lookup(PodsByNode, key.Name))
	case pb.Kind_KIND_POD:
		b.nodes.charge(old.fact.GetPod(), -1)
		b.nodes.charge(next.GetPod(), +1)
	}
}

// Publish returns the state as it now is, and how it differs from the one
// published before, in key order.
func (b *Builder) Publish(at Position) (*State, []Change) {
	state := &State{
		Cluster:  b.draft.Cluster,
		Position: at,
		facts:    b.draft.facts.Copy(),
		counts:   maps.Clone(b.draft.counts),
		indexed:  b.draft.indexed.Copy(),
		nodes:    b.nodes.publish(),
	}
	changes := make([]Change, 0, len(b.before))
	for key, old := range b.before {
		if now := state.Get(key); now != old {
			changes = append(changes, Change{Key: key, Old: old, New: now})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return a.Key.Compare(b.Key) })
	b.before = map[fact.Key]*pb.Fact{}
	return state, changes
}
