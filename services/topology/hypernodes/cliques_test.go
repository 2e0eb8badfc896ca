package hypernodes_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
)

const clique = "nvidia.com/gpu.clique="

func cliqueSettings(publish bool, levels ...string) *pb.Fact {
	f := levelsFlag(levels...)
	f.GetSettings().PublishCliques = publish
	return f
}

// outline gives each domain as "path tTIER nodes".
func outline(tree *domains.Tree) (lines []string) {
	for d := range tree.All() {
		lines = append(lines, fmt.Sprintf("%s t%d %d", d.PathName(), d.Tier, d.Nodes.GetCardinality()))
	}
	return lines
}

func wantLines(t rapid.TB, what string, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestCliquesAreWrittenOnlyOnRequest(t *testing.T) {
	w := newWorld(cliqueSettings(false, "block", "rack"), node("a", "block=b", "rack=r1"), node("b", "block=b", "rack=r2"), node("c"))
	w.settle(t)
	network, tree := w.published(), outline(w.view().Tree())

	w.put(node("a", "block=b", "rack=r1", clique+"x.1"), node("b", "block=b", "rack=r2", clique+"x.1"), node("c", clique+"x.2"))
	wantLines(t, "writes for the labels", w.settle(t))
	wantLines(t, "the tree", outline(w.view().Tree()), tree...)
	wantLines(t, "the overlay", outline(w.view().Tree().Overlay()), "x.1 t1 2", "x.2 t1 1")

	w.put(cliqueSettings(true, "block", "rack"))
	wantLines(t, "writes for the setting", slices.Sorted(slices.Values(w.settle(t))), "x.1: create", "x.2: create")
	wantLines(t, "HyperNodes", w.published(), append(network, "x.1 t1 [a b]", "x.2 t1 [c]")...)
	wantLines(t, "the overlay of published cliques", outline(w.view().Tree().Overlay()))

	w.put(node("c", clique+"x.1"))
	wantLines(t, "writes for a move", slices.Sorted(slices.Values(w.settle(t))), "x.1: add", "x.2: delete")

	w.put(cliqueSettings(false, "block", "rack"))
	wantLines(t, "writes once it is off again", w.settle(t))
	wantLines(t, "problems", problems(w.view()))
}

func TestACliqueThatIsALevelIsNotRepeated(t *testing.T) {
	w := newWorld(cliqueSettings(true, "block", domains.CliqueLabel), node("a", "block=b", clique+"x.1"))
	w.settle(t)
	wantLines(t, "HyperNodes", w.published(), "b t2 [x.1]", "x.1 t1 [a]")
	wantLines(t, "the overlay", outline(w.view().Tree().Overlay()))
}

func TestCliquesDependOnlyOnThePresent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "node")
			switch rapid.IntRange(0, 3).Draw(t, "change") {
			case 0:
				levels := rapid.SampledFrom([][]string{nil, {"rack"}, {"rack", domains.CliqueLabel}}).Draw(t, "levels")
				w.put(cliqueSettings(rapid.Bool().Draw(t, "publish"), levels...))
			case 1:
				w.apply(fact.Remove(fact.KeyOf(node(name))))
			default:
				w.put(node(name, "rack=r", rapid.SampledFrom([]string{"other=", clique, clique + "x.1", clique + "x.2"}).Draw(t, "label")))
			}
			for _, step := range w.ready() {
				w.write(step.Intent)
			}
			got, want := w.view().Tree(), w.fromScratch().Tree()
			wantLines(t, "the tree", outline(got), outline(want)...)
			wantLines(t, "the overlay", outline(got.Overlay()), outline(want.Overlay())...)
		}
	})
}
