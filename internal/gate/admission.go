package gate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Label opts a namespace in to gating at admission, with the value "true". On a pod, the value "false" opts it out.
const Label = "isoline.dev/gate"

// The annotation GatedBy has the value ByAdmission on a pod whose manifest did not ask for the gate.
const (
	GatedBy     = "isoline.dev/gated-by"
	ByAdmission = "admission"
)

// SizedOwners are the controllers from which Isoline can learn the size of a pod's gang.
// Admission gates the pods of other controllers only if the pod itself states a size or a group.
// The chart has the same list, in files/sized-owners.yaml.
var SizedOwners = []schema.GroupKind{
	{Group: "batch", Kind: "Job"},
	{Group: "apps", Kind: "ReplicaSet"},
	{Group: "apps", Kind: "StatefulSet"},
	{Group: "batch.volcano.sh", Kind: "Job"},
	{Group: "kubeflow.org", Kind: "PyTorchJob"},
	{Group: "kubeflow.org", Kind: "MPIJob"},
	{Group: "ray.io", Kind: "RayCluster"},
	{Group: "grove.io", Kind: "PodClique"},
}

// The keys with which a pod of any controller states the size of its gang, or names a group that does.
const (
	sizeAnnotation      = "isoline.dev/gang-size"
	kueueSizeAnnotation = "kueue.x-k8s.io/pod-group-total-count"
	podGroupLabel       = "scheduling.x-k8s.io/pod-group"
)

// WantedAtAdmission reports whether a new pod in a namespace that has opted in should have the
// gate. schedulers are the values of spec.schedulerName that Isoline places pods for.
//
// The chart states the same rule in CEL, in templates/_admission.tpl.
func WantedAtAdmission(pod *corev1.Pod, schedulers []string) bool {
	if pod.Labels[Label] == "false" || pod.Spec.NodeName != "" || metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) ||
		!slices.Contains(schedulers, pod.Spec.SchedulerName) {
		return false
	}
	controller := metav1.GetControllerOfNoCopy(pod)
	if controller == nil {
		return true
	}
	kind := schema.FromAPIVersionAndKind(controller.APIVersion, controller.Kind).GroupKind()
	if kind == (schema.GroupKind{Group: "apps", Kind: "DaemonSet"}) {
		return false
	}
	return slices.Contains(SizedOwners, kind) || pod.Spec.SchedulingGroup != nil || metav1.HasLabel(pod.ObjectMeta, podGroupLabel) ||
		metav1.HasAnnotation(pod.ObjectMeta, sizeAnnotation) || metav1.HasAnnotation(pod.ObjectMeta, kueueSizeAnnotation)
}
