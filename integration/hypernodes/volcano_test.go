package hypernodes_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

func volcanoConfig(rackKey string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Namespace
metadata: {name: volcano-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: volcano-system, name: volcano-controller-configmap}
data:
  volcano-controller.conf: |
    networkTopologyDiscovery:
    - source: label
      enabled: true
      config:
        networkTopologyTypes:
          Hall_B: [{nodeLabel: dc.example/row}, {nodeLabel: %s}, {nodeLabel: kubernetes.io/hostname}]
`, rackKey)
}

// discovered is a HyperNode as Volcano's label source leaves it.
func discovered(name string, tier int, key, value, memberType string, members ...string) string {
	var list []string
	for _, m := range members {
		list = append(list, fmt.Sprintf("{type: %s, selector: {exactMatch: {name: %s}}}", memberType, m))
	}
	return fmt.Sprintf(`
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: %s, labels: {%s: label, %s: %s}}
spec: {tier: %d, tierName: %s, members: [%s]}
status: {nodeCount: %d}`, name, sourceLabel, key, value, tier, key, strings.Join(list, ", "), len(members))
}

func TestTakingOverFromVolcano(t *testing.T) {
	const row, rack = "dc.example/row", "dc.example/rack"
	c := newCluster(t, withCRD)
	place := func(name, inRow, inRack string) {
		node := sandbox.Node(name, "other-block", "other-rack") // well-known labels, which must not win
		node.Labels[row], node.Labels[rack] = inRow, inRack
		harness.Must(t, c.CreateNodes(t.Context(), node))
	}
	place("a", "w1", "r1")
	place("b", "w1", "r1")
	place("c", "w1", "r2")
	c.apply(volcanoConfig(rack) +
		discovered("hypernode-hall-b-tier1-x7k2q", 1, rack, "r1", "Node", "a", "b") +
		discovered("hypernode-hall-b-tier1-m4n8z", 1, rack, "r2", "Node", "c") +
		discovered("hypernode-hall-b-tier2-q9w5t", 2, row, "w1", "HyperNode", "hypernode-hall-b-tier1-m4n8z", "hypernode-hall-b-tier1-x7k2q"))
	s := harness.NewStack(t, c.Sandbox, harness.StackOptions{Write: "hypernodes"})

	step(t, "what is right is kept, and nothing is written", func() {
		settled(t, s)
		shows(t, s, "tree", "Volcano's ConfigMap", "hypernode-hall-b-tier1-x7k2q")
		quiet(t, s, start)
	})

	step(t, "a mislabelled node is named, and makes a rack of its own", func() {
		place("d", "w2", "r1")
		c.expect("w1 t2 [r1 r2] 2", "r1 t1 [a b] 2", "r2 t1 [c] 1", "w2 t2 [r1] 1", "r1 t1 [d] 1")
		shows(t, s, "status", "DoubtfulLabels", "d (w2/r1)")
		c.remove("d")
	})

	step(t, "a typo keeps the last good tree in force, also across a restart", func() {
		c.apply(volcanoConfig("dc.example/rakc"))
		shows(t, s, "status", "BadLevels", "no node has the label dc.example/rakc")
		c.apply(volcanoConfig("[unclosed"))
		shows(t, s, "status", "BadLevels", "volcano-controller-configmap", "yaml: line")
		for _, p := range []*harness.Process{s.Topology, s.Watcher, s.Writer} {
			p.Restart()
		}
		c.label("b", rack, "r2")
		c.expect("w1 t2 [r1 r2] 2", "r1 t1 [a] 1", "r2 t1 [b c] 2")
		shows(t, s, "status", "the last good levels are still in use")
		if got := c.name("r1"); got != "hypernode-hall-b-tier1-x7k2q" {
			t.Errorf("the rack is now %s", got)
		}
	})

	step(t, "deleting the ConfigMap keeps its HyperNodes", func() {
		harness.Must(t, c.Client.CoreV1().ConfigMaps("volcano-system").Delete(t.Context(), "volcano-controller-configmap", metav1.DeleteOptions{}))
		shows(t, s, "status", "NoLevels")
		settled(t, s)
		c.expect("w1 t2 [r1 r2] 2", "r1 t1 [a] 1", "r2 t1 [b c] 2")
	})

	step(t, "hand-written HyperNodes are counted and checked, and never edited", func() {
		since := mark(t, s)
		c.apply(`
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: fabric}
spec: {tier: 1, members: [{type: Node, selector: {labelMatch: {matchLabels: {fabric: ib}}}}]}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: top}
spec: {tier: 2, members: [{type: HyperNode, selector: {regexMatch: {pattern: "^fab"}}}]}`)
		others := []string{"w1 t2 [r1 r2] 2", "r1 t1 [a] 1", "r2 t1 [b c] 2", "top t2 [] 0"}
		c.label("a", "fabric", "ib")
		c.label("c", "fabric", "ib")
		c.expect(append(others, "fabric t1 [] 2")...)
		c.remove("c")
		c.expect(append(others, "fabric t1 [] 1")...)
		c.label("a", "fabric", "")
		c.expect(append(others, "fabric t1 [] 0")...)

		shows(t, s, "status", "InvalidMember", "hypernode/top", `members[0] has regexMatch "^fab"`)
		warnings := func() (int, error) {
			events, err := c.Client.EventsV1().Events("default").List(t.Context(), metav1.ListOptions{FieldSelector: "regarding.name=top,type=Warning"})
			return len(events.Items), err
		}
		harness.EventuallyEqual(t, 1, warnings)
		if edits := slices.DeleteFunc(s.WritesSince(since), func(r sandbox.Request) bool { return r.Subresource == "status" || r.Resource == "events" }); len(edits) > 0 {
			t.Errorf("hand-written objects were edited: %v", edits)
		}

		since = mark(t, s)
		s.Writer.Restart()
		s.WaitReady()
		quiet(t, s, since) // the Event is not emitted again
	})
}
