package evictions

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func isPinned(pod *pb.Fact) bool { return gate.PinnedNode(pod) != "" }

// replacementIsGated reports whether the pod that replaces an evicted one will have the gate. The old pod does
// not show that, as its namespace may have opted in to gating at admission since it was created, or out.
func (c Cluster) replacementIsGated(pod *pb.Fact) bool {
	templateHasGate := isPinned(pod) && pod.Annotations[gate.GatedBy] != gate.ByAdmission
	namespace := c.State.Get(fact.Key{Kind: pb.Kind_KIND_NAMESPACE, Name: pod.Key.Namespace})
	if templateHasGate || namespace == nil {
		return isPinned(pod)
	}
	return namespace.Labels[gate.Label] == "true" && (isPinned(pod) || wantedAtAdmission(pod))
}

func (c Cluster) replacementsAreGated(pods []*pb.Fact) bool {
	return slices.ContainsFunc(pods, c.replacementIsGated)
}

// wantedAtAdmission assumes that only the pods of the default scheduler are gated, as `isoline place` does.
func wantedAtAdmission(old *pb.Fact) bool {
	spec := old.GetPod().GetSpec()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: old.Labels, Annotations: old.Annotations},
		Spec:       corev1.PodSpec{SchedulerName: cmp.Or(spec.GetSchedulerName(), corev1.DefaultSchedulerName)},
	}
	if ref := fact.Controller(old); ref != nil {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: ref.ApiVersion, Kind: ref.Kind, Controller: ref.Controller}}
	}
	if spec.GetPodGroup() != "" {
		pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{}
	}
	return gate.WantedAtAdmission(pod, []string{corev1.DefaultSchedulerName})
}
