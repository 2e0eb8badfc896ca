package disruption

import (
	"cmp"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/running"
)

// Refusal says why some pods must not all be evicted now, or returns "".
func Refusal(state *model.State, facts []*pb.Fact) string {
	if !state.Complete(pb.Kind_KIND_POD_DISRUPTION_BUDGET) {
		return "the watcher does not list PodDisruptionBudgets"
	}
	pods := make([]running.Pod, len(facts))
	for i, f := range facts {
		pods[i].Fact = f
	}
	charges, refusal := newBudgets(state).charges(pods)
	if blockers := overdrawn([]*candidate{{charges: charges}}); len(blockers) > 0 {
		refusal = cmp.Or(refusal, blockers[0])
	}
	return cmp.Or(unmovable(pods), refusal).GetMessage()
}
