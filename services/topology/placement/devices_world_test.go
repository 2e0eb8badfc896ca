package placement_test

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// In scenarios, devices of a kind such as gpu have the driver gpu.example.com and the class gpu,
// and are named gpu-0 and so on. Their pool is named after their node.
const pcieRoot = "resource.kubernetes.io/pcieRoot"

func driverOf(kind string) string { return kind + ".example.com" }

func classOf(kind string) string {
	if kind == "channel" {
		return workload.IMEXChannelClass
	}
	return kind
}

func (l line) list(key string) []string {
	return strings.FieldsFunc(l.options[key], func(r rune) bool { return r == ',' })
}

// addDeviceOptions reads a node's nvlink=CLIQUE and advertise=RESOURCE:AMOUNT.
func (l line) addDeviceOptions(f *pb.Fact, node *pb.Node) {
	if clique := l.options["nvlink"]; clique != "" {
		f.Labels["nvidia.com/gpu.clique"] = clique
	}
	if name, amount, ok := strings.Cut(l.options["advertise"], ":"); ok {
		node.Allocatable[name], _ = strconv.ParseInt(amount, 10, 64)
	}
}

// addDeviceClaims reads a pod's from=TEMPLATES, uses=CLAIMS and request=RESOURCE:AMOUNT.
func (l line) addDeviceClaims(spec *pb.PodSpec) {
	for _, name := range l.list("from") {
		spec.ResourceClaimSources = append(spec.ResourceClaimSources, &pb.PodResourceClaim{Name: name, Source: &pb.PodResourceClaim_Template{Template: name}})
	}
	for _, name := range l.list("uses") {
		spec.ResourceClaimSources = append(spec.ResourceClaimSources, &pb.PodResourceClaim{Name: name, Source: &pb.PodResourceClaim_Claim{Claim: name}})
	}
	for _, source := range spec.ResourceClaimSources {
		spec.ResourceClaims = append(spec.ResourceClaims, source.Name)
	}
	if name, amount, ok := strings.Cut(l.options["request"], ":"); ok {
		spec.Requests[name], _ = strconv.ParseInt(amount, 10, 64)
	}
}

// putObject replaces any object of the same name.
func (w *world) putObject(kind pb.Kind, object runtime.Object) {
	data, err := json.Marshal(object)
	if err != nil {
		panic(err)
	}
	f, err := kinds.ByID(kind).Decode(data)
	if err != nil {
		panic(err)
	}
	for i := len(w.facts) - 1; i >= 0 && kind == pb.Kind_KIND_DEVICE_CLASS; i-- {
		if fact.KeyOf(w.facts[i]) == fact.KeyOf(f) {
			w.facts[i] = f
			return
		}
	}
	w.facts, w.objects = append(w.facts, f), append(w.objects, object)
}

func (w *world) addDeviceObject(l line, name string) {
	meta := metav1.ObjectMeta{Namespace: "default", Name: name}
	switch l.verb {
	case "devices":
		w.addDevices(l, name)
	case "mig":
		w.addMIG(l, name)
	case "deviceclass":
		w.addDeviceClass(name, l.options["resource"])
	case "template":
		w.putObject(pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, &resourcev1.ResourceClaimTemplate{ObjectMeta: meta, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: l.claimSpec()}})
	case "resourceclaim":
		w.addResourceClaim(l, meta)
	case "taintrule":
		optional := func(key string) *string {
			if value, ok := l.options[key]; ok {
				return &value
			}
			return nil
		}
		w.put(pb.Kind_KIND_DEVICE_TAINT_RULE, "", name).Body = &pb.Fact_DeviceTaintRule{DeviceTaintRule: &pb.DeviceTaintRule{
			Taint:    &pb.Taint{Key: "broken", Effect: cmp.Or(l.options["effect"], "NoSchedule")},
			Selector: &pb.DeviceTaintSelector{Pool: optional("pool"), Device: optional("device"), DeviceClass: optional("class"), Selectors: l.list("select")},
		}}
	case "unlisted":
		kind, _ := fact.ParseKind(name)
		w.facts = append(w.facts, fact.Freshness(kind, pb.FreshnessState_FRESHNESS_STATE_RETRYING, "forbidden"))
	default:
		panic("unknown verb " + l.verb)
	}
}

func celSelector(expression string) []resourcev1.DeviceSelector {
	return []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
}

func (w *world) addDeviceClass(kind, extended string) {
	class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: classOf(kind)}}
	class.Spec.Selectors = celSelector(fmt.Sprintf("device.driver == %q", driverOf(kind)))
	if extended != "" {
		class.Spec.ExtendedResourceName = &extended
	}
	w.putObject(pb.Kind_KIND_DEVICE_CLASS, class)
}

// newSlice is for the node of the pool's name, or with reach=all or reach=RACK for several.
func (w *world) newSlice(l line, kind, pool, suffix string) *resourcev1.ResourceSlice {
	if !w.classes[kind] {
		if w.classes == nil {
			w.classes = map[string]bool{}
		}
		w.classes[kind] = true
		w.addDeviceClass(kind, "")
	}
	s := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: pool + "-" + kind + suffix + l.options["slice"]}}
	s.Spec.Driver = driverOf(kind)
	s.Spec.Pool = resourcev1.ResourcePool{Name: pool, Generation: int64(l.number("generation", 1)), ResourceSliceCount: int64(l.number("slices", 1))}
	switch reach := l.options["reach"]; reach {
	case "":
		s.Spec.NodeName = &pool
	case "all":
		s.Spec.AllNodes = new(true)
	default:
		s.Spec.NodeSelector = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "rack", Operator: "In", Values: []string{reach}}},
		}}}
	}
	return s
}

// addDevices reads, for example, kind=nic count=2 roots=0,1 models=a,b taints=0:NoSchedule bandwidth=100G.
func (w *world) addDevices(l line, pool string) {
	kind, roots, models := cmp.Or(l.options["kind"], "gpu"), l.list("roots"), l.list("models")
	s := w.newSlice(l, kind, pool, "")
	for i := range l.number("count", cmp.Or(len(roots), len(models), 8)) {
		d := resourcev1.Device{Name: fmt.Sprint(kind, "-", i+l.number("first", 0)), Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
			"uuid": {StringValue: new(fmt.Sprint(pool, kind, i))},
		}}
		if i < len(roots) && roots[i] != "-" {
			d.Attributes[pcieRoot] = resourcev1.DeviceAttribute{StringValue: new(pool + roots[i])}
		}
		if len(models) > 0 && models[i%len(models)] != "-" {
			d.Attributes["model"] = resourcev1.DeviceAttribute{StringValue: &models[i%len(models)]}
		}
		if l.options["lists"] != "" {
			d.Attributes["links"] = resourcev1.DeviceAttribute{IntValues: []int64{1}}
		}
		for _, taint := range l.list("taints") {
			if index, effect, _ := strings.Cut(taint, ":"); index == strconv.Itoa(i) {
				d.Taints = append(d.Taints, resourcev1.DeviceTaint{Key: "broken", Effect: resourcev1.DeviceTaintEffect(effect)})
			}
		}
		if bandwidth := l.options["bandwidth"]; bandwidth != "" {
			step := new(resource.MustParse("10G"))
			policy := &resourcev1.CapacityRequestPolicy{Default: step, ValidRange: &resourcev1.CapacityRequestPolicyRange{Min: step, Step: step}}
			d.AllowMultipleAllocations = new(true)
			d.Capacity = map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"bandwidth": {Value: resource.MustParse(bandwidth), RequestPolicy: policy}}
		}
		if l.options["binds"] != "" {
			d.BindsToNode, d.BindingConditions = new(true), []string{"attached"}
		}
		s.Spec.Devices = append(s.Spec.Devices, d)
	}
	w.putObject(pb.Kind_KIND_RESOURCE_SLICE, s)
}

// addMIG adds one GPU that is had whole as 7g-0, or as 3g-0 and 3g-4, or as 1g-0 to 1g-7. The number is
// the first memory slice. With combined, counters and devices share a slice, as in Kubernetes 1.34.
func (w *world) addMIG(l line, pool string) {
	memory := func(first, n int) map[string]resourcev1.Counter {
		counters := map[string]resourcev1.Counter{}
		for i := range n {
			counters[fmt.Sprint("memory-slice-", first+i)] = resourcev1.Counter{Value: resource.MustParse("1")}
		}
		return counters
	}
	s := w.newSlice(l, "mig", pool, "")
	for _, profile := range []struct {
		name   string
		slices int
	}{{"7g", 8}, {"3g", 4}, {"1g", 1}} {
		for first := 0; first < 8; first += profile.slices {
			s.Spec.Devices = append(s.Spec.Devices, resourcev1.Device{
				Name:             fmt.Sprint(profile.name, "-", first),
				Attributes:       map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"model": {StringValue: &profile.name}},
				ConsumesCounters: []resourcev1.DeviceCounterConsumption{{CounterSet: "gpu", Counters: memory(first, profile.slices)}},
			})
		}
	}
	counters := s
	if l.options["combined"] == "" {
		counters = w.newSlice(l, "mig", pool, "-counters")
		s.Spec.Pool.ResourceSliceCount, counters.Spec.Pool.ResourceSliceCount = 2, 2
		defer w.putObject(pb.Kind_KIND_RESOURCE_SLICE, counters)
	}
	counters.Spec.SharedCounters = []resourcev1.CounterSet{{Name: "gpu", Counters: memory(0, 8)}}
	w.putObject(pb.Kind_KIND_RESOURCE_SLICE, s)
}

// claimSpec reads requests=KIND:COUNT[:MODEL],... where a count may be "all", and | parts the
// entries of a prioritized list. With same or distinct all devices have one PCIe root or each its
// own, and with pairs each two requests have one.
func (l line) claimSpec() (spec resourcev1.ResourceClaimSpec) {
	claim, requests := &spec.Devices, l.list("requests")
	for i, text := range requests {
		request := resourcev1.DeviceRequest{}
		for j, alternative := range strings.Split(text, "|") {
			parts := append(strings.Split(alternative, ":"), "")
			sub := resourcev1.DeviceSubRequest{Name: fmt.Sprint("choice", j), DeviceClassName: classOf(parts[0]), AllocationMode: resourcev1.DeviceAllocationModeExactCount}
			if sub.Count, _ = strconv.ParseInt(parts[1], 10, 64); parts[1] == "all" {
				sub.AllocationMode = resourcev1.DeviceAllocationModeAll
			}
			if parts[2] != "" {
				sub.Selectors = celSelector(fmt.Sprintf("device.attributes[%q].model == %q", driverOf(parts[0]), parts[2]))
			} else if expression := l.options["select"]; expression != "" {
				sub.Selectors = celSelector(expression)
			}
			if l.options["tolerate"] != "" {
				sub.Tolerations = []resourcev1.DeviceToleration{{Key: "broken", Operator: resourcev1.DeviceTolerationOpExists}}
			}
			if bandwidth := l.options["bandwidth"]; bandwidth != "" {
				sub.Capacity = &resourcev1.CapacityRequirements{Requests: map[resourcev1.QualifiedName]resource.Quantity{"bandwidth": resource.MustParse(bandwidth)}}
			}
			if l.options["derived"] != "" {
				sub.DerivedAttributes = []resourcev1.DeviceDerivedAttribute{{Name: "example.com/derived", Expression: "1"}}
			}
			request.Name, request.FirstAvailable = cmp.Or(request.Name, parts[0]), append(request.FirstAvailable, sub)
		}
		if strings.Count(l.options["requests"], request.Name+":") > strings.Count(text, request.Name+":") {
			request.Name += strconv.Itoa(i)
		}
		if sub := request.FirstAvailable[0]; len(request.FirstAvailable) == 1 {
			request.FirstAvailable, request.Exactly = nil, &resourcev1.ExactDeviceRequest{
				DeviceClassName: sub.DeviceClassName, AllocationMode: sub.AllocationMode, Count: sub.Count, Selectors: sub.Selectors,
				Tolerations: sub.Tolerations, Capacity: sub.Capacity, DerivedAttributes: sub.DerivedAttributes, AdminAccess: new(l.options["admin"] != ""),
			}
		}
		claim.Requests = append(claim.Requests, request)
	}
	root := new(resourcev1.FullyQualifiedName(pcieRoot))
	switch {
	case l.options["same"] != "":
		claim.Constraints = []resourcev1.DeviceConstraint{{MatchAttribute: root}}
	case l.options["distinct"] != "":
		claim.Constraints = []resourcev1.DeviceConstraint{{DistinctAttribute: root}}
	case l.options["pairs"] != "":
		for i := 0; i+1 < len(requests); i += 2 {
			claim.Constraints = append(claim.Constraints, resourcev1.DeviceConstraint{Requests: []string{claim.Requests[i].Name, claim.Requests[i+1].Name}, MatchAttribute: root})
		}
	}
	return spec
}

// addResourceClaim reads an allocation as on=POOL has=gpu-0,gpu-1 for=PODS, with consumes=30G for a share.
func (w *world) addResourceClaim(l line, meta metav1.ObjectMeta) {
	claim := &resourcev1.ResourceClaim{ObjectMeta: meta, Spec: l.claimSpec()}
	if l.options["deleting"] != "" {
		claim.DeletionTimestamp = new(metav1.NewTime(now))
	}
	if pod := l.options["extended"]; pod != "" {
		claim.Annotations = map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"}
		claim.OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Name: pod, UID: types.UID("uid-" + pod), Controller: new(true)}}
	}
	if pool := l.options["on"]; pool != "" {
		allocation := &resourcev1.AllocationResult{}
		if l.options["reach"] == "" {
			allocation.NodeSelector = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{pool}}},
			}}}
		}
		for _, device := range l.list("has") {
			kind, _, _ := strings.Cut(device, "-")
			if strings.HasSuffix(kind, "g") {
				kind = "mig"
			}
			result := resourcev1.DeviceRequestAllocationResult{Driver: driverOf(kind), Pool: pool, Device: device, AdminAccess: new(l.options["admin"] != "")}
			if consumed := l.options["consumes"]; consumed != "" {
				result.ShareID = new(types.UID(meta.Name))
				result.ConsumedCapacity = map[resourcev1.QualifiedName]resource.Quantity{"bandwidth": resource.MustParse(consumed)}
			}
			allocation.Devices.Results = append(allocation.Devices.Results, result)
		}
		claim.Status.Allocation = allocation
	}
	for _, pods := range l.list("for") {
		for _, pod := range (line{name: pods}).names() {
			claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod, UID: types.UID("uid-" + pod)})
		}
	}
	w.putObject(pb.Kind_KIND_RESOURCE_CLAIM, claim)
}
