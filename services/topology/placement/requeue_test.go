package placement_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var requeueSeeds = flag.Int("requeue-seeds", 700, "how many clusters TestNoChangeThatHelpsAGangIsMissed tries")

// randomChange returns the deltas of one thing that can happen to a cluster of the brute-force scenarios.
func randomChange(rng *rand.Rand, facts map[fact.Key]*pb.Fact, step int) (deltas []*pb.Delta) {
	keys := slices.SortedFunc(maps.Keys(facts), fact.Key.Compare)
	removeOne := func(kinds ...pb.Kind) []*pb.Delta {
		if of := slices.DeleteFunc(keys, func(k fact.Key) bool { return !slices.Contains(kinds, k.Kind) }); len(of) > 0 {
			return []*pb.Delta{fact.Remove(of[rng.IntN(len(of))])}
		}
		return nil
	}
	pick := func(options ...string) string { return options[rng.IntN(len(options))] }
	node := fmt.Sprint("n", rng.IntN(7))
	pod := fmt.Sprintf("node=%s app=%s gpu=%s cpu=%s %s", node, pick("a", "b", "c"), pick("0", "2", "4", "8"), pick("0", "1", "3"),
		pick("", "", "port=1", "anti=a/rack", "anti=b/host", "claim=shared"))

	var line string
	switch rng.IntN(10) {
	case 0, 1, 2:
		return removeOne(pb.Kind_KIND_POD, pb.Kind_KIND_HOLD)
	case 3:
		return removeOne(pb.Kind_KIND_NODE, pb.Kind_KIND_PERSISTENT_VOLUME)
	case 4, 5:
		line = fmt.Sprintf("pod old%d %s", rng.IntN(6), strings.Replace(pod, "node=", pick("node=", "node=", "node=", "nominated="), 1))
	case 6:
		line = fmt.Sprintf("hold hold%d %s %s", step%2, strings.Replace(pod, "claim=shared", "", 1), pick("", "class=local"))
	case 7:
		line = pick(fmt.Sprintf("volume free%d class=local host=%s", rng.IntN(6), node), fmt.Sprintf("volume data0-%d host=%s", rng.IntN(2), node))
	default:
		line = fmt.Sprintf("node %s block=%s rack=%s zone=%s pool=%s gpu=%s cpu=%s %s", node, pick("x", "y"), pick("r", "s"), pick("1", "2"),
			pick("p", "q"), pick("4", "8"), pick("4", "8"), pick("", "", "", "taint=t", "ready=False"))
	}
	for _, f := range newWorld(line).facts {
		if f.GetPod() != nil {
			f.Uid = fmt.Sprint(rng.Uint64()) // a pod's spec cannot change, so this is a new pod
		}
		deltas = append(deltas, fact.Put(f))
	}
	return deltas
}

// One snapshot follows a changing cluster. It answers as a new snapshot does, and whenever a
// refused gang comes to fit, the change is named as one that helps it.
func TestNoChangeThatHelpsAGangIsMissed(t *testing.T) {
	var cameToFit, retried, spared int
	for seed := range uint64(*requeueSeeds) {
		rng := rand.New(rand.NewPCG(seed, 3))
		text := randomScenario(rng)
		w := newWorld(text)

		deriver, facts := view.NewDeriver("test"), map[fact.Key]*pb.Fact{}
		advance := func(deltas ...*pb.Delta) (v *view.View, changes []model.Change) {
			before := maps.Clone(facts)
			for _, d := range deltas {
				if facts[fact.Target(d)] = d.GetPut(); d.GetPut() == nil {
					delete(facts, fact.Target(d))
				}
			}
			for key := range sets.KeySet(before).Union(sets.KeySet(facts)) {
				if before[key] != facts[key] {
					changes = append(changes, model.Change{Key: key, Old: before[key], New: facts[key]})
				}
			}
			deriver.Apply(deltas...)
			return deriver.Derive(view.DeriveInput{Now: now}), changes
		}
		first := []*pb.Delta{fact.Put(levelsConfig(nil))}
		for _, f := range w.facts {
			first = append(first, fact.Put(f))
		}
		v, _ := advance(first...)
		snapshot := placement.NewSnapshot(v.State, placement.SnapshotOptions{Tree: v.Tree})
		refused := placement.NewRefused[string](snapshot)

		for step := range 14 {
			var changes []model.Change
			if step > 0 {
				v, changes = advance(slices.Concat(randomChange(rng, facts, step), randomChange(rng, facts, step))...)
				waited := refused.Has("gang")
				if len(refused.TakeHelped(snapshot.Update(v.State, v.Tree, changes))) > 0 {
					retried++
				} else if waited {
					spared++
				}
			}
			place := func(s *placement.Snapshot, options placement.PlaceOptions) *placement.Placement {
				answer, err := s.Place(t.Context(), &w.gang, options)
				if err != nil {
					t.Fatal(err)
				}
				return answer
			}
			want := place(placement.NewSnapshot(v.State, placement.SnapshotOptions{Tree: v.Tree}), placement.PlaceOptions{})
			if got := place(snapshot, placement.PlaceOptions{}); !slices.Equal(got.Pins, want.Pins) || !proto.Equal(got.Report, want.Report) {
				t.Fatalf("seed %d, step %d: got\n%sbut a new snapshot says\n%s%s", seed, step, render(got), render(want), text)
			}
			quick := place(snapshot, placement.PlaceOptions{Unexplained: true})
			switch {
			case !slices.Equal(quick.Pins, want.Pins):
				t.Fatalf("seed %d, step %d: got\n%swithout an explanation, and\n%s", seed, step, render(quick), render(want))
			case want.Fits() && refused.Has("gang"):
				t.Fatalf("seed %d, step %d: the gang fits, but no change was named\n%s%s%v", seed, step, text, render(want), changes)
			case want.Fits() && step > 0:
				cameToFit++
			case !want.Fits() && !refused.Has("gang"):
				refused.Add("gang", quick)
			}
		}
	}
	t.Logf("%d retries, %d spared", retried, spared)
	if cameToFit < 500 || retried < 500 || spared < 500 {
		t.Errorf("%d fitted; %d changes called for a retry, and %d did not", cameToFit, retried, spared)
	}
}

func TestASnapshotTakesBackWhatItWasTold(t *testing.T) {
	w := newWorld("node a\nnode b\nnode c\npod old node=a gpu=6 port=80\npod waiting gpu=4\nhold gang pod=waiting node=b\nrole web gpu=2\nrole server port=80")
	snapshot := w.snapshot()
	pod := func(name string) *pb.Fact {
		return snapshot.State().Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: "default", Name: name})
	}
	expect := func(want string) {
		t.Helper()
		web, _ := snapshot.Copies(w.gang.Roles[0].Members[0].Pod)
		server, _ := snapshot.Copies(w.gang.Roles[1].Members[0].Pod)
		if got := fmt.Sprint(web, server); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	const atFirst = "[{a 1} {b 2} {c 4}] [{b 1} {c 1}]"
	expect(atFirst)
	undoAll, waiting := snapshot.Checkpoint(), workload.PodOf(pod("waiting"))
	snapshot.Assume(waiting, "c")
	expect("[{a 1} {b 4} {c 2}] [{b 1} {c 1}]")

	undo := snapshot.Checkpoint()
	snapshot.RemovePod(pod("old"))
	snapshot.Forget(&waiting)
	expect("[{a 4} {b 4} {c 4}] [{a 1} {b 1} {c 1}]")
	snapshot.Assume(workload.PodOf(pod("old")), "b")
	expect("[{a 4} {b 1} {c 4}] [{a 1} {c 1}]")
	undo()
	expect("[{a 1} {b 4} {c 2}] [{b 1} {c 1}]")
	undoAll()
	expect(atFirst)
}
