// Package dispatch decides which of a view's steps to send to a writer, and when.
//
// There is no queue: each pass reads the latest view, so an intent that is no longer
// wanted is never sent. The dispatcher remembers only what it has sent, to leave a
// target alone until the write is observed and to back off from one that fails. It does
// no I/O and reads no clock.
//
// A pass does not look at subjects that need no write, at writes whose WaitsFor is set,
// or at announcements that were made or are not yet due for a retry.
package dispatch

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

// The first wait after each outcome. It doubles with each try. For a write it ends
// when the target's fact changes.
var firstWait = map[pb.OutcomeResult]time.Duration{
	pb.OutcomeResult_OUTCOME_RESULT_APPLIED:    5 * time.Second,
	pb.OutcomeResult_OUTCOME_RESULT_SUPERSEDED: time.Second,
	pb.OutcomeResult_OUTCOME_RESULT_FAILED:     250 * time.Millisecond,
}

const (
	// maxObservationWait caps the wait for a write to be observed, and maxBackoff that after a failure.
	maxObservationWait = 5 * time.Minute
	maxBackoff         = 15 * time.Second
)

// A write that is superseded more than maxSuperseded times, though its target's fact
// stays the same, is recorded as failing with neverMatches.
const maxSuperseded = 3

var neverMatches = &pb.Outcome{
	Result: pb.OutcomeResult_OUTCOME_RESULT_FAILED, Reason: "Conflict",
	Error: "the writer keeps finding the object other than the watcher reports it; are they of different releases, or does a proxy answer 404?",
}

// Order is a step that has been handed out.
type Order struct {
	ID uint64
	plan.Step
	Cause, Latest plan.Cause
}

// attempt is what is known of a step that was sent.
type attempt struct {
	Order
	step  plan.StepID
	tries int
	// superseded counts such outcomes in a row while the target's fact has stayed the same.
	superseded int
	// result is unset while the order is in flight.
	result pb.OutcomeResult
	// until is when the step may be sent again.
	until time.Time
	// compared is the target's fact as last compared with what the order observed. Comparing
	// is costly, and there is a pass for every view.
	compared *pb.Fact
	// failure is the record last made of this step's failing, which a view may not show yet.
	failure *pb.Fact
	// announcer is nil for a write.
	announcer *announcer
}

func (a *attempt) inFlight() bool { return a.result == pb.OutcomeResult_OUTCOME_RESULT_UNSPECIFIED }
func (a *attempt) failed() bool   { return a.result == pb.OutcomeResult_OUTCOME_RESULT_FAILED }
func (a *attempt) yields() bool   { return a.Background || a.Announces() }

// Dispatcher serves one writer session. It is for one goroutine.
type Dispatcher struct {
	features []pb.Feature
	window   int

	// writes has the attempts at writes. Those at announcements are in announcers, by feature.
	writes     map[plan.StepID]*attempt
	announcers map[pb.Feature]*announcer
	inFlight   map[uint64]*attempt // by order
	// backgroundInFlight counts the orders in flight that are background writes or announcements.
	backgroundInFlight int
	lastID             uint64

	// scan is the search for writes that the next pass may continue, or nil.
	scan *scan
	// swept is the view whose failure records were last checked, and nextSweep the
	// earliest time for another check.
	swept     *view.View
	nextSweep time.Time
}

// New returns a dispatcher that keeps at most window orders in flight, of these features.
func New(features []pb.Feature, window int) *Dispatcher {
	d := &Dispatcher{
		features: features, window: window,
		writes: map[plan.StepID]*attempt{}, announcers: map[pb.Feature]*announcer{}, inFlight: map[uint64]*attempt{},
	}
	for _, feature := range features {
		d.announcers[feature] = newAnnouncer()
	}
	return d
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
	*Dispatcher
	view *view.View
	now  time.Time
	// plans is the plans of the dispatcher's features that are not halted.
	plans  []*view.Plan
	result Pass
}

// Next looks for steps that may be sent: foreground writes, then background writes,
// then announcements.
func (d *Dispatcher) Next(v *view.View, now time.Time) Pass {
	if len(d.inFlight) >= d.window {
		return Pass{}
	}
	p := &pass{Dispatcher: d, view: v, now: now}
	for _, feature := range d.features {
		if wanted := v.Plan(feature); wanted != nil && v.Halted(wanted, now) == "" {
			p.plans = append(p.plans, wanted)
		}
	}
	if p.sendWrites() && p.sendAnnouncements() {
		p.sweepFailures()
	}
	return p.result
}

// full reports whether no more orders of a priority may be sent. Background steps leave
// half of the window to the writes that may come next.
func (d *Dispatcher) full(background bool) bool {
	return len(d.inFlight) >= d.window || background && d.backgroundInFlight >= (d.window+1)/2
}

func (p *pass) send(a *attempt, ref *plan.StepRef) {
	p.lastID++
	a.Order = Order{ID: p.lastID, Step: ref.Step(), Cause: ref.Owner.Cause, Latest: ref.Owner.Latest}
	a.step, a.result, a.until, a.compared = ref.ID, pb.OutcomeResult_OUTCOME_RESULT_UNSPECIFIED, time.Time{}, a.Intent.Observed
	p.inFlight[a.ID] = a
	if a.yields() {
		p.backgroundInFlight++
	}
	p.result.Orders = append(p.result.Orders, a.Order)
}

func (p *pass) wakeAt(t time.Time) { p.result.Wake = plan.Earliest(p.result.Wake, t) }

// With more than manyFailures records, they are checked at most once in sweepInterval.
const (
	manyFailures  = 100
	sweepInterval = time.Second
)

// sweepFailures removes the failure records of steps that are no longer wanted. Those of a
// halted plan stay, as its steps may rest on facts that are out of date.
func (p *pass) sweepFailures() {
	count := p.view.Count(pb.Kind_KIND_FAILURE)
	if count == 0 || p.swept == p.view {
		p.swept = p.view
		return
	}
	if count > manyFailures && p.now.Before(p.nextSweep) {
		p.wakeAt(p.nextSweep)
		return
	}
	p.swept, p.nextSweep = p.view, p.now.Add(sweepInterval)

	halted := map[pb.Feature]bool{}
	for i := range p.view.Plans {
		halted[p.view.Plans[i].Feature] = p.view.Halted(&p.view.Plans[i], p.now) != ""
	}
	for record := range p.view.All(pb.Kind_KIND_FAILURE) {
		f := record.GetFailure()
		id := plan.StepID{Target: fact.FromProto(f.GetTarget()), Part: f.GetPart()}
		if halted[f.GetFeature()] || p.wants(id) {
			continue
		}
		p.result.Records = append(p.result.Records, fact.Remove(fact.KeyOf(record)))
		a := p.writes[id]
		if announcer := p.announcers[f.GetFeature()]; a == nil && announcer != nil {
			a = announcer.attempts[id]
		}
		if a != nil {
			a.failure = nil
		}
	}
}

// wants reports whether a plan that is not halted has a step.
func (p *pass) wants(id plan.StepID) bool {
	for _, wanted := range p.plans {
		if wanted.Find(id) != nil {
			return true
		}
	}
	return false
}

// maxSummaryBytes bounds a recorded summary, which may quote an object's text.
const maxSummaryBytes = 4 << 10

// Receipt is what to record about an outcome.
type Receipt struct {
	Order
	// Notable is false for an outcome that only repeats an earlier one, and need not be logged.
	Notable bool
	// Record stores or removes the step's failure; it may be nil.
	Record *pb.Delta
	// Key and Summary are the intent's target and summary, cut to what can be stored.
	Key     *pb.Key
	Summary string
}

// Report takes in the outcome of an order. It returns false if no such order is in flight.
func (d *Dispatcher) Report(v *view.View, orderID uint64, outcome *pb.Outcome, now time.Time) (Receipt, bool) {
	a, wait := d.inFlight[orderID], firstWait[outcome.Result]
	if a == nil || wait == 0 {
		return Receipt{}, false
	}
	delete(d.inFlight, orderID)
	if a.yields() {
		d.backgroundInFlight--
	}
	if outcome.Result != pb.OutcomeResult_OUTCOME_RESULT_SUPERSEDED || a.Announces() {
		a.superseded = 0
	} else if a.superseded++; a.superseded > maxSuperseded {
		outcome = neverMatches
	}
	a.result = outcome.Result
	limit := maxObservationWait
	if a.failed() {
		limit = maxBackoff
	}
	a.until = now.Add(min(wait<<min(a.tries, 10), limit))
	a.tries++

	if a.announcer != nil {
		a.announcer.report(a)
	} else if d.scan != nil && !d.scan.report(a) {
		d.scan = nil
	}
	return a.receipt(v, outcome, now), true
}

func (a *attempt) receipt(v *view.View, outcome *pb.Outcome, now time.Time) Receipt {
	intent, key := a.Intent, fact.FailureKey(a.step.Target, a.step.Part)
	known := a.failure
	if known == nil {
		known = v.Get(key)
	}
	r := Receipt{Order: a.Order, Key: a.step.Target.Storable().Proto(), Summary: fact.Clip(intent.Summary, maxSummaryBytes)}
	if !a.failed() {
		a.failure = nil
		r.Notable = !a.Announces() || outcome.Result == pb.OutcomeResult_OUTCOME_RESULT_APPLIED
		if known != nil {
			r.Record = fact.Remove(key)
		}
		return r
	}

	failure := &pb.Failure{Feature: intent.Feature, Target: intent.Target, Part: intent.Part, Summary: r.Summary, Reason: outcome.Reason, Error: outcome.Error}
	r.Notable = !proto.Equal(failure, known.GetFailure())
	if r.Notable {
		a.failure = &pb.Fact{Key: key.Proto(), CreateTime: timestamppb.New(now), Body: &pb.Fact_Failure{Failure: failure}}
		if known != nil {
			a.failure.CreateTime = known.CreateTime
		}
		r.Record = fact.Put(a.failure)
	}
	return r
}
