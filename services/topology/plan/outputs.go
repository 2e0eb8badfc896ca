package plan

import (
	"iter"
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

// Entry is a filed output.
type Entry struct {
	Subject string
	Output
	// Cause is what unsettled the subject. It stays while any write is left, so
	// that all the steps of one change are in one trace. Latest is what last refiled it.
	Cause, Latest Cause
}

// Outputs is where one result files its outputs. It is for one goroutine.
type Outputs struct {
	feature pb.Feature
	cause   Cause
	page    Page
}

// Page is a sheet at one moment; it never changes.
type Page struct {
	all *btree.BTreeG[*Entry]
	// urgent is the few entries with decisions or risks, which are read on every update.
	urgent *btree.BTreeG[*Entry]
}

// NewOutputs returns an empty sheet for a feature.
func NewOutputs(feature pb.Feature) *Outputs {
	tree := func() *btree.BTreeG[*Entry] {
		return btree.NewBTreeGOptions(func(a, b *Entry) bool { return a.Subject < b.Subject }, btree.Options{NoLocks: true})
	}
	return &Outputs{feature: feature, page: Page{all: tree(), urgent: tree()}}
}

// Begin names the cause of the outputs that follow.
func (s *Outputs) Begin(cause Cause) { s.cause = cause }

// Set replaces a subject's output, and takes ownership of it. An empty output
// settles the subject. The sheet fills in the feature of intents and problems.
func (s *Outputs) Set(subject string, out Output) {
	entry := &Entry{Subject: subject, Output: out, Cause: s.cause, Latest: s.cause}
	s.page.urgent.Delete(entry)
	if out.empty() {
		s.page.all.Delete(entry)
		return
	}
	urgent := len(out.Decisions) > 0
	for _, step := range out.Steps {
		stamp(&step.Intent.Feature, s.feature)
		urgent = urgent || len(step.Risks) > 0
	}
	for _, problem := range out.Problems {
		stamp(&problem.Feature, s.feature)
	}
	if old, ok := s.page.all.Set(entry); ok && old.unsettled() {
		entry.Cause = old.Cause
	}
	if urgent {
		s.page.urgent.Set(entry)
	}
}

// stamp writes only if it must: a result may file a message that is already published.
func stamp(field *pb.Feature, feature pb.Feature) {
	if *field != feature {
		*field = feature
	}
}

func (e *Entry) unsettled() bool {
	return len(e.Decisions) > 0 || slices.ContainsFunc(e.Steps, func(s Step) bool { return !s.Announces() })
}

// Page returns what is filed now.
func (s *Outputs) Page() Page { return Page{all: s.page.all.Copy(), urgent: s.page.urgent.Copy()} }

// Entries yields the outputs by subject.
func (p Page) Entries() iter.Seq[*Entry] { return p.all.Scan }

// Steps yields every step by subject.
func (p Page) Steps() iter.Seq[Step] {
	return each(p.all, func(e *Entry) []Step { return e.Steps })
}

// Problems yields every problem by subject.
func (p Page) Problems() iter.Seq[*pb.Problem] {
	return each(p.all, func(e *Entry) []*pb.Problem { return e.Problems })
}

// Decisions yields every decision by subject.
func (p Page) Decisions() iter.Seq[Decision] {
	return each(p.urgent, func(e *Entry) []Decision { return e.Decisions })
}

// Risks yields the risks of every step. An object may come more than once.
func (p Page) Risks() iter.Seq[*pb.Fact] {
	return each(p.urgent, func(e *Entry) (risks []*pb.Fact) {
		for _, step := range e.Steps {
			risks = append(risks, step.Risks...)
		}
		return risks
	})
}

func each[T any](entries *btree.BTreeG[*Entry], items func(*Entry) []T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for entry := range entries.Scan {
			for _, item := range items(entry) {
				if !yield(item) {
					return
				}
			}
		}
	}
}
