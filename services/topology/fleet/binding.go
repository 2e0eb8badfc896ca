package fleet

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet/schedule"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// managedLabels mark the bindings that a policy or a controller manages.
// Others only follow a binding that depends on them, and are not scheduled.
var managedLabels = []string{
	"propagationpolicy.karmada.io/permanent-id",
	"clusterpropagationpolicy.karmada.io/permanent-id",
	"binding.karmada.io/managed-by",
}

// derive returns all that one binding still needs.
func (p *pass) derive(key fact.Key) (out plan.Output) {
	a := p.allotments[key]
	if a == nil {
		a = readAllotment(p.state, key, p.digest)
	}
	recordNeeded := false
	switch b := a.binding.GetBinding(); {
	case a.binding.GetMalformed() != "":
		out.Report("MalformedBinding", a.binding.Key, "%s cannot be read, and is left alone: %s", key, a.binding.Malformed)
	case !p.schedules(a.binding):
	case p.state.Absent(pb.Kind_KIND_MEMBER_CLUSTER):
		// This is an API that is missing, not a fleet with no clusters to withdraw from.
		out.Report("ClustersNotServed", a.binding.Key, "%s is left alone while the API server does not serve cluster.karmada.io", key)
	case len(p.clusters) == 0 && len(b.Clusters) > 0:
		out.Report("NoClusters", a.binding.Key, "%s is left alone while the API server lists no Cluster at all", key)
	case b.Placement == nil && b.Fault == "":
		out.Warn("ScheduleBindingFailed", a.binding, "%s has no spec.placement", key)
	default:
		recordNeeded = p.schedule(a, &out)
	}
	if a.record != nil && !recordNeeded && !p.reservesCapacity(a) {
		out.Decisions = append(out.Decisions, plan.Decision{Delta: fact.Remove(allotmentKey(key))})
	}
	return out
}

func (p *pass) schedulerName() string {
	return cmp.Or(p.settings.GetSchedulerName(), DefaultSchedulerName)
}

func (p *pass) schedules(binding *pb.Fact) bool {
	b := binding.GetBinding()
	return b.GetSchedulerName() == p.schedulerName() && !b.Suspended && binding.DeleteTime == nil &&
		slices.ContainsFunc(managedLabels, func(label string) bool { return binding.Labels[label] != "" })
}

// schedule adds a binding's steps, and reports whether they rest on a record.
func (p *pass) schedule(a *allotment, out *plan.Output) bool {
	b, choice := a.binding.GetBinding(), a.record.GetAllotment()
	if a.due(p.now) {
		waitsFor := ""
		if !a.sendable(p.now) {
			waitsFor = "a new allotment, as this one is about to time out"
		}
		out.Steps = p.steps(a, schedule.Verdict{Reason: schedule.Success, Clusters: choice.Clusters, Term: choice.Term}, waitsFor)
		return true
	}

	seen, own := map[string]int64{}, p.unwritten(a)
	request := schedule.Request{
		Binding: b, Term: b.Status.GetTerm(), Fresh: freshPassAsked(b), Clusters: p.clusters, Settings: p.settings, Stale: p.stale,
		Room: func(cluster string) int64 {
			seen[cluster] = p.capacity(a.shape, cluster)
			if seen[cluster] == schedule.Stale {
				return schedule.Stale
			}
			return seen[cluster] + p.stillThere(a.shape, cluster, int64(own[cluster]))
		},
	}
	if a.written { // The record is ahead of the status.
		request.Term = choice.GetTerm()
		request.Fresh = request.Fresh && !proto.Equal(choice.GetRescheduleTime(), b.RescheduleTime)
	}
	verdict := schedule.Decide(request)

	if verdict.Reason != schedule.Success {
		key := fact.KeyOf(a.binding)
		if len(seen) > 0 {
			p.waiting.add(key, a.shape, seen)
		}
		out.Report(string(verdict.Reason), a.binding.Key, "%s: %s", key, clip(verdict.Message))
		out.Steps = p.steps(a, verdict, "")
		return false
	}
	waitsFor := ""
	if changesSpec(b, verdict) || request.Fresh || !verdict.Kept && verdict.Term != request.Term {
		waitsFor = "its allotment to be recorded"
		out.Decisions = append(out.Decisions, p.propose(a, verdict))
	}
	out.Steps = p.steps(a, verdict, waitsFor)
	return len(out.Steps)+len(out.Decisions) > 0
}

func freshPassAsked(b *pb.Binding) bool {
	last := b.Status.GetScheduleTime()
	return b.RescheduleTime != nil && last != nil && b.RescheduleTime.Seconds > last.Seconds
}

func changesSpec(b *pb.Binding, verdict schedule.Verdict) bool {
	places := verdict.Reason == schedule.Success || verdict.Reason == schedule.NoClusterFit
	return places && !verdict.Kept && (!sameShares(b.Clusters, verdict.Clusters) || !placementApplied(b))
}
