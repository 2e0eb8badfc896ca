// Package placement chooses nodes for pods. Every node that it names also passes the
// default filters of kube-scheduler, which does the binding.
//
// Questions are asked of a [Snapshot]: [Snapshot.Fit] and [Snapshot.Copies] for one pod,
// [Snapshot.Place] and [Snapshot.Capacity] for a gang. The same state gives the same answer,
// whatever order its facts arrived in. Nothing here looks at freshness, so the caller checks
// the kinds that [Needs] lists. Preemption is never considered.
//
// docs/algorithm.md explains how the parts fit together.
package placement

import (
	"slices"
	"time"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Snapshot is a cluster as questions see it. Besides the bound pods it counts the pinned
// ones, those for which a hold keeps capacity, and nominated ones. It is meant to be built
// once for many questions, and is for one goroutine.
type Snapshot struct {
	// Reserved lists the nodes that are kept for waiting gangs.
	Reserved []*ReservedNodes
	// Now is when a gang that is placed would start. With the zero time, no gang is backfilled.
	Now time.Time

	pods   *framework.Snapshot
	tree   func() *domains.Tree
	claims []*pb.Fact
	work   int

	// These are worked out on first use.
	levels     *treeLevels
	unreserved map[*ReservedNodes]*framework.NodeRestriction
	empty      *Snapshot
}

// SnapshotOptions is what a snapshot needs besides the state.
type SnapshotOptions struct {
	// Tree returns the state's domains. Fit and Copies do not call it.
	Tree func() *domains.Tree
	// Now is the time by which reservations have expired. With the zero time, each counts
	// until its record is removed. It also becomes [Snapshot.Now].
	Now time.Time
	// Reserved becomes [Snapshot.Reserved].
	Reserved []*ReservedNodes
	// Claims are those that will be created with the pods. Each stands in for the claim of
	// its name if that does not exist.
	Claims []*pb.Fact
	// Gone, if set, asks about the future: the bound pods that it picks have ended, and so
	// have all that are pinned or held. No pod may be released on such an answer.
	Gone func(pod *pb.Fact) bool
}

// NewSnapshot takes time in proportion to the pods that are pinned or held.
func NewSnapshot(state *model.State, options SnapshotOptions) *Snapshot {
	return newSnapshot(state, options, framework.Options{Now: options.Now, Gone: options.Gone, BoundOnly: options.Gone != nil})
}

func newSnapshot(state *model.State, options SnapshotOptions, pods framework.Options) *Snapshot {
	return &Snapshot{Reserved: options.Reserved, Now: options.Now, pods: framework.NewSnapshot(state, pods), tree: options.Tree, claims: options.Claims}
}

// Needs lists the kinds that answers rest on, apart from those of the tree.
func Needs() []pb.Kind {
	kinds := []pb.Kind{pb.Kind_KIND_NODE, pb.Kind_KIND_POD}
	for _, filter := range filters.All {
		kinds = append(kinds, filter.Needs()...)
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// Expired reports whether a hold's time has run out.
func Expired(hold *pb.Hold, now time.Time) bool { return framework.Expired(hold, now) }

// LocalTo reports whether a volume's node affinity admits one node and no other.
func LocalTo(state *model.State, volume *pb.PersistentVolume, node *model.Node) bool {
	return filters.LocalTo(state, volume, node)
}

// State returns the state that the snapshot is of.
func (s *Snapshot) State() *model.State { return s.pods.State }

// Work counts what all questions so far have cost. One unit is about one look at a node.
func (s *Snapshot) Work() int { return s.work }

// Assume counts a pod on a node, instead of wherever it was expected. It does nothing for
// a pod that the snapshot counts as bound.
func (s *Snapshot) Assume(pod workload.Pod, node string) { s.pods.Assume(pod, node) }

// AssumeCopies counts n pods that take a spec's requests on a node. N must be positive.
func (s *Snapshot) AssumeCopies(spec *pb.PodSpec, node string, n int) {
	s.pods.AssumeCopies(spec, node, int64(n))
}

// Forget stops counting an existing pod that is not bound.
func (s *Snapshot) Forget(pod *workload.Pod) { s.pods.Forget(pod) }

// ForgetHold stops counting the pods of a hold.
func (s *Snapshot) ForgetHold(hold *pb.Fact) { s.pods.ForgetHold(hold) }

// RemovePod stops counting a bound pod. The ResourceClaims that only removed pods use count as unallocated.
func (s *Snapshot) RemovePod(pod *pb.Fact) { s.pods.RemovePod(pod) }

// RemoveConsumer does the same for the claims of a pod that has ended, which Kubernetes has yet to deallocate.
func (s *Snapshot) RemoveConsumer(namespace, name, uid string) {
	s.pods.RemoveConsumer(namespace, name, uid)
}

// Checkpoint returns a function that takes back every later Assume, Forget and RemovePod.
func (s *Snapshot) Checkpoint() (undo func()) {
	checkpoint := s.pods.Checkpoint()
	return func() { s.pods.Undo(checkpoint) }
}

// Update takes back every Assume, Forget and RemovePod, and moves the snapshot to a later
// state, given the net changes that lead there. It returns what has changed for the gangs
// that the snapshot refused before.
func (s *Snapshot) Update(state *model.State, tree func() *domains.Tree, changes []model.Change) *Diff {
	diff := &Diff{objects: changes}
	diff.pods, diff.arrived = s.pods.Update(state, changes)
	s.tree = tree
	if slices.ContainsFunc(changes, func(c model.Change) bool { return c.Key.Kind == pb.Kind_KIND_NODE }) {
		s.unreserved = nil
	}
	if s.empty != nil {
		s.empty.Update(state, tree, slices.DeleteFunc(slices.Clone(changes), func(c model.Change) bool { return !framework.ChangesNodes(c) }))
	}
	return diff
}

// emptied returns the same cluster with no pods.
func (s *Snapshot) emptied() *Snapshot {
	if s.empty == nil {
		s.empty = newSnapshot(s.State(), SnapshotOptions{Tree: s.tree, Claims: s.claims}, framework.Options{Empty: true})
	}
	return s.empty
}
