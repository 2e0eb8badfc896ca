package view

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/isoline-project/isoline/services/topology/plan"
)

// maxCauseRevisions bounds how far back the cause of a chain of tasks reaches. In a busy
// cluster the chain may never end, and history reads all the changes in that range.
const maxCauseRevisions = 1000

// tasks tracks one result's background tasks, so that the outputs which come from a
// task go back to the changes that led to it.
type tasks struct {
	// started is the tasks whose return no derivation has seen yet, oldest first.
	started []*task
	// missed is the latest derivation with changes since the last task started, or zero.
	missed plan.Cause
}

type task struct {
	cause    plan.Cause
	returned atomic.Bool
}

// ReturnedTasks returns, for each background task that has returned since the last
// derivation, the traceparent of the derivation that led to it. Untraced ones are left out.
func (d *Deriver) ReturnedTasks() (traceparents []string) {
	for _, r := range d.results {
		for _, t := range r.tasks.started {
			if t.returned.Load() && t.cause.Traceparent != "" {
				traceparents = append(traceparents, t.cause.Traceparent)
			}
		}
	}
	return traceparents
}

// begin is called before each Update with the derivation's own cause. It returns the cause
// of that Update's outputs, and the result's [plan.Input.Background].
func (ts *tasks) begin(own plan.Cause, background func(func(context.Context))) (plan.Cause, func(func(context.Context))) {
	if background == nil {
		return own, nil
	}
	cause := own
	if len(ts.started) == 0 {
		ts.missed = plan.Cause{}
	} else {
		// A result may read a task's output just before the task returns, so a running one counts too.
		cause = ts.started[0].extend(own)
		if hasChanges(own) {
			ts.missed = own
		}
		ts.started = slices.DeleteFunc(ts.started, func(t *task) bool { return t.returned.Load() })
	}
	return cause, func(run func(context.Context)) {
		t := &task{cause: cause}
		if missed := ts.missed; missed.Revision > 0 { // this is the first task to see those changes
			t.cause = plan.Cause{Revision: missed.Revision, First: min(cause.First, missed.First), Traceparent: missed.Traceparent}
			t.cause.First = max(t.cause.First, missed.First-min(missed.First, maxCauseRevisions))
		}
		ts.started, ts.missed = append(ts.started, t), plan.Cause{}
		background(func(ctx context.Context) {
			run(ctx)
			t.returned.Store(true)
		})
	}
}

// extend returns a derivation's cause, extended back to the task's.
func (t *task) extend(own plan.Cause) plan.Cause {
	if !hasChanges(t.cause) {
		return own
	}
	cause := plan.Cause{Revision: own.Revision, First: t.cause.First, Traceparent: own.Traceparent}
	if !hasChanges(own) {
		cause.Revision = t.cause.Revision
	} else if t.returned.Load() && t.cause.Traceparent != "" {
		cause.Traceparent = t.cause.Traceparent
	}
	return cause
}

func hasChanges(c plan.Cause) bool { return c.First <= c.Revision }
