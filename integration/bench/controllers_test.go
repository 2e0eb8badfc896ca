package bench

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

const (
	healthTaint = "readiness.k8s.io/gpu-health"
	// Isoline and Volcano both take their levels from this ConfigMap.
	controllerInputs = `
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
          fabric: [{nodeLabel: ` + sandbox.BlockLabel + `}, {nodeLabel: ` + sandbox.RackLabel + `}, {nodeLabel: kubernetes.io/hostname}]
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: gpu-health}
spec:
  enforcementMode: continuous
  nodeSelector: {matchLabels: {nvidia.com/gpu.present: "true"}}
  conditions: [{type: ` + healthCondition + `, requiredStatus: "True"}]
  taint: {key: ` + healthTaint + `, effect: NoSchedule}
`
)

var podGroups = schema.GroupVersionResource{Group: "scheduling.volcano.sh", Version: "v1beta1", Resource: "podgroups"}

// arena is one cluster on which controllers take turns. They are judged through its API alone.
type arena struct {
	cluster
	*sandbox.Sandbox
	// floor is the median time of one write, until a watch sees it.
	floor time.Duration
	// bare is the time of one burst of patches that nothing reacts to. Ideal is that of a burst
	// with its taints, from a controller that costs nothing.
	bare, ideal    time.Duration
	samples, burst int
	// used counts the nodes that experiments have changed, so that each gets fresh ones.
	used int
}

func (a *arena) freshNodes(n int) (names []string) {
	for range n {
		names = append(names, nodeName(a.used*7%a.nodes)) // A stride spreads them over the racks.
		a.used++
	}
	return names
}

func BenchmarkControllers(b *testing.B) {
	a := &arena{cluster: cluster{"main", scaled(b, 5000), scaled(b, 20000)}, samples: scaled(b, 150), burst: scaled(b, 500)}
	a.Sandbox = a.start(b, sandbox.Options{CRDs: []string{"hypernodes", "nodereadinessrules", "podgroups"}})
	harness.Must(b, a.Apply(b.Context(), controllerInputs))

	b.Run(a.String(), func(b *testing.B) {
		harness.Once(b, "floor", a.measureFloor)
		harness.Once(b, "bare-burst", a.bareBurst)
		harness.Once(b, "ideal-burst", a.idealBurst)
		b.Run("isoline", func(b *testing.B) {
			who := startIsoline(b, a.Sandbox, a.cluster).subject(b, a.cluster)
			a.hyperNodes(b, who)
			a.podGroups(b, who)
			a.readiness(b, who)
			reportMemory(b, who)
		})
		for _, peer := range []struct {
			variable, does string
			work           func(*testing.B, subject)
		}{
			{"PEER_HYPERNODES", "hypernodes", a.hyperNodes},
			{"PEER_PODGROUPS", "podgroups", a.podGroups},
			{"PEER_READINESS", "readiness", a.readiness},
		} {
			if command := os.Getenv(peer.variable); command != "" {
				b.Run("peer-"+peer.does, func(b *testing.B) {
					harness.Must(b, a.Dynamic.Resource(sandbox.HyperNodes).DeleteCollection(b.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
					who := startPeer(b, a.Sandbox, command)
					peer.work(b, who)
					reportMemory(b, who)
				})
			}
		}
	})
}

func (a *arena) setLabel(b *testing.B, node, key, value string) {
	b.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, value)
	_, err := a.Client.CoreV1().Nodes().Patch(b.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{})
	harness.Must(b, err)
}

// sightNodes names each node that an event shows in some state.
func (a *arena) sightNodes(b *testing.B, shows func(*corev1.Node) bool) *sightings {
	b.Helper()
	return sight(b, a.Client.CoreV1().Nodes(), func(e watch.Event) string {
		if node, ok := e.Object.(*corev1.Node); ok && shows(node) {
			return node.Name
		}
		return ""
	})
}

func (a *arena) sightTaint(b *testing.B, key string) *sightings {
	b.Helper()
	return a.sightNodes(b, func(n *corev1.Node) bool {
		return slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
	})
}

func (a *arena) report(b *testing.B, took samples) {
	b.ReportMetric(ms(took.quantile(.5)), "p50-ms")
	b.ReportMetric(ms(took.quantile(.99)), "p99-ms")
	b.ReportMetric(ratio(took.quantile(.5), a.floor), "p50-x-floor")
	b.ReportMetric(ratio(took.quantile(.99), a.floor), "p99-x-floor")
}

// measureFloor runs before any controller does.
func (a *arena) measureFloor(b *testing.B) {
	const label = "example.com/touched"
	seen := a.sightNodes(b, func(n *corev1.Node) bool { return n.Labels[label] != "" })
	nodes := a.freshNodes(a.samples)
	took := seen.latencies(b, subject{}, len(nodes), func(i int) string {
		a.setLabel(b, nodes[i], label, "yes")
		return nodes[i]
	})
	a.floor = took.quantile(.5)
	b.ReportMetric(ms(a.floor), "p50-ms")
	b.ReportMetric(ms(took.quantile(.99)), "p99-ms")
}

// flips fails a condition on one node after another, and times each until the node is tainted.
func (a *arena) flips(b *testing.B, who subject) samples {
	b.Helper()
	seen := a.sightTaint(b, healthTaint)
	nodes := a.freshNodes(a.samples + 1)
	flip := func(i int) string {
		harness.Must(b, a.SetCondition(b.Context(), nodes[i], healthCondition, corev1.ConditionFalse))
		return nodes[i]
	}
	if _, ok := seen.wait(flip(a.samples), time.Now().Add(patience)); !ok { // The controller is past its start.
		b.Fatal("the first taint never came")
	}
	return seen.latencies(b, who, a.samples, flip)
}

func (a *arena) readiness(b *testing.B, who subject) {
	harness.Once(b, "flip", func(b *testing.B) { a.report(b, a.flips(b, who)) })
	harness.Once(b, "burst", func(b *testing.B) {
		a.bursts(b, who, a.sightTaint(b, healthTaint), func(node string) error {
			return a.SetCondition(b.Context(), node, healthCondition, corev1.ConditionFalse)
		})
	})
}

func (a *arena) podGroups(b *testing.B, who subject) {
	harness.Once(b, "podgroup", func(b *testing.B) {
		seen := sight(b, a.Dynamic.Resource(podGroups), func(e watch.Event) string {
			if group, ok := e.Object.(*unstructured.Unstructured); ok && len(group.GetOwnerReferences()) == 1 {
				return string(group.GetOwnerReferences()[0].UID)
			}
			return ""
		})
		pod := modelPod(b)
		pod.Name, pod.GenerateName, pod.Spec.SchedulerName = "", "trainer-", "volcano"
		create := func(int) string {
			stored, err := a.Client.CoreV1().Pods(pod.Namespace).Create(b.Context(), pod, metav1.CreateOptions{})
			harness.Must(b, err)
			return string(stored.UID)
		}
		if _, ok := seen.wait(create(0), time.Now().Add(patience)); !ok {
			b.Fatal("the first PodGroup never came")
		}
		seen.settle(2 * time.Second)
		a.report(b, seen.latencies(b, who, a.samples, create))
	})
}

func reportMemory(b *testing.B, who subject) {
	harness.Once(b, "memory", func(b *testing.B) {
		var sum float64
		for _, pid := range who.pids {
			sum += peakMiB(b, pid)
		}
		b.ReportMetric(sum, "peak-MiB")
		if len(who.pids) > 1 {
			b.ReportMetric(peakMiB(b, who.pids[0]), "service-MiB")
		}
	})
}
