package filters

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

var nodeOperators = map[string]selection.Operator{
	"In": selection.In, "NotIn": selection.NotIn,
	"Exists": selection.Exists, "DoesNotExist": selection.DoesNotExist,
	"Gt": selection.GreaterThan, "Lt": selection.LessThan,
}

// How selectNodes treats matchFields.
const honorFields, skipFields = true, false

// selectNodes resolves a node selector through the label index. A nil selector
// gives every node. The result must not be modified.
func selectNodes(state *model.State, s *pb.NodeSelector, fields bool) *roaring.Bitmap {
	if s == nil {
		return state.AllNodes()
	}
	nodes := roaring.New()
	for _, term := range s.Terms {
		if matched := selectTerm(state, term, fields); matched != nil {
			nodes.Or(matched)
		}
	}
	return nodes
}

// LocalTo reports whether a volume's node affinity admits one node and no other.
func LocalTo(state *model.State, volume *pb.PersistentVolume, node *model.Node) bool {
	if volume.GetNodeAffinity() == nil {
		return false
	}
	nodes := selectNodes(state, volume.NodeAffinity, honorFields)
	return nodes.GetCardinality() == 1 && nodes.Contains(node.ID)
}

// selectTerm returns nil for a term that is empty or invalid.
func selectTerm(state *model.State, term *pb.NodeSelectorTerm, fields bool) *roaring.Bitmap {
	if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
		return nil
	}
	nodes := state.AllNodes()
	for _, e := range term.MatchExpressions {
		if namesOneValue(e) {
			nodes = roaring.And(nodes, state.WithLabel(e.Key, e.Values[0]))
			continue
		}
		r, err := labels.NewRequirement(e.Key, nodeOperators[e.Operator], slices.Clone(e.Values))
		if err != nil {
			return nil
		}
		nodes = roaring.And(nodes, state.Select(labels.NewSelector().Add(*r)))
	}
	for _, f := range term.MatchFields {
		switch {
		case len(f.Values) != 1 || f.Key != metav1.ObjectNameField:
			return nil
		case !fields:
		case f.Operator == "In":
			nodes = roaring.And(nodes, NodesNamed(state, f.Values[0]))
		case f.Operator == "NotIn":
			nodes = roaring.AndNot(nodes, NodesNamed(state, f.Values[0]))
		default:
			return nil
		}
	}
	return nodes
}

// namesOneValue reports whether a requirement has the form of nearly every local volume's.
func namesOneValue(e *pb.Requirement) bool { return e.Operator == "In" && len(e.Values) == 1 }

// NodesNamed returns those of the nodes that exist.
func NodesNamed(state *model.State, names ...string) *roaring.Bitmap {
	nodes := roaring.New()
	for _, name := range names {
		if node := state.Node(name); node != nil {
			nodes.Add(node.ID)
		}
	}
	return nodes
}
