package gangs_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
)

// addJobSet makes the JobSet s: a driver, and two workers that are created once it is Ready.
func (w *world) addJobSet(annotations string) { w.addJobSetOf(1, 2, annotations) }

func (w *world) addJobSetOf(drivers, workers int, annotations string) {
	const job = `{"spec": {"parallelism": %d, "template": {"spec": {"schedulingGates": [{"name": "isoline.dev/placement"}],
		"containers": [{"name": "c", "resources": {"limits": {"nvidia.com/gpu": 8}}}]}}}}`
	f, err := kinds.ByID(pb.Kind_KIND_JOB_SET).Decode(fmt.Appendf(nil, `{"metadata": {"namespace": "ns", "name": "s", "uid": "s", "annotations": {%s}},
		"spec": {"replicatedJobs": [{"name": "driver", "template": `+job+`},
		{"name": "w", "dependsOn": [{"name": "driver", "status": "Ready"}], "template": `+job+`}]}}`, annotations, drivers, workers))
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	w.put(f)
}

const rackOnJobSet = `"isoline.dev/required-level": "rack"`

// addJobOfSet makes the first Job of one of the JobSet's roles, with some of its pods.
func (w *world) addJobOfSet(role string, size int, indexes ...int) {
	name := "s-" + role + "-0"
	w.addOwner(name, size)
	w.edit(jobKey(name), ownedBy("jobset.x-k8s.io/v1alpha2", "JobSet", "s"))
	for _, i := range indexes {
		w.addPod(fmt.Sprintf("%s-%d-x", name, i), ofJob(name), func(f *pb.Fact) {
			f.Labels = map[string]string{
				"jobset.sigs.k8s.io/jobset-name": "s", "jobset.sigs.k8s.io/replicatedjob-name": role, "jobset.sigs.k8s.io/job-index": "0",
				"batch.kubernetes.io/job-completion-index": fmt.Sprint(i),
			}
		})
	}
}

func TestLaterPodsInheritTheirNodesInAnyOrder(t *testing.T) {
	w := newWorld(t, "a1", "b1", "b2", "b3")
	w.addJobSet(rackOnJobSet)
	w.addJobOfSet("driver", 1, 0)
	w.expect("s", "b1")
	equal(t, "expected pods", w.expectGang("s", releasing, `held for 2 that are created once the Jobs "driver" are Ready`).Expected, 2)
	w.addJob("rival", 2, priority(9))
	w.expect("rival", "- -")

	w.addJobOfSet("w", 2, 1)
	w.expect("s", "b1 b3")
	w.addJobOfSet("w", 2, 0)
	w.expect("s", "b1 b2 b3")
	w.expectGang("s", placed, "3 of 3")
	equal(t, "holds left", w.main.Count(pb.Kind_KIND_HOLD), 0)
}

func TestTheFirstStageWaitsIfTheCapacityForTheNextIsLost(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	w.addJobSet(rackOnJobSet)
	w.addJobOfSet("driver", 1, 0)
	w.hold()
	w.addPod("thief", on("a3"))
	w.expect("s", "-")
	equal(t, "holds left", w.main.Count(pb.Kind_KIND_HOLD), 0)
}

func TestALaterPodWhoseNodeIsLostJoinsItsDomain(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	w.addJobSet(rackOnJobSet)
	w.addJobOfSet("driver", 1, 0)
	w.expect("s", "a1")
	w.remove(nodeKey("a2"))
	w.addNodes("a4", "b1", "b2")
	w.addJobOfSet("w", 2, 0, 1)
	w.expect("s", "a1 a3 a4")
}

func TestALaterPodKeepsItsNodeWhileAnotherGateHoldsIt(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	w.addJobSet(rackOnJobSet)
	w.addJobOfSet("driver", 1, 0)
	w.settle()
	w.addJobOfSet("w", 2, 0, 1)
	setGates := func(gates ...string) {
		w.edit(podKey("s-w-0-0-x"), func(f *pb.Fact) { f.GetPod().SchedulingGates = gates })
	}
	setGates(gate.Name, "example.com/quota")
	w.addJob("rival", 1)
	w.expect("", "- a1 - a3")
	setGates(gate.Name)
	w.expect("", "- a1 a2 a3")
}

func TestAStageThatNeverComesFreesItsCapacity(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	w.addJobSet(rackOnJobSet)
	w.addJobOfSet("driver", 1, 0)
	w.addJob("z", 2)
	w.expect("", "a1 - -")
	w.now = w.now.Add(gangs.DefaultStageTimeout - time.Minute)
	w.expect("z", "- -")
	w.now = w.now.Add(time.Minute)
	w.expect("z", "a2 a3")
	w.expectGang("s", incomplete, "have not come within 15m0s")
	equal(t, "events", w.events(), "GangStageTimedOut s-driver-0-0-x")

	w.finish("z")
	w.addJobOfSet("w", 2, 0, 1)
	w.expect("s", "a1 a2 a3")
	equal(t, "events afterwards", w.events(), "")
	equal(t, "holds left", w.main.Count(pb.Kind_KIND_HOLD), 0)
}

func TestPodsWaitForTheirJobSetOnlyIfItCanBeRead(t *testing.T) {
	w := newWorld(t, "a1")
	w.addJobOfSet("driver", 1, 0)
	w.expect("s", "-")
	w.expectGang("", incomplete, "waits for its owner, JobSet s")
	w.append(false, fact.Put(fact.Freshness(pb.Kind_KIND_JOB_SET, pb.FreshnessState_FRESHNESS_STATE_RETRYING, "jobsets.jobset.x-k8s.io is forbidden")))
	w.expect("s", "a1")
	equal(t, "events", w.events(), "GangMisconfigured s-driver-0-0-x")

	// A watcher of the first release says nothing of the kind.
	w = newWorld(t, "a1")
	w.append(false, fact.Remove(fact.FreshnessKey(pb.Kind_KIND_JOB_SET)))
	w.addJobOfSet("driver", 1, 0)
	w.expect("s", "a1")
	equal(t, "events", w.events(), "")
}

func TestAPinIsWithdrawnWhenItsPodChangesGang(t *testing.T) {
	w := newWorld(t, "a1", "b1", "b2", "b3")
	w.addJobSet("")
	w.addJobOfSet("driver", 1, 0)
	w.hold()
	late := w.main.intents()
	equal(t, "the Job's own pin", late[0].GetGang().GetPin().GetNode(), "a1")
	w.addJobSet(rackOnJobSet)
	w.expect("s", "b1")
	equal(t, "the earlier pin lands", w.wouldLand(late[0]), false)
	equal(t, "holds left", w.main.Count(pb.Kind_KIND_HOLD), 1)
}

func TestALevelOnTheOwnerOfUngatedPodsIsReported(t *testing.T) {
	w := newWorld(t, "a1")
	w.addJob("j", 1, on("a1"))
	w.settle()
	equal(t, "events at first", w.events(), "")
	w.edit(jobKey("j"), func(f *pb.Fact) { f.Annotations = map[string]string{"isoline.dev/required-level": "rack"} })
	w.settle()
	equal(t, "events", w.events(), "GangMisconfigured j-0")
	w.finish("j")
	w.settle()
	equal(t, "events at last", w.events(), "")
}

func TestAnElasticGangNeverStartsBelowItsMinimum(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	w.addJob("j", 3, says("isoline.dev/gang-size", "2"))
	w.hold()
	w.remove(podKey("j-0"))
	w.addPod("thief", on("a1"))
	w.expect("j", "- -")
}

func TestPodsAboveTheMinimumLeaveReservedNodesAlone(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	w.addPod("x", on("a2"))
	w.addPod("y", on("a3"))
	w.addJob("elastic", 3, says("isoline.dev/gang-size", "1"))
	w.expect("elastic", "a1 - -")
	w.addJob("large", 2, priority(1))
	w.now = w.now.Add(gangs.DefaultPatience)
	w.settle()
	w.finish("x")
	w.expect("elastic", "a1 - -")
	w.finish("y")
	w.expect("large", "a2 a3")
}

// Whatever lags, the capacity that the driver was released with is there for the workers.
func TestHeldCapacitySurvivesAnyLag(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, "a1", "a2", "a3", "a4")
		w.addJobSet(rackOnJobSet)
		w.addJobOfSet("driver", 1, 0)
		w.expect("s", "a1")
		replicas, workers, rivals := []*replica{w.main, newReplica()}, 0, 0
		for range rapid.IntRange(5, 40).Draw(t, "steps") {
			w.now = w.now.Add(time.Second)
			r := rapid.SampledFrom(replicas).Draw(t, "replica")
			switch rapid.IntRange(0, 5).Draw(t, "action") {
			case 0:
				if workers < 2 {
					w.addJobOfSet("w", 2, workers)
					workers++
				}
			case 1:
				w.addJob(fmt.Sprint("rival", rivals), 1, priority(1))
				rivals++
			case 2:
				w.watch(rapid.SampledFrom([]pb.Kind{pb.Kind_KIND_POD, pb.Kind_KIND_JOB}).Draw(t, "kind"), 2)
			case 3:
				w.follow(r, len(w.log))
				w.decide(r)
			case 4:
				w.follow(r, rapid.IntRange(0, 3).Draw(t, "entries"))
				for _, intent := range r.intents() {
					w.write(intent)
				}
			default:
				w.schedule()
			}
		}
		for ; workers < 2; workers++ {
			w.addJobOfSet("w", 2, workers)
		}
		w.settle()
		for _, pod := range w.pods("s") {
			if !strings.HasPrefix(pod.GetPod().NodeName, "a") {
				t.Fatalf("%s has no node: %v", pod.Key.Name, w.main.list(""))
			}
		}
	})
}

// podGroup returns Kubernetes' own PodGroup g, in which inPodGroup puts a pod.
func podGroup(t *testing.T, minCount int) *pb.Fact {
	t.Helper()
	return fleettest.Facts(t, fmt.Sprintf(
		"{apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: g, namespace: ns}, spec: {schedulingPolicy: {gang: {minCount: %d}}}}", minCount))[0]
}

func inPodGroup(f *pb.Fact) { f.GetPod().Spec.PodGroup = "g" }

func TestNoRoleOfAPodGroupIsRepairedByItself(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	w.put(podGroup(t, 3))
	add := func(roles ...string) {
		for _, role := range roles {
			w.addPod("g-"+role, says("isoline.dev/role", role), inPodGroup)
		}
	}
	add("x", "y", "z")
	w.expect("g", "a1 a2 a3")
	w.remove(nodeKey("a3"))
	w.remove(podKey("g-y"))
	w.remove(podKey("g-z"))
	add("y", "z")
	w.expect("g", "a1 - -")
	w.addNodes("a3")
	w.expect("g", "a1 a2 a3")
}

func TestLatePodsOfAPodGroupAreSaidToHoldUpTheReleasedOnes(t *testing.T) {
	w := newWorld(t, "a1", "a2", "a3")
	w.put(podGroup(t, 2))
	w.addPod("g-0", inPodGroup)
	w.addPod("g-1", inPodGroup)
	w.hold()
	for _, intent := range w.main.intents() {
		w.write(intent)
	}
	w.addPod("g-2", inPodGroup)
	w.addPod("g-3", inPodGroup)
	w.hold()
	if got := w.main.list("g")[0].Message; !strings.HasPrefix(got, "kube-scheduler will not bind 2 released pods") {
		t.Errorf("it says %q", got)
	}
	w.expect("g", "a1 a2 - -") // a third would not be bound beside a fourth that is gated
	w.addNodes("a4")
	w.expect("g", "a1 a2 a3 a4")
}
