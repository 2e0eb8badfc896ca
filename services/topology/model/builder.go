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
	// recent is nil in a fork.
	recent recentParts
	// before holds, for each key touched since the last Publish, its fact at that time. It is
	// nil until the first Publish, for which every fact is new.
	before map[fact.Key]*pb.Fact
	forked bool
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
		recent: recentParts{},
	}
	b.nodes = nodeEditor{table: &b.draft.nodes, vacated: map[string]uint32{}}
	return b
}

// Fork returns a Builder that starts from s, for questions about a cluster that differs from
// it. Nothing done to the fork shows in s, in s's own Builder or in another fork.
//
// Any number of goroutines may fork one state at once. That takes constant time; the first
// change to a node or a bound pod then copies one pointer for each node. The fork's first
// Publish returns the changes since s, and nodes keep the ids that they have in s.
//
// A fork stands in for Kubernetes' claim controller: when a pod leaves its node there, the
// ResourceClaims that only it used lose their devices.
func (s *State) Fork() *Builder {
	b := &Builder{
		draft: State{
			Cluster: s.Cluster,
			facts:   forkTree(s.facts),
			counts:  maps.Clone(s.counts),
			indexed: forkTree(s.indexed),
			nodes:   s.nodes.fork(),
			devices: s.devices,
			gpus:    s.gpus,
		},
		before: map[fact.Key]*pb.Fact{},
		forked: true,
	}
	b.nodes = nodeEditor{table: &b.draft.nodes, sharedByID: true, vacated: map[string]uint32{}}
	return b
}

// forkTree copies a published tree. Copy writes to its receiver, to keep that from changing
// the tree nodes that they now share. A published tree never changes, so that write can go to a
// throwaway copy of its header.
func forkTree[T any](published *btree.BTreeG[T]) *btree.BTreeG[T] {
	header := *published
	return header.Copy()
}

// newTree needs no locks: a published copy is only read.
func newTree[T any](less func(a, b T) bool) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true, Degree: 16})
}

// Apply takes ownership of the deltas and applies them in order. Any order
// across keys gives the same state: a pod may come before its node.
//
// It writes to the facts of pods, ResourceSlices and ResourceClaims, to share their common parts. So one that anything
// else can read, as from another Builder's State, must be cloned first. A Builder from
// [State.Fork] never writes to a fact, and may be given any.
func (b *Builder) Apply(deltas ...*pb.Delta) {
	for _, delta := range deltas {
		b.set(fact.Target(delta), delta.GetPut())
	}
}

func (b *Builder) set(key fact.Key, next *pb.Fact) {
	if key.Kind == pb.Kind_KIND_POD && next != nil && !b.forked {
		b.draft.share(next)
	} else if !b.forked {
		b.recent.share(next)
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
	if _, touched := b.before[key]; !touched && b.before != nil {
		b.before[key] = old.fact
	}
	b.draft.reindex(key.Kind, old.fact, next)

	switch key.Kind {
	case pb.Kind_KIND_NODE:
		b.nodes.setNode(key.Name, next, b.draft.Lookup(PodsByNode, key.Name))
	case pb.Kind_KIND_POD:
		b.nodes.charge(old.fact.GetPod(), -1)
		b.nodes.charge(next.GetPod(), +1)
		if b.forked {
			b.releaseClaims(old.fact, next)
		}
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
	changes := b.changes(state)
	b.before = map[fact.Key]*pb.Fact{}
	state.devices = b.draft.devices.update(state, changes)
	state.gpus = b.draft.gpus.update(state, changes, b.draft.devices.shared)
	b.draft.devices, b.draft.gpus = state.devices, state.gpus
	return state, changes
}

// changes returns how a state differs from the one published before, in key order.
func (b *Builder) changes(state *State) []Change {
	if b.before == nil {
		changes := make([]Change, 0, state.facts.Len())
		state.facts.Scan(func(item keyed) bool {
			changes = append(changes, Change{Key: item.key, New: item.fact})
			return true
		})
		return changes
	}
	changes := make([]Change, 0, len(b.before))
	for key, old := range b.before {
		if now := state.Get(key); now != old {
			changes = append(changes, Change{Key: key, Old: old, New: now})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return a.Key.Compare(b.Key) })
	return changes
}
