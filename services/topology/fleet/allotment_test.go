package fleet_test

import (
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	"github.com/isoline-project/isoline/services/topology/fleet"
)

const onlyA = "clusterAffinity: {clusterNames: [a]}, "

// slowWrite has sent the write that gives all of cluster a to the binding web.
func slowWrite(t *testing.T) *world {
	w := newWorld(t, cluster{Name: "a", Labels: prod, GPUs: 4})
	w.bind("web", 4, inProd+dynamic)
	w.send()
	w.send()
	if len(w.underWay) != 1 {
		t.Fatalf("%d writes are under way", len(w.underWay))
	}
	return w
}

// dawdle lets a few seconds pass in which no write lands.
func (w *world) dawdle() {
	for range 4 {
		w.send()
		w.now = w.now.Add(time.Second)
	}
}

func (w *world) expectNoRoomFor(name string) {
	w.t.Helper()
	w.dawdle()
	for _, intent := range w.underWay {
		if intent.Target.Name == name && intent.Part == "spec" {
			w.t.Fatalf("%s was sent %q", name, intent.Summary)
		}
	}
}

func TestAnOvertakenWriteKeepsItsRoom(t *testing.T) {
	for name, next := range map[string]cluster{
		"by another choice":      {Name: "b", Labels: prod, GPUs: 4},
		"by too little capacity": {Name: "b", Labels: prod, GPUs: 1},
		"by no cluster":          {Name: "b"},
	} {
		t.Run(name, func(t *testing.T) {
			w := slowWrite(t)
			w.put(cluster{Name: "a", GPUs: 4}.YAML(), next.YAML())
			w.bind("rival", 4, onlyA+dynamic)
			w.expectNoRoomFor("rival")

			// The write lands after all, and the cluster matches again.
			w.put(cluster{Name: "a", Labels: prod, GPUs: 4}.YAML())
			w.land()
			w.expect("web", "Success a:4")
			w.expect("rival", "Unschedulable")
		})
	}
}

func TestOvertakenRoomIsFreeOnceTheBindingHasMovedOn(t *testing.T) {
	w := slowWrite(t)
	w.put(cluster{Name: "a", GPUs: 4}.YAML(), cluster{Name: "b", Labels: prod, GPUs: 4}.YAML())
	w.bind("rival", 4, onlyA+dynamic)
	w.expect("web", "Success b:4")
	w.expect("rival", "Success a:4")
	w.land()
	w.expectWrites()
}

func TestABindingMayChooseItsOwnRoomAgain(t *testing.T) {
	w := slowWrite(t)
	w.put(cluster{Name: "b", Spec: fleettest.NotReady}.YAML())
	w.bind("rival", 4, dynamic)
	w.expect("web", "Success a:4")
	w.expect("rival", "Unschedulable")
}

func TestABindingDoesNotChooseItsOwnRoomAgainOnceItIsGone(t *testing.T) {
	w := slowWrite(t)
	w.put(cluster{Name: "a", Labels: prod + ", size: small", GPUs: 3}.YAML())
	w.expect("web", "Unschedulable")
	w.put(cluster{Name: "a", Labels: prod + ", size: small", GPUs: 4}.YAML())
	w.expect("web", "Success a:4")
}

// The cluster may have shrunk, or a restore of etcd may have brought back the binding whose capacity this one was given.
func TestABindingMayChooseWhatIsLeftOfItsOwnRoom(t *testing.T) {
	w := slowWrite(t)
	w.put(cluster{Name: "a", Labels: prod, GPUs: 3}.YAML(), cluster{Name: "b", Labels: prod, GPUs: 1}.YAML())
	w.expect("web", "Success a:3 b:1")
}

func TestNoWriteIsSentAsItsRoomRunsOut(t *testing.T) {
	start := time.Unix(1e9, 0)
	w := slowWrite(t)
	w.put(fleettest.Binding{Name: "urgent", Replicas: 4, Placement: dynamic, Spec: "schedulePriority: {priority: 9}"}.YAML())
	w.expectNoRoomFor("urgent")

	if want := start.Add(fleet.DefaultAllotmentTimeout - time.Minute); !w.wake.Equal(want) {
		t.Fatalf("wakes at %v, want %v", w.wake, want)
	}
	w.now, w.underWay = w.wake, nil
	w.expectNoRoomFor("web")
	w.expectNoRoomFor("urgent")

	if want := start.Add(fleet.DefaultAllotmentTimeout); !w.wake.Equal(want) {
		t.Fatalf("wakes at %v, want %v", w.wake, want)
	}
	w.now = w.wake
	w.expect("urgent", "Success a:4")
	w.expect("web", "Unschedulable")
	w.hub.Apply(fact.Remove(keyOf("urgent")))
	w.expect("web", "Success a:4")
}
