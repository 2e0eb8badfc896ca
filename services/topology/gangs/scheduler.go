package gangs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/forecast"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// stepWork is the work after which a step ends, and its outcomes are published. It is a
// variable so that tests can pause a cycle anywhere.
var stepWork = 200_000

// renewalWork is the work after which a renewal of explanations ends.
const renewalWork = 20_000

// scheduler finds nodes for the queued gangs. It works in scheduling cycles. A cycle sees one
// state throughout, and goes down the queue once, so its outcome does not depend on where it
// pauses. Each gang sees the offers to those before it as held.
//
// A cycle attempts only the active gangs: those that are new or changed, and the refused ones
// that a change could help.
type scheduler struct {
	snapshot *placement.Snapshot
	refused  *refusedGangs
	future   future
	ends     forecast.Ends
	// simulated leaves out the explanations that no choice of nodes depends on.
	simulated bool

	byKey map[fact.Key]*queuedGang
	// These are in the order of the queue. Starving has the refused gangs that gather
	// capacity, unless no reservation is known to help them.
	all, active, starving, unexplained *btree.BTreeG[*queuedGang]
	// again is the gangs that every cycle attempts: those whose offer may not get recorded,
	// and those whose own reservation hides capacity from the snapshot.
	again        []*queuedGang
	reservations []*nodeReservation
	// lowestPriority is that of the queue, or 0 if that is lower.
	lowestPriority int32

	// cursor is the last gang that the present cycle has come to.
	cursor  *queuedGang
	inCycle bool
	// cycleStart is the work that had been done when it began; see [stepOutput] for reofferWork.
	cycleStart, reofferWork int
	renewing                bool

	// epoch rises with anything that may alter an explanation. A round of renewals begins in
	// roundEpoch and has come as far as renewed. The last whole round began in renewedEpoch.
	epoch, roundEpoch, renewedEpoch int
	renewed                         *queuedGang

	output stepOutput
}

// queuedGang is a gang with what the scheduler knows of it.
type queuedGang struct {
	*gang
	// last is its latest attempt, or nil if that was a refusal that is not explained yet.
	last *attempt
	// explainedIn is the epoch of its explanation.
	explainedIn int
	// published is what the result was last given.
	published *attempt
	// forecast is set while it has nodes reserved.
	forecast *forecast.Gang
	// signature gives [signatureOf] the gang.
	signature func() string
}

// cycleInput is what has happened since the last cycle began.
type cycleInput struct {
	state   *model.State
	tree    func() *domains.Tree
	changes []model.Change
	now     time.Time
	// gangs has those that were read again; nil for one that has left the queue.
	gangs map[fact.Key]*gang
	// renew asks for the reserved nodes to be chosen afresh, and for some explanations to be renewed.
	renew bool
}

// stepOutput is what one step has to tell the result.
type stepOutput struct {
	outcomes     []outcome
	reservations []*nodeReservation
	status       schedulerStatus
	endedCycle   bool
	// cycleWork is that of a cycle that has ended, and reofferWork the part of it that went to
	// offers that were not recorded. RenewalWork is that of a renewal.
	cycleWork, reofferWork, renewalWork int
}

// outcome is a gang's new attempt. That is nil if the earlier one no longer holds.
type outcome struct {
	gang    *gang
	attempt *attempt
}

// schedulerStatus says what is left to do.
type schedulerStatus struct {
	inCycle bool
	// active is set if gangs wait for the next cycle, and unexplained if refusals wait for their explanation.
	active, unexplained bool
	// outdated is set if explanations or reserved nodes date from an earlier state.
	outdated, reserving bool
	// overdue is when an estimated start may rest on a pod that has outstayed its limit, or the zero time.
	overdue time.Time
}

func newScheduler(simulated bool) *scheduler {
	s := &scheduler{
		simulated: simulated, byKey: map[fact.Key]*queuedGang{},
		all: inQueueOrder(), active: inQueueOrder(), starving: inQueueOrder(), unexplained: inQueueOrder(),
	}
	s.future = future{keptFrom: s.keptFrom, starving: s.starving}
	return s
}

func inQueueOrder() *btree.BTreeG[*queuedGang] {
	return btree.NewBTreeGOptions(func(a, b *queuedGang) bool { return compareInQueue(a.gang, b.gang) < 0 }, btree.Options{NoLocks: true})
}

func (s *scheduler) work() int { return s.snapshot.Work() + s.future.work() }

// beginCycle moves on to a new state, and takes the first step in it.
func (s *scheduler) beginCycle(ctx context.Context, in cycleInput) stepOutput {
	reset := slices.ContainsFunc(in.changes, forecast.NeedsReset)
	if s.snapshot == nil {
		s.snapshot = placement.NewSnapshot(in.state, placement.SnapshotOptions{Tree: in.tree})
		s.refused = newRefusedGangs(s.snapshot, s.keptFrom, s.active)
	} else {
		s.cycleStart = s.work()
		reset = reset || s.snapshot.Tree() != in.tree()
		s.refused.wake(s.snapshot.Update(in.state, in.tree, in.changes))
	}
	s.snapshot.Now = in.now
	s.ends.Update(in.state, in.changes)
	for _, g := range s.again {
		s.active.Set(g)
	}
	s.future.update(in)
	if len(in.changes)+len(in.gangs) > 0 {
		s.epoch++
	}
	s.reofferWork = 0
	s.again, s.cursor, s.inCycle, s.renewing = nil, nil, true, in.renew
	for key, g := range in.gangs {
		s.replace(key, g)
	}
	s.trackLowestPriority()
	for _, r := range s.reservations {
		g := s.byKey[r.gang.key]
		if in.renew {
			g.explainedIn = -1
		}
		if reset {
			g.forecast.Reset()
		} else if in.renew && !s.simulated {
			g.forecast.Recheck()
		}
	}
	return s.continueCycle(ctx)
}

// replace forgets all about a gang, and queues its new version if there is one.
func (s *scheduler) replace(key fact.Key, next *gang) {
	if old := s.byKey[key]; old != nil {
		s.reserve(old, nil)
		s.refused.remove(old)
		s.future.forget(old)
		for _, list := range []*btree.BTreeG[*queuedGang]{s.all, s.active, s.starving, s.unexplained} {
			list.Delete(old)
		}
		delete(s.byKey, key)
	}
	if next != nil {
		g := &queuedGang{gang: next, signature: sync.OnceValue(func() string { return signatureOf(next) })}
		s.byKey[key] = g
		s.all.Set(g)
		s.active.Set(g)
	}
}

// after returns the first gang of a list behind another, or nil. A nil gang is the head of the queue.
func after(list *btree.BTreeG[*queuedGang], g *queuedGang) (next *queuedGang) {
	if g == nil {
		next, _ = list.Min()
		return next
	}
	list.Ascend(g, func(other *queuedGang) bool {
		if compareInQueue(other.gang, g.gang) > 0 {
			next = other
		}
		return next == nil
	})
	return next
}

// continueCycle goes down the queue from the cursor, for one step.
func (s *scheduler) continueCycle(ctx context.Context) stepOutput {
	for limit := s.work() + stepWork; s.inCycle && s.work() < limit && ctx.Err() == nil; {
		active, starving := after(s.active, s.cursor), after(s.starving, s.cursor)
		if starving != nil && len(ahead(s.reservations, starving.gang)) == maxNodeReservations {
			starving = nil
		}
		switch {
		case active != nil && (starving == nil || compareInQueue(active.gang, starving.gang) <= 0):
			s.cursor = active
			s.scheduleOne(ctx, active)
		case starving != nil:
			s.cursor = starving
			s.reserveFor(ctx, starving)
		default:
			s.endCycle(ctx)
		}
	}
	return s.endStep()
}

func (s *scheduler) endCycle(ctx context.Context) {
	s.inCycle, s.output.endedCycle, s.output.cycleWork = false, true, s.work()-s.cycleStart
	s.output.reofferWork = s.reofferWork
	if s.renewing && !s.simulated {
		s.output.renewalWork = min(s.output.cycleWork, stepWork)
		s.renewSome(ctx)
	}
}

func (s *scheduler) endStep() stepOutput {
	output := s.output
	s.output = stepOutput{}
	output.reservations = s.reservations
	output.status = schedulerStatus{
		inCycle: s.inCycle, active: s.active.Len() > 0, unexplained: s.unexplained.Len() > 0,
		outdated: s.renewedEpoch < s.epoch, reserving: len(s.reservations) > 0,
	}
	for _, r := range s.reservations {
		output.status.overdue = plan.Earliest(output.status.overdue, s.byKey[r.gang.key].forecast.Expires())
	}
	return output
}

// scheduleOne attempts one gang.
func (s *scheduler) scheduleOne(ctx context.Context, g *queuedGang) {
	s.active.Delete(g)
	s.unexplained.Delete(g)
	s.starving.Delete(g)
	s.refused.remove(g)
	// A repair can be offered some nodes and refused others, and is explained with its offer.
	before := s.work()
	a, refusals := evaluate(ctx, s.snapshot, g.gang, s.reservations, g.Started)
	if g.last != nil && len(g.last.pins) > 0 {
		s.reofferWork += s.work() - before
	}
	assumePins(s.snapshot, g.gang, a.pins)
	switch {
	case len(a.pins) > 0 || a.repeat || len(g.holdsToTakeOver(s.snapshot.State())) > 0:
		s.again = append(s.again, g)
	case a.refused:
		s.refused.add(g, refusals...)
	case a.invalidReason != "":
		s.refused.AddUndecided(g)
	}

	switch {
	case !a.refused || g.Started || s.simulated:
		g.last, g.explainedIn = a, s.epoch
	case g.last == nil || !g.last.refused:
		g.last = nil
		s.unexplained.Set(g)
	}
	if !a.refused || len(a.pins) > 0 || !s.gathers(g) {
		s.future.forget(g)
		s.reserve(g, nil)
	} else if !s.future.hopeless(g) {
		s.starving.Set(g)
		if len(ahead(s.reservations, g.gang)) < maxNodeReservations {
			g.explainedIn = -1
			s.reserveFor(ctx, g)
		}
	}
	s.publish(g)
}

// publish tells the result of a gang's attempt, unless it says the same as before.
func (s *scheduler) publish(g *queuedGang) {
	a, old := g.last, g.published
	if a != nil && a.refused {
		noted := *a
		noted.message += reservationNote(s.reservations, g.gang)
		a = &noted
	}
	same := a == nil && old == nil || a != nil && old != nil && len(a.pins)+len(old.pins) == 0 &&
		a.message == old.message && a.invalidReason == old.invalidReason &&
		slices.EqualFunc(a.shortfalls, old.shortfalls, func(x, y *pb.Shortfall) bool { return proto.Equal(x, y) })
	if !same {
		g.published, s.output.outcomes = a, append(s.output.outcomes, outcome{g.gang, a})
	}
}

// explain works out why a gang is refused. It reports whether the gang still is.
func (s *scheduler) explain(ctx context.Context, g *queuedGang) bool {
	s.unexplained.Delete(g)
	a, _ := evaluate(ctx, s.snapshot, g.gang, s.reservations, true)
	if len(a.pins) > 0 { // the offer to a later gang has met its affinity
		s.active.Set(g)
		return false
	}
	g.last, g.explainedIn = a, s.epoch
	return a.refused
}

// explainNew explains the refusals that have no explanation yet, for one step.
func (s *scheduler) explainNew(ctx context.Context) stepOutput {
	for limit := s.work() + stepWork; s.unexplained.Len() > 0 && s.work() < limit && ctx.Err() == nil; {
		g, _ := s.unexplained.Min()
		s.explain(ctx, g)
		s.publish(g)
	}
	return s.endStep()
}

// renewExplanations renews a few explanations, outside a cycle.
func (s *scheduler) renewExplanations(ctx context.Context) stepOutput {
	s.renewSome(ctx)
	return s.endStep()
}

// renewSome goes round the queue from where it last stopped.
func (s *scheduler) renewSome(ctx context.Context) {
	if s.renewed == nil {
		s.roundEpoch = s.epoch
	}
	start, skipped := s.work(), 0
	for s.work()-start+skipped < renewalWork && ctx.Err() == nil {
		s.renewed = after(s.all, s.renewed)
		g := s.renewed
		if g == nil {
			s.renewedEpoch = s.roundEpoch
			break
		}
		if g.last != nil && g.last.refused && len(g.last.pins) == 0 && g.explainedIn < s.epoch {
			s.explain(ctx, g)
			s.publish(g)
		}
		skipped++
	}
	s.output.renewalWork += s.work() - start + skipped + 1
}
