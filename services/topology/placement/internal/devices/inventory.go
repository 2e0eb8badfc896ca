package devices

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// inventory is the devices from which one allocation chooses. That of a node may stand for all
// nodes whose devices the question cannot tell from its own.
type inventory struct {
	id    uint64
	pools []*model.DevicePool
	// status is a digest of the pools' taints and allocations.
	status uint64
	// own is set if the pools are exactly those of one node.
	own *model.NodeDevices
	// reaches says which devices can be chosen. If it is nil, all can.
	reaches func(*model.Device) bool

	// These are worked out on first use.
	list    []device
	layouts []layout
	empty   *load
}

// device is a device with its place in an inventory.
type device struct {
	*model.Device
	driver string
	// pool and slice count through the inventory, and inPool through the pool's devices.
	pool, slice, inPool int
	reached             bool
}

type layout struct{ reads, digest uint64 }

// devices returns the devices in the order in which they are allocated.
func (inv *inventory) devices() []device {
	if inv.list != nil {
		return inv.list
	}
	size, slice := 0, -1
	for _, pool := range inv.pools {
		size += len(pool.Devices)
	}
	inv.list = make([]device, 0, size)
	for p, pool := range inv.pools {
		for i := range pool.Devices {
			d := &pool.Devices[i]
			if i == 0 || d.Slice != pool.Devices[i-1].Slice {
				slice++
			}
			inv.list = append(inv.list, device{d, pool.Driver, p, slice, i, inv.reaches == nil || inv.reaches(d)})
		}
	}
	return inv.list
}

// layout returns a digest of all that allocations can see of the devices, apart from their
// taints and who uses them.
func (inv *inventory) layout(r *reads) uint64 {
	for _, l := range inv.layouts {
		if l.reads == r.digest {
			return l.digest
		}
	}
	var digest uint64
	if inv.own != nil {
		digest = nodeLayout(inv.own, r)
	} else {
		digest = inv.digestLayout(r)
	}
	inv.layouts = append(inv.layouts, layout{r.digest, digest})
	return digest
}

func nodeLayout(own *model.NodeDevices, r *reads) uint64 {
	return own.Digest(r.digest, func() uint64 { return (&inventory{pools: own.Pools}).digestLayout(r) })
}

func (inv *inventory) digestLayout(r *reads) uint64 {
	var d digester
	d.reset()
	for _, pool := range inv.pools {
		d.text(pool.Driver)
		d.flags(usable(pool))
		d.number(int64(len(pool.Devices)))
		for _, f := range pool.Slices {
			d.number(int64(len(f.GetResourceSlice().Devices)))
			digestCounters(&d, f.GetResourceSlice().SharedCounters)
		}
	}
	var values valueNumbers
	for _, dev := range inv.devices() {
		d.flags(dev.reached, dev.AllowMultipleAllocations, dev.HasBindingConditions, dev.BindsToNode)
		d.text(dev.UnevaluatedFields...)
		digestCapacity(&d, dev.Device.Device)
		digestCounters(&d, dev.ConsumesCounters)
		for _, a := range dev.Attributes {
			if r.selected.has(dev.driver, a.Name) {
				digestAttribute(&d, a)
			} else if r.constrained.has(dev.driver, a.Name) {
				d.text(a.Name)
				d.flags(a.Value == nil)
			}
			if r.constrained.has(dev.driver, a.Name) {
				d.number(int64(values.of(a)))
			}
		}
		d.text("")
	}
	return d.sum()
}

// attributeValue is comparable.
type attributeValue struct {
	kind   byte
	text   string
	number int64
}

func valueOf(a *pb.DeviceAttribute) attributeValue {
	switch v := a.Value.(type) {
	case *pb.DeviceAttribute_StringValue:
		return attributeValue{kind: 's', text: v.StringValue}
	case *pb.DeviceAttribute_VersionValue:
		return attributeValue{kind: 'v', text: v.VersionValue}
	case *pb.DeviceAttribute_IntValue:
		return attributeValue{kind: 'i', number: v.IntValue}
	case *pb.DeviceAttribute_BoolValue:
		return attributeValue{kind: 'b', text: strconv.FormatBool(v.BoolValue)}
	}
	return attributeValue{}
}

// valueNumbers numbers values in the order in which they are met.
type valueNumbers []attributeValue

func (n *valueNumbers) of(a *pb.DeviceAttribute) int {
	value := valueOf(a)
	if i := slices.Index(*n, value); i >= 0 {
		return i
	}
	*n = append(*n, value)
	return len(*n) - 1
}

func digestAttribute(d *digester, a *pb.DeviceAttribute) {
	value := valueOf(a)
	d.text(a.Name, value.text)
	d.number(int64(value.kind))
	d.number(value.number)
}

func digestCapacity(d *digester, device *pb.Device) {
	d.number(int64(len(device.Capacity)))
	for _, c := range device.Capacity {
		d.text(c.Name, c.Value)
		d.flags(c.RequestPolicy != nil)
		if p := c.RequestPolicy; p != nil {
			d.text(p.DefaultValue, p.Min, p.Max, p.Step)
			d.text(p.ValidValues...)
			d.text("")
		}
	}
}

func digestCounters(d *digester, list []*pb.CounterSet) {
	d.number(int64(len(list)))
	for _, set := range list {
		d.text(set.Name)
		digestQuantities(d, set.Counters)
	}
}

func digestQuantities(d *digester, list []*pb.NamedQuantity) {
	d.number(int64(len(list)))
	for _, q := range list {
		d.text(q.Name, q.Value)
	}
}

// counter identifies one counter of a pool.
type counter struct{ set, name string }

// counterSetName returns the name that a slice's counter set has within its pool. Kubernetes 1.34
// keeps counters in the slice of the devices that take from them, and names them within that slice.
func counterSetName(pool *model.DevicePool, slice *pb.ResourceSlice, name string) string {
	if len(slice.SharedCounters) == 0 || len(slice.Devices) == 0 {
		return name
	}
	position := slices.IndexFunc(pool.Slices, func(f *pb.Fact) bool { return f.GetResourceSlice() == slice })
	return strconv.Itoa(position) + "/" + name
}

// eachCounter calls visit with each counter in some sets of a slice, and its amount.
func eachCounter(pool *model.DevicePool, slice *pb.ResourceSlice, list []*pb.CounterSet, visit func(counter, string)) {
	for _, set := range list {
		setName := counterSetName(pool, slice, set.Name)
		for _, c := range set.Counters {
			visit(counter{setName, c.Name}, c.Value)
		}
	}
}

// usable reports whether devices are allocated from a pool: it is complete, no name repeats,
// and it has every counter that its devices take from.
func usable(pool *model.DevicePool) bool {
	valid := pool.Complete
	counterSets, names := sets.New[string](), make(sets.Set[string], len(pool.Devices))
	counters := sets.New[counter]()
	for _, f := range pool.Slices {
		slice := f.GetResourceSlice()
		for _, set := range slice.SharedCounters {
			name := counterSetName(pool, slice, set.Name)
			valid = valid && !counterSets.Has(name)
			counterSets.Insert(name)
		}
		eachCounter(pool, slice, slice.SharedCounters, func(c counter, _ string) { counters.Insert(c) })
	}
	for _, d := range pool.Devices {
		names.Insert(d.Name)
		eachCounter(pool, d.Slice, d.ConsumesCounters, func(c counter, _ string) { valid = valid && counters.Has(c) })
	}
	return valid && len(names) == len(pool.Devices)
}
