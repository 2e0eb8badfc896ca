package hypernodes

import (
	"time"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// Result is a [Publisher] that builds its own tree.
//
// Deprecated: Use [domains.Builder] and [Publisher].
type Result struct{ publisher *Publisher }

// New returns the result for an empty cluster.
//
// Deprecated: Use [domains.NewBuilder] and [NewPublisher].
func New() *Result { return &Result{NewPublisher(domains.NewBuilder())} }

// Needs implements [plan.Result].
func (*Result) Needs() []pb.Kind { return domains.Needs() }

// Levels is [domains.Builder.Levels].
func (r *Result) Levels() *pb.Levels { return r.publisher.domains.Levels() }

// Tree is [domains.Builder.Tree].
func (r *Result) Tree() func() *domains.Tree { return r.publisher.domains.Tree() }

// Update implements [plan.Result]. It does not read in.Tree.
func (r *Result) Update(in *plan.Input, out *plan.Outputs) time.Time {
	r.publisher.domains.Update(in.State, in.Changes)
	return r.publisher.Update(in, out)
}
