package fact

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// lastPortableField has, for each message in the facts of the kinds that are written, the
// highest field number that the first release fills in. It must never change.
var lastPortableField = map[protoreflect.Name]protoreflect.FieldNumber{
	"Fact": 11, "Key": 3, "Owner": 6, "LabelSelector": 2, "Requirement": 3,
	"Node": 5, "Taint": 4, "NodeCondition": 4,
	"Pod": 6, "PodSpec": 15, "NodeSelector": 1, "NodeSelectorTerm": 2, "Toleration": 4, "HostPort": 3, "PodAffinityTerm": 6, "SpreadConstraint": 7,
	"PodVolume": 5, "PersistentVolumeClaim": 10, "InlineDisk": 3, "DriverVolume": 2,
	"HyperNode": 2, "HyperNodeSpec": 3, "Member": 4,
	"PodGroup": 2, "PodGroupSpec": 5, "NetworkTopology": 3, "PodGroupFields": 6,
	"NodeReadinessRule": 2, "ReadinessRuleSpec": 6, "ReadinessCondition": 3,
	"ReadinessRuleStatus": 5, "ReadinessFailure": 4, "ReadinessEvaluation": 4, "ReadinessDryRun": 5,
	"Binding": 17, "BoundResource": 5, "ClusterShare": 2, "BindingStatus": 4, "BindingCondition": 6,
	"BindingPlacement": 6, "ClusterAffinity": 4, "ClusterAffinityTerm": 3, "ClusterSpread": 4, "ClusterWeight": 2,
}

// Portable returns f with only the fields that every release fills in. A writer compares an
// object with what a watcher saw of it in this form, so the two may be of different releases.
// It returns f itself, which may be nil, if that has no other field.
func Portable(f *pb.Fact) *pb.Fact {
	if f == nil || !laterFields(f.ProtoReflect(), false) {
		return f
	}
	f = proto.CloneOf(f)
	laterFields(f.ProtoReflect(), true)
	return f
}

var bodyField = (*pb.Fact)(nil).ProtoReflect().Descriptor().Oneofs().ByName("body")

// laterFields reports whether a message, or one inside it, has fields that are not portable, and can drop them.
// It runs for every write, and protorange takes several times as long.
func laterFields(m protoreflect.Message, drop bool) (found bool) {
	if found = len(m.GetUnknown()) > 0; found && drop {
		m.SetUnknown(nil)
	}
	inside := func(v protoreflect.Value) { found = laterFields(v.Message(), drop) || found }
	last, listed := lastPortableField[m.Descriptor().Name()]
	for field, value := range m.Range {
		switch {
		case listed && field.Number() > last && field.ContainingOneof() != bodyField:
			if found = true; drop {
				m.Clear(field)
			}
		case field.Message() == nil, field.IsMap() && field.MapValue().Message() == nil:
		case field.IsMap():
			for _, item := range value.Map().Range {
				inside(item)
			}
		case field.IsList():
			for i := range value.List().Len() {
				inside(value.List().Get(i))
			}
		default:
			inside(value)
		}
	}
	return found
}
