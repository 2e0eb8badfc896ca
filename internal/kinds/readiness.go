package kinds

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var readinessKinds = []*Kind{{
	pb.Kind_KIND_NODE_READINESS_RULE,
	schema.GroupVersionKind{Group: "readiness.node.x-k8s.io", Version: "v1alpha1", Kind: "NodeReadinessRule"},
	"nodereadinessrules", clusterWide, custom, read(readinessRule),
}}

func readinessRule(r *nrr.Rule, f *pb.Fact) {
	f.Body = &pb.Fact_NodeReadinessRule{NodeReadinessRule: &pb.NodeReadinessRule{
		Spec: &pb.ReadinessRuleSpec{
			AnyOf:         r.Spec.ConditionPolicy == nrr.AnyOf,
			BootstrapOnly: r.Spec.EnforcementMode == nrr.BootstrapOnly,
			NodeSelector:  labelSelector(r.Spec.NodeSelector),
			Taint:         taint(r.Spec.Taint),
			DryRun:        r.Spec.DryRun,
			Conditions: convert(r.Spec.Conditions, func(c nrr.Condition) *pb.ReadinessCondition {
				return &pb.ReadinessCondition{Type: c.Type, RequiredStatus: c.RequiredStatus, DefaultStatus: cmp.Or(c.DefaultStatus, nrr.Unknown)}
			}),
		},
		Status: readinessStatus(r),
	}}
}

func readinessStatus(r *nrr.Rule) *pb.ReadinessRuleStatus {
	status := &pb.ReadinessRuleStatus{
		ObservedGeneration: r.Status.ObservedGeneration,
		AppliedNodes:       slices.Sorted(slices.Values(r.Status.AppliedNodes)),
		FailedNodes: convert(r.Status.FailedNodes, func(f nrr.Failure) *pb.ReadinessFailure {
			return &pb.ReadinessFailure{Node: f.NodeName, Time: timestamp(&f.LastEvaluationTime), Reason: f.Reason, Message: f.Message}
		}),
		NodeEvaluations: convert(r.Status.NodeEvaluations, func(e nrr.Evaluation) *pb.ReadinessEvaluation {
			return &pb.ReadinessEvaluation{
				Node:    e.NodeName,
				Time:    timestamp(&e.LastEvaluationTime),
				Tainted: e.TaintStatus == nrr.Present,
				// The rest of a condition's result repeats the spec, which cannot change.
				CurrentStatuses: convert(r.Spec.Conditions, func(c nrr.Condition) string {
					for _, result := range e.ConditionResults {
						if result.Type == c.Type {
							return result.CurrentStatus
						}
					}
					return nrr.Unknown
				}),
			}
		}),
	}
	slices.SortFunc(status.FailedNodes, func(a, b *pb.ReadinessFailure) int { return cmp.Compare(a.Node, b.Node) })
	slices.SortFunc(status.NodeEvaluations, func(a, b *pb.ReadinessEvaluation) int { return cmp.Compare(a.Node, b.Node) })
	if d := r.Status.DryRunResults; d != nil {
		status.DryRunResults = &pb.ReadinessDryRun{
			AffectedNodes: d.AffectedNodes, TaintsToAdd: d.TaintsToAdd, TaintsToRemove: d.TaintsToRemove,
			RiskyOperations: d.RiskyOperations, Summary: d.Summary,
		}
	}
	return status
}
