package fleet

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet/schedule"
	"github.com/isoline-project/isoline/services/topology/plan"
)

const (
	specPart, statusPart = "spec", "status"

	scheduledCondition = "Scheduled"
	// quotaExceeded is the reason with which Karmada's webhook refuses a spec, and then the condition's.
	quotaExceeded schedule.Reason = "QuotaExceeded"
	// maxMessage is within what an Event may say.
	maxMessage = 1000
)

// steps returns the writes that give a binding a verdict: at most one to its
// spec, and then at most one to its status.
func (p *pass) steps(a *allotment, verdict schedule.Verdict, waitsFor string) (steps []plan.Step) {
	b := a.binding.GetBinding()
	specFirst := changesSpec(b, verdict)
	if specFirst {
		write := &pb.BindingSpecWrite{Clusters: verdict.Clusters, PlacementJson: b.PlacementJson}
		step := plan.Step{
			Intent:   intent(a.binding, specPart, "set clusters to "+describe(verdict.Clusters), &pb.BindingWrite{Write: &pb.BindingWrite_Spec{Spec: write}}),
			WaitsFor: waitsFor,
		}
		if len(verdict.Clusters) == 0 && len(b.Clusters) > 0 {
			step.Intent.Summary = "withdraw from " + describe(b.Clusters)
			step.Risks = []*pb.Fact{a.binding}
		}
		steps, waitsFor = append(steps, step), "the spec to be written"

		if refusal := p.state.Failure(fact.KeyOf(a.binding), specPart).GetFailure(); refusal != nil {
			verdict = schedule.Verdict{Reason: schedule.SchedulerError, Message: "the placement was refused: " + refusal.Error}
			if schedule.Reason(refusal.Reason) == quotaExceeded {
				verdict.Reason = quotaExceeded
			}
			waitsFor, specFirst = "", false
		}
	}

	status, notable := p.status(a, verdict)
	if proto.Equal(status, b.Status) && (!specFirst || verdict.Reason != schedule.Success) {
		return steps
	}
	report := intent(a.binding, statusPart, "report "+string(verdict.Reason), &pb.BindingWrite{Write: &pb.BindingWrite_Status{Status: status}})
	if notable {
		report.Events = p.events(b, verdict)
	}
	return append(steps, plan.Step{Intent: report, WaitsFor: waitsFor, Background: true})
}

func intent(binding *pb.Fact, part, summary string, write *pb.BindingWrite) *pb.Intent {
	return &pb.Intent{Target: binding.Key, Part: part, Summary: clip(summary), Observed: binding, Action: &pb.Intent_Binding{Binding: write}}
}

// status returns the status that reports a verdict. notable is false if it does no
// more than catch up with a generation that called for no decision.
func (p *pass) status(a *allotment, verdict schedule.Verdict) (status *pb.BindingStatus, notable bool) {
	b, now := a.binding.GetBinding(), &timestamppb.Timestamp{Seconds: p.now.Unix()}
	status = proto.CloneOf(b.Status)
	i := slices.IndexFunc(status.Conditions, func(c *pb.BindingCondition) bool { return c.Type == scheduledCondition })
	if i < 0 {
		i, status.Conditions = len(status.Conditions), append(status.Conditions, &pb.BindingCondition{})
	}
	old := status.Conditions[i]
	condition := &pb.BindingCondition{Type: scheduledCondition, Status: "False", Reason: string(verdict.Reason), Message: clip(verdict.Message), TransitionTime: now}
	success := verdict.Reason == schedule.Success
	if success {
		condition.Status, condition.Message = "True", "The binding is scheduled."
	}
	if old.Status == condition.Status {
		condition.TransitionTime = old.TransitionTime
	}
	// Another scheduler's words for success are as good as these.
	if notable = old.Status != condition.Status || old.Reason != condition.Reason || !success && old.Message != condition.Message; notable {
		status.Conditions[i] = condition
	}
	if !success {
		return status, notable
	}

	unreported := a.written && status.ObservedGeneration <= a.record.Generation && status.ObservedGeneration != a.binding.Generation
	if notable = notable || unreported || freshPassAsked(b) || status.Term != verdict.Term || status.ScheduleTime == nil; notable {
		// Never before the request for a fresh pass, which may come from a clock that is ahead.
		status.ScheduleTime = &timestamppb.Timestamp{Seconds: max(now.Seconds, b.RescheduleTime.GetSeconds())}
	}
	status.ObservedGeneration, status.Term = a.binding.Generation, verdict.Term
	return status, notable
}

// events returns a verdict's event on the binding, and the same on its resource.
func (p *pass) events(b *pb.Binding, verdict schedule.Verdict) []*pb.Event {
	onBinding := &pb.Event{Warning: true, Reason: "ScheduleBindingFailed", Action: "Schedule", Note: clip(verdict.Message), Reporter: p.schedulerName()}
	if verdict.Reason == schedule.Success {
		onBinding.Warning, onBinding.Reason = false, "ScheduleBindingSucceed"
		onBinding.Note = clip("Scheduled to " + describe(verdict.Clusters))
	}
	onResource, r := proto.CloneOf(onBinding), b.Resource
	onResource.Regarding = &pb.ObjectReference{ApiVersion: r.GetApiVersion(), Kind: r.GetKind(), Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()}
	return []*pb.Event{onBinding, onResource}
}

// describe gives "{a:1, b:2}".
func describe(shares []*pb.ClusterShare) string {
	parts := make([]string, len(shares))
	for i, share := range schedule.Sorted(shares) {
		parts[i] = fmt.Sprintf("%s:%d", share.Cluster, share.Replicas)
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func clip(text string) string { return fact.Clip(text, maxMessage) }
