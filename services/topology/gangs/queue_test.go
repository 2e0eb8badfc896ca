package gangs_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
)

func withClaim(f *pb.Fact) {
	f.GetPod().Spec.Volumes = []*pb.PodVolume{{Name: "data", Source: &pb.PodVolume_Claim{Claim: "shared"}}}
}

func (w *world) addSharedClaim() {
	modes := []string{"ReadWriteMany"}
	w.put(&pb.Fact{
		Key:  &pb.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME, Name: "shared"},
		Body: &pb.Fact_PersistentVolume{PersistentVolume: &pb.PersistentVolume{AccessModes: modes, Attachment: &pb.DriverVolume{Driver: "nfs", Handle: "shared"}}},
	})
	w.put(&pb.Fact{
		Key:  &pb.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, Namespace: "ns", Name: "shared"},
		Body: &pb.Fact_PersistentVolumeClaim{PersistentVolumeClaim: &pb.PersistentVolumeClaim{Bound: true, VolumeName: "shared", AccessModes: modes}},
	})
}

func oneToAHost(app string) option {
	return func(f *pb.Fact) {
		f.Labels["app"], f.GetPod().Spec.PodAntiAffinity = app, picking(app, "kubernetes.io/hostname")
	}
}

// racks makes a world with racks a, b and so on, of four nodes each.
func racks(t failer, count int) *world {
	w := newWorld(t)
	for i := range count * 4 {
		w.addNodes(fmt.Sprintf("%c%d", 'a'+i/4, i%4))
	}
	w.addSharedClaim()
	return w
}

// allocations counts the memory allocations that some changes cause, which stands in for their
// CPU. It leaves out the renewal of explanations, which has a budget of its own.
func (w *world) allocations(change func()) uint64 {
	defer gangs.NeverRenew()()
	w.edit(nodeKey("a0"), func(*pb.Fact) {}) // so that one renewal runs, and puts off the next
	w.now = w.now.Add(time.Hour)             // and so that no gang's patience ends meanwhile
	w.hold()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	change()
	runtime.ReadMemStats(&after)
	return after.Mallocs - before.Mallocs
}

func TestAPodThatFreesNothingCostsTheSameWithADeepQueue(t *testing.T) {
	cost := func(waiting int, options ...option) uint64 {
		w := racks(t, 5)
		for _, rack := range "abcde" { // three whole nodes are left in each rack, and every gang needs four
			w.addPod(fmt.Sprint("running-", rack), on(string(rack)+"0"))
		}
		for i := range waiting {
			w.addJob(fmt.Sprint("j", i), 4, append(options, inOneRack, gpus(int64(5+i%4)))...)
		}
		w.settle()
		w.expectGang("j0", pb.GangState_GANG_STATE_WAITING, "3 of 4 pods")
		return w.allocations(func() {
			for i := range 20 {
				node := fmt.Sprintf("%c%d", 'a'+i%5, i%4)
				w.addPod("short", on(node), gpus(int64(min(i%4, 1))*4), labelled("j"), withClaim)
				w.hold()
				w.remove(podKey("short"))
				w.hold()
			}
		})
	}
	for name, options := range map[string][]option{"plain": nil, "anti-affinity and a shared volume": {oneToAHost("j"), withClaim}} {
		if few, many := cost(40, options...), cost(400, options...); many > few*11/10 {
			t.Errorf("%s: %d allocations with 400 gangs waiting, and %d with 40", name, many, few)
		}
	}
}

func TestPlacingManyGangsCostsTheSameForEach(t *testing.T) {
	cost := func(count int) uint64 {
		w := racks(t, 20)
		for i := range count {
			w.addJob(fmt.Sprint("j", i), 1, gpus(1), oneToAHost(fmt.Sprint("j", i)), withClaim)
		}
		for _, f := range w.objects {
			if f.GetNode() != nil {
				w.edit(fact.KeyOf(f), func(f *pb.Fact) { f.GetNode().Unschedulable = true })
			}
		}
		w.main.background = true
		allocations := w.allocations(func() {
			for _, f := range w.objects {
				if f.GetNode() != nil {
					w.edit(fact.KeyOf(f), func(f *pb.Fact) { f.GetNode().Unschedulable = false })
				}
			}
			w.hold()
		})
		equal(t, "pins", len(w.main.intents()), count)
		return allocations / uint64(count)
	}
	if few, many := cost(60), cost(600); many > few*3/2 {
		t.Errorf("%d allocations for each of 600 gangs, and %d for each of 60", many, few)
	}
}

func TestACycleGivesTheSameOffersWhereverItPauses(t *testing.T) {
	offers := func(stepWork int) (all []string, steps int) {
		defer gangs.SetStepWork(stepWork)()
		w := racks(t, 3)
		for i := range 12 {
			w.addJob(fmt.Sprint("j", i), 1+i*5%4, inOneRack, gpus(8>>(i%3)), priority(int32(i%2)), oneToAHost(fmt.Sprint("app", i%3)))
		}
		w.main.background = true
		for w.sync(); len(w.main.tasks) > 0; steps++ {
			w.main.work()
			// Capacity that comes in the middle of a cycle must not go to the gang at which it has paused.
			w.addNodes(fmt.Sprint("z", steps))
			w.sync()
		}
		for _, step := range w.main.steps() {
			if !step.Announces() {
				all = append(all, step.Intent.Target.Name+" "+step.Intent.Summary)
			}
		}
		return all, steps
	}
	whole, _ := offers(1_000_000)
	paused, steps := offers(1)
	if len(whole) < 10 || steps < 12 || !slices.Equal(whole, paused) {
		t.Errorf("in %d steps:\n%v\nand in one:\n%v", steps, paused, whole)
	}
}

func TestAnOfferFromAnEarlierStateIsCheckedBeforeItIsHeld(t *testing.T) {
	w := newWorld(t, "a1", "b1")
	w.main.background = true
	w.addJob("j", 1)
	w.sync()
	w.addPod("rival", on("a1"))
	w.sync()
	w.main.work()
	w.sync()
	equal(t, "a hold on the rival's node", w.decide(w.main) && w.records[holdKeyOf(w, "j-0")] != nil, false)
	w.expect("j", "b1")
	equal(t, "withdrawn pins", gate.Withdrawals(w.objects[podKey("j-0")]), 0)
}

func holdKeyOf(w *world, pod string) fact.Key {
	_, key := gangs.Of(w.objects[podKey(pod)])
	return key
}

func TestAGangIsTriedAgainWhenALaterOneMeetsItsAffinity(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	w.addJob("follower", 1, func(f *pb.Fact) { f.GetPod().Spec.PodAffinity = picking("leader", "rack") })
	w.expect("follower", "-")
	w.addJob("leader", 1, labelled("leader"))
	w.expect("", "a2 a1")
}

func TestPatienceStartsWhenOtherGatesOpen(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	w.addPod("running", on("a1"))
	w.addJob("large", 2, func(f *pb.Fact) { f.GetPod().SchedulingGates = []string{gate.Name, "kueue.x-k8s.io/admission"} })
	w.settle()
	w.now = w.now.Add(time.Hour)
	for _, pod := range w.pods("large") {
		w.edit(fact.KeyOf(pod), func(f *pb.Fact) { f.GetPod().SchedulingGates = []string{gate.Name} })
	}
	w.settle()
	w.main = newReplica() // the time must be on record
	w.addJob("small", 1)
	w.expect("small", "a2")

	w.now = w.now.Add(gangs.DefaultPatience)
	w.finish("small")
	w.addJob("later", 1)
	w.expect("later", "-")
	w.finish("running")
	w.expect("large", "a1 a2")
	equal(t, "records left", w.main.Count(pb.Kind_KIND_QUEUE_TIME), 0)
}

func TestOnlyFourGangsReserveNodesAndTheNextMovesUp(t *testing.T) {
	w := racks(t, 6)
	for _, rack := range "abcdef" {
		w.addPod(fmt.Sprint("running-", string(rack)), on(string(rack)+"0"))
		w.addJob(fmt.Sprint("j-", string(rack)), 4, inOneRack)
	}
	w.addJob("hopeless", 5, inOneRack, priority(1))
	w.now = w.now.Add(gangs.DefaultPatience)
	reserving := func() (names []string) {
		w.settle()
		for _, r := range w.main.Gangs.Reserved {
			names = append(names, r.Name+" "+r.Nodes[0])
		}
		return names
	}
	equal(t, "at first", fmt.Sprint(reserving()), "[j-a a0 j-b b0 j-c c0 j-d d0]")
	w.expectGang("hopeless", waiting, "waiting will not help")
	w.finish("running-b")
	equal(t, "once the first has run", fmt.Sprint(reserving()), "[j-b a0 j-c c0 j-d d0 j-e e0]")
	w.expect("j-a", "b0 b1 b2 b3")

	w.addNodes("f4")
	equal(t, "with a rack for the hopeless one", fmt.Sprint(reserving()), "[hopeless f0 j-b a0 j-c c0 j-d d0]")
}

func TestANamedGangIsExplainedAfresh(t *testing.T) {
	defer gangs.NeverRenew()()
	w := newWorld(t, "a1", "a2", "a3")
	w.addPod("x", on("a1"))
	w.addPod("y", on("a2"))
	w.addJob("j", 3)
	w.settle()
	w.finish("x")
	w.settle()
	described := w.expectGang("j", waiting, "1 of 3 pods")
	if err := w.main.Gangs.Explain(t.Context(), w.main.State, w.main.Tree, w.now, holdKeyOf(w, "j-0"), described); err != nil || !strings.Contains(described.Message, "2 of 3 pods") {
		t.Errorf("got %q, %v", described.Message, err)
	}
}

func TestAnEmptyListOfNodesNeitherWritesNorWithdrawsAPin(t *testing.T) {
	w := newWorld(t, "a1", "a2")
	w.addJob("j", 2)
	w.hold()
	w.remove(nodeKey("a1"))
	w.remove(nodeKey("a2"))
	w.expect("j", "- -")
	equal(t, "holds", w.main.Count(pb.Kind_KIND_HOLD), 1)
	w.addNodes("a1", "a2")
	w.expect("j", "a1 a2")
	equal(t, "withdrawn pins", gate.Withdrawals(w.objects[podKey("j-0")]), 0)
}
