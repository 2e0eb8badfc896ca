// Package framework is what the search and the filters share: the [Snapshot] that they
// read, and the [Filter] interface through which the search learns of every rule.
package framework

import (
	"cmp"
	"iter"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Filter is one rule about where pods can run. Most mirror a plugin of kube-scheduler.
//
// A filter and its constraints may implement the other interfaces of this file. Each lets
// the search or the queue take a shortcut. A rule that implements none is slower, and
// still gets right answers.
type Filter interface {
	// Needs lists the kinds that the filter reads, besides nodes and pods.
	Needs() []pb.Kind
	// PreFilter is called once for each question. It returns nil if the rule applies to
	// none of the question's pods.
	PreFilter(*CycleState) Rule
}

// Rule appends a pod's constraints to a list. It is called for each pod in turn.
// Constraints must be comparable, as pointers are.
type Rule func(list []Constraint, pod *workload.Pod) []Constraint

// NodeLocal marks a filter that reads nothing but the pod and the Node object. It is cheap
// enough for the queue's first look at a gang, and only a change to a node alters its verdict.
type NodeLocal interface{ NodeLocal() }

// SpecOnly marks a filter that gives the same constraints to all pods with one spec, whatever
// their names and labels.
type SpecOnly interface{ SpecOnly() }

// Permanent marks a filter whose refusals in an empty cluster are final: waiting for pods
// to end or nodes to recover cannot overcome them. Such filters decide that a domain is too small.
type Permanent interface{ Permanent() }

// PodWatcher is a filter whose constraints wait for changes to other pods.
type PodWatcher interface {
	// PodEvents names what happened when a pod came to a node, left one or changed there.
	// One of the two may be nil.
	PodEvents(before, after *PodInfo) []Event
}

// ObjectWatcher is a filter whose constraints wait for some changes to a kind, and not for others.
type ObjectWatcher interface {
	// ObjectEvents names what a change to any fact amounts to.
	ObjectEvents(model.Change) []Event
}

// Constraint is a rule as it applies to one pod.
type Constraint interface {
	// Check reports whether the pod can go on the node, given the pods reserved so far.
	// Otherwise it adds each cause to causes, which may be nil.
	Check(node *NodeInfo, causes *Causes) bool
}

// Signer is a constraint that other pods can share. Without a signature, a pod is
// interchangeable with no other.
type Signer interface{ Signature() Signature }

// Signature is equal for the constraints of one filter that behave alike. The search uses
// the first of them for all.
type Signature struct {
	Key, Detail string
	// PerPod is set if each pod of a gang is likely to have its own key, as with bound
	// volumes. Such a constraint is checked for each pod, and does not split pods into classes.
	PerPod bool
}

// Reserver is a constraint whose verdicts depend on the pods placed before.
type Reserver interface {
	// Reserve records that a pod with this constraint goes on a node.
	Reserve(node *NodeInfo)
	// Unreserve takes back the last Reserve of the question.
	Unreserve(node *NodeInfo)
}

// Bounder is a constraint that limits how many of its pods a node can take. It needs a
// signature that is not PerPod.
type Bounder interface {
	// MaxPods returns an upper bound, of at most limit, before any pod is reserved.
	MaxPods(node *NodeInfo, limit int) int
}

// ExactBounder marks a Bounder whose bound is always reached, whatever goes on other
// nodes. Copies of its pods can be counted without placing them.
type ExactBounder interface{ ExactBound() }

// LiveBounder marks a Bounder that may also be asked once pods are reserved, and then says how
// many more fit. A pod of another class then lowers the bound on its node.
type LiveBounder interface {
	Bounder
	LiveBound()
}

// Consumer is a constraint whose pods take things that pods of other classes want too. The
// search adds those up over a domain, as it does resources.
type Consumer interface {
	// Takes returns at least how many of each thing one pod takes.
	Takes() map[string]int
	// Free returns at most how many of a thing are left on a node, for any pod.
	Free(node *NodeInfo, thing string) int
}

// Colocator is a constraint that can tie all the pods that have it to one node.
type Colocator interface{ SameNode() bool }

// Requeuer is a constraint that knows which changes could make it accept a pod that it
// refused. Freed resources and changes to the node in question always count. Without this,
// a refused gang is tried again after every change.
type Requeuer interface{ WaitsFor() []Event }

// Event is a sort of change to the cluster. Each change to an object is an event of its kind
// with no subject, and another whose subject is the object's namespace/name. A [PodWatcher]
// chooses the subjects of its own events. The zero value stands for any change.
type Event struct {
	Kind    pb.Kind
	Subject string
}

// PodClass is the pods of a gang that take the same capacity wherever they go.
type PodClass struct {
	Index int
	// Left counts those that have no node yet.
	Left int
}

// InterPodConstraint is a constraint between the pods of a gang. While some of them have
// no node, its Check fails only if no choice of nodes for them could satisfy it.
type InterPodConstraint interface {
	// Join is called with each class whose pods have the constraint.
	Join(*PodClass)
	// Prepare is called before a search within a scope. It reports whether the pods that
	// are left could satisfy the constraint there.
	Prepare(Scope) bool
}

// Scope yields the nodes of a search that have capacity for some of the given classes,
// each with the sum of those capacities.
type Scope func(classes []*PodClass) iter.Seq2[*NodeInfo, int]

// Balancer is a constraint that wants its pods spread out, so that packing them often fails.
type Balancer interface {
	// Balanced reports whether the constraint would hold on this node even if no more pods came.
	Balanced(node *NodeInfo) bool
}

// BindOrder is a constraint under which kube-scheduler binds some pods only after others.
type BindOrder interface {
	// Waits reports whether a pod with this constraint may have to wait for another.
	Waits() bool
	// SetBound counts a reserved pod as bound, which it is at first, or as not bound.
	SetBound(node *NodeInfo, bound bool)
	// CanBind reports whether the scheduler would bind the pod now. With first set, no other
	// pod can be bound, so the pod may use an exception for the first of its kind.
	CanBind(node *NodeInfo, first bool) bool
}

// NodeRestriction is a constraint that the label index settles: only Nodes pass it. The
// search reads no other node.
type NodeRestriction struct {
	Cause Cause
	Nodes *roaring.Bitmap
	// Key tells restrictions of one reason apart, where the subject of their cause does not.
	Key    string
	PerPod bool
	// Requeuer says what could widen it. It is nil if only changes to nodes can.
	Requeuer Requeuer
}

// Check implements [Constraint].
func (r *NodeRestriction) Check(node *NodeInfo, causes *Causes) bool {
	return r.Nodes.Contains(node.ID) || causes.Add(r.Cause)
}

// Signature implements [Signer].
func (r *NodeRestriction) Signature() Signature {
	return Signature{Key: cmp.Or(r.Key, r.Cause.Subject), Detail: r.Cause.Reason.Text, PerPod: r.PerPod}
}

// WaitsFor implements [Requeuer].
func (r *NodeRestriction) WaitsFor() []Event {
	if r.Requeuer == nil {
		return nil
	}
	return r.Requeuer.WaitsFor()
}
