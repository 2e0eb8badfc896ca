package gangs_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func (w *world) gateNamespace(gated bool) {
	w.putJSON(pb.Kind_KIND_NAMESPACE, `{"metadata": {"name": "ns", "labels": {%q: "%t"}}}`, gate.Label, gated)
}

// admitted gates a pod if its namespace asks for that when the pod is created.
func (w *world) admitted(f *pb.Fact) {
	if w.objects[fact.Key{Kind: pb.Kind_KIND_NAMESPACE, Name: "ns"}].Labels[gate.Label] == "true" && f.Labels[gate.Label] != "false" {
		f.Annotations[gate.GatedBy] = gate.ByAdmission
	} else {
		ungated(f)
	}
}

// startReplicas runs three replicas of a ReplicaSet, or of a StatefulSet, which creates a pod only once the others are Ready.
func (w *evictingWorld) startReplicas(kind pb.Kind, name string) {
	const replicas = 3
	ordered, owner := kind == pb.Kind_KIND_STATEFUL_SET, "ReplicaSet"
	if ordered {
		owner = "StatefulSet"
	}
	w.put(&pb.Fact{
		Key: &pb.Key{Kind: kind, Namespace: "ns", Name: name}, Uid: name,
		Body: &pb.Fact_Workload{Workload: &pb.Workload{Replicas: new(int32(replicas)), OrderedReady: ordered}},
	})
	w.controllers = append(w.controllers, func() {
		for i := range replicas {
			pod := fmt.Sprint(name, "-", i)
			if w.objects[podKey(pod)] == nil {
				w.addPod(pod, ownedBy("apps/v1", owner, name), w.admitted, func(f *pb.Fact) { f.Labels["job"] = name })
			}
			if ordered && !w.objects[podKey(pod)].GetPod().Ready {
				return
			}
		}
	})
	w.run()
}

func TestADrainMovesPodsThatAreOlderThanTheGateOfTheirNamespace(t *testing.T) {
	for name, start := range map[string]func(*evictingWorld){
		"a Job":         func(w *evictingWorld) { w.start("old", 3, w.admitted) },
		"a ReplicaSet":  func(w *evictingWorld) { w.startReplicas(pb.Kind_KIND_REPLICA_SET, "old") },
		"a StatefulSet": func(w *evictingWorld) { w.startReplicas(pb.Kind_KIND_STATEFUL_SET, "old") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newEvictingWorld(t, "a1", "a2", "a3")
			w.gateNamespace(false)
			start(w)
			w.gateNamespace(true)
			w.addNodes("b1", "b2", "b3")
			w.run()
			d := w.planDrain(true, "a1", "a2", "a3")
			equal(t, "warnings", strings.Join(d.Warnings(), "; "), "")
			w.apply(d)
			w.run()
			w.expectOn("old", "b1 b2 b3")
			w.expectPlan(planDone, "runs again")
			w.expectNoHolds()
		})
	}
}

func TestADrainMovesAStatefulSetThatCreatesItsPodsInOrder(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3")
	w.gateNamespace(true)
	w.startReplicas(pb.Kind_KIND_STATEFUL_SET, "db")
	w.addNodes("b1", "b2")
	w.run()
	w.apply(w.planDrain(true, "a1", "a2"))
	w.start("rival", 1)
	w.expectOn("db", "a3 b1 b2")
	w.expectOn("rival", "-")
	w.expectPlan(planDone, "runs again")
	w.expectNoHolds()
}

func TestADrainWarnsOfReplacementsThatWillHaveNoGate(t *testing.T) {
	optOut := func(f *pb.Fact) { f.Labels[gate.Label] = "false" }
	for name, start := range map[string]func(*evictingWorld){
		"the pods opt out": func(w *evictingWorld) { w.start("job", 2, optOut, w.admitted) },
		"the namespace is no longer gated": func(w *evictingWorld) {
			w.start("job", 2, w.admitted)
			w.gateNamespace(false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newEvictingWorld(t, "a1", "a2")
			w.gateNamespace(true)
			start(w)
			w.addNodes("b1", "b2")
			w.run()
			d := w.planDrain(true, "a1", "a2")
			if warnings := strings.Join(d.Warnings(), "; "); !strings.Contains(warnings, "no gate") {
				t.Errorf("got the warnings %q", warnings)
			}
			w.apply(d)
			w.run()
			w.expectOn("job", "b1 b2")
			w.expectPlan(planDone, "runs again")
		})
	}
}

func TestAGangIsNotPreemptedIfItsReplacementsWillHaveNoGate(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2")
	w.gateNamespace(true)
	w.start("low", 2, w.admitted)
	w.gateNamespace(false)
	w.start("urgent", 2, priority(10))
	w.expectEvicted("")

	w.gateNamespace(true)
	w.run()
	w.expectOn("urgent", "a1 a2")
}

func TestAGangIsNotRestartedIfItsReplacementsWillHaveNoGate(t *testing.T) {
	w := newEvictingWorld(t, nodesInRacks(2, 16)...)
	w.gateNamespace(true)
	mishaps["a node of a full rack is lost"](w, restarts, w.admitted)
	w.gateNamespace(false)
	w.wait(3 * time.Minute)
	w.expectEvicted("")
	w.expectProblems("GangPartlyBound PlanRejected")
}
