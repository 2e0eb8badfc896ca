package kinds

import (
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulingv1beta1 "volcano.sh/apis/pkg/apis/scheduling/v1beta1"

	"github.com/isoline-project/isoline/internal/amount"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var podGroupKinds = []*Kind{
	{pb.Kind_KIND_POD_GROUP, schedulingv1beta1.SchemeGroupVersion.WithKind("PodGroup"), "podgroups", namespaced, custom, read(podGroup)},
}

// FieldManager is the name under which the API server records the writer's fields.
const FieldManager = "isoline"

func podGroup(g *schedulingv1beta1.PodGroup, f *pb.Fact) {
	spec := &pb.PodGroupSpec{MinMember: g.Spec.MinMember, Queue: g.Spec.Queue, PriorityClassName: g.Spec.PriorityClassName}
	if g.Spec.MinResources != nil {
		spec.MinResources = map[string]int64{}
		for name, quantity := range *g.Spec.MinResources {
			spec.MinResources[string(name)] = amount.Of(quantity, QuotaScale(string(name)))
		}
	}
	if t := g.Spec.NetworkTopology; t != nil {
		spec.NetworkTopology = &pb.NetworkTopology{Mode: string(t.Mode), HighestTierName: t.HighestTierName}
		if t.HighestTierAllowed != nil {
			spec.NetworkTopology.HighestTierAllowed = new(int64(*t.HighestTierAllowed))
		}
	}
	// With no status subresource, each of the scheduler's status writes raises the generation.
	f.Generation = 0
	f.Annotations = annotations(g, schedulingv1beta1.AnnotationPrefix)
	f.Body = &pb.Fact_PodGroup{PodGroup: &pb.PodGroup{Spec: spec, Derived: derivedFields(g.ManagedFields)}}
}

// QuotaScale returns the unit in which facts count a ResourceQuota name, such as "limits.cpu".
func QuotaScale(name string) resource.Scale {
	if name == "cpu" || name == "requests.cpu" || name == "limits.cpu" {
		return resource.Milli
	}
	return 0
}

// podGroupFieldSet is the part of one manager's field set that derivedFields reads.
type podGroupFieldSet struct {
	Metadata struct {
		Labels      map[string]struct{} `json:"f:labels"`
		Annotations map[string]struct{} `json:"f:annotations"`
		Owners      *struct{}           `json:"f:ownerReferences"`
	} `json:"f:metadata"`
	Spec struct {
		MinResources      *struct{} `json:"f:minResources"`
		PriorityClassName *struct{} `json:"f:priorityClassName"`
		Topology          struct {
			Mode     *struct{} `json:"f:mode"`
			Tier     *struct{} `json:"f:highestTierAllowed"`
			TierName *struct{} `json:"f:highestTierName"`
		} `json:"f:networkTopology"`
	} `json:"f:spec"`
}

// derivedFields returns what was last written by Isoline or by the group's creator,
// which is the manager that gave it both its owners and its minResources.
func derivedFields(managers []metav1.ManagedFieldsEntry) *pb.PodGroupFields {
	derived := &pb.PodGroupFields{}
	for _, manager := range managers {
		var set podGroupFieldSet
		if manager.FieldsV1 == nil || json.Unmarshal(manager.FieldsV1.GetRawBytes(), &set) != nil {
			continue
		}
		if creator := set.Metadata.Owners != nil && set.Spec.MinResources != nil; !creator && manager.Manager != FieldManager {
			continue
		}
		derived.Labels = addVolcanoKeys(derived.Labels, set.Metadata.Labels)
		derived.Annotations = addVolcanoKeys(derived.Annotations, set.Metadata.Annotations)
		derived.PriorityClassName = derived.PriorityClassName || set.Spec.PriorityClassName != nil
		derived.TopologyMode = derived.TopologyMode || set.Spec.Topology.Mode != nil
		derived.HighestTierAllowed = derived.HighestTierAllowed || set.Spec.Topology.Tier != nil
		derived.HighestTierName = derived.HighestTierName || set.Spec.Topology.TierName != nil
	}
	return derived
}

func addVolcanoKeys(keys []string, fields map[string]struct{}) []string {
	for field := range fields {
		if key := strings.TrimPrefix(field, "f:"); strings.HasPrefix(key, schedulingv1beta1.AnnotationPrefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
