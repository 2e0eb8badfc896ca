package podgroups

import (
	"cmp"
	"fmt"
	"maps"

	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// defaultQueue is what the CRD fills in, and what Volcano's admission service may
// replace with the namespace's queue. Asking for it is therefore asking for nothing.
const defaultQueue = "default"

// reserved is the annotations that belong to the scheduler once the group exists.
var reserved = map[string]bool{"volcano.sh/job-allocated-hypernode": true, "volcano.sh/forward-cluster": true}

// merge returns the stored group with want applied, and names what that changes.
// A field that want lacks is removed only if Isoline or the group's creator set it.
func merge(stored *pb.Fact, want *pb.PutPodGroup) (next *pb.PutPodGroup, changed []string) {
	has, derived := stored.GetPodGroup().GetSpec(), stored.GetPodGroup().GetDerived()
	spec := &pb.PodGroupSpec{
		MinMember:         want.Spec.MinMember,
		MinResources:      has.GetMinResources(),
		Queue:             has.GetQueue(),
		PriorityClassName: cmp.Or(want.Spec.PriorityClassName, unless(derived.GetPriorityClassName(), has.GetPriorityClassName())),
		NetworkTopology:   mergeTopology(has.GetNetworkTopology(), want.Spec.NetworkTopology, derived),
	}
	next = &pb.PutPodGroup{
		Labels:      mergeKeys(stored.Labels, want.Labels, derived.GetLabels()),
		Annotations: mergeKeys(stored.Annotations, want.Annotations, derived.GetAnnotations()),
		Spec:        spec,
	}
	if spec.MinMember != has.GetMinMember() {
		changed = append(changed, fmt.Sprintf("minMember %d (was %d)", spec.MinMember, has.GetMinMember()))
	}
	if !sameResources(spec.MinResources, want.Spec.MinResources, spec.MinMember) {
		spec.MinResources = want.Spec.MinResources
		changed = append(changed, "minResources")
	}
	if queue := want.Spec.Queue; queue != "" && queue != defaultQueue && queue != spec.Queue {
		changed = append(changed, fmt.Sprintf("queue %s (was %s)", queue, spec.Queue))
		spec.Queue = queue
	}
	if spec.PriorityClassName != has.GetPriorityClassName() {
		changed = append(changed, "priorityClassName")
	}
	if !proto.Equal(spec.NetworkTopology, has.GetNetworkTopology()) {
		changed = append(changed, "networkTopology")
	}
	if !maps.Equal(next.Labels, stored.Labels) {
		changed = append(changed, "labels")
	}
	if !maps.Equal(next.Annotations, stored.Annotations) {
		changed = append(changed, "annotations")
	}
	return next, changed
}

// unless returns what someone else set: value, unless it was derived.
func unless[T any](derived bool, value T) (foreign T) {
	if !derived {
		foreign = value
	}
	return foreign
}

func mergeKeys(stored, want map[string]string, derived []string) map[string]string {
	next := make(map[string]string, len(stored))
	maps.Copy(next, stored)
	for _, key := range derived {
		if !reserved[key] {
			delete(next, key)
		}
	}
	for key, value := range want {
		if !reserved[key] {
			next[key] = value
		}
	}
	return next
}

func mergeTopology(stored, want *pb.NetworkTopology, derived *pb.PodGroupFields) *pb.NetworkTopology {
	if stored == nil {
		return want
	}
	next := &pb.NetworkTopology{
		Mode:               cmp.Or(want.GetMode(), stored.Mode),
		HighestTierAllowed: unless(derived.GetHighestTierAllowed(), stored.HighestTierAllowed),
		HighestTierName:    unless(derived.GetHighestTierName(), stored.HighestTierName),
	}
	switch {
	case want != nil && (want.HighestTierAllowed != nil || want.HighestTierName != ""):
		// A group may have a number or a name, never both.
		next.HighestTierAllowed, next.HighestTierName = want.HighestTierAllowed, want.HighestTierName
	case want == nil && derived.GetTopologyMode() && next.HighestTierAllowed == nil && next.HighestTierName == "":
		return nil
	}
	return next
}
