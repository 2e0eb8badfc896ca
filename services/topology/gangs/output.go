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
)

const (
	// assemblyGrace is how long a gang may be incomplete before an Event says so.
	assemblyGrace = 30 * time.Second
	// noticeInterval is the least time between two Events of one reason about one gang.
	noticeInterval = time.Minute
)

// entry is a gang with its turn in the queue, as it was filed. It never changes.
type entry struct {
	*gang
	// turn is nil unless the gang is queued and a review has come to it.
	turn *turn
	// notice is the Event that says why the gang waits, and noticed when it was chosen.
	notice  *pb.Event
	noticed time.Time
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
	case e.doubt != "":
		return pb.GangState_GANG_STATE_WAITING, "its pins are being withdrawn: " + e.doubt
	case e.turn != nil:
		return pb.GangState_GANG_STATE_WAITING, e.turn.message
	case e.queued():
		return pb.GangState_GANG_STATE_WAITING, "waits for its turn"
	case e.refusal != "":
		return pb.GangState_GANG_STATE_RELEASING, "a write is failing: " + e.refusal
	}
	bound := e.count((*member).bound)
	state := pb.GangState_GANG_STATE_PLACED
	if bound < len(e.members) {
		state = pb.GangState_GANG_STATE_RELEASING
	}
	return state, fmt.Sprintf("%d of %d pods bound", bound, e.size)
}

// invalid returns what keeps gated members from ever being placed as they are, or "".
func (e *entry) invalid() string {
	if e.turn != nil {
		return e.turn.fault
	}
	if e.has(isGated) {
		return e.fault
	}
	return ""
}

// renotice chooses the entry's notice, given the entry that it replaces. It returns
// when to choose again, or the zero time.
func (e *entry) renotice(old *entry, now time.Time) time.Time {
	var reason, note string
	switch {
	case !e.has(isGated) || e.invalid() != "":
		return time.Time{}
	case e.missing != "":
		if due := e.waitingSince().Add(assemblyGrace); now.Before(due) {
			return due
		}
		reason, note = "GangIncomplete", e.missing
	case e.turn != nil && e.turn.refused:
		reason, note = "GangWaiting", e.turn.message
	case e.turn == nil && e.queued() && old != nil: // until a review says otherwise
		e.notice, e.noticed = old.notice, old.noticed
		return time.Time{}
	default:
		return time.Time{}
	}

	if old != nil && old.notice.GetReason() == reason {
		e.notice, e.noticed = old.notice, old.noticed
		if old.notice.Note == note {
			return time.Time{}
		} else if due := old.noticed.Add(noticeInterval); now.Before(due) {
			return due
		}
	}
	e.notice, e.noticed = &pb.Event{Warning: true, Reason: reason, Action: "Place", Note: note}, now
	return time.Time{}
}

// output returns all that an entry asks for. Its turn's pins are asked to be held
// only if the turn is current.
func (e *entry) output(current bool) (out plan.Output) {
	var offered []*pb.Pin
	if e.turn != nil {
		byName := e.byName()
		for _, pin := range e.turn.pins {
			step := pinStep(byName[pin.Name], pin)
			step.WaitsFor = "a writer with --write gangs to hold the room"
			out.Steps = append(out.Steps, step)
		}
		if current {
			offered = e.turn.pins
		}
	}
	out.Decisions = e.record(offered)
	if len(offered) > 0 && e.turn.takesOver {
		out.Decisions = append(out.Decisions, plan.Decision{Delta: fact.Remove(reservationKeyOf(e.Namespace, e.reservation))})
	}

	for _, m := range e.members {
		switch {
		case m.held() && e.doubt != "":
			write := &pb.GangWrite{Write: &pb.GangWrite_Withdrawals{Withdrawals: m.pin.Withdrawals + 1}}
			out.Steps = append(out.Steps, step(m, partWithdraw, "withdraw the pin to node "+m.node, write))
		case m.held():
			out.Steps = append(out.Steps, pinStep(m, m.pin))
		case m.stranded:
			e.strand(m, &out)
		}
	}

	if fault := e.invalid(); fault != "" {
		out.Warn("GangInvalid", e.first(isGated).Fact, "%s %s: %s", e.Kind, e.Name, fault)
	}
	if e.notice != nil {
		out.Announce(e.first(isGated).Fact, e.notice)
		if len(e.owners) == 1 && e.UID != "" {
			out.Announce(e.owners[0], e.notice)
		}
	}
	return out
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
