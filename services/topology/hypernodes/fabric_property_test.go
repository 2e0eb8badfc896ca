package hypernodes_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

var fabricHosts = []string{"a", "b", "c", "d", "e.ib", "f", "f.ib"}

func drawUFM(t *rapid.T) *pb.Fact {
	groups := make([]string, 4)
	for _, host := range fabricHosts {
		groups[rapid.IntRange(0, 3).Draw(t, host)] += " " + host
	}
	groups[0] += " storage"
	return ufmGroups(slices.DeleteFunc(groups[:3], func(g string) bool { return g == "" })...)
}

// drawSlurm gives switches that may change tiers, trade places and share nodes.
func drawSlurm(t *rapid.T) *pb.Fact {
	names := rapid.Permutation([]string{"p", "q", "r", "s", "t"}).Draw(t, "switches")
	var lines []string
	for i, name := range names[:rapid.IntRange(1, len(names)).Draw(t, "count")] {
		line, least := "SwitchName="+name, 1
		if i > 1 && rapid.Bool().Draw(t, "parent") {
			line, least = line+" Switches="+strings.Join(rapid.SliceOfN(rapid.SampledFrom(names[:i]), 1, 2).Draw(t, "children"), ","), 0
		}
		lines = append(lines, line+" Nodes="+strings.Join(rapid.SliceOfN(rapid.SampledFrom(fabricHosts), least, 2).Draw(t, "hosts"), ","))
	}
	return slurmFile(lines...)
}

// fabricDelta changes a fabric, a node or a HyperNode. Unless owned, it may also turn sources off and make foreign objects.
func fabricDelta(t *rapid.T, w *world, owned bool) *pb.Delta {
	switch n := rapid.IntRange(0, 11).Draw(t, "what"); {
	case n < 3:
		return nodeDelta(t)
	case n < 5:
		f := node(rapid.SampledFrom([]string{"a.east", "a.west", "c.east", "e.ib"}).Draw(t, "node"))
		if w.facts[fact.KeyOf(f)] != nil {
			return fact.Remove(fact.KeyOf(f))
		}
		return fact.Put(f)
	case n < 7:
		return fact.Put(drawUFM(t))
	case n < 9:
		return fact.Put(drawSlurm(t))
	case n == 11 && !owned:
		return rapid.SampledFrom([]*pb.Delta{
			fact.Remove(fact.UFM.Key()), fact.Remove(fact.Slurm.Key()), fact.Put(fact.UFM.Fault("down")), fact.Remove(fact.UFM.FaultKey()),
			fact.Put(levelsFlag("row", "rack")), fact.Put(levelsFlag()),
		}).Draw(t, "switch")
	}
	names := []string{"leaf-hn-0", "leaf-hn-7", "spine-hn", "slurm-tier1-p"}
	for _, object := range w.objects() {
		names = append(names, object.Key.Name)
	}
	name := rapid.SampledFrom(names).Draw(t, "object")
	if rapid.Bool().Draw(t, "gone") {
		return fact.Remove(fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: name})
	}
	source := "ufm"
	if !owned {
		source = rapid.SampledFrom([]string{"ufm", "slurm", "label", "other"}).Draw(t, "source")
	} else if strings.HasPrefix(name, "slurm") {
		source = "slurm"
	}
	members := rapid.SliceOfN(rapid.OneOf(rapid.Map(nodeNames, nodeNamed), rapid.Map(rapid.SampledFrom(names), childNamed)), 1, 3).Draw(t, "members")
	return fact.Put(hyperNode(name, []string{sourceLabel + "=" + source}, rapid.Int64Range(1, 3).Draw(t, "tier"), "", members...))
}

func TestFabricsInAnyOrderGiveTheFromScratchResult(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(levelsFlag("row", "rack"))
		for range rapid.IntRange(1, 12).Draw(t, "batches") {
			for range rapid.IntRange(1, 4).Draw(t, "deltas") {
				w.apply(fabricDelta(t, w, false))
			}
			for _, step := range w.ready() {
				if rapid.IntRange(0, 3).Draw(t, "lost") < 3 {
					w.write(step.Intent)
				}
			}
			if diff := cmp.Diff(everything(w.fromScratch()), everything(w.view())); diff != "" {
				t.Fatalf("incremental differs from scratch:\n%s", diff)
			}
		}
	})
}

// fabricTwin is a source's domains, worked out in the plainest way, each as "tTIER[members]".
func fabricTwin(facts map[fact.Key]*pb.Fact, source fact.FabricSource) []string {
	tree := facts[source.Key()].GetFabric()
	var hosts, nodes []string
	for _, d := range tree.Domains {
		hosts = append(hosts, d.Hosts...)
	}
	for key := range facts {
		if key.Kind == pb.Kind_KIND_NODE {
			nodes = append(nodes, key.Name)
		}
	}
	// spare gives those of one side that share a short name with host, and have no exact match.
	spare := func(host string, side, other []string) []string {
		return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(side))), func(name string) bool {
			return strings.Split(name, ".")[0] != strings.Split(host, ".")[0] || slices.Contains(other, name)
		})
	}
	shapes, tiers := map[string]string{}, map[string]int{}
	for _, d := range tree.Domains {
		var members []string
		for _, host := range d.Hosts {
			h, n := spare(host, hosts, nodes), spare(host, nodes, hosts)
			if slices.Equal(h, []string{host}) && len(n) == 1 && (!strings.Contains(host, ".") || !strings.Contains(n[0], ".")) {
				members = append(members, n[0])
			} else if slices.Contains(nodes, host) || source == fact.UFM {
				members = append(members, host)
			}
		}
		tiers[d.Name] = 1
		for _, child := range d.Children {
			if tiers[d.Name] = max(tiers[d.Name], tiers[child]+1); shapes[child] != "" {
				members = append(members, shapes[child])
			}
		}
		if slices.Sort(members); len(members) > 0 {
			shapes[d.Name] = fmt.Sprintf("t%d%v", tiers[d.Name], members)
		}
	}
	return slices.Sorted(maps.Values(shapes))
}

// shapes gives a source's published HyperNodes as fabricTwin does.
func (w *world) shapes(source fact.FabricSource) (all []string) {
	var shape func(object *pb.Fact) string
	shape = func(object *pb.Fact) string {
		var members []string
		for _, m := range object.GetHyperNode().GetSpec().GetMembers() {
			if m.Type == pb.MemberType_MEMBER_TYPE_NODE {
				members = append(members, m.GetName())
			} else {
				members = append(members, shape(w.facts[fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: m.GetName()}]))
			}
		}
		slices.Sort(members)
		return fmt.Sprintf("t%d%v", object.GetHyperNode().GetSpec().GetTier(), members)
	}
	for _, object := range w.objects() {
		if object.Labels[sourceLabel] == string(source) {
			all = append(all, shape(object))
		}
	}
	slices.Sort(all)
	return all
}

func domainNames(v *view.View) (lines []string) {
	for d := range v.Tree().All() {
		lines = append(lines, fmt.Sprint(d.Name, d.Direct, len(d.Children)))
	}
	return lines
}

func TestFabricWritesInAnyOrderReachTheTwinAndRenameNothing(t *testing.T) {
	// A node that Slurm always has, so that both sources run throughout.
	anchor := func(f *pb.Fact) *pb.Fact {
		if fact.KeyOf(f) == fact.Slurm.Key() {
			d := f.GetFabric().Domains[0]
			d.Hosts = append(d.Hosts, "anchor")
		}
		return f
	}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(node("anchor"), drawUFM(t), anchor(drawSlurm(t)))
		writeOne := func() bool {
			steps := w.ready()
			if len(steps) == 0 {
				return false
			}
			intent, before, names := rapid.SampledFrom(steps).Draw(t, "step").Intent, parents(w), domainNames(w.view())
			w.write(intent)
			for name, n := range parents(w) {
				if n > before[name] && n > 1 {
					t.Fatalf("%q on %s gives %s a second parent", intent.Summary, intent.Target.Name, name)
				}
			}
			if diff := cmp.Diff(names, domainNames(w.view())); diff != "" {
				t.Fatalf("%q on %s changed what is wanted:\n%s", intent.Summary, intent.Target.Name, diff)
			}
			return true
		}
		for range rapid.IntRange(1, 5).Draw(t, "rounds") {
			for range rapid.IntRange(1, 4).Draw(t, "deltas") {
				delta := fabricDelta(t, w, true)
				anchor(delta.GetPut())
				w.apply(delta)
			}
			for range rapid.IntRange(0, 12).Draw(t, "writes") {
				writeOne()
			}
		}
		for writes := 0; writeOne(); writes++ {
			if writes > 200 {
				t.Fatal("the writes do not stop")
			}
		}
		for step := range page(w.view()).Steps() {
			t.Fatalf("%s: %q waits for ever for %s", step.Target(), step.Intent.Summary, step.WaitsFor)
		}
		for _, source := range []fact.FabricSource{fact.UFM, fact.Slurm} {
			if diff := cmp.Diff(fabricTwin(w.facts, source), w.shapes(source), cmpopts.EquateEmpty()); diff != "" {
				t.Fatalf("%s:\n%s", source, diff)
			}
		}
	})
}
