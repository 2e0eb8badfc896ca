package fleet_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet"
)

type cluster = fleettest.Cluster

const (
	dynamic    = fleettest.Dynamic
	aggregated = fleettest.Aggregated
	prod       = "stage: prod"
	inProd     = "clusterAffinity: {labelSelector: {matchLabels: {stage: prod}}}, "
)

func TestOneSpecAndOneStatusWritePerDecision(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 1}, cluster{Name: "b", GPUs: 9})
	w.bind("web", 2, "clusterAffinities: [{affinityName: first, clusterNames: [a]}, {affinityName: second, clusterNames: [b]}], "+dynamic)
	w.update()
	for step := range w.outputs.Snapshot().Steps() {
		if step.WaitsFor == "" {
			t.Errorf("%q does not wait for its allotment", step.Intent.Summary)
		}
	}
	// The first term gains capacity between the two writes, and the choice stands.
	w.step()
	w.step()
	w.put(cluster{Name: "a", GPUs: 50}.YAML())
	w.expectWrites("web spec", "web status")
	w.expect("web", "Success b:2")
	if want := []string{"ScheduleBindingSucceed", "ScheduleBindingSucceed"}; !slices.Equal(w.events, want) {
		t.Errorf("events %q, want %q", w.events, want)
	}

	w.editSpec("web", func(b *pb.Binding) { b.Replicas = 3 })
	w.expectWrites("web spec", "web status")
	w.expect("web", "Success b:3")

	// A request for a fresh pass, from a clock that is ahead.
	w.editSpec("web", func(b *pb.Binding) { b.RescheduleTime = &timestamppb.Timestamp{Seconds: w.now.Unix() + 3600} })
	w.expectWrites("web spec", "web status")
	w.expect("web", "Success a:3")

	w.events = nil
	w.editSpec("web", func(b *pb.Binding) { b.Priority = 1 })
	w.expectWrites("web status")
	w.now = w.now.Add(time.Hour)
	w.put(cluster{Name: "c", GPUs: 99}.YAML())
	w.expectWrites()
	w.expectAllotments(0)
	if len(w.events) > 0 {
		t.Errorf("events %q, with no decision", w.events)
	}
}

func TestBindingsCreatedTogetherDoNotSpendTheSameRoom(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 5}, cluster{Name: "b", GPUs: 4})
	w.bind("one", 4, aggregated)
	w.bind("two", 4, aggregated)
	w.expect("one", "Success a:4")
	w.expect("two", "Success b:4")
	w.bind("three", 2, aggregated)
	w.expect("three", "Unschedulable")

	w.hub.Apply(fact.Remove(keyOf("two")))
	w.expect("three", "Success b:2")
}

func TestRoomIsCountedOnceAsPodsAppear(t *testing.T) {
	w := newWorld(t, cluster{Name: "a"})
	a := w.watch("a", 4, 2)
	w.bind("web", 4, dynamic)
	w.bind("xl", 3, dynamic)
	w.expect("web", "Success a:4")
	for i := range 4 {
		w.expectAllotments(1)
		a.run("web", i, "")
		w.expect("xl", "Unschedulable")
		a.run("web", i, "n0")
		w.expect("xl", "Unschedulable")
		w.bind("probe", 2, dynamic)
		w.expect("probe", "Success a:2")
		w.hub.Apply(fact.Remove(keyOf("probe")))
	}
	w.expectAllotments(0)

	a.apply(fact.Remove(podKey("web", 3)))
	w.expect("xl", "Success a:3")
}

func TestAllotmentInAnUnwatchedClusterWaitsForItsSummary(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 4})
	w.bind("web", 4, dynamic)
	w.settle()
	w.edit(keyOf("web"), func(f *pb.Fact) { f.GetBinding().ReadyReplicas = map[string]int32{"a": 4} })
	w.expectAllotments(1)
	w.edit(fact.Key{Kind: pb.Kind_KIND_MEMBER_CLUSTER, Name: "a"}, func(f *pb.Fact) { f.GetMemberCluster().Free["pods"] -= 4 })
	w.expectAllotments(0)
}

func TestALostAllotmentStillKeepsItsRoom(t *testing.T) {
	for name, c := range map[string]struct{ stepsBefore, podsAfter int }{
		"after the spec":   {2, 0},
		"after the status": {3, 0},
		"some pods appear": {3, 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, cluster{Name: "a"})
			a := w.watch("a", 6)
			w.bind("web", 4, dynamic)
			for range c.stepsBefore {
				w.step()
			}
			lost := w.now
			w.hub.Apply(fact.Remove(fact.Key{Kind: pb.Kind_KIND_ALLOTMENT, Namespace: "default", Name: "web"}), fact.Put(fact.Listed(pb.Kind_KIND_RESOURCE_BINDING, lost)))
			for i := range c.podsAfter {
				a.run("web", i, "n0")
			}
			w.bind("xl", 3, dynamic)
			w.expect("xl", "Unschedulable")
			w.bind("small", 2, dynamic)
			w.expect("small", "Success a:2")
			w.expect("web", "Success a:4")

			w.hub.Apply(fact.Remove(keyOf("small")))
			w.expect("xl", "Unschedulable")
			if want := lost.Add(fleet.DefaultAllotmentTimeout); !w.wake.Equal(want) {
				t.Fatalf("wakes at %v, want %v", w.wake, want)
			}
			w.now = w.wake
			w.expect("xl", "Success a:3")
		})
	}
}

func TestARestoredHubDoesNotRepeatALaterChoice(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 4})
	w.bind("first", 4, dynamic)
	w.settle()
	w.bind("second", 4, dynamic)
	w.expect("second", "Unschedulable")
	first, second := w.state.Get(keyOf("first")), w.state.Get(keyOf("second"))
	w.hub.Apply(fact.Remove(keyOf("first")))
	w.expect("second", "Success a:4")

	w.hub.Apply(fact.Put(first), fact.Put(second), fact.Put(fact.Listed(pb.Kind_KIND_RESOURCE_BINDING, w.now)))
	w.expect("first", "Success a:4")
	w.expect("second", "Unschedulable")
}

func TestAllotmentTimesOutAndPriorityGoesFirst(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 4})
	w.bind("ghost", 4, dynamic)
	w.settle()
	w.bind("low", 4, dynamic)
	w.put(fleettest.Binding{Name: "urgent", Replicas: 4, Placement: dynamic, Spec: "schedulePriority: {priority: 9}"}.YAML())
	w.expect("urgent", "Unschedulable")
	if want := time.Unix(1e9, 0).Add(5 * time.Minute); !w.wake.Equal(want) {
		t.Fatalf("wakes at %v, want %v", w.wake, want)
	}
	w.now = w.wake
	w.expect("urgent", "Success a:4")
	w.expect("low", "Unschedulable")
}

func TestRoomComesFromNodesAndFallsBackPerCluster(t *testing.T) {
	w := newWorld(t, cluster{Name: "c1", GPUs: 10}, cluster{Name: "c2", GPUs: 10})
	c2 := w.watch("c2", 1, 1)
	w.bind("web", 13, dynamic)
	w.expect("web", "Unschedulable")
	c2.Watched = false
	w.editSpec("web", func(b *pb.Binding) { b.Replicas = 12 })
	w.expect("web", "Unschedulable")
	c2.Watched = true
	w.expect("web", "Success c1:10 c2:2")
	c2.Watched = false
	w.expectWrites()
}

func TestStaleMemberGainsAndLosesNothingWhateverTheStrategy(t *testing.T) {
	const even = `replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Weighted}`
	w := newWorld(t, cluster{Name: "a", GPUs: 99}, cluster{Name: "b", GPUs: 99})
	a, b := w.watch("a", 99), w.watch("b", 99)
	w.bind("copied", 2, "")
	w.bind("split", 2, even)
	w.expect("copied", "Success a:2 b:2")
	w.expect("split", "Success a:1 b:1")

	b.Watched = false
	w.expectWrites()
	w.editSpec("copied", func(b *pb.Binding) { b.Replicas = 4 })
	w.editSpec("split", func(b *pb.Binding) { b.Replicas = 4 })
	w.bind("new", 2, "")
	w.expect("copied", "Success a:4 b:2")
	w.expect("split", "Success a:3 b:1")
	w.expect("new", "Success a:2")

	a.Watched = false
	w.bind("late", 2, "")
	w.expect("late", "Unschedulable")

	a.Watched, b.Watched = true, true
	w.expect("copied", "Success a:4 b:4")
	w.expect("new", "Success a:2 b:2")
	w.expect("late", "Success a:2 b:2")
}

func TestWithdrawsAndPlacesAgain(t *testing.T) {
	for _, placement := range []string{"", dynamic, aggregated, fleettest.Even} {
		w := newWorld(t, cluster{Name: "a", Labels: prod, GPUs: 9})
		w.bind("web", 3, inProd+placement)
		w.expect("web", "Success a:3")

		w.events = nil
		w.put(cluster{Name: "a", GPUs: 9}.YAML())
		w.update()
		if len(slices.Collect(w.outputs.Snapshot().Risks())) != 1 {
			t.Error("the brake is not told of the withdrawal")
		}
		w.expectWrites("web spec", "web status")
		w.expect("web", "NoClusterFit")
		if !slices.Contains(w.events, "ScheduleBindingFailed") {
			t.Errorf("events %q", w.events)
		}
		w.put(cluster{Name: "b", Labels: prod, GPUs: 9}.YAML())
		w.expectWrites("web spec", "web status")
		w.expect("web", "Success b:3")
	}
}

func TestFailedGrowthLeavesThePlacement(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 4})
	w.bind("web", 3, dynamic)
	w.settle()
	w.editSpec("web", func(b *pb.Binding) { b.Replicas = 9 })
	w.expectWrites("web status")
	w.expect("web", "Unschedulable a:3")
	w.put(cluster{Name: "a", GPUs: 5}.YAML())
	w.expectWrites()
	w.editSpec("web", func(b *pb.Binding) { b.Replicas = 3 })
	w.expectWrites("web status")
	w.expect("web", "Success a:3")
}

func TestTaintBetweenAllotmentAndWrite(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 20}, cluster{Name: "b", GPUs: 20})
	w.bind("web", 4, dynamic)
	w.expect("web", "Success a:2 b:2")
	w.editSpec("web", func(b *pb.Binding) { b.Replicas = 8 })
	w.step()
	w.put(cluster{Name: "a", Spec: fleettest.NotReady, GPUs: 20}.YAML())
	w.expectWrites("web spec", "web status")
	w.expect("web", "Success a:2 b:6")
}

func TestRefusedSpecShowsInTheCondition(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 4})
	w.bind("web", 3, dynamic)
	failure := fact.FailureKey(keyOf("web"), "spec")
	w.hub.Apply(fact.Put(&pb.Fact{Key: failure.Proto(), Body: &pb.Fact_Failure{Failure: &pb.Failure{Target: keyOf("web").Proto(), Reason: "QuotaExceeded"}}}))
	w.expectWrites("web status")
	w.expect("web", "QuotaExceeded")
	w.hub.Apply(fact.Remove(failure))
	w.expect("web", "Success a:3")
}

func TestLeavesAloneWhatIsNotItsToSchedule(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 9})
	for _, name := range []string{"deleting", "unmanaged", "unplaced", "karmadas"} {
		w.bind(name, 1, dynamic)
	}
	w.put(
		fleettest.Binding{Name: "other", Scheduler: "default-scheduler"}.YAML(),
		fleettest.Binding{Name: "suspended", Spec: "suspension: {scheduling: true}"}.YAML(),
	)
	w.update()
	w.edit(keyOf("deleting"), func(f *pb.Fact) { f.DeleteTime = timestamppb.New(w.now) })
	w.edit(keyOf("unmanaged"), func(f *pb.Fact) { f.Labels = nil })
	w.edit(keyOf("unplaced"), func(f *pb.Fact) { f.GetBinding().Placement = nil })
	w.edit(keyOf("karmadas"), func(f *pb.Fact) {
		b := f.GetBinding()
		b.Clusters, b.AppliedPlacement = fleettest.Shares("a:1"), b.Placement
		b.Status = &pb.BindingStatus{ObservedGeneration: 1, ScheduleTime: timestamppb.New(w.now), Conditions: []*pb.BindingCondition{
			{Type: "Scheduled", Status: "True", Reason: "Success", Message: "In other words."},
		}}
	})
	w.expectWrites()

	w.hub.Apply(fact.Put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{
		Fleet: &pb.FleetSettings{SchedulerName: "default-scheduler"},
	}}}))
	w.expectWrites("other spec", "other status")
}

func TestMissingClusterAPIWithdrawsNothing(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 9})
	w.bind("web", 1, dynamic)
	w.settle()
	w.hub.Apply(
		fact.Remove(fact.Key{Kind: pb.Kind_KIND_MEMBER_CLUSTER, Name: "a"}),
		fact.Put(fact.Freshness(pb.Kind_KIND_MEMBER_CLUSTER, pb.FreshnessState_FRESHNESS_STATE_ABSENT, "")),
	)
	w.expectWrites()
	w.hub.Apply(fact.Put(fact.Freshness(pb.Kind_KIND_MEMBER_CLUSTER, pb.FreshnessState_FRESHNESS_STATE_FRESH, "")))
	w.expectWrites() // an empty list is no better ground
	w.put(cluster{Name: "b", GPUs: 9}.YAML())
	w.expect("web", "Success b:1")
}

func TestOneComponentWithNoReplicasGoesToEverySelectedCluster(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 9}, cluster{Name: "b", GPUs: 9})
	w.bind("job", 1, dynamic)
	w.expect("job", "Success a:1")
	w.editSpec("job", func(b *pb.Binding) { b.Replicas, b.Replica, b.Components = 0, nil, 1 })
	w.expect("job", "Success a:0 b:0")
}

func TestEveryWriteThatEmptiesTheClustersCountsTowardTheBrake(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 9})
	w.bind("web", 1, dynamic)
	w.expect("web", "Success a:1")
	w.editSpec("web", func(b *pb.Binding) { b.Replicas = 0 })
	w.update()
	if risks := slices.Collect(w.fromScratch().Risks()); len(risks) != 1 || risks[0].Key.Name != "web" {
		t.Errorf("at risk: %v", risks)
	}
	w.expect("web", "Success")
}

func TestMalformedBindingHoldsUpNoOther(t *testing.T) {
	w := newWorld(t, cluster{Name: "a", GPUs: 9})
	w.put(strings.Replace(fleettest.Binding{Name: "huge", Replicas: 1}.YAML(), `gpu: "1"`, `gpu: "1e-999999999"`, 1))
	w.bind("wordy", 1, "clusterAffinity: {fieldSelector: {matchExpressions: [{key: "+strings.Repeat("é", 40_000)+"}]}}")
	w.bind("web", 1, dynamic)
	w.expect("web", "Success a:1")
	w.expect("huge", "SchedulerError")
	w.expect("wordy", "SchedulerError")
	if message := w.state.Get(keyOf("wordy")).GetBinding().Status.Conditions[0].Message; len(message) > 1024 {
		t.Errorf("the message has %d bytes", len(message))
	}
}

// crowded has n placed bindings whose pods run, and n that wait for GPUs.
func crowded(t testing.TB, n int) (*world, *member) {
	w := newWorld(t, cluster{Name: "a"})
	a := w.watch("a", slices.Repeat([]int64{1}, n+1)...)
	for i := range n {
		w.bind(fmt.Sprint("placed", i), 1, dynamic)
	}
	w.settle()
	for i := range n {
		a.run(fmt.Sprint("placed", i), 0, fmt.Sprint("n", i))
		w.bind(fmt.Sprint("waiting", i), 5, dynamic)
	}
	w.expectAllotments(0)
	return w, a
}

func TestPodsAndSummariesCostNoPassOverBindings(t *testing.T) {
	allocations := func(n int) float64 {
		w, a := crowded(t, n)
		i := 0
		return testing.AllocsPerRun(5, func() {
			i++
			a.run("bystander", i, "")
			w.edit(fact.Key{Kind: pb.Kind_KIND_MEMBER_CLUSTER, Name: "a"}, func(f *pb.Fact) { f.GetMemberCluster().Free["pods"]-- })
			w.now = w.now.Add(time.Second)
			w.update()
		})
	}
	if few, many := allocations(10), allocations(300); many > few+100 {
		t.Errorf("%v allocations with 20 bindings, and %v with 600", few, many)
	}
}

func BenchmarkUpdate(b *testing.B) {
	w, a := crowded(b, 1000)
	b.Run("change=pod/bindings=2000/nodes=1000", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			a.run("bystander", 0, "")
			w.now = w.now.Add(time.Second)
			w.update()
		}
		w.expectWrites()
	})
	b.Run("change=all/bindings=2000/nodes=1000", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if steps := slices.Collect(w.fromScratch().Steps()); len(steps) > 0 {
				b.Fatalf("%d steps at rest", len(steps))
			}
		}
	})
}
