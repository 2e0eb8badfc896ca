package framework

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// PodChange is a pod that came to a node, left one, or changed. One side may be nil.
type PodChange struct{ Before, After *PodInfo }

// Update undoes every Assume, Forget and RemovePod, and moves the snapshot to a later
// state, given the changes that lead there. It returns what that did to the pods on nodes,
// in no order. A pod that goes from assumed to held to bound on one node never leaves it.
// Such a pod is still news to a question that came before the Assume, so it is in arrived,
// along with the pods that have been nominated.
func (s *Snapshot) Update(state *model.State, changes []model.Change) (pods []PodChange, arrived []*PodInfo) {
	s.before = map[podKey]*PodInfo{}
	s.Undo(0)
	undone := sets.KeySet(s.before)
	s.State = state
	s.updateDeviceBacked(changes)
	for _, c := range changes {
		if c.Key.Kind == pb.Kind_KIND_NODE {
			s.updateNode(c)
		}
	}
	for _, c := range changes {
		if c.Key.Kind != pb.Kind_KIND_POD {
			continue
		}
		if pod := nominated(c.Old); pod != nil {
			pods = append(pods, PodChange{Before: pod})
		}
		if pod := nominated(c.New); pod != nil {
			arrived = append(arrived, pod)
		}
		if c.Old != nil {
			s.set(keyOfFact(c.Old), nil)
			if pod := s.bound(c.Old); pod != nil {
				s.replaced(pod.key, pod, nil)
			}
		}
		if pod := s.bound(c.New); pod != nil {
			s.replaced(pod.key, nil, pod)
		} else if c.New != nil {
			s.expect(keyOfFact(c.New))
		}
		// The state has a new Node for these, even if the snapshot leaves the pod out.
		for _, f := range []*pb.Fact{c.Old, c.New} {
			if node := state.Node(f.GetPod().GetNodeName()); node != nil {
				s.invalidate(node.ID)
			}
		}
	}
	if !s.options.BoundOnly {
		s.updateHolds(changes)
	}

	for key, before := range s.before {
		after := s.assumed[key]
		if after == nil {
			after = s.bound(s.existing(key))
		}
		switch {
		case before == after:
		case before != nil && after != nil && before.UID == "" && before.Spec != after.Spec:
			// A reservation may have been replaced by another of the same name.
			pods = append(pods, PodChange{Before: before}, PodChange{After: after})
		default:
			pods = append(pods, PodChange{before, after})
		}
		if after != nil && undone.Has(key) {
			arrived = append(arrived, after)
		}
	}
	s.before = nil
	return pods, arrived
}

func (s *Snapshot) updateNode(c model.Change) {
	if c.Old == nil || c.New == nil || !maps.Equal(c.Old.Labels, c.New.Labels) {
		s.nodes.edition++
		s.topologies = nil
	}
	if node := s.State.Node(c.Key.Name); node != nil {
		s.invalidate(node.ID)
	}
}

// updateHolds removes before it adds, as a pod can pass from one gang's hold to another's.
func (s *Snapshot) updateHolds(changes []model.Change) {
	for _, c := range changes {
		if c.Key.Kind == pb.Kind_KIND_HOLD {
			s.applyHold(c.Old, nil)
		}
	}
	for _, c := range changes {
		if c.Key.Kind == pb.Kind_KIND_HOLD {
			s.applyHold(nil, c.New)
		}
	}
}
