package workload

import (
	"cmp"
	"errors"
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// IMEXChannelClass is the DeviceClass of the channels that NVIDIA's ComputeDomains give their pods.
const IMEXChannelClass = "compute-domain-default-channel.nvidia.com"

// claimReaders read the objects of a manifest that pods name in spec.resourceClaims, or that make one.
var claimReaders = map[schema.GroupKind]func(dump.Object) (*pb.Fact, error){
	{Group: resourcev1.GroupName, Kind: "ResourceClaim"}:         readResourceClaim,
	{Group: resourcev1.GroupName, Kind: "ResourceClaimTemplate"}: readResourceClaimTemplate,
	{Group: "resource.nvidia.com", Kind: "ComputeDomain"}:        readComputeDomain,
}

func (f *manifestFile) addResourceClaim(read func(dump.Object) (*pb.Fact, error), object dump.Object) error {
	// The last beta version has the same fields.
	if v := object.GVK.Version; object.GVK.Group == resourcev1.GroupName && v != "v1" && v != "v1beta2" {
		return fmt.Errorf("field apiVersion: only %s is read", resourcev1.SchemeGroupVersion)
	}
	claim, err := read(object)
	if err != nil {
		return err
	}
	if claim.Key.Name == "" {
		return errors.New("field metadata.name is missing")
	}
	claim.Key.Namespace = cmp.Or(claim.Key.Namespace, f.namespace)
	f.others = append(f.others, claim)
	return nil
}

func readResourceClaim(object dump.Object) (*pb.Fact, error) {
	var claim resourcev1.ResourceClaim
	if err := decodeStrict(object.JSON, "", &claim); err != nil {
		return nil, err
	}
	return normalize(pb.Kind_KIND_RESOURCE_CLAIM, &claim), validateDeviceClaim(&claim.Spec.Devices, field.NewPath("spec", "devices"))
}

func readResourceClaimTemplate(object dump.Object) (*pb.Fact, error) {
	var template resourcev1.ResourceClaimTemplate
	if err := decodeStrict(object.JSON, "", &template); err != nil {
		return nil, err
	}
	return normalize(pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, &template), validateDeviceClaim(&template.Spec.Spec.Devices, field.NewPath("spec", "spec", "devices"))
}

// readComputeDomain returns the template that NVIDIA's controller makes for a domain's pods.
func readComputeDomain(object dump.Object) (*pb.Fact, error) {
	var domain struct {
		Metadata struct {
			Namespace string `json:"namespace"`
		} `json:"metadata"`
		Spec struct {
			Channel struct {
				ResourceClaimTemplate struct {
					Name string `json:"name"`
				} `json:"resourceClaimTemplate"`
			} `json:"channel"`
		} `json:"spec"`
	}
	if _, err := decode(object.JSON, "", &domain); err != nil {
		return nil, err
	}
	var template resourcev1.ResourceClaimTemplate
	template.Namespace, template.Name = domain.Metadata.Namespace, domain.Spec.Channel.ResourceClaimTemplate.Name
	if template.Name == "" {
		return nil, errors.New("field spec.channel.resourceClaimTemplate.name is missing")
	}
	template.Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "channel", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: IMEXChannelClass}}}
	return normalize(pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, &template), nil
}

// validateDeviceClaim refuses those of the API server's faults that would change an answer.
func validateDeviceClaim(claim *resourcev1.DeviceClaim, path *field.Path) error {
	if len(claim.Requests) > resourcev1.DeviceRequestsMaxSize || len(claim.Constraints) > resourcev1.DeviceConstraintsMaxSize {
		return fmt.Errorf("field %s: more than the limit of %d requests or constraints", path, resourcev1.DeviceRequestsMaxSize)
	}
	names := map[string]bool{}
	for i, r := range claim.Requests {
		at := path.Child("requests").Index(i)
		switch {
		case r.Name == "" || names[r.Name]:
			return fmt.Errorf("field %s is missing or repeats another", at.Child("name"))
		case (r.Exactly == nil) == (len(r.FirstAvailable) == 0):
			return fmt.Errorf("field %s needs either exactly or firstAvailable", at)
		case len(r.FirstAvailable) > resourcev1.FirstAvailableDeviceRequestMaxSize:
			return fmt.Errorf("field %s: more than the limit of %d entries", at.Child("firstAvailable"), resourcev1.FirstAvailableDeviceRequestMaxSize)
		}
		names[r.Name] = true
		if e := r.Exactly; e != nil {
			exact := resourcev1.DeviceSubRequest{DeviceClassName: e.DeviceClassName, Selectors: e.Selectors, AllocationMode: e.AllocationMode, Count: e.Count, Tolerations: e.Tolerations}
			if err := validateDeviceRequest(&exact, at.Child("exactly")); err != nil {
				return err
			}
		}
		for j, sub := range r.FirstAvailable {
			if sub.Name == "" {
				return fmt.Errorf("field %s is missing", at.Child("firstAvailable").Index(j).Child("name"))
			}
			if err := validateDeviceRequest(&sub, at.Child("firstAvailable").Index(j)); err != nil {
				return err
			}
			names[r.Name+"/"+sub.Name] = true
		}
	}
	for i, c := range claim.Constraints {
		at := path.Child("constraints").Index(i)
		if (c.MatchAttribute == nil) == (c.DistinctAttribute == nil) {
			return fmt.Errorf("field %s needs either matchAttribute or distinctAttribute", at)
		}
		for _, name := range c.Requests {
			if !names[name] {
				return fmt.Errorf("field %s: there is no request %.64q", at.Child("requests"), name)
			}
		}
	}
	return nil
}

func validateDeviceRequest(r *resourcev1.DeviceSubRequest, path *field.Path) error {
	switch mode := cmp.Or(r.AllocationMode, resourcev1.DeviceAllocationModeExactCount); {
	case r.DeviceClassName == "":
		return fmt.Errorf("field %s is missing", path.Child("deviceClassName"))
	case mode != resourcev1.DeviceAllocationModeExactCount && mode != resourcev1.DeviceAllocationModeAll:
		return fmt.Errorf("field %s: %.64q is not ExactCount or All", path.Child("allocationMode"), mode)
	case r.Count < 0:
		return fmt.Errorf("field %s: %d is negative", path.Child("count"), r.Count)
	case len(r.Selectors) > resourcev1.DeviceSelectorsMaxSize || len(r.Tolerations) > resourcev1.DeviceTolerationsMaxLength:
		return fmt.Errorf("field %s: more than the limit of %d selectors or %d tolerations", path, resourcev1.DeviceSelectorsMaxSize, resourcev1.DeviceTolerationsMaxLength)
	}
	return nil
}

// maxResourceClaims bounds the claims of one pod, which the allocator is given together.
const maxResourceClaims = 64

// planResourceClaims gives a pod the specs of the manifest's claims and templates that it names.
// They go with the pod, so that a reservation keeps its devices though the objects do not exist.
func (o *Objects) planResourceClaims(namespace string, spec *pb.PodSpec, path *field.Path) error {
	if len(spec.ResourceClaimSources) > maxResourceClaims {
		return fmt.Errorf("field %s: more than the limit of %d claims", path, maxResourceClaims)
	}
	for i, source := range spec.ResourceClaimSources {
		if source.Source == nil {
			return fmt.Errorf("field %s needs resourceClaimName or resourceClaimTemplateName", path.Index(i))
		}
		claim := o.declared[fact.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Namespace: namespace, Name: source.GetClaim()}]
		template := o.declared[fact.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, Namespace: namespace, Name: source.GetTemplate()}]
		source.Planned = cmp.Or(claim.GetResourceClaim().GetSpec(), template.GetResourceClaimTemplate())
	}
	return nil
}
