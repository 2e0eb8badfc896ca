package framework

import (
	"slices"
	"strconv"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Snapshot is a state together with the pods that are expected on its nodes: those that
// are pinned, those for which a hold keeps capacity, and those that a caller assumes. It
// reads a node only when asked about it. It is for one goroutine.
type Snapshot struct {
	State   *model.State
	options Options

	nodes      nodeCache
	indexes    podIndexes
	topologies map[string]*Topology
	// deviceBacked is by resource.
	deviceBacked map[string]*roaring.Bitmap

	// assumed is the pods that are not bound, and assumedOn has them by node name.
	assumed   map[podKey]*PodInfo
	assumedOn map[string][]*PodInfo
	// heldOn has the node that a hold gives each existing pod.
	heldOn map[podKey]string
	// removed is the bound pods that count as gone.
	removed sets.Set[podKey]

	undo []func()
	// before is set during Update. It has each pod that was touched, as it was at the start.
	before map[podKey]*PodInfo
}

// Options says which pods a snapshot counts.
type Options struct {
	// Now is the time by which reservations have expired. With the zero time, each counts
	// until its record is removed.
	Now time.Time
	// Gone, if set, picks bound pods to leave out.
	Gone func(pod *pb.Fact) bool
	// BoundOnly leaves out pinned pods and holds.
	BoundOnly bool
	// Empty leaves out every pod of the state.
	Empty bool
}

// PodInfo is a pod on a node, bound or expected there. It must not be modified.
type PodInfo struct {
	workload.Pod
	NodeName    string
	Terminating bool
	// Tentative is set for a pod that may never come, such as one of a reservation. It
	// takes capacity, but satisfies no affinity.
	Tentative bool

	key     podKey
	isBound bool
	// extra is how many more such pods it stands for, as far as resources go.
	extra int64
	// These are worked out on first use.
	node         *model.Node
	nodeEdition  int
	antiAffinity []*Term
}

// podKey identifies a pod in a snapshot. For a pod that does not exist, id says who expects it.
type podKey struct{ namespace, name, id string }

func keyOf(pod *workload.Pod) podKey { return podKey{pod.Namespace, pod.Name, pod.UID} }

func keyOfFact(f *pb.Fact) podKey { return podKey{f.Key.Namespace, f.Key.Name, f.Uid} }

// NewSnapshot takes time in proportion to the pods that are pinned or held.
func NewSnapshot(state *model.State, options Options) *Snapshot {
	options.BoundOnly = options.BoundOnly || options.Empty
	s := &Snapshot{State: state, options: options}
	s.nodes.edition = 1
	if options.BoundOnly {
		return s
	}
	for hold := range state.All(pb.Kind_KIND_HOLD) {
		s.applyHold(nil, hold)
	}
	for pod := range state.Lookup(model.PinnedPods, model.Any) {
		s.expect(keyOfFact(pod))
	}
	return s
}

// Expired reports whether a hold's time has run out.
func Expired(hold *pb.Hold, now time.Time) bool {
	return hold.GetExpireTime() != nil && !now.Before(hold.ExpireTime.AsTime())
}

// applyHold replaces the pods of one hold. Either fact may be nil.
func (s *Snapshot) applyHold(old, next *pb.Fact) {
	for i, pin := range old.GetHold().GetPins() {
		key := pinKey(old, i)
		if delete(s.heldOn, key); pin.Uid != "" {
			s.expect(key)
		} else {
			s.set(key, nil)
		}
	}
	hold := next.GetHold()
	if Expired(hold, s.options.Now) {
		return
	}
	for i, pin := range hold.GetPins() {
		if key := pinKey(next, i); pin.Uid != "" {
			if s.heldOn == nil {
				s.heldOn = map[podKey]string{}
			}
			s.heldOn[key] = pin.Node
			s.expect(key)
		} else if int(pin.Template) < len(hold.Templates) {
			t := hold.Templates[pin.Template]
			pod := workload.Pod{Namespace: pin.Namespace, Name: pin.Name, Labels: t.Labels, Spec: t.Spec}
			s.set(key, &PodInfo{Pod: pod, NodeName: pin.Node, Tentative: true, key: key})
		}
	}
}

func pinKey(hold *pb.Fact, i int) podKey {
	pin := hold.GetHold().Pins[i]
	if pin.Uid != "" {
		return podKey{pin.Namespace, pin.Name, pin.Uid}
	}
	return podKey{pin.Namespace, pin.Name, "hold " + hold.Key.Name + " " + strconv.Itoa(i)}
}

// expect puts an existing pod on the node that it is pinned to, or else the one that its
// hold gives it, for as long as it is neither bound nor finished.
func (s *Snapshot) expect(key podKey) {
	var info *PodInfo
	if f := s.existing(key); f != nil && f.GetPod().GetNodeName() == "" && !fact.Finished(f.GetPod()) && !s.options.BoundOnly {
		node := gate.PinnedNode(f)
		if node == "" {
			node = s.heldOn[key]
		}
		if node != "" {
			info = &PodInfo{Pod: workload.PodOf(f), NodeName: node, key: key}
		}
	}
	s.set(key, info)
}

// existing returns the fact of the pod with that name and UID, or nil.
func (s *Snapshot) existing(key podKey) *pb.Fact {
	if f := s.State.Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: key.namespace, Name: key.name}); f != nil && f.Uid == key.id {
		return f
	}
	return nil
}

// counts reports whether a pod, which may be nil, is bound and takes capacity.
func (s *Snapshot) counts(f *pb.Fact) bool {
	pod := f.GetPod()
	return pod.GetNodeName() != "" && !fact.Finished(pod) && !s.options.Empty &&
		(s.options.Gone == nil || !s.options.Gone(f)) && (len(s.removed) == 0 || !s.removed.Has(keyOfFact(f)))
}

// bound returns nil unless a pod counts.
func (s *Snapshot) bound(f *pb.Fact) *PodInfo {
	if !s.counts(f) {
		return nil
	}
	return &PodInfo{Pod: workload.PodOf(f), NodeName: f.GetPod().NodeName, Terminating: f.DeleteTime != nil, key: keyOfFact(f), isBound: true}
}

// set replaces an assumed pod; nil removes it.
func (s *Snapshot) set(key podKey, info *PodInfo) {
	old := s.assumed[key]
	if old == info {
		return
	}
	s.replaced(key, old, info)
	if old != nil {
		delete(s.assumed, key)
		s.assumedOn[old.NodeName] = slices.DeleteFunc(s.assumedOn[old.NodeName], func(p *PodInfo) bool { return p == old })
		if len(s.assumedOn[old.NodeName]) == 0 {
			delete(s.assumedOn, old.NodeName)
		}
	}
	if info != nil {
		if s.assumed == nil {
			s.assumed, s.assumedOn = map[podKey]*PodInfo{}, map[string][]*PodInfo{}
		}
		s.assumed[key], s.assumedOn[info.NodeName] = info, append(s.assumedOn[info.NodeName], info)
	}
}

// replaced brings the caches up to date with one pod, bound or assumed.
func (s *Snapshot) replaced(key podKey, old, next *PodInfo) {
	if _, seen := s.before[key]; s.before != nil && !seen {
		s.before[key] = old
	}
	s.indexes.reindex(old, next)
	for _, pod := range []*PodInfo{old, next} {
		if pod != nil && len(s.nodes.pages) > 0 {
			if node := s.NodeOf(pod); node != nil {
				s.invalidate(node.ID)
			}
		}
	}
}

func (s *Snapshot) setUndoably(key podKey, info *PodInfo) {
	if old := s.assumed[key]; old != info {
		s.set(key, info)
		s.undo = append(s.undo, func() { s.set(key, old) })
	}
}

// Assume counts a pod on a node, instead of wherever it was expected. It does nothing for
// a pod that the snapshot counts as bound. One that does not exist is tentative, unless
// [Snapshot.AssumeCreated] has put it there already.
func (s *Snapshot) Assume(pod workload.Pod, node string) {
	info := &PodInfo{Pod: pod, NodeName: node, key: keyOf(&pod)}
	switch old := s.assumed[info.key]; {
	case old != nil && old.NodeName == node:
		return
	case pod.UID == "":
		info.Tentative, info.key = true, s.anonymousKey(&pod)
	case s.counts(s.existing(info.key)):
		return
	}
	s.setUndoably(info.key, info)
}

// AssumeCreated counts a pod that is sure to be created and to run on a node. Forget takes it back.
func (s *Snapshot) AssumeCreated(pod workload.Pod, node string) {
	s.setUndoably(keyOf(&pod), &PodInfo{Pod: pod, NodeName: node, key: keyOf(&pod)})
}

// AssumeCopies counts n pods that take a spec's requests on a node.
func (s *Snapshot) AssumeCopies(spec *pb.PodSpec, node string, n int64) {
	key := s.anonymousKey(&workload.Pod{})
	s.setUndoably(key, &PodInfo{Pod: workload.Pod{Spec: spec}, NodeName: node, Tentative: true, key: key, extra: n - 1})
}

// anonymousKey returns a key that no other pod in the snapshot has.
func (s *Snapshot) anonymousKey(pod *workload.Pod) podKey {
	return podKey{pod.Namespace, pod.Name, "assumed " + strconv.Itoa(len(s.undo))}
}

// AssumeNominated counts the pods of at least some priority for which kube-scheduler is
// preempting, as the scheduler does.
func (s *Snapshot) AssumeNominated(priority int32) {
	if s.options.Empty {
		return
	}
	for f := range s.State.Lookup(model.NominatedPods, model.Any) {
		if info := nominated(f); s.assumed[info.key] == nil && info.Spec.GetPriority() >= priority {
			s.setUndoably(info.key, info)
		}
	}
}

// nominated returns nil unless a pod, which may be nil, waits for its nominated node.
func nominated(f *pb.Fact) *PodInfo {
	pod := f.GetPod()
	if pod.GetNominatedNodeName() == "" || pod.NodeName != "" || fact.Finished(pod) {
		return nil
	}
	return &PodInfo{Pod: workload.PodOf(f), NodeName: pod.NominatedNodeName, Tentative: true, key: keyOfFact(f)}
}

// Forget stops expecting an existing pod that is not bound.
func (s *Snapshot) Forget(pod *workload.Pod) {
	if len(s.assumed) > 0 {
		s.setUndoably(keyOf(pod), nil)
	}
}

// ForgetHold stops expecting the pods of a hold.
func (s *Snapshot) ForgetHold(hold *pb.Fact) {
	for i := range hold.GetHold().GetPins() {
		s.setUndoably(pinKey(hold, i), nil)
	}
}

// RemovePod counts a bound pod as gone.
func (s *Snapshot) RemovePod(pod *pb.Fact) {
	info := s.bound(pod)
	if info == nil {
		return
	}
	if s.removed == nil {
		s.removed = sets.New[podKey]()
	}
	s.removed.Insert(info.key)
	s.replaced(info.key, info, nil)
	s.undo = append(s.undo, func() {
		s.removed.Delete(info.key)
		s.replaced(info.key, nil, info)
	})
}

// Checkpoint is a point that a snapshot can be taken back to.
type Checkpoint int

// Checkpoint returns the present point.
func (s *Snapshot) Checkpoint() Checkpoint { return Checkpoint(len(s.undo)) }

// Undo takes back every Assume, Forget and RemovePod since a checkpoint.
func (s *Snapshot) Undo(to Checkpoint) {
	for _, undo := range slices.Backward(s.undo[to:]) {
		undo()
	}
	s.undo = slices.Delete(s.undo, int(to), len(s.undo))
}
