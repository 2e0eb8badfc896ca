package hypernodes_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func under(prefix string, labels ...string) []string {
	for i := range labels {
		labels[i] = prefix + labels[i]
	}
	return labels
}

func TestTrees(t *testing.T) {
	const owned = sourceLabel + "=label"
	for name, c := range map[string]struct {
		facts    []*pb.Fact
		want     []string
		problems []string // a fragment of each, in order
	}{
		"a node climbs only as far as its labels go": {
			facts: []*pb.Fact{levelsFlag("hall", "row", "rack"), node("a", "rack=r1", "hall=h"), node("b", "row=w"), node("c", "rack=", "row=w")},
			want:  []string{" t1 [c]", "r1 t1 [a]", "w t2 []"},
		},
		"racks of one name in two rows are two racks": {
			facts: []*pb.Fact{levelsFlag("row", "rack"), node("a", "rack=r", "row=w2"), node("b", "rack=r", "row=w1")},
			want:  []string{"r t1 [a]", "r t1 [b]", "w1 t2 [r]", "w2 t2 [r]"},
		},
		"a mislabelled node makes its own rack, and is named": {
			facts:    []*pb.Fact{levelsFlag("row", "rack"), node("a", "rack=r", "row=w1"), node("b", "rack=r", "row=w1"), node("c", "rack=r", "row=w2")},
			want:     []string{"r t1 [a b]", "r t1 [c]", "w1 t2 [r]", "w2 t2 [r]"},
			problems: []string{"a domain of the same name elsewhere has several nodes: c (w2/r)"},
		},
		"a rack of one node is not doubted where names repeat anyway": {
			facts: []*pb.Fact{
				levelsFlag("row", "rack"), node("a", "rack=r", "row=w1"), node("b", "rack=r", "row=w1"), node("c", "rack=r", "row=w2"),
				node("d", "rack=s", "row=w1"), node("e", "rack=s", "row=w1"), node("f", "rack=s", "row=w2"), node("g", "rack=s", "row=w2"),
			},
			want: []string{"r t1 [a b]", "r t1 [c]", "s t1 [d e]", "s t1 [f g]", "w1 t2 [r s]", "w2 t2 [r s]"},
		},
		"a node with no row joins the only rack of its name, and a rack with no hall the only row": {
			facts: []*pb.Fact{levelsFlag("hall", "row", "rack"), node("a", "rack=r1"), node("b", "rack=r1", "row=w"), node("c", "rack=r2", "row=w", "hall=h")},
			want:  []string{"h t3 [w]", "r1 t1 [a b]", "r2 t1 [c]", "w t2 [r1 r2]"},
		},
		"a node with no row joins neither of two racks of its name": {
			facts:    []*pb.Fact{levelsFlag("row", "rack"), node("a", "rack=r", "row=w1"), node("b", "rack=r", "row=w2"), node("c", "rack=r")},
			want:     []string{"r t1 [a]", "r t1 [b]", "w1 t2 [r]", "w2 t2 [r]"},
			problems: []string{"their other labels match several domains: c"},
		},
		"a node with no row joins no rack of another hall": {
			facts: []*pb.Fact{
				levelsFlag("hall", "row", "rack"), node("a", "rack=r", "row=w", "hall=h1"), node("b", "rack=r", "hall=h1"),
				node("c", "rack=r", "hall=h2"), node("d", "rack=r", "hall=h2"), node("e", "rack=r", "hall=h3"),
			},
			want: []string{"h1 t3 [w]", "r t1 [a b]", "r t1 [c d]", "r t1 [e]", "w t2 [r]"},
		},
		"types that give a rack two parents publish one": {
			facts:    []*pb.Fact{volcanoTypes("a row rack", "b hall rack"), node("a", "rack=r", "row=w", "hall=h")},
			want:     []string{"h t2 [r]", "r t1 [a]"},
			problems: []string{"TwoParents: rack lies under both hall and row"},
		},
		"pools that share only the rack key keep their racks apart": {
			facts: []*pb.Fact{volcanoTypes("a row rack", "b hall rack"), node("a", "rack=r", "row=w"), node("b", "rack=r", "hall=h")},
			want:  []string{"h t2 [r]", "r t1 [a]", "r t1 [b]", "w t2 [r]"},
		},
		"a placeholder is no label": {
			facts: []*pb.Fact{levelsFlag("row", "rack"), node("a", "rack=no-imds-data", "row=w"), node("b", "rack=r", "row=no-imds-data")},
			want:  []string{"r t1 [b]"},
		},
		"OCI's RDMA keys are not chosen for their placeholders": {
			facts: []*pb.Fact{node("a", under("oci.oraclecloud.com/", "rdma.local_block_id=no-imds-data", "host.rack_id=r")...)},
			want:  []string{"r t1 [a]"},
		},
		"CoreWeave": {
			facts: []*pb.Fact{node("a", under("ib.coreweave.cloud/", "fabric=f", "superpod=1", "leafgroup=2")...)},
			want:  []string{"1 t2 [2]", "2 t1 [a]", "f t3 [1]"},
		},
		"pools that share keys give valid trees, and a tier name on two tiers is reported": {
			facts: []*pb.Fact{
				volcanoTypes("ib spine leaf", "nvl spine leaf clique"),
				node("a", "spine=s", "leaf=l1"), node("b", "spine=s", "leaf=l2", "clique=c"),
			},
			want:     []string{"c t1 [b]", "l1 t1 [a]", "l2 t2 [c]", "s t3 [l1 l2]"},
			problems: []string{"TierNameConflict: tierName leaf is used on tiers 1, 2"},
		},
		"types with no key in common each hold the node": {
			facts: []*pb.Fact{volcanoTypes("ib leaf", "nvl clique"), node("a", "leaf=l", "clique=c")},
			want:  []string{"c t1 [a]", "l t1 [a]"},
		},
		"types that contradict each other publish nothing": {
			facts:    []*pb.Fact{volcanoTypes("a x y", "b y x"), node("a", "x=1", "y=2")},
			problems: []string{"opposite orders"},
		},
		"--levels wins over the ConfigMap": {
			facts: []*pb.Fact{levelsFlag("rack"), volcanoTypes("ib leaf"), node("a", "leaf=l", "rack=r")},
			want:  []string{"r t1 [a]"},
		},
		"a ConfigMap with the label source off keeps its objects and stops the guessing": {
			facts: []*pb.Fact{
				volcanoTypes(), node("a", "fabric.topograph.run/tier-0=l"),
				hyperNode("hypernode-x-tier1-aaaaa", []string{owned, "rack=r"}, 1, "rack", nodeNamed("a")),
			},
			want: []string{"r t1 [a]"},
		},
		"a misspelt key on the first start leaves Volcano's objects alone": {
			facts: []*pb.Fact{
				levelsFlag("rakc"), node("a", "rack=r"),
				hyperNode("hypernode-x-tier1-aaaaa", []string{owned, "rack=r"}, 1, "rack", nodeNamed("a")),
			},
			want:     []string{"r t1 [a]"},
			problems: []string{"BadLevels: --levels: no node has the label rakc"},
		},
		"a hand-written parent of a rack is its only one": {
			facts: []*pb.Fact{
				levelsFlag("row", "rack"), node("a", "rack=r1", "row=w"), node("b", "rack=r2", "row=w"),
				hyperNode("hypernode-x-tier1-aaaaa", []string{owned, "rack=r1"}, 1, "rack", nodeNamed("a")),
				hyperNode("mine", nil, 2, "", childNamed("hypernode-x-tier1-aaaaa")),
			},
			want:     []string{"mine t2 [r1]", "r1 t1 [a]", "r2 t1 [b]", "w t2 [r2]"},
			problems: []string{"rack=r1 is not added to row=w, because the HyperNode mine already has it as a member"},
		},
		"wrong hand-written trees are reported and kept": {
			facts: []*pb.Fact{
				hyperNode("x", nil, 2, "", childNamed("y"), nodeNamed("ghost")), hyperNode("y", nil, 1, "", childNamed("x")),
				hyperNode("z", nil, 3, "", childNamed("y"), nodesMatching("("), nodesLabelled(), &pb.Member{}),
			},
			want: []string{"x t2 [ghost y]", "y t1 [x]", "z t3 [   y]"},
			problems: []string{
				"UnknownMember: has members that do not exist: node ghost", "y (also in z)", "Cycle",
				"TierOrder: is at tier 1, so its children must be lower: x (tier 2)", "Cycle",
				"members[1] has an invalid regexMatch: error parsing regexp: missing closing ): `(`, members[2] has an empty labelMatch, which selects nothing, members[3] has no selector",
				"y (also in x)",
			},
		},
		"GKE": {
			facts: []*pb.Fact{node("a", under("cloud.google.com/gce-topology-", "block=b", "subblock=s", "host=h")...)},
			want:  []string{"b t3 [s]", "h t1 [a]", "s t2 [h]"},
		},
		"EKS, where only some machines have a fourth layer": {
			facts: []*pb.Fact{
				node("a", under("topology.k8s.aws/network-node-layer-", "1=p", "2=q", "3=r1")...),
				node("b", under("topology.k8s.aws/network-node-layer-", "1=p", "2=q", "3=r2", "4=s")...),
			},
			want: []string{"p t4 [q]", "q t3 [r1 r2]", "r1 t2 [a]", "r2 t2 [s]", "s t1 [b]"},
		},
		"OCI": {
			facts: []*pb.Fact{node("a", under("oci.oraclecloud.com/", "rdma.hpc_island_id=i", "rdma.network_block_id=n", "rdma.local_block_id=l", "host.rack_id=r")...)},
			want:  []string{"i t3 [n]", "l t1 [a]", "n t2 [l]"},
		},
		"Nebius without NVLink": {
			facts: []*pb.Fact{node("a", under("topology.nebius.com/", "gpu-cluster-id=g", "tier-2=u", "tier-1=v")...)},
			want:  []string{"g t3 [u]", "u t2 [v]", "v t1 [a]"},
		},
		"topograph, whose accelerator domain is no level": {
			facts: []*pb.Fact{node("a", "fabric.topograph.run/tier-1=s", "fabric.topograph.run/tier-0=l", "accelerator.topograph.run/domain=d")},
			want:  []string{"l t1 [a]", "s t2 [l]"},
		},
		"older topograph": {
			facts: []*pb.Fact{node("a", under("network.topology.nvidia.com/", "spine=s", "leaf=l")...)},
			want:  []string{"l t1 [a]", "s t2 [l]"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.facts...)
			w.settle(t)
			if diff := cmp.Diff(c.want, w.published()); diff != "" {
				t.Error(diff)
			}
			if got := problems(w.view()); !slices.EqualFunc(got, c.problems, strings.Contains) {
				t.Errorf("got the problems %q, want %q", got, c.problems)
			}
		})
	}
}

func TestOrderOfWrites(t *testing.T) {
	for name, c := range map[string]struct {
		change []*pb.Fact
		want   []string
	}{
		"a rack leaves one row before it joins another": {
			[]*pb.Fact{node("b", "rack=r2", "row=w2")}, []string{"w1: remove", "w2: add"},
		},
		"a renamed rack is created, then named, and the old one deleted last": {
			[]*pb.Fact{node("c", "rack=r4", "row=w2")}, []string{"r4: create", "w2: add", "w2: remove", "r3: delete"},
		},
		"a row that loses its only rack goes before the rack moves": {
			[]*pb.Fact{node("c", "rack=r3", "row=w1")}, []string{"w2: delete", "w1: add"},
		},
		"a label that is no level writes nothing": {
			[]*pb.Fact{node("a", "rack=r1", "row=w1", "pool=x")}, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(levelsFlag("row", "rack"), node("a", "rack=r1", "row=w1"), node("b", "rack=r2", "row=w1"), node("c", "rack=r3", "row=w2"))
			w.settle(t)
			w.put(c.change...)
			if diff := cmp.Diff(c.want, w.settle(t), cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestNames(t *testing.T) {
	claim := func(name string) *pb.Fact {
		return hyperNode(name, []string{sourceLabel + "=label", "rack=r"}, 1, "rack", nodeNamed("a"))
	}
	for name, c := range map[string]struct {
		config  *pb.Fact
		objects []string
		want    string
	}{
		// These two must never change: a release that derived other names could create a domain twice.
		"derived from the type":         {volcanoTypes("Hall_B rack"), nil, "hypernode-hall-b-tier1-d2taohrh3j"},
		"derived for --levels":          {levelsFlag("rack"), nil, "hypernode-network-tier1-n2hf2hrst5"},
		"the first of the type is kept": {volcanoTypes("b rack"), []string{"hypernode-a-tier1-aaaaa", "hypernode-b-tier1-yyyyy", "hypernode-b-tier1-zzzzz"}, "hypernode-b-tier1-yyyyy"},
		"--levels keeps any type's":     {levelsFlag("rack"), []string{"hypernode-b-tier1-zzzzz"}, "hypernode-b-tier1-zzzzz"},
		"another tier's is replaced":    {levelsFlag("rack"), []string{"hypernode-b-tier10-zzzzz"}, "hypernode-network-tier1-n2hf2hrst5"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.config, node("a", "rack=r"))
			for _, object := range c.objects {
				w.put(claim(object))
			}
			w.settle(t)
			if objects := w.objects(); len(objects) != 1 || objects[0].Key.Name != c.want {
				t.Errorf("got %v, want only %s", objects, c.want)
			}
		})
	}
}

func TestNodeCountIsVolcanos(t *testing.T) {
	w := newWorld(node("gpu-1"), node("gpu-10", "pool=x"), node("cpu", "pool=x"),
		hyperNode("h", nil, 1, "", nodesMatching("gpu-1"), nodesLabelled("pool=x"), nodeNamed("gpu-1"), nodeNamed("absent"), nodesLabelled()))
	w.settle(t)
	if got := w.objects()[0].GetHyperNode().NodeCount; got != 4 {
		t.Errorf("nodeCount is %d, want 4", got)
	}
}

func BenchmarkMoveOneNode(b *testing.B) {
	benchmarkMove(b, func(rack int) string { return fmt.Sprint("r", rack) })
}

func benchmarkMove(b *testing.B, rackName func(rack int) string) {
	for _, nodes := range []int{500, 5000, 15000} {
		b.Run(fmt.Sprintf("nodes=%d", nodes), func(b *testing.B) {
			placed := func(i, rack int) *pb.Fact {
				return node(fmt.Sprint("n", i), "rack="+rackName(rack), fmt.Sprint("row=w", rack/16))
			}
			w := newWorld(levelsFlag("row", "rack"))
			for i := range nodes {
				w.put(placed(i, i/16))
			}
			for steps := w.ready(); len(steps) > 0; steps = w.ready() {
				for _, step := range steps {
					w.write(step.Intent)
				}
			}
			b.ReportAllocs()
			for away := 1; b.Loop(); away = 1 - away {
				w.deriver.Apply(fact.Put(placed(0, away)))
				if steps := slices.Collect(page(w.view()).Steps()); len(steps) != 2*away {
					b.Fatalf("got %d steps", len(steps))
				}
			}
		})
	}
}
