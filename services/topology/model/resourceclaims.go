package model

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// AsksForDevices reports whether a spec, which may be nil, has a resource claim or requests an
// extended resource.
func AsksForDevices(spec *pb.PodSpec) bool {
	for resource := range spec.GetRequests() {
		if isExtended(resource) {
			return true
		}
	}
	return len(spec.GetResourceClaims()) > 0
}

func isExtended(resource string) bool { return strings.Contains(resource, "/") }

// ResourceClaimName returns the name of the ResourceClaim behind one of a pod's claims. Known is
// false if that has yet to be made from its template. The name is empty if the pod needs none.
func ResourceClaimName(pod *pb.Pod, claim *pb.PodResourceClaim) (name string, known bool) {
	if claim.GetTemplate() == "" {
		return claim.GetClaim(), true
	}
	for _, status := range pod.GetResourceClaimStatuses() {
		if status.Name == claim.Name {
			return status.Claim, true
		}
	}
	return "", false
}

// ResourceClaim returns the fact of a ResourceClaim, or nil.
func (s *State) ResourceClaim(namespace, name string) *pb.Fact {
	return s.Get(fact.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Namespace: namespace, Name: name})
}

// DeviceClass returns a class, or nil.
func (s *State) DeviceClass(name string) *pb.DeviceClass {
	return s.Get(fact.Key{Kind: pb.Kind_KIND_DEVICE_CLASS, Name: name}).GetDeviceClass()
}

// DeviceClassFor returns the name of the class whose devices serve an extended resource on the
// nodes that do not advertise it, or "". Of several, the newest counts, and then the first by name.
func (s *State) DeviceClassFor(resource string) string {
	if name, implicit := strings.CutPrefix(resource, resourcev1.ResourceDeviceClassPrefix); implicit && s.DeviceClass(name) != nil {
		return name
	}
	var newest *pb.Fact
	for f := range s.All(pb.Kind_KIND_DEVICE_CLASS) {
		if isExtended(resource) && f.GetDeviceClass().GetExtendedResourceName() == resource && (newest == nil || f.CreateTime.GetSeconds() > newest.CreateTime.GetSeconds()) {
			newest = f
		}
	}
	return newest.GetKey().GetName()
}

// ExtendedResourceClaim returns the allocated claim that the scheduler made for the extended
// resources of the pod with a UID, or nil.
func (s *State) ExtendedResourceClaim(podUID string) *pb.Fact {
	for f := range s.Lookup(ResourceClaimsByPod, podUID) {
		if claim := f.GetResourceClaim(); claim.GetForExtendedResources() && claim.Allocation != nil {
			return f
		}
	}
	return nil
}

func podsOfClaim(f *pb.Fact) []string {
	uids := []string{fact.Controller(f).GetUid()}
	for _, consumer := range f.GetResourceClaim().GetReservedFor() {
		uids = append(uids, consumer.Uid)
	}
	return uids
}

func claimsOfRunningPod(f *pb.Fact) (keys []string) {
	for _, claim := range runningSpec(f).GetResourceClaimSources() {
		if name, _ := ResourceClaimName(f.GetPod(), claim); name != "" {
			keys = append(keys, f.Key.Namespace+"/"+name)
		}
	}
	return keys
}

// nodesUsing returns the nodes of the pods that use a claim or own it.
func (s *State) nodesUsing(claim *pb.Fact) []string {
	owner := s.Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: claim.Key.Namespace, Name: fact.Controller(claim).GetName()})
	nodes := []string{owner.GetPod().GetNodeName()}
	for pod := range s.Lookup(PodsByResourceClaim, claim.Key.Namespace+"/"+claim.Key.Name) {
		nodes = append(nodes, pod.GetPod().NodeName)
	}
	return nodes
}

// lacksAllocation reports whether a running pod has a claim that is not allocated, or an
// extended resource that neither its node nor a claim provides.
func (s *State) lacksAllocation(pod *pb.Fact, node *Node) bool {
	spec := runningSpec(pod)
	for _, claim := range spec.GetResourceClaimSources() {
		name, known := ResourceClaimName(pod.GetPod(), claim)
		if !known || name != "" && s.ResourceClaim(pod.Key.Namespace, name).GetResourceClaim().GetAllocation() == nil {
			return true
		}
	}
	for resource, amount := range spec.GetRequests() {
		if amount > 0 && isExtended(resource) && node.Fact.GetNode().GetAllocatable()[resource] == 0 {
			return s.ExtendedResourceClaim(pod.Uid) == nil
		}
	}
	return false
}

// releaseClaims takes a pod that has left its node off its claims, and deallocates those that
// then have no consumer.
func (b *Builder) releaseClaims(old, next *pb.Fact) {
	if runningSpec(old) == nil || runningSpec(next) != nil && next.Uid == old.Uid && next.GetPod().NodeName == old.GetPod().NodeName {
		return
	}
	for _, f := range slices.Collect(b.draft.Lookup(ResourceClaimsByPod, old.Uid)) {
		f = proto.CloneOf(f)
		if claim := f.GetResourceClaim(); claim != nil {
			claim.ReservedFor = slices.DeleteFunc(claim.ReservedFor, func(c *pb.ClaimConsumer) bool { return c.Uid == old.Uid })
			if len(claim.ReservedFor) == 0 {
				claim.Allocation = nil
			}
			b.set(fact.KeyOf(f), f)
		}
	}
}
