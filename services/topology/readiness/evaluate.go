package readiness

import (
	"k8s.io/apimachinery/pkg/labels"

	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// taintPreference says whether a rule wants its taint on a node.
type taintPreference uint8

const (
	noPreference taintPreference = iota
	taintPresent
	taintAbsent
)

// verdict is the outcome of one rule on one node. Enforcement, dry runs and reports
// all use it.
type verdict struct {
	rule *rule
	want taintPreference

	matches   bool
	satisfied bool
	completed bool
	tainted   bool
	// A rule owns its taint if the node's annotation says so, or the rule's own
	// status does. The second is the only record that node-readiness-controller
	// keeps, and honouring it means that a takeover need not write to nodes.
	annotated, listed bool

	// write is the write that the rule still needs on the node, or nil.
	write *write
	// required is true if an enforced rule, this one or another, requires the taint.
	required bool
}

func (v *verdict) owns() bool { return v.annotated || v.listed }

func (r *rule) evaluate(node *pb.Fact) verdict {
	v := verdict{
		rule:      r,
		matches:   r.selector.Matches(labels.Set(node.Labels)),
		tainted:   r.taint.on(node),
		annotated: has(node, r.ownerKey),
	}
	v.listed = v.tainted && r.evaluation(node.Key.Name, node.CreateTime.GetSeconds()).GetTainted()
	if v.matches {
		v.satisfied = r.satisfiedBy(node)
		v.completed = r.spec.BootstrapOnly && (has(node, r.completedKey) || has(node, r.oldCompletedKey))
	}

	switch {
	case r.phase == deleting:
		// In a dry run, a matching node's taint may be anyone's.
		if v.owns() || v.matches && !r.spec.DryRun {
			v.want = taintAbsent
		}
	case !v.matches:
		if v.owns() {
			v.want = taintAbsent
		}
	case v.satisfied:
		v.want = taintAbsent
	case !v.completed:
		v.want = taintPresent
	}
	return v
}

func has(node *pb.Fact, annotation string) bool {
	_, ok := node.Annotations[annotation]
	return ok
}

// evaluation returns a node's evaluation in the rule's status, or nil. An evaluation that is
// older than the node is about an earlier node of that name, and is ignored. But if it is older
// than the rule too, both were restored from a backup, and their ages say nothing.
func (r *rule) evaluation(node string, created int64) *pb.ReadinessEvaluation {
	e, _ := find(r.status().GetNodeEvaluations(), node, (*pb.ReadinessEvaluation).GetNode)
	if at := e.GetTime().GetSeconds(); at < created && at >= r.fact.GetCreateTime().GetSeconds() {
		return nil
	}
	return e
}

func (r *rule) satisfiedBy(node *pb.Fact) bool {
	for _, c := range r.spec.Conditions {
		// One met condition settles anyOf, and one unmet condition settles allOf.
		if meets(conditionOf(node, c.Type), c) == r.spec.AnyOf {
			return r.spec.AnyOf
		}
	}
	return !r.spec.AnyOf
}

// conditionOf returns the node's first condition of a type, or nil.
func conditionOf(node *pb.Fact, conditionType string) *pb.NodeCondition {
	for _, c := range node.GetNode().GetConditions() {
		if c.Type == conditionType {
			return c
		}
	}
	return nil
}

func meets(current *pb.NodeCondition, want *pb.ReadinessCondition) bool {
	switch {
	case current == nil:
		return want.DefaultStatus == want.RequiredStatus
	case current.Silent:
		return want.RequiredStatus == nrr.Unknown
	default:
		return current.Status == want.RequiredStatus
	}
}

// reportedStatus returns a condition's status for the rule's status. An agent can put any
// word on a node, and the rule's schema would refuse the whole status for it.
func reportedStatus(current *pb.NodeCondition) string {
	if status := current.GetStatus(); !current.GetSilent() && (status == "True" || status == "False") {
		return status
	}
	return nrr.Unknown
}
