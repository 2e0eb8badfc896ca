package plan

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Cause says which changes an output goes back to.
type Cause struct {
	Revision uint64
	// First is the oldest of the revisions that were taken in together with
	// Revision. It is past Revision if no change is known to be the cause.
	First       uint64
	Traceparent string
}

// SubjectOutput is one subject's output, with its causes. It never changes.
type SubjectOutput struct {
	Subject string
	Output
	// Cause is what first gave the subject a write or a decision. It stays while any is
	// left, so that all the steps of one change are in one trace. Latest is the cause
	// of the last Set.
	Cause, Latest Cause
}

// Outputs stores one result's outputs by subject. It indexes them, so that readers
// pay only for the subjects that they can act on. It is for one goroutine.
type Outputs struct {
	feature pb.Feature
	cause   Cause
	origin  *origin

	all, deciding, decidingReadOnly, risky index[*SubjectOutput]
	steps, foreground, background          index[*StepRef]
	announcements                          index[*StepRef]

	lastSerial uint64
	// dropped has the announcements removed since the last snapshot.
	// One that is set again before the next keeps its serial number, under whichever subject.
	dropped *btree.BTreeG[*StepRef]
}

// origin identifies an Outputs by its address, so it must not have size zero.
type origin struct{ _ byte }

// NewOutputs returns empty outputs for a feature.
func NewOutputs(feature pb.Feature) *Outputs {
	bySubject := func(a, b *SubjectOutput) bool { return a.Subject < b.Subject }
	inOrder := func(a, b *StepRef) bool {
		return cmp.Or(cmp.Compare(a.Owner.Subject, b.Owner.Subject), cmp.Compare(a.position, b.position)) < 0
	}
	byID := func(a, b *StepRef) bool { return a.ID.less(b.ID) }
	return &Outputs{
		feature: feature, origin: &origin{},
		all: newIndex(bySubject), deciding: newIndex(bySubject), decidingReadOnly: newIndex(bySubject), risky: newIndex(bySubject),
		steps: newIndex(byID), dropped: newIndex(byID).tree,
		foreground: newIndex(inOrder), background: newIndex(inOrder),
		announcements: newIndex(func(a, b *StepRef) bool { return a.Serial < b.Serial }),
	}
}

// Begin names the cause of the outputs that follow.
func (o *Outputs) Begin(cause Cause) { o.cause = cause }

// Set replaces a subject's output, and takes ownership of it. An empty output
// removes the subject. Set fills in the feature of intents and problems.
func (o *Outputs) Set(subject string, out Output) {
	stored := &SubjectOutput{Subject: subject, Output: out, Cause: o.cause, Latest: o.cause}
	if old, ok := o.all.tree.Get(stored); ok {
		if old.unsettled() {
			stored.Cause = old.Cause
		}
		o.unindex(old)
	}
	if out.empty() {
		o.all.delete(stored)
		return
	}
	for _, step := range out.Steps {
		setFeature(&step.Intent.Feature, o.feature)
	}
	for _, problem := range out.Problems {
		setFeature(&problem.Feature, o.feature)
	}
	o.all.set(stored)
	o.index(stored)
}

func (o *Outputs) index(e *SubjectOutput) {
	if len(e.Decisions) > 0 {
		o.deciding.set(e)
	}
	if slices.ContainsFunc(e.Decisions, func(d Decision) bool { return d.ReadOnly }) {
		o.decidingReadOnly.set(e)
	}
	if slices.ContainsFunc(e.Steps, func(step Step) bool { return len(step.Risks) > 0 }) {
		o.risky.set(e)
	}
	for i, step := range e.Steps {
		ref := &StepRef{ID: step.ID(), Owner: e, position: i}
		// A step that moves between subjects may be set under the new one first.
		if moved, ok := o.steps.set(ref); ok {
			o.unlist(moved)
		}
		if step.Announces() {
			if old, ok := o.dropped.Get(ref); ok {
				ref.Serial = old.Serial
			} else {
				o.lastSerial++
				ref.Serial = o.lastSerial
			}
		}
		if list := o.listOf(step); list != nil {
			list.set(ref)
		}
	}
}

func (o *Outputs) unindex(e *SubjectOutput) {
	o.deciding.delete(e)
	o.decidingReadOnly.delete(e)
	o.risky.delete(e)
	for _, step := range e.Steps {
		if ref, ok := o.steps.tree.Get(&StepRef{ID: step.ID()}); ok && ref.Owner == e {
			o.steps.delete(ref)
			o.unlist(ref)
		}
	}
}

func (o *Outputs) unlist(ref *StepRef) {
	if list := o.listOf(ref.Step()); list != nil {
		list.delete(ref)
	}
	if ref.Serial != 0 {
		o.dropped.Set(ref)
	}
}

// listOf returns the index in which a dispatcher finds a step, or nil for a write that must wait.
func (o *Outputs) listOf(step Step) *index[*StepRef] {
	switch {
	case step.Announces():
		return &o.announcements
	case step.WaitsFor != "":
		return nil
	case step.Background:
		return &o.background
	}
	return &o.foreground
}

// setFeature writes only if it must: a result may set a message that is already published.
func setFeature(field *pb.Feature, feature pb.Feature) {
	if *field != feature {
		*field = feature
	}
}

func (e *SubjectOutput) unsettled() bool {
	return len(e.Decisions) > 0 || slices.ContainsFunc(e.Steps, func(s Step) bool { return !s.Announces() })
}

// Snapshot returns the outputs as they are now. Its cost does not depend on their number.
func (o *Outputs) Snapshot() Snapshot {
	o.dropped.Clear()
	return Snapshot{
		origin: o.origin,
		all:    o.all.snapshot(), deciding: o.deciding.snapshot(), decidingReadOnly: o.decidingReadOnly.snapshot(), risky: o.risky.snapshot(),
		steps: o.steps.snapshot(), foreground: o.foreground.snapshot(), background: o.background.snapshot(),
		announcements: o.announcements.snapshot(),
	}
}

// index is a tree whose snapshot stays the same pointer until the tree changes.
type index[T any] struct {
	tree *btree.BTreeG[T]
	// published is nil if the tree has changed since the last snapshot.
	published *btree.BTreeG[T]
}

func newIndex[T any](less func(a, b T) bool) index[T] {
	return index[T]{tree: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true, Degree: 16})}
}

func (x *index[T]) set(item T) (old T, replaced bool) {
	x.published = nil
	return x.tree.Set(item)
}

func (x *index[T]) delete(item T) {
	if _, ok := x.tree.Delete(item); ok {
		x.published = nil
	}
}

func (x *index[T]) snapshot() *btree.BTreeG[T] {
	if x.published == nil {
		x.published = x.tree.Copy()
	}
	return x.published
}
