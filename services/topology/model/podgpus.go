package model

import (
	"regexp"
	"slices"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// PodGPUs counts the whole GPUs that a pod has, or is sure to need. Its fact is nil if it does
// not exist. Partitions and shares count as none, and a claim that pods share counts for the first
// that runs. So the pods of a cluster never add up to more GPUs than they take.
func (s *State) PodGPUs(namespace string, spec *pb.PodSpec, pod *pb.Fact) uint32 {
	if len(s.gpus.census) == 0 {
		return s.Accelerators().Count(spec.GetRequests())
	}
	allocated, awaited := s.claimedGPUs(namespace, spec, pod)
	extended := s.requestedGPUs(spec, nil)
	if claim := s.ExtendedResourceClaim(pod.GetUid()); claim != nil {
		extended = max(extended, s.allocatedGPUs(claim.GetResourceClaim().Allocation))
	}
	return addGPUs(extended, int64(allocated)+int64(awaited))
}

// awaitedGPUs counts those of a running pod that neither its node's allocatable nor a claim shows yet.
func (s *State) awaitedGPUs(pod *pb.Fact, n *Node) uint32 {
	spec := pod.GetPod().GetSpec()
	_, awaited := s.claimedGPUs(pod.Key.Namespace, spec, pod)
	if s.ExtendedResourceClaim(pod.Uid) == nil {
		awaited = addGPUs(awaited, int64(s.requestedGPUs(spec, n.Fact.GetNode().GetAllocatable())))
	}
	return awaited
}

// requestedGPUs counts the GPUs among a pod's extended resources, but for those that are advertised.
func (s *State) requestedGPUs(spec *pb.PodSpec, advertised map[string]int64) (gpus uint32) {
	for resource, request := range spec.GetRequests() {
		if isExtended(resource) && advertised[resource] == 0 &&
			(slices.Contains(s.Accelerators().resources, resource) || s.selectsOnlyGPUs(s.DeviceClassFor(resource), nil)) {
			gpus = addGPUs(gpus, request)
		}
	}
	return gpus
}

// claimedGPUs counts the GPUs of a pod's allocated claims, and the fewest that its other claims ask for.
func (s *State) claimedGPUs(namespace string, spec *pb.PodSpec, pod *pb.Fact) (allocated, awaited uint32) {
	for _, source := range spec.GetResourceClaimSources() {
		name, known := ResourceClaimName(pod.GetPod(), source)
		if known && name == "" || source.GetTemplate() == "" && !s.firstToUse(pod, namespace+"/"+name) {
			continue
		}
		claim := s.ResourceClaim(namespace, name).GetResourceClaim()
		if claim.GetAllocation() != nil {
			allocated += s.allocatedGPUs(claim.Allocation)
			continue
		}
		wanted := claim.GetSpec()
		if wanted == nil {
			wanted = s.Get(fact.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, Namespace: namespace, Name: source.GetTemplate()}).GetResourceClaimTemplate()
		}
		if wanted == nil {
			wanted = source.Planned
		}
		for _, request := range wanted.GetRequests() {
			awaited = addGPUs(awaited, s.fewestGPUs(request))
		}
	}
	return allocated, awaited
}

func (s *State) firstToUse(pod *pb.Fact, claim string) bool {
	for first := range s.Lookup(PodsByResourceClaim, claim) {
		return pod != nil && fact.KeyOf(first) == fact.KeyOf(pod)
	}
	return false
}

func (s *State) allocatedGPUs(allocation *pb.DeviceAllocation) (gpus uint32) {
	for _, result := range allocation.GetDevices() {
		if result.AdminAccess || result.Shared {
			continue
		}
		if d := s.publishedDevice(result); d != nil && s.Accelerators().isWhole(groupOf(result.Driver, d)) {
			gpus++
		}
	}
	return gpus
}

// publishedDevice returns nil if no slice has the device any more.
func (s *State) publishedDevice(result *pb.AllocatedDevice) *pb.Device {
	for f := range s.Lookup(SlicesByPool, poolKey(result.Driver, result.Pool)) {
		for _, d := range f.GetResourceSlice().Devices {
			if d.Name == result.Device {
				return d
			}
		}
	}
	return nil
}

func (a *Accelerators) isWhole(g deviceGroup) bool {
	return a.counts(g.driver, g.kind) && g.kind.Role != GPUPartition && !g.shareable
}

// fewestGPUs counts those that a request takes whichever alternative it gets.
func (s *State) fewestGPUs(request *pb.DeviceRequest) (fewest int64) {
	for i, alternative := range request.Alternatives {
		if alternative.AdminAccess || !s.selectsOnlyGPUs(alternative.DeviceClass, alternative.Selectors) {
			return 0
		}
		if count := max(alternative.Count, 1); i == 0 || count < fewest {
			fewest = count
		}
	}
	return fewest
}

// driverOrType matches the two comparisons by which the vendors' classes select their devices.
var driverOrType = regexp.MustCompile(`^\s*device\.(driver|attributes\[['"]([^'"]+)['"]\]\.type)\s*==\s*['"]([^'"]+)['"]\s*$`)

// selectsOnlyGPUs reports whether a class, with some more selectors, can only give whole GPUs in
// this cluster. It evaluates no CEL. It reads the terms of a conjunction that compare the driver or
// the type, and ignores the others, which can only narrow the choice.
func (s *State) selectsOnlyGPUs(className string, selectors []string) (some bool) {
	class := s.DeviceClass(className)
	if class == nil {
		return false
	}
	var driver, kind string
	for _, expression := range slices.Concat(class.Selectors, selectors) {
		if strings.Contains(expression, "||") || strings.Contains(expression, "?") || strings.Contains(expression, "!(") {
			continue
		}
		for term := range strings.SplitSeq(expression, "&&") {
			if parts := driverOrType.FindStringSubmatch(term); parts != nil && parts[1] == "driver" {
				driver = parts[3]
			} else if parts != nil && (driver == "" || driver == parts[2]) {
				driver, kind = parts[2], parts[3]
			}
		}
	}
	for group := range s.gpus.census {
		if (driver == "" || driver == group.driver) && (kind == "" || kind == group.typeAttribute) {
			if !s.Accelerators().isWhole(group) {
				return false
			}
			some = true
		}
	}
	return some
}
