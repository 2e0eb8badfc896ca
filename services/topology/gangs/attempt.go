package gangs

import (
	"cmp"
	"context"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxRepairs bounds the parts of one gang that are tried by themselves in one attempt.
const maxRepairs = 64

// attempt is the outcome of looking for nodes for one gang. It does not change once it is stored.
type attempt struct {
	// revision is that of the state that it was made in.
	revision uint64
	// pins is the nodes that the gang is offered. They are not held yet.
	pins []*pb.Pin
	// takesOver is the holds that the pins stand in for.
	takesOver []*pb.Fact
	// repeat is true if only another attempt can tell whether a change has helped the gang.
	repeat bool
	// refused is true if some member is offered no node.
	refused                bool
	message, invalidReason string
	shortfalls             []*pb.Shortfall
}

// compareInQueue orders gangs by priority, and then by their turn. Among those of one priority, a
// gang that needs repair goes first, since its other pods already use capacity.
func compareInQueue(a, b *gang) int {
	switch {
	case a.priority != b.priority:
		return cmp.Compare(b.priority, a.priority)
	case a.repairing && !b.repairing:
		return -1
	case b.repairing && !a.repairing:
		return +1
	}
	return cmp.Or(cmp.Compare(a.turn, b.turn), a.key.Compare(b.key))
}

// evaluate looks for nodes for a gang's unplaced members, and leaves the snapshot as it was.
// It also returns the answers that refused them. The message of a refusal says why only if
// explain is set.
func evaluate(ctx context.Context, snapshot *placement.Snapshot, g *gang, reservations []*nodeReservation, explain bool) (*attempt, []*placement.Placement) {
	undo := snapshot.Checkpoint()
	defer undo()
	// A repair may use reserved nodes, or the gang that they are for might wait for ever on a broken one.
	snapshot.Reserved = nil
	if !g.repairing {
		snapshot.Reserved = reservedNodes(ahead(reservations, g))
	}
	g.forgetOwnCapacity(snapshot)
	a, gang, options := &attempt{revision: snapshot.State().Revision}, g.toPlace(), placement.PlaceOptions{Unexplained: !explain}

	var answer *placement.Placement
	var err error
	a.takesOver = g.holdsToTakeOver(snapshot.State())
	if len(a.takesOver) > 0 {
		hold := a.takesOver[0]
		answer, err = placeOnHold(ctx, snapshot, gang, hold)
		if hold.GetHold().Confines {
			options.Within, options.WhyNotOthers = heldNodes(snapshot.State(), hold), "not among the nodes that its plan moves it to"
		}
	}
	if err == nil && (answer == nil || !answer.Fits()) {
		answer, err = snapshot.Place(ctx, gang, options)
	}
	if err == nil && answer.Report.WaitingPods > 0 && len(g.Predecessors) > 0 && !g.has((*member).held) {
		a.repeat = true
		answer, err = placeAfterPredecessors(ctx, snapshot, g, gang, options)
	}
	switch {
	case err != nil:
		a.invalidReason = err.Error()
	case len(answer.Report.NotEvaluated) > 0 && !g.allowUnevaluated:
		a.invalidReason = cannotCheck(answer.Report.NotEvaluated)
	case answer.Fits():
		a.offer(g, answer)
		a.message = "fits, but its capacity is not held yet: " + answer.Report.Summary
	default:
		refusals := []*placement.Placement{answer}
		if g.Started {
			undo() // only the whole gang takes a reservation over
			g.forgetExpected(snapshot)
			a.takesOver = nil
			refusals = append(a.repair(ctx, snapshot, g, gang, options), answer)
		}
		a.refused, a.message, a.shortfalls = true, refusals[0].Report.Summary, refusals[0].Report.Shortfalls
		return a, refusals
	}
	return a, nil
}

func (a *attempt) offer(g *gang, answer *placement.Placement) {
	byName := g.byName()
	for _, chosen := range answer.Pins {
		pin := byName[chosen.Member.Name].newPin(chosen.Node, chosen.Role, chosen.Member.Rank)
		if pin.Uid == "" {
			pin.PodSet = chosen.Member.PodSet
		}
		a.pins = append(a.pins, pin)
	}
}

func assumePins(snapshot *placement.Snapshot, g *gang, pins []*pb.Pin) {
	if len(pins) == 0 {
		return
	}
	byName := g.byName()
	for _, pin := range pins {
		snapshot.Assume(workload.PodOf(byName[pin.Name].Fact), pin.Node)
	}
}

// repair offers nodes to each part of a started gang that fits by itself. It returns the
// answers for the others.
func (a *attempt) repair(ctx context.Context, snapshot *placement.Snapshot, g *gang, gang *workload.Gang, options placement.PlaceOptions) (refusals []*placement.Placement) {
	broken := parts(gang)
	if len(broken) < 2 || g.Indivisible || g.has(func(m *member) bool { return m.optional }) { // optional ones have been tried singly
		return nil
	}
	offered := map[string]string{}
	for _, p := range broken[:min(len(broken), maxRepairs)] {
		answer, err := snapshot.Place(ctx, gang.Excerpt(func(role *workload.Role, m *workload.Member) bool {
			m.Node = cmp.Or(m.Node, offered[m.Name])
			return m.Node != "" || partOf(role, m) == p
		}), options)
		switch {
		case err != nil: // the whole gang was accepted, so the context has ended
			return refusals
		case answer.Fits():
			a.offer(g, answer)
			for _, pin := range answer.Pins {
				offered[pin.Member.Name] = pin.Node
			}
		default:
			refusals, options.Unexplained = append(refusals, answer), true
		}
	}
	return refusals
}
