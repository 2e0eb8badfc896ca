package model_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

func TestMain(m *testing.M) {
	proptest.Seed(300)
	m.Run()
}

var (
	names     = []string{"a", "b", "c", "d"}
	selectors = []string{"", "x=1", "x!=1", "x in (1,2),y", "!y", "x notin (2),y=1", "x>1", "y<2"}
)

func drawDelta(t *rapid.T) *pb.Delta {
	key := fact.Key{Kind: rapid.SampledFrom([]pb.Kind{pb.Kind_KIND_NODE, pb.Kind_KIND_POD}).Draw(t, "kind"), Name: rapid.SampledFrom(names).Draw(t, "name")}
	if rapid.IntRange(0, 2).Draw(t, "gone") == 2 {
		return fact.Remove(key)
	}
	gpus := map[string]int64{"gpu": rapid.Int64Range(0, 8).Draw(t, "gpus")}
	f := &pb.Fact{Key: key.Proto(), Labels: rapid.MapOf(rapid.SampledFrom([]string{"x", "y"}), rapid.SampledFrom([]string{"", "1", "2"})).Draw(t, "labels")}
	if f.Body = (&pb.Fact_Node{Node: &pb.Node{Allocatable: gpus}}); key.Kind == pb.Kind_KIND_POD {
		f.Body = &pb.Fact_Pod{Pod: &pb.Pod{
			NodeName: rapid.SampledFrom(append(names, "")).Draw(t, "node"),
			Phase:    pb.PodPhase(rapid.IntRange(0, 4).Draw(t, "phase")),
			Spec:     &pb.PodSpec{Requests: gpus},
		}}
	}
	return fact.Put(f)
}

// plain answers some questions by scanning the facts.
func plain(facts map[fact.Key]*pb.Fact) (lines []string) {
	keys := slices.SortedFunc(maps.Keys(facts), fact.Key.Compare)
	for _, text := range selectors {
		selector, _ := labels.Parse(text)
		for _, key := range keys {
			if key.Kind != pb.Kind_KIND_NODE || !selector.Matches(labels.Set(facts[key].Labels)) {
				continue
			}
			free, running, bound := facts[key].GetNode().Allocatable["gpu"], 0, []string(nil)
			for _, other := range keys {
				if pod := facts[other].GetPod(); pod.GetNodeName() == key.Name {
					if bound = append(bound, other.Name); !fact.Finished(pod) {
						free, running = free-pod.Spec.Requests["gpu"], running+1
					}
				}
			}
			lines = append(lines, fmt.Sprint(text, key.Name, free, running, bound))
		}
	}
	return append(lines, fmt.Sprint(len(facts)))
}

// indexed answers the same questions from a state.
func indexed(s *model.State) (lines []string) {
	for _, text := range selectors {
		selector, _ := labels.Parse(text)
		for _, node := range s.SortedNodes(s.Select(selector)) {
			var bound []string
			for pod := range s.Lookup(model.PodsByNode, node.Name) {
				bound = append(bound, pod.Key.Name)
			}
			lines = append(lines, fmt.Sprint(text, node.Name, node.Free["gpu"], node.Pods, bound))
		}
	}
	return append(lines, fmt.Sprint(s.Count(pb.Kind_KIND_NODE)+s.Count(pb.Kind_KIND_POD)))
}

func TestEveryStateAgreesWithAScanAndNeverChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := model.NewBuilder("test")
		facts, replayed := map[fact.Key]*pb.Fact{}, map[fact.Key]*pb.Fact{}
		var (
			states []*model.State
			want   [][]string
		)
		for _, batch := range rapid.SliceOfN(rapid.SliceOfN(rapid.Custom(drawDelta), 0, 8), 1, 12).Draw(t, "batches") {
			for _, delta := range batch {
				if delete(facts, fact.Target(delta)); delta.GetPut() != nil {
					facts[fact.Target(delta)] = delta.GetPut()
				}
			}
			b.Apply(batch...)
			state, changes := b.Publish(model.Position{})
			for _, c := range changes {
				if replayed[c.Key] != c.Old {
					t.Fatalf("the change to %s does not start from the state before", c.Key)
				}
				if delete(replayed, c.Key); c.New != nil {
					replayed[c.Key] = c.New
				}
			}
			if !maps.Equal(facts, replayed) {
				t.Fatal("the changes do not lead to the new state")
			}
			for node := range state.Nodes(state.AllNodes()) {
				if n := len(states); n > 0 && states[n-1].Node(node.Name) != nil && states[n-1].Node(node.Name).ID != node.ID {
					t.Fatalf("node %s changed its id", node.Name)
				}
			}
			states, want = append(states, state), append(want, plain(facts))
		}
		for i, state := range states {
			if diff := cmp.Diff(want[i], indexed(state)); diff != "" {
				t.Fatalf("state %d: %s", i, diff)
			}
		}
	})
}

func TestFreeIsRightAgainOnceHugeRequestsLeave(t *testing.T) {
	builder, memory := model.NewBuilder("test"), func(n int64) map[string]int64 { return map[string]int64{"memory": n} }
	builder.Apply(fact.Put(&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: "n"}, Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: memory(100)}}}))
	free := func(d *pb.Delta) int64 {
		builder.Apply(d)
		state, _ := builder.Publish(model.Position{})
		return state.Node("n").Free["memory"]
	}
	for _, name := range names {
		pod := &pb.Pod{NodeName: "n", Spec: &pb.PodSpec{Requests: memory(math.MaxInt64)}}
		if got := free(fact.Put(&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_POD, Name: name}, Body: &pb.Fact_Pod{Pod: pod}})); got >= 0 {
			t.Errorf("with pod %s, %d is free", name, got)
		}
	}
	for i, name := range names {
		got := free(fact.Remove(fact.Key{Kind: pb.Kind_KIND_POD, Name: name}))
		if last := i == len(names)-1; last && got != 100 || !last && got >= 0 {
			t.Errorf("without pod %s, %d is free", name, got)
		}
	}
}
