package gangs_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

const (
	incomplete = pb.GangState_GANG_STATE_INCOMPLETE
	invalid    = pb.GangState_GANG_STATE_INVALID
	placed     = pb.GangState_GANG_STATE_PLACED
	releasing  = pb.GangState_GANG_STATE_RELEASING
	stranded   = pb.GangState_GANG_STATE_STRANDED
	waiting    = pb.GangState_GANG_STATE_WAITING
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestGangWaitsForAllItsPodsAndItsOwner(t *testing.T) {
	w := newWorld(t, "a1", "b1", "b2")
	w.addPod("j-0", ofJob("j"), inOneRack)
	w.expect("j", "-")
	w.expectGang("j", incomplete, "waits for its owner, Job j")
	w.addOwner("j", 2)
	w.expect("j", "-")
	w.expectGang("j", incomplete, "has 1 of its 2 pods")
	equal(t, "events at first", w.events(), "")
	w.now = w.now.Add(time.Minute)
	w.settle()
	equal(t, "events", w.events(), "GangIncomplete j-0, GangIncomplete j")

	w.addPod("j-1", ofJob("j"), inOneRack)
	w.expect("j", "b1 b2")
	equal(t, "domain", w.expectGang("j", placed, "2 of 2").Domain.GetValue(), "b")
	equal(t, "holds left", w.main.Count(pb.Kind_KIND_HOLD), 0)
	equal(t, "steps left", len(w.main.steps()), 0)
}

func TestNoPodIsReleasedBeforeItsHoldIsRecorded(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	w.addJob("j", 2)
	w.sync()
	equal(t, "steps", len(w.main.steps()), 2)
	equal(t, "writes", len(w.main.intents()), 0)
	w.hold()
	equal(t, "writes", len(w.main.intents()), 2)
	w.expectGang("j", releasing, "0 of 2")
}

func TestOtherGatesGoFirst(t *testing.T) {
	w := newWorld(t, "a1")
	w.addJob("j", 1, func(f *pb.Fact) { f.GetPod().SchedulingGates = []string{gate.Name, "example.com/quota"} })
	w.expect("j", "-")
	w.expectGang("j", incomplete, "example.com/quota")
	w.edit(podKey("j-0"), func(f *pb.Fact) { f.GetPod().SchedulingGates = []string{gate.Name} })
	w.expect("j", "a1")
}

func TestJobsLastPodsNeedNoOthers(t *testing.T) {
	w := newWorld(t, "a1")
	w.addOwner("j", 4)
	w.addPod("j-9", ofJob("j"))
	w.expect("j", "-")
	w.edit(jobKey("j"), func(f *pb.Fact) { f.GetWorkload().Spent = 3 })
	w.expect("j", "a1")
}

func TestPodsNameTheirGang(t *testing.T) {
	for name, marks := range map[string]option{
		"g": inGang("g", 2),
		"kueue": func(f *pb.Fact) {
			f.Labels["kueue.x-k8s.io/pod-group-name"], f.Annotations["kueue.x-k8s.io/pod-group-total-count"] = "kueue", "2"
		},
		"lws-3": func(f *pb.Fact) {
			const lws = "leaderworkerset.sigs.k8s.io/"
			f.Labels[lws+"name"], f.Labels[lws+"group-index"], f.Annotations[lws+"size"] = "lws", "3", "2"
		},
	} {
		w := newWorld(t, "a1", "a2")
		w.addPod("p-0", marks)
		w.expect("p", "-")
		w.addPod("p-1", marks)
		w.expect("p", "a1 a2")
		equal(t, "kind", w.expectGang(name, placed, "").Kind, "Gang")
	}
}

func TestWhatCannotBeReadOrCheckedStaysGated(t *testing.T) {
	devices := func(f *pb.Fact) { f.GetPod().Spec.ResourceClaims = []string{"nic"} }
	for words, mark := range map[string]option{
		"is not a positive whole number": func(f *pb.Fact) { inGang("p", 1)(f); f.Annotations["isoline.dev/gang-size"] = "-1" },
		"more than the limit":            inGang("p", 1<<40),
		"its size is not known":          ownedBy("example.com/v1", "Trainer", "p"),
		"it needs isoline.dev/gang":      says("isoline.dev/gang-size", "2"),
		"is not a label key":             says("isoline.dev/required-level", "a b"),
		"is not delete or keep":          says("isoline.dev/when-stranded", "yes"),
		"longer than the limit":          inGang(strings.Repeat("\x00é", 1000), 1),
		"cannot check the resource":      devices,
	} {
		w := newWorld(t, "a1")
		w.addPod("p", mark)
		w.expect("p", "-")
		w.expectGang("", invalid, words)
		equal(t, words, w.events(), "GangInvalid p")
	}
	w := newWorld(t, "a1")
	w.addPod("p", devices, says("isoline.dev/allow-unevaluated", "true"))
	w.expect("p", "a1")
}

func TestGangsGoByPriorityThenAge(t *testing.T) {
	w := newWorld(t)
	w.addJob("old", 1)
	w.addJob("new", 1)
	w.addJob("urgent", 1, priority(5))
	w.settle()
	for i, name := range []string{"urgent", "old", "new"} {
		equal(t, name, w.expectGang(name, waiting, "").Position, uint32(i+1))
	}
	w.addNodes("a1")
	w.expect("", "- - a1")
	w.finish("urgent")
	w.expect("old", "a1")
	w.expect("new", "-")
	equal(t, "events", w.events(), "GangWaiting new-0, GangWaiting new")
}

func TestSmallGangsPassALargeOneOnlyForAWhile(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3", "b1", "b2", "b3")
	// Rack a will be the nearer, but a service there never ends.
	w.addPod("service", on("a1"), ownedBy("apps/v1", "ReplicaSet", "service"))
	w.addPod("x", on("b1"))
	w.addPod("y", on("b2"))
	w.addJob("huge", 4, inOneRack)
	w.addJob("large", 3, inOneRack)
	w.addJob("early", 1)
	w.expect("early", "b3")

	w.now = w.now.Add(gangs.DefaultPatience)
	w.finish("early")
	w.addJob("late", 2)
	w.addJob("later", 1)
	w.expect("late-", "a2 a3")
	w.expect("later", "-")
	w.expectGang("large", waiting, "free in b is reserved for it")
	w.expectGang("later", waiting, "the gang ahead, ns/large, waits because rack b now has capacity for 1 of 3 pods")
	if reply, err := w.reserve(w.main, w.now, "r", 1, time.Hour); err != nil || reply.Reservation != nil {
		t.Errorf("a reservation got reserved nodes: %v, %v", reply, err)
	}

	w.finish("x")
	w.expect("later", "-")
	w.finish("y")
	w.expect("large", "b1 b2 b3")
}

func TestRolesAreReleasedTogetherOrNotAtAll(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3", "a4", "b1")
	for i, size := range []int{2, 4, 4} {
		for rank := range size {
			w.addPod(fmt.Sprint("p", i, rank), inGang("g", 10), inOneRack, gpus(4), says("isoline.dev/role", fmt.Sprint("r", i)))
		}
	}
	w.expect("p", "- - - - - - - - - -")
	w.addNodes("a5")
	w.settle()
	equal(t, "nodes", fmt.Sprint(w.expectGang("g", placed, "10 of 10").Nodes), "[a1 a2 a3 a4 a5]")
}

func labelled(app string) option { return func(f *pb.Fact) { f.Labels["app"] = app } }

func picking(app, topologyKey string) []*pb.PodAffinityTerm {
	return []*pb.PodAffinityTerm{{TopologyKey: topologyKey, Selector: &pb.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
}

func TestOneRefusalIsNotTakenForAnotherGangs(t *testing.T) {
	w := newWorld(t, "a1")
	w.addJob("guard", 1, gpus(1), func(f *pb.Fact) { f.GetPod().Spec.PodAntiAffinity = picking("noisy", "rack") })
	w.addJob("noisy", 1, gpus(1), labelled("noisy"))
	w.addJob("quiet", 1, gpus(1), labelled("quiet"))
	w.hold()
	w.expectGang("quiet", releasing, "")
	w.settle()
	w.addJob("still", 1, gpus(1), labelled("quiet"))
	w.expect("", "a1 - a1 a1")
}

// The recheck must agree with the search at every point of a release, in any order.
func TestPinsHoldWhileAGangWithRulesGoesOutPodByPod(t *testing.T) {
	for name, rule := range map[string]func(*pb.PodSpec){
		"affinity":      func(s *pb.PodSpec) { s.PodAffinity = picking("j", "rack") },
		"anti-affinity": func(s *pb.PodSpec) { s.PodAntiAffinity = picking("j", "kubernetes.io/hostname") },
		"spread": func(s *pb.PodSpec) {
			s.Spread = []*pb.SpreadConstraint{{TopologyKey: "rack", MaxSkew: 1, Selector: picking("j", "")[0].Selector}}
		},
	} {
		for stride := range 6 {
			w := newWorld(t, "a1", "a2", "a3", "b1", "b2", "b3")
			w.addJob("j", 6, gpus(2), labelled("j"), func(f *pb.Fact) { rule(f.GetPod().Spec) })
			for left := 6; left > 0; left-- {
				w.hold()
				intents := w.main.intents()
				if len(intents) != left || intents[0].GetGang().GetPin() == nil {
					t.Fatalf("%s, stride %d, with %d pods left: %v", name, stride, left, w.main.list(""))
				}
				if w.write(intents[stride%left]); stride%2 == 0 {
					w.schedule()
				}
			}
		}
	}
}

func TestOneRackIsRepairedAndTheOtherReported(t *testing.T) {
	w := newWorld(t, "a1", "a2", "b1", "b2")
	add := func(names ...string) {
		for _, name := range names {
			w.addPod(name, inGang("g", 4), says("isoline.dev/role", name[:1]), says("kueue.x-k8s.io/podset-required-topology", "rack"))
		}
	}
	add("x0", "x1", "y0", "y1")
	w.expect("", "a1 a2 b1 b2")
	w.remove(nodeKey("a1"))
	w.remove(nodeKey("b1"))
	w.addNodes("b3", "c1", "c2")
	add("x0", "y0")
	w.expect("", "- a2 b3 b2")
	w.expectGang("g", waiting, "rack a is too small: even when empty, it has capacity for 0 of 1 pod")
}

func TestReplacementsTakeTheRanksAndSlicesThatWereLost(t *testing.T) {
	w := newWorld(t, "a1", "a2", "b1", "b2")
	sliced := []option{says("isoline.dev/slice-size", "2"), says("isoline.dev/slice-level", "rack"), ofJob("j")}
	w.addJob("j", 4, sliced...)
	w.expect("j", "a1 a2 b1 b2")
	for _, key := range []fact.Key{podKey("j-0"), nodeKey("a1"), podKey("j-2"), nodeKey("b1")} {
		w.remove(key)
	}
	w.addNodes("a3", "b3", "c1", "c2")
	w.addPod("j-4", sliced...)
	w.addPod("j-5", sliced...)
	w.expect("j", "a2 b2 a3 b3")
	var byRank []string
	for _, pod := range w.expectGang("j", placed, "").Pods {
		byRank = append(byRank, pod.Name)
	}
	equal(t, "pods by rank", fmt.Sprint(byRank), "[j-4 j-1 j-5 j-3]")
}

func TestNotReadyNodeWhosePodRunsHasNotFailed(t *testing.T) {
	w := newWorld(t, "a1")
	w.addJob("j", 1)
	w.expect("j", "a1")
	w.edit(nodeKey("a1"), func(f *pb.Fact) {
		f.GetNode().Taints = []*pb.Taint{{Key: "node.kubernetes.io/not-ready", Effect: "NoSchedule"}}
	})
	w.addJob("k", 1, func(f *pb.Fact) { f.GetPod().Spec.Tolerations = []*pb.Toleration{{Operator: "Exists"}} })
	w.now = w.now.Add(40 * time.Second)
	w.expect("", "a1 -")
	w.expectGang("j", placed, "")
}

func TestRecreatedPodInheritsNoPin(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	w.addJob("j", 2)
	w.hold()
	for _, intent := range w.main.intents() {
		w.write(intent)
	}
	w.addPod("j-0", ofJob("j"), says(gate.NodeKey, "a2"), says(gate.RankKey, "1"))
	w.expect("j", "a1 a2")
}

func TestRoomStaysHeldUntilAPinCannotLand(t *testing.T) {
	w := newWorld(t, "a1", "a2", "b1", "b2")
	w.addJob("j", 2, inOneRack)
	w.hold()
	late := w.main.intents()

	w.addPod("thief", on("a2"))
	w.addJob("rival", 1, priority(9), func(f *pb.Fact) { f.GetPod().Spec.NodeSelector = map[string]string{"rack": "a"} })
	w.hold()
	w.expectGang("j", waiting, "being withdrawn")
	w.expectGang("rival", waiting, "no")
	w.expect("j", "b1 b2")
	w.expect("rival", "a1")
	for _, intent := range late {
		equal(t, "a late pin lands", w.wouldLand(intent), false)
	}
}

func TestReleaseGoesOnWhenItsFirstPodHasEnded(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	w.addPod("p-0", inGang("g", 2))
	w.addPod("p-1", inGang("g", 2))
	w.hold()
	w.write(w.main.intents()[0])
	w.schedule()
	w.finish("p-0")
	w.expect("p", "a1 a2")
}

func TestPinnedPodKeepsItsRoomWhenTheDatabaseIsLost(t *testing.T) {
	w := newWorld(t, "a1")
	w.addJob("j", 1)
	w.hold()
	w.write(w.main.intents()[0])
	for hold := range w.main.All(pb.Kind_KIND_HOLD) {
		w.append(true, fact.Remove(fact.KeyOf(hold)))
	}
	w.addJob("k", 1, priority(1))
	w.hold()
	w.expectGang("k", waiting, "")
	equal(t, "holds", w.main.Count(pb.Kind_KIND_HOLD), 1)
}

func TestStrandedPodIsDeletedOnlyOnRequestAndIfOwned(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	optIn := says("isoline.dev/when-stranded", "delete")
	w.addPod("bare", optIn)
	w.addJob("in", 1, optIn)
	w.addJob("out", 1)
	w.now = w.now.Add(time.Hour) // time at the gate does not count
	w.hold()
	for _, intent := range w.main.intents() {
		w.write(intent)
		node := intent.GetGang().GetPin().Node
		w.addPod("thief-"+node, on(node))
	}
	w.expect("in", "(a2)")
	equal(t, "stranded at once", w.main.Gangs.Stranded(), 0)

	w.now = w.now.Add(gangs.DefaultStrandedAfter)
	w.sync()
	equal(t, "stranded", w.main.Gangs.Stranded(), 3)
	w.expect("", "(a1) (a3) a1 a2 a3")
	w.expectGang("out", stranded, "out-0 on node a3")
	equal(t, "events", w.events(), "PodStranded bare, PodStranded out-0")
}

func TestAPodThatTheSchedulerFailsToBindIsReportedAndKept(t *testing.T) {
	w := newWorld(t, "a1")
	w.addJob("j", 1, says("isoline.dev/when-stranded", "delete"))
	w.hold()
	w.write(w.main.intents()[0])
	w.hold()
	failed := fleettest.Facts(t, `{apiVersion: v1, kind: Pod, metadata: {name: p}, status: {conditions: [{type: PodScheduled, status: "False", reason: SchedulerError}]}}`)[0]
	w.edit(podKey("j-0"), func(f *pb.Fact) { f.GetPod().SchedulerError = failed.GetPod().SchedulerError })
	w.now = w.now.Add(time.Hour)
	w.hold()
	equal(t, "events", w.events(), "PodNotBound j-0")
	equal(t, "writes", len(w.main.intents()), 0)
	w.expect("j", "a1")
	equal(t, "events once it is bound", w.events(), "")
}

func TestReservations(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	for _, name := range []string{"short", "taken"} {
		w.settle()
		if reply, err := w.reserve(w.main, w.now, name, 1, time.Minute); err != nil || reply.Reservation == nil {
			t.Fatal(reply, err)
		}
	}
	w.addJob("first", 1)
	w.addJob("heir", 1, says("isoline.dev/reservation", "taken"))
	w.expect("", "- a2")
	equal(t, "reservations", len(gangs.Reservations(w.main.State, "", "", w.now)), 1)
	if _, err := w.reserve(w.main, w.now, "short", 2, time.Minute); !errors.Is(err, gangs.ErrTaken) {
		t.Errorf("another workload under the same name: %v", err)
	}
	if _, err := w.reserve(w.main, w.now, "vast", gangs.MaxReservedPods, time.Minute); !errors.Is(err, gangs.ErrTooMany) {
		t.Errorf("past the limit: %v", err)
	}

	w.now = w.main.Wake
	w.expect("first", "a1")
	equal(t, "holds left", w.main.Count(pb.Kind_KIND_HOLD), 0)
}

func TestNothingIsOfferedOnPartialKnowledge(t *testing.T) {
	w := newWorld(t, "a1")
	w.append(false, fact.Put(fact.Freshness(pb.Kind_KIND_POD, pb.FreshnessState_FRESHNESS_STATE_LISTING, "")))
	w.addJob("j", 1)
	w.expect("j", "-")
	w.append(false, fact.Put(fact.Freshness(pb.Kind_KIND_POD, pb.FreshnessState_FRESHNESS_STATE_FRESH, "")))
	w.expect("j", "a1")
}

func TestWaitingEventChangesAtMostOnceAMinute(t *testing.T) {
	w := newWorld(t, "a1")
	w.addJob("j", 9, inOneRack)
	note := func() string {
		w.settle()
		return w.main.steps()[0].Intent.Events[0].Note
	}
	first := note()
	w.addNodes("a2")
	equal(t, "note", note(), first)
	w.now = w.main.Wake
	if got := note(); !strings.Contains(got, "2 of 9") {
		t.Errorf("a minute later: %s", got)
	}
}

// unrelatedEvent returns a function that shows the result one change to a pod of no
// gang, in a cluster that has placed gangs and a waiting one.
func unrelatedEvent(t failer, jobs int) func() {
	w := newWorld(t)
	for i := range jobs {
		w.addNodes(fmt.Sprint("a", i))
		w.addJob(fmt.Sprint("j", i), 1)
	}
	w.addJob("waits", 1)
	w.addPod("other", on("a0"), gpus(0), ownedBy("apps/v1", "ReplicaSet", "other"))
	w.settle()

	result, sheet := gangs.New(), plan.NewOutputs(pb.Feature_FEATURE_GANGS)
	in := &plan.Input{State: w.main.State, Tree: w.main.Tree, Now: w.now}
	for key, f := range w.records {
		in.Changes = append(in.Changes, model.Change{Key: key, New: f})
	}
	result.Update(in, sheet)
	other := w.objects[podKey("other")]
	in.Changes = []model.Change{{Key: podKey("other"), Old: other, New: other}}
	return func() { result.Update(in, sheet) }
}

func TestUnrelatedPodEventReadsNoGang(t *testing.T) {
	if allocations := testing.AllocsPerRun(10, unrelatedEvent(t, 20)); allocations > 2 {
		t.Errorf("%v allocations, want at most 2", allocations)
	}
}

// BenchmarkHold covers reading a gang, placing it, and rechecking its recorded hold.
func BenchmarkHold(b *testing.B) {
	for _, size := range []int{256, 4000} {
		b.Run(fmt.Sprintf("nodes=5000/pods=%d", size), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				b.StopTimer()
				w := newWorld(b)
				for i := range 5000 {
					w.addNodes(fmt.Sprintf("%c%d", 'a'+i%25, i))
				}
				w.hold()
				w.addJob("j", size)
				b.StartTimer()
				w.hold()
				if got := len(w.main.steps()); got != size || w.main.steps()[0].WaitsFor != "" {
					b.Fatalf("%d steps: %v", got, w.main.list("")[0].Message)
				}
			}
		})
	}
}

func BenchmarkUnrelatedPodEvent(b *testing.B) {
	b.Run("gangs=500", func(b *testing.B) {
		event := unrelatedEvent(b, 500)
		b.ReportAllocs()
		for b.Loop() {
			event()
		}
	})
}

func TestIndependentReplicasDoNotWaitForEachOthersGates(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	w.put(&pb.Fact{
		Key: &pb.Key{Kind: pb.Kind_KIND_REPLICA_SET, Namespace: "ns", Name: "web"}, Uid: "web",
		Body: &pb.Fact_Workload{Workload: &pb.Workload{Replicas: new(int32(2))}},
	})
	for _, name := range []string{"web-0", "web-1"} {
		w.addPod(name, ownedBy("apps/v1", "ReplicaSet", "web"), says(gate.GatedBy, gate.ByAdmission), func(f *pb.Fact) {
			f.GetPod().SchedulingGates = []string{"example.com/quota", gate.Name}
		})
	}
	w.expect("web", "- -")
	w.edit(podKey("web-1"), func(f *pb.Fact) { f.GetPod().SchedulingGates = []string{gate.Name} })
	w.expect("web", "- a1")
	w.expectGang("web", pb.GangState_GANG_STATE_INCOMPLETE, "web-0 waits at the gate example.com/quota")
}
