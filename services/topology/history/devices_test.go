package history_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/history"
	"github.com/isoline-project/isoline/services/topology/store"
)

func slice(node string, taints ...*pb.Taint) *pb.Fact {
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_RESOURCE_SLICE, Name: node + "-gpus"}, Body: &pb.Fact_ResourceSlice{ResourceSlice: &pb.ResourceSlice{
		Driver: "gpu.nvidia.com", Pool: node, Nodes: &pb.NodeSelection{Name: node}, Devices: []*pb.Device{{Name: "gpu-0"}, {Name: "gpu-1", Taints: taints}},
	}}}
}

// claim is unallocated if node is empty.
func claim(node string) *pb.Fact {
	body := &pb.ResourceClaim{}
	if node != "" {
		body.Allocation = &pb.DeviceAllocation{Devices: []*pb.AllocatedDevice{{Driver: "gpu.nvidia.com", Pool: node, Device: "gpu-1"}}}
		body.ReservedFor = []*pb.ClaimConsumer{{Name: "train-0"}}
	}
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Namespace: "ml", Name: "gpus"}, Body: &pb.Fact_ResourceClaim{ResourceClaim: body}}
}

func TestANodesHistoryHasItsDevicesAndWhoUsedThem(t *testing.T) {
	f := newFixture(t)
	f.put(slice("n1"), slice("n10"), claim(""))
	f.put(claim("n1"))
	f.put(slice("n1", &pb.Taint{Key: "xid", Effect: "NoSchedule"}))
	f.put(claim(""))
	f.put(claim("n10"))

	page, _, err := f.page(func(log *store.Log) (*history.Subject, error) { return history.Node(t.Context(), log, "n1") }, history.Query{Size: 10})
	f.must(err)
	var got []string
	for _, entry := range page.Entries {
		for _, change := range entry.Changes {
			got = append(got, fmt.Sprint(entry.Revision, " ", change.Key.Name))
			for _, field := range change.Fields {
				got = append(got, field.Path+": "+field.GetBefore()+" -> "+field.GetAfter())
			}
		}
	}
	want := []string{
		"5 gpus", "allocation: gpu.nvidia.com/n1/gpu-1 -> ", "reservedFor: train-0 -> ",
		"4 n1-gpus", "devices[gpu-1].taints:  -> xid:NoSchedule",
		"3 gpus", "allocation:  -> gpu.nvidia.com/n1/gpu-1", "reservedFor:  -> train-0",
		"2 n1-gpus",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestACliqueHasAHistory(t *testing.T) {
	f := newFixture(t)
	member := func(name, clique string) *pb.Fact {
		return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name}, Labels: map[string]string{"nvidia.com/gpu.clique": clique}, Body: &pb.Fact_Node{Node: &pb.Node{}}}
	}
	f.put(member("a", "x.1"))
	f.put(member("b", "x.2"))
	f.put(member("a", "x.2"))
	page, _, err := f.page(f.domain("x.1"), history.Query{Size: 10})
	if f.must(err); len(page.Entries) != 2 || page.Entries[0].Revision != 4 || page.Entries[1].Revision != 2 {
		t.Errorf("got %v, want the revisions 4 and 2", page.Entries)
	}
}
