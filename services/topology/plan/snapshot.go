package plan

import (
	"cmp"
	"iter"

	"github.com/tidwall/btree"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Snapshot is a result's [Outputs] at one moment. It never changes, and any number
// of goroutines may read it.
type Snapshot struct {
	origin *origin
	// These are ordered by subject. The last three have the subjects with decisions, with
	// read-only decisions, and with risks.
	all, deciding, decidingReadOnly, risky *btree.BTreeG[*SubjectOutput]
	// steps has every step, by id.
	steps *btree.BTreeG[*StepRef]
	// foreground and background have the writes that wait for nothing, by subject.
	foreground, background *btree.BTreeG[*StepRef]
	// announcements is ordered by serial number.
	announcements *btree.BTreeG[*StepRef]
}

// StepID identifies a step.
type StepID struct {
	Target fact.Key
	Part   string
}

func (a StepID) less(b StepID) bool {
	if c := a.Target.Compare(b.Target); c != 0 {
		return c < 0
	}
	return cmp.Less(a.Part, b.Part)
}

// StepRef points to one step of a subject.
type StepRef struct {
	ID    StepID
	Owner *SubjectOutput
	// Serial numbers the announcements of one [Outputs] from 1, in the order in which they
	// appeared. One that is in two successive snapshots has the same number in both.
	// It is zero for a write.
	Serial   uint64
	position int
}

// Step returns the step.
func (r *StepRef) Step() Step { return r.Owner.Steps[r.position] }

// Subjects yields the outputs by subject.
func (s Snapshot) Subjects() iter.Seq[*SubjectOutput] { return s.all.Scan }

// Steps yields every step by subject.
func (s Snapshot) Steps() iter.Seq[Step] {
	return each(s.all, func(e *SubjectOutput) []Step { return e.Steps })
}

// Find returns a step, or nil if it is not wanted.
func (s Snapshot) Find(id StepID) *StepRef {
	ref, _ := s.steps.Get(&StepRef{ID: id})
	return ref
}

// ReadyWrites yields the foreground or the background writes whose WaitsFor is empty, by
// subject. It starts at from, or at the first if that is nil.
func (s Snapshot) ReadyWrites(background bool, from *StepRef) iter.Seq[*StepRef] {
	writes := s.foreground
	if background {
		writes = s.background
	}
	if from == nil {
		return writes.Scan
	}
	return func(yield func(*StepRef) bool) { writes.Ascend(from, yield) }
}

// Announcements yields the announcements after a serial number, in the order of those.
func (s Snapshot) Announcements(after uint64) iter.Seq[*StepRef] {
	return func(yield func(*StepRef) bool) { s.announcements.Ascend(&StepRef{Serial: after + 1}, yield) }
}

// SameOrigin reports whether two snapshots are of one [Outputs]. Only then can their serial
// numbers be compared.
func (s Snapshot) SameOrigin(other Snapshot) bool { return s.origin == other.origin }

// Problems yields every problem by subject.
func (s Snapshot) Problems() iter.Seq[*pb.Problem] {
	return each(s.all, func(e *SubjectOutput) []*pb.Problem { return e.Problems })
}

// Decisions yields every decision by subject.
func (s Snapshot) Decisions() iter.Seq[Decision] {
	return each(s.deciding, func(e *SubjectOutput) []Decision { return e.Decisions })
}

// ReadOnlyDecisions yields the decisions that need no writer, by subject.
func (s Snapshot) ReadOnlyDecisions() iter.Seq[Decision] {
	return each(s.decidingReadOnly, func(e *SubjectOutput) (decisions []Decision) {
		for _, d := range e.Decisions {
			if d.ReadOnly {
				decisions = append(decisions, d)
			}
		}
		return decisions
	})
}

// Risks yields the risks of every step. An object may come more than once.
func (s Snapshot) Risks() iter.Seq[*pb.Fact] {
	return each(s.risky, func(e *SubjectOutput) (risks []*pb.Fact) {
		for _, step := range e.Steps {
			risks = append(risks, step.Risks...)
		}
		return risks
	})
}

// SameRisks reports whether no subject with risks was set or removed between two snapshots.
func (s Snapshot) SameRisks(other Snapshot) bool { return s.risky == other.risky }

func each[T any](subjects *btree.BTreeG[*SubjectOutput], items func(*SubjectOutput) []T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for stored := range subjects.Scan {
			for _, item := range items(stored) {
				if !yield(item) {
					return
				}
			}
		}
	}
}
