package nrr

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// StatusOf spells out a status for the API server.
func StatusOf(spec *pb.ReadinessRuleSpec, status *pb.ReadinessRuleStatus) Status {
	out := Status{ObservedGeneration: status.ObservedGeneration, AppliedNodes: status.AppliedNodes}
	for _, f := range status.FailedNodes {
		out.FailedNodes = append(out.FailedNodes, FailureOf(f))
	}
	for _, e := range status.NodeEvaluations {
		out.NodeEvaluations = append(out.NodeEvaluations, EvaluationOf(spec, e))
	}
	if d := status.DryRunResults; d != nil {
		out.DryRunResults = &DryRun{d.AffectedNodes, d.TaintsToAdd, d.TaintsToRemove, d.RiskyOperations, d.Summary}
	}
	return out
}

// FailureOf spells out an entry of failedNodes.
func FailureOf(f *pb.ReadinessFailure) Failure {
	return Failure{NodeName: f.Node, LastEvaluationTime: metav1.NewTime(f.Time.AsTime()), Reason: f.Reason, Message: f.Message}
}

// EvaluationOf spells out an entry of nodeEvaluations. A condition that e gives no
// status for is Unknown.
func EvaluationOf(spec *pb.ReadinessRuleSpec, e *pb.ReadinessEvaluation) Evaluation {
	out := Evaluation{NodeName: e.Node, TaintStatus: Absent, LastEvaluationTime: metav1.NewTime(e.Time.AsTime())}
	if e.Tainted {
		out.TaintStatus = Present
	}
	for i, c := range spec.GetConditions() {
		result := ConditionResult{Condition{c.Type, c.RequiredStatus, c.DefaultStatus}, Unknown}
		if i < len(e.CurrentStatuses) {
			result.CurrentStatus = e.CurrentStatuses[i]
		}
		out.ConditionResults = append(out.ConditionResults, result)
	}
	return out
}
