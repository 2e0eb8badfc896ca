// Package dispatch decides which of a view's steps to send to a writer, and when.
//
// There is no queue: each pass reads the latest view, so an intent that is no longer
// wanted is never sent. The dispatcher remembers only what it has sent, to rest a
// target until the write is observed and to back off from one that fails. It does
// no I/O and reads no clock.
package dispatch

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

// The first wait after each outcome. It doubles while the target's fact stays the
// same, and ends when that changes.
var firstWait = map[pb.OutcomeResult]time.Duration{
	pb.OutcomeResult_OUTCOME_RESULT_APPLIED:    5 * time.Second,
	pb.OutcomeResult_OUTCOME_RESULT_SUPERSEDED: time.Second,
	pb.OutcomeResult_OUTCOME_RESULT_FAILED:     250 * time.Millisecond,
}

const (
	maxRest    = 5 * time.Minute
	maxBackoff = 15 * time.Second
)

// Order is a step that has been handed out.
type Order struct {
	ID uint64
	plan.Step
	Cause, Latest plan.Cause
}

type stepID struct {
	target fact.Key
	part   string
}

type attempt struct {
	Order
	tries int
	// result is unset while the order is out.
	result pb.OutcomeResult
	until  time.Time
	// compared is the target's fact as last compared with what the order observed. Comparing
	// is costly, and there is a pass for every report and every view.
	compared *pb.Fact
	// failure is the record last made of this step's failing, which a view may not show yet.
	failure *pb.Fact
	// pass is the last one in which the step was still wanted.
	pass uint64
}

func (a *attempt) out() bool    { return a.result == pb.OutcomeResult_OUTCOME_RESULT_UNSPECIFIED }
func (a *attempt) failed() bool { return a.result == pb.OutcomeResult_OUTCOME_RESULT_FAILED }

// Dispatcher serves one writer session. It is for one goroutine.
type Dispatcher struct {
	features []pb.Feature
	window   int

	attempts map[stepID]*attempt
	out      map[uint64]*attempt
	lastID   uint64
	pass     uint64
}

// New returns a dispatcher that keeps at most window orders out, of these features.
func New(features []pb.Feature, window int) *Dispatcher {
	return &Dispatcher{features: features, window: window, attempts: map[stepID]*attempt{}, out: map[uint64]*attempt{}}
}

// Pass is what to do now.
type Pass struct {
	Orders []Order
	// Records removes the failures of writes that are no longer wanted.
	Records []*pb.Delta
	// Wake is when to call Next again even without a new view or report, or the zero time.
	Wake time.Time
}

// pass is the working state of one call of Next.
type pass struct {
	Pass
	*Dispatcher
	view *view.View
	now  time.Time

	busy       map[fact.Key]bool
	locked     map[string]bool
	background int
	// failing is the recorded failures that no wanted step has accounted for yet.
	failing map[stepID]*pb.Fact
}

// Next looks for steps that may be sent.
func (d *Dispatcher) Next(v *view.View, now time.Time) Pass {
	if len(d.out) >= d.window {
		return Pass{}
	}
	d.pass++
	p := &pass{Dispatcher: d, view: v, now: now, busy: map[fact.Key]bool{}, locked: map[string]bool{}, failing: map[stepID]*pb.Fact{}}
	for id, a := range d.attempts {
		p.review(id, a)
	}
	for record := range v.All(pb.Kind_KIND_FAILURE) {
		f := record.GetFailure()
		if plan := v.Plan(f.GetFeature()); plan == nil || v.Halted(plan, now) == "" {
			p.failing[stepID{fact.FromProto(f.GetTarget()), f.GetPart()}] = record
		}
	}
	if p.scan(false) && p.scan(true) {
		p.forget()
	}
	return p.Pass
}

// review ends an attempt's wait if it is over, and otherwise takes its locks.
func (p *pass) review(id stepID, a *attempt) {
	if a.out() && a.Background {
		p.background++
	}
	if a.Announces() && !a.failed() {
		return
	}
	if !a.out() {
		if seen := p.view.Get(id.target); seen != a.compared {
			if a.compared = seen; !fact.Same(seen, a.Intent.Observed) {
				a.tries, a.until = 0, time.Time{}
			}
		}
		if a.tries == 0 && a.failure == nil { // In a long backlog no pass gets as far as forget.
			delete(p.attempts, id)
		}
		if !a.until.After(p.now) {
			return
		}
		if p.Wake.IsZero() || a.until.Before(p.Wake) {
			p.Wake = a.until
		}
	}
	p.lock(id, a)
}

// lock leaves the target of a failed step free for its other parts. Its named locks
// stay, since a write that timed out may have happened.
func (p *pass) lock(id stepID, a *attempt) {
	if !a.failed() && !a.Announces() {
		p.busy[id.target] = true
	}
	for _, name := range a.Locks {
		p.locked[name] = true
	}
}

// scan offers the steps of one priority, and reports whether it got through them all.
func (p *pass) scan(background bool) bool {
	for _, feature := range p.features {
		plan := p.view.Plan(feature)
		if plan == nil || p.view.Halted(plan, p.now) != "" {
			continue
		}
		for entry := range plan.Entries() {
			for _, step := range entry.Steps {
				if step.Background != background {
					continue
				}
				// Background steps leave half of the window to those that may come next.
				if len(p.out) >= p.window || background && p.background >= (p.window+1)/2 {
					return false
				}
				p.offer(plan, entry, step)
			}
		}
	}
	return true
}

func (p *pass) offer(plan *view.Plan, entry *plan.Entry, step plan.Step) {
	id := stepID{step.Target(), step.Intent.Part}
	delete(p.failing, id)
	a := p.attempts[id]
	if a != nil {
		a.pass = p.pass
		if a.out() || a.until.After(p.now) || a.Announces() && !a.failed() {
			return
		}
	}
	if p.busy[id.target] && !step.Announces() || slices.ContainsFunc(step.Locks, func(name string) bool { return p.locked[name] }) || p.view.Held(plan, step) != "" {
		return
	}
	if a == nil {
		a = &attempt{pass: p.pass}
		p.attempts[id] = a
	}
	p.lastID++
	a.Order = Order{ID: p.lastID, Step: step, Cause: entry.Cause, Latest: entry.Latest}
	a.result, a.until, a.compared = pb.OutcomeResult_OUTCOME_RESULT_UNSPECIFIED, time.Time{}, step.Intent.Observed
	p.out[a.ID] = a
	p.lock(id, a)
	if step.Background {
		p.background++
	}
	p.Orders = append(p.Orders, a.Order)
}

// forget drops what is known of steps that a whole pass did not meet.
func (p *pass) forget() {
	for id, a := range p.attempts {
		if a.pass != p.pass && !a.out() && !a.until.After(p.now) {
			delete(p.attempts, id)
		}
	}
	for id, record := range p.failing {
		p.Records = append(p.Records, fact.Remove(fact.KeyOf(record)))
		if a := p.attempts[id]; a != nil {
			a.failure = nil
		}
	}
}

// Receipt is what to record about an outcome.
type Receipt struct {
	Order
	// Notable is false for an outcome that only repeats an earlier one, and need not be logged.
	Notable bool
	// Record stores or removes the step's failure; it may be nil.
	Record *pb.Delta
}

// Report takes in the outcome of an order. It returns false if no such order is out.
func (d *Dispatcher) Report(v *view.View, orderID uint64, outcome *pb.Outcome, now time.Time) (Receipt, bool) {
	a, wait := d.out[orderID], firstWait[outcome.Result]
	if a == nil || wait == 0 {
		return Receipt{}, false
	}
	delete(d.out, orderID)
	a.result, wait = outcome.Result, wait<<min(a.tries, 10)
	a.tries++

	intent, key := a.Intent, fact.FailureKey(a.Target(), a.Intent.Part)
	known := a.failure
	if known == nil {
		known = v.Get(key)
	}
	r := Receipt{Order: a.Order, Notable: true}
	if !a.failed() {
		a.until, a.failure = now.Add(min(wait, maxRest)), nil
		if a.Announces() {
			a.until, r.Notable = time.Time{}, outcome.Result == pb.OutcomeResult_OUTCOME_RESULT_APPLIED
		}
		if known != nil {
			r.Record = fact.Remove(key)
		}
		return r, true
	}

	a.until = now.Add(min(wait, maxBackoff))
	failure := &pb.Failure{Feature: intent.Feature, Target: intent.Target, Part: intent.Part, Summary: intent.Summary, Reason: outcome.Reason, Error: outcome.Error}
	if r.Notable = !proto.Equal(failure, known.GetFailure()); r.Notable {
		a.failure = &pb.Fact{Key: key.Proto(), CreateTime: timestamppb.New(now), Body: &pb.Fact_Failure{Failure: failure}}
		if known != nil {
			a.failure.CreateTime = known.CreateTime
		}
		r.Record = fact.Put(a.failure)
	}
	return r, true
}
