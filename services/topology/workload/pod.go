package workload

import pb "github.com/isoline-project/isoline/proto/isoline/v1"

// Pod is a pod that exists, or one that a template would make.
type Pod struct {
	Namespace, Name string
	// UID is empty for a pod that does not exist.
	UID    string
	Labels map[string]string
	// Spec is not modified. Pods that share the pointer are quicker to place.
	Spec *pb.PodSpec
	// OnlyNode confines the pod to one node, as spec.nodeName does for one that does not exist yet.
	OnlyNode string
}

// PodOf returns the pod that a fact describes.
func PodOf(f *pb.Fact) Pod {
	pod := Pod{Namespace: f.Key.Namespace, Name: f.Key.Name, UID: f.Uid, Labels: f.Labels, Spec: f.GetPod().GetSpec()}
	if pod.UID == "" {
		pod.OnlyNode = f.GetPod().GetNodeName()
	}
	return pod
}
