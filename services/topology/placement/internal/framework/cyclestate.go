package framework

import (
	"context"
	"fmt"
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// CycleState is what the filters know of one question.
type CycleState struct {
	// Context ends the question. Only a filter with long work needs to look at it.
	Context  context.Context
	Snapshot *Snapshot
	// Pods is those that need a node. The snapshot holds none of them.
	Pods []*workload.Pod
	// Specs is the specs of Pods, with repeats between neighbours left out.
	Specs []*pb.PodSpec
	// Claims are those that will be created with the pods. Each stands in for the claim
	// of its name if that does not exist.
	Claims []*pb.Fact
	// Strict is set if the pods will be pinned. They must then bind as pinned, and start.
	// Otherwise the question is only what kube-scheduler would allow.
	Strict bool
	// Repeated is set if the pods will be placed again and again, to count their copies.
	Repeated bool

	NotEvaluated, Warnings []string
	// Err is set by a filter that cannot take the pods, as when they pass one of its limits. It may
	// be set as late as a Check.
	Err error
	// GaveUp is set by a filter that has refused a node without being sure.
	GaveUp bool
	// Work counts what filters have done beyond a look at each node, in units of one such look.
	Work int

	shared   []any
	matching map[string][]*PodInfo
}

// AnySpec reports whether one of the pods has a spec that passes a test.
func (c *CycleState) AnySpec(test func(*pb.PodSpec) bool) bool {
	return slices.ContainsFunc(c.Specs, test)
}

// Skip names a rule that bears on the pods and is not evaluated.
func (c *CycleState) Skip(format string, args ...any) { addRemark(&c.NotEvaluated, format, args) }

// Warn adds a warning to the answer.
func (c *CycleState) Warn(format string, args ...any) { addRemark(&c.Warnings, format, args) }

func addRemark(list *[]string, format string, args []any) {
	const maxRemarks = 20
	if len(*list) == maxRemarks {
		return
	}
	if line := fmt.Sprintf(format, args...); !slices.Contains(*list, line) {
		*list = append(*list, line)
	}
}

// Shared returns the question's one value of type T, which it creates on first use. It
// lets several filters share work.
func Shared[T any](c *CycleState, create func(*CycleState) *T) *T {
	for _, value := range c.shared {
		if found, ok := value.(*T); ok {
			return found
		}
	}
	value := create(c)
	c.shared = append(c.shared, value)
	return value
}
