package hypernodes_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// network is the names of the nodes in each rack, by "block/rack".
type network map[string][]string

func realNetwork(t *testing.T) (cluster, network) {
	t.Helper()
	nodes, err := sandbox.RealNetwork()
	harness.Must(t, err)
	c := newCluster(t, withCRD)
	harness.Must(t, c.CreateNodes(t.Context(), nodes...))
	return c, racksOf(nodes)
}

func racksOf(nodes []*corev1.Node) network {
	racks := network{}
	for _, n := range nodes {
		path := n.Labels[sandbox.BlockLabel] + "/" + n.Labels[sandbox.RackLabel]
		racks[path] = append(racks[path], n.Name)
		slices.Sort(racks[path])
	}
	return racks
}

// expectNetwork waits until the API server holds exactly these racks under their
// blocks, and returns the name of each one's HyperNode.
func (c cluster) expectNetwork(want network) (names map[string]string) {
	c.t.Helper()
	harness.EventuallyEqual(c.t, want, func() (network, error) {
		all, err := c.hyperNodes()
		blockOf, got := map[string]string{}, network{}
		names = map[string]string{}
		for _, h := range all {
			for _, m := range h.Spec.Members {
				if child := m.Selector.ExactMatch.Name; h.Spec.Tier == 2 && blockOf[child] != "" {
					c.t.Fatalf("%s is under both %s and %s", child, blockOf[child], title(h))
				} else if h.Spec.Tier == 2 {
					blockOf[child] = title(h)
				}
			}
		}
		for _, h := range all {
			if path := blockOf[h.Name] + "/" + title(h); h.Spec.Tier == 1 {
				names[path] = h.Name
				for _, m := range h.Spec.Members {
					got[path] = append(got[path], m.Selector.ExactMatch.Name)
				}
			}
		}
		return got, err
	})
	all, err := c.hyperNodes()
	harness.Must(c.t, err)
	if len(want) != 119 || len(all) != 119+3 {
		c.t.Fatalf("%d racks have %d HyperNodes, want 119 racks and 3 blocks", len(want), len(all))
	}
	return names
}

func TestARealNetworkHasAHyperNodeForEachRack(t *testing.T) {
	c, racks := realNetwork(t)
	s := harness.NewStack(t, c.Sandbox, harness.StackOptions{Write: "hypernodes"})

	step(t, "847 hosts give 119 racks under 3 blocks, and no problem", func() {
		c.expectNetwork(racks)
		shows(t, s, "status", "No problems.")
	})

	step(t, "a restart writes nothing", func() {
		since := mark(t, s)
		for _, p := range []*harness.Process{s.Topology, s.Watcher, s.Writer} {
			p.Restart()
		}
		s.WaitReady()
		settled(t, s)
		quiet(t, s, since)
	})

	step(t, "the history of a rack has none of its namesakes' nodes", func() {
		const path = "P10/S14"
		if len(racks[path]) == 0 || len(racks["P12/S14"])+len(racks["P8/S14"]) == 0 {
			t.Fatalf("%s must have a namesake", path)
		}
		reply, err := ask(s, &pb.GetHistoryResponse{}, "history", "domain/"+path, "--limit", "0")
		harness.Must(t, err)
		var nodes []string
		for _, entry := range reply.Entries {
			for _, change := range entry.Changes {
				if change.Key.Kind == pb.Kind_KIND_NODE {
					nodes = append(nodes, change.Key.Name)
				}
			}
		}
		slices.Sort(nodes)
		if nodes = slices.Compact(nodes); !slices.Equal(nodes, racks[path]) {
			t.Errorf("got %v, want %v", nodes, racks[path])
		}
	})
}

// Volcano and earlier releases keep one HyperNode for each rack name. The latter put it
// under the block that most of its nodes name.
func TestMergedRacksAreSplitWithoutADeletion(t *testing.T) {
	c, racks := realNetwork(t)
	members, largest := map[string][]string{}, map[string]string{}
	for _, path := range slices.Sorted(maps.Keys(racks)) {
		_, rack, _ := strings.Cut(path, "/")
		members[rack] = append(members[rack], racks[path]...)
		if len(racks[path]) > len(racks[largest[rack]]) {
			largest[rack] = path
		}
	}
	var manifests strings.Builder
	kept, children := map[string]string{}, map[string][]string{}
	for rack, path := range largest {
		block, _, _ := strings.Cut(path, "/")
		kept[path] = "hypernode-topograph-tier1-" + strings.ToLower(rack)
		children[block] = append(children[block], kept[path])
		manifests.WriteString(discovered(kept[path], 1, sandbox.RackLabel, rack, "Node", members[rack]...))
	}
	for block, below := range children {
		manifests.WriteString(discovered(fmt.Sprint("hypernode-topograph-tier2-", strings.ToLower(block)), 2, sandbox.BlockLabel, block, "HyperNode", below...))
	}
	c.apply(manifests.String())
	if len(kept) != 48 {
		t.Fatalf("the network has %d rack names, want 48", len(kept))
	}

	s := harness.NewStack(t, c.Sandbox, harness.StackOptions{Write: "hypernodes"})
	names := c.expectNetwork(racks)
	for path, name := range kept {
		if names[path] != name {
			t.Errorf("%s is %s, want %s", path, names[path], name)
		}
	}
	settled(t, s)
	shows(t, s, "status", "No problems.")
	for _, write := range writes(s, start) {
		if strings.HasPrefix(write, "delete") {
			t.Errorf("unexpected write: %s", write)
		}
	}
}
