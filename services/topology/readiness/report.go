package readiness

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Report answers questions about readiness at one revision of a cluster.
type Report struct {
	state *model.State
	rules *ruleSet
}

// NewReport reads the rules of a state.
func NewReport(state *model.State) *Report { return &Report{state, newRuleSet(state)} }

// Rules sums up each rule, by name.
func (p *Report) Rules() []*pb.ReadinessRuleSummary {
	failing := p.failingNodes()
	var all []*pb.ReadinessRuleSummary
	for _, r := range p.rules.all {
		sum := &pb.ReadinessRuleSummary{
			Cluster: p.state.Cluster, Name: r.name, Spec: r.spec, Deleting: r.fact.DeleteTime != nil, FailingNodes: failing[r],
		}
		for node := range p.state.Nodes(p.state.Select(r.selector)) {
			v := r.evaluate(node.Fact)
			sum.MatchingNodes++
			sum.WaitingNodes += one(v.want == taintPresent)
			if v.tainted {
				sum.HeldNodes++
				sum.HeldGpus += p.state.NodeUsage(node).Gpus
			}
		}
		for _, f := range r.problems {
			sum.Problems = append(sum.Problems, &pb.Problem{
				Feature: pb.Feature_FEATURE_READINESS, Reason: f.reason, Object: r.fact.Key, Message: f.message,
			})
		}
		all = append(all, sum)
	}
	return all
}

func (p *Report) failingNodes() map[*rule]uint32 {
	nodes := map[*model.Node]bool{}
	for record := range p.state.All(pb.Kind_KIND_FAILURE) {
		if target := record.GetFailure().GetTarget(); target.GetKind() == pb.Kind_KIND_NODE {
			nodes[p.state.Node(target.Name)] = true
		}
	}
	delete(nodes, nil)
	counts := map[*rule]uint32{}
	for node := range nodes {
		for _, v := range p.rules.plan(node.Fact).verdicts {
			counts[v.rule] += one(v.write.failure(p.state) != nil)
		}
	}
	return counts
}

// Node reports on one node. It is settled if it carries no readiness taint, waits
// for no rule and is due no write.
func (p *Report) Node(node *pb.Fact) (report *pb.NodeReadiness, settled bool) {
	report = &pb.NodeReadiness{Cluster: p.state.Cluster, Name: node.Key.Name}
	for _, taint := range node.GetNode().GetTaints() {
		if strings.HasPrefix(taint.Key, nrr.TaintPrefix) {
			report.Taints = append(report.Taints, taint)
		}
	}
	settled = len(report.Taints) == 0
	for _, v := range p.rules.plan(node).verdicts {
		applies := v.matches && v.rule.phase != deleting
		if applies || v.write != nil || v.owns() {
			report.Rules = append(report.Rules, p.explain(node, v, applies))
			settled = settled && v.write == nil && v.want != taintPresent
		}
	}
	slices.SortStableFunc(report.Rules, func(a, b *pb.ReadinessVerdict) int { return cmp.Compare(a.Rule, b.Rule) })
	return report, settled
}

func (p *Report) explain(node *pb.Fact, v verdict, applies bool) *pb.ReadinessVerdict {
	r := v.rule
	out := &pb.ReadinessVerdict{
		Rule: r.name, DryRun: r.phase == dryRun, Tainted: v.tainted,
		Taint: cmp.Or(r.spec.GetTaint(), &pb.Taint{Key: r.taint.key, Effect: r.taint.effect}),
	}
	if v.write != nil {
		out.PendingWrite = v.write.summary()
	}
	if record := v.write.failure(p.state); record != nil {
		out.Failure = failureOf(node.Key.Name, record)
	}
	if !applies {
		out.State = pb.ReadinessState_READINESS_STATE_LEAVING
		return out
	}

	out.Conditions = Conditions(r.spec, node)
	switch {
	case v.completed:
		out.State = pb.ReadinessState_READINESS_STATE_COMPLETED
	case v.satisfied:
		out.State = pb.ReadinessState_READINESS_STATE_SATISFIED
	default:
		out.State = pb.ReadinessState_READINESS_STATE_WAITING
		out.Since = waitingSince(node, r.spec.AnyOf, out.Conditions)
	}
	return out
}

// Conditions checks each of a rule's conditions on a node.
func Conditions(spec *pb.ReadinessRuleSpec, node *pb.Fact) []*pb.ReadinessConditionResult {
	var results []*pb.ReadinessConditionResult
	for _, c := range spec.GetConditions() {
		current := conditionOf(node, c.Type)
		results = append(results, &pb.ReadinessConditionResult{Condition: c, Current: current, Met: meets(current, c)})
	}
	return results
}

// waitingSince returns when the first condition that is now unmet became so, or for
// anyOf the last. It returns nil if nothing tells: a fact does not say when a silent
// condition's heartbeats stopped, and a node read from a file may have no times.
func waitingSince(node *pb.Fact, anyOf bool, results []*pb.ReadinessConditionResult) *timestamppb.Timestamp {
	var times []int64
	for _, c := range results {
		if since := cmp.Or(c.Current.GetTransitionTime(), node.CreateTime); since != nil && !c.Met && !c.Current.GetSilent() {
			times = append(times, since.Seconds)
		}
	}
	switch {
	case len(times) == 0:
		return nil
	case anyOf:
		return &timestamppb.Timestamp{Seconds: slices.Max(times)}
	default:
		return &timestamppb.Timestamp{Seconds: slices.Min(times)}
	}
}
