package writer

import (
	"maps"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	schedulingv1beta1 "volcano.sh/apis/pkg/apis/scheduling/v1beta1"

	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type podGroupBody struct {
	head
	Spec podGroupSpec `json:"spec,omitzero"`
	// Status is set only on creation. From then on it is the scheduler's.
	Status *schedulingv1beta1.PodGroupStatus `json:"status,omitempty"`
}

type podGroupSpec struct {
	MinMember         edit[int32]                   `json:"minMember,omitempty"`
	MinResources      map[string]*resource.Quantity `json:"minResources,omitzero"`
	Queue             edit[string]                  `json:"queue,omitempty"`
	PriorityClassName edit[string]                  `json:"priorityClassName,omitempty"`
	NetworkTopology   edit[networkTopology]         `json:"networkTopology,omitempty"`
}

type networkTopology struct {
	Mode               edit[string] `json:"mode,omitempty"`
	HighestTierAllowed edit[int64]  `json:"highestTierAllowed,omitempty"`
	HighestTierName    edit[string] `json:"highestTierName,omitempty"`
}

func renderPodGroup(intent *pb.Intent) (write, error) {
	switch action, kind := intent.GetPodGroup(), intent.Target.Kind; {
	case kind == pb.Kind_KIND_POD && action.GetJoin() != "" && intent.Observed != nil:
		body := &head{}
		body.Metadata.Annotations = merge(map[string]string{schedulingv1beta1.KubeGroupNameAnnotationKey: action.GetJoin()})
		return write{body: body}, nil
	case kind == pb.Kind_KIND_POD_GROUP && action.GetPut() != nil:
		return write{body: putPodGroup(intent.Observed, action.GetPut())}, nil
	}
	return write{}, errUnknown
}

// putPodGroup returns only what differs from the observed group, which may be nil,
// so that Isoline does not become the manager of fields that others have set.
func putPodGroup(observed *pb.Fact, put *pb.PutPodGroup) *podGroupBody {
	was, is := observed.GetPodGroup().GetSpec(), put.GetSpec()
	body := &podGroupBody{Spec: podGroupSpec{
		MinMember:         editTo(was.GetMinMember(), is.GetMinMember()),
		Queue:             editTo(was.GetQueue(), is.GetQueue()),
		PriorityClassName: editTo(was.GetPriorityClassName(), is.GetPriorityClassName()),
		NetworkTopology:   editTopology(was.GetNetworkTopology(), is.GetNetworkTopology()),
	}}
	verbatim := func(_, value string) *string { return &value }
	body.Metadata.Labels = editKeys(observed.GetLabels(), put.Labels, verbatim)
	body.Metadata.Annotations = editKeys(observed.GetAnnotations(), put.Annotations, verbatim)
	if observed == nil || !maps.Equal(was.GetMinResources(), is.GetMinResources()) {
		body.Spec.MinResources = editKeys(was.GetMinResources(), is.GetMinResources(), quotaQuantity)
	}
	if observed == nil {
		body.Status = &schedulingv1beta1.PodGroupStatus{Phase: schedulingv1beta1.PodGroupPending}
		for _, o := range put.Owners {
			body.Metadata.OwnerReferences = append(body.Metadata.OwnerReferences, metav1.OwnerReference{
				APIVersion: o.ApiVersion, Kind: o.Kind, Name: o.Name, UID: types.UID(o.Uid),
				Controller: o.Controller, BlockOwnerDeletion: o.BlockOwnerDeletion,
			})
		}
	}
	return body
}

func editTopology(was, is *pb.NetworkTopology) edit[networkTopology] {
	switch {
	case proto.Equal(was, is):
		return nil
	case is == nil:
		return new(*networkTopology)
	case was == nil:
		was = &pb.NetworkTopology{}
	}
	t := &networkTopology{Mode: editTo(was.Mode, is.Mode), HighestTierName: editTo(was.HighestTierName, is.HighestTierName)}
	if !ptr.Equal(was.HighestTierAllowed, is.HighestTierAllowed) {
		t.HighestTierAllowed = &is.HighestTierAllowed
	}
	return &t
}

// quotaQuantity writes bytes the shorter way, as 3Gi or 3G, and all else in decimal.
func quotaQuantity(name string, amount int64) *resource.Quantity {
	decimal := resource.NewScaledQuantity(amount, kinds.QuotaScale(name))
	inBytes := strings.HasSuffix(name, "memory") || strings.HasSuffix(name, "ephemeral-storage") || strings.Contains(name, "hugepages-")
	if binary := resource.NewQuantity(amount, resource.BinarySI); inBytes && len(binary.String()) <= len(decimal.String()) {
		return binary
	}
	return decimal
}
