// Package plan is the contract between the topology service and its results.
//
// A result is a function of the current facts and recorded decisions, never of
// the order of events. It does no I/O and reads no clock. It says what it wants
// by setting an [Output] for each subject of its choosing, such as one
// HyperNode, and sets it again whenever a change could alter it.
package plan

import (
	"context"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Result derives one feature's outputs for one cluster, on every replica alike.
type Result interface {
	// Needs lists the kinds that the result reads. Update is called whatever their
	// freshness, but its steps and decisions wait until all are complete.
	Needs() []pb.Kind
	// Update sets again each subject that in.Changes, in.Now or in.Peers could have
	// altered. On the first call every fact is a change. It returns when it must be
	// called again though nothing has changed, or the zero time.
	Update(in *Input, out *Outputs) (wake time.Time)
}

// PeerReader is a [Result] that may depend on other clusters.
type PeerReader interface {
	// ReadsPeers reports whether an Update of this state needs [Input.Peers].
	ReadsPeers(*model.State) bool
}

// ListTimeReader is a [Result] that must know when some kinds were last listed.
type ListTimeReader interface {
	// ListTimeKinds returns the kinds whose freshness record must have the time of the
	// list as its create_time. It always returns the same.
	ListTimeKinds() []pb.Kind
}

// Earliest returns the sooner of two times to wake, of which the zero time is none.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Input is all that a result may read.
type Input struct {
	State *model.State
	// Changes leads from the state of the previous call to this one, in key order.
	Changes []model.Change
	Now     time.Time
	// Tree returns State's domains. It builds them on first use, and returns the
	// same pointer for as long as they do not change.
	Tree func() *domains.Tree
	// Peers is the other clusters, by name. It is filled in, and Update is called
	// when they change, only while a [PeerReader] asks for them.
	Peers []Peer
	// Writable reports whether this replica serves a writer that may write a feature. It may be nil.
	// Only then are that feature's decisions recorded, so a result can skip a long search for one.
	Writable func(pb.Feature) bool
	// Background runs a task on another goroutine, and has Update called again once it
	// has returned. It is for long computations, which would otherwise hold up the other
	// results. It may be called only during Update. The task hands its output to the result
	// by a channel of the result's own, and must not touch the result's Outputs.
	//
	// The task's context ends when the cluster is forgotten or loaded again, or the replica
	// stops, which waits for the task. A panic in it has the cluster loaded again.
	//
	// It is nil where an answer must be complete at once, as for a dump. The result then
	// does that work inside Update.
	Background func(task func(context.Context))
}

// Peer is another cluster as this replica last saw it.
type Peer struct {
	State *model.State
	Tree  func() *domains.Tree
	// Watched is false while no watcher holds the cluster's lease.
	Watched bool
}

// Output is everything that a result has to say about one subject.
type Output struct {
	// Steps lists every write that the subject still needs, later ones included.
	Steps     []Step
	Problems  []*pb.Problem
	Decisions []Decision
}

// Step is an intent with the terms on which it may be sent. Its target and part
// identify it, and must be unique among all steps.
type Step struct {
	// Intent.Observed must be the target's fact in the state that was passed to
	// Update: a step about a fact that has since changed is not sent.
	Intent *pb.Intent
	// WaitsFor names what must be observed first; empty if nothing.
	WaitsFor string
	// Locks keeps the step from being sent while another with one of the same locks
	// has been sent and not yet observed. The target is always a lock.
	Locks []string
	// Risks is the objects that the step deletes or drains, or prepares to. The
	// brake must permit each one first.
	Risks []*pb.Fact
	// Concerns is the objects, besides the target, in whose history the write belongs.
	// Order and repeats do not matter.
	Concerns []fact.Key
	// Cumulative says that the write also answers the changes to its Concerns that come
	// while it waits. Otherwise history lists it under the change that first called for it.
	Cumulative bool
	// Background steps, such as status and events, yield to all others.
	Background bool
}

// Decision asks for a record to be stored or removed. All of a cluster's pending
// decisions commit together, and only if no other decision has been recorded in
// the clusters concerned since the states that Update saw. They then come back
// as changes, and the result must stop asking.
type Decision struct {
	// Cluster is a peer's name, or empty for the result's own cluster.
	Cluster string
	Delta   *pb.Delta
	// ReadOnly lets the decision be recorded while Isoline may not write the
	// feature. Others are recorded only by the replica that serves such a writer.
	ReadOnly bool
}

// Report adds a problem, which `isoline status` shows. Object may be nil.
func (o *Output) Report(reason string, object *pb.Key, format string, args ...any) {
	o.Problems = append(o.Problems, &pb.Problem{Reason: reason, Object: object, Message: fmt.Sprintf(format, args...)})
}

// Warn reports a problem with an existing object, and also emits it there once as
// a Warning Event.
func (o *Output) Warn(reason string, object *pb.Fact, format string, args ...any) {
	o.Report(reason, object.Key, format, args...)
	o.Announce(object, &pb.Event{Warning: true, Reason: reason, Action: "Check", Note: fmt.Sprintf(format, args...)})
}

// Announce emits an event on an existing object once, however long it stays in the output.
func (o *Output) Announce(object *pb.Fact, event *pb.Event) {
	o.Steps = append(o.Steps, Step{
		Background: true,
		Intent: &pb.Intent{
			Target:   object.Key,
			Part:     fmt.Sprintf("event-%x", xxhash.Sum64String(object.Uid+event.Reason+event.Note)),
			Summary:  "emit event " + event.Reason,
			Observed: object,
			Events:   []*pb.Event{event},
		},
	})
}

// ID returns the step's target and part.
func (s Step) ID() StepID { return StepID{s.Target(), s.Intent.Part} }

// Target returns the key of the object that s writes.
func (s Step) Target() fact.Key { return fact.FromProto(s.Intent.Target) }

// Announces reports whether s only emits events. Such an announcement takes no locks, and
// is sent after all writes that are ready.
func (s Step) Announces() bool { return s.Intent.Action == nil }

func (o *Output) empty() bool { return len(o.Steps)+len(o.Problems)+len(o.Decisions) == 0 }
