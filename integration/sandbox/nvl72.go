package sandbox

import (
	"context"
	"crypto/sha256"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NVLinkRack is a rack that is one NVLink clique, as an NVL72 with its 18 nodes is. Each node has
// 4 GPUs and an IMEX channel, which it publishes through DRA alone. Nodes are named as in a [Fleet].
type NVLinkRack struct{ Block, Rack, Nodes int }

// Clique returns its value of nvidia.com/gpu.clique.
func (r NVLinkRack) Clique() string {
	return fmt.Sprintf("7f3c9a52-1d04-4be6-9c58-e2a6b0d4f817.%d", r.Rack)
}

// nvlinkClasses are the classes of NVIDIA's driver, and templates that claim a node's GPUs and its channel.
const nvlinkClasses = `
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
  - cel: {expression: "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: compute-domain-default-channel.nvidia.com}
spec:
  selectors:
  - cel: {expression: "device.driver == 'compute-domain.nvidia.com' && device.attributes['compute-domain.nvidia.com'].type == 'channel'"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec: {spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu.nvidia.com, count: 4}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: imex-channel}
spec: {spec: {devices: {requests: [{name: channel, exactly: {deviceClassName: compute-domain-default-channel.nvidia.com}}]}}}
`

// CreateNVLinkRacks creates the racks' nodes and ResourceSlices, their DeviceClasses, and the
// ResourceClaimTemplates "four-gpus" and "imex-channel" in the default namespace.
func (s *Sandbox) CreateNVLinkRacks(ctx context.Context, racks ...NVLinkRack) error {
	var nodes []*corev1.Node
	for _, r := range racks {
		for n := 1; n <= r.Nodes; n++ {
			nodes = append(nodes, r.node(n))
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	group.Go(func() error { return s.Apply(ctx, nvlinkClasses) })
	group.Go(func() error { return s.CreateNodes(ctx, nodes...) })
	for _, node := range nodes {
		for driver, devices := range nvlinkDevices(node.Name) {
			group.Go(func() error {
				_, err := s.Client.ResourceV1().ResourceSlices().Create(ctx, &resourcev1.ResourceSlice{
					ObjectMeta: metav1.ObjectMeta{Name: node.Name + "-" + driver},
					Spec: resourcev1.ResourceSliceSpec{
						Driver: driver, NodeName: &node.Name, Devices: devices,
						Pool: resourcev1.ResourcePool{Name: node.Name, Generation: 1, ResourceSliceCount: 1},
					},
				}, metav1.CreateOptions{})
				return err
			})
		}
	}
	return group.Wait()
}

func (r NVLinkRack) node(n int) *corev1.Node {
	node := Node(fmt.Sprintf("b%d-r%d-n%d", r.Block, r.Rack, n), fmt.Sprintf("block-%d", r.Block), fmt.Sprintf("rack-%d-%d", r.Block, r.Rack))
	delete(node.Status.Capacity, GPU)
	delete(node.Status.Allocatable, GPU)
	delete(node.Labels, "nvidia.com/gpu.memory")
	node.Labels[corev1.LabelInstanceTypeStable] = "gpu-4x-gb200"
	node.Labels["nvidia.com/gpu.count"] = "4"
	node.Labels["nvidia.com/gpu.family"] = "blackwell"
	node.Labels["nvidia.com/gpu.product"] = "NVIDIA-GB200"
	node.Labels["nvidia.com/gpu.clique"] = r.Clique()
	return node
}

// nvlinkDevices returns a node's devices by driver.
func nvlinkDevices(node string) map[string][]resourcev1.Device {
	type attributes = map[resourcev1.QualifiedName]resourcev1.DeviceAttribute
	var gpus []resourcev1.Device
	for i := range 4 {
		id := sha256.Sum256(fmt.Append(nil, node, i))
		gpus = append(gpus, resourcev1.Device{
			Name: fmt.Sprint("gpu-", i),
			Attributes: attributes{
				"type":         {StringValue: new("gpu")},
				"uuid":         {StringValue: new(fmt.Sprintf("GPU-%x", id[:16]))},
				"productName":  {StringValue: new("NVIDIA GB200")},
				"architecture": {StringValue: new("Blackwell")},
			},
			Capacity: map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: resource.MustParse("186Gi")}},
		})
	}
	return map[string][]resourcev1.Device{
		"gpu.nvidia.com":            gpus,
		"compute-domain.nvidia.com": {{Name: "channel-0", Attributes: attributes{"type": {StringValue: new("channel")}, "id": {IntValue: new(int64(0))}}}},
	}
}
