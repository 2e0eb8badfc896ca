package evictions

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// The reasons of the problems that plans have.
const (
	reasonBlocked      = "PlanBlocked"
	reasonRejected     = "PlanRejected"
	reasonFailed       = "PlanFailed"
	reasonLimitReached = "EvictionsUsedUp"
)

// blockedSeparator comes before the cause in the problem of a blocked plan.
const blockedSeparator = ", cannot go on: "

// carryOut returns the writes and decisions that a running plan needs, and when to check it again if nothing changes.
//
// Its decisions need no writer, so a plan ends and frees its capacity even after evictions are switched off.
func (c *checker) carryOut(p *appliedPlan) (out plan.Output, wake time.Time) {
	next, deltas := c.advance(p)
	state, message := c.outcome(p, next)
	var obstacle string
	if state == pb.PlanState_PLAN_STATE_RUNNING {
		obstacle = c.obstacle(p, c.running)
		switch blocker := cmp.Or(obstacle, c.failingWrite(p)); {
		case blocker == "":
			next.BlockedTime = nil
		case next.BlockedTime != nil && !c.Now.Before(next.BlockedTime.AsTime().Add(blockedTimeout)):
			state, message = pb.PlanState_PLAN_STATE_FAILED, blocker
		default:
			next.BlockedTime = cmp.Or(next.BlockedTime, timestamppb.New(c.Now))
			wake = next.BlockedTime.AsTime().Add(blockedTimeout)
			out.Report(reasonBlocked, nil, "plan %s, %s%s%s", p.Id, p.Purpose, blockedSeparator, blocker)
		}
	}

	if state != pb.PlanState_PLAN_STATE_RUNNING {
		deltas = p.end(next, state, message, c.Now)
	} else {
		if !proto.Equal(next, p.progress) {
			deltas = append(deltas, p.putProgress(next))
		}
		out.Steps, wake = c.steps(p, obstacle), plan.Earliest(wake, next.Deadline.AsTime())
		for _, m := range p.current() {
			wake = plan.Earliest(wake, c.stuckAt(m))
		}
		if obstacle == "" {
			c.evicting = append(c.evicting, livePods(p.current())...)
		}
	}
	c.announce(p, &out)
	out.Decisions = withoutWriter(deltas)
	return out, wake
}

func withoutWriter(deltas []*pb.Delta) (decisions []plan.Decision) {
	for _, delta := range deltas {
		decisions = append(decisions, plan.Decision{Delta: delta, ReadOnly: true})
	}
	return decisions
}

// advance returns a plan's progress as the state shows it, and the removals of the holds that it no longer needs.
func (c *checker) advance(p *appliedPlan) (next *pb.PlanProgress, deltas []*pb.Delta) {
	next = p.withBegun()
	extend := func(from time.Time) {
		if deadline := plan.Earliest(from.Add(progressTimeout), p.created.Add(maxDuration)); deadline.After(next.Deadline.AsTime()) {
			next.Deadline = timestamppb.New(deadline)
		}
	}
	for _, m := range p.moves {
		switch {
		case m.done:
		case c.isDone(p, m):
			next.Done = append(next.Done, m.index)
			extend(c.Now)
			if m.hold != nil {
				deltas = append(deltas, fact.Remove(m.holdKey()))
			}
		case m.Stage == p.stage:
			for _, pod := range m.terminating {
				extend(pod.DeleteTime.AsTime()) // the end of its grace period
			}
		}
	}
	return next, deltas
}

// withBegun returns a copy of the progress, in which each move of the present stage that has lost a pod has begun.
func (p *appliedPlan) withBegun() *pb.PlanProgress {
	next := proto.CloneOf(p.progress)
	for _, m := range p.current() {
		if !m.begun && m.evicted > 0 {
			next.Begun = append(next.Begun, m.index)
		}
	}
	return next
}

func (c *checker) isDone(p *appliedPlan, m *move) bool {
	switch {
	case m.isTarget():
		return m.hold == nil
	case len(m.live) > 0:
		return false
	case len(m.ToNodes) == 0:
		return len(m.terminating) == 0
	case !c.stuckAt(m).IsZero():
		return false
	}
	live, bound := countPods(c.State, m)
	endedByItself := m.Stage > p.stage && live == 0
	return endedByItself || bound >= wantedPods(c.State, m)
}

// stuckAt returns when the next of a move's terminating pods counts as stuck, or the zero time if there is no such pod.
func (c *checker) stuckAt(m *move) (at time.Time) {
	for _, pod := range m.terminating {
		if !c.isStuck(pod) {
			at = plan.Earliest(at, gangs.OverdueAt(pod))
		}
	}
	return at
}

// countPods counts a moved workload's live pods, and those of them that are bound.
func countPods(state *model.State, m *move) (live, bound int) {
	pods := state.Lookup(model.PodsByController, m.Uid)
	spansControllers := !slices.Contains(m.ControllerUids, m.Uid)
	if spansControllers { // and those may have been replaced too
		pods = state.InNamespace(pb.Kind_KIND_POD, m.Namespace)
	}
	for pod := range pods {
		if workload.Live(pod) && (!spansControllers || slices.Contains(workload.GroupNames(pod), m.Name)) {
			if live++; pod.GetPod().NodeName != "" {
				bound++
			}
		}
	}
	return live, bound
}

// wantedPods returns how many bound pods a moved workload needs. That is fewer than it had if it has been scaled down or deleted since.
func wantedPods(state *model.State, m *move) int {
	if len(m.Controllers) != 1 || m.ControllerUids[0] != m.Uid || !slices.Contains(workload.SizedOwnerKinds(), m.Controllers[0].Kind) {
		return int(m.Size)
	}
	owner := state.Get(fact.FromProto(m.Controllers[0]))
	if owner.GetUid() != m.Uid || owner.DeleteTime != nil {
		return 0
	}
	return min(int(m.Size), int(owner.GetWorkload().GetReplicas()-owner.GetWorkload().GetSpent()))
}

// outcome says whether a plan has reached its aim or run out of time, and why.
func (c *checker) outcome(p *appliedPlan, next *pb.PlanProgress) (pb.PlanState, string) {
	target, evicting := p.target(), len(livePods(p.moves)) > 0
	switch {
	case target != nil && target.hold == nil && evicting:
		return pb.PlanState_PLAN_STATE_DONE, target.String() + " has been given other nodes"
	case target != nil && target.hold == nil && p.automatic():
		return pb.PlanState_PLAN_STATE_DONE, target.String() + " has been given its nodes"
	case target != nil && p.automatic() && !p.stillWaits(c.Gangs.Find(target.identity())):
		return pb.PlanState_PLAN_STATE_DONE, target.String() + " no longer waits"
	case len(next.Done) == len(p.moves) && len(c.uncordoned(p)) == 0:
		return pb.PlanState_PLAN_STATE_DONE, "every workload runs again"
	case c.Now.Before(next.Deadline.AsTime()):
		return pb.PlanState_PLAN_STATE_RUNNING, ""
	case target != nil && !p.automatic() && len(next.Done) == len(p.moves)-1:
		return pb.PlanState_PLAN_STATE_DONE, fmt.Sprintf("every workload runs again, but %s was not submitted in time, so its capacity is no longer held", target)
	}
	return pb.PlanState_PLAN_STATE_FAILED, "its time ran out while it waited for " + c.awaited(p)
}

// awaited says what a running plan waits for, if nothing blocks it.
func (c Cluster) awaited(p *appliedPlan) string {
	current := p.current()
	if len(current) == 0 || len(c.uncordoned(p)) > 0 {
		return "its nodes to be cordoned"
	}
	for _, m := range current {
		if len(m.live) > 0 {
			return "the eviction of " + m.String()
		}
	}
	for _, m := range current {
		if len(m.terminating) > 0 {
			return "the pods of " + m.String() + " to end"
		}
	}
	if m := current[0]; !m.isTarget() {
		return m.String() + " to run again"
	}
	return current[0].String() + " to take the capacity that is held for it"
}

// end returns the records that end a plan and remove its holds.
func (p *appliedPlan) end(next *pb.PlanProgress, state pb.PlanState, message string, now time.Time) []*pb.Delta {
	next.State, next.Message, next.EndTime, next.BlockedTime = state, message, timestamppb.New(now), nil
	deltas := []*pb.Delta{p.putProgress(next)}
	for _, m := range p.moves {
		if m.hold != nil {
			deltas = append(deltas, fact.Remove(m.holdKey()))
		}
	}
	return deltas
}

func (p *appliedPlan) putProgress(progress *pb.PlanProgress) *pb.Delta {
	return fact.Put(&pb.Fact{Key: progressKey(p.key).Proto(), Body: &pb.Fact_PlanProgress{PlanProgress: progress}})
}

// retain returns what a plan that has ended asks for, and when to read it again. Its record is what keeps
// a gang from evicting twice, so it stays for as long as that gang is in need.
func (c *checker) retain(p *appliedPlan) (out plan.Output, due time.Time) {
	var limit string
	if p.automatic() {
		gang := c.Gangs.Find(p.last().identity())
		if gang != nil && (gang.WantsCapacity() || gang.PartlyBound() || p.stillWaits(gang)) {
			limit = p.limitReached(gang)
		}
	}
	ended := p.progress.EndTime.AsTime()
	switch next := p.withBegun(); {
	case !p.settled(c.Now):
		if len(next.Begun) > len(p.progress.Begun) { // an eviction was in flight
			out.Decisions = withoutWriter([]*pb.Delta{p.putProgress(next)})
		}
		due = ended.Add(settleTime)
	case limit == "" && !c.Now.Before(ended.Add(retention)):
		out.Decisions = withoutWriter([]*pb.Delta{fact.Remove(p.key), fact.Remove(progressKey(p.key))})
		return out, time.Time{}
	default:
		due = c.Now.Truncate(settleTime).Add(settleTime)
		if limit != "" {
			out.Report(reasonLimitReached, nil, "%s cannot run, and after plan %s %s", p.last(), p.Id, limit)
		}
	}
	if p.progress.State == pb.PlanState_PLAN_STATE_FAILED {
		out.Report(reasonFailed, nil, "plan %s, %s, has failed: %s", p.Id, p.Purpose, p.progress.Message)
	}
	c.announce(p, &out)
	return out, due
}
