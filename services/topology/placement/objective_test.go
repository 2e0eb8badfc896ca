package placement_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
)

// fewestDomains finds the best cost of any placement, by trying every set of nodes and every way
// to fill it. It knows only GPUs and CPUs, and a cost is the numbers of blocks, racks and nodes.
type fewestDomains struct {
	nodes []smallNode
	pods  [][2]int
}

type smallNode struct {
	block, rack int
	free        [2]int
}

func (f *fewestDomains) cost(used func(node int) bool) [3]int {
	blocks, racks, nodes := map[int]bool{}, map[[2]int]bool{}, 0
	for i, n := range f.nodes {
		if used(i) {
			blocks[n.block], racks[[2]int{n.block, n.rack}] = true, true
			nodes++
		}
	}
	return [3]int{len(blocks), len(racks), nodes}
}

func (f *fewestDomains) best() (best [3]int, found bool) {
	type candidate struct {
		set  int
		cost [3]int
	}
	var all []candidate
	for set := 1; set < 1<<len(f.nodes); set++ {
		all = append(all, candidate{set, f.cost(func(node int) bool { return set>>node&1 == 1 })})
	}
	slices.SortFunc(all, func(a, b candidate) int { return slices.Compare(a.cost[:], b.cost[:]) })
	if !f.fills(all[len(all)-1].set, 0, 0) {
		return best, false
	}
	return all[slices.IndexFunc(all, func(c candidate) bool { return f.fills(c.set, 0, 0) })].cost, true
}

// fills reports whether the pods from one on fit on a set of nodes. Equal pods take nodes in order.
func (f *fewestDomains) fills(set, pod, previous int) bool {
	if pod == len(f.pods) {
		return true
	}
	need := f.pods[pod]
	if pod == 0 || need != f.pods[pod-1] {
		previous = 0
	}
	for i := previous; i < len(f.nodes); i++ {
		if free := &f.nodes[i].free; set>>i&1 == 1 && free[0] >= need[0] && free[1] >= need[1] {
			free[0], free[1] = free[0]-need[0], free[1]-need[1]
			ok := f.fills(set, pod+1, i)
			free[0], free[1] = free[0]+need[0], free[1]+need[1]
			if ok {
				return true
			}
		}
	}
	return false
}

func TestPlaceUsesTheFewestDomains(t *testing.T) {
	placed, optimal, wide := 0, 0, 0
	for seed := range uint64(1000) {
		rng := rand.New(rand.NewPCG(seed, 1))
		var text strings.Builder
		oracle := &fewestDomains{}
		for i := range 6 + rng.IntN(5) {
			n := smallNode{rng.IntN(3), rng.IntN(3), [2]int{2 + rng.IntN(7), 4 + rng.IntN(13)}}
			oracle.nodes = append(oracle.nodes, n)
			fmt.Fprintf(&text, "node n%d block=b%d rack=r%d gpu=%d cpu=%d\n", i, n.block, n.rack, n.free[0], n.free[1])
		}
		for role := range 1 + rng.IntN(3) {
			pods, need := 1+rng.IntN(4), [2]int{1 + rng.IntN(5), 1 + rng.IntN(7)}
			oracle.pods = append(oracle.pods, slices.Repeat([][2]int{need}, pods)...)
			fmt.Fprintf(&text, "role r%d pods=%d gpu=%d cpu=%d\n", role, pods, need[0], need[1])
		}

		answer := newWorld(text.String()).place(t)
		want, feasible := oracle.best()
		if answer.Fits() != feasible {
			t.Fatalf("seed %d: brute force says %t\n%s%s", seed, feasible, &text, render(answer))
		}
		if !feasible {
			continue
		}
		got := oracle.cost(func(node int) bool {
			return slices.ContainsFunc(answer.Pins, func(pin placement.Pin) bool { return pin.Node == fmt.Sprint("n", node) })
		})
		placed++
		if want[1] > 1 {
			wide++
		}
		if got == want {
			optimal++
		} else {
			t.Logf("seed %d: uses %v blocks, racks and nodes, where %v will do", seed, got, want)
		}
	}
	t.Logf("%d of %d placements are optimal; %d need several racks", optimal, placed, wide)
	if optimal*100 < placed*99 || wide < 300 {
		t.Errorf("%d of %d placements are optimal, and %d need several racks", optimal, placed, wide)
	}
}

// unevenRack makes roles of 16 pods, and a rack that they are known to fit:
// it deals the pods to 4, 8 or 16 nodes at random, and gives each node a little more than it was dealt.
func unevenRack(rng *rand.Rand, roles, percent int) string {
	var text strings.Builder
	dealt := make([][3]int, 4<<rng.IntN(3))
	for role := range roles {
		need := [3]int{rng.IntN(5) * 100, 100 + rng.IntN(3000), 100 + rng.IntN(3000)}
		fmt.Fprintf(&text, "role r%d pods=16 gpu=%d cpu=%d memory=%d\n", role, need[0], need[1], need[2])
		for range 16 {
			node := &dealt[rng.IntN(len(dealt))]
			for i := range need {
				node[i] += need[i]
			}
		}
	}
	for i, n := range dealt {
		fmt.Fprintf(&text, "node n%d block=x rack=r gpu=%d cpu=%d memory=%d\n", i, n[0]*100/percent, n[1]*100/percent, n[2]*100/percent)
	}
	return text.String()
}

// evenRack makes a rack of equal nodes, each of which holds one pod of every role. The roles'
// requests are random shares of the given percentage of a node.
func evenRack(rng *rand.Rand, roles, percent int) string {
	shares := func() (amounts []int) {
		cuts := []int{0, 100 * percent}
		for range roles - 1 {
			cuts = append(cuts, rng.IntN(100*percent))
		}
		slices.Sort(cuts)
		for i := range roles {
			amounts = append(amounts, cuts[i+1]-cuts[i])
		}
		return amounts
	}
	text, cpu, memory := "node n1..16 block=x rack=r cpu=10000 memory=10000\n", shares(), shares()
	for role := range roles {
		text += fmt.Sprintf("role r%d pods=16 cpu=%d memory=%d\n", role, cpu[role], memory[role])
	}
	return text
}

// mixedRack fills equal nodes with pods of random roles until the given percentage of each
// node's CPUs is used, or as near to that as it comes.
func mixedRack(rng *rand.Rand, roles, percent int) string {
	const size = 10000
	needs, counts := make([][2]int, roles), make([]int, roles)
	for i := range needs {
		needs[i] = [2]int{500 + rng.IntN(4000), 500 + rng.IntN(3000)}
	}
	for range 16 {
		var best []int
		most := 0
		for try := 0; try < 200 && most < size*percent/100; try++ {
			var used [2]int
			var pods []int
			for range 30 {
				if role := rng.IntN(roles); used[0]+needs[role][0] <= size && used[1]+needs[role][1] <= size {
					used, pods = [2]int{used[0] + needs[role][0], used[1] + needs[role][1]}, append(pods, role)
				}
			}
			if used[0] > most {
				best, most = pods, used[0]
			}
		}
		for _, role := range best {
			counts[role]++
		}
	}
	text := fmt.Sprintf("node n1..16 block=x rack=r cpu=%d memory=%d\n", size, size)
	for role, need := range needs {
		if counts[role] > 0 {
			text += fmt.Sprintf("role r%d pods=%d cpu=%d memory=%d\n", role, counts[role], need[0], need[1])
		}
	}
	return text
}

func TestGangsThatNearlyFillARackArePlaced(t *testing.T) {
	for name, generate := range map[string]func(*rand.Rand, int, int) string{"uneven nodes": unevenRack, "one of each": evenRack, "mixed nodes": mixedRack} {
		t.Run(name, func(t *testing.T) {
			const cases = 300
			gaveUp := 0
			for seed := range uint64(cases) {
				roles, percent := 5, 95
				if seed%3 == 0 {
					roles, percent = 3+int(seed/3%2), 80+int(seed/3%16)
				}
				w := newWorld(generate(rand.New(rand.NewPCG(seed, 2)), roles, percent) + "gang require=rack")
				switch answer := w.place(t); answer.Report.Verdict {
				case pb.Verdict_VERDICT_FITS:
					checkResources(t, w, answer)
				case pb.Verdict_VERDICT_GAVE_UP:
					gaveUp++
				default:
					t.Fatalf("seed %d: %s", seed, render(answer))
				}
			}
			t.Logf("gave up on %d of %d", gaveUp, cases)
			if gaveUp*100 >= cases {
				t.Errorf("gave up on %d of %d", gaveUp, cases)
			}
		})
	}
}

// checkResources sums the pins' requests on each node.
func checkResources(t *testing.T, w *world, answer *placement.Placement) {
	t.Helper()
	used := map[[2]string]int64{}
	for _, pin := range answer.Pins {
		for resource, amount := range pin.Member.Spec.Requests {
			used[[2]string{pin.Node, resource}] += amount
		}
	}
	for _, f := range w.facts {
		for resource, amount := range f.GetNode().GetAllocatable() {
			if used[[2]string{f.Key.Name, resource}] > amount {
				t.Fatalf("node %s has too little %s for\n%s", f.Key.Name, resource, render(answer))
			}
		}
	}
}

// countBy counts a role's pins by a label of their nodes.
func countBy(w *world, answer *placement.Placement, role, key string) map[string]int {
	counts, labels := map[string]int{}, map[string]string{}
	for _, f := range w.facts {
		labels[f.Key.Name] = f.Labels[key]
	}
	for _, pin := range answer.Pins {
		if pin.Role == role {
			counts[labels[pin.Node]]++
		}
	}
	return counts
}

func TestHelpersJoinWorkersThatWouldFillTheirNodes(t *testing.T) {
	w := newWorld(fleet(512, 0, idle).String() + "role worker pods=8 cpu=24\nrole helper pods=8 cpu=24 near=worker/host")
	answer := w.place(t)
	workers, helpers := countBy(w, answer, "worker", hostname), countBy(w, answer, "helper", hostname)
	if len(workers) != 8 || !maps.Equal(workers, helpers) || len(countBy(w, answer, "worker", "rack")) != 1 {
		t.Error(render(answer))
	}
}

func TestPodsSpreadByHostAndByRack(t *testing.T) {
	for _, policy := range []string{"", " ignore-affinity"} {
		w := newWorld(fleet(512, 0, idle).String() + "role web pods=600 cpu=1 spread=web/host spread2=web/rack" + policy)
		answer := w.place(t)
		for key, domains := range map[string]int{hostname: 512, "rack": 32} {
			counts := slices.Collect(maps.Values(countBy(w, answer, "web", key)))
			if len(counts) != domains || slices.Max(counts)-slices.Min(counts) > 1 {
				t.Fatalf("by %s%s: %s, in %d domains", key, policy, answer.Report.Summary, len(counts))
			}
		}
	}
}

func TestCapacityGrowsWithTheCluster(t *testing.T) {
	for _, gang := range []string{
		"role web cpu=1 spread=web/zone", "role web cpu=1 spread=web/host spread2=web/zone", "role web pods=8 cpu=1 spread=web/rack",
		"role web pods=2 cpu=4 spread=web/zone\nrole db cpu=8", "role web cpu=1 anti=web/host", "role web pods=3 cpu=8 spread=web/zone require=block",
		"role web pods=4 cpu=8 spread=web/zone slice=2 slice-require=rack",
	} {
		previous := uint32(0)
		for _, nodes := range []int{48, 240, 2160} {
			w := newWorld(fleet(nodes, 0, idle).String() + gang)
			report, err := w.snapshot().Capacity(t.Context(), &w.gang)
			if err != nil {
				t.Fatal(err)
			}
			t.Log(gang, nodes, report.Gangs, report.AtLeast)
			if report.Gangs <= previous {
				t.Errorf("%s: %d fit on %d nodes, but %d on fewer", gang, report.Gangs, nodes, previous)
			}
			previous = report.Gangs
		}
	}
}

func TestAContextEndsTheSearch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	w := newWorld("node a1..40 block=x rack=a\nrole big pods=30 gpu=5 port=1\nrole small pods=21 gpu=4")
	patient, impatient := w.snapshot(), w.snapshot()
	if _, err := patient.Place(t.Context(), &w.gang, placement.PlaceOptions{}); err != nil {
		t.Fatal(err)
	}
	_, placeErr := impatient.Place(ctx, &w.gang, placement.PlaceOptions{})
	_, capacityErr := impatient.Capacity(ctx, &w.gang)
	_, _, fitErr := impatient.Fit(ctx, w.gang.Roles[0].Members[0].Pod, true)
	for _, err := range []error{placeErr, capacityErr, fitErr} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
	if impatient.Work()*100 > patient.Work() {
		t.Errorf("worked %d, against %d for a whole search", impatient.Work(), patient.Work())
	}
}
