package disruption

import (
	"cmp"
	"math"
	"time"

	"github.com/isoline-project/isoline/internal/amount"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/running"
)

// cost is what some evictions disturb, apart from the priority. Costs compare in the order of the fields.
type cost struct{ gpus, gpuSeconds, pods int64 }

var infiniteCost = cost{gpus: math.MaxInt64}

func costOf(pods []running.Pod, now time.Time) (c cost) {
	for _, pod := range pods {
		var seconds int64
		if start := pod.Started(); !start.IsZero() {
			seconds = max(now.Unix()-start.Unix(), 0)
		}
		c = c.plus(cost{int64(pod.GPUs), amount.Times(seconds, max(int64(pod.GPUs), 1)), 1})
	}
	return c
}

func (c cost) plus(o cost) cost {
	return cost{c.gpus + o.gpus, amount.Add(c.gpuSeconds, o.gpuSeconds), c.pods + o.pods}
}

func (c cost) compare(o cost) int {
	return cmp.Or(cmp.Compare(c.gpus, o.gpus), cmp.Compare(c.gpuSeconds, o.gpuSeconds), cmp.Compare(c.pods, o.pods))
}

func (c cost) less(o cost) bool { return c.compare(o) < 0 }

func totalCost(victims []*Victim) *pb.PlanCost {
	var sum cost
	total := &pb.PlanCost{}
	for _, v := range victims {
		if sum = sum.plus(v.cost); total.Priority == nil || v.Workload.Priority > *total.Priority {
			total.Priority = new(v.Workload.Priority)
		}
	}
	total.Gpus, total.LostGpuSeconds, total.Pods = uint32(min(sum.gpus, math.MaxUint32)), sum.gpuSeconds, uint32(sum.pods)
	return total
}

// CompareCosts puts the cheaper first: by the highest priority disturbed, the GPUs, the run
// time lost, and the pods. Evicting nothing is the cheapest.
func CompareCosts(a, b *pb.PlanCost) int {
	return cmp.Or(cmp.Compare(min(a.GetPods(), 1), min(b.GetPods(), 1)), cmp.Compare(a.GetPriority(), b.GetPriority()),
		cmp.Compare(a.GetGpus(), b.GetGpus()), cmp.Compare(a.GetLostGpuSeconds(), b.GetLostGpuSeconds()), cmp.Compare(a.GetPods(), b.GetPods()))
}

// price is a cost in fractions, for bounds.
type price [3]float64

func (c cost) price() price { return price{float64(c.gpus), float64(c.gpuSeconds), float64(c.pods)} }

// plus adds a multiple of another price.
func (p price) plus(o price, times float64) price {
	return price{p[0] + o[0]*times, p[1] + o[1]*times, p[2] + o[2]*times}
}

// compare takes parts that differ only by rounding as equal.
func (p price) compare(o price) int {
	for i := range p {
		if difference := p[i] - o[i]; math.Abs(difference) > 1e-9+1e-13*math.Abs(p[i]) {
			return cmp.Compare(difference, 0)
		}
	}
	return 0
}

// ceiling returns the least cost that is not below the price.
func (p price) ceiling() cost {
	var parts [3]int64
	for i, part := range p {
		whole := math.Round(part)
		if math.Abs(part-whole) > 1e-4 {
			parts[i] = int64(max(math.Ceil(part), 0))
			break
		}
		parts[i] = int64(min(max(whole, 0), float64(amount.Max)))
	}
	return cost{parts[0], parts[1], parts[2]}
}
