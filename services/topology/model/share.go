package model

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// share makes a pod point to a sibling's copy of each part that the two have in common.
// Pods of one owner differ in little but their names, so this saves most of their memory,
// and needs no table of its own to keep clean. Values stay as they are.
func (s *State) share(f *pb.Fact) {
	var sibling *pb.Fact
	for sibling = range s.Lookup(PodsByController, fact.Controller(f).GetUid()) {
		break
	}
	if sibling == nil || sibling == f {
		return
	}
	shareMap(&f.Labels, sibling.Labels)
	shareMap(&f.Annotations, sibling.Annotations)
	shareList(&f.Owners, sibling.Owners)

	spec, theirs := f.GetPod().GetSpec(), sibling.GetPod().GetSpec()
	switch {
	case spec == nil || theirs == nil || spec == theirs:
	case sameSpec(spec, theirs):
		f.GetPod().Spec = theirs
	default: // as in a DaemonSet or a StatefulSet, whose pods each name a node or a claim
		shareMap(&spec.Requests, theirs.Requests)
		shareMap(&spec.Limits, theirs.Limits)
		shareMap(&spec.NodeSelector, theirs.NodeSelector)
		shareList(&spec.Tolerations, theirs.Tolerations)
		shareList(&spec.ResourceClaimSources, theirs.ResourceClaimSources)
	}
}

// sameSpec is [proto.Equal], which takes many times as long over maps.
func sameSpec(a, b *pb.PodSpec) bool {
	return a.SchedulerName == b.SchedulerName && a.Priority == b.Priority && a.PriorityClassName == b.PriorityClassName &&
		a.NeverPreempts == b.NeverPreempts && a.PodGroup == b.PodGroup && a.SharesGpu == b.SharesGpu &&
		a.ActiveDeadlineSeconds == b.ActiveDeadlineSeconds &&
		maps.Equal(a.Requests, b.Requests) && maps.Equal(a.Limits, b.Limits) && maps.Equal(a.NodeSelector, b.NodeSelector) &&
		proto.Equal(a.NodeAffinity, b.NodeAffinity) && sameList(a.Tolerations, b.Tolerations) &&
		sameList(a.HostPorts, b.HostPorts) && sameList(a.Volumes, b.Volumes) && sameList(a.Spread, b.Spread) &&
		sameList(a.PodAffinity, b.PodAffinity) && sameList(a.PodAntiAffinity, b.PodAntiAffinity) &&
		slices.Equal(a.RequiredFeatures, b.RequiredFeatures) && slices.Equal(a.ResourceClaims, b.ResourceClaims) &&
		sameList(a.ResourceClaimSources, b.ResourceClaimSources) &&
		slices.Equal(a.ProtoReflect().GetUnknown(), b.ProtoReflect().GetUnknown())
}

// recentParts holds parts of recent slices and claims by their wire form. Devices have most of
// their attributes in common, and claims their specs, whoever owns them.
type recentParts map[recentKey]proto.Message

type recentKey struct {
	message protoreflect.FullName
	wire    string
}

const (
	maxRecentParts     = 4096
	maxRecentPartBytes = 4096
)

// share makes a ResourceSlice or ResourceClaim point to an earlier copy of each common part.
func (r recentParts) share(f *pb.Fact) {
	for _, device := range f.GetResourceSlice().GetDevices() {
		shareRecent(r, device.Attributes)
		shareRecent(r, device.Capacity)
		shareRecent(r, device.ConsumesCounters)
	}
	if claim := f.GetResourceClaim(); claim.GetSpec() != nil {
		claim.Spec = recent(r, claim.Spec)
	}
}

func shareRecent[M proto.Message](r recentParts, parts []M) {
	for i, part := range parts {
		parts[i] = recent(r, part)
	}
}

func recent[M proto.Message](r recentParts, part M) M {
	wire, err := proto.Marshal(part)
	if err != nil || len(wire) > maxRecentPartBytes {
		return part
	}
	key := recentKey{part.ProtoReflect().Descriptor().FullName(), string(wire)}
	if earlier, ok := r[key].(M); ok {
		return earlier
	}
	if len(r) == maxRecentParts {
		clear(r)
	}
	r[key] = part
	return part
}

func sameList[M proto.Message](a, b []M) bool {
	return slices.EqualFunc(a, b, func(x, y M) bool { return proto.Equal(x, y) })
}

func shareMap[V comparable](own *map[string]V, other map[string]V) {
	if len(other) > 0 && maps.Equal(*own, other) {
		*own = other
	}
}

func shareList[M proto.Message](own *[]M, other []M) {
	if len(other) > 0 && sameList(*own, other) {
		*own = other
	}
}
