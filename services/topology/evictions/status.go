package evictions

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// List describes the recorded plans: the running ones first, and then the newest. With an id, it gives only that
// plan, with its moves. Outputs is the result's, and waitsFor says what keeps one of its steps from being sent.
func (c Cluster) List(id string, outputs plan.Snapshot, waitsFor func(plan.Step) string) (all []*pb.PlanStatus) {
	bySubject := map[string]*plan.SubjectOutput{}
	for output := range outputs.Subjects() {
		bySubject[output.Subject] = output
	}
	for f := range c.State.All(pb.Kind_KIND_APPLIED_PLAN) {
		if id != "" && f.GetAppliedPlan().GetId() != id {
			continue
		}
		if p := readPlan(c.State, fact.KeyOf(f)); p != nil {
			status := p.status(c.State.Cluster, id != "")
			if p.running() {
				status.Message = c.messageOf(p, bySubject[p.key.String()], waitsFor)
			}
			all = append(all, status)
		}
	}
	slices.SortStableFunc(all, func(a, b *pb.PlanStatus) int {
		ended := func(s *pb.PlanStatus) pb.PlanState { return min(s.State, pb.PlanState_PLAN_STATE_DONE) }
		return cmp.Or(cmp.Compare(ended(a), ended(b)), b.CreateTime.AsTime().Compare(a.CreateTime.AsTime()))
	})
	return all
}

func (p *appliedPlan) status(cluster string, withMoves bool) *pb.PlanStatus {
	s := &pb.PlanStatus{
		Cluster: cluster, Id: p.Id, Cause: p.Cause, Purpose: p.Purpose, State: p.progress.State, Message: p.progress.Message,
		CreateTime: timestamppb.New(p.created), EndTime: p.progress.EndTime,
	}
	for _, m := range p.moves {
		var evicted uint32
		if m.begun || p.running() && m.Stage == p.stage {
			evicted = uint32(m.evicted)
		}
		s.Pods, s.Evicted = s.Pods+uint32(len(m.Pods)), s.Evicted+evicted
		if withMoves {
			s.Moves = append(s.Moves, &pb.MoveStatus{
				Namespace: m.Namespace, Kind: m.Kind, Name: m.Name, Stage: m.Stage + 1,
				Pods: uint32(len(m.Pods)), Evicted: evicted, ToNodes: m.ToNodes, Gated: m.Gated, Done: m.done,
			})
		}
	}
	return s
}

// messageOf says what a running plan waits for. Its output may be nil.
func (c Cluster) messageOf(p *appliedPlan, output *plan.SubjectOutput, waitsFor func(plan.Step) string) string {
	var why string
	if output != nil && len(output.Problems) > 0 {
		_, blocker, _ := strings.Cut(output.Problems[0].Message, blockedSeparator)
		return "blocked: " + blocker
	}
	if output != nil && len(output.Steps) > 0 && len(livePods(p.current()))+len(c.uncordoned(p)) > 0 {
		why = waitsFor(output.Steps[0])
	}
	return "waits for " + cmp.Or(why, c.awaited(p))
}
