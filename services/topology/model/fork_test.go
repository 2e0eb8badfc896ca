package model_test

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// branch is a Builder or a State, with the facts that it should have.
type branch[T any] struct {
	of    T
	facts map[fact.Key]*pb.Fact
}

func replay(facts map[fact.Key]*pb.Fact, deltas ...*pb.Delta) {
	for _, delta := range deltas {
		delete(facts, fact.Target(delta))
		if f := delta.GetPut(); f != nil {
			facts[fact.KeyOf(f)] = f
		}
	}
}

// check compares a state with a scan of its facts, and with a state built from them alone.
func check(s branch[*model.State]) string {
	scratch := model.NewBuilder("test")
	for _, f := range s.facts {
		scratch.Apply(fact.Put(f))
	}
	fresh, _ := scratch.Publish(model.Position{})
	got := indexed(s.of)
	return cmp.Diff(plain(s.facts), got) + cmp.Diff(indexed(fresh), got)
}

func TestForksAffectNeitherTheirOriginNorEachOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		builders := []branch[*model.Builder]{{model.NewBuilder("test"), map[fact.Key]*pb.Fact{}}}
		published := []map[fact.Key]*pb.Fact{{}} // by builder
		var states []branch[*model.State]
		t.Repeat(map[string]func(*rapid.T){
			"apply": func(t *rapid.T) {
				b, deltas := rapid.SampledFrom(builders).Draw(t, "builder"), rapid.SliceOfN(rapid.Custom(drawDelta), 1, 6).Draw(t, "deltas")
				b.of.Apply(deltas...)
				replay(b.facts, deltas...)
			},
			"publish": func(t *rapid.T) {
				i := rapid.IntRange(0, len(builders)-1).Draw(t, "builder")
				state, changes := builders[i].of.Publish(model.Position{})
				for _, c := range changes {
					if published[i][c.Key] != c.Old {
						t.Fatalf("the change to %s does not start from the state before", c.Key)
					}
					replay(published[i], fact.Remove(c.Key), fact.Put(c.New))
				}
				if !maps.Equal(published[i], builders[i].facts) {
					t.Fatal("the changes do not lead to the new state")
				}
				states = append(states, branch[*model.State]{state, maps.Clone(builders[i].facts)})
			},
			"fork": func(t *rapid.T) {
				if len(states) == 0 {
					t.Skip()
				}
				s := rapid.SampledFrom(states).Draw(t, "state")
				builders = append(builders, branch[*model.Builder]{s.of.Fork(), maps.Clone(s.facts)})
				published = append(published, maps.Clone(s.facts))
			},
		})
		for _, b := range builders {
			state, _ := b.of.Publish(model.Position{})
			states = append(states, branch[*model.State]{state, b.facts})
		}
		for i, s := range states {
			if diff := check(s); diff != "" {
				t.Fatalf("state %d: %s", i, diff)
			}
		}
	})
}

func gpuNode(name string, label int) *pb.Delta {
	return fact.Put(&pb.Fact{
		Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name}, Labels: map[string]string{"x": fmt.Sprint(label % 3)},
		Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: map[string]int64{"gpu": 8}}},
	})
}

func gpuPod(name, node string) *pb.Delta {
	return fact.Put(&pb.Fact{
		Key: &pb.Key{Kind: pb.Kind_KIND_POD, Name: name}, Labels: map[string]string{"app": "train"},
		Owners: []*pb.Owner{{Uid: "job", Controller: new(true)}},
		Body:   &pb.Fact_Pod{Pod: &pb.Pod{NodeName: node, Spec: &pb.PodSpec{Requests: map[string]int64{"gpu": 1}}}},
	})
}

// churn removes, adds and relabels nodes, and moves pods, in a way that depends on seed.
func churn(seed int) []*pb.Delta {
	node := func(offset int) string { return fmt.Sprint("n", (seed*7+offset)%60) }
	return []*pb.Delta{
		fact.Remove(fact.Key{Kind: pb.Kind_KIND_NODE, Name: node(0)}), gpuNode(fmt.Sprint("new", seed%20), seed), gpuNode(node(1), seed),
		gpuPod(fmt.Sprint("p", seed%60), node(2)), fact.Remove(fact.Key{Kind: pb.Kind_KIND_POD, Name: fmt.Sprint("p", (seed+9)%60)}),
	}
}

// Run with -race, this also shows that no fork writes to anything shared.
func TestManyGoroutinesForkOneStateWhileItsBuilderGoesOn(t *testing.T) {
	live, facts := model.NewBuilder("test"), map[fact.Key]*pb.Fact{}
	apply := func(b *model.Builder, facts map[fact.Key]*pb.Fact, deltas ...*pb.Delta) *model.State {
		b.Apply(deltas...)
		replay(facts, deltas...)
		state, _ := b.Publish(model.Position{})
		return state
	}
	for i := range 60 {
		apply(live, facts, gpuNode(fmt.Sprint("n", i), i), gpuPod(fmt.Sprint("p", i), fmt.Sprint("n", i)))
	}
	origin := branch[*model.State]{apply(live, facts, churn(0)...), nil}
	origin.facts = maps.Clone(facts)
	// Every fork is given the same new pod, and one that the state already has.
	shared := []*pb.Delta{gpuPod("extra", "n5"), fact.Put(origin.of.Get(fact.Key{Kind: pb.Kind_KIND_POD, Name: "p30"}))}

	var group sync.WaitGroup
	results := make([]branch[*model.State], 8)
	for g := range results {
		group.Go(func() {
			for round := range 20 {
				fork, facts := origin.of.Fork(), maps.Clone(origin.facts)
				apply(fork, facts, slices.Concat(shared, churn(g*20+round))...)
				results[g] = branch[*model.State]{apply(fork, facts, churn(g+round)...), facts}
			}
		})
	}
	last := branch[*model.State]{facts: facts}
	for seed := range 200 {
		last.of = apply(live, facts, churn(seed)...)
	}
	group.Wait()

	for i, s := range append(results, origin, last) {
		want := plain(s.facts)
		if diff := cmp.Diff(want, indexed(s.of)); diff != "" {
			t.Errorf("state %d: %s", i, diff)
		}
		if s.of != origin.of && slices.Equal(want, plain(origin.facts)) {
			t.Errorf("state %d does not differ from the one that was forked", i)
		}
	}
}

func BenchmarkFork(b *testing.B) {
	for _, nodes := range []int{500, 5000} {
		builder := model.NewBuilder("test")
		for i := range nodes {
			builder.Apply(gpuNode(fmt.Sprint("n", i), i), gpuPod(fmt.Sprint("p", i), fmt.Sprint("n", i)))
		}
		state, _ := builder.Publish(model.Position{})
		eviction := fact.Remove(fact.Key{Kind: pb.Kind_KIND_POD, Name: "p0"})
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				fork := state.Fork()
				fork.Apply(eviction)
				if after, _ := fork.Publish(state.Position); after.Node("n0").Pods != 0 {
					b.Fatal("the pod is still counted")
				}
			}
		})
	}
}
