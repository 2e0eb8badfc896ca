package domains

import (
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	// SourceLabel marks a HyperNode as belonging to a discovery source.
	SourceLabel = "volcano.sh/network-topology-source"

	sourceLabels = "label"
	sourceManual = "manual"
)

// Definition describes a domain as a HyperNode does.
type Definition struct {
	Name   string
	Value  string
	Source string
	Spec   *pb.HyperNodeSpec
	// Unpublished is true if no HyperNode is written for it.
	Unpublished bool
}

// Labels returns the labels that a source puts on the domain's HyperNode.
func (d *Definition) Labels() map[string]string {
	labels := map[string]string{SourceLabel: d.Source}
	if d.Source == sourceLabels || d.Source == sourceCliques {
		labels[d.Spec.TierName] = d.Value
	}
	return labels
}

// equal compares two definitions of one name. Either may be nil.
func (d *Definition) equal(o *Definition) bool {
	if d == nil || o == nil {
		return d == o
	}
	return d.Value == o.Value && d.Source == o.Source && proto.Equal(d.Spec, o.Spec)
}

// Member is a node or HyperNode that a HyperNode gives by its exact name.
type Member struct {
	Type pb.MemberType
	Name string
}

// ChildMember returns the member for a HyperNode.
func ChildMember(name string) Member { return Member{pb.MemberType_MEMBER_TYPE_HYPER_NODE, name} }

// NodeMember returns the member for a node.
func NodeMember(name string) Member { return Member{pb.MemberType_MEMBER_TYPE_NODE, name} }

// IsChild reports whether the member is a HyperNode.
func (m Member) IsChild() bool { return m.Type == pb.MemberType_MEMBER_TYPE_HYPER_NODE }

// Proto returns the member as a spec holds it.
func (m Member) Proto() *pb.Member {
	return &pb.Member{Type: m.Type, Selector: &pb.Member_Name{Name: m.Name}}
}

// ExactMembers yields the members that a spec gives by name.
func ExactMembers(spec *pb.HyperNodeSpec) iter.Seq[Member] {
	return func(yield func(Member) bool) {
		for _, m := range spec.GetMembers() {
			if m.GetName() != "" && !yield(Member{m.Type, m.GetName()}) {
				return
			}
		}
	}
}

func keyOf(name string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: name} }

func specOf(object *pb.Fact) *pb.HyperNodeSpec { return object.GetHyperNode().GetSpec() }
