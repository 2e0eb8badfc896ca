package readiness

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

const (
	// maxListItems is the schema's limit on each list of a status.
	maxListItems = 5000
	// maxStatusBytes, of JSON, leaves the rest of the rule a third of the 1.5 MiB that etcd allows.
	maxStatusBytes = 1 << 20
)

// row is all that a rule's status needs to know of one node. While a node's row
// stays equal, nothing that happens to it costs the status anything.
type row struct {
	created   int64
	statuses  string // of the rule's conditions, joined by spaces
	matches   bool
	tainted   bool
	annotated bool
	pending   bool
	failure   *pb.Fact

	// For a dry run.
	wouldAdd, wouldRemove, lacksCondition bool
}

// rowOf returns a node's row, and false if the status has nothing to say of it.
func rowOf(state *model.State, node *pb.Fact, v *verdict) (row, bool) {
	r := v.rule
	// In a dry run the rule keeps its taints, and so must keep its record of them.
	if !v.matches && v.write == nil && (r.phase != dryRun || !v.owns() || !v.tainted) {
		return row{}, false
	}
	out := row{
		created: node.CreateTime.GetSeconds(), matches: v.matches, tainted: v.tainted, annotated: v.annotated,
		pending: v.write != nil, failure: v.write.failure(state),
	}
	statuses := make([]string, len(r.spec.Conditions))
	for i, c := range r.spec.Conditions {
		current := conditionOf(node, c.Type)
		statuses[i] = reportedStatus(current)
		out.lacksCondition = out.lacksCondition || r.phase == dryRun && v.matches && current == nil
	}
	if r.phase == dryRun {
		out.wouldAdd = v.want == taintPresent && !v.tainted
		out.wouldRemove = v.want == taintAbsent && v.tainted && !v.required
	} else {
		out.statuses = strings.Join(statuses, " ")
	}
	return out, true
}

// nextStatus returns the status that r should have, or nil if it has it.
//
// An evaluation that is still true is kept as it is, time and all. So is that of a node
// with a write to come: an evaluation says how things stood after acting.
func (r *rule) nextStatus(rows map[string]row, now time.Time) *pb.ReadinessRuleStatus {
	old := r.status()
	next := &pb.ReadinessRuleStatus{ObservedGeneration: r.fact.Generation}
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		row := rows[name]
		_, applied := slices.BinarySearch(old.GetAppliedNodes(), name)
		failure, _ := find(old.GetFailedNodes(), name, (*pb.ReadinessFailure).GetNode)
		evaluation := r.evaluation(name, row.created)

		switch {
		case row.failure != nil:
			applied = false
			if latest := failureOf(name, row.failure); latest.Message != failure.GetMessage() {
				failure = latest
			}
		case !row.pending && r.phase != dryRun:
			applied, failure = true, nil
			if evaluation == nil || evaluation.Tainted != row.tainted || strings.Join(evaluation.CurrentStatuses, " ") != row.statuses {
				evaluation = &pb.ReadinessEvaluation{
					Node: name, Tainted: row.tainted, CurrentStatuses: strings.Fields(row.statuses),
					// Clocks differ, and an evaluation's time must not go back.
					Time: &timestamppb.Timestamp{Seconds: max(now.Unix(), row.created, evaluation.GetTime().GetSeconds())},
				}
			}
		}

		if applied && row.matches {
			next.AppliedNodes = append(next.AppliedNodes, name)
		}
		if failure != nil {
			next.FailedNodes = append(next.FailedNodes, failure)
		}
		if evaluation != nil {
			next.NodeEvaluations = append(next.NodeEvaluations, evaluation)
		}
	}
	if r.phase == dryRun {
		next.DryRunResults = dryRunOf(rows)
	}

	// A status that is right stays, even if it is longer than one of ours may be.
	if proto.Equal(next, old) {
		return nil
	}
	if r.truncate(next, rows); proto.Equal(next, old) {
		return nil
	}
	return next
}

func failureOf(node string, record *pb.Fact) *pb.ReadinessFailure {
	f := record.GetFailure()
	return &pb.ReadinessFailure{
		Node:    node,
		Time:    &timestamppb.Timestamp{Seconds: record.CreateTime.GetSeconds()},
		Reason:  "EvaluationError",
		Message: clip(fmt.Sprintf("%s: %s", f.GetSummary(), f.GetError())),
	}
}

func dryRunOf(rows map[string]row) *pb.ReadinessDryRun {
	d := &pb.ReadinessDryRun{}
	for _, row := range rows {
		d.AffectedNodes += one(row.matches)
		d.TaintsToAdd += one(row.wouldAdd)
		d.TaintsToRemove += one(row.wouldRemove)
		d.RiskyOperations += one(row.lacksCondition)
	}
	var parts []string
	say := func(format string, n uint32) {
		if n > 0 {
			parts = append(parts, fmt.Sprintf(format, n))
		}
	}
	say("would add %d taints", d.TaintsToAdd)
	say("would remove %d taints", d.TaintsToRemove)
	say("%d nodes have missing conditions", d.RiskyOperations)
	d.Summary = cmp.Or(strings.Join(parts, ", "), "No changes needed")
	return d
}

// one returns 1 for true, to count with.
func one(counts bool) uint32 {
	if counts {
		return 1
	}
	return 0
}

// truncate drops the list items that do not fit. It keeps, in this order: evaluations
// that are the only record that the rule owns a taint, failures, evaluations of
// other tainted nodes, appliedNodes, and the remaining evaluations.
func (r *rule) truncate(status *pb.ReadinessRuleStatus, rows map[string]row) {
	// The longest that an evaluation can be without its name. Going by that keeps
	// nodes from entering and leaving the list whenever a condition flips.
	evaluationBytes := jsonBytes(nrr.EvaluationOf(r.spec, &pb.ReadinessEvaluation{Tainted: true}))
	remaining := maxStatusBytes - 1024 // the fixed fields
	take := func(listed, bytes int) bool {
		if listed == maxListItems || bytes >= remaining {
			return false
		}
		remaining -= bytes + len(",")
		return true
	}

	var evaluations []*pb.ReadinessEvaluation
	evaluated := func(tainted, soleRecord bool) {
		for _, e := range status.NodeEvaluations {
			sole := e.Tainted && !rows[e.Node].annotated
			if e.Tainted == tainted && sole == soleRecord && take(len(evaluations), evaluationBytes+len(e.Node)) {
				evaluations = append(evaluations, e)
			}
		}
	}
	evaluated(true, true)
	status.FailedNodes = prefix(status.FailedNodes, func(i int, f *pb.ReadinessFailure) bool {
		return take(i, jsonBytes(nrr.FailureOf(f)))
	})
	evaluated(true, false)
	status.AppliedNodes = prefix(status.AppliedNodes, func(i int, name string) bool { return take(i, len(name)+len(`""`)) })
	evaluated(false, false)

	slices.SortFunc(evaluations, func(a, b *pb.ReadinessEvaluation) int { return strings.Compare(a.Node, b.Node) })
	status.NodeEvaluations = evaluations
}

// prefix returns a list up to the first item that does not fit.
func prefix[T any](list []T, fits func(int, T) bool) []T {
	for i, item := range list {
		if !fits(i, item) {
			return list[:i]
		}
	}
	return list
}

func jsonBytes[T nrr.Evaluation | nrr.Failure](evaluation T) int {
	text, _ := json.Marshal(evaluation) // strings and times always encode
	return len(text)
}
