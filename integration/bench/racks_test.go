package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	topologyv1alpha1 "volcano.sh/apis/pkg/apis/topology/v1alpha1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

// racks holds the nodes that each rack's HyperNode names, by the rack's label.
type racks map[string][]string

func (r racks) update(b *testing.B, object *unstructured.Unstructured, deleted bool) {
	var h topologyv1alpha1.HyperNode
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &h); err != nil {
		b.Error(err)
	}
	rack := h.Labels[sandbox.RackLabel]
	if delete(r, rack); rack == "" || deleted {
		return
	}
	for _, member := range h.Spec.Members {
		r[rack] = append(r[rack], member.Selector.ExactMatch.Name)
	}
}

// of returns the racks that name a node.
func (r racks) of(node string) (names []string) {
	for rack, nodes := range r {
		if slices.Contains(nodes, node) {
			names = append(names, rack)
		}
	}
	return names
}

func (a *arena) hyperNodes(b *testing.B, who subject) {
	harness.Once(b, "move", func(b *testing.B) {
		took, writes := a.moves(b, who)
		a.report(b, took)
		b.ReportMetric(float64(writes)/float64(len(took)), "writes/move")
	})
}

// moves moves nodes to another rack of their block, one at a time, and counts the writes to
// HyperNodes. A move is done when the new rack's HyperNode names the node, and no other does.
func (a *arena) moves(b *testing.B, who subject) (took samples, written int) {
	b.Helper()
	hyperNodes, known := a.Dynamic.Resource(sandbox.HyperNodes), racks{}
	await(b, func() error {
		list, err := hyperNodes.List(b.Context(), metav1.ListOptions{})
		harness.Must(b, err)
		for i := range list.Items {
			known.update(b, &list.Items[i], false)
		}
		if want := (a.nodes + nodesPerRack - 1) / nodesPerRack; len(known) < want {
			time.Sleep(time.Second)
			return fmt.Errorf("%d of %d racks have a HyperNode", len(known), want)
		}
		return nil
	})
	var moving string // guarded by seen.mu
	seen := sight(b, hyperNodes, func(e watch.Event) string {
		if object, ok := e.Object.(*unstructured.Unstructured); ok {
			known.update(b, object, e.Type == watch.Deleted)
		}
		return fmt.Sprint(moving, known.of(moving))
	})
	writes := func() int {
		seen.settle(3 * time.Second)
		requests, err := a.Writes(who.user)
		harness.Must(b, err)
		return len(slices.DeleteFunc(requests, func(r sandbox.Request) bool { return r.Resource != sandbox.HyperNodes.Resource }))
	}

	before := writes()
	for end := time.Now().Add(harness.Patience); len(took) < a.samples && time.Now().Before(end); seen.settle(pace) {
		node := a.freshNodes(1)[0]
		seen.mu.Lock()
		moving = node
		from := known.of(node)
		seen.mu.Unlock()
		var rack int
		if _, err := fmt.Sscanf(fmt.Sprint(from), "[rack-%d]", &rack); err != nil {
			b.Fatalf("node %s is in the racks %v", node, from)
		}
		if rack ^= 1; rack*nodesPerRack >= a.nodes {
			continue // The last rack has no neighbour.
		}
		to := rackName(rack * nodesPerRack)

		start := time.Now()
		a.setLabel(b, node, sandbox.RackLabel, to)
		took = append(took, seen.waitAll(b, subject{}, []string{fmt.Sprint(node, []string{to})})[0].Sub(start))
	}
	return took, writes() - before
}
