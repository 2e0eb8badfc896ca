package dispatch

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

// scan is a search through one view's ready writes. It pauses when the window is full. A later
// pass continues it, unless something may have unblocked a write that it skipped.
type scan struct {
	view  *view.View
	plans []*view.Plan
	// busy and locked are the targets and the named locks of the writes not yet observed.
	busy   sets.Set[fact.Key]
	locked sets.Set[string]
	// wantedBusy is the busy targets for which the scan has skipped another write.
	wantedBusy sets.Set[fact.Key]
	// expiry is when the first attempt's wait ends, or the zero time.
	started, expiry time.Time

	// The scan goes through the plans twice, for foreground and for background writes. It
	// has finished that many lists, and continues the next at from.
	finished int
	from     *plan.StepRef
}

// A new scan reads every attempt. With more than manyAttempts, as when all writes fail, the
// waits that end are therefore taken together: a scan lasts at least scanTimePerAttempt for each.
const (
	manyAttempts       = 100
	scanTimePerAttempt = 50 * time.Microsecond
)

// end returns when waits that have ended call for a new scan, or the zero time.
func (s *scan) end(attempts int) time.Time {
	earliest := s.started.Add(time.Duration(attempts) * scanTimePerAttempt)
	if attempts > manyAttempts && !s.expiry.IsZero() && s.expiry.Before(earliest) {
		return earliest
	}
	return s.expiry
}

// valid reports whether a pass may continue the scan.
func (s *scan) valid(p *pass) bool {
	end := s.end(len(p.writes))
	return s.view == p.view && slices.Equal(s.plans, p.plans) && (end.IsZero() || p.now.Before(end))
}

// sendWrites reports whether it got through all the ready writes.
func (p *pass) sendWrites() bool {
	s := p.scan
	if s == nil || !s.valid(p) {
		s = p.newScan()
		p.scan = s
	}
	p.wakeAt(s.end(len(p.writes)))
	for ; s.finished < 2*len(s.plans); s.finished, s.from = s.finished+1, nil {
		wanted, background := s.plans[s.finished%len(s.plans)], s.finished >= len(s.plans)
		for ref := range wanted.ReadyWrites(background, s.from) {
			if p.full(background) {
				s.from = ref
				return false
			}
			p.offerWrite(wanted, ref)
		}
	}
	return true
}

// newScan ends the waits that are over, and takes the locks of the other attempts.
func (p *pass) newScan() *scan {
	s := &scan{
		view: p.view, plans: p.plans, started: p.now,
		busy: sets.New[fact.Key](), wantedBusy: sets.New[fact.Key](), locked: sets.New[string](),
	}
	for id, a := range p.writes {
		if a.inFlight() {
			s.lock(a)
			continue
		}
		if a.targetChanged(p.view) {
			a.tries, a.superseded, a.until = 0, 0, time.Time{}
		}
		if a.until.After(p.now) {
			s.lock(a)
			s.expiry = plan.Earliest(s.expiry, a.until)
		} else if a.tries == 0 && a.failure == nil || !p.wants(id) {
			delete(p.writes, id)
		}
	}
	return s
}

// targetChanged reports whether a view shows, for the first time, that the target's fact
// differs from what the order observed.
func (a *attempt) targetChanged(v *view.View) bool {
	seen := v.Get(a.step.Target)
	if seen == a.compared {
		return false
	}
	a.compared = seen
	return !fact.Same(seen, a.Intent.Observed)
}

// lock leaves the target of a failed write free for its other parts. Its named locks
// stay, since a write that timed out may have happened.
func (s *scan) lock(a *attempt) {
	if !a.failed() {
		s.busy.Insert(a.step.Target)
	}
	s.locked.Insert(a.Locks...)
}

// report takes in a write's outcome. It returns false if that may unblock a write that
// the scan has skipped.
func (s *scan) report(a *attempt) bool {
	s.expiry = plan.Earliest(s.expiry, a.until)
	if s.view.Get(a.step.Target) != a.compared {
		return false
	}
	if a.failed() {
		s.busy.Delete(a.step.Target)
		return !s.wantedBusy.Has(a.step.Target)
	}
	return true
}

func (p *pass) offerWrite(wanted *view.Plan, ref *plan.StepRef) {
	a, step := p.writes[ref.ID], ref.Step()
	if a != nil && (a.inFlight() || a.until.After(p.now)) {
		return
	}
	if p.scan.busy.Has(ref.ID.Target) {
		p.scan.wantedBusy.Insert(ref.ID.Target)
		return
	}
	if p.scan.locked.HasAny(step.Locks...) || p.view.WaitsFor(wanted, step) != "" {
		return
	}
	if a == nil {
		a = &attempt{}
		p.writes[ref.ID] = a
	}
	p.send(a, ref)
	p.scan.lock(a)
}
