package sandbox

import (
	"context"
	"crypto/sha256"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The labels and resource of generated nodes. The labels are topograph's, which Isoline
// knows without --levels.
const (
	BlockLabel                     = "fabric.topograph.run/tier-1"
	RackLabel                      = "fabric.topograph.run/tier-0"
	GPU        corev1.ResourceName = "nvidia.com/gpu"
)

// Fleet is a regular tree of GPU nodes. Counting from 1, node "b1-r2-n3" is in rack
// "rack-1-2" of block "block-1".
type Fleet struct{ Blocks, RacksPerBlock, NodesPerRack int }

// Nodes builds the fleet's nodes, rack by rack, for [Sandbox.CreateNodes].
func (f Fleet) Nodes() []*corev1.Node {
	var nodes []*corev1.Node
	for b := 1; b <= f.Blocks; b++ {
		for r := 1; r <= f.RacksPerBlock; r++ {
			for n := 1; n <= f.NodesPerRack; n++ {
				nodes = append(nodes, Node(fmt.Sprintf("b%d-r%d-n%d", b, r, n), fmt.Sprintf("block-%d", b), fmt.Sprintf("rack-%d-%d", b, r)))
			}
		}
	}
	return nodes
}

// Node builds a Ready, untainted node with 8 GPUs, 192 CPUs and 2000Gi of memory. As on
// a real node, most of its size is a list of images.
func Node(name, block, rack string) *corev1.Node {
	id := sha256.Sum256([]byte(name))
	resources := corev1.ResourceList{
		GPU:                             resource.MustParse("8"),
		corev1.ResourceCPU:              resource.MustParse("192"),
		corev1.ResourceMemory:           resource.MustParse("2000Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("3500Gi"),
		corev1.ResourcePods:             resource.MustParse("110"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			BlockLabel:                     block,
			RackLabel:                      rack,
			corev1.LabelHostname:           name,
			corev1.LabelOSStable:           "linux",
			corev1.LabelArchStable:         "amd64",
			corev1.LabelInstanceTypeStable: "gpu-8x-h100",
			"nvidia.com/gpu.present":       "true",
			"nvidia.com/gpu.count":         "8",
			"nvidia.com/gpu.family":        "hopper",
			"nvidia.com/gpu.memory":        "81559",
			"nvidia.com/gpu.product":       "NVIDIA-H100-80GB-HBM3",
		}},
		Status: corev1.NodeStatus{
			Capacity:    resources,
			Allocatable: resources.DeepCopy(),
			Conditions:  healthy(),
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("2001:db8::1:%x:%x", id[0], id[1])},
				{Type: corev1.NodeHostName, Address: name},
			},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: fmt.Sprintf("%x", id[:16]), OperatingSystem: "linux", Architecture: "amd64",
				OSImage: "Ubuntu 24.04 LTS", KernelVersion: "6.8.0", ContainerRuntimeVersion: "containerd://2.1.4", KubeletVersion: "v1.34.3",
			},
		},
	}
	for i := range 25 {
		image := fmt.Sprintf("registry.example/platform/image-%d", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names:     []string{fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image))), image + ":1.0"},
			SizeBytes: int64(25-i) << 28,
		})
	}
	return node
}

func healthy() []corev1.NodeCondition {
	now := metav1.Now()
	condition := func(kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) corev1.NodeCondition {
		return corev1.NodeCondition{Type: kind, Status: status, Reason: reason, LastHeartbeatTime: now, LastTransitionTime: now}
	}
	return []corev1.NodeCondition{
		condition(corev1.NodeMemoryPressure, corev1.ConditionFalse, "KubeletHasSufficientMemory"),
		condition(corev1.NodeDiskPressure, corev1.ConditionFalse, "KubeletHasNoDiskPressure"),
		condition(corev1.NodePIDPressure, corev1.ConditionFalse, "KubeletHasSufficientPID"),
		condition(corev1.NodeReady, corev1.ConditionTrue, "KubeletReady"),
	}
}

// Pod builds a pod in the namespace "default" that asks for GPUs, with 8 CPUs and 64Gi for
// each. It is bound to node, unless that is empty.
func Pod(name, node string, gpus int64) *corev1.Pod {
	resources := corev1.ResourceList{
		GPU:                   *resource.NewQuantity(gpus, resource.DecimalSI),
		corev1.ResourceCPU:    *resource.NewQuantity(8*gpus, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(gpus<<36, resource.BinarySI),
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{
			Name: "main", Image: "registry.example/trainer:1.0",
			Resources: corev1.ResourceRequirements{Requests: resources, Limits: resources.DeepCopy()},
		}}},
	}
}

// CreateNodes creates nodes with their status, in parallel.
func (s *Sandbox) CreateNodes(ctx context.Context, nodes ...*corev1.Node) error {
	return inParallel(nodes, func(node *corev1.Node) error {
		_, err := s.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
		return err
	})
}

// CreatePods creates pods in parallel.
func (s *Sandbox) CreatePods(ctx context.Context, pods ...*corev1.Pod) error {
	return inParallel(pods, func(pod *corev1.Pod) error {
		_, err := s.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
}

// Pods lists the pods of a namespace that match a label selector, by name. An empty selector matches all.
func (s *Sandbox) Pods(ctx context.Context, namespace, selector string) ([]corev1.Pod, error) {
	list, err := s.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// inParallel tries every item, and returns the first failure.
func inParallel[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(16)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
