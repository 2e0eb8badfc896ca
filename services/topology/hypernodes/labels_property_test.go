package hypernodes_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

var (
	threeLevels = []string{"hall", "row", "rack"}
	nodeNames   = rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"})
)

func nodeDelta(t *rapid.T) *pb.Delta {
	name := nodeNames.Draw(t, "node")
	if rapid.IntRange(0, 5).Draw(t, "gone") == 5 {
		return fact.Remove(fact.Key{Kind: pb.Kind_KIND_NODE, Name: name})
	}
	var labels []string
	for _, key := range threeLevels {
		if n := rapid.IntRange(0, 6).Draw(t, key); n < 6 {
			labels = append(labels, fmt.Sprintf("%s=%s%d", key, key, n%3))
		}
	}
	return fact.Put(node(name, labels...))
}

// objectDelta makes, edits or deletes a HyperNode as a careless person might.
func objectDelta(t *rapid.T, w *world, owned bool) *pb.Delta {
	names := []string{"manual", "hypernode-old-tier1-aaaaa", "hypernode-old-tier2-bbbbb"}
	for _, object := range w.objects() {
		names = append(names, object.Key.Name)
	}
	name := rapid.SampledFrom(names).Draw(t, "object")
	if rapid.Bool().Draw(t, "gone") {
		return fact.Remove(fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: name})
	}
	level := rapid.SampledFrom(threeLevels).Draw(t, "level")
	labels := []string{fmt.Sprintf("%s=%s%d", level, level, rapid.IntRange(0, 2).Draw(t, "value"))}
	if owned || rapid.Bool().Draw(t, "owned") {
		labels = append(labels, sourceLabel+"=label")
	}
	members := rapid.SliceOfN(rapid.OneOf(
		rapid.Map(nodeNames, nodeNamed), rapid.Map(rapid.SampledFrom(names), childNamed),
		rapid.Just(nodesMatching("[a-c]")), rapid.Just(nodesLabelled("rack=rack0")),
	), 1, 3).Draw(t, "members")
	return fact.Put(hyperNode(name, labels, rapid.Int64Range(1, 3).Draw(t, "tier"), level, members...))
}

// everything is all that a view says about HyperNodes.
func everything(v *view.View) (lines []string) {
	for entry := range page(v).Entries() {
		for _, s := range entry.Steps {
			intent, _ := proto.MarshalOptions{Deterministic: true}.Marshal(s.Intent)
			lines = append(lines, fmt.Sprintf("%s: %s, after %q, locks %v, %d risks, %x", entry.Subject, s.Intent.Summary, s.WaitsFor, s.Locks, len(s.Risks), intent))
		}
		lines = append(lines, fmt.Sprintf("%s: %d decisions", entry.Subject, len(entry.Decisions)))
	}
	for d := range v.Tree().All() {
		var nodes []string
		for _, n := range v.SortedNodes(d.Nodes) {
			nodes = append(nodes, n.Name)
		}
		lines = append(lines, fmt.Sprint(d.Name, d.Value, d.Tier, len(d.Path()), nodes))
	}
	return append(lines, problems(v)...)
}

func TestAnyOrderOfDeltasGivesTheFromScratchResult(t *testing.T) {
	configs := rapid.SampledFrom([]*pb.Delta{
		fact.Put(levelsFlag(threeLevels...)), fact.Put(levelsFlag("row", "rack")), fact.Put(levelsFlag("row", "rakc")), fact.Put(levelsFlag()),
		fact.Put(volcanoTypes("a hall row", "b hall row rack")), fact.Put(volcanoTypes("a hall", "b row rack")),
		fact.Put(volcanoTypes("a hall rack", "b row rack")), fact.Put(volcanoTypes("a row rack", "b rack row")),
		fact.Put(volcanoTypes()), fact.Remove(fact.KeyOf(volcanoTypes())),
	})
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(configs.Filter(func(d *pb.Delta) bool { return d.GetPut() != nil }).Draw(t, "first").GetPut())
		var history []*pb.Delta
		for range rapid.IntRange(1, 25).Draw(t, "batches") {
			for range rapid.IntRange(1, 4).Draw(t, "deltas") {
				var delta *pb.Delta
				switch n := rapid.IntRange(0, 9).Draw(t, "what"); {
				case n == 9:
					delta = configs.Draw(t, "config")
				case n == 8 && len(history) > 0:
					delta = rapid.SampledFrom(history).Draw(t, "again")
				case n >= 6:
					delta = objectDelta(t, w, false)
				default:
					delta = nodeDelta(t)
				}
				w.apply(delta)
				history = append(history, delta)
			}
			if rapid.Bool().Draw(t, "write") {
				for _, step := range w.ready() {
					if rapid.IntRange(0, 3).Draw(t, "lost") < 3 {
						w.write(step.Intent)
					}
				}
			}
			if diff := cmp.Diff(everything(w.fromScratch()), everything(w.view())); diff != "" {
				t.Fatalf("incremental differs from scratch:\n%s", diff)
			}
		}
	})
}

// twin is the tree of one hierarchy, worked out in the plainest way.
func twin(facts map[fact.Key]*pb.Fact) (lines []string) {
	members := map[string][]string{}
	votes := map[string]map[string]int{}
	for key, n := range facts {
		if key.Kind != pb.Kind_KIND_NODE || n.Labels["rack"] == "" {
			continue
		}
		members[n.Labels["rack"]] = append(members[n.Labels["rack"]], key.Name)
		for i := len(threeLevels) - 1; i > 0 && n.Labels[threeLevels[i-1]] != ""; i-- {
			below := n.Labels[threeLevels[i]]
			if votes[below] == nil {
				votes[below] = map[string]int{}
			}
			votes[below][n.Labels[threeLevels[i-1]]]++
		}
	}
	for tier := 1; len(members) > 0; tier++ {
		above := map[string][]string{}
		for domain, names := range members {
			lines = append(lines, fmt.Sprintf("%s t%d %v", domain, tier, slices.Sorted(slices.Values(names))))
			var parent string
			for _, candidate := range slices.Sorted(maps.Keys(votes[domain])) {
				if votes[domain][candidate] > votes[domain][parent] {
					parent = candidate
				}
			}
			if parent != "" {
				above[parent] = append(above[parent], domain)
			}
		}
		members = above
	}
	slices.Sort(lines)
	return lines
}

func parents(w *world) map[string]int {
	counts := map[string]int{}
	for _, object := range w.objects() {
		for _, m := range object.GetHyperNode().Spec.Members {
			if m.Type == pb.MemberType_MEMBER_TYPE_HYPER_NODE {
				counts[m.GetName()]++
			}
		}
	}
	return counts
}

func TestWritesInAnyOrderReachTheTreeAndNeverGiveTwoParents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(levelsFlag(threeLevels...))
		w.ready()
		writeOne := func() bool {
			steps := w.ready()
			if len(steps) == 0 {
				return false
			}
			intent, before := rapid.SampledFrom(steps).Draw(t, "step").Intent, parents(w)
			if put := intent.GetPutHyperNode(); put != nil && len(put.Spec.Members) == 0 {
				t.Fatalf("%s would be empty", intent.Target.Name)
			}
			w.write(intent)
			for name, n := range parents(w) {
				if n > before[name] && (n > 1 || w.facts[fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: name}] == nil) {
					t.Fatalf("%q on %s names %s, which has a parent or does not exist", intent.Summary, intent.Target.Name, name)
				}
			}
			return true
		}
		for range rapid.IntRange(1, 12).Draw(t, "rounds") {
			for range rapid.IntRange(1, 5).Draw(t, "deltas") {
				if rapid.IntRange(0, 7).Draw(t, "drift") == 7 {
					w.apply(objectDelta(t, w, true))
				} else {
					w.apply(nodeDelta(t))
				}
			}
			for range rapid.IntRange(0, 20).Draw(t, "writes") {
				writeOne()
			}
		}
		for writes := 0; writeOne(); writes++ {
			if writes > 200 {
				t.Fatal("the writes do not stop")
			}
		}

		for step := range page(w.view()).Steps() {
			t.Errorf("%s: %q waits for ever for %s", step.Target(), step.Intent.Summary, step.WaitsFor)
		}
		if diff := cmp.Diff(twin(w.facts), w.published()); diff != "" {
			t.Fatal(diff)
		}
		for _, object := range w.objects() {
			if h := object.GetHyperNode(); h.NodeCount != int64(len(h.Spec.Members)) {
				t.Fatalf("%s has nodeCount %d", object.Key.Name, h.NodeCount)
			}
		}
	})
}
