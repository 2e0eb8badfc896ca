package kinds

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func resourceClaim(c *resourcev1.ResourceClaim, f *pb.Fact) {
	_, extended := c.Annotations[resourcev1.ExtendedResourceClaimAnnotation]
	body := &pb.ResourceClaim{Spec: resourceClaimSpec(&c.Spec), ReservedFor: convert(c.Status.ReservedFor, claimConsumer), ForExtendedResources: extended}
	if a := c.Status.Allocation; a != nil {
		body.Allocation = &pb.DeviceAllocation{Devices: convert(a.Devices.Results, allocatedDevice), Nodes: allocationNodes(a.NodeSelector)}
	}
	f.Finalizers = nil // the scheduler adds one in a write of its own, which then changes no fact
	f.Body = &pb.Fact_ResourceClaim{ResourceClaim: body}
}

func resourceClaimTemplate(t *resourcev1.ResourceClaimTemplate, f *pb.Fact) {
	f.Body = &pb.Fact_ResourceClaimTemplate{ResourceClaimTemplate: resourceClaimSpec(&t.Spec.Spec)}
}

// resourceClaimSpec fills in the API server's defaults, which a manifest may lack.
func resourceClaimSpec(spec *resourcev1.ResourceClaimSpec) *pb.ResourceClaimSpec {
	out := &pb.ResourceClaimSpec{}
	unevaluated := func(field string) {
		if !slices.Contains(out.UnevaluatedFields, field) {
			out.UnevaluatedFields = append(out.UnevaluatedFields, field)
		}
	}
	alternative := func(r resourcev1.DeviceSubRequest) *pb.DeviceAlternative {
		a := &pb.DeviceAlternative{
			Name: r.Name, DeviceClass: r.DeviceClassName, Selectors: expressions(r.Selectors),
			Tolerations: convert(r.Tolerations, deviceToleration),
			Capacity:    convertSorted(ptr.Deref(r.Capacity, resourcev1.CapacityRequirements{}).Requests, namedQuantity),
		}
		switch r.AllocationMode {
		case resourcev1.DeviceAllocationModeAll:
			a.All = true
		case resourcev1.DeviceAllocationModeExactCount, "":
			a.Count = cmp.Or(r.Count, 1)
		default:
			unevaluated("allocationMode")
		}
		if len(r.DerivedAttributes) > 0 {
			unevaluated("derivedAttributes")
		}
		return a
	}
	for _, r := range spec.Devices.Requests {
		request := &pb.DeviceRequest{Name: r.Name, Alternatives: convert(r.FirstAvailable, alternative)}
		if e := r.Exactly; e != nil {
			exact := alternative(resourcev1.DeviceSubRequest{
				DeviceClassName: e.DeviceClassName, Selectors: e.Selectors, AllocationMode: e.AllocationMode, Count: e.Count,
				Tolerations: e.Tolerations, Capacity: e.Capacity, DerivedAttributes: e.DerivedAttributes,
			})
			exact.AdminAccess = ptr.Deref(e.AdminAccess, false)
			request.Alternatives = append(request.Alternatives, exact)
		}
		out.Requests = append(out.Requests, request)
	}
	out.Constraints = convert(spec.Devices.Constraints, func(c resourcev1.DeviceConstraint) *pb.DeviceConstraint {
		attribute := ptr.Deref(cmp.Or(c.MatchAttribute, c.DistinctAttribute), "")
		return &pb.DeviceConstraint{Requests: c.Requests, Attribute: string(attribute), Distinct: c.MatchAttribute == nil}
	})
	return out
}

func deviceToleration(t resourcev1.DeviceToleration) *pb.Toleration {
	return &pb.Toleration{Key: t.Key, Operator: string(cmp.Or(t.Operator, resourcev1.DeviceTolerationOpEqual)), Value: t.Value, Effect: string(t.Effect)}
}

func allocatedDevice(r resourcev1.DeviceRequestAllocationResult) *pb.AllocatedDevice {
	return &pb.AllocatedDevice{
		Request: r.Request, Driver: r.Driver, Pool: r.Pool, Device: r.Device, AdminAccess: ptr.Deref(r.AdminAccess, false),
		Shared: r.ShareID != nil, ConsumedCapacity: convertSorted(r.ConsumedCapacity, namedQuantity),
	}
}

// allocationNodes gives the selector that nearly every allocation has as the one node that it names.
func allocationNodes(s *corev1.NodeSelector) *pb.NodeSelection {
	if s != nil && len(s.NodeSelectorTerms) == 1 && len(s.NodeSelectorTerms[0].MatchExpressions) == 0 {
		fields := s.NodeSelectorTerms[0].MatchFields
		if len(fields) == 1 && fields[0].Key == metav1.ObjectNameField && fields[0].Operator == corev1.NodeSelectorOpIn && len(fields[0].Values) == 1 {
			return &pb.NodeSelection{Name: fields[0].Values[0]}
		}
	}
	return &pb.NodeSelection{Selector: nodeSelector(s)}
}

func claimConsumer(c resourcev1.ResourceClaimConsumerReference) *pb.ClaimConsumer {
	consumer := &pb.ClaimConsumer{Name: c.Name, Uid: string(c.UID)}
	if c.APIGroup != "" || c.Resource != "pods" {
		consumer.Resource = c.Resource + "." + c.APIGroup
	}
	return consumer
}

func podResourceClaim(c corev1.PodResourceClaim) *pb.PodResourceClaim {
	claim := &pb.PodResourceClaim{Name: c.Name}
	if c.ResourceClaimName != nil {
		claim.Source = &pb.PodResourceClaim_Claim{Claim: *c.ResourceClaimName}
	} else if c.ResourceClaimTemplateName != nil {
		claim.Source = &pb.PodResourceClaim_Template{Template: *c.ResourceClaimTemplateName}
	}
	return claim
}

func podResourceClaimStatus(s corev1.PodResourceClaimStatus) *pb.PodResourceClaimStatus {
	return &pb.PodResourceClaimStatus{Name: s.Name, Claim: ptr.Deref(s.ResourceClaimName, "")}
}
