package gate

import "k8s.io/apimachinery/pkg/runtime/schema"

// Label opts a namespace in to gating at admission, with the value "true". On a pod, the value "false" opts it out.
const Label = "isoline.dev/gate"

// The annotation GatedBy has the value ByAdmission on a pod whose manifest did not ask for the gate.
const (
	GatedBy     = "isoline.dev/gated-by"
	ByAdmission = "admission"
)

// SizedOwners are the controllers from which Isoline can learn the size of a pod's gang.
// Admission gates the pods of other controllers only if the pod itself states a size or a group.
var SizedOwners = []schema.GroupKind{
	{Group: "batch", Kind: "Job"},
	{Group: "apps", Kind: "ReplicaSet"},
	{Group: "apps", Kind: "StatefulSet"},
	{Group: "kubeflow.org", Kind: "PyTorchJob"},
	{Group: "kubeflow.org", Kind: "MPIJob"},
	{Group: "ray.io", Kind: "RayCluster"},
	{Group: "grove.io", Kind: "PodClique"},
}
