package workload

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// clusterInputs is all that was read from a cluster to make a manifest's pods: the objects that were found
// for each key of [Objects.Sought].
type clusterInputs map[fact.Key][]*pb.Fact

// inputs returns nil if there is no cluster, or if what was read from it is too much to list.
func (o *Objects) inputs() clusterInputs {
	if o.state == nil || o.readAll {
		return nil
	}
	inputs := clusterInputs{}
	for key := range o.sought {
		inputs[key] = findSought(o.state, key)
	}
	return inputs
}

func findSought(state *model.State, key fact.Key) []*pb.Fact {
	if key.Name == "" {
		return slices.Collect(state.InNamespace(key.Kind, key.Namespace))
	}
	if f := state.Get(key); f != nil {
		return []*pb.Fact{f}
	}
	return nil
}

// SameIn reports whether [Manifest.In] is sure to give the same manifest for a cluster. Asking is
// much quicker than making the pods again.
func (m *Manifest) SameIn(state *model.State) bool {
	for key, found := range m.inputs {
		if !slices.EqualFunc(found, findSought(state, key), interchangeable) {
			return false
		}
	}
	return m.inputs != nil
}

// kindsKnownByName are those whose objects nothing refers to by UID.
var kindsKnownByName = []pb.Kind{pb.Kind_KIND_NAMESPACE, pb.Kind_KIND_PRIORITY_CLASS, pb.Kind_KIND_KAI_TOPOLOGY}

// interchangeable reports whether two clusters' objects have the same effect on a manifest.
func interchangeable(a, b *pb.Fact) bool {
	if slices.Contains(kindsKnownByName, a.Key.Kind) {
		a, b = withoutIdentity(a), withoutIdentity(b)
	}
	return proto.Equal(a, b)
}

func withoutIdentity(f *pb.Fact) *pb.Fact {
	f = proto.CloneOf(f)
	f.Uid, f.ResourceVersion, f.Generation, f.CreateTime = "", "", 0, nil
	return f
}
