package workload

import (
	"cmp"
	"slices"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// The kinds of the gangs that are not the pods of one object.
const (
	// KindNamed is a gang whose pods name it.
	KindNamed = "Gang"
	// KindPod is a pod by itself.
	KindPod = "Pod"
)

// Identity tells a gang from all others. A named gang has no UID.
type Identity struct{ Namespace, Kind, Name, UID string }

// Identify returns the gang that a pod belongs to, as far as the pod alone shows.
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

// Identify returns the gang that a pod belongs to. That may span several controllers, as a JobSet's does.
func (o *Objects) Identify(pod *pb.Fact) Identity {
	own := Identify(pod)
	if own.Kind == KindNamed || pod.Annotations[SizeKey] != "" {
		return own
	}
	for _, a := range adapters {
		if a.objectName == nil {
			continue
		}
		object := o.get(a.kind, pod.Key.Namespace, a.objectName(pod))
		if object == nil || o.restatesJob(object) {
			continue
		}
		id, ok := Identity{own.Namespace, a.gvk.Kind, object.Key.Name, object.Uid}, true
		if a.identify != nil {
			id, ok = a.identify(o, object, pod, id)
		}
		if ok {
			return id
		}
	}
	return own
}

// Superseded reports whether a pod is left over from an earlier start of its gang. It still uses
// capacity, but the gang's new pods need not join it.
func (o *Objects) Superseded(pod *pb.Fact) bool {
	return slices.ContainsFunc(adapters, func(a *adapter) bool { return a.superseded != nil && a.superseded(o, pod) })
}

// GangName returns the name that a pod gives its gang, or "".
func GangName(pod *pb.Fact) string {
	name := cmp.Or(mark(pod, GangKey), pod.Labels[kueue+"pod-group-name"], pod.Annotations[kueue+"pod-group-name"])
	if set := pod.Labels[lws+"name"]; name == "" && set != "" {
		return set + "-" + pod.Labels[lws+"group-index"]
	}
	return name
}

// GroupNames returns the names under which a pod may be in one gang with the pods of other controllers.
func GroupNames(pod *pb.Fact) (names []string) {
	if name := GangName(pod); name != "" {
		return []string{name}
	}
	for _, a := range adapters {
		if a.objectName != nil && a.objectName(pod) != "" {
			names = append(names, a.objectName(pod))
		}
	}
	return names
}

// MayBeIn reports whether a pod may be in a gang with some name, as far as the pod alone shows. The kind may be in any case, or "" for all.
func MayBeIn(pod *pb.Fact, kind, name string) bool {
	is := func(itsKind, itsName string) bool {
		return itsName == name && (kind == "" || strings.EqualFold(itsKind, kind))
	}
	own := Identify(pod)
	return is(own.Kind, own.Name) || own.Kind != KindNamed && slices.ContainsFunc(adapters, func(a *adapter) bool {
		return a.objectName != nil && is(a.gvk.Kind, a.objectName(pod))
	})
}

// sizeKeys lists the annotations that can give the gang's size, in order of precedence.
func (id Identity) sizeKeys() []string {
	if id.Kind != KindNamed {
		return []string{SizeKey}
	}
	return []string{SizeKey, kueue + "pod-group-total-count", lws + "size"}
}

// Managed reports whether a pod waits for Isoline, or was placed by it.
func Managed(pod *pb.Fact) bool { return gate.Closed(pod) || gate.PinnedNode(pod) != "" }

// Live reports whether a pod, which may be nil, runs or may yet.
func Live(pod *pb.Fact) bool {
	return pod.GetPod() != nil && pod.DeleteTime == nil && !fact.Finished(pod.GetPod())
}

func gatedByAdmission(pod *pb.Fact) bool { return pod.Annotations[gate.GatedBy] == gate.ByAdmission }
