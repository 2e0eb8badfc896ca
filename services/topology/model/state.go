// Package model is the indexed, in-memory picture of one cluster.
//
// A [Builder] applies deltas and publishes [State]s. A State never changes, and
// shares all but the changed parts with the one before it, so any number of
// readers can each keep one revision for as long as they like without holding
// up the next. Nothing reachable from a State may be modified: facts, nodes and
// bitmaps are shared. To ask what a change would lead to, use [State.Fork].
package model

import (
	"iter"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Position is a point in a cluster's log.
type Position struct {
	Revision uint64
	// Entry is the random id of the entry at Revision. It tells this history
	// from one that a restored database went on to write.
	Entry int64
	// Decisions counts the entries so far that recorded decisions.
	Decisions uint64
	Time      time.Time
}

// State is one cluster at one revision.
type State struct {
	Cluster string
	Position

	facts   *btree.BTreeG[keyed]
	counts  map[pb.Kind]int
	indexed *btree.BTreeG[indexed]
	nodes   nodeTable
	devices deviceTable
	gpus    gpuIndex
}

type keyed struct {
	key  fact.Key
	fact *pb.Fact
}

// Get returns the fact at key, or nil.
func (s *State) Get(key fact.Key) *pb.Fact {
	item, _ := s.facts.Get(keyed{key: key})
	return item.fact
}

// Count returns how many facts of a kind there are.
func (s *State) Count(kind pb.Kind) int { return s.counts[kind] }

// All yields the facts of a kind by namespace and name.
func (s *State) All(kind pb.Kind) iter.Seq[*pb.Fact] {
	return s.scan(fact.Key{Kind: kind}, func(k fact.Key) bool { return k.Kind == kind })
}

// InNamespace yields the facts of a kind in one namespace, by name.
func (s *State) InNamespace(kind pb.Kind, namespace string) iter.Seq[*pb.Fact] {
	return s.scan(fact.Key{Kind: kind, Namespace: namespace}, func(k fact.Key) bool {
		return k.Kind == kind && k.Namespace == namespace
	})
}

func (s *State) scan(from fact.Key, within func(fact.Key) bool) iter.Seq[*pb.Fact] {
	return func(yield func(*pb.Fact) bool) {
		s.facts.Ascend(keyed{key: from}, func(item keyed) bool {
			return within(item.key) && yield(item.fact)
		})
	}
}

// Settings returns the cluster's settings; nil reads as all defaults.
func (s *State) Settings() *pb.Settings { return s.Get(fact.SettingsKey).GetSettings() }

// Paused reports whether an operator has stopped writes.
func (s *State) Paused() bool { return s.Get(fact.PauseKey) != nil }

// Freshness returns the state of the watch on a kind; nil if it was never reported.
func (s *State) Freshness(kind pb.Kind) *pb.Freshness {
	return s.Get(fact.FreshnessKey(kind)).GetFreshness()
}

// Complete reports whether the facts of a kind were all known and followed at
// this revision. That holds too for a kind that the cluster does not serve.
func (s *State) Complete(kind pb.Kind) bool {
	state := s.Freshness(kind).GetState()
	return state == pb.FreshnessState_FRESHNESS_STATE_FRESH || state == pb.FreshnessState_FRESHNESS_STATE_ABSENT
}

// Forbidden reports whether the watcher lacks the right to read a kind.
func (s *State) Forbidden(kind pb.Kind) bool {
	return strings.Contains(s.Freshness(kind).GetError(), "is forbidden") // the API server's words, which every release of the watcher passes on
}

// Absent reports whether the cluster is known not to serve a kind.
func (s *State) Absent(kind pb.Kind) bool {
	return s.Freshness(kind).GetState() == pb.FreshnessState_FRESHNESS_STATE_ABSENT
}

// Failure returns the record that one write to target is failing, or nil. The
// record's create_time is when the failure began.
func (s *State) Failure(target fact.Key, part string) *pb.Fact {
	return s.Get(fact.FailureKey(target, part))
}
