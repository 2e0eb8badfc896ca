package disruption_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/whatif"
)

var scale = flag.Int("scale", 1, "multiplies the number of random worlds")

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomJob(r *rand.Rand, name string, mostPods int) job {
	j := job{name: name, level: oneOf(r, "", "", "rack", "block"), priority: r.IntN(3), age: 1 + r.IntN(5), apart: r.IntN(6) == 0}
	j.pods = slices.Repeat([]pod{{gpus: oneOf(r, 1, 2, 2, 3, 4), cpu: oneOf(r, 1, 1, 3)}}, 1+r.IntN(mostPods))
	if len(j.pods) > 1 && r.IntN(4) == 0 {
		j.pods[0] = pod{gpus: oneOf(r, 1, 2), cpu: oneOf(r, 1, 5)}
	}
	return j
}

// randomWorld fills a few nodes with up to some number of pods.
func randomWorld(r *rand.Rand, mostNodes, mostPods int) world {
	w := world{allowed: []int{r.IntN(3), r.IntN(4)}}
	for i, perRack := range slices.Repeat([]int{oneOf(r, 2, 2, 3)}, 3+r.IntN(mostNodes-2)) {
		w.nodes = append(w.nodes, node{block: i / perRack / 2, rack: i / perRack, gpus: oneOf(r, 4, 4, 4, 2), cpu: 8})
	}
	for i, count := 0, 0; i < 3*mostPods; i++ {
		j := randomJob(r, fmt.Sprint("j", i), 3)
		j.protected, j.budget = r.IntN(12) == 0, oneOf(r, 0, 0, 0, 0, 1, 2)
		j.service = j.level == "" && r.IntN(3) == 0
		next, added := w.with(j)
		for _, p := range added {
			for _, n := range r.Perm(len(w.nodes)) {
				if next.accepts(p, n) {
					next.jobs[p.job].pods[p.pod].node = n
					break
				}
			}
		}
		if count+len(added) <= mostPods && !slices.ContainsFunc(next.jobs[added[0].job].pods, func(p pod) bool { return p.node == nowhere }) {
			w, count = next, count+len(added)
		}
	}
	w.nodes[0].cordoned = r.IntN(5) == 0
	return w
}

func scoreOf(plan *disruption.Plan) score {
	c := plan.Report.Cost
	if c.Priority == nil {
		return nothing
	}
	return score{int(*c.Priority), int(c.Gpus), int(c.LostGpuSeconds), int(c.Pods)}
}

func nodeNumber(name string) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(name, "n"))
	return n
}

// carryOut takes a plan's steps in a copy of the world, and fails at the first that breaks a rule.
func (w world) carryOut(t testing.TB, plan *pb.Plan, gang *job, closed []int) world {
	t.Helper()
	refs, evicted := map[string]ref{}, []ref{}
	for i, j := range w.jobs {
		for p := range j.pods {
			refs[j.podName(p)] = ref{i, p}
		}
	}
	w = w.without(nil)
	bind := func(r ref, node string) {
		if n := nodeNumber(node); node == "" || w.jobs[r.job].pods[r.pod].node != nowhere || !w.accepts(r, n) || slices.Contains(closed, n) {
			t.Fatalf("%s cannot start on %q", w.jobs[r.job].podName(r.pod), node)
		}
		w.jobs[r.job].pods[r.pod].node = nodeNumber(node)
	}
	for _, step := range plan.Steps {
		if step.Victim == nil {
			var added []ref
			w, added = w.with(*gang)
			for i, r := range added {
				bind(r, plan.Pods[i].Node)
			}
			gang = nil
		}
		for _, e := range plan.Evictions {
			switch r := refs[e.Name]; {
			case step.Victim == nil || e.GetVictim() != *step.Victim:
			case step.Action == pb.PlanAction_PLAN_ACTION_START:
				bind(r, e.ToNode)
			case w.jobs[r.job].protected || w.jobs[r.job].pods[r.pod].node != nodeNumber(e.Node):
				t.Fatalf("%s cannot be evicted from %s", e.Name, e.Node)
			default:
				w, evicted = w.without([]ref{r}), append(evicted, r)
			}
		}
	}
	for _, r := range evicted {
		if j := w.jobs[r.job]; !j.service && !slices.Contains(evicted, ref{r.job, (r.pod + 1) % len(j.pods)}) {
			t.Fatalf("%s loses only some of its pods", j.name)
		}
	}
	if gang != nil || len(evicted) != len(plan.Evictions) || !w.withinBudgets(evicted) || w.score(evicted) != scoreOf(&disruption.Plan{Report: plan}) {
		t.Fatal("the steps leave something out, overdraw a budget, or cost other than the plan says")
	}
	return w
}

func (w world) allRunning() bool {
	return !slices.ContainsFunc(w.jobs, func(j job) bool { return slices.ContainsFunc(j.pods, func(p pod) bool { return p.node == nowhere }) })
}

// forWorlds runs a check on seeded worlds. Each of the outcomes that it names must come up often.
func forWorlds(t *testing.T, count int, outcomes []string, check func(*testing.T, *rand.Rand) string) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range count * *scale {
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { seen[check(t, rand.New(rand.NewPCG(uint64(seed), 1)))]++ }) {
			return
		}
	}
	t.Log(seen)
	if seen[unproven] > count**scale/200 {
		t.Errorf("%d answers were right, but not proven", seen[unproven])
	}
	for _, outcome := range outcomes {
		if seen[outcome] < count/20 {
			t.Errorf("only %d of the worlds came out as %q", seen[outcome], outcome)
		}
	}
}

func compare(t *testing.T, w world, plan *disruption.Plan, err error, want score, feasible bool) string {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	if plan.Feasible() != feasible || feasible && scoreOf(plan) != want {
		t.Fatalf("brute force says feasible=%t at %v\n%+v\n%v", feasible, want, w, plan.Report)
	}
	switch {
	case !feasible && len(plan.Report.Blockers) == 0:
		t.Fatalf("nothing is said to block it\n%+v\n%v", w, plan.Report)
	case !plan.Report.Proven:
		return unproven
	case !feasible:
		return "impossible"
	case len(plan.Victims) > 1:
		return "several victims"
	}
	return fmt.Sprint(len(plan.Victims), " victims")
}

const unproven = "unproven"

var allOutcomes = []string{"impossible", "1 victims", "several victims"}

func TestPreemptionCostsWhatBruteForceFinds(t *testing.T) {
	forWorlds(t, 600, allOutcomes, func(t *testing.T, r *rand.Rand) string {
		w, j := randomWorld(r, 8, 14), randomJob(r, "urgent", 4)
		j.priority = oneOf(r, 2, 3, 3)
		plan, err := disruption.Preempt(t.Context(), snapshotOf(w.facts()), j.gang(), int32(j.priority), options)
		want, feasible := w.cheapest(j, false)
		outcome := compare(t, world{w.nodes, append(w.jobs, j), w.allowed}, plan, err, want, feasible)
		if feasible {
			w.carryOut(t, plan.Report, &j, nil)
		}
		return outcome
	})
}

func TestDefragmentationCostsWhatBruteForceFinds(t *testing.T) {
	forWorlds(t, 300, allOutcomes, func(t *testing.T, r *rand.Rand) string {
		var w world
		var j job
		for scattered := false; !scattered; { // it does not fit, though enough GPUs are free
			w, j = randomWorld(r, 6, 7), randomJob(r, "new", 2)
			j.pods[len(j.pods)-1].gpus = 4
			after, waiting := w.with(j)
			scattered = after.spareGPUs() >= 0 && !after.anyLayout(waiting, nil, always)
		}
		plan, err := disruption.Defragment(t.Context(), snapshotOf(w.facts()), j.gang(), options)
		want, feasible := w.cheapest(j, true)
		outcome := compare(t, world{w.nodes, append(w.jobs, j), w.allowed}, plan, err, want, feasible)
		if feasible && !w.carryOut(t, plan.Report, &j, nil).allRunning() {
			t.Fatal("a victim does not run again")
		}
		return outcome
	})
}

func idsOf(s *placement.Snapshot, nodes ...int) *roaring.Bitmap {
	ids := roaring.New()
	for _, n := range nodes {
		ids.Add(s.State().Node(nodeName(n)).ID)
	}
	return ids
}

func TestDrainCostsWhatBruteForceFinds(t *testing.T) {
	forWorlds(t, 500, allOutcomes, func(t *testing.T, r *rand.Rand) string {
		w := randomWorld(r, 8, 7)
		snapshot, nodes := snapshotOf(w.facts()), r.Perm(len(w.nodes))[:1+r.IntN(2)]
		plan, err := disruption.Drain(t.Context(), snapshot, idsOf(snapshot, nodes...), options)
		want, feasible := w.drain(nodes)
		outcome := compare(t, w, plan, err, want, feasible)
		if feasible && !w.carryOut(t, plan.Report, nil, nodes).allRunning() {
			t.Fatal("a victim does not run again")
		}
		return outcome
	})
}

func TestConsolidationFreesAndCostsWhatBruteForceFinds(t *testing.T) {
	forWorlds(t, 200, []string{"0 victims", "1 victims", "several victims"}, func(t *testing.T, r *rand.Rand) string {
		w := randomWorld(r, 6, 6)
		plan, err := disruption.Consolidate(t.Context(), snapshotOf(w.facts()), options)
		most, want := w.consolidate()
		outcome := compare(t, w, plan, err, want, true)
		if after := w.carryOut(t, plan.Report, nil, nil); !after.allRunning() || after.free() != most {
			t.Fatalf("brute force leaves %v nodes and racks free\n%+v\n%v", most, w, plan.Report)
		}
		return outcome
	})
}

func TestGrowthAddsWhatBruteForceFinds(t *testing.T) {
	forWorlds(t, 150, []string{"1", "2"}, func(t *testing.T, r *rand.Rand) string {
		w, j := randomWorld(r, 5, 10), randomJob(r, "new", 3)
		s := snapshotOf(w.facts())
		plan, err := whatif.Grow(t.Context(), s.State(), placement.SnapshotOptions{Tree: s.Tree}, j.gang())
		if err != nil {
			t.Fatal(err)
		}
		var got [2]int
		numbers := map[string]int{}
		grown := w
		for _, added := range plan.NewNodes {
			for _, name := range added.Names {
				copied := w.nodes[nodeNumber(added.Like)]
				copied.cordoned = false
				numbers[name], grown.nodes, got = len(grown.nodes), append(slices.Clip(grown.nodes), copied), [2]int{got[0] + 1, got[1] + copied.gpus}
			}
		}
		if want, feasible := w.grow(j); plan.GetFeasible() != feasible || got != want || !plan.Proven {
			t.Fatalf("brute force says feasible=%t with %v nodes and GPUs\n%+v\n%+v\n%v", feasible, want, w, j, plan)
		}
		for _, pod := range plan.Pods {
			if n, isNew := numbers[pod.Node]; isNew {
				pod.Node = nodeName(n)
			}
		}
		if plan.GetFeasible() {
			grown.carryOut(t, plan, &j, nil)
		}
		return fmt.Sprint(got[0])
	})
}
