package devices

import (
	"math"
	"slices"

	"github.com/bits-and-blooms/bitset"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// census counts the devices that each request could have. Too few is a sure refusal, for which
// the allocator would need a time that grows exponentially, and give no reason.
type census struct {
	demand   *Demand
	matching *matching
	devices  []device
	statuses []deviceStatus
	// available is the devices that no claim has whole, and whose counters suffice. Shareable is
	// those that allow multiple allocations.
	available, shareable *bitset.BitSet
}

func newCensus(inv *inventory, d *Demand, m *matching, statuses []deviceStatus) *census {
	c := &census{demand: d, matching: m, devices: inv.devices(), statuses: statuses, available: new(bitset.BitSet), shareable: new(bitset.BitSet)}
	left := countersLeft(inv, statuses)
	for i, dev := range c.devices {
		available := !statuses[i].taken
		if !statuses[i].shared { // or else it has taken its counters already
			eachCounter(inv.pools[dev.pool], dev.Slice, dev.ConsumesCounters, func(name counter, value string) {
				needed := quantity(value)
				available = available && needed.Cmp(left[dev.pool][name]) <= 0
			})
		}
		c.available.SetTo(uint(i), available)
		c.shareable.SetTo(uint(i), dev.AllowMultipleAllocations)
	}
	return c
}

// countersLeft is by pool.
func countersLeft(inv *inventory, statuses []deviceStatus) []map[counter]resource.Quantity {
	left := make([]map[counter]resource.Quantity, len(inv.pools))
	for i, pool := range inv.pools {
		left[i] = map[counter]resource.Quantity{}
		for _, f := range pool.Slices {
			slice := f.GetResourceSlice()
			eachCounter(pool, slice, slice.SharedCounters, func(name counter, value string) { left[i][name] = quantity(value) })
		}
	}
	for i, dev := range inv.devices() {
		if statuses[i].taken || statuses[i].shared {
			eachCounter(inv.pools[dev.pool], dev.Slice, dev.ConsumesCounters, func(name counter, value string) {
				rest := left[dev.pool][name]
				rest.Sub(quantity(value))
				left[dev.pool][name] = rest
			})
		}
	}
	return left
}

// conditions says what is asked of a device, besides that it matches.
type conditions struct{ free, tolerated bool }

// supply is the devices that one alternative could have, and how many it needs.
type supply struct {
	devices *bitset.BitSet
	needed  int
	// exclusive is set if no other request can have a device that it takes.
	exclusive bool
}

func (c *census) supply(request, index int, asked conditions) supply {
	a, matches := c.demand.requests[request].alternatives[index], c.matching.candidates[request][index].matches
	s := supply{devices: matches.Clone(), needed: int(min(a.Count, math.MaxInt32))}
	if a.All {
		s.needed = max(int(matches.Count()), 1)
	}
	for i := range matches.EachSet() {
		status := &c.statuses[i]
		free := a.AdminAccess || c.available.Test(i) && hasCapacity(c.devices[i].Device.Device, a.Capacity, status.consumed)
		if asked.free && !free || asked.tolerated && !tolerates(a.Tolerations, status.taints) {
			s.devices.Clear(i)
		}
	}
	s.exclusive = !a.AdminAccess && s.devices.IntersectionCardinality(c.shareable) == 0
	return s
}

func tolerates(tolerations []*pb.Toleration, taints []*pb.Taint) bool {
	return !slices.ContainsFunc(taints, func(taint *pb.Taint) bool {
		return !slices.ContainsFunc(tolerations, func(t *pb.Toleration) bool {
			return resourceclaim.ToleratesTaint(apiToleration(t), apiTaint(taint))
		})
	})
}

// copies returns at most how many times some requests can all be met. A request needs devices
// for itself, and for each of the others that can have none but its devices.
func copies(supplies []supply) (n, scarcest int) {
	n = math.MaxInt32
	for i, s := range supplies {
		needed, found := s.needed, int(s.devices.Count())
		for j, other := range supplies {
			if j != i && s.exclusive && other.exclusive && other.devices.Any() && s.devices.IsSuperSet(other.devices) {
				needed += other.needed
			}
		}
		if needed > 0 && found/needed < n && (s.exclusive || found < needed) {
			n, scarcest = found/needed, i
		}
	}
	return n, scarcest
}

// shortRequest returns a request that has too few devices, or -1.
func (c *census) shortRequest(asked conditions) int {
	var required []int
	var supplies []supply
	for i, r := range c.demand.requests {
		met := false
		for index := range r.alternatives {
			s := c.supply(i, index, asked)
			met = met || int(s.devices.Count()) >= s.needed
			if len(r.alternatives) == 1 {
				required, supplies = append(required, i), append(supplies, s)
			}
		}
		if !met {
			return i
		}
	}
	if n, scarcest := copies(supplies); n == 0 {
		return required[scarcest]
	}
	return -1
}

// problems returns none if counting cannot rule the demand out.
func (c *census) problems() (list []problem) {
	short := c.shortRequest(conditions{free: true, tolerated: true})
	if short < 0 {
		if i := c.unmetConstraint(); i >= 0 {
			return []problem{{misaligned, i}}
		}
		return nil
	}
	if slices.ContainsFunc(c.matching.candidates[short], func(c candidates) bool { return c.unusable }) {
		return []problem{{unusablePool, short}}
	}
	if i := c.shortRequest(conditions{}); i >= 0 {
		return []problem{{missing, i}}
	}
	if i := c.shortRequest(conditions{free: true}); i >= 0 {
		list = append(list, problem{taken, i})
	}
	if i := c.shortRequest(conditions{tolerated: true}); i >= 0 {
		list = append(list, problem{tainted, i})
	}
	if len(list) == 0 { // it takes both to leave too few
		list = []problem{{taken, short}, {tainted, short}}
	}
	return list
}

// unmetConstraint returns a constraint that the free devices cannot meet, or -1.
func (c *census) unmetConstraint() int {
	supplies := make([][]supply, len(c.demand.constraints))
	for i, constraint := range c.demand.constraints {
		for _, request := range constraint.required {
			supplies[i] = append(supplies[i], c.supply(request, 0, conditions{free: true, tolerated: true}))
		}
	}
	for i, constraint := range c.demand.constraints {
		if len(supplies[i]) == 0 {
			continue
		}
		byValue := map[int]*bitset.BitSet{}
		for device, value := range c.matching.values[i] {
			if value != noValue && slices.ContainsFunc(supplies[i], func(s supply) bool { return s.devices.Test(uint(device)) }) {
				if byValue[value] == nil {
					byValue[value] = new(bitset.BitSet)
				}
				byValue[value].Set(uint(device))
			}
		}
		found, needed := 0, 0
		if constraint.Distinct {
			found = len(byValue)
			for _, s := range supplies[i] {
				needed += s.needed
			}
		} else {
			found, needed = alignedSets(supplies[i], byValue), c.rivals(i, supplies)
		}
		if found < needed {
			return i
		}
	}
	return -1
}

// alignedSets returns at most how many times some requests can be met, each time with one value.
func alignedSets(supplies []supply, byValue map[int]*bitset.BitSet) (total int) {
	for _, devices := range byValue {
		within := slices.Clone(supplies)
		for i := range within {
			within[i].devices = within[i].devices.Intersection(devices)
		}
		n, _ := copies(within)
		total = min(total+n, math.MaxInt32)
	}
	return total
}

// rivals counts a constraint and the later ones that ask the same for other requests, as each
// pair of a GPU and a NIC does.
func (c *census) rivals(first int, supplies [][]supply) (n int) {
	same := func(a, b supply) bool {
		return a.needed == b.needed && a.exclusive == b.exclusive && a.devices.Equal(b.devices)
	}
	var counted []int
	for i := first; i < len(supplies); i++ {
		other := c.demand.constraints[i]
		overlaps := slices.ContainsFunc(other.required, func(r int) bool { return slices.Contains(counted, r) })
		if !other.Distinct && !overlaps && other.Attribute == c.demand.constraints[first].Attribute && slices.EqualFunc(supplies[i], supplies[first], same) {
			n, counted = n+1, append(counted, other.required...)
		}
	}
	return n
}
