package hypernodes_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// names gives the HyperNode's name for the path of each domain.
func (w *world) names() map[string]string {
	names := map[string]string{}
	for d := range w.view().Tree().All() {
		names[d.PathName()] = d.Name
	}
	return names
}

// discovered is a settled HyperNode of the label source.
func discovered(name string, tier int64, key, value string, members ...*pb.Member) *pb.Fact {
	object := hyperNode(name, []string{sourceLabel + "=label", key + "=" + value}, tier, key, members...)
	object.GetHyperNode().NodeCount = int64(len(members))
	return object
}

func TestUniqueValuesNeedNoWrite(t *testing.T) {
	for name, c := range map[string]struct {
		config       *pb.Fact
		r1, r2, root string
	}{
		"after Volcano":            {volcanoTypes("b row rack"), "hypernode-b-tier1-x7k2q", "hypernode-b-tier1-m4n8z", "hypernode-b-tier2-q9w5t"},
		"after an earlier release": {levelsFlag("row", "rack"), "hypernode-network-tier1-z65alb3ope", "hypernode-network-tier1-5y4zslo3m6", "hypernode-network-tier2-aax6zh5xyw"},
	} {
		t.Run(name, func(t *testing.T) {
			// Nodes b and c lack their row, and both controllers count them in their racks.
			w := newWorld(c.config, node("a", "rack=r1", "row=w"), node("b", "rack=r1"), node("c", "rack=r2"))
			want := map[string]string{"w": c.root, "w/r1": c.r1, "r2": c.r2}
			if c.config.GetSettings() != nil {
				if diff := cmp.Diff(want, w.names()); diff != "" {
					t.Errorf("the derived names have changed:\n%s", diff)
				}
			}
			w.put(discovered(c.r1, 1, "rack", "r1", nodeNamed("a"), nodeNamed("b")), discovered(c.r2, 1, "rack", "r2", nodeNamed("c")),
				discovered(c.root, 2, "row", "w", childNamed(c.r1)))
			for _, step := range w.ready() {
				t.Errorf("%s: %s", step.Target(), step.Intent.Summary)
			}
			if diff := cmp.Diff(want, w.names()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAMergedRackStaysWithMostOfItsNodes(t *testing.T) {
	const merged = "hypernode-b-tier1-zzzzz"
	w := newWorld(levelsFlag("row", "rack"), node("a", "rack=r", "row=w1"), node("b", "rack=r", "row=w2"), node("c", "rack=r", "row=w2"),
		discovered(merged, 1, "rack", "r", nodeNamed("a"), nodeNamed("b"), nodeNamed("c")), discovered("hypernode-b-tier2-yyyyy", 2, "row", "w2", childNamed(merged)))
	if diff := cmp.Diff([]string{"r: remove", "r: create", "w1: create"}, w.settle(t)); diff != "" {
		t.Error(diff)
	}
	// The second name must never change: a release that derived another could create the domain twice.
	if names := w.names(); names["w2/r"] != merged || names["w1/r"] != "hypernode-network-tier1-n2hf2hrst5kehqob" {
		t.Errorf("got %v", names)
	}

	// Fixing the label removes the new HyperNode, though its name is of the levels in force.
	w.put(node("a", "rack=r", "row=w2"))
	w.settle(t)
	if names := w.names(); names["w2/r"] != merged || len(w.objects()) != 2 {
		t.Errorf("got %v, and %v", names, w.published())
	}
}

func TestARackMovesToAnotherRow(t *testing.T) {
	moving := []string{"a", "b", "c"}
	start := func() (*world, map[string]string) {
		w := newWorld(levelsFlag("row", "rack"), node("x", "rack=other", "row=w1"), node("y", "rack=other", "row=w2"))
		for _, name := range moving {
			w.put(node(name, "rack=r", "row=w1"))
		}
		w.settle(t)
		return w, w.names()
	}

	t.Run("at once, and keeps its HyperNode", func(t *testing.T) {
		w, before := start()
		for _, name := range moving {
			w.put(node(name, "rack=r", "row=w2"))
		}
		if diff := cmp.Diff([]string{"w1: remove", "w2: add"}, w.settle(t)); diff != "" || w.names()["w2/r"] != before["w1/r"] {
			t.Errorf("%v became %v\n%s", before, w.names(), diff)
		}
	})

	t.Run("node by node, and neither half is renamed", func(t *testing.T) {
		w, before := start()
		var log, seen []string
		for _, name := range moving {
			w.put(node(name, "rack=r", "row=w2"))
			log = append(log, w.settle(t)...)
			names := w.names()
			if left, ok := names["w1/r"]; ok && left != before["w1/r"] {
				t.Errorf("after %s moved, the old rack is %s", name, left)
			}
			seen = append(seen, names["w2/r"])
		}
		if len(slices.Compact(seen)) != 1 {
			t.Errorf("the new rack was named %v", seen)
		}
		slices.Sort(log)
		if diff := cmp.Diff([]string{"r: add", "r: add", "r: create", "r: delete", "r: remove", "r: remove", "w1: remove", "w2: add"}, log); diff != "" {
			t.Error(diff)
		}
	})
}

func TestARackKeepsItsNameWhenItsNamesakeGoes(t *testing.T) {
	w := newWorld(levelsFlag("row", "rack"), node("a", "rack=r", "row=w1"), node("b", "rack=r", "row=w2"))
	w.settle(t)
	before := w.names()["w2/r"]
	w.apply(fact.Remove(fact.KeyOf(node("a"))))
	if diff := cmp.Diff([]string{"w1: delete", "r: delete"}, w.settle(t)); diff != "" || w.names()["w2/r"] != before {
		t.Errorf("%s became %s\n%s", before, w.names()["w2/r"], diff)
	}
}

func TestTheTreeIsKeptUntilItCanDiffer(t *testing.T) {
	w := newWorld(levelsFlag("row", "rack"), node("a", "rack=r", "row=w1"), node("b", "rack=r", "row=w2"))
	first := w.view().Tree()
	if writes := w.settle(t); len(writes) != 4 {
		t.Fatalf("got the writes %v", writes)
	}
	cordoned := node("a", "rack=r", "row=w1")
	cordoned.GetNode().Unschedulable = true
	w.put(cordoned)
	if w.view().Tree() != first {
		t.Error("publishing the tree or cordoning a node replaced it")
	}
	w.put(node("a", "rack=r", "row=w1", "pool=x"))
	if w.view().Tree() == first {
		t.Error("relabelling a node did not replace it")
	}
}

func BenchmarkMoveOneNodeWhereRackNamesRepeat(b *testing.B) {
	benchmarkMove(b, func(rack int) string { return fmt.Sprint("r", rack%16) })
}
