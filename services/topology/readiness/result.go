// Package readiness enforces NodeReadinessRules: it keeps a rule's taint on the
// nodes that do not satisfy it, and keeps the rule's status true.
//
// A change to a node costs time in proportion to the number of rules. Only a
// rule's status is in proportion to its nodes, and that is built once per batch.
package readiness

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// Kinds is the kinds that readiness is derived from.
var Kinds = []pb.Kind{pb.Kind_KIND_SETTINGS, pb.Kind_KIND_NODE, pb.Kind_KIND_NODE_READINESS_RULE}

// New returns the result for one cluster.
func New() plan.Result {
	return &result{rules: &ruleSet{}, trackers: map[string]*statusTracker{}, skipped: sets.New[string]()}
}

type result struct {
	rules    *ruleSet
	trackers map[string]*statusTracker // by rule name
	// absent is true while the rules' API is not served. No node is written meanwhile, and
	// skipped has the nodes that would be.
	absent  bool
	skipped sets.Set[string]
	// complete is true if all of [Kinds] were completely listed at the last update.
	complete bool
}

// statusTracker is what the result remembers of one rule between updates.
type statusTracker struct {
	rows map[string]row // by node name
	// pending counts the rows with a write to come.
	pending int
	// status is the status to write, as of when it was last built; nil if there is none.
	status *pb.ReadinessRuleStatus
	// ready is true if that status was built at the end of a batch, and may be sent.
	ready bool
	// due is when the open batch ends; zero if none is open.
	due time.Time
	// extended is true if the open batch has already been extended once, to let pending taints go first.
	extended bool

	// These are set and cleared within one update. outdated says that status must be built
	// again at once, as when the rule has changed.
	outdated, rowsChanged bool
}

// manyPending is how many pending writes to nodes make a status wait for one more batch. A large
// status costs the API server as much as hundreds of taints.
const manyPending = 20

// batchTime is how long changes gather before a status is written. It grows with
// the status, since the API server validates and stores all of it each time.
func batchTime(nodes int) time.Duration {
	return time.Second + time.Duration(min(nodes, maxListItems))*2*time.Millisecond
}

func (*result) Needs() []pb.Kind { return Kinds }

func (x *result) Update(in *plan.Input, out *plan.Outputs) (wake time.Time) {
	nodes := map[string]bool{}
	absent := in.State.Absent(pb.Kind_KIND_NODE_READINESS_RULE)
	redefined := absent != x.absent
	x.absent = absent
	for _, change := range in.Changes {
		switch change.Key.Kind {
		case pb.Kind_KIND_NODE:
			nodes[change.Key.Name] = true
		case pb.Kind_KIND_FAILURE:
			for _, record := range []*pb.Fact{change.Old, change.New} {
				if target := record.GetFailure().GetTarget(); target.GetKind() == pb.Kind_KIND_NODE {
					nodes[target.Name] = true
				}
			}
		case pb.Kind_KIND_NODE_READINESS_RULE:
			x.noteRule(change, out)
			if !sameRule(change.Old, change.New) {
				redefined = true
				continue
			}
			x.rules.get(change.Key.Name).fact = change.New
			addOwnershipChanges(nodes, change)
		}
	}
	if redefined {
		x.rules = newRuleSet(in.State)
		for node := range in.State.All(pb.Kind_KIND_NODE) {
			nodes[node.Key.Name] = true
		}
	}

	for name := range nodes {
		x.updateNode(in.State, name, out)
	}
	var api plan.Output
	if len(x.skipped) > 0 {
		api.Report("RulesNotServed", nil, "the readiness taints of %d nodes are left alone while the API server does not serve NodeReadinessRules", len(x.skipped))
	}
	out.Set("api", api)

	complete := !slices.ContainsFunc(Kinds, func(kind pb.Kind) bool { return !in.State.Complete(kind) })
	listEnded := complete && !x.complete
	x.complete = complete
	for _, r := range x.rules.all {
		tracker := x.trackers[r.name]
		// A status that was built during a list may lack nodes. Writing it would erase the
		// record of which taints the rule owns.
		tracker.outdated = tracker.outdated || listEnded
		// A new rule can be in conflict with one that has not changed.
		if tracker.advance(r, in.Now) || redefined {
			out.Set(subject(pb.Kind_KIND_NODE_READINESS_RULE, r.name), tracker.output(r))
		}
		wake = plan.Earliest(wake, tracker.due)
	}
	return wake
}

func subject(kind pb.Kind, name string) string { return fact.Key{Kind: kind, Name: name}.String() }

func (x *result) noteRule(change model.Change, out *plan.Outputs) {
	name := change.Key.Name
	switch {
	case change.New == nil:
		delete(x.trackers, name)
		out.Set(change.Key.String(), plan.Output{})
	case x.trackers[name] == nil:
		x.trackers[name] = &statusTracker{rows: map[string]row{}, outdated: true}
	default:
		x.trackers[name].outdated = true
	}
}

// addOwnershipChanges adds the nodes whose ownership a new status of a rule could change.
func addOwnershipChanges(nodes map[string]bool, change model.Change) {
	before := change.Old.GetNodeReadinessRule().GetStatus().GetNodeEvaluations()
	after := change.New.GetNodeReadinessRule().GetStatus().GetNodeEvaluations()
	for _, lists := range [][2][]*pb.ReadinessEvaluation{{before, after}, {after, before}} {
		for _, e := range lists[0] {
			if !e.Tainted {
				continue
			}
			other, _ := find(lists[1], e.Node, (*pb.ReadinessEvaluation).GetNode)
			if !other.GetTainted() || other.Time.GetSeconds() != e.Time.GetSeconds() {
				nodes[e.Node] = true
			}
		}
	}
}

func (x *result) updateNode(state *model.State, name string, out *plan.Outputs) {
	node := state.Get(fact.Key{Kind: pb.Kind_KIND_NODE, Name: name})
	p := x.rules.plan(node)

	var output plan.Output
	if x.absent && len(p.writes) > 0 {
		x.skipped.Insert(name)
	} else {
		x.skipped.Delete(name)
		for _, w := range p.writes {
			output.Steps = append(output.Steps, w.step())
		}
	}
	if len(p.unreadable) > 0 {
		output.Warn("InvalidAnnotation", node,
			"annotation %s names no rule and no readiness taint, and is ignored", plan.List(p.unreadable))
	}
	out.Set(subject(pb.Kind_KIND_NODE, name), output)

	verdicts := make(map[*rule]*verdict, len(p.verdicts))
	for i := range p.verdicts {
		verdicts[p.verdicts[i].rule] = &p.verdicts[i]
	}
	for _, r := range x.rules.all {
		var next row
		var ok bool
		if v := verdicts[r]; v != nil {
			next, ok = rowOf(state, node, v)
		}
		x.trackers[r.name].setRow(name, next, ok)
	}
}

func (t *statusTracker) setRow(node string, next row, exists bool) {
	old, existed := t.rows[node]
	if old == next && existed == exists {
		return
	}
	t.rowsChanged = true
	t.pending += int(one(next.pending)) - int(one(old.pending))
	if exists {
		t.rows[node] = next
	} else {
		delete(t.rows, node)
	}
}

// advance opens and closes status batches, and reports whether the rule's output
// may have changed.
func (t *statusTracker) advance(r *rule, now time.Time) bool {
	outdated, rowsChanged := t.outdated, t.rowsChanged
	t.outdated, t.rowsChanged = false, false
	if r.phase >= deleting {
		t.status, t.due = nil, time.Time{}
		return outdated || rowsChanged
	}

	t.extended = t.extended && !t.due.IsZero()
	if !t.due.IsZero() && !now.Before(t.due) && t.pending >= manyPending && !t.extended {
		t.due, t.extended = now.Add(batchTime(len(t.rows))), true
	}
	if !t.due.IsZero() && !now.Before(t.due) {
		t.status, t.ready, t.due = r.nextStatus(t.rows, now), true, time.Time{}
		return true
	}
	changed := false
	switch {
	case outdated:
		// Most often the status has just been written, and nothing is left to do.
		if t.status, t.ready = r.nextStatus(t.rows, now), false; t.status == nil {
			t.due = time.Time{}
			return true
		}
		changed = true
	case !rowsChanged:
		return false
	case t.status == nil:
		// Show that a write is coming, without the cost of building it.
		t.status, t.ready = &pb.ReadinessRuleStatus{}, false
		changed = true
	}
	if t.due.IsZero() {
		t.due = now.Add(batchTime(len(t.rows)))
	}
	return changed
}

func (t *statusTracker) output(r *rule) plan.Output {
	var out plan.Output
	for _, f := range r.problems {
		out.Warn(f.reason, r.fact, "%s", f.message)
	}

	finalizer := func(summary string, present bool) plan.Step {
		return plan.Step{Intent: intent(r.fact, "finalizer", summary, &pb.ReadinessWrite{Write: &pb.ReadinessWrite_Finalizer{Finalizer: present}})}
	}
	switch deleted := r.fact.DeleteTime != nil; {
	case deleted && r.finalized():
		step := finalizer("remove the finalizer", false)
		if t.pending > 0 {
			step.WaitsFor = fmt.Sprintf("the clean-up of %d nodes", t.pending)
		}
		out.Steps = append(out.Steps, step)
	case !deleted && !r.finalized() && r.phase != unreadable:
		out.Steps = append(out.Steps, finalizer("add the finalizer", true))
	}

	if t.status != nil {
		step := plan.Step{
			Background: true,
			Intent:     intent(r.fact, "status", "update the status", &pb.ReadinessWrite{Write: &pb.ReadinessWrite_Status{Status: t.status}}),
		}
		switch {
		case !r.finalized():
			step.WaitsFor = "the rule's finalizer"
		case !t.ready:
			step.WaitsFor = "the end of the status batch"
		}
		out.Steps = append(out.Steps, step)
	}
	return out
}
