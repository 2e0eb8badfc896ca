package room

import (
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Census counts the pods of one namespace that have been given a node, under
// each object that they descend from. Pods that failed or are leaving do not
// count: others will come in their place.
type Census map[object]int32

type object struct{ kind, name string }

// controller is an object that owns pods, directly or through others.
type controller struct {
	object
	watchedKind pb.Kind
}

func controllerOf(ref *pb.Owner) controller {
	return controller{object{ref.Kind, ref.Name}, workload.OwnerKind(ref)}
}

// maxOwners ends a chain of owners that goes in a circle.
const maxOwners = 4

// TakeCensus counts a namespace's pods.
func TakeCensus(state *model.State, namespace string) Census {
	census, direct := Census{}, map[controller]int32{}
	for pod := range state.InNamespace(pb.Kind_KIND_POD, namespace) {
		if p := pod.GetPod(); p.GetNodeName() == "" || p.Phase == pb.PodPhase_POD_PHASE_FAILED || pod.DeleteTime != nil {
			continue
		}
		if owner := fact.Controller(pod); owner != nil {
			direct[controllerOf(owner)]++
		} else {
			census[object{"Pod", pod.Key.Name}]++
		}
	}
	followed := workload.SizedOwnerKinds()
	for c, pods := range direct {
		for range maxOwners {
			census[c.object] += pods
			if !slices.Contains(followed, c.watchedKind) {
				break
			}
			owner := fact.Controller(state.Get(fact.Key{Kind: c.watchedKind, Namespace: namespace, Name: c.name}))
			if owner == nil {
				break
			}
			c = controllerOf(owner)
		}
	}
	return census
}

// Bound returns the count for an object, such as a Deployment.
func (c Census) Bound(kind, name string) int32 { return c[object{kind, name}] }
