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
	for entry := range page(v).Subjects() {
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

// address is a node's hall, row and rack; a missing label is empty.
type address struct{ hall, row, rack string }

// homeOf works out, case by case, the rack that an address means among all of them. In
// the result, a hall with no row only tells racks apart. No rack means no domain.
func homeOf(a address, all []address) address {
	if a.rack == "" || a.hall != "" && a.row != "" {
		return a
	}
	inHalls := func(row, rack string) map[address]bool {
		sameRack, sameRow := map[address]bool{}, map[address]bool{}
		for _, o := range all {
			if o.hall != "" && o.row == row && o.rack != "" {
				sameRow[address{o.hall, row, rack}] = true
				if o.rack == rack {
					sameRack[o] = true
				}
			}
		}
		if len(sameRack) > 0 {
			return sameRack
		}
		if len(sameRow) > 0 {
			return sameRow
		}
		return map[address]bool{{"", row, rack}: true}
	}
	options := map[address]bool{}
	if a.row != "" {
		options = inHalls(a.row, a.rack)
	} else {
		claimed := map[string]bool{}
		for _, o := range all {
			if o.rack == a.rack && o.row != "" {
				maps.Copy(options, inHalls(o.row, o.rack))
			} else if o.rack == a.rack && o.hall != "" {
				claimed[o.hall] = true
			}
		}
		halls := maps.Clone(claimed)
		for o := range options {
			halls[o.hall] = true
		}
		delete(halls, "")
		if len(claimed) > 0 && len(halls) > 1 {
			if a.hall == "" {
				return address{}
			}
			maps.DeleteFunc(options, func(o address, _ bool) bool { return o.hall != a.hall })
			if len(options) == 0 {
				return a
			}
		} else if len(options) == 0 {
			return address{rack: a.rack}
		}
	}
	if len(options) > 1 {
		return address{}
	}
	return slices.Collect(maps.Keys(options))[0]
}

// twin is the tree of one hierarchy: each domain's value and tier, and all nodes under it.
func twin(facts map[fact.Key]*pb.Fact) (lines []string) {
	addresses := map[string]address{}
	for key, n := range facts {
		if key.Kind == pb.Kind_KIND_NODE {
			addresses[key.Name] = address{n.Labels["hall"], n.Labels["row"], n.Labels["rack"]}
		}
	}
	nodes := map[address][]string{}
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		home := homeOf(addresses[name], slices.Collect(maps.Values(addresses)))
		if home.rack == "" {
			continue
		}
		nodes[home] = append(nodes[home], name)
		if row := (address{home.hall, home.row, ""}); home.row != "" {
			nodes[row] = append(nodes[row], name)
		}
		if hall := (address{hall: home.hall}); home.row != "" && home.hall != "" {
			nodes[hall] = append(nodes[hall], name)
		}
	}
	for a, names := range nodes {
		switch {
		case a.rack != "":
			lines = append(lines, fmt.Sprint(a.rack, " t1 ", names))
		case a.row != "":
			lines = append(lines, fmt.Sprint(a.row, " t2 ", names))
		default:
			lines = append(lines, fmt.Sprint(a.hall, " t3 ", names))
		}
	}
	slices.Sort(lines)
	return lines
}

// nodesUnder returns the names of the nodes that a published HyperNode leads to.
func nodesUnder(w *world, object *pb.Fact) (names []string) {
	for _, m := range object.GetHyperNode().GetSpec().GetMembers() {
		if m.Type == pb.MemberType_MEMBER_TYPE_NODE {
			names = append(names, m.GetName())
		} else {
			names = append(names, nodesUnder(w, w.facts[fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: m.GetName()}])...)
		}
	}
	slices.Sort(names)
	return names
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
		config := rapid.SampledFrom([]*pb.Fact{
			levelsFlag(threeLevels...), levelsFlag(threeLevels...),
			volcanoTypes("a hall row", "b hall row rack"), volcanoTypes("a hall rack", "b row rack"), volcanoTypes("a hall row", "b row rack"),
		}).Draw(t, "config")
		w := newWorld(config)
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
			names := w.names()
			w.write(intent)
			if diff := cmp.Diff(names, w.names()); diff != "" && intent.GetDelete() == nil {
				t.Fatalf("%q on %s renames a domain:\n%s", intent.Summary, intent.Target.Name, diff)
			}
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
		var published []string
		for _, object := range w.objects() {
			spec, nodes := object.GetHyperNode().Spec, nodesUnder(w, object)
			published = append(published, fmt.Sprintf("%s t%d %v", title(object), spec.Tier, nodes))
			for _, name := range nodes {
				if own := w.facts[fact.Key{Kind: pb.Kind_KIND_NODE, Name: name}].Labels[spec.TierName]; own != "" && own != title(object) {
					t.Fatalf("%s is labelled %s, but counted in %s", name, own, title(object))
				}
			}
			if h := object.GetHyperNode(); h.NodeCount != int64(len(h.Spec.Members)) {
				t.Fatalf("%s has nodeCount %d", object.Key.Name, h.NodeCount)
			}
		}
		slices.Sort(published)
		if diff := cmp.Diff(twin(w.facts), published); diff != "" && config.GetSettings() != nil {
			t.Fatal(diff)
		}
	})
}
