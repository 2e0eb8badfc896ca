package gangs_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

const (
	planRunning = pb.PlanState_PLAN_STATE_RUNNING
	planDone    = pb.PlanState_PLAN_STATE_DONE
	planStopped = pb.PlanState_PLAN_STATE_STOPPED
	planFailed  = pb.PlanState_PLAN_STATE_FAILED
)

// fullCluster has the job low in rack a, and mid, of priority 5, in rack b.
func fullCluster(t *testing.T, low ...option) *evictingWorld {
	w := newEvictingWorld(t, "a1", "a2", "b1", "b2")
	w.start("low", 2, append(low, inOneRack)...)
	w.start("mid", 2, inOneRack, priority(5))
	w.expectOn("low", "a1 a2")
	return w
}

func TestPreemptionHoldsEvictsAndThenReleases(t *testing.T) {
	w := fullCluster(t)
	w.slowKubelet = true
	w.submit("urgent", 2, inOneRack, priority(10))
	w.think()
	if hold := w.records[fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: "ns", Name: "urgent:Job"}].GetHold(); len(hold.GetPins()) != 2 {
		t.Fatalf("before the first eviction the hold is %v", hold)
	}
	if note := w.main.evictionIntents()[0].Events[0].Note; !strings.Contains(note, "job/ns/urgent, which has priority 10") {
		t.Errorf("the Event says %q", note)
	}
	w.run()
	w.expectEvicted("low low")

	// Not even a higher priority gets the first node that comes free.
	w.remove(podKey("low-0"))
	w.start("greedy", 1, priority(20), func(f *pb.Fact) { f.GetPod().Spec.NeverPreempts = true })
	w.expectOn("greedy", "-")
	w.expectOn("urgent", "- -")
	w.expectGang("urgent", pb.GangState_GANG_STATE_WAITING, "waits for 1 of the 2 pods")
	w.expectPlan(planRunning, "the pods of job/ns/low to end")
	w.deleteJob("greedy")

	w.slowKubelet = false
	w.run()
	w.expectOn("urgent", "a1 a2")
	w.expectOn("low", "- -")
	w.expectPlan(planDone, "job/ns/urgent has been given its nodes")
	w.expectNoHolds()
	w.expectProblems("")
	var told []string
	for step := range w.main.Plan(pb.Feature_FEATURE_EVICTIONS).Steps() {
		told = append(told, step.Intent.Events[0].Reason+" "+step.Target().String())
	}
	if !slices.Equal(told, []string{"Preempted job/ns/low"}) {
		t.Errorf("got the Events %v", told)
	}

	w.deleteJob("urgent")
	w.wait(62 * time.Minute)
	w.expectOn("low", "a1 a2")
	w.expectEvicted("low low")
	if plans := w.plans(); len(plans) > 0 {
		t.Errorf("an hour later %v is still recorded", plans)
	}
}

func TestNothingIsEvictedInVain(t *testing.T) {
	urgent := func(size int, options ...option) func(*evictingWorld) {
		return func(w *evictingWorld) {
			w.start("urgent", size, append([]option{inOneRack, priority(3)}, options...)...)
		}
	}
	first := func(prepare func(*evictingWorld)) func(*evictingWorld) {
		return func(w *evictingWorld) {
			prepare(w)
			w.updateBudgets()
			urgent(2)(w)
		}
	}
	editLow := func(change func(*pb.Fact)) func(*evictingWorld) {
		return first(func(w *evictingWorld) { w.edit(podKey("low-1"), change) })
	}
	for name, submit := range map[string]func(*evictingWorld){
		"the priority is not higher":    urgent(2, priority(0)),
		"its preemptionPolicy is Never": urgent(2, func(f *pb.Fact) { f.GetPod().Spec.NeverPreempts = true }),
		"no rack is large enough":       urgent(3),
		"it lacks a pod":                urgent(2, inGang("urgent", 3)),
		"evictions are off":             first(func(w *evictingWorld) { w.evicts = false }),
		"the cluster is paused":         first(func(w *evictingWorld) { w.append(true, fact.Put(&pb.Fact{Key: fact.PauseKey.Proto()})) }),
		"a budget allows only one":      first(func(w *evictingWorld) { w.budgets["low"] = 1 }),
		"budgets cannot be listed": first(func(w *evictingWorld) {
			w.append(false, fact.Put(fact.Freshness(pb.Kind_KIND_POD_DISRUPTION_BUDGET, pb.FreshnessState_FRESHNESS_STATE_RETRYING, "forbidden")))
		}),
		"a pod asks not to be disrupted": editLow(func(f *pb.Fact) { f.GetPod().DoNotDisrupt = "isoline.dev/do-not-disrupt=true" }),
		"the victim has no gate": first(func(w *evictingWorld) {
			w.deleteJob("low")
			w.start("low", 2, ungated)
		}),
		"a stuck pod would still be in the way": first(func(w *evictingWorld) {
			w.deleteJob("low")
			w.slowKubelet = true
			w.addPod("stuck", on("a1"), func(f *pb.Fact) { f.DeleteTime = timestamppb.New(w.now.Add(-time.Hour)) })
			w.start("low", 1)
		}),
		"it fits once a terminating pod has ended": first(func(w *evictingWorld) {
			w.deleteJob("low")
			w.slowKubelet = true
			w.addPod("ending", on("a1"), func(f *pb.Fact) { f.DeleteTime = timestamppb.New(w.now.Add(time.Hour)) })
			w.addNodes("c1", "c2")
			w.start("low", 2, inOneRack)
		}),
	} {
		t.Run(name, func(t *testing.T) {
			w := fullCluster(t)
			submit(w)
			w.wait(2 * time.Minute)
			w.expectEvicted("")
			if plans := w.plans(); len(plans) > 0 || !gate.Closed(w.live("urgent")[0]) {
				t.Errorf("got the plans %v, and the pod %v", plans, w.live("urgent")[0])
			}
		})
	}
}

func TestPreemptionIsCheckedAgainBeforeEachEviction(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*evictingWorld)
		state  pb.PlanState
		words  string
	}{
		"a held node is cordoned": {func(w *evictingWorld) {
			w.edit(nodeKey("a2"), func(f *pb.Fact) { f.GetNode().Unschedulable = true })
		}, planFailed, "job/ns/urgent would no longer fit on a1, a2"},
		"a held node moves to another rack": {func(w *evictingWorld) {
			w.edit(nodeKey("a2"), func(f *pb.Fact) { f.Labels["rack"] = "c" })
		}, planFailed, "would no longer fit"},
		"a budget appears": {func(w *evictingWorld) { w.budgets["low"] = 1 }, planFailed, "allows 1 eviction, and it would take 2"},
		"a victim asks not to be disrupted": {func(w *evictingWorld) {
			w.edit(podKey("low-1"), func(f *pb.Fact) { f.GetPod().DoNotDisrupt = "isoline.dev/do-not-disrupt=true" })
		}, planFailed, "has the annotation"},
		"the gang is deleted": {func(w *evictingWorld) { w.deleteJob("urgent") }, planDone, "no longer waits"},
		"the gang fits elsewhere": {func(w *evictingWorld) {
			w.addNodes("c1", "c2")
			w.think()
		}, planDone, "has been given other nodes"},
		"an operator stops it": {func(w *evictingWorld) { w.commit(w.main, w.cluster().Stop(w.plans()[0].Id)) }, planStopped, "operator"},
	} {
		t.Run(name, func(t *testing.T) {
			w := fullCluster(t)
			w.submit("urgent", 2, inOneRack, priority(3))
			if w.think(); len(w.main.evictionIntents()) != 2 {
				t.Fatalf("got %v, want two evictions", w.main.evictionIntents())
			}
			c.change(w)
			w.updateBudgets()
			if w.sync(); len(w.main.evictionIntents()) > 0 {
				t.Fatalf("it still sends %v", w.main.evictionIntents())
			}
			w.wait(5 * time.Minute)
			w.expectPlan(c.state, c.words)
			w.expectEvicted("")
			w.expectNoHolds()
		})
	}
}

func TestOneNeedEvictsOnce(t *testing.T) {
	w := fullCluster(t)
	w.slowKubelet = true
	w.start("urgent", 2, inOneRack, priority(10))
	w.remove(podKey("low-0"))
	w.addPod("thief", on("a1"))
	w.slowKubelet = false
	w.run()
	w.expectPlan(planRunning, "blocked: job/ns/urgent would no longer fit")

	// A replica that has seen none of this keeps to it too.
	w.wait(2 * time.Minute)
	*w.main = replica{deriver: view.NewDeriver("test"), background: true}
	w.wait(90 * time.Minute)
	w.expectEvicted("low low")
	w.expectOn("mid", "b1 b2")
	w.expectProblems("EvictionsUsedUp PlanFailed")
	w.expectNoHolds()
}

func TestAGangThatKeepsLosingItsPodsStopsPreempting(t *testing.T) {
	w := newEvictingWorld(t, "a1")
	w.start("low", 1)
	for range 5 {
		w.start("urgent", 1, priority(10))
		w.wait(2 * time.Minute)
		delete(w.jobs, "urgent")
		w.remove(podKey("urgent-0"))
		w.run()
		w.expectOn("low", "a1")
	}
	w.expectEvicted("low low low")
}

func TestAVictimsFirstNewPodDoesNotJoinItsOldOnes(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3", "b1", "b2")
	onlyRackA := func(f *pb.Fact) { f.GetPod().Spec.NodeSelector = map[string]string{"rack": "a"} }
	w.start("filler", 2, inOneRack)
	w.start("low", 2, inOneRack)
	w.expectOn("low", "a1 a2")
	w.deleteJob("filler")
	w.submit("urgent", 2, onlyRackA, priority(10))
	w.think()
	w.addNodes("a4")
	w.edit(nodeKey("a4"), func(f *pb.Fact) { f.GetNode().Allocatable[gpu] = nodeGPUs / 2 })
	w.send(w.main.evictionIntents()[0])
	w.jobs["low"] = recipe{2, append(w.jobs["low"].options, gpus(nodeGPUs/2))}
	w.replacePods()
	if w.think(); len(w.main.intents()) > 0 {
		t.Fatalf("it sends %v while the gang is half evicted", w.main.intents())
	}
	w.run()
	w.expectEvicted("low low")
	w.expectGang("urgent", pb.GangState_GANG_STATE_PLACED, "2 of 2")
	w.expectGang("low", pb.GangState_GANG_STATE_PLACED, "2 of 2")
}

func TestEvictionsPassTheBrake(t *testing.T) {
	w := fullCluster(t)
	w.append(false, fact.Put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{
		Levels: []string{"rack"}, Brake: &pb.BrakeSettings{Objects: 1, Percent: 10},
	}}}))
	w.start("urgent", 2, inOneRack, priority(3))
	w.expectEvicted("")
	w.expectProblems("BrakeEngaged")
	w.expectPlan(planRunning, "isoline cluster approve")
	records, _ := w.main.Approval(w.now)
	w.commit(w.main, records)
	w.run()
	w.expectOn("urgent", "a1 a2")
}

func TestAPlanEndsOnceEvictionsAreSwitchedOff(t *testing.T) {
	w := fullCluster(t)
	w.submit("urgent", 2, inOneRack, priority(3))
	w.think()
	w.evicts, w.now = false, w.now.Add(15*time.Minute)
	w.think()
	w.expectPlan(planFailed, "its time ran out while it waited for the eviction of job/ns/low")
	w.expectNoHolds()
}

func TestALongGracePeriodIsWaitedFor(t *testing.T) {
	w := fullCluster(t)
	w.slowKubelet = true
	w.start("urgent", 2, inOneRack, priority(3))
	w.edit(podKey("low-0"), func(f *pb.Fact) { f.DeleteTime = timestamppb.New(w.now.Add(time.Hour)) })
	w.remove(podKey("low-1"))
	w.wait(50 * time.Minute)
	w.expectPlan(planRunning, "to end")
	w.slowKubelet = false
	w.run()
	w.expectOn("urgent", "a1 a2")
}

func TestTheSearchHoldsUpNoGang(t *testing.T) {
	w := fullCluster(t)
	w.submit("hopeless", 3, inOneRack, priority(20))
	w.submit("urgent", 2, inOneRack, priority(3))
	w.run()
	w.expectOn("urgent", "a1 a2")
}

// Two replicas lag, restart and race. Each kind's watch lags by itself, and writes land late, twice or never.
// Each eviction is of a lower priority and under a recorded hold, no need is served twice, no pod is released to
// capacity that is still in use, and at rest every gang that pods were evicted for runs.
func TestPreemptionsKeepTheirPromises(t *testing.T) {
	var preemptions int
	rapid.Check(t, func(t *rapid.T) {
		w := newEvictingWorld(t, "a1", "a2", "b1", "b2")
		number := func(most int) int { return rapid.IntRange(0, most).Draw(t, "n") }
		priorities := map[string]int32{}
		submit := func(p int32) {
			if name := fmt.Sprint("j", len(priorities)); len(priorities) < 8 {
				priorities[name] = p
				w.submit(name, 1+number(1), gpus(nodeGPUs>>number(1)), priority(p), says("isoline.dev/required-level", []string{"", "rack"}[number(1)]))
				if number(3) == 0 {
					w.budgets[name] = number(2)
				}
			}
		}
		for range 4 {
			submit(int32(number(1)))
		}
		w.updateBudgets()
		w.evicts = false
		w.run()
		w.evicts = true
		replicas := []*replica{w.main, newReplica()}
		replicas[1].background = true
		w.follow(replicas[1], len(w.log))

		var sent []*pb.Intent
		// planFor has the plan that has evicted pods for each waiting pod, and servedJobs those pods' jobs.
		planFor, servedJobs := map[string]string{}, map[string]string{}
		noteEviction := func(r *replica, intent *pb.Intent) {
			for record := range r.All(pb.Kind_KIND_APPLIED_PLAN) {
				p := record.GetAppliedPlan()
				if target := p.Moves[len(p.Moves)-1]; strings.Contains(intent.Summary, p.Id) {
					if r.Get(fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: "ns", Name: target.Hold}) == nil || priorities[target.Name] <= intent.Observed.GetPod().Spec.Priority {
						t.Fatalf("%v is sent for %v", intent, p)
					}
					return
				}
			}
			t.Fatalf("%v has no plan", intent)
		}
		land := func(intent *pb.Intent) {
			if node := intent.GetGang().GetPin().GetNode(); node != "" && w.wouldLand(intent) && w.free(node) < intent.Observed.GetPod().Spec.Requests[gpu] {
				t.Fatalf("%s is released to node %s, which is in use", intent.Target.Name, node)
			}
			before := len(w.evicted)
			if w.send(intent); len(w.evicted) == before {
				return
			}
			for _, record := range w.records {
				if p := record.GetAppliedPlan(); p != nil && strings.Contains(intent.Summary, p.Id) {
					for _, uid := range p.WaitingUids {
						if earlier := planFor[uid]; earlier != "" && earlier != p.Id {
							t.Fatalf("plans %s and %s both evict for the pod %s", earlier, p.Id, uid)
						}
						planFor[uid], servedJobs[uid] = p.Id, p.Moves[len(p.Moves)-1].Name
					}
				}
			}
		}
		advance := func() {
			w.now = w.now.Add(200 * time.Millisecond)
			for _, kind := range []pb.Kind{pb.Kind_KIND_POD, pb.Kind_KIND_JOB, pb.Kind_KIND_POD_DISRUPTION_BUDGET} {
				w.watch(kind, 20>>number(5))
			}
			r := replicas[number(1)]
			r.work()
			if w.follow(r, len(w.log)); number(3) < 3 && w.decide(r) {
				w.follow(r, len(w.log))
			}
			for _, intent := range r.evictionIntents() {
				noteEviction(r, intent)
			}
			sent = slices.Concat(sent, r.intents(), r.evictionIntents())
		}
		landOne := func() {
			if len(sent) > 0 {
				land(sent[len(sent)-1-number(min(len(sent)-1, 3))])
			}
		}
		moves := []func(){
			advance, advance, advance, advance, advance, advance, landOne, landOne, landOne,
			func() { submit(int32(1 + number(2))) },
			func() { w.follow(replicas[number(1)], number(3)) },
			func() { w.decide(replicas[number(1)]) },
			func() { w.schedule() },
			w.replacePods, w.runPods, w.updateBudgets,
			func() {
				if r := replicas[number(1)]; number(2) == 0 { // a restart
					*r = replica{deriver: view.NewDeriver("test"), background: true}
					w.follow(r, len(w.log))
				}
			},
		}
		submit(2)
		for range 150 {
			moves[rapid.Uint64().Draw(t, "move")*0x9e3779b97f4a7c15>>32%uint64(len(moves))]()
		}

		w.run()
		for _, pod := range w.pods("") {
			if gate.Closed(pod) && planFor[pod.Uid] != "" {
				t.Fatalf("pods were evicted for %s, which still waits: %v", servedJobs[pod.Uid], w.plans())
			}
		}
		w.expectNoHolds()
		preemptions += min(len(planFor), 1)
	})
	if preemptions < 10 {
		t.Errorf("only %d runs had a preemption while replicas lagged", preemptions)
	}
}

func TestAnElasticVictimLosesOnlyItsSparePods(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3", "a4")
	w.start("low", 4, says("isoline.dev/gang-size", "2"))
	w.start("urgent", 1, priority(10))
	w.expectEvicted("low")
	w.expectGang("urgent", pb.GangState_GANG_STATE_PLACED, "1 of 1")
	w.expectGang("low", pb.GangState_GANG_STATE_WAITING, "runs with 3 of its 4 pods")
}

func TestAGangPreemptsToRepairItself(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3")
	w.start("train", 2, inOneRack, priority(10))
	w.start("low", 1)
	w.remove(nodeKey("a2"))
	w.remove(podKey("train-1"))
	w.run()
	w.expectEvicted("low")
	w.expectOn("train", "a1 a3")
}

// startService makes a ReplicaSet whose pods are gated at admission, so each runs without the others.
func (w *evictingWorld) startService(name string, replicas int) {
	w.put(&pb.Fact{
		Key: &pb.Key{Kind: pb.Kind_KIND_REPLICA_SET, Namespace: "ns", Name: name}, Uid: name,
		Body: &pb.Fact_Workload{Workload: &pb.Workload{Replicas: new(int32(replicas))}},
	})
	w.controllers = append(w.controllers, func() {
		for range replicas - len(w.live(name)) {
			w.addPod(fmt.Sprintf("%s-%03d", name, w.uids), ownedBy("apps/v1", "ReplicaSet", name), says(gate.GatedBy, gate.ByAdmission),
				func(f *pb.Fact) { f.Labels["job"] = name })
		}
	})
	w.run()
}

func TestSeveralReplicasOfOneServiceArePreempted(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3")
	w.startService("web", 3)
	w.expectOn("web", "a1 a2 a3")
	w.start("urgent", 2, priority(10))
	w.expectEvicted("web web")
	w.expectOn("urgent", "a1 a2")
	w.expectOn("web", "- - a3")
}

func TestASecondGangUsesWhatTheFirstOnesVictimLeaves(t *testing.T) {
	w := newEvictingWorld(t, "a1", "a2", "a3")
	w.start("large", 2)
	w.start("small", 1, priority(1))
	w.submit("first", 1, priority(10))
	w.submit("second", 1, priority(10))
	w.think() // both are searched for before any eviction lands
	w.run()
	w.expectEvicted("large large")
	w.expectOn("second", "a2")
}

func TestAPreemptionThatCannotStartIsReported(t *testing.T) {
	const mayRun = 16
	w := newEvictingWorld(t, nodesInRacks(1, mayRun+1)...)
	for i := range mayRun + 1 {
		w.submit(fmt.Sprint("low", i), 1)
	}
	w.run()
	w.slowKubelet = true
	for i := range mayRun + 1 {
		w.submit(fmt.Sprint("urgent", i), 1, priority(10))
	}
	for range 4 {
		w.run()
	}
	w.expectProblems("PlanRejected")
	for problem := range w.main.Problems() {
		equal(t, "the message", problem.Message, "the plan to make way for job/ns/urgent16, which has priority 10, cannot start: 16 plans are running already")
	}

	w.slowKubelet = false
	w.wait(time.Minute)
	w.expectProblems("")
	equal(t, "evictions", len(w.evicted), mayRun+1)
}
