package devices

import (
	"cmp"
	"slices"

	"github.com/bits-and-blooms/bitset"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// matchings is by the digests of a layout and of a demand.
var matchings = memo[[2]uint64, *matching]{limit: 1 << 12}

// matching says which of an inventory's devices could serve a demand if all were free. It does
// not change.
type matching struct {
	// candidates is by request and alternative.
	candidates [][]candidates
	// values has, by constraint and device, a number for the attribute's value, or noValue.
	values [][]int
	// footprints is by pool.
	footprints []footprint
	// orders is the orders in which schedulers may try the slices: each gives the rank of every
	// slice. The first is nil, for the order of their names.
	orders [][]int
	// unusable is a driver that has an incomplete or invalid pool here, if there is one.
	unusable string
	// unevaluated names something of the devices that bears on the demand and is not evaluated.
	unevaluated string
	// bindsToNode is set if a candidate is tied to the node for which it is allocated.
	bindsToNode bool
}

const noValue = -1

// candidates is the devices for one alternative.
type candidates struct {
	matches *bitset.BitSet
	// unusable is set if more match in a pool that is incomplete or invalid.
	unusable bool
	// failures is the devices on which a selector fails.
	failures []failure
}

type failure struct {
	device  int
	message string
}

// footprint is what a demand may take from a pool. Demands whose footprints do not meet cannot
// get in each other's way.
type footprint struct {
	devices  bitset.BitSet
	counters sets.Set[counter]
}

func (f *footprint) meets(other *footprint) bool {
	for c := range f.counters {
		if other.counters.Has(c) {
			return true
		}
	}
	return f.devices.IntersectionCardinality(&other.devices) > 0
}

// concerns reports whether any device matches the request, or might.
func (m *matching) concerns(request int) bool {
	return slices.ContainsFunc(m.candidates[request], func(c candidates) bool { return c.matches.Any() || c.unusable || len(c.failures) > 0 })
}

func (m *matching) concernsAny() bool {
	for request := range m.candidates {
		if m.concerns(request) {
			return true
		}
	}
	return false
}

func match(inv *inventory, d *Demand) *matching {
	return matchings.get([2]uint64{inv.layout(&d.reads), d.digest}, func() *matching {
		m := &matching{footprints: make([]footprint, len(inv.pools))}
		isUsable := make([]bool, len(inv.pools))
		for i, pool := range inv.pools {
			if isUsable[i] = usable(pool); !isUsable[i] {
				m.unusable = cmp.Or(m.unusable, pool.Driver)
			}
		}
		for _, r := range d.requests {
			list := make([]candidates, len(r.alternatives))
			for i, a := range r.alternatives {
				list[i] = m.findCandidates(inv, isUsable, a)
			}
			m.candidates = append(m.candidates, list)
		}
		for _, c := range d.constraints {
			m.values = append(m.values, m.numberValues(inv, c))
		}
		m.orders = m.sliceOrders(inv)
		return m
	})
}

func (m *matching) findCandidates(inv *inventory, isUsable []bool, a alternative) candidates {
	c := candidates{matches: bitset.New(uint(len(inv.devices())))}
	for i, dev := range inv.devices() {
		if !dev.reached {
			continue
		}
		result := selectDevice(a.selectors, dev.driver, dev.Device.Device)
		switch {
		case !isUsable[dev.pool]:
			c.unusable = c.unusable || result.matches
		case result.failure != "":
			c.failures = append(c.failures, failure{i, result.failure})
		case result.readsList:
			m.unevaluated = "attributes that are lists"
			c.matches.Set(uint(i))
		case result.matches && hasCapacity(dev.Device.Device, a.Capacity, nil):
			c.matches.Set(uint(i))
			m.addCandidate(inv, dev)
		}
	}
	return c
}

func (m *matching) addCandidate(inv *inventory, dev device) {
	if len(dev.UnevaluatedFields) > 0 {
		m.unevaluated = "the field " + dev.UnevaluatedFields[0]
	}
	m.bindsToNode = m.bindsToNode || dev.BindsToNode
	f := &m.footprints[dev.pool]
	f.devices.Set(uint(dev.inPool))
	eachCounter(inv.pools[dev.pool], dev.Slice, dev.ConsumesCounters, func(c counter, _ string) {
		if f.counters == nil {
			f.counters = sets.New[counter]()
		}
		f.counters.Insert(c)
	})
}

// hasCapacity reports whether a device has what is requested, before any rounding, besides what is consumed.
func hasCapacity(device *pb.Device, requested []*pb.NamedQuantity, consumed map[resourcev1.QualifiedName]resource.Quantity) bool {
	for _, r := range requested {
		i := slices.IndexFunc(device.Capacity, func(c *pb.DeviceCapacity) bool { return c.Name == r.Name })
		needed := quantity(r.Value)
		needed.Add(consumed[resourcev1.QualifiedName(r.Name)])
		if i < 0 || needed.Cmp(quantity(device.Capacity[i].Value)) > 0 {
			return false
		}
	}
	return true
}

func (m *matching) numberValues(inv *inventory, c constraint) []int {
	var numbers valueNumbers
	values, name := make([]int, len(inv.devices())), qualify("", c.Attribute)
	for i, dev := range inv.devices() {
		values[i] = noValue
		for _, a := range dev.Attributes { // a name with its domain wins over one without
			if qualify(dev.driver, a.Name) != name || values[i] != noValue && a.Name != c.Attribute {
				continue
			}
			values[i] = numbers.of(a)
			if a.Value == nil && m.footprints[dev.pool].devices.Test(uint(dev.inPool)) {
				m.unevaluated = "attributes that are lists"
			}
		}
	}
	return values
}

// sliceOrders allows for schedulers before Kubernetes 1.36, which try pools and slices in no
// fixed order. That matters where one request can be served from several. Up to three such slices
// are tried in every order, and more of them forward and backward.
func (m *matching) sliceOrders(inv *inventory) [][]int {
	rivals := sets.New[int]()
	for _, c := range slices.Concat(m.candidates...) {
		serving := sets.New[int]()
		for i := range c.matches.EachSet() {
			serving.Insert(inv.devices()[i].slice)
		}
		if len(serving) > 1 {
			rivals = rivals.Union(serving)
		}
	}
	orders, sorted := [][]int{nil}, sets.List(rivals)
	if len(sorted) == 0 {
		return orders
	}
	add := func(permuted []int) {
		ranks := make([]int, inv.devices()[len(inv.devices())-1].slice+1)
		for slice := range ranks {
			ranks[slice] = slice
		}
		for i, slice := range permuted {
			ranks[slice] = sorted[i]
		}
		orders = append(orders, ranks)
	}
	rotations := 1
	if len(sorted) == 3 {
		rotations = 3
	}
	for i := range rotations {
		rotated := slices.Concat(sorted[i:], sorted[:i])
		if i > 0 {
			add(rotated)
		}
		slices.Reverse(rotated)
		add(rotated)
	}
	return orders
}
