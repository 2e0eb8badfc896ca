package writer

import (
	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type bindingBody struct {
	head
	Spec   *bindingSpec   `json:"spec,omitempty"`
	Status *bindingStatus `json:"status,omitempty"`
}

type bindingSpec struct {
	// Clusters is null if there are none, which removes the field.
	Clusters []bindingCluster `json:"clusters"`
}

type bindingCluster struct {
	Name     string `json:"name"`
	Replicas int32  `json:"replicas,omitempty"`
}

type bindingStatus struct {
	Conditions         []metav1.Condition `json:"conditions"`
	ObservedGeneration int64              `json:"schedulerObservedGeneration,omitempty"`
	LastScheduledTime  metav1.Time        `json:"lastScheduledTime"`
	// AffinityName is null once the placement has no ordered affinities.
	AffinityName *string `json:"schedulerObservingAffinityName"`
}

func renderBinding(intent *pb.Intent) (write, error) {
	kind := intent.Target.Kind
	if kind != pb.Kind_KIND_RESOURCE_BINDING && kind != pb.Kind_KIND_CLUSTER_RESOURCE_BINDING || intent.Observed == nil {
		return write{}, errUnknown
	}
	switch w := intent.GetBinding().GetWrite().(type) {
	case *pb.BindingWrite_Spec:
		body := &bindingBody{Spec: &bindingSpec{}}
		body.Metadata.Annotations = merge(map[string]string{kinds.AppliedPlacement: w.Spec.GetPlacementJson()})
		for _, share := range w.Spec.GetClusters() {
			body.Spec.Clusters = append(body.Spec.Clusters, bindingCluster{share.Cluster, share.Replicas})
		}
		return write{body: body}, nil

	case *pb.BindingWrite_Status:
		status := &bindingStatus{ObservedGeneration: w.Status.GetObservedGeneration(), LastScheduledTime: bindingTime(w.Status.GetScheduleTime())}
		if w.Status.GetTerm() != "" {
			status.AffinityName = &w.Status.Term
		}
		for _, c := range w.Status.GetConditions() {
			status.Conditions = append(status.Conditions, metav1.Condition{
				Type: c.Type, Status: metav1.ConditionStatus(c.Status), Reason: c.Reason, Message: c.Message,
				ObservedGeneration: c.ObservedGeneration, LastTransitionTime: bindingTime(c.TransitionTime),
			})
		}
		return write{body: &bindingBody{Status: status}, subresource: "status"}, nil
	}
	return write{}, errUnknown
}

// bindingTime gives the zero time, which is written as null, for no timestamp.
func bindingTime(t *timestamppb.Timestamp) metav1.Time {
	if t == nil {
		return metav1.Time{}
	}
	return metav1.NewTime(t.AsTime())
}
