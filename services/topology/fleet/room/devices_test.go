package room_test

import (
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/test/devicetest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
)

func TestReplicasTakeTheDevicesThatServeAResource(t *testing.T) {
	class := devicetest.Classes()[0]
	class.Spec.ExtendedResourceName = new("nvidia.com/gpu")
	facts := []*pb.Fact{kinds.ByID(pb.Kind_KIND_DEVICE_CLASS).Normalize(class)}
	for _, name := range []string{"a", "b"} {
		facts = append(facts, kinds.ByID(pb.Kind_KIND_RESOURCE_SLICE).Normalize(devicetest.Slices(name)[0]), &pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name}, Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: map[string]int64{"pods": 110}}},
		})
	}
	pool := room.OnNodes(stateOf(facts...), time.Time{})
	gpus := func(n int64) room.Shape {
		return room.ShapeOf(&pb.PodSpec{Requests: map[string]int64{"nvidia.com/gpu": n}})
	}
	got := [5]int64{pool.Count(gpus(1)), pool.Count(gpus(3)), pool.Take(gpus(3), 3), pool.Count(gpus(1)), pool.Count(gpus(8))}
	if want := [5]int64{16, 4, 3, 7, 0}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
