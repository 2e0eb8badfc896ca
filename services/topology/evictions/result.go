// Package evictions carries out the plans of package disruption: by itself for gangs that preempt
// or restart, and for an operator who applies a defragmentation or a drain.
//
// A plan is recorded together with a hold for each workload that it concerns, before any pod is
// evicted. Its evictions are derived from that record, and checked against each new state. The
// gang queue does the rest: a gang waits until the evicted pods are gone, and takes its hold over.
// docs/evictions.md has the rules.
package evictions

import (
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// Cluster is one state with what is derived from it.
type Cluster struct {
	State *model.State
	Tree  func() *domains.Tree
	Gangs gangs.Roster
	Now   time.Time
}

// Result is the [plan.Result] for evictions.
type Result struct {
	gangs *gangs.Result
	// due has each recorded plan, with when to read it again. With the zero time, that is in every Update.
	due    map[fact.Key]time.Time
	search search
}

// New returns the result for a cluster with no facts. The gangs must be updated before it.
func New(g *gangs.Result) *Result { return &Result{gangs: g, due: map[fact.Key]time.Time{}} }

// Needs implements [plan.Result]. It leaves out PodDisruptionBudgets, so that a watcher which does not
// list them makes no cluster stale. No pod is evicted without them.
func (r *Result) Needs() []pb.Kind { return r.gangs.Needs() }

// Update implements [plan.Result].
func (r *Result) Update(in *plan.Input, out *plan.Outputs) (wake time.Time) {
	for _, change := range in.Changes {
		if kind := change.Key.Kind; kind == pb.Kind_KIND_APPLIED_PLAN || kind == pb.Kind_KIND_PLAN_PROGRESS {
			r.due[planKey(change.Key)] = time.Time{}
		}
	}
	writable := in.Writable != nil && in.Writable(pb.Feature_FEATURE_EVICTIONS)
	if !writable {
		r.search.stop(out)
		if len(r.due) == 0 {
			return time.Time{}
		}
	}

	c := &checker{Cluster: Cluster{in.State, in.Tree, r.gangs.Roster(), in.Now}, assumeOffers: r.gangs.AssumeOffers}
	var ended []*appliedPlan
	for key, due := range r.due {
		if in.Now.Before(due) {
			wake = plan.Earliest(wake, due)
			continue
		}
		switch p := readPlan(in.State, key); {
		case p == nil:
			delete(r.due, key)
			out.Set(key.String(), plan.Output{})
		case p.running():
			c.add(p)
		default:
			ended = append(ended, p)
		}
	}
	for _, p := range c.running {
		output, due := c.carryOut(p)
		out.Set(p.key.String(), output)
		wake = plan.Earliest(wake, due)
	}
	for _, p := range ended {
		output, due := c.retain(p)
		out.Set(p.key.String(), output)
		if wake = plan.Earliest(wake, due); p.settled(in.Now) {
			r.due[p.key] = due
		}
	}
	if writable {
		wake = plan.Earliest(wake, r.search.update(c, in, out, r.gangs.Version()))
	}
	return wake
}
