package simulation

import (
	"cmp"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// samples is how many intervals the measured time is cut into.
const samples = 168

// sizeBounds has the fewest nodes of each class of jobs.
var sizeBounds = []uint32{1, 2, 8, 32}

// measure reads the runs of a replay that has ended.
func (r *replay) measure() *pb.PolicyResult {
	result := &pb.PolicyResult{LostGpuHours: r.lost / 3600, Defragmentations: r.defragmentations}
	nodeGPUs := int64(max(r.cluster.Hardware().NodeGPUs, 1))
	waits, spans, gangs := make([][]float64, len(sizeBounds)), make([]int, len(r.cluster.levels)), 0
	for _, j := range r.jobs {
		result.Interruptions += uint32(len(j.runs))
		if j.done {
			result.Interruptions--
		} else {
			result.UnfinishedJobs++
		}
		if len(j.runs) == 0 {
			continue
		}
		nodes, first := uint32(max((j.gpus()+nodeGPUs-1)/nodeGPUs, 1)), j.runs[0]
		above, _ := slices.BinarySearch(sizeBounds, nodes+1)
		waits[above-1] = append(waits[above-1], (first.start - seconds(j.SubmitSeconds)).Seconds())
		if nodes > 1 {
			gangs++
			for i, l := range r.cluster.levels {
				spans[i] += l.countDomains(first.nodes)
			}
		}
	}
	for size, each := range waits {
		if len(each) > 0 {
			result.Waits = append(result.Waits, describeWaits(size, each))
		}
	}
	for i, l := range r.cluster.levels {
		if gangs > 0 {
			result.Spans = append(result.Spans, &pb.MeanSpan{Level: l.name, Domains: float64(spans[i]) / float64(gangs)})
		}
	}
	r.measureUsage(result)
	return result
}

func (l level) countDomains(nodes []int) int {
	seen := sets.New[int]()
	for _, node := range nodes {
		seen.Insert(l.domainOf[node])
	}
	return len(seen)
}

func describeWaits(size int, waits []float64) *pb.WaitsOfSize {
	slices.Sort(waits)
	percentile := func(p int) float64 { return waits[(len(waits)*p+99)/100-1] } // the nearest rank
	described := &pb.WaitsOfSize{MinNodes: sizeBounds[size], Jobs: uint32(len(waits)), P50Seconds: percentile(50), P95Seconds: percentile(95), MaxSeconds: percentile(100)}
	if size+1 < len(sizeBounds) {
		described.MaxNodes = sizeBounds[size+1] - 1
	}
	return described
}

// usage is amounts at one time, or their sums over some seconds. All but waiting are of working nodes.
type usage struct{ gpus, allocated, partlyUsedNodes, fragmented, stranded, waiting float64 }

func (u *usage) add(other usage, times float64) {
	u.gpus += times * other.gpus
	u.allocated += times * other.allocated
	u.partlyUsedNodes += times * other.partlyUsedNodes
	u.fragmented += times * other.fragmented
	u.stranded += times * other.stranded
	u.waiting += times * other.waiting
}

func (u usage) allocatedPercent() float64 {
	if u.gpus == 0 {
		return 0
	}
	return 100 * u.allocated / u.gpus
}

// meter keeps a cluster's usage up to date as its nodes change.
type meter struct {
	nodes  []node
	faults []int
	// milliCPUsPerGPU is the least that any job asks for.
	milliCPUsPerGPU int64
	now             usage
}

func (m *meter) usageOf(i int) (u usage) {
	n := m.nodes[i]
	if m.faults[i] > 0 {
		return u
	}
	u.gpus, u.allocated = float64(n.gpus), float64(n.gpus-n.free.gpus)
	if n.free.gpus > 0 && n.free.gpus < n.gpus {
		u.partlyUsedNodes, u.fragmented = 1, float64(n.free.gpus)
	}
	if m.milliCPUsPerGPU > 0 {
		u.stranded = float64(max(n.free.gpus-n.free.milliCPUs/m.milliCPUsPerGPU, 0))
	}
	return u
}

func (m *meter) change(node int, taken resources, times int64, faults int) {
	m.now.add(m.usageOf(node), -1)
	m.nodes[node].free.add(taken, -times)
	m.faults[node] += faults
	m.now.add(m.usageOf(node), +1)
}

type meterChange struct {
	time  time.Duration
	apply func()
}

// newMeter returns the cluster before the trace, and what then happens to it, in order.
func (r *replay) newMeter() (m *meter, changes []meterChange) {
	m = &meter{nodes: slices.Clone(r.cluster.nodes), faults: make([]int, len(r.cluster.nodes)), milliCPUsPerGPU: math.MaxInt64}
	during := func(from, to time.Duration, apply func(sign int)) {
		changes = append(changes, meterChange{from, func() { apply(+1) }}, meterChange{to, func() { apply(-1) }})
	}
	for _, j := range r.jobs {
		if j.Gpus > 0 {
			m.milliCPUsPerGPU = min(m.milliCPUsPerGPU, j.shape.request.milliCPUs/j.shape.request.gpus)
		}
		wait, since := func(sign int) { m.now.waiting += float64(int64(sign) * j.gpus()) }, seconds(j.SubmitSeconds)
		for _, each := range j.runs {
			during(since, each.start, wait)
			during(each.start, each.end, func(sign int) {
				for _, node := range each.nodes {
					m.change(node, j.shape.request, int64(sign), 0)
				}
			})
			since = each.end
		}
		if !j.done && j.refusal == "" {
			during(since, never, wait)
		}
	}
	for _, f := range r.options.Faults {
		if node, usable := r.cluster.byName[f.Node]; usable {
			during(seconds(f.StartSeconds), seconds(f.StartSeconds)+seconds(f.DurationSeconds), func(sign int) { m.change(node, resources{}, 0, sign) })
		}
	}
	if m.milliCPUsPerGPU == math.MaxInt64 {
		m.milliCPUsPerGPU = 0
	}
	for i := range m.nodes {
		m.now.add(m.usageOf(i), +1)
	}
	slices.SortStableFunc(changes, func(a, b meterChange) int { return cmp.Compare(a.time, b.time) })
	return m, changes
}

func (r *replay) measureUsage(result *pb.PolicyResult) {
	span := cmp.Or(r.options.Measure, r.now)
	if result.MeasuredSeconds = span.Seconds(); span < time.Millisecond {
		return
	}
	m, changes := r.newMeter()
	var total usage
	var now time.Duration
	for i := range samples {
		var sum usage
		start, end := now, span-span/samples*time.Duration(samples-1-i)
		for now < end {
			for len(changes) > 0 && changes[0].time <= now {
				changes[0].apply()
				changes = changes[1:]
			}
			next := end
			if len(changes) > 0 {
				next = min(next, changes[0].time)
			}
			sum.add(m.now, (next - now).Seconds())
			now = next
		}
		total.add(sum, 1)
		length := (end - start).Seconds()
		result.Samples = append(result.Samples, &pb.SimulationSample{
			EndSeconds: end.Seconds(), AllocatedPercent: sum.allocatedPercent(), WaitingGpus: sum.waiting / length, PartlyUsedNodes: sum.partlyUsedNodes / length,
		})
	}
	result.AllocatedPercent, result.PartlyUsedNodes = total.allocatedPercent(), total.partlyUsedNodes/span.Seconds()
	result.FragmentedGpus, result.StrandedGpus = total.fragmented/span.Seconds(), total.stranded/span.Seconds()
}
