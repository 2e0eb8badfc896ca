package web

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/integration/harness"
)

func (s scene) search(t *testing.T, p tab) {
	p.load("")
	p.paste("#search", "nvidia.com/gpu.family")
	p.sees("#panel", "8 results", "NODES WITH THIS LABEL")
	p.paste("#search", "pool in (")
	p.sees("#panel", "That is not a label selector")

	hyperNodes, err := s.sb.Dynamic.Resource(schema.GroupVersionResource{Group: "topology.volcano.sh", Version: "v1alpha1", Resource: "hypernodes"}).List(t.Context(), metav1.ListOptions{})
	harness.Must(t, err)
	if len(hyperNodes.Items) != 3 {
		t.Fatalf("there are %d HyperNodes, want 3", len(hyperNodes.Items))
	}
	for _, hyperNode := range hyperNodes.Items {
		p.paste("#search", "hypernode/"+hyperNode.GetName())
		p.sees("#panel", "CLUSTERS AND DOMAINS")
		p.click("#panel a.row", "")
		p.sees("#panel", "HyperNode name "+hyperNode.GetName())
	}

	p.paste("#search", "broken") // an earlier step deleted it
	p.sees("#panel", "IN THE HISTORY broken It no longer exists")
	p.click("#panel a.row", "broken")
	p.click("#panel a.button", "Show it as it last was")
	p.sees("#panel .heading", "rack-1-2 broken not ready")
	p.draws(1, "bad")
}

func (s scene) twoClusters(t *testing.T, p tab) {
	harness.Start(t, harness.Command{Args: []string{"watcher", "--server", s.stack.Topology.Address, "--cluster", "twin", "--kubeconfig", s.sb.Kubeconfig}}).WaitReady()
	p.load("#q=b1-r2-n1")
	p.sees("#panel", "2 results")
	p.sees("#panel li:first-child .badge", "test")
	p.sees("#panel li:last-child .badge", "twin")
	p.paste("#search", "rack-1-1")
	p.sees("#panel", "block-1/rack-1-1 4 nodes in test", "block-1/rack-1-1 4 nodes in twin")
	p.paste("#search", "broken")
	p.sees("#panel", "1 result", "It no longer exists. test")
}
