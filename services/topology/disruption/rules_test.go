package disruption_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// twoJobs fills a rack. The job cheap is under a budget that allows nothing.
var twoJobs = world{nodes: racks(1, 2), allowed: []int{0}, jobs: []job{
	{name: "cheap", pods: on(8, 0), age: 1, budget: 1},
	{name: "dear", pods: on(8, 1), age: 100},
}}

var onePod = job{name: "urgent", pods: pods(1, 8)}

func victimOf(t *testing.T, s *placement.Snapshot, gang *workload.Gang, options disruption.Options) string {
	t.Helper()
	plan, err := disruption.Preempt(t.Context(), s, gang, 1, options)
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, v := range plan.Victims {
		names = append(names, v.Workload.Name)
	}
	return strings.Join(names, " ")
}

func TestBudgetsTreatPodsAsTheEvictionAPIDoes(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*pb.Pod, *pb.PodDisruptionBudget)
		want string
	}{
		"a ready pod spends":    {func(*pb.Pod, *pb.PodDisruptionBudget) {}, "dear"},
		"a pending one doesn't": {func(p *pb.Pod, _ *pb.PodDisruptionBudget) { p.Phase = pb.PodPhase_POD_PHASE_PENDING }, "cheap"},
		"an unready one spends while the budget is not met": {
			func(p *pb.Pod, b *pb.PodDisruptionBudget) { p.Ready, b.DesiredHealthy = false, 1 }, "dear",
		},
		"unless the policy is AlwaysAllow": {
			func(p *pb.Pod, b *pb.PodDisruptionBudget) { p.Ready, b.AlwaysAllowUnhealthy = false, true }, "cheap",
		},
		"and the budget does not still count it as healthy": {
			func(p *pb.Pod, b *pb.PodDisruptionBudget) {
				p.Ready, b.AlwaysAllowUnhealthy, b.CurrentHealthy = false, true, 1
			}, "dear",
		},
		"no selector picks no pod": {func(_ *pb.Pod, b *pb.PodDisruptionBudget) { b.Selector = nil }, "cheap"},
		"an empty one picks all":   {func(_ *pb.Pod, b *pb.PodDisruptionBudget) { b.Selector = &pb.LabelSelector{} }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			facts := twoJobs.facts()
			cheap := facts[slices.IndexFunc(facts, func(f *pb.Fact) bool { return f.Key.Name == "cheap-0" })]
			test.edit(cheap.GetPod(), facts[len(facts)-1].GetPodDisruptionBudget())
			if got := victimOf(t, snapshotOf(facts), onePod.gang(), options); got != test.want {
				t.Errorf("it evicts %q, want %q", got, test.want)
			}
		})
	}
}

func TestAWatcherOfTheFirstReleaseLeavesBudgetsUnevaluated(t *testing.T) {
	s := snapshotOf(world{nodes: twoJobs.nodes, jobs: twoJobs.jobs}.facts())
	fork := s.State().Fork()
	fork.Apply(fact.Remove(fact.FreshnessKey(pb.Kind_KIND_POD_DISRUPTION_BUDGET)))
	state, _ := fork.Publish(s.State().Position)
	plan, err := disruption.Preempt(t.Context(), placement.NewSnapshot(state, placement.SnapshotOptions{Tree: s.Tree}), onePod.gang(), 1, options)
	if err != nil || !plan.Feasible() || !strings.Contains(strings.Join(plan.Report.NotEvaluated, ""), "PodDisruptionBudgets and the annotations") {
		t.Error(plan, err)
	}
}

func TestTheCallerCanLimitTheVictims(t *testing.T) {
	only := disruption.Options{Now: now, Allowed: func(w *running.Workload) bool { return w.Name != "cheap" }}
	if got := victimOf(t, snapshotOf(world{nodes: twoJobs.nodes, jobs: twoJobs.jobs}.facts()), onePod.gang(), only); got != "dear" {
		t.Errorf("it evicts %q", got)
	}
}

func TestARepairEvictsBesideItsSurvivorsAndNeverThem(t *testing.T) {
	w := world{nodes: racks(2, 2), jobs: []job{
		{name: "own", pods: on(8, 0, 0), level: "rack"},
		{name: "beside", pods: on(8, 1), age: 100},
	}}
	facts := w.facts()
	own := slices.DeleteFunc(slices.Clone(facts), func(f *pb.Fact) bool { return f.Labels["job"] != "own" })
	own[1].GetPod().NodeName = ""
	gang, _ := workload.FromPods(own)
	if got := victimOf(t, snapshotOf(facts), gang, options); got != "beside" {
		t.Errorf("it evicts %q", got)
	}
}

func TestPlansEndWithTheirCaller(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	s := snapshotOf(twoJobs.facts())
	midway := disruption.Options{Allowed: func(*running.Workload) bool { cancel(); return true }}
	_, preempt := disruption.Preempt(ctx, s, onePod.gang(), 1, midway)
	_, defragment := disruption.Defragment(ctx, s, onePod.gang(), options)
	_, drain := disruption.Drain(ctx, s, idsOf(s, 1), options)
	_, consolidate := disruption.Consolidate(ctx, s, options)
	for _, err := range []error{preempt, defragment, drain, consolidate} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
}

// A device that all nodes can reach is the only thing in the way, and its user is in another rack.
func TestAVictimInAnotherDomainGivesUpItsDevice(t *testing.T) {
	const request = `{"devices": {"requests": [{"name": "it", "exactly": {"deviceClassName": "fpga", "allocationMode": "ExactCount", "count": 1}}]}}`
	facts := world{nodes: racks(2, 1), jobs: []job{{name: "user", pods: on(1, 1)}}}.facts()
	wanting := job{name: "urgent", pods: pods(1, 8), level: "rack"}.facts(false)
	wanting[0].GetPod().Spec.NodeSelector = map[string]string{"rack": "r0"}
	for claim, pod := range map[string]*pb.Fact{"taken": facts[len(facts)-1], "wanted": wanting[0]} {
		spec := pod.GetPod().Spec
		spec.ResourceClaims, spec.ResourceClaimSources = []string{"it"}, []*pb.PodResourceClaim{{Name: "it", Source: &pb.PodResourceClaim_Claim{Claim: claim}}}
	}
	add := func(kind pb.Kind, object string) {
		f, err := kinds.ByID(kind).Decode([]byte(object))
		if err != nil {
			t.Fatal(err)
		}
		facts = append(facts, f)
	}
	add(pb.Kind_KIND_DEVICE_CLASS, `{"metadata": {"name": "fpga"}}`)
	add(pb.Kind_KIND_RESOURCE_SLICE, `{"metadata": {"name": "shared"}, "spec": {"driver": "example.com", "allNodes": true,
		"pool": {"name": "shared", "generation": 1, "resourceSliceCount": 1}, "devices": [{"name": "fpga-0"}]}}`)
	add(pb.Kind_KIND_RESOURCE_CLAIM, `{"metadata": {"namespace": "default", "name": "wanted"}, "spec": `+request+`}`)
	add(pb.Kind_KIND_RESOURCE_CLAIM, `{"metadata": {"namespace": "default", "name": "taken"}, "spec": `+request+`, "status": {
		"allocation": {"devices": {"results": [{"request": "it", "driver": "example.com", "pool": "shared", "device": "fpga-0"}]}},
		"reservedFor": [{"resource": "pods", "name": "user-0", "uid": "uid-user-0"}]}}`)

	gang, err := workload.FromPods(wanting)
	if err != nil {
		t.Fatal(err)
	}
	if got := victimOf(t, snapshotOf(facts), gang, options); got != "user" {
		t.Errorf("it evicts %q", got)
	}
}

func TestADrainSaysWhyItsNodesAreRuledOut(t *testing.T) {
	s := snapshotOf(world{nodes: twoJobs.nodes, jobs: twoJobs.jobs}.facts())
	plan, err := disruption.Drain(t.Context(), s, idsOf(s, 1), options)
	if err != nil || !strings.Contains(plan.Report.Summary, "being drained (1 node)") {
		t.Error(plan.Report.Summary, err)
	}
}
