package workload

import (
	"cmp"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// The annotations, or labels, with which pods name their gang and give its size.
const (
	GangKey = "isoline.dev/gang"
	SizeKey = "isoline.dev/gang-size"
)

// The kinds of the gangs that are not the pods of one owner.
const (
	// KindNamed is a gang whose pods name it.
	KindNamed = "Gang"
	// KindPod is a pod by itself.
	KindPod = "Pod"
)

// Identity tells a gang from all others. A named gang has no UID.
type Identity struct{ Namespace, Kind, Name, UID string }

// Identify returns the gang that a pod belongs to.
func Identify(pod *pb.Fact) Identity {
	namespace, owner := pod.Key.Namespace, fact.Controller(pod)
	if name := GangName(pod); name != "" {
		return Identity{namespace, KindNamed, name, ""}
	}
	if owner == nil || owner.Kind == "DaemonSet" {
		return Identity{namespace, KindPod, pod.Key.Name, pod.Uid}
	}
	return Identity{namespace, owner.Kind, owner.Name, owner.Uid}
}

// GangName returns the name that a pod gives its gang, or "".
func GangName(pod *pb.Fact) string {
	if name := cmp.Or(pod.Annotations[GangKey], pod.Labels[GangKey], pod.Labels[kueue+"pod-group-name"]); name != "" {
		return name
	}
	if set := pod.Labels[lws+"name"]; set != "" {
		return set + "-" + pod.Labels[lws+"group-index"]
	}
	return ""
}

// SizeKeys lists the annotations that can give the gang's size, in order of precedence.
func (id Identity) SizeKeys() []string {
	if id.UID != "" {
		return []string{SizeKey}
	}
	return []string{SizeKey, kueue + "pod-group-total-count", lws + "size"}
}
