package kinds

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// deviceKinds are built in, but a cluster before Kubernetes 1.34 lacks them. Taint rules are
// followed from the version that 1.34 has to whichever later one is served.
var deviceKinds = []*Kind{
	{pb.Kind_KIND_RESOURCE_SLICE, resourcev1.SchemeGroupVersion.WithKind("ResourceSlice"), "resourceslices", clusterWide, custom, read(resourceSlice)},
	{pb.Kind_KIND_DEVICE_CLASS, resourcev1.SchemeGroupVersion.WithKind("DeviceClass"), "deviceclasses", clusterWide, custom, read(deviceClass)},
	{pb.Kind_KIND_RESOURCE_CLAIM, resourcev1.SchemeGroupVersion.WithKind("ResourceClaim"), "resourceclaims", namespaced, custom, read(resourceClaim)},
	{pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, resourcev1.SchemeGroupVersion.WithKind("ResourceClaimTemplate"), "resourceclaimtemplates", namespaced, custom, read(resourceClaimTemplate)},
	{pb.Kind_KIND_DEVICE_TAINT_RULE, schema.GroupVersionKind{Group: resourcev1.GroupName, Version: "v1alpha3", Kind: "DeviceTaintRule"}, "devicetaintrules", clusterWide, custom, read(deviceTaintRule)},
}

func resourceSlice(s *resourcev1.ResourceSlice, f *pb.Fact) {
	spec := &s.Spec
	body := &pb.ResourceSlice{
		Driver: spec.Driver, Pool: spec.Pool.Name, PoolGeneration: spec.Pool.Generation, PoolSliceCount: spec.Pool.ResourceSliceCount,
		Nodes:   nodeSelection(spec.NodeName, spec.NodeSelector, spec.AllNodes),
		Devices: convert(spec.Devices, device),
		SharedCounters: convert(spec.SharedCounters, func(set resourcev1.CounterSet) *pb.CounterSet {
			return counterSet(set.Name, set.Counters)
		}),
	}
	if len(spec.SkipNodeOperations) > 0 {
		for _, d := range body.Devices {
			d.UnevaluatedFields = append(d.UnevaluatedFields, "skipNodeOperations")
		}
	}
	f.Body = &pb.Fact_ResourceSlice{ResourceSlice: body}
}

// nodeSelection returns nil if none of the three is set.
func nodeSelection(name *string, selector *corev1.NodeSelector, all *bool) *pb.NodeSelection {
	if ptr.Deref(name, "") == "" && selector == nil && !ptr.Deref(all, false) {
		return nil
	}
	return &pb.NodeSelection{Name: ptr.Deref(name, ""), Selector: nodeSelector(selector)}
}

func device(d resourcev1.Device) *pb.Device {
	out := &pb.Device{
		Name:       d.Name,
		Attributes: convertSorted(d.Attributes, deviceAttribute),
		Capacity:   convertSorted(d.Capacity, deviceCapacity),
		ConsumesCounters: convert(d.ConsumesCounters, func(c resourcev1.DeviceCounterConsumption) *pb.CounterSet {
			return counterSet(c.CounterSet, c.Counters)
		}),
		Taints:                   convert(d.Taints, deviceTaint),
		Nodes:                    nodeSelection(d.NodeName, d.NodeSelector, d.AllNodes),
		BindsToNode:              ptr.Deref(d.BindsToNode, false),
		HasBindingConditions:     len(d.BindingConditions) > 0,
		AllowMultipleAllocations: ptr.Deref(d.AllowMultipleAllocations, false),
	}
	if slices.ContainsFunc(d.ConsumesCounters, func(c resourcev1.DeviceCounterConsumption) bool { return len(c.CompatibilityGroups) > 0 }) {
		out.UnevaluatedFields = append(out.UnevaluatedFields, "compatibilityGroups")
	}
	if len(d.NodeAllocatableResources) > 0 {
		out.UnevaluatedFields = append(out.UnevaluatedFields, "nodeAllocatableResources")
	}
	return out
}

func deviceAttribute(name string, a resourcev1.DeviceAttribute) *pb.DeviceAttribute {
	out := &pb.DeviceAttribute{Name: name}
	switch {
	case a.StringValue != nil:
		out.Value = &pb.DeviceAttribute_StringValue{StringValue: *a.StringValue}
	case a.IntValue != nil:
		out.Value = &pb.DeviceAttribute_IntValue{IntValue: *a.IntValue}
	case a.BoolValue != nil:
		out.Value = &pb.DeviceAttribute_BoolValue{BoolValue: *a.BoolValue}
	case a.VersionValue != nil:
		out.Value = &pb.DeviceAttribute_VersionValue{VersionValue: *a.VersionValue}
	}
	return out
}

func deviceCapacity(name string, c resourcev1.DeviceCapacity) *pb.DeviceCapacity {
	out := &pb.DeviceCapacity{Name: name, Value: c.Value.String()}
	if policy := c.RequestPolicy; policy != nil {
		limits := ptr.Deref(policy.ValidRange, resourcev1.CapacityRequestPolicyRange{})
		out.RequestPolicy = &pb.CapacityRequestPolicy{
			DefaultValue: optionalQuantity(policy.Default),
			ValidValues:  convert(policy.ValidValues, func(q resource.Quantity) string { return q.String() }),
			Min:          optionalQuantity(limits.Min), Max: optionalQuantity(limits.Max), Step: optionalQuantity(limits.Step),
		}
	}
	return out
}

func optionalQuantity(q *resource.Quantity) string {
	if q == nil {
		return ""
	}
	return q.String()
}

func namedQuantity(name string, q resource.Quantity) *pb.NamedQuantity {
	return &pb.NamedQuantity{Name: name, Value: q.String()}
}

func counterSet(name string, counters map[string]resourcev1.Counter) *pb.CounterSet {
	return &pb.CounterSet{Name: name, Counters: convertSorted(counters, func(name string, c resourcev1.Counter) *pb.NamedQuantity {
		return namedQuantity(name, c.Value)
	})}
}

func deviceTaint(t resourcev1.DeviceTaint) *pb.Taint {
	return &pb.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect)}
}

func deviceClass(c *resourcev1.DeviceClass, f *pb.Fact) {
	f.Body = &pb.Fact_DeviceClass{DeviceClass: &pb.DeviceClass{
		Selectors: expressions(c.Spec.Selectors), ExtendedResourceName: ptr.Deref(c.Spec.ExtendedResourceName, ""),
	}}
}

// expressions gives a selector that is not CEL as an empty expression, which does not compile.
func expressions(selectors []resourcev1.DeviceSelector) []string {
	return convert(selectors, func(s resourcev1.DeviceSelector) string {
		return ptr.Deref(s.CEL, resourcev1.CELDeviceSelector{}).Expression
	})
}

// anyDeviceTaintRule has the fields of a DeviceTaintRule's spec in all its API versions.
type anyDeviceTaintRule struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Taint          resourcev1.DeviceTaint `json:"taint"`
		DeviceSelector *struct {
			resourcev1.DeviceTaintSelector `json:",inline"`
			DeviceClassName                *string                     `json:"deviceClassName"`
			Selectors                      []resourcev1.DeviceSelector `json:"selectors"`
		} `json:"deviceSelector"`
	} `json:"spec"`
}

func deviceTaintRule(r *anyDeviceTaintRule, f *pb.Fact) {
	body := &pb.DeviceTaintRule{Taint: deviceTaint(r.Spec.Taint)}
	if s := r.Spec.DeviceSelector; s != nil {
		body.Selector = &pb.DeviceTaintSelector{
			Driver: s.Driver, Pool: s.Pool, Device: s.Device, DeviceClass: s.DeviceClassName, Selectors: expressions(s.Selectors),
		}
	}
	f.Body = &pb.Fact_DeviceTaintRule{DeviceTaintRule: body}
}

// convertSorted converts a map's entries in the order of their keys.
func convertSorted[K ~string, From, To any](items map[K]From, to func(string, From) To) []To {
	return convert(slices.Sorted(maps.Keys(items)), func(key K) To { return to(string(key), items[key]) })
}
