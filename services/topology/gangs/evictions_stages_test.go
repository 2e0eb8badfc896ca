package gangs_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/evictions"
)

// addStage creates the pods of one role of the JobSet s.
func (w *evictingWorld) addStage(role string, p int32) {
	if role == "driver" {
		w.addJobOfSet(role, 1, 0)
	} else {
		w.addJobOfSet(role, 2, 0, 1)
	}
	for _, pod := range w.pods("s-" + role) {
		w.edit(fact.KeyOf(pod), func(f *pb.Fact) { f.Labels["job"], f.GetPod().Spec.Priority = "s", p })
	}
}

func TestAStagedGangPreemptsForAllItsStages(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3")
	w.start("one", 1)
	w.start("two", 2)
	w.addJobSet(rackOnJobSet)
	w.addStage("driver", 10)
	w.run()
	w.expectEvicted("two two one")
	w.expectOn("s", "a1")
	w.expectOn("one", "-")
	w.expectPlan(planDone, "has been given its nodes")

	w.addStage("w", 10)
	w.run()
	w.expectOn("s", "a1 a2 a3")
	w.expectEvicted("two two one")
	w.expectNoHolds()
}

func TestAStagedGangIsPreemptedOnlyOnceItIsWhole(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3")
	w.addJobSet(rackOnJobSet)
	w.addStage("driver", 0)
	w.run()

	// An eviction of the driver alone could cross with the creation of the workers, which would then run without it.
	w.submit("urgent", 1, priority(10))
	w.think()
	w.addStage("w", 0)
	w.run()
	w.expectEvicted("s s s")
	w.expectOn("urgent", "a1")
}

func TestAGangThatLacksPodsIsNotPromisedAMove(t *testing.T) {
	for name, setUp := range map[string]func(*evictingWorld){
		"its next stage has not been created": func(w *evictingWorld) {
			w.addJobSet(rackOnJobSet)
			w.addStage("driver", 0)
		},
		"it has lost a node of a full rack": func(w *evictingWorld) {
			w.start("train", 3, inOneRack)
			w.remove(nodeKey("a3"))
			w.remove(podKey("train-2"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newEvictingWorld(t, "a1", "a2", "a3")
			setUp(w)
			w.run()
			w.addNodes("b1", "b2") // enough for the pods that run, but not for the gang
			w.run()

			p, err := disruption.Drain(context.Background(), w.snapshot(), roaring.BitmapOf(w.main.Node("a1").ID), disruption.Options{Now: w.now})
			if err != nil {
				t.Fatal(err)
			}
			_, err = w.cluster().Prepare(evictions.Request{Plan: p, Cause: pb.EvictionCause_EVICTION_CAUSE_DRAIN})
			if err == nil || !strings.Contains(err.Error(), "no node yet") {
				t.Errorf("got %v for the plan %v", err, p.Report)
			}
		})
	}
}

func TestADefragmentationLeavesAGangThatLacksPods(t *testing.T) {
	w := newEvictingWorld(t, "a1", "b1")
	w.start("train", 2, inOneRack, gpus(4))
	w.start("other", 1, gpus(2), func(f *pb.Fact) { f.GetPod().DoNotDisrupt = "isoline.dev/do-not-disrupt=true" })
	delete(w.jobs, "train")
	w.remove(podKey("train-1"))
	w.run()
	w.expectOn("train", "a1")

	p, err := disruption.Consolidate(context.Background(), w.snapshot(), disruption.Options{Now: w.now})
	if err != nil || len(p.Victims) > 0 {
		t.Errorf("got %v, %v; rack b has capacity for one pod of train, and it needs two", p.Report, err)
	}
}

func TestAMovedGangMayComeBackInStages(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3")
	w.addJobSet(rackOnJobSet)
	w.addStage("driver", 0)
	w.run()
	w.addStage("w", 0)
	w.run()
	w.addNodes("b1", "b2", "b3")
	w.run()
	w.apply(w.planDrain(true, "a1", "a2", "a3"))
	w.start("rival", 1)
	w.expectEvicted("s s s")

	w.remove(jobKey("s-w-0"))
	w.addStage("driver", 0)
	w.run()
	w.expectOn("rival", "-")
	w.expectPlan(planRunning, "jobset/ns/s to run again")
	w.addStage("w", 0)
	w.run()
	w.expectOn("s", "b1 b2 b3")
	w.expectPlan(planDone, "runs again")
}

func TestAStagedGangRestartsOnTheNodesThatAreHeldForItsNextStage(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3", "a4")
	w.addJobSetOf(2, 1, rackOnJobSet+`, "isoline.dev/when-partly-bound": "restart"`)
	w.addJobOfSet("driver", 2, 0, 1)
	w.think()
	for _, intent := range w.main.intents() {
		w.send(intent)
	}
	w.addPod("thief", on("a2"), gpus(1))
	w.run()
	w.wait(2 * time.Minute)
	if len(w.evicted) != 1 {
		t.Fatalf("%d pods were evicted, want the stranded one", len(w.evicted))
	}

	w.addJobOfSet("driver", 2, 1)
	w.run()
	w.addJobOfSet("w", 1, 0)
	w.run()
	w.expectOn("s", "a1 a3 a4")
	w.expectPlan(planDone, "runs again")
	w.expectNoHolds()
}
