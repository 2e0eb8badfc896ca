package follow

import (
	"testing"
	"unsafe"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestNodesShareTextAndKeepTheirValues(t *testing.T) {
	node := func(rack string, cpu int64, ready string, readySince int64) *pb.Fact {
		return &pb.Fact{Labels: map[string]string{"os": "linux", "rack": rack, rack: "yes"}, Body: &pb.Fact_Node{Node: &pb.Node{
			Allocatable: map[string]int64{"cpu": cpu, "pods": 110},
			Conditions: []*pb.NodeCondition{
				{Type: "DiskPressure", Status: "False", TransitionTime: &timestamppb.Timestamp{Seconds: 1}},
				{Type: "Ready", Status: ready, TransitionTime: &timestamppb.Timestamp{Seconds: readySince}},
			},
		}}}
	}
	want := []*pb.Fact{node("r1", 8, "True", 1), node("r1", 8, "False", 2), node("r2", 16, "True", 1), {Body: &pb.Fact_Node{Node: &pb.Node{}}}, node("r3", 8, "True", 3)}
	var sharer nodeSharer
	var got []*pb.Fact
	for _, f := range want {
		wire, err := proto.Marshal(f)
		decoded := &pb.Fact{}
		if err != nil || proto.Unmarshal(wire, decoded) != nil {
			t.Fatal(err)
		}
		sharer.share(decoded)
		got = append(got, decoded)
	}
	for i := range want {
		if !proto.Equal(got[i], want[i]) {
			t.Errorf("%v became %v", want[i], got[i])
		}
	}
	copies := map[*byte]bool{}
	for _, f := range got[:3] {
		for key, value := range f.Labels {
			if key == "os" {
				copies[unsafe.StringData(key)], copies[unsafe.StringData(value)] = true, true
			}
		}
	}
	if len(copies) != 2 {
		t.Errorf("three nodes have %d strings for one label, want 2", len(copies))
	}
}
