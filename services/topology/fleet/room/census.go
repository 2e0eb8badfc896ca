package room

import (
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Census counts the pods of one namespace that have been given a node, under
// each object that they descend from. Pods that failed or are leaving do not
// count: others will come in their place.
type Census map[object]int32

type object struct{ kind, name string }

// middleOwners are the owners of pods that are watched, and so lead on to their own.
var middleOwners = map[string]pb.Kind{
	"ReplicaSet":  pb.Kind_KIND_REPLICA_SET,
	"StatefulSet": pb.Kind_KIND_STATEFUL_SET,
	"Job":         pb.Kind_KIND_JOB,
}

// maxOwners ends a chain of owners that goes in a circle.
const maxOwners = 4

// TakeCensus counts a namespace's pods.
func TakeCensus(state *model.State, namespace string) Census {
	census, direct := Census{}, Census{}
	for pod := range state.InNamespace(pb.Kind_KIND_POD, namespace) {
		if p := pod.GetPod(); p.GetNodeName() == "" || p.Phase == pb.PodPhase_POD_PHASE_FAILED || pod.DeleteTime != nil {
			continue
		}
		if owner := fact.Controller(pod); owner != nil {
			direct[object{owner.Kind, owner.Name}]++
		} else {
			census[object{"Pod", pod.Key.Name}]++
		}
	}
	for o, pods := range direct {
		for range maxOwners {
			census[o] += pods
			owner := fact.Controller(state.Get(fact.Key{Kind: middleOwners[o.kind], Namespace: namespace, Name: o.name}))
			if owner == nil {
				break
			}
			o = object{owner.Kind, owner.Name}
		}
	}
	return census
}

// Bound returns the count for an object, such as a Deployment.
func (c Census) Bound(kind, name string) int32 { return c[object{kind, name}] }
