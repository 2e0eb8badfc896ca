package podgroups

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

type facts = []*pb.Fact

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestWrites(t *testing.T) {
	rs, sts, custom := ofReplicaSet("rs"), ofStatefulSet("sts"), ofCustom("x")
	daemons := reference("apps/v1", "DaemonSet", "ds", "ds", true)
	for name, c := range map[string]struct {
		facts facts
		want  []string
	}{
		"the group comes before the annotation": {facts{pod("p")}, []string{
			"p: join podgroup-p, after podgroup/ns/podgroup-p", "podgroup-p: create for pod/p with minMember 1",
		}},
		"a pod joins a group that is right": {facts{pod("p"), podGroup("p")}, []string{"p: join podgroup-p"}},
		"another scheduler's workload gets nothing": {
			facts{replicaSet("rs", 1), replicaSet("old", 0), pod("p", rs, scheduler("default-scheduler"))}, nil,
		},
		"scheduler names replace the default": {
			facts{settings(&pb.PodGroupSettings{SchedulerNames: []string{"a", "b"}}), pod("p"), pod("q", scheduler("b")), podGroup("q")},
			[]string{"q: join podgroup-q"},
		},
		"a pod that names another group is left alone": {facts{pod("p", annotated(groupNameKey, "mine")), pod("q", in("other"))}, nil},
		"an empty annotation or Volcano's other one names no group": {
			facts{pod("p", annotated(groupNameKey, ""), annotated("scheduling.volcano.sh/group-name", "g")), podGroup("p")},
			[]string{"p: join podgroup-p"},
		},
		"a pod waits for its owner": {facts{pod("p", rs)}, []string{"p: join podgroup-rs, after replicaset/ns/rs"}},
		"an owner's namesake is not the owner": {
			facts{pod("p", sts), statefulSet("sts", 1, withUID("new"))}, []string{"p: join podgroup-sts, after statefulset/ns/sts"},
		},
		"a pod waits for an owner that is not its controller": {
			facts{pod("p", reference("batch/v1", "Job", "j", "j", false))}, []string{"p: join podgroup-p, after job/ns/j"},
		},
		"a kind of another API group is not waited for": {facts{pod("p", custom), podGroup("x")}, []string{"p: join podgroup-x"}},
		"pods that a pod controls share its group": {
			facts{pod("driver", in("driver")), pod("a", reference("v1", "Pod", "driver", "driver", true), asking(gpu, 1)), podGroup("driver")},
			[]string{"a: join podgroup-driver"},
		},
		"a finished pod still joins":        {facts{pod("p", succeeded), podGroup("p")}, []string{"p: join podgroup-p"}},
		"a pod being deleted needs nothing": {facts{pod("p", deleting), pod("q", in("q"), deleting)}, nil},
		"without the CRD nothing is written": {
			facts{pod("p"), fact.Freshness(pb.Kind_KIND_POD_GROUP, pb.FreshnessState_FRESHNESS_STATE_ABSENT, "")}, nil,
		},

		"a deleted group is restored": {
			facts{replicaSet("rs", 1), pod("p", rs, in("rs"))}, []string{"podgroup-rs: restore for replicaset/rs with minMember 1"},
		},
		"not for finished pods":              {facts{replicaSet("rs", 1), pod("p", rs, in("rs"), succeeded)}, nil},
		"not for an owner at zero":           {facts{replicaSet("rs", 0), pod("p", rs, in("rs"))}, nil},
		"not for an owner being deleted":     {facts{replicaSet("rs", 1, deleting), pod("p", rs, in("rs"))}, nil},
		"not for an owner that has gone":     {facts{pod("p", rs, in("rs"))}, nil},
		"not while a custom owner's pods go": {facts{pod("p", custom, in("x"), bound), pod("q", custom, in("x"), deleting)}, nil},
		"unless one of them needs the scheduler": {
			facts{pod("p", custom, in("x")), pod("q", custom, in("x"), deleting)}, []string{"podgroup-x: restore for job/x with minMember 1"},
		},

		"at zero the group goes, though pods are terminating": {
			facts{replicaSet("rs", 0), pod("p", rs, in("rs"), deleting), podGroup("rs", rs)},
			[]string{"podgroup-rs: delete: replicaset/ns/rs has no replicas"},
		},
		"a live pod keeps it":              {facts{statefulSet("sts", 0), pod("p", sts, in("sts")), podGroup("sts", sts)}, nil},
		"an orphan that names it keeps it": {facts{replicaSet("rs", 0), pod("p", in("rs")), podGroup("rs", rs)}, nil},
		"a group between pods stays":       {facts{replicaSet("rs", 1), podGroup("rs", rs)}, nil},
		"a paused Job keeps its group": {
			facts{owner(pb.Kind_KIND_JOB, "j", 0), podGroup("j", reference("batch/v1", "Job", "j", "j", true))}, nil,
		},
		"the garbage collector has the groups of deleted owners": {facts{podGroup("rs", rs), statefulSet("sts", 0, deleting), podGroup("sts", sts)}, nil},
		"a group named for something else stays":                 {facts{replicaSet("rs", 0), podGroup("other", rs)}, nil},

		"a new pod joins once the group is up to date": {
			facts{statefulSet("sts", 1), pod("p", sts, asking(gpu, 1)), podGroup("sts", holding(gpu, 10))},
			[]string{"p: join podgroup-sts, after podgroup/ns/podgroup-sts", "podgroup-sts: set minResources"},
		},
		"or if the update is refused": {
			facts{statefulSet("sts", 1), pod("p", sts, asking(gpu, 1)), podGroup("sts"), refusal("sts", partUpdate)},
			[]string{"p: join podgroup-sts", "podgroup-sts: set minResources"},
		},
		"minMember follows the owner": {
			facts{replicaSet("rs", 2, annotated(minMemberKey, "2")), pod("p", rs, in("rs")), podGroup("rs")},
			[]string{"podgroup-rs: set minMember 2 (was 1), minResources"},
		},
		"a group that fits any live pod is right": {
			facts{pod("a", custom, in("x")), pod("b", custom, in("x"), asking(gpu, 8)), podGroup("x", holding(gpu, 8))}, nil,
		},
		"the newest revision decides": {
			facts{statefulSet("sts", 2, updatingTo("2")), pod("a", sts, in("sts"), revision("1")), pod("b", sts, in("sts"), revision("2"), asking(gpu, 1)), podGroup("sts")},
			[]string{"podgroup-sts: set minResources"},
		},
		"for a DaemonSet too": {
			facts{
				owner(pb.Kind_KIND_DAEMON_SET, "ds", 0, func(f *pb.Fact) { f.GetWorkload().TemplateGeneration = "2" }), podGroup("ds"),
				pod("a", daemons, in("ds"), labelled("pod-template-generation", "1")),
				pod("b", daemons, in("ds"), labelled("pod-template-generation", "2"), asking(gpu, 1)),
			},
			[]string{"podgroup-ds: set minResources"},
		},
		"old pods do not undo a newer revision": {
			facts{statefulSet("sts", 2, updatingTo("2")), pod("a", sts, in("sts"), revision("1")), podGroup("sts", holding(gpu, 1))}, nil,
		},
		"but they carry a new minMember": {
			facts{statefulSet("sts", 2, updatingTo("2"), annotated(minMemberKey, "2")), pod("a", sts, in("sts"), revision("1")), podGroup("sts")},
			[]string{"podgroup-sts: set minMember 2 (was 1), minResources"},
		},
		"finished pods change no group": {facts{pod("p", in("p"), succeeded, asking(gpu, 1)), podGroup("p", holding(gpu, 1))}, nil},
		"a fraction of a byte is no difference": {
			facts{replicaSet("rs", 3, annotated(minMemberKey, "3")), pod("p", rs, in("rs"), asking("memory", 1181116007)), podGroup("rs",
				holding("memory", 3543348020), edited(func(g *pb.PodGroup) {
					g.Spec.MinMember, g.Spec.MinResources["pods"], g.Spec.MinResources["count/pods"] = 3, 3, 3
				}))},
			nil,
		},
		"a queue from the namespace stays": {
			facts{pod("p", in("p"), annotated(queueKey, "default")), podGroup("p", edited(func(g *pb.PodGroup) { g.Spec.Queue = "team" }))}, nil,
		},
		"a queue that the pod names is set": {
			facts{pod("p", in("p"), annotated(queueKey, "q1")), podGroup("p")}, []string{"podgroup-p: set queue q1 (was default)"},
		},
		"a group being deleted is not patched": {facts{pod("p", in("p"), asking(gpu, 1)), podGroup("p", deleting)}, nil},
		"create-only neither updates nor deletes": {
			facts{settings(&pb.PodGroupSettings{CreateOnly: true}), pod("p", asking(gpu, 1)), podGroup("p"), replicaSet("rs", 0), podGroup("rs", rs)},
			[]string{"p: join podgroup-p"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.facts...)
			w.sleep()
			equal(t, "writes", c.want, w.writes())
			equal(t, "risks", nil, slices.Collect(w.outputs.Snapshot().Risks()))
		})
	}
}

func TestUpdateRemovesOnlyWhatWasDerived(t *testing.T) {
	const hypernode = "volcano.sh/job-allocated-hypernode"
	stored := func(derived *pb.PodGroupFields) *pb.Fact {
		return podGroup("p", labelled(preemptableKey, "true"), labelled("team", "a"), annotated(revocableKey, "*"), annotated(hypernode, "rack"),
			edited(func(g *pb.PodGroup) {
				g.Derived, g.Spec.PriorityClassName = derived, "high"
				g.Spec.NetworkTopology = &pb.NetworkTopology{Mode: "hard", HighestTierName: "rack"}
			}))
	}
	equal(t, "writes for fields set by hand", nil, newWorld(pod("p", in("p")), stored(nil)).writes())
	equal(t, "writes for a tier's name added by hand", nil,
		newWorld(pod("p", in("p"), annotated(modeKey, "hard")), stored(&pb.PodGroupFields{TopologyMode: true})).writes())

	all := &pb.PodGroupFields{
		Labels: []string{preemptableKey}, Annotations: []string{hypernode, revocableKey},
		PriorityClassName: true, TopologyMode: true, HighestTierName: true,
	}
	equal(t, "update", &pb.PutPodGroup{
		Labels: map[string]string{"team": "a"}, Annotations: map[string]string{hypernode: "rack"}, Spec: podGroup("p").GetPodGroup().Spec,
	}, newWorld(pod("p", in("p")), stored(all)).written())
}

func TestRestoringWaitsForTheOwnersWatch(t *testing.T) {
	rs, group := replicaSet("rs", 1), podGroup("rs")
	w := newWorld(rs, pod("p", ofReplicaSet("rs"), in("rs")), group)
	for range 2 {
		w.apply(fact.Remove(fact.KeyOf(group)))
		equal(t, "writes at once", nil, w.ready())
		equal(t, "delay", restoreDelay, w.wake.Sub(w.now))
		w.sleep()
		equal(t, "writes after the delay", 1, len(w.ready()))
		w.settle()
	}
	w.apply(fact.Remove(fact.KeyOf(group)))
	w.apply(fact.Remove(fact.KeyOf(rs)))
	w.sleep()
	equal(t, "writes once the owner has gone too", nil, w.writes())
}

func TestTheSearchForAFittingPodWrapsAround(t *testing.T) {
	x := ofCustom("x")
	w := newWorld(pod("a", x, in("x"), asking(gpu, 1)), pod("b", x, in("x"), asking(gpu, 2)), pod("c", x, in("x"), asking(gpu, 3)))
	for _, gpus := range []int64{3, 2, 1} {
		w.put(podGroup("x", holding(gpu, gpus)))
		equal(t, "writes", nil, w.writes())
	}
}

// Only one watch's events keep their order, so the pod and the first observation of
// the group may fall anywhere among the owner's.
func TestEveryOrderOfScalingEndsWithTheGroup(t *testing.T) {
	for kind, ref := range map[pb.Kind]option{pb.Kind_KIND_REPLICA_SET: ofReplicaSet("o"), pb.Kind_KIND_STATEFUL_SET: ofStatefulSet("o")} {
		for podAt := range 4 {
			for settles := range 1 << 4 {
				for _, existed := range []bool{false, true} {
					w := newWorld()
					if existed {
						w.put(podGroup("o", ref))
					}
					events := slices.Insert(facts{owner(kind, "o", 1), owner(kind, "o", 0), owner(kind, "o", 1)}, podAt, pod("p", ref))
					for i, event := range events {
						if w.put(event); settles&(1<<i) != 0 {
							w.settle()
						}
					}
					w.settle()
					joined := w.state.Get(fact.KeyOf(pod("p"))).Annotations[groupNameKey]
					if w.state.Get(groupID{"ns", "o"}.key()) == nil || joined != "podgroup-o" {
						t.Errorf("%s, pod at %d, writes after %04b: no group, or the pod names %q", kind, podAt, settles, joined)
					}
				}
			}
		}
	}
}

// settledGang has one owner with n pods. Only the younger half fits the group.
func settledGang(n int, name string) (*world, *pb.Fact) {
	all := facts{replicaSet("rs", int32(n)), podGroup("rs", holding(gpu, 1))}
	for i := range n {
		all = append(all, pod(fmt.Sprintf("p-%06d", i), ofReplicaSet("rs"), in("rs"), scheduler(name), asking(gpu, int64(2-2*i/n))))
	}
	return newWorld(all...), all[2+n/2]
}

// flicker removes the pod that vouches for the group, and brings it back.
func flicker(w *world, p *pb.Fact) {
	w.apply(fact.Remove(fact.KeyOf(p)))
	w.put(p)
}

func TestPodEventsCostTheSameInAnyGroup(t *testing.T) {
	cost := func(n int) float64 {
		w, p := settledGang(n, "volcano")
		defer func() { equal(t, "writes", nil, w.writes()) }()
		return testing.AllocsPerRun(10, func() { flicker(w, p) })
	}
	if small, large := cost(10), cost(5000); large > 2*small {
		t.Errorf("%.0f allocations among 5000 pods, %.0f among 10", large, small)
	}
}

// BenchmarkPodEvent times the result alone, on a change to one pod.
func BenchmarkPodEvent(b *testing.B) {
	for _, name := range []string{"volcano", "default-scheduler"} {
		for _, n := range []int{10, 10000} {
			b.Run(fmt.Sprintf("scheduler=%s/pods=%d", name, n), func(b *testing.B) {
				w, p := settledGang(n, name)
				input := &plan.Input{State: w.state, Changes: []model.Change{{Key: fact.KeyOf(p), Old: p, New: p}}}
				b.ReportAllocs()
				for b.Loop() {
					w.result.Update(input, w.outputs)
				}
				if writes := w.writes(); len(writes) > 0 {
					b.Fatal(writes)
				}
			})
		}
	}
}
