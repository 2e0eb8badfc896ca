package model

import (
	"iter"
	"maps"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Index finds facts of one kind by something other than their key.
type Index uint8

const (
	// PodsByNode lists bound pods, finished ones included, by node name.
	PodsByNode Index = iota
	// PodsByController lists pods by the UID of the owner that controls them.
	PodsByController
	// PodsByClaim lists bound, unfinished pods by each claim that they name, as namespace/name.
	PodsByClaim
	// PodsByRepelledLabel lists bound, unfinished pods by their terms of required
	// anti-affinity. A term that can select a pod is listed under one of that pod's
	// labels, as key=value, or else under [Any].
	PodsByRepelledLabel
	// NominatedPods lists, under [Any], the unbound pods that preemption is making space for.
	NominatedPods
	// VolumesByClaim lists PersistentVolumes by the claim that they name, as namespace/name.
	VolumesByClaim
	// FreeVolumesByClass lists available PersistentVolumes that name no claim, by storage class.
	FreeVolumesByClass
	// CapacitiesByClass lists CSIStorageCapacities by storage class.
	CapacitiesByClass
	// AttachmentsByNode lists VolumeAttachments by node name.
	AttachmentsByNode
	// PinnedPods lists, under [Any], the pods that Isoline has pinned and the scheduler has yet to bind.
	PinnedPods
	// SlicesByNode lists the ResourceSlices that name one node, by its name.
	SlicesByNode
	// SlicesByPool lists ResourceSlices by their pool, as driver/pool.
	SlicesByPool
	// ResourceClaimsByPool lists allocated ResourceClaims by the pools of their devices, as driver/pool.
	ResourceClaimsByPool
	// ResourceClaimsByPod lists ResourceClaims by the UID of each consumer, and of the owner that controls them.
	ResourceClaimsByPod
	// PodsByResourceClaim lists bound, unfinished pods by each ResourceClaim that they use, as namespace/name.
	PodsByResourceClaim
)

// Any is the value under which an index lists facts that have no narrower one.
const Any = "*"

// indexes says under which values each index lists a fact. An empty value lists nothing.
var indexes = [...]struct {
	kind   pb.Kind
	values func(*pb.Fact) []string
}{
	PodsByNode: {pb.Kind_KIND_POD, func(f *pb.Fact) []string {
		return []string{f.GetPod().GetNodeName()}
	}},
	PodsByController: {pb.Kind_KIND_POD, func(f *pb.Fact) []string {
		return []string{fact.Controller(f).GetUid()}
	}},
	PodsByClaim: {pb.Kind_KIND_POD, func(f *pb.Fact) (claims []string) {
		for _, volume := range runningSpec(f).GetVolumes() {
			if name := volume.GetClaim(); name != "" {
				claims = append(claims, f.Key.Namespace+"/"+name)
			}
		}
		return claims
	}},
	PodsByRepelledLabel: {pb.Kind_KIND_POD, func(f *pb.Fact) []string {
		return RepelledLabels(runningSpec(f))
	}},
	NominatedPods: {pb.Kind_KIND_POD, func(f *pb.Fact) []string {
		if pod := f.GetPod(); pod.GetNominatedNodeName() == "" || pod.NodeName != "" || fact.Finished(pod) {
			return nil
		}
		return []string{Any}
	}},
	VolumesByClaim: {pb.Kind_KIND_PERSISTENT_VOLUME, func(f *pb.Fact) []string {
		if claim := f.GetPersistentVolume().GetClaim(); claim != nil {
			return []string{claim.Namespace + "/" + claim.Name}
		}
		return nil
	}},
	FreeVolumesByClass: {pb.Kind_KIND_PERSISTENT_VOLUME, func(f *pb.Fact) []string {
		if pv := f.GetPersistentVolume(); pv.GetPhase() == "Available" && pv.Claim == nil {
			return []string{pv.StorageClass}
		}
		return nil
	}},
	CapacitiesByClass: {pb.Kind_KIND_CSI_STORAGE_CAPACITY, func(f *pb.Fact) []string {
		return []string{f.GetCsiStorageCapacity().GetStorageClass()}
	}},
	AttachmentsByNode: {pb.Kind_KIND_VOLUME_ATTACHMENT, func(f *pb.Fact) []string {
		return []string{f.GetVolumeAttachment().GetNodeName()}
	}},
	PinnedPods: {pb.Kind_KIND_POD, func(f *pb.Fact) []string {
		if pod := f.GetPod(); pod.GetNodeName() != "" || fact.Finished(pod) || gate.PinnedNode(f) == "" {
			return nil
		}
		return []string{Any}
	}},
	SlicesByNode: {pb.Kind_KIND_RESOURCE_SLICE, func(f *pb.Fact) []string {
		return []string{f.GetResourceSlice().GetNodes().GetName()}
	}},
	SlicesByPool:         {pb.Kind_KIND_RESOURCE_SLICE, poolsOf},
	ResourceClaimsByPool: {pb.Kind_KIND_RESOURCE_CLAIM, poolsOf},
	ResourceClaimsByPod:  {pb.Kind_KIND_RESOURCE_CLAIM, podsOfClaim},
	PodsByResourceClaim:  {pb.Kind_KIND_POD, claimsOfRunningPod},
}

// runningSpec returns the spec of a pod that uses capacity on a node, or nil.
func runningSpec(f *pb.Fact) *pb.PodSpec {
	if pod := f.GetPod(); pod.GetNodeName() != "" && !fact.Finished(pod) {
		return pod.Spec
	}
	return nil
}

// RepelledLabels returns the values under which [PodsByRepelledLabel] lists a pod with this spec.
func RepelledLabels(spec *pb.PodSpec) (labels []string) {
	for _, term := range spec.GetPodAntiAffinity() {
		labels = append(labels, neededLabels(term.Selector)...)
	}
	return labels
}

// neededLabels returns labels of which whatever matches s has at least one.
func neededLabels(s *pb.LabelSelector) []string {
	if s == nil {
		return nil
	}
	if len(s.MatchLabels) > 0 {
		key := slices.Min(slices.Collect(maps.Keys(s.MatchLabels)))
		return []string{key + "=" + s.MatchLabels[key]}
	}
	for _, e := range s.MatchExpressions {
		if e.Operator == "In" {
			labels := make([]string, len(e.Values))
			for i, value := range e.Values {
				labels[i] = e.Key + "=" + value
			}
			return labels
		}
	}
	return []string{Any}
}

type indexed struct {
	index Index
	value string
	fact  *pb.Fact // nil sorts first, to seek with
}

func lessIndexed(a, b indexed) bool {
	if a.index != b.index {
		return a.index < b.index
	}
	if a.value != b.value {
		return a.value < b.value
	}
	return fact.KeyOf(a.fact).Compare(fact.KeyOf(b.fact)) < 0
}

// Lookup yields the facts that an index lists under value, in key order.
func (s *State) Lookup(index Index, value string) iter.Seq[*pb.Fact] {
	return func(yield func(*pb.Fact) bool) {
		s.indexed.Ascend(indexed{index: index, value: value}, func(item indexed) bool {
			return item.index == index && item.value == value && yield(item.fact)
		})
	}
}

// Has reports whether an index lists any fact under a value.
func (s *State) Has(index Index, value string) (found bool) {
	s.indexed.Ascend(indexed{index: index, value: value}, func(item indexed) bool {
		found = item.index == index && item.value == value
		return false
	})
	return found
}

// Empty reports whether an index lists no fact at all.
func (s *State) Empty(index Index) bool {
	empty := true
	s.indexed.Ascend(indexed{index: index}, func(item indexed) bool {
		empty = item.index != index
		return false
	})
	return empty
}

func (s *State) reindex(kind pb.Kind, old, next *pb.Fact) {
	for i, index := range indexes {
		if index.kind != kind {
			continue
		}
		if old != nil {
			for _, value := range index.values(old) {
				s.indexed.Delete(indexed{Index(i), value, old})
			}
		}
		if next != nil {
			for _, value := range index.values(next) {
				if value != "" {
					s.indexed.Set(indexed{Index(i), value, next})
				}
			}
		}
	}
}
