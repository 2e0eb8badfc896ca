package bench

import (
	_ "embed"
	"fmt"
	"iter"
	"maps"
	"testing"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
)

const (
	nodesPerRack, racksPerBlock = 16, 16
	replicas                    = 20
	healthCondition             = "GPUHealthy"
)

//go:embed testdata/pod.yaml
var podYAML []byte

var created = metav1.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// cluster describes the objects of one cluster. A fifth of the pods belong to DaemonSets,
// and the rest to ReplicaSets of 20, which differ in labels and requests.
type cluster struct {
	name        string
	nodes, pods int
}

func (c cluster) String() string { return fmt.Sprintf("nodes=%d/pods=%d", c.nodes, c.pods) }

func nodeName(i int) string { return fmt.Sprintf("gpu-%05d", i) }

func rackName(node int) string { return fmt.Sprintf("rack-%d", node/nodesPerRack) }

func (c cluster) uid(name string) types.UID {
	return types.UID(uuid.NewSHA1(uuid.Nil, []byte(c.name+"/"+name)).String())
}

func (c cluster) node(i int) *corev1.Node {
	node := sandbox.Node(nodeName(i), fmt.Sprintf("block-%d", i/nodesPerRack/racksPerBlock), rackName(i))
	node.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelTopologyZone] = "north", fmt.Sprintf("north-%d", i%3)
	node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
		Type: healthCondition, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now(), LastTransitionTime: created,
	})
	return node
}

// trainingNamespace gates its pods, so a manifest for it reads differently with a cluster than without.
func (c cluster) trainingNamespace() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "training", UID: c.uid("namespace"), Labels: map[string]string{gate.Label: "true"}}}
}

func (c cluster) trainingClass() *schedulingv1.PriorityClass {
	return &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "training", UID: c.uid("class")}, Value: 1000}
}

func modelPod(b *testing.B) *corev1.Pod {
	b.Helper()
	var pod corev1.Pod
	harness.Must(b, yaml.UnmarshalStrict(podYAML, &pod))
	return &pod
}

// allPods yields variations of a model, which share what they do not vary.
func (c cluster) allPods(model *corev1.Pod) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for i := range c.pods {
			if !yield(c.pod(model, i)) {
				return
			}
		}
	}
}

func (c cluster) pod(model *corev1.Pod, i int) *corev1.Pod {
	pod := *model
	pod.Spec.NodeName = nodeName(i % c.nodes)
	kind, group := "ReplicaSet", i/replicas
	if i < c.pods/5 {
		kind, group = "DaemonSet", i/c.nodes
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{pod.Spec.NodeName}}},
			}}},
		}}
	}
	app := fmt.Sprintf("%s-service-%d", c.name, group)
	hash := string(c.uid(app)[:8])
	owner := app + "-" + hash

	pod.Namespace, pod.Name, pod.GenerateName = fmt.Sprintf("team-%d", group%50), fmt.Sprintf("%s-%05x", owner, i), owner+"-"
	pod.UID, pod.CreationTimestamp, pod.ResourceVersion = c.uid(pod.Name), created, ""
	pod.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: "apps/v1", Kind: kind, Name: owner, UID: c.uid(owner), Controller: new(true), BlockOwnerDeletion: new(true),
	}}
	pod.Labels = map[string]string{
		"app.kubernetes.io/name": app, "app.kubernetes.io/instance": app + "-production", "app.kubernetes.io/managed-by": "Helm",
		"app.kubernetes.io/version": fmt.Sprintf("2.%d.1", group%40), "team": pod.Namespace, "pod-template-hash": hash,
	}
	container := model.Spec.Containers[0]
	container.Resources.Requests = corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(100+group%1900), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(128+group)<<20, resource.BinarySI),
	}
	container.Resources.Limits = maps.Clone(container.Resources.Requests)
	pod.Spec.Containers = []corev1.Container{container}
	return &pod
}

// start runs a durable control plane that holds the cluster's nodes and pods.
func (c cluster) start(b *testing.B, opts sandbox.Options) *sandbox.Sandbox {
	b.Helper()
	opts.Durable = true
	sb, ctx := harness.NewSandbox(b, opts), b.Context()
	nodes := make([]*corev1.Node, c.nodes)
	for i := range nodes {
		nodes[i] = c.node(i)
	}
	harness.Must(b, sb.CreateNodes(ctx, nodes...))

	// One pod goes through the API server, to gain the defaults and managed fields for all.
	pods, first := sb.Client.CoreV1().Pods(metav1.NamespaceDefault), c.pod(modelPod(b), c.pods-1)
	first.Namespace, first.Spec.NodeName = metav1.NamespaceDefault, nodeName(0)
	model, err := pods.Create(ctx, first, metav1.CreateOptions{})
	harness.Must(b, err)
	first.Status.QOSClass = model.Status.QOSClass
	model.Status = first.Status
	model, err = pods.UpdateStatus(ctx, model, metav1.UpdateOptions{})
	harness.Must(b, err)
	harness.Must(b, pods.Delete(ctx, model.Name, *metav1.NewDeleteOptions(0)))

	harness.Must(b, sb.SeedPods(ctx, c.allPods(model)))
	await(b, func() error { // Version 0 reads the API server's cache, which is the last to catch up.
		last := c.pod(model, c.pods-1)
		_, err := sb.Client.CoreV1().Pods(last.Namespace).Get(ctx, last.Name, metav1.GetOptions{ResourceVersion: "0"})
		return err
	})
	return sb
}
