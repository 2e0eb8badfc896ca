package evictions

import (
	"context"
	"slices"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// A search is followed by a pause about ten times as long as itself.
const (
	minSearchPause     = 100 * time.Millisecond
	maxSearchPause     = 5 * time.Second
	searchPausePerWork = 300 * time.Nanosecond
	// retryPause is the least time between two searches for one gang.
	retryPause = 2 * time.Second
)

const (
	// draftSubject is the subject that asks for a draft to be recorded.
	draftSubject = "draft"
	// rejectedSubject is the one that reports the plans which cannot start.
	rejectedSubject = "rejected"
)

// search looks for a preemption or a restart in the background, for one gang at a time.
type search struct {
	// running is set while a task is under way. Only that task may touch tried.
	running chan found
	tried   map[fact.Key]attempt
	// draft waits to be recorded.
	draft *Draft

	// searched is what the last task saw. Another starts once that has changed, or else at retry.
	searched version
	retry    time.Time
	// next ends the pause after the last task.
	next time.Time
}

// version tells whether anything has changed that a search reads.
type version struct{ revision, gangs uint64 }

type attempt struct {
	version version
	time    time.Time
	// rejection says why the plan that was found cannot start, or is nil.
	rejection error
}

// found is the outcome of one task.
type found struct {
	draft *Draft
	// rejections has the latest of each gang that still needs a plan.
	rejections []error
	work       int
	// retry is when another gang is due though nothing changes, or the zero time.
	retry time.Time
}

// stop forgets everything. The outcome of a task that is under way is dropped.
func (s *search) stop(out *plan.Outputs) {
	if s.tried != nil {
		out.Set(draftSubject, plan.Output{})
		out.Set(rejectedSubject, plan.Output{})
	}
	*s = search{}
}

// update takes in a task that has ended, and starts the next. It returns when one is due, or the zero time.
func (s *search) update(c *checker, in *plan.Input, out *plan.Outputs, gangsVersion uint64) time.Time {
	if s.running != nil {
		select {
		case f := <-s.running:
			s.running, s.draft, s.retry = nil, f.draft, f.retry
			s.next = in.Now.Add(min(minSearchPause+time.Duration(f.work)*searchPausePerWork, maxSearchPause))
			var report plan.Output
			for _, rejection := range f.rejections {
				report.Report(reasonRejected, nil, "%v", rejection)
			}
			out.Set(rejectedSubject, report)
		default:
			return time.Time{}
		}
	}
	if s.draft != nil {
		// It is checked against each state until it is recorded, and is then refused as a repeat.
		if c.mayRecord(s.draft) {
			var decisions []plan.Decision
			for _, delta := range s.draft.records(in.Now) {
				decisions = append(decisions, plan.Decision{Delta: delta})
			}
			out.Set(draftSubject, plan.Output{Decisions: decisions})
			return time.Time{}
		}
		s.draft = nil
		out.Set(draftSubject, plan.Output{})
	}

	now, due := version{in.State.Revision, gangsVersion}, s.next
	switch {
	case in.Background == nil || now == s.searched && s.retry.IsZero():
		return time.Time{}
	case now == s.searched && s.retry.After(due):
		due = s.retry
	}
	if in.Now.Before(due) {
		return due
	}
	if s.tried == nil {
		s.tried = map[fact.Key]attempt{}
	}
	running, tried := make(chan found, 1), s.tried
	own := &checker{Cluster: c.Cluster, running: c.running, evicting: c.evicting} // the queue's offers are not for another goroutine
	s.running, s.searched = running, now
	in.Background(func(ctx context.Context) { running <- searchOnce(ctx, own, now, tried) })
	return time.Time{}
}

// mayRecord reports whether an automatic draft's gang is still in need, and the draft is still valid.
func (c *checker) mayRecord(d *Draft) bool {
	p := &appliedPlan{AppliedPlan: d.plan}
	gang := c.Gangs.Find((&move{Move: d.plan.Moves[len(d.plan.Moves)-1]}).identity())
	if !p.stillWaits(gang) || d.plan.Cause == pb.EvictionCause_EVICTION_CAUSE_RESTART && !gang.PartlyBound() {
		return false
	}
	earlier, notBefore, allowed := c.mayPlanFor(gang)
	return allowed && notBefore.IsZero() && earlier == d.plan.EarlierPlans && c.validate(d) == nil
}

// mayPlanFor reports whether a gang may get a plan, how many it has had in a row, and any time that must pass first.
func (c Cluster) mayPlanFor(gang *gangs.Info) (earlier uint32, notBefore time.Time, allowed bool) {
	if c.State.Get(gangs.PlannedHoldKey(gang.Identity)) != nil {
		return 0, time.Time{}, false
	}
	switch last := readPlan(c.State, keyFor(gang.Identity)); {
	case last == nil:
		return 0, time.Time{}, true
	case last.running() || last.limitReached(gang) != "":
		return 0, time.Time{}, false
	case !last.settled(c.Now):
		return 0, last.progress.EndTime.AsTime().Add(settleTime), true
	case last.last().Uid != gang.UID: // another gang of the same name
		return 0, time.Time{}, true
	default:
		return last.inARow(), time.Time{}, true
	}
}

// searchOnce plans for the gang that has waited longest for a search. Those that have had none go
// first, in the order of the queue, so gangs that nothing helps delay no other.
func searchOnce(ctx context.Context, c *checker, now version, tried map[fact.Key]attempt) (f found) {
	if !c.State.Complete(pb.Kind_KIND_POD_DISRUPTION_BUDGET) {
		return f
	}
	var (
		due   []*gangs.Info
		needy []fact.Key
	)
	stuck, lowest, listed := c.Gangs.Stuck(), c.Gangs.LowestPriority(), map[fact.Key]bool{}
	for _, gang := range stuck {
		if gang.Priority <= lowest && !gang.MayRestart() {
			continue
		}
		key := keyFor(gang.Identity)
		listed[key] = true
		last, wasTried := tried[key]
		_, notBefore, allowed := c.mayPlanFor(gang)
		if allowed {
			needy = append(needy, key)
		}
		switch again := last.time.Add(retryPause); {
		case !allowed || wasTried && last.version == now:
		case !notBefore.IsZero():
			f.retry = plan.Earliest(f.retry, notBefore)
		case wasTried && c.Now.Before(again):
			f.retry = plan.Earliest(f.retry, again)
		default:
			due = append(due, gang)
		}
	}
	for key := range tried {
		if !listed[key] && c.Now.Sub(tried[key].time) > retention {
			delete(tried, key)
		}
	}
	f.work = 10 * len(stuck)
	if len(due) > 1 {
		f.retry = c.Now
	}
	if len(due) > 0 {
		gang := slices.MinFunc(due, func(a, b *gangs.Info) int {
			return tried[keyFor(a.Identity)].time.Compare(tried[keyFor(b.Identity)].time)
		})
		snapshot := placement.NewSnapshot(c.State, placement.SnapshotOptions{Tree: c.Tree, Reserved: gang.ReservedAhead()})
		draft, rejection := c.draftFor(ctx, snapshot, gang)
		tried[keyFor(gang.Identity)] = attempt{now, c.Now, rejection}
		f.draft, f.work = draft, f.work+snapshot.Work()+10*c.State.Count(pb.Kind_KIND_POD)
	}
	for _, key := range needy {
		if rejection := tried[key].rejection; rejection != nil {
			f.rejections = append(f.rejections, rejection)
		}
	}
	return f
}

// draftFor returns a gang's draft, or nil, and any reason why its plan cannot start in this state. A later state may still
// accept the draft. If only a later state refuses it, there is nothing to report: that change also brings a new search.
func (c *checker) draftFor(ctx context.Context, snapshot *placement.Snapshot, gang *gangs.Info) (*Draft, error) {
	d, err := c.planFor(ctx, snapshot, gang, c.evicting)
	if d == nil {
		return nil, err
	}
	d.plan.EarlierPlans, _, _ = c.mayPlanFor(gang)
	d.assignID(c.State)
	if err := c.validate(d); err != nil {
		return d, cannotStart(d.plan.Purpose, err)
	}
	return d, nil
}
