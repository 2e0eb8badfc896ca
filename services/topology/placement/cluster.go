// Package placement chooses nodes for pods. Every node that it names also passes
// the default filters of kube-scheduler, which does the binding.
//
// [Fit] and [Copies] answer for one pod, [Place] and [Capacity] for a [Gang], which
// [Read] makes from pods. All are pure: the same state gives the same answer,
// whatever order its facts arrived in. None looks at freshness, so the caller
// checks the kinds that [Needs] lists. Preemption is never considered.
package placement

import (
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Cluster is what a question is asked of.
type Cluster struct {
	State *model.State
	// Tree is State's domains. Fit and Copies do not read it.
	Tree *domains.Tree
	// Assumed pods count as if they were on their nodes: for resources, ports,
	// volumes, anti-affinity and spread. A pod counts once by UID, however often it
	// is listed, and not from here if it is bound, finished or being placed.
	Assumed []Assumed
	// Avoid names nodes that get no new pod.
	Avoid []string
	// Claims are those that will be made with the pods. Each stands in for the
	// claim of its name if that does not exist.
	Claims []*pb.Fact
	// Gone, if set, picks bound pods to take as having ended, for a question about
	// the future. No pod may be released on the answer.
	Gone func(pod *pb.Fact) bool
}

// Assumed is a pod that is expected on a node.
type Assumed struct {
	Pod
	Node string
}

// Needs lists the kinds that answers rest on, apart from those of the tree.
func Needs() []pb.Kind {
	return []pb.Kind{
		pb.Kind_KIND_NODE, pb.Kind_KIND_POD, pb.Kind_KIND_NAMESPACE,
		pb.Kind_KIND_PERSISTENT_VOLUME, pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, pb.Kind_KIND_STORAGE_CLASS,
		pb.Kind_KIND_CSI_NODE, pb.Kind_KIND_CSI_DRIVER, pb.Kind_KIND_CSI_STORAGE_CAPACITY, pb.Kind_KIND_VOLUME_ATTACHMENT,
	}
}

// Held returns the pods for which a state's holds keep room at a given time.
func Held(state *model.State, now time.Time) []Assumed {
	var held []Assumed
	for f := range state.All(pb.Kind_KIND_HOLD) {
		if !Expired(f.GetHold(), now) {
			held = append(held, HeldBy(state, f.GetHold())...)
		}
	}
	return held
}

// Expired reports whether a hold's time has run out.
func Expired(hold *pb.Hold, now time.Time) bool {
	return hold.GetExpireTime() != nil && !now.Before(hold.ExpireTime.AsTime())
}

// HeldBy returns the pods for which one hold keeps room until it expires.
func HeldBy(state *model.State, hold *pb.Hold) (held []Assumed) {
	for _, pin := range hold.GetPins() {
		if pin.Uid != "" {
			if pod := existing(state, pin.Namespace, pin.Name, pin.Uid); pod != nil && waiting(pod) {
				held = append(held, Assumed{PodOf(pod), pin.Node})
			}
		} else if int(pin.Template) < len(hold.Templates) {
			t := hold.Templates[pin.Template]
			held = append(held, Assumed{Pod{Namespace: pin.Namespace, Name: pin.Name, Labels: t.Labels, Spec: t.Spec}, pin.Node})
		}
	}
	return held
}

// existing returns the fact of the pod with that name and UID, or nil.
func existing(state *model.State, namespace, name, uid string) *pb.Fact {
	if f := state.Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: namespace, Name: name}); f != nil && f.Uid == uid {
		return f
	}
	return nil
}

// waiting reports whether a pod has yet to take its room.
func waiting(f *pb.Fact) bool { return f.GetPod().GetNodeName() == "" && !fact.Finished(f.GetPod()) }
