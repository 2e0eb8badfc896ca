package faults

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/fleettest"
)

// The cluster has fixed nodes with GPUs, on which gangs compete, and spare ones that come,
// move and go. There is always more demand than capacity.
const (
	churnInterval = 100 * time.Millisecond

	healthCondition = "GPUHealthy"
	// probeNode's health is for [rig.probe] to change, and sickNode never gets well.
	probeNode, sickNode = "probe", "sick"

	nodeGPUs, podGPUs, gangSize = 8, 4, 3
	memberGPUs, bindingReplicas = 8, 3

	gangKey, gate = "isoline.dev/gang", "isoline.dev/placement"
)

var (
	fixed   = sandbox.Fleet{Blocks: 1, RacksPerBlock: 3, NodesPerRack: 2}
	members = []string{"east", "west"}

	podGroups = schema.GroupVersionResource{Group: "scheduling.volcano.sh", Version: "v1beta1", Resource: "podgroups"}
	bindings  = schema.GroupVersionResource{Group: "work.karmada.io", Version: "v1alpha2", Resource: "resourcebindings"}
	atOnce    = metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
)

const rule = `
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: gpu-health}
spec:
  enforcementMode: continuous
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditions: [{type: ` + healthCondition + `, requiredStatus: "True", defaultStatus: "True"}]
  taint: {key: readiness.k8s.io/gpu-health, effect: NoSchedule}
`

func furnish(t testing.TB, sb *sandbox.Sandbox) {
	nodes := append(fixed.Nodes(), withoutGPUs(probeNode, "rack-1-1"), withoutGPUs(sickNode, "rack-1-1"))
	harness.Must(t, sb.CreateNodes(t.Context(), nodes...))
	harness.Must(t, sb.SetCondition(t.Context(), sickNode, healthCondition, corev1.ConditionFalse))
	harness.Must(t, sb.Apply(t.Context(), rule))
	for _, name := range members {
		harness.Must(t, sb.Apply(t.Context(), fleettest.Cluster{Name: name, GPUs: memberGPUs}.YAML()))
	}
}

func withoutGPUs(name, rack string) *corev1.Node {
	node := sandbox.Node(name, "block-1", rack)
	delete(node.Status.Allocatable, sandbox.GPU)
	return node
}

// churn changes the cluster, and stands in for its scheduler and garbage collector. It
// keeps no picture of the cluster, so any of its requests may fail and etcd may go back.
//
// Nothing that has stopped being wanted is wanted again: an empty rack stays empty, and a
// ReplicaSet at zero stays there. So lag never excuses a deletion of what should exist.
type churn struct {
	*sandbox.Sandbox
	random *rand.Rand
	names  int

	cancel context.CancelFunc
	// stepped gets a value after each step, if anyone waits, and is closed once the churn has stopped.
	stepped chan struct{}
}

func (c *churn) start() {
	ctx, cancel := context.WithCancel(context.Background())
	c.cancel, c.stepped = cancel, make(chan struct{})
	steps := []func(context.Context) error{c.changeNode, c.changeHealth, c.changeReplicaSet, c.changeGang, c.changeBinding, c.schedule}
	go func() {
		defer close(c.stepped)
		var round []int
		wait.Until(func() {
			if len(round) == 0 {
				round = c.random.Perm(len(steps))
			}
			// A step is not cancelled, lest its request take effect after the churn has stopped.
			limited, cancel := context.WithTimeout(context.Background(), harness.Patience)
			defer cancel()
			_, round = steps[round[0]](limited), round[1:]
			select {
			case c.stepped <- struct{}{}:
			default:
			}
		}, churnInterval, ctx.Done())
	}()
}

// await returns after so many more steps.
func (c *churn) await(steps int) {
	for range steps {
		<-c.stepped
	}
}

func (c *churn) stop() {
	if c.cancel == nil {
		return
	}
	c.cancel()
	for open := true; open; {
		_, open = <-c.stepped
	}
}

func (c *churn) name(prefix string) string {
	c.names++
	return fmt.Sprint(prefix, "-", c.names)
}

// grows says whether to add to n things, of which there should be about so many.
func (c *churn) grows(n, about int) bool { return n < about-1+c.random.IntN(3) }

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (c *churn) spares(ctx context.Context) ([]corev1.Node, error) {
	list, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: "spare"})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func (c *churn) changeNode(ctx context.Context) error {
	spares, err := c.spares(ctx)
	if err != nil {
		return err
	}
	rack := c.name("rack")
	if len(spares) > 0 && c.random.IntN(2) == 0 {
		rack = pick(c.random, []string{"rack-1-2", pick(c.random, spares).Labels[sandbox.RackLabel]})
	}
	switch nodes := c.Client.CoreV1().Nodes(); {
	case c.grows(len(spares), 3):
		node := withoutGPUs(c.name("spare"), rack)
		node.Labels["spare"] = ""
		return c.CreateNodes(ctx, node)
	case c.random.IntN(2) == 0:
		return nodes.Delete(ctx, pick(c.random, spares).Name, atOnce)
	default:
		move := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, sandbox.RackLabel, rack)
		_, err := nodes.Patch(ctx, pick(c.random, spares).Name, types.MergePatchType, move, metav1.PatchOptions{})
		return err
	}
}

func (c *churn) changeHealth(ctx context.Context) error {
	spares, err := c.spares(ctx)
	if len(spares) == 0 {
		return err
	}
	node, health := pick(c.random, spares), corev1.ConditionFalse
	if sick(&node) {
		health = corev1.ConditionTrue
	}
	return c.SetCondition(ctx, node.Name, healthCondition, health)
}

// changeReplicaSet takes ReplicaSets of Volcano's pods from two replicas to none, and then away.
func (c *churn) changeReplicaSet(ctx context.Context) error {
	client := c.Client.AppsV1().ReplicaSets(metav1.NamespaceDefault)
	list, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if c.grows(len(list.Items), 3) {
		return c.addReplicaSet(ctx)
	}
	set := pick(c.random, list.Items)
	if *set.Spec.Replicas > 0 {
		set.Spec.Replicas = new(int32(0))
		if _, err := client.Update(ctx, &set, metav1.UpdateOptions{}); err != nil {
			return err
		}
		return c.deletePods(ctx, "app="+set.Name)
	}
	if err := c.deletePods(ctx, "app="+set.Name); err != nil {
		return err
	}
	if err := client.Delete(ctx, set.Name, atOnce); err != nil {
		return err
	}
	return c.Dynamic.Resource(podGroups).Namespace(set.Namespace).Delete(ctx, groupOf(&set), atOnce)
}

func (c *churn) addReplicaSet(ctx context.Context) error {
	name := c.name("set")
	labels, spec := map[string]string{"app": name}, sandbox.Pod("", "", 0).Spec
	spec.SchedulerName = "volcano"
	set, err := c.Client.AppsV1().ReplicaSets(metav1.NamespaceDefault).Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.ReplicaSetSpec{
			Replicas: new(int32(2)), Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	owners := []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	var pods []*corev1.Pod
	for i := range *set.Spec.Replicas {
		meta := metav1.ObjectMeta{Namespace: set.Namespace, Name: fmt.Sprint(name, "-", i), Labels: labels, OwnerReferences: owners}
		pods = append(pods, &corev1.Pod{ObjectMeta: meta, Spec: spec})
	}
	return c.CreatePods(ctx, pods...)
}

func (c *churn) deletePods(ctx context.Context, selector string) error {
	return c.Client.CoreV1().Pods(metav1.NamespaceDefault).DeleteCollection(ctx, atOnce, metav1.ListOptions{LabelSelector: selector})
}

func (c *churn) gangPods(ctx context.Context) ([]corev1.Pod, error) {
	list, err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: gangKey})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func (c *churn) changeGang(ctx context.Context) error {
	pods, err := c.gangPods(ctx)
	if err != nil {
		return err
	}
	gangs := map[string]bool{}
	for _, pod := range pods {
		gangs[pod.Labels[gangKey]] = true
	}
	if !c.grows(len(gangs), fixed.RacksPerBlock+1) {
		return c.deletePods(ctx, gangKey+"="+pick(c.random, slices.Sorted(maps.Keys(gangs))))
	}
	var gang []*corev1.Pod
	name := c.name("gang")
	for i := range gangSize {
		pod := sandbox.Pod(fmt.Sprint(name, "-", i), "", podGPUs)
		pod.Labels = map[string]string{gangKey: name}
		pod.Annotations = map[string]string{gangKey: name, gangKey + "-size": fmt.Sprint(gangSize), "isoline.dev/required-level": sandbox.RackLabel}
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: gate}}
		gang = append(gang, pod)
	}
	return c.CreatePods(ctx, gang...)
}

// schedule binds about half of the pinned pods, so that some stay pinned but unbound.
func (c *churn) schedule(ctx context.Context) error {
	pods, err := c.gangPods(ctx)
	for _, pod := range pods {
		if node := nodeOf(&pod); err == nil && node != "" && pod.Spec.NodeName == "" && c.random.IntN(2) == 0 {
			err = c.Client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
				ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Kind: "Node", Name: node},
			}, metav1.CreateOptions{})
		}
	}
	return err
}

func (c *churn) changeBinding(ctx context.Context) error {
	client := c.Dynamic.Resource(bindings).Namespace(metav1.NamespaceDefault)
	list, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if c.grows(len(list.Items), len(members)*memberGPUs/bindingReplicas+1) {
		return c.Apply(ctx, fleettest.Binding{Name: c.name("app"), Replicas: bindingReplicas, Placement: fleettest.Aggregated}.YAML())
	}
	return client.Delete(ctx, list.Items[c.random.IntN(len(list.Items))].GetName(), atOnce)
}

func isSpare(node string) bool { return strings.HasPrefix(node, "spare-") }
