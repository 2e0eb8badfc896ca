package gangs

import (
	"fmt"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// The parts under which a pod is written.
const (
	partPin      = "pin"
	partWithdraw = "withdraw"
	partDelete   = "delete"
	// partWithdrawStray is for the gang that a pod has left, as its new one may withdraw a pin too.
	partWithdrawStray = "withdraw-stray"
)

const (
	// assemblyGrace is how long a gang may be incomplete before an Event says so.
	assemblyGrace = 30 * time.Second
	// eventInterval is the least time between two Events of one reason about one gang.
	eventInterval = time.Minute
)

// entry is a gang with the outcome of its last attempt. It never changes.
type entry struct {
	*gang
	// attempt is nil unless the gang is queued and a scheduling cycle has come to it.
	attempt *attempt
	// event is the Event that says why the gang waits, and eventTime when it was chosen.
	event     *pb.Event
	eventTime time.Time
}

// status returns the entry's state, with one line about it.
func (e *entry) status() (pb.GangState, string) {
	switch stranded := e.first(isStranded); {
	case stranded != nil:
		return pb.GangState_GANG_STATE_STRANDED, fmt.Sprintf("the scheduler refuses %d of its pods, such as %s on node %s", e.count(isStranded), stranded.Key.Name, stranded.node)
	case e.invalid() != "":
		return pb.GangState_GANG_STATE_INVALID, e.invalid()
	case e.missing != "" && e.has(isGated):
		return pb.GangState_GANG_STATE_INCOMPLETE, e.missing
	case e.withdrawReason != "":
		return pb.GangState_GANG_STATE_WAITING, "its pins are being withdrawn: " + e.withdrawReason
	case e.awaitsPlan != "" && e.has((*member).unplaced):
		return pb.GangState_GANG_STATE_WAITING, e.awaitsPlan
	case e.attempt != nil && e.Indivisible && e.has((*member).awaitsBinding):
		return pb.GangState_GANG_STATE_WAITING, fmt.Sprintf("kube-scheduler will not bind %d released pods while others of their PodGroup are gated; for those, %s",
			e.count((*member).awaitsBinding), e.attempt.message)
	case e.attempt != nil && e.atMinimum:
		return pb.GangState_GANG_STATE_WAITING, fmt.Sprintf("runs with %d of its %d pods; for the next, %s", e.Size-e.count((*member).unplaced), e.Size, e.attempt.message)
	case e.attempt != nil:
		return pb.GangState_GANG_STATE_WAITING, e.attempt.message
	case e.queued():
		return pb.GangState_GANG_STATE_WAITING, "waits for its turn"
	case e.writeError != "":
		return pb.GangState_GANG_STATE_RELEASING, "a write is failing: " + e.writeError
	}
	bound := e.count((*member).bound)
	if n := e.countHeldExpected(); n > 0 {
		return pb.GangState_GANG_STATE_RELEASING, fmt.Sprintf("%d of %d pods bound; capacity is held for %d that are created %s", bound, e.Size, n, e.nextStage())
	} else if e.stageTimedOut {
		return pb.GangState_GANG_STATE_INCOMPLETE, e.timeoutNote()
	}
	state := pb.GangState_GANG_STATE_PLACED
	if bound < len(e.members) {
		state = pb.GangState_GANG_STATE_RELEASING
	}
	return state, fmt.Sprintf("%d of %d pods bound", bound, e.Size)
}

// invalid returns what keeps gated members from ever being placed as they are, or "".
func (e *entry) invalid() string {
	if e.attempt != nil {
		return e.attempt.invalidReason
	}
	if e.has(isGated) {
		return e.invalidReason
	}
	return ""
}

// chooseEvent chooses the entry's event, given the entry that it replaces. It returns
// when to choose again, or the zero time.
func (e *entry) chooseEvent(old *entry, now time.Time) time.Time {
	var reason, note string
	switch {
	case !e.has(isGated) || e.invalid() != "":
		return time.Time{}
	case e.missing != "":
		if due := e.gatedSince().Add(assemblyGrace); now.Before(due) {
			return due
		}
		reason, note = "GangIncomplete", e.missing
	case e.attempt != nil && e.attempt.refused:
		reason, note = "GangWaiting", e.attempt.message
	case e.attempt == nil && e.queued() && old != nil: // until its next attempt
		e.event, e.eventTime = old.event, old.eventTime
		return time.Time{}
	default:
		return time.Time{}
	}

	if old != nil && old.event.GetReason() == reason {
		e.event, e.eventTime = old.event, old.eventTime
		if old.event.Note == note {
			return time.Time{}
		} else if due := old.eventTime.Add(eventInterval); now.Before(due) {
			return due
		}
	}
	e.event, e.eventTime = &pb.Event{Warning: true, Reason: reason, Action: "Place", Note: note}, now
	return time.Time{}
}

// output returns all that an entry asks for. The offered pins are asked to be held only
// if they were checked against the current state.
func (e *entry) output(current bool) (out plan.Output) {
	var offered []*pb.Pin
	if e.attempt != nil {
		byName := e.byName()
		for _, pin := range e.attempt.pins {
			if pin.Uid == "" {
				continue
			}
			step := pinStep(byName[pin.Name], pin)
			step.WaitsFor = "a writer with --write gangs to hold the capacity"
			out.Steps = append(out.Steps, step)
		}
		if current {
			offered = e.attempt.pins
		}
	}
	out.Decisions = e.record(offered)
	if len(offered) > 0 {
		for _, hold := range e.attempt.takesOver {
			out.Decisions = append(out.Decisions, plan.Decision{Delta: e.takeOver(hold, offered)})
		}
	}
	if e.queueTimeUpdate != nil {
		out.Decisions = append(out.Decisions, plan.Decision{Delta: e.queueTimeUpdate, ReadOnly: true})
	}

	for _, m := range e.members {
		switch {
		case m.held() && e.withdrawReason != "":
			out.Steps = append(out.Steps, withdrawStep(m, partWithdraw))
		case m.held():
			step := pinStep(m, m.pin)
			if e.noNodes {
				step.WaitsFor = "the API server to list a node"
			}
			out.Steps = append(out.Steps, step)
		case m.awaitsBinding() && m.GetPod().SchedulerError:
			out.Warn("PodNotBound", m.Fact, "the pod is pinned to node %s, and the scheduler has failed to bind it; `kubectl describe pod` shows the error", m.node)
		case m.stranded:
			e.strand(m, &out)
		}
	}

	for _, m := range e.strays {
		out.Steps = append(out.Steps, withdrawStep(m, partWithdrawStray))
	}
	e.warn(&out)
	return out
}

// warn adds the entry's problems and Events.
func (e *entry) warn(out *plan.Output) {
	subject := e.unmanaged
	if len(e.members) > 0 {
		subject = e.members[0].Fact
	}
	for _, warning := range e.Warnings {
		out.Warn("GangMisconfigured", subject, "%s %s: %s", e.Kind, e.Name, warning)
	}
	if e.isPartlyBound() {
		out.Report("GangPartlyBound", subject.Key, "%s %s: %s", e.Kind, e.Name, e.partlyBoundNote())
	}
	if e.stageTimedOut {
		out.Warn("GangStageTimedOut", e.members[0].Fact, "%s %s: %s", e.Kind, e.Name, e.timeoutNote())
	}
	if e.OverQuota && e.missing == e.Incomplete && e.has(isGated) {
		out.Warn("GangOverQuota", e.first(isGated).Fact, "%s %s %s", e.Kind, e.Name, e.missing)
	}
	if reason := e.invalid(); reason != "" {
		out.Warn("GangInvalid", e.first(isGated).Fact, "%s %s: %s", e.Kind, e.Name, reason)
	}
	if e.event != nil {
		out.Announce(e.first(isGated).Fact, e.event)
		if len(e.Controllers) == 1 && e.UID != "" {
			out.Announce(e.Controllers[0], e.event)
		}
	}
}

func withdrawStep(m *member, part string) plan.Step {
	write := &pb.GangWrite{Write: &pb.GangWrite_Withdrawals{Withdrawals: m.pin.Withdrawals + 1}}
	return step(m, part, "withdraw the pin to node "+m.node, write)
}

func step(m *member, part, summary string, write *pb.GangWrite) plan.Step {
	return plan.Step{Intent: &pb.Intent{Target: m.Key, Part: part, Summary: summary, Observed: m.Fact, Action: &pb.Intent_Gang{Gang: write}}}
}

func pinStep(m *member, pin *pb.Pin) plan.Step {
	write := &pb.GangWrite{Write: &pb.GangWrite_Pin{Pin: &pb.PinPod{Node: pin.Node, Rank: pin.Rank}}}
	return step(m, partPin, "pin to node "+pin.Node+" and ungate", write)
}

// strand reports a member, and deletes it if that is allowed and it will be made again.
func (e *entry) strand(m *member, out *plan.Output) {
	out.Warn("PodStranded", m.Fact, "the pod is pinned to node %s, which the scheduler refuses; only a new pod can go elsewhere", m.node)
	if !e.deleteStranded || fact.Controller(m.Fact) == nil {
		return
	}
	out.Steps = append(out.Steps, plan.Step{
		Risks: []*pb.Fact{m.Fact},
		Intent: &pb.Intent{
			Target: m.Key, Part: partDelete, Summary: "delete, as it is stranded on node " + m.node, Observed: m.Fact,
			Action: &pb.Intent_Delete{Delete: &pb.Delete{}},
			Events: []*pb.Event{{
				Warning: true, Reason: "StrandedPodDeleted", Action: "Delete",
				Note: "deleted for its owner to recreate, as the scheduler refuses node " + m.node,
			}},
		},
	})
}
