package gangs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
)

// The pauses grow with the work that was done, which bounds the share of a CPU that each takes.
const (
	// A cycle is followed by a pause about as long as itself.
	minCyclePause     = 50 * time.Millisecond
	maxCyclePause     = 250 * time.Millisecond
	cyclePausePerWork = 30 * time.Nanosecond
	// Without a writer no offer is recorded, and every cycle makes them all again.
	maxReofferPause     = 10 * time.Second
	reofferPausePerWork = 300 * time.Nanosecond
	// Explanations that have grown old are renewed with about a thousandth of a CPU.
	renewPausePerWork = 40 * time.Microsecond
)

// minRenewPause is a variable so that tests can leave renewals out.
var minRenewPause = 500 * time.Millisecond

// queue is the result's side of the scheduler. It gathers the input of the next cycle, runs
// the scheduler one step at a time, and takes in the outcomes.
type queue struct {
	members sets.Set[fact.Key]

	// scheduler is nil while no gang is queued. While a step runs, only that step may touch it.
	scheduler *scheduler
	running   chan stepOutput
	// status is as of the last step.
	status schedulerStatus

	// changes and gangs are what the next cycle has to take in. A nil gang has left the queue.
	changes pendingChanges
	gangs   map[fact.Key]*gang
	// changed is true if the state has moved on since the present cycle began.
	changed bool

	nextCycle, nextRenewal time.Time
}

func (q *queue) observe(c model.Change) {
	if q.scheduler != nil {
		q.changes.add(c)
		q.changed = true
	}
}

// put takes in a gang that has been read again, whether or not it is queued.
func (q *queue) put(g *gang) {
	switch {
	case g.queued():
		if q.gangs == nil {
			q.gangs = map[fact.Key]*gang{}
		}
		q.members.Insert(g.key)
		q.gangs[g.key] = g
	case q.members.Has(g.key):
		q.members.Delete(g.key)
		q.gangs[g.key] = nil
	}
}

// schedule takes in a step that has ended, and starts the next. It returns when a step is due
// though nothing has changed, or the zero time.
func (u *update) schedule() time.Time {
	q := &u.result.queue
	if q.running != nil {
		select {
		case output := <-q.running:
			q.running = nil
			u.collect(output)
		default:
			return time.Time{}
		}
	}
	if len(q.members) == 0 {
		if q.scheduler != nil || q.gangs != nil {
			*q, u.result.roster = queue{members: q.members}, Roster{}
		}
		return time.Time{}
	}
	if slices.ContainsFunc(u.result.needs, func(kind pb.Kind) bool { return !u.in.State.Complete(kind) }) {
		return time.Time{}
	}
	for {
		step, due := u.nextStep()
		switch {
		case step == nil:
			return due
		case u.in.Background == nil:
			u.collect(step(context.Background()))
		default:
			running := make(chan stepOutput, 1)
			q.running = running
			u.in.Background(func(ctx context.Context) { running <- step(ctx) })
			return time.Time{}
		}
	}
}

// nextStep returns the most urgent work, or else when there will be some. Attempts come first,
// then the explanations of new refusals, and last the renewal of old ones.
func (u *update) nextStep() (step func(context.Context) stepOutput, due time.Time) {
	q, now := &u.result.queue, u.in.Now
	if q.status.inCycle {
		return q.scheduler.continueCycle, time.Time{}
	}
	overdue := !q.status.overdue.IsZero() && !now.Before(q.status.overdue)
	needsCycle := q.changed || len(q.gangs) > 0 || q.status.active || overdue
	if u.result.simulated {
		if needsCycle {
			return u.beginCycle(true), time.Time{}
		}
		return nil, q.status.overdue
	}
	mayRenew := !now.Before(q.nextRenewal)
	renew := mayRenew && q.status.outdated
	if needsCycle || renew && q.status.reserving {
		if !now.Before(q.nextCycle) {
			return u.beginCycle(mayRenew), time.Time{}
		}
		due = q.nextCycle
	}
	switch {
	case q.status.unexplained:
		return q.scheduler.explainNew, time.Time{}
	case renew && due.IsZero():
		return q.scheduler.renewExplanations, time.Time{}
	case q.status.outdated && due.IsZero():
		return nil, q.nextRenewal
	}
	return nil, cmp.Or(due, q.status.overdue)
}

func (u *update) beginCycle(renew bool) func(context.Context) stepOutput {
	q := &u.result.queue
	if q.scheduler == nil {
		q.scheduler, q.changes = newScheduler(u.result.simulated), pendingChanges{}
	}
	u.retractOffers()
	s, input := q.scheduler, cycleInput{state: u.in.State, tree: u.in.Tree, changes: q.changes.take(), now: u.in.Now, gangs: q.gangs, renew: renew}
	q.gangs, q.changed = map[fact.Key]*gang{}, false
	return func(ctx context.Context) stepOutput { return s.beginCycle(ctx, input) }
}

// collect stores the outcomes of a step. They come from the state in which the cycle began, so
// each offer is checked against the present one.
func (u *update) collect(output stepOutput) {
	r, q := u.result, &u.result.queue
	q.status = output.status
	if output.endedCycle {
		pause := min(minCyclePause+time.Duration(output.cycleWork)*cyclePausePerWork, maxCyclePause)
		q.nextCycle = u.in.Now.Add(pause + min(time.Duration(output.reofferWork)*reofferPausePerWork, maxReofferPause))
	}
	if output.renewalWork > 0 {
		q.nextRenewal = u.in.Now.Add(minRenewPause + time.Duration(output.renewalWork)*renewPausePerWork)
	}
	if !slices.Equal(output.reservations, r.roster.reservations) {
		r.roster = newRoster(output.reservations)
	}

	var current *placement.Snapshot
	for _, o := range output.outcomes {
		if e := r.entry(o.gang.key); e == nil || e.gang != o.gang {
			continue // it has been read again since, and is in the next cycle
		}
		a := o.attempt
		if a != nil && len(a.pins) > 0 && q.changed {
			if current == nil {
				current = r.recheck.current(u.in)
				defer current.Checkpoint()()
				r.AssumeOffers(current)
			}
			if !stillFits(current, o.gang, a) {
				a = nil
			}
		}
		u.store(o.gang, a)
	}
}

// AssumeOffers counts the offers that are waiting to be recorded. Another result must do that
// before it asks for any capacity, as all decisions of one view are recorded together.
func (r *Result) AssumeOffers(snapshot *placement.Snapshot) {
	for key := range r.offering {
		e := r.entry(key)
		assumePins(snapshot, e.gang, e.attempt.pins)
	}
}
