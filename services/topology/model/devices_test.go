package model_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

func bareNode(name string) *pb.Fact {
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name}, Body: &pb.Fact_Node{Node: &pb.Node{}}}
}

// gpuSlice is for all nodes if node is empty.
func gpuSlice(name, node, pool string, generation, count int64, devices ...string) *pb.Fact {
	slice := &pb.ResourceSlice{Driver: "gpu", Pool: pool, PoolGeneration: generation, PoolSliceCount: count, Nodes: &pb.NodeSelection{Name: node}}
	for _, device := range devices {
		slice.Devices = append(slice.Devices, &pb.Device{Name: device, Attributes: []*pb.DeviceAttribute{{Name: "type"}}})
	}
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_RESOURCE_SLICE, Name: name}, Body: &pb.Fact_ResourceSlice{ResourceSlice: slice}}
}

// gpuClaim is unallocated if pool is empty.
func gpuClaim(name, pool, device string, pods ...string) *pb.Fact {
	claim := &pb.ResourceClaim{Spec: &pb.ResourceClaimSpec{}}
	if pool != "" {
		claim.Allocation = &pb.DeviceAllocation{Devices: []*pb.AllocatedDevice{{Driver: "gpu", Pool: pool, Device: device}}}
	}
	for _, pod := range pods {
		claim.ReservedFor = append(claim.ReservedFor, &pb.ClaimConsumer{Name: pod, Uid: pod})
	}
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_RESOURCE_CLAIM, Name: name}, Body: &pb.Fact_ResourceClaim{ResourceClaim: claim}}
}

func claimingPod(name, node, claim string) *pb.Fact {
	spec := &pb.PodSpec{ResourceClaims: []string{"c"}, ResourceClaimSources: []*pb.PodResourceClaim{{Name: "c", Source: &pb.PodResourceClaim_Claim{Claim: claim}}}}
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_POD, Name: name}, Uid: name, Body: &pb.Fact_Pod{Pod: &pb.Pod{NodeName: node, Spec: spec}}}
}

func stateOf(facts ...*pb.Fact) *model.State {
	b := model.NewBuilder("test")
	for _, f := range facts {
		b.Apply(fact.Put(proto.CloneOf(f)))
	}
	s, _ := b.Publish(model.Position{})
	return s
}

func describeDevices(s *model.State) string {
	var words []string
	addPools := func(owner string, pools []*model.DevicePool) {
		for _, pool := range pools {
			if !pool.Complete {
				words = append(words, owner+":"+pool.Name+" incomplete")
			}
			for _, device := range pool.Devices {
				word := owner + ":" + device.Name
				for _, use := range device.Uses {
					word += "=" + use.Claim.Key.Name
				}
				words = append(words, word)
			}
		}
	}
	for _, node := range s.SortedNodes(s.AllNodes()) {
		if d := s.NodeDevices(node.ID); d != nil {
			addPools(node.Name, d.Pools)
			for _, pod := range d.Unallocated {
				words = append(words, node.Name+":"+pod.Key.Name+" unallocated")
			}
		}
	}
	addPools("shared", s.SharedDevicePools())
	return strings.Join(words, ", ")
}

func TestDevicesOfNodes(t *testing.T) {
	s := stateOf(bareNode("a"), bareNode("b"),
		gpuSlice("a-old", "a", "a", 1, 1, "old"), gpuSlice("a-new", "a", "a", 2, 1, "g0", "g1"),
		gpuSlice("b", "b", "b", 1, 2, "g0"), gpuSlice("fabric", "", "fabric", 1, 1, "f0"),
		gpuClaim("used", "a", "g1", "p"), claimingPod("p", "a", "used"), claimingPod("early", "a", "unseen"), gpuClaim("podless", "fabric", "f0"))
	if got, want := describeDevices(s), "a:g0, a:g1=used, a:early unallocated, b:b incomplete, b:g0, shared:f0=podless"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if devices := s.NodeDevices(s.Node("a").ID).Pools[0].Devices; devices[0].Attributes[0] != devices[1].Attributes[0] {
		t.Error("each device has its own copy of an attribute")
	}
}

func TestAForkFreesTheDevicesOfRemovedPods(t *testing.T) {
	s := stateOf(bareNode("a"), gpuSlice("a", "a", "a", 1, 1, "g0", "g1"),
		gpuClaim("own", "a", "g0", "p"), claimingPod("p", "a", "own"),
		gpuClaim("both", "a", "g1", "q", "r"), claimingPod("q", "a", "both"), claimingPod("r", "a", "both"))
	fork := s.Fork()
	for _, step := range [][2]string{{"p", "a:g0, a:g1=both"}, {"q", "a:g0, a:g1=both"}, {"r", "a:g0, a:g1"}} {
		fork.Apply(fact.Remove(fact.Key{Kind: pb.Kind_KIND_POD, Name: step[0]}))
		if after, _ := fork.Publish(model.Position{}); describeDevices(after) != step[1] {
			t.Errorf("without %s: got %s, want %s", step[0], describeDevices(after), step[1])
		}
	}
	if got := describeDevices(s); got != "a:g0=own, a:g1=both" {
		t.Errorf("the fork changed its origin to %s", got)
	}
}

func TestDevicesDoNotDependOnTheOrderOfArrival(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		one := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "value") }
		b, facts := model.NewBuilder("test"), map[fact.Key]*pb.Fact{}
		for step := range rapid.IntRange(1, 40).Draw(t, "steps") {
			f := []*pb.Fact{
				bareNode(one("a", "b", "c")),
				gpuSlice(one("s", "t", "u"), one("a", "b", ""), one("x", "y"), rapid.Int64Range(1, 2).Draw(t, "generation"), 1, "g", fmt.Sprint("g", step)),
				gpuClaim(one("c", "d"), one("x", "y", ""), "g"),
				claimingPod(one("p", "q"), one("a", "c", ""), one("c", "d")),
			}[rapid.IntRange(0, 3).Draw(t, "kind")]
			if key := fact.KeyOf(f); rapid.IntRange(0, 3).Draw(t, "remove") == 0 {
				delete(facts, key)
				b.Apply(fact.Remove(key))
			} else {
				facts[key] = f
				b.Apply(fact.Put(f))
			}
			if rapid.Bool().Draw(t, "publish") {
				s, _ := b.Publish(model.Position{})
				if got, want := describeDevices(s), describeDevices(stateOf(slices.Collect(maps.Values(facts))...)); got != want {
					t.Fatalf("got %s, want %s", got, want)
				}
			}
		}
	})
}

func TestDeviceDigestsOutliveOnlyTheNodesThatDidNotChange(t *testing.T) {
	before := stateOf(bareNode("a"), bareNode("b"), gpuSlice("a", "a", "a", 1, 1, "gpu-0"), gpuSlice("b", "b", "b", 1, 1, "gpu-0"))
	get := func(s *model.State, key uint64, node string, computed uint64) uint64 {
		return s.DeviceDigests(key).Get(s.Node(node).ID, func() uint64 { return computed })
	}
	get(before, 7, "a", 1)
	get(before, 7, "b", 2)
	fork := before.Fork()
	fork.Apply(fact.Put(gpuClaim("claim", "b", "gpu-0")), fact.Put(bareNode("c")))
	after, _ := fork.Publish(model.Position{})

	got := [...]uint64{get(after, 7, "a", 3), get(after, 7, "b", 4), get(after, 7, "c", 5), get(after, 8, "a", 6), get(before, 7, "b", 7)}
	if want := [...]uint64{1, 4, 5, 6, 2}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
