package disruption_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
)

// emptyFleet has nodes of 8 GPUs, 16 to a rack and 16 racks to a block.
func emptyFleet(nodes int) (w world) {
	for i := range nodes {
		w.nodes = append(w.nodes, node{block: i / 256, rack: i / 16, gpus: 8, cpu: 64})
	}
	return w
}

// busyFleet is 95% full. Of 5,000 nodes, about 1,700 jobs take whole ones and 1,300 part of one.
func busyFleet(r *rand.Rand, nodes int) world {
	w := emptyFleet(nodes)
	add := func(level string, pods []pod) {
		w.jobs = append(w.jobs, job{name: fmt.Sprint("j", len(w.jobs)), pods: pods, level: level, priority: r.IntN(4), age: 60 + r.IntN(100_000)})
	}
	for n := 0; n < nodes; {
		switch kind := r.IntN(100); {
		case kind < 6:
			n++
		case kind < 25:
			for left, count := 8, 0; left > 0 && count < 4 && (count == 0 || r.IntN(8) > 0); count++ {
				gpus := min(oneOf(r, 1, 2, 4, 4), left)
				add("", on(gpus, n))
				left -= gpus
			}
			n++
		default:
			size := min(oneOf(r, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 8, 8), 16-n%16, nodes-n)
			level := oneOf(r, "", "rack", "block")
			if r.IntN(250) == 0 {
				size, level = min(64, 256-n%256, nodes-n), "block"
			}
			var pods []pod
			for ; size > 0; size, n = size-1, n+1 {
				pods = append(pods, on(8, n)...)
			}
			add(level, pods)
		}
	}
	return w
}

// cpuTime is that of the whole process, so it includes garbage collection and holds on a busy machine.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkPlan compares each plan with one Place of 2,304 pods on as many empty nodes, by their mean CPU time.
func BenchmarkPlan(b *testing.B) {
	const nodes = 5000
	snapshots := func(w world) func() *placement.Snapshot {
		v := view.Of("test", w.facts(), now)
		v.Tree()
		return func() *placement.Snapshot {
			return placement.NewSnapshot(v.State, placement.SnapshotOptions{Tree: v.Tree, Now: now})
		}
	}
	const places = 100
	empty, large := snapshots(emptyFleet(nodes)), job{name: "large", pods: pods(2304, 8)}.gang()
	start := cpuTime(b)
	for range places {
		if answer, err := empty().Place(b.Context(), large, placement.PlaceOptions{}); err != nil || !answer.Fits() {
			b.Fatal(answer, err)
		}
	}
	place := (cpuTime(b) - start) / places

	w := busyFleet(rand.New(rand.NewPCG(1, 1)), nodes)
	busy := snapshots(w)
	usage := busy().State().Meter().Usage(busy().State().AllNodes())
	b.Logf("%d workloads leave %d of %d GPUs free; one Place takes %s", len(w.jobs), usage.FreeGpus, usage.Gpus, place)
	var block []int
	for n := range 256 {
		block = append(block, n)
	}
	urgent, rack := job{name: "urgent", pods: pods(64, 8), level: "block", priority: 10}, job{name: "new", pods: pods(16, 8), level: "rack"}
	for _, bench := range []struct {
		name   string
		plan   func(*placement.Snapshot) (*disruption.Plan, error)
		gang   *job
		closed []int
	}{
		{name: "preempt", gang: &urgent, plan: func(s *placement.Snapshot) (*disruption.Plan, error) {
			return disruption.Preempt(b.Context(), s, urgent.gang(), 10, options)
		}},
		{name: "drain", closed: block, plan: func(s *placement.Snapshot) (*disruption.Plan, error) {
			return disruption.Drain(b.Context(), s, idsOf(s, block...), options)
		}},
		{name: "defragForARack", gang: &rack, plan: func(s *placement.Snapshot) (*disruption.Plan, error) {
			return disruption.Defragment(b.Context(), s, rack.gang(), options)
		}},
		{name: "defrag", plan: func(s *placement.Snapshot) (*disruption.Plan, error) {
			return disruption.Consolidate(b.Context(), s, options)
		}},
	} {
		b.Run("nodes=5000/"+bench.name, func(b *testing.B) {
			b.ReportAllocs()
			var plan *disruption.Plan
			start := cpuTime(b)
			for b.Loop() {
				var err error
				if plan, err = bench.plan(busy()); err != nil {
					b.Fatal(err)
				}
			}
			each := (cpuTime(b) - start) / time.Duration(b.N)
			b.ReportMetric(each.Seconds()*1000, "cpu-ms")
			b.ReportMetric(float64(each)/float64(place), "x-place")
			b.Logf("%s; %v; proven: %t", plan.Report.Summary, plan.Report.Cost, plan.Report.Proven)
			if len(plan.Victims) == 0 || !plan.Feasible() && bench.closed == nil {
				b.Fatal("the plan does nothing")
			}
			after := w.carryOut(b, plan.Report, bench.gang, bench.closed)
			if slices.ContainsFunc(after.jobs, func(j job) bool {
				return slices.ContainsFunc(j.pods, func(p pod) bool { return slices.Contains(bench.closed, p.node) })
			}) {
				b.Fatal("a pod is left on a drained node")
			}
		})
	}
}
