package plan

import (
	"iter"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Sheet is where one result stores its outputs.
//
// Deprecated: Use [Outputs].
type Sheet = Outputs

// NewSheet returns empty outputs for a feature.
//
// Deprecated: Use [NewOutputs].
func NewSheet(feature pb.Feature) *Outputs { return NewOutputs(feature) }

// File replaces a subject's output.
//
// Deprecated: Use [Outputs.Set].
func (o *Outputs) File(subject string, out Output) { o.Set(subject, out) }

// Page is a result's outputs at one moment.
//
// Deprecated: Use [Snapshot].
type Page = Snapshot

// Page returns the outputs as they are now.
//
// Deprecated: Use [Outputs.Snapshot].
func (o *Outputs) Page() Snapshot { return o.Snapshot() }

// Entry is one subject's output, with its causes.
//
// Deprecated: Use [SubjectOutput].
type Entry = SubjectOutput

// Entries yields the outputs by subject.
//
// Deprecated: Use [Snapshot.Subjects].
func (s Snapshot) Entries() iter.Seq[*SubjectOutput] { return s.Subjects() }
