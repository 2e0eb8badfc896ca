package devices

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/isoline-project/isoline/internal/amount"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// The allocator is given Kubernetes objects that are made from an inventory. Their names are
// positions, so that its answer holds for every node of that layout.

var (
	apiNode = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "here"}}
	// otherNode has the devices that cannot be chosen, but may take from the counters.
	otherNode = "elsewhere"
)

// quantity reads an amount of a fact. One that no API server would accept counts as zero.
func quantity(text string) resource.Quantity {
	q, _ := amount.Quantity(text)
	return q
}

func optionalQuantity(text string) *resource.Quantity {
	if text == "" {
		return nil
	}
	return new(quantity(text))
}

func apiAttributes(driver string, device *pb.Device, wanted ...attributeSet) map[resourcev1.QualifiedName]resourcev1.DeviceAttribute {
	attributes := map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{}
	for _, a := range device.Attributes {
		if !slices.ContainsFunc(wanted, func(set attributeSet) bool { return set.has(driver, a.Name) }) {
			continue
		}
		switch name := resourcev1.QualifiedName(a.Name); v := a.Value.(type) {
		case *pb.DeviceAttribute_StringValue:
			attributes[name] = resourcev1.DeviceAttribute{StringValue: &v.StringValue}
		case *pb.DeviceAttribute_IntValue:
			attributes[name] = resourcev1.DeviceAttribute{IntValue: &v.IntValue}
		case *pb.DeviceAttribute_BoolValue:
			attributes[name] = resourcev1.DeviceAttribute{BoolValue: &v.BoolValue}
		case *pb.DeviceAttribute_VersionValue:
			attributes[name] = resourcev1.DeviceAttribute{VersionValue: &v.VersionValue}
		}
	}
	return attributes
}

func apiCapacity(device *pb.Device) map[resourcev1.QualifiedName]resourcev1.DeviceCapacity {
	capacities := make(map[resourcev1.QualifiedName]resourcev1.DeviceCapacity, len(device.Capacity))
	for _, c := range device.Capacity {
		capacities[resourcev1.QualifiedName(c.Name)] = resourcev1.DeviceCapacity{Value: quantity(c.Value), RequestPolicy: apiPolicy(c.RequestPolicy)}
	}
	return capacities
}

func apiPolicy(p *pb.CapacityRequestPolicy) *resourcev1.CapacityRequestPolicy {
	if p == nil {
		return nil
	}
	policy := &resourcev1.CapacityRequestPolicy{Default: optionalQuantity(p.DefaultValue)}
	for _, value := range p.ValidValues {
		policy.ValidValues = append(policy.ValidValues, quantity(value))
	}
	if p.Min != "" {
		policy.ValidRange = &resourcev1.CapacityRequestPolicyRange{Min: optionalQuantity(p.Min), Max: optionalQuantity(p.Max)}
		if step := quantity(p.Step); step.Sign() > 0 { // the allocator divides by it, and a dump may hold anything
			policy.ValidRange.Step = &step
		}
	}
	return policy
}

func apiTaint(t *pb.Taint) resourcev1.DeviceTaint {
	return resourcev1.DeviceTaint{Key: t.Key, Value: t.Value, Effect: resourcev1.DeviceTaintEffect(t.Effect)}
}

func apiToleration(t *pb.Toleration) resourcev1.DeviceToleration {
	return resourcev1.DeviceToleration{
		Key: t.Key, Operator: resourcev1.DeviceTolerationOperator(t.Operator), Value: t.Value, Effect: resourcev1.DeviceTaintEffect(t.Effect),
	}
}

func apiCounters(set *pb.CounterSet) map[string]resourcev1.Counter {
	counters := make(map[string]resourcev1.Counter, len(set.Counters))
	for _, c := range set.Counters {
		counters[c.Name] = resourcev1.Counter{Value: quantity(c.Value)}
	}
	return counters
}

func apiDevice(inv *inventory, index int, r *reads, taints []*pb.Taint) resourcev1.Device {
	dev := inv.devices()[index]
	out := resourcev1.Device{
		Name: strconv.Itoa(index), Attributes: apiAttributes(dev.driver, dev.Device.Device, r.selected, r.constrained),
		Capacity: apiCapacity(dev.Device.Device), AllowMultipleAllocations: &dev.AllowMultipleAllocations,
	}
	for _, set := range dev.ConsumesCounters {
		name := counterSetName(inv.pools[dev.pool], dev.Slice, set.Name)
		out.ConsumesCounters = append(out.ConsumesCounters, resourcev1.DeviceCounterConsumption{CounterSet: name, Counters: apiCounters(set)})
	}
	for _, taint := range taints {
		out.Taints = append(out.Taints, apiTaint(taint))
	}
	if dev.HasBindingConditions {
		out.BindingConditions = []string{"prepared"}
	}
	return out
}

// apiSlices returns the usable pools, with their slices in an order, and what is allocated from them.
func apiSlices(inv *inventory, r *reads, statuses []deviceStatus, ranks []int) ([]*resourcev1.ResourceSlice, structured.AllocatedState) {
	rankOf := func(dev device) int {
		if ranks == nil {
			return dev.slice
		}
		return ranks[dev.slice]
	}
	var all []*resourcev1.ResourceSlice
	allocated := structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
	end := 0
	for _, pool := range inv.pools {
		start := end
		end += len(pool.Devices)
		if start == end || !usable(pool) {
			continue
		}
		first := slices.MinFunc(inv.devices()[start:end], func(a, b device) int { return rankOf(a) - rankOf(b) })
		poolName, byName := sortable(rankOf(first)), map[string]*resourcev1.ResourceSlice{}
		slice := func(name string, node *string) *resourcev1.ResourceSliceSpec {
			if byName[name] == nil {
				byName[name] = &resourcev1.ResourceSlice{
					ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.ResourceSliceSpec{Driver: pool.Driver, NodeName: node},
				}
			}
			return &byName[name].Spec
		}
		for _, f := range pool.Slices {
			for _, set := range f.GetResourceSlice().SharedCounters {
				spec, name := slice("counters", &apiNode.Name), counterSetName(pool, f.GetResourceSlice(), set.Name)
				spec.SharedCounters = append(spec.SharedCounters, resourcev1.CounterSet{Name: name, Counters: apiCounters(set)})
			}
		}
		for i := start; i < end; i++ {
			name, node := otherNode, &otherNode
			if dev := inv.devices()[i]; dev.reached {
				name, node = sortable(rankOf(dev)), &apiNode.Name
			}
			spec := slice(name, node)
			spec.Devices = append(spec.Devices, apiDevice(inv, i, r, statuses[i].taints))

			id := structured.MakeDeviceID(pool.Driver, poolName, strconv.Itoa(i))
			if statuses[i].taken {
				allocated.AllocatedDevices.Insert(id)
			} else if statuses[i].shared {
				allocated.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, nil))
				allocated.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, statuses[i].consumed))
			}
		}
		for _, s := range byName {
			s.Spec.Pool = resourcev1.ResourcePool{Name: poolName, ResourceSliceCount: int64(len(byName))}
			all = append(all, s) // the allocator sorts them
		}
	}
	return all, allocated
}

func sortable(n int) string { return fmt.Sprintf("%08d", n) }

func apiSelectors(expressions []string) (selectors []resourcev1.DeviceSelector) {
	for _, expression := range expressions {
		selectors = append(selectors, resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: expression}})
	}
	return selectors
}

// apiClaims returns a demand's claims with only its first requests and constraints.
func apiClaims(d *Demand, requests, constraints int) []*resourcev1.ResourceClaim {
	claims := make([]*resourcev1.ResourceClaim, len(d.claims))
	for i, claim := range d.claims {
		claims[i] = &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(claim.Name, "for extended resources")}}
	}
	for _, r := range d.requests[:requests] {
		devices := &claims[r.claim].Spec.Devices
		devices.Requests = append(devices.Requests, apiRequest(d.claims[r.claim].Spec.Requests[r.index]))
	}
	for _, c := range d.constraints[:constraints] {
		constraint := resourcev1.DeviceConstraint{Requests: c.Requests, MatchAttribute: new(resourcev1.FullyQualifiedName(c.Attribute))}
		if c.Distinct {
			constraint.MatchAttribute, constraint.DistinctAttribute = nil, constraint.MatchAttribute
		}
		devices := &claims[c.claim].Spec.Devices
		devices.Constraints = append(devices.Constraints, constraint)
	}
	return claims
}

func apiRequest(r *pb.DeviceRequest) resourcev1.DeviceRequest {
	request := resourcev1.DeviceRequest{Name: r.Name}
	for _, a := range r.Alternatives {
		sub := resourcev1.DeviceSubRequest{
			Name: a.Name, DeviceClassName: a.DeviceClass, Selectors: apiSelectors(a.Selectors),
			AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: a.Count,
		}
		if a.All {
			sub.AllocationMode = resourcev1.DeviceAllocationModeAll
		}
		for _, t := range a.Tolerations {
			sub.Tolerations = append(sub.Tolerations, apiToleration(t))
		}
		if len(a.Capacity) > 0 {
			sub.Capacity = &resourcev1.CapacityRequirements{Requests: map[resourcev1.QualifiedName]resource.Quantity{}}
			for _, c := range a.Capacity {
				sub.Capacity.Requests[resourcev1.QualifiedName(c.Name)] = quantity(c.Value)
			}
		}
		if a.Name != "" {
			request.FirstAvailable = append(request.FirstAvailable, sub)
			continue
		}
		request.Exactly = &resourcev1.ExactDeviceRequest{
			DeviceClassName: sub.DeviceClassName, Selectors: sub.Selectors, AllocationMode: sub.AllocationMode, Count: sub.Count,
			Tolerations: sub.Tolerations, Capacity: sub.Capacity, AdminAccess: &a.AdminAccess,
		}
	}
	return request
}

// classLister implements [structured.DeviceClassLister] for the classes of one demand.
type classLister map[string]*pb.DeviceClass

func (l classLister) Get(name string) (*resourcev1.DeviceClass, error) {
	return &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.DeviceClassSpec{Selectors: apiSelectors(l[name].GetSelectors())}}, nil
}

func (l classLister) List() (classes []*resourcev1.DeviceClass, err error) {
	for _, name := range slices.Sorted(maps.Keys(l)) {
		class, _ := l.Get(name) // never fails
		classes = append(classes, class)
	}
	return classes, nil
}
