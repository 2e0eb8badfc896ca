package fact

import (
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestPortableDropsTheFieldsOfLaterReleases(t *testing.T) {
	node := func() *pb.Fact {
		return &pb.Fact{Uid: "u", Body: &pb.Fact_Node{Node: &pb.Node{Unschedulable: true, Taints: []*pb.Taint{{Key: "k"}}}}}
	}
	if f := node(); Portable(f) != f {
		t.Error("a fact of the first release is not portable")
	}

	later := node()
	later.GetNode().Taints[0].ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	if !Same(Portable(later), node()) || Same(later, node()) {
		t.Errorf("a field unknown to this release: got %v from %v", Portable(later), later)
	}

	later = node()
	later.GetNode().NodeInfo = &pb.NodeInfo{BootId: "b"}
	if !Same(Portable(later), node()) {
		t.Errorf("a node's boot id: got %v", Portable(later))
	}

	// Stand in for a field that this release knows, and the first did not.
	defer func() { lastPortableField["Taint"] = 4 }()
	lastPortableField["Taint"] = 2
	later = node()
	later.GetNode().Taints[0].Effect = "NoSchedule"
	if !Same(Portable(later), node()) || Same(later, node()) {
		t.Errorf("a field known to this release: got %v from %v", Portable(later), later)
	}
}
