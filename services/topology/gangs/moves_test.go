package gangs_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/evictions"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/workload"
)

func TestALowerPriorityLeavesWhatAHigherOneGathers(t *testing.T) {
	for _, c := range []struct {
		urgent, low int32
		want        string
	}{{100000, 0, "-"}, {0, -1, "-"}, {5, 5, "a0"}, {0, 0, "a0"}} {
		t.Run(fmt.Sprint(c.urgent, " and ", c.low), func(t *testing.T) {
			w := newWorld(t, "a0", "a1")
			w.addJob("old1", 1, inOneRack)
			w.addJob("old2", 1, inOneRack)
			w.expect("old", "a0 a1")
			w.addJob("urgent", 2, inOneRack, priority(c.urgent))
			w.expect("urgent", "- -")
			w.addJob("low", 1, inOneRack, priority(c.low))
			w.finish("old1")
			if w.expect("low", c.want); c.want == "-" {
				w.expectGang("low", pb.GangState_GANG_STATE_WAITING, "ns/urgent")
				w.finish("old2")
				w.expect("urgent", "a0 a1")
			}
		})
	}
}

// nodesInRacks returns the names of some racks' nodes.
func nodesInRacks(count, size int) (nodes []string) {
	for rack := range count {
		for i := range size {
			nodes = append(nodes, fmt.Sprintf("%c%02d", 'a'+rack, i))
		}
	}
	return nodes
}

// The ways in which a gang of 16, in a rack of 16, comes to be partly bound.
var mishaps = map[string]func(*evictingWorld, ...option){
	"an ungated pod wins the race for a pinned node": func(w *evictingWorld, options ...option) {
		w.submit("train", 16, append(options, inOneRack)...)
		w.think()
		for _, intent := range w.main.intents() {
			w.send(intent)
		}
		w.addPod("thief", on("a07"), gpus(1))
		w.run()
	},
	"a node of a full rack is lost": func(w *evictingWorld, options ...option) {
		w.start("train", 16, append(options, inOneRack)...)
		w.remove(nodeKey("a07"))
		for _, pod := range w.live("train") {
			if pod.GetPod().NodeName == "a07" {
				w.remove(fact.KeyOf(pod))
			}
		}
		w.run()
	},
}

func TestAPartlyBoundGang(t *testing.T) {
	for name, mishap := range mishaps {
		stays := func(t *testing.T, w *evictingWorld) {
			w.wait(3 * time.Minute)
			w.expectEvicted("")
			var problems []string
			for problem := range w.main.Problems() {
				problems = append(problems, problem.Reason+": "+problem.Message)
			}
			if all := strings.Join(problems, "\n"); !strings.Contains(all, "GangPartlyBound: Job train: 15 of its 16 pods are bound") || w.main.Gangs.PartlyBound() != 1 {
				t.Errorf("got %d gangs, and the problems\n%s", w.main.Gangs.PartlyBound(), all)
			}
		}
		t.Run(name+"/is a problem without evictions", func(t *testing.T) {
			w := newEvictingWorld(t, nodesInRacks(8, 16)...)
			w.evicts = false
			mishap(w, restarts)
			stays(t, w)
		})
		t.Run(name+"/stays unless it opts in", func(t *testing.T) {
			w := newEvictingWorld(t, nodesInRacks(2, 16)...)
			mishap(w)
			stays(t, w)
		})
		t.Run(name+"/stays unless it fits whole elsewhere", func(t *testing.T) {
			w := newEvictingWorld(t, nodesInRacks(2, 16)[:31]...)
			mishap(w, restarts)
			stays(t, w)
		})
		t.Run(name+"/stays unless its budget lets all go", func(t *testing.T) {
			w := newEvictingWorld(t, nodesInRacks(2, 16)...)
			w.budgets["train"] = 8
			mishap(w, restarts)
			stays(t, w)
		})
		t.Run(name+"/starts again elsewhere", func(t *testing.T) {
			w := newEvictingWorld(t, nodesInRacks(8, 16)...)
			mishap(w, restarts)
			w.expectEvicted("")
			w.wait(gangs.DefaultStrandedAfter)
			w.expectOn("train", strings.Join(nodesInRacks(2, 16)[16:], " "))
			w.expectPlan(planDone, "runs again")
			w.expectProblems("")
			w.expectNoHolds()
		})
	}
}

func TestARestartReplacesOnlyTheStrandedPodIfThatIsEnough(t *testing.T) {
	w := newEvictingWorld(t, nodesInRacks(1, 17)...)
	mishaps["an ungated pod wins the race for a pinned node"](w, restarts)
	w.wait(gangs.DefaultStrandedAfter)
	w.expectEvicted("train")
	w.expectGang("train", pb.GangState_GANG_STATE_PLACED, "16 of 16")
}

// twoToDrain has the jobs one and two in rack a, and two empty racks.
func twoToDrain(t *testing.T, options ...option) *evictingWorld {
	w := newEvictingWorld(t, "a1", "a2", "a3", "a4")
	w.start("one", 2, append(options, inOneRack)...)
	w.start("two", 2, inOneRack)
	w.addNodes("b1", "b2", "c1", "c2")
	w.run()
	return w
}

func (w *evictingWorld) cordoned() (names string) {
	for _, name := range []string{"a1", "a2", "a3", "a4", "b1", "b2", "c1", "c2"} {
		if w.objects[nodeKey(name)].GetNode().GetUnschedulable() {
			names += name
		}
	}
	return names
}

func TestADrainMovesOneWorkloadAtATimeToHeldNodes(t *testing.T) {
	w := twoToDrain(t)
	w.apply(w.planDrain(false, "a1", "a2", "a3", "a4"))
	w.slowKubelet = true
	w.start("rival", 2, inOneRack)
	w.expectEvicted("one one")
	w.expectOn("rival", "- -")
	w.deleteJob("rival")

	w.slowKubelet = false
	w.run()
	w.expectEvicted("one one two two")
	w.expectOn("one", "b1 b2")
	w.expectOn("two", "c1 c2")
	if p := w.expectPlan(planDone, "every workload runs again"); p.Evicted != 4 || w.cordoned() != "" {
		t.Errorf("got %v, and the cordoned nodes %q", p, w.cordoned())
	}
	w.expectNoHolds()
}

func TestADrainCordonsFirstIfAsked(t *testing.T) {
	w := twoToDrain(t, ungated, says("isoline.dev/required-level", ""))
	d := w.planDrain(true, "a1", "a2")
	if warnings := d.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], "job/ns/one have no gate") {
		t.Errorf("got the warnings %q", warnings)
	}
	w.apply(d)
	w.think()
	for _, intent := range w.main.evictionIntents() {
		if intent.GetCordon() == nil {
			t.Errorf("%v is sent before the nodes are cordoned", intent)
		}
	}
	w.run()
	w.expectOn("one", "b1 b2")
	if w.expectPlan(planDone, "runs again"); w.cordoned() != "a1a2" {
		t.Errorf("got the cordoned nodes %q", w.cordoned())
	}
	w.expectNoHolds()
}

func TestAPlanGoesNoFurther(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*evictingWorld)
		state  pb.PlanState
		words  string
	}{
		"once it is stopped":              {func(w *evictingWorld) { w.commit(w.main, w.cluster().Stop(w.plans()[0].Id)) }, planStopped, "operator"},
		"if the next destination is lost": {func(w *evictingWorld) { w.addPod("thief", on("c1"), gpus(1)) }, planFailed, "job/ns/two would no longer fit on c1, c2"},
		"if a workload does not come back": {func(w *evictingWorld) {
			delete(w.jobs, "one")
			w.remove(fact.KeyOf(w.live("one")[0]))
		}, planFailed, "job/ns/one to run again"},
	} {
		t.Run(name, func(t *testing.T) {
			w := twoToDrain(t)
			w.apply(w.planDrain(false, "a1", "a2", "a3", "a4"))
			w.slowKubelet = true
			w.run()
			c.change(w)
			w.slowKubelet = false
			w.wait(17 * time.Minute)
			w.expectPlan(c.state, c.words)
			w.expectEvicted("one one")
			w.expectOn("two", "a3 a4")
			w.expectNoHolds()
		})
	}
}

func TestAPlanIsRefusedIfTheClusterHasChanged(t *testing.T) {
	for want, change := range map[string]func(*evictingWorld){
		"would no longer fit":     func(w *evictingWorld) { w.addPod("thief", on("b1"), gpus(1)) },
		"job/ns/two would no":     func(w *evictingWorld) { w.addPod("thief", on("c1"), gpus(1)) },
		"has lost a pod":          func(w *evictingWorld) { w.remove(podKey("two-0")) },
		"allows 1 eviction":       func(w *evictingWorld) { w.budgets["two"] = 1 },
		"is part of another plan": func(w *evictingWorld) { w.apply(w.planDrain(false, "a3")) },
	} {
		t.Run(want, func(t *testing.T) {
			w := twoToDrain(t)
			d := w.planDrain(false, "a1", "a2", "a3", "a4")
			change(w)
			w.updateBudgets()
			w.sync()
			if _, err := w.cluster().Start(d); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestADefragmentationKeepsTheCapacityForItsWorkload(t *testing.T) {
	w := newEvictingWorld(t, "a1", "b1")
	w.start("one", 1, gpus(4))
	w.start("filler", 1, gpus(4))
	w.start("two", 1, gpus(4))
	w.deleteJob("filler")
	w.run()

	big := &workload.Gang{Roles: []workload.Role{{Name: "main", Members: []workload.Member{{Pod: workload.Pod{
		Namespace: "ns", Name: "big-0", Spec: &pb.PodSpec{Requests: map[string]int64{gpu: nodeGPUs}},
	}}}}}}
	p, err := disruption.Defragment(context.Background(), w.snapshot(), big, disruption.Options{Now: w.now})
	w.apply(w.draft(evictions.Request{Cause: pb.EvictionCause_EVICTION_CAUSE_DEFRAGMENTATION, For: workload.Identity{Namespace: "ns", Kind: "Job", Name: "big"}}, p, err))
	w.start("rival", 1, says("isoline.dev/reservation", "big:Job"))
	w.expectEvicted("two")
	w.expectOn("two", "a1")
	w.expectOn("rival", "-")
	w.expectPlan(planRunning, "job/ns/big to take the capacity")

	w.start("big", 1)
	w.expectOn("big", "b1")
	w.expectPlan(planDone, "")
	w.expectNoHolds()
}

func TestAConsolidationFreesTheNodesThatItNames(t *testing.T) {
	w := newEvictingWorld(t, "a1", "b1", "c1")
	for i, size := range []int64{5, 3, 5, 3, 5, 3} {
		w.start(fmt.Sprint("j", i), 1, gpus(size))
	}
	w.deleteJob("j0")
	w.deleteJob("j3")
	w.run()
	p, err := disruption.Consolidate(context.Background(), w.snapshot(), disruption.Options{Now: w.now})
	w.apply(w.draft(evictions.Request{Cause: pb.EvictionCause_EVICTION_CAUSE_DEFRAGMENTATION}, p, err))
	w.run()
	w.expectPlan(planDone, "every workload runs again")
	if freed := p.Report.FreedNodes; len(freed) != 1 || w.free(freed[0]) != nodeGPUs {
		t.Errorf("the plan frees %v; gangs: %v", freed, w.main.list(""))
	}
}

func TestADrainMovesSeveralReplicasOfOneService(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3")
	w.startService("web", 3)
	w.addNodes("b1", "b2")
	w.run()
	w.apply(w.planDrain(false, "a1", "a2"))
	w.run()
	w.expectEvicted("web web")
	w.expectOn("web", "a3 b1 b2")
	w.expectPlan(planDone, "runs again")
	w.expectNoHolds()
}

func TestADrainIsNotDoneWhileEvictedPodsAreTerminating(t *testing.T) {
	for name, end := range map[string]func(*evictingWorld){
		"until they end":       func(w *evictingWorld) { w.slowKubelet = false; w.run() },
		"until they are stuck": func(w *evictingWorld) { w.wait(2 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			w := twoToDrain(t, ungated, says("isoline.dev/required-level", ""))
			w.apply(w.planDrain(true, "a1", "a2"))
			w.slowKubelet = true
			w.run()
			w.expectOn("one", "b1 b2")
			w.expectPlan(planRunning, "the pods of job/ns/one to end")
			if wait := w.main.Wake.Sub(w.now); wait <= 0 || wait > gracePeriod+time.Minute {
				t.Errorf("if nothing changes, the plan is next checked in %s", wait)
			}
			end(w)
			w.expectPlan(planDone, "runs again")
		})
	}
}

func TestAMoveGoesOnAfterItsFirstNewPodHasTakenItsNode(t *testing.T) {
	w := twoToDrain(t, ungated, says("isoline.dev/required-level", ""))
	w.apply(w.planDrain(true, "a1", "a2"))
	for range 3 { // the two cordons, and one eviction
		w.think()
		w.send(w.main.evictionIntents()[0])
	}
	w.replacePods()
	w.runPods()
	w.expectOn("one", "a2 b1")
	w.run()
	w.expectOn("one", "b1 b2")
	w.expectPlan(planDone, "runs again")
}

// partlyMoved returns a world in which a drain has evicted two pods of an elastic gang, and only one has been replaced so far.
func partlyMoved(t *testing.T) (w *evictingWorld, replaceNext func()) {
	w = newEvictingWorld(t, "a1", "a2", "a3")
	w.start("elastic", 3, says("isoline.dev/gang-size", "1"))
	w.addNodes("b1", "b2")
	w.run()
	w.apply(w.planDrain(true, "a2", "a3"))
	job := w.jobs["elastic"]
	w.jobs["elastic"] = recipe{2, job.options}
	w.start("rival", 1)
	w.expectEvicted("elastic elastic")
	w.expectOn("elastic", "a1 b1")
	return w, func() {
		w.jobs["elastic"] = job
		w.run()
	}
}

func TestAMoveKeepsTheNodeOfAReplacementThatComesLate(t *testing.T) {
	w, replaceNext := partlyMoved(t)
	w.expectOn("rival", "-")
	replaceNext()
	w.expectOn("elastic", "a1 b1 b2")
	w.expectPlan(planDone, "runs again")
	w.expectNoHolds()
}

func TestAMoveFailsOnceTheNodeOfALateReplacementIsLost(t *testing.T) {
	w, replaceNext := partlyMoved(t)
	w.deleteJob("rival")
	w.remove(nodeKey("b2"))
	w.addNodes("b3")
	replaceNext()
	w.wait(2 * time.Minute)
	w.expectPlan(planFailed, "would no longer fit")
	w.expectOn("elastic", "a1 b1 b3")
}
