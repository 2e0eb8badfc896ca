package room_test

import (
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
	"github.com/isoline-project/isoline/services/topology/model"
)

func stateOf(facts ...*pb.Fact) *model.State {
	builder := model.NewBuilder("member")
	for _, f := range facts {
		builder.Apply(fact.Put(f))
	}
	state, _ := builder.Publish(model.Position{})
	return state
}

func cpus(n int64) *pb.PodSpec { return &pb.PodSpec{Requests: map[string]int64{"cpu": n * 1000}} }

func TestShapesTakeFromOneAnother(t *testing.T) {
	node := func(name string, cordoned bool) *pb.Fact {
		return &pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name}, Labels: map[string]string{"name": name},
			Body: &pb.Fact_Node{Node: &pb.Node{Unschedulable: cordoned, Allocatable: map[string]int64{"cpu": 8000, "pods": 10}}},
		}
	}
	hold := &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_HOLD, Name: "gang"}, Body: &pb.Fact_Hold{Hold: &pb.Hold{
		Templates: []*pb.HeldPod{{Spec: cpus(2)}}, Pins: []*pb.Pin{{Name: "worker", Node: "b"}},
	}}}
	pool := room.OnNodes(stateOf(node("b", false), node("a", false), node("c", true), hold), time.Time{})

	onB := cpus(1)
	onB.NodeSelector = map[string]string{"name": "b"}
	small, large, picky, slot := room.ShapeOf(cpus(1)), room.ShapeOf(cpus(5)), room.ShapeOf(onB), room.ShapeOf(nil)
	for _, step := range []struct {
		take, taken int64
		counts      [4]int64
	}{
		{0, 0, [4]int64{14, 2, 6, 19}},
		{4, 4, [4]int64{10, 1, 6, 15}},
		{5, 5, [4]int64{5, 1, 5, 10}},
		{9, 5, [4]int64{0, 0, 0, 5}},
	} {
		taken := pool.Take(small, step.take)
		if counts := [4]int64{pool.Count(small), pool.Count(large), pool.Count(picky), pool.Count(slot)}; taken != step.taken || counts != step.counts {
			t.Fatalf("took %d of %d, leaving %v; want %d, leaving %v", taken, step.take, counts, step.taken, step.counts)
		}
	}
}

func TestSummaryHasNoRoomForWhatItDoesNotList(t *testing.T) {
	for _, free := range []map[string]int64{nil, {"pods": 5}, {"cpu": 9000}, {"pods": 5, "cpu": -1000}} {
		pool, shape := room.InSummary(free), room.ShapeOf(cpus(1))
		if count, taken := pool.Count(shape), pool.Take(shape, 1); count != 0 || taken != 0 {
			t.Errorf("%v has capacity for %d, and took %d", free, count, taken)
		}
	}
}

func TestCensusFollowsOwners(t *testing.T) {
	object := func(kind pb.Kind, name, ownerKind, owner string) *pb.Fact {
		f := &pb.Fact{Key: &pb.Key{Kind: kind, Namespace: "ns", Name: name}}
		if owner != "" {
			apiVersion := map[string]string{"Deployment": "apps/v1", "ReplicaSet": "apps/v1", "Job": "batch/v1", "RayCluster": "ray.io/v1"}[ownerKind]
			f.Owners = []*pb.Owner{{ApiVersion: apiVersion, Kind: ownerKind, Name: owner, Controller: new(true)}}
		}
		return f
	}
	pod := func(name, ownerKind, owner, node string, phase pb.PodPhase) *pb.Fact {
		f := object(pb.Kind_KIND_POD, name, ownerKind, owner)
		f.Body = &pb.Fact_Pod{Pod: &pb.Pod{NodeName: node, Phase: phase}}
		return f
	}
	const running = pb.PodPhase_POD_PHASE_RUNNING
	census := room.TakeCensus(stateOf(
		object(pb.Kind_KIND_REPLICA_SET, "old", "Deployment", "web"), object(pb.Kind_KIND_REPLICA_SET, "new", "Deployment", "web"),
		pod("1", "ReplicaSet", "old", "n", running), pod("2", "ReplicaSet", "new", "n", running),
		pod("3", "ReplicaSet", "new", "", pb.PodPhase_POD_PHASE_PENDING), pod("4", "ReplicaSet", "new", "n", pb.PodPhase_POD_PHASE_FAILED),
		pod("5", "RayCluster", "web", "n", running), pod("web", "", "", "n", running),
		object(pb.Kind_KIND_JOB, "loop", "Job", "loop"), pod("6", "Job", "loop", "n", running),
	), "ns")
	for kind, want := range map[string]int32{"Deployment": 2, "RayCluster": 1, "Pod": 1, "StatefulSet": 0} {
		if got := census.Bound(kind, "web"); got != want {
			t.Errorf("the %s has %d pods, want %d", kind, got, want)
		}
	}
}
