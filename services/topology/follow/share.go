package follow

import (
	"maps"

	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// nodeSharer makes each node's fact point to the previous node's copy of what the two have in common: label keys, most
// label values, allocatable resources and the text of conditions. That saves about 1 KB for each node, and no
// value changes. It writes to the facts, so it is for those that were decoded for this follower alone.
type nodeSharer struct{ previous *pb.Fact }

// share does nothing to a fact of another kind, or to nil.
func (s *nodeSharer) share(f *pb.Fact) {
	node, previous := f.GetNode(), s.previous
	if node == nil || f == previous {
		return
	}
	s.previous = f
	shareEntries(f.Labels, previous.GetLabels())
	if theirs := previous.GetNode().GetAllocatable(); maps.Equal(node.Allocatable, theirs) {
		node.Allocatable = theirs
	} else {
		shareEntries(node.Allocatable, theirs)
	}
	theirs := previous.GetNode().GetConditions()
	for i, c := range node.Conditions {
		if i < len(theirs) {
			shareValue(&c.Type, theirs[i].Type)
			shareValue(&c.Status, theirs[i].Status)
		}
		// The kubelet sets most of its conditions at the same moment.
		if i > 0 && proto.Equal(c.TransitionTime, node.Conditions[i-1].TransitionTime) {
			c.TransitionTime = node.Conditions[i-1].TransitionTime
		}
	}
}

func shareEntries[V comparable](own, other map[string]V) {
	for key, theirs := range other {
		if value, found := own[key]; found {
			shareValue(&value, theirs)
			own[key] = value // which replaces the map's copy of the key too
		}
	}
}

func shareValue[V comparable](own *V, other V) {
	if *own == other {
		*own = other
	}
}
