// Package devicetest builds the objects of nodes that publish 8 GPUs and 8 NICs, with the
// attributes that NVIDIA's driver and DraNet give them. Each PCIe root has one of each.
package devicetest

import (
	"fmt"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// The drivers. Each has a DeviceClass of its name.
const (
	GPUDriver = "gpu.nvidia.com"
	NICDriver = "dra.net"
)

// Pairs is how many GPUs a node has, and how many NICs.
const Pairs = 8

const pcieRoot = "resource.kubernetes.io/pcieRoot"

type attributes = map[resourcev1.QualifiedName]resourcev1.DeviceAttribute

func text(format string, args ...any) resourcev1.DeviceAttribute {
	return resourcev1.DeviceAttribute{StringValue: new(fmt.Sprintf(format, args...))}
}

func version(v string) resourcev1.DeviceAttribute {
	return resourcev1.DeviceAttribute{VersionValue: &v}
}

func number(n int) resourcev1.DeviceAttribute {
	return resourcev1.DeviceAttribute{IntValue: new(int64(n))}
}

func selector(expression string) []resourcev1.DeviceSelector {
	return []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
}

func metadata(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now()}
}

// Classes returns the two drivers' classes.
func Classes() []*resourcev1.DeviceClass {
	class := func(name, expression string) *resourcev1.DeviceClass {
		return &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.DeviceClassSpec{Selectors: selector(expression)}}
	}
	return []*resourcev1.DeviceClass{
		class(GPUDriver, "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"),
		class(NICDriver, "device.driver == 'dra.net'"),
	}
}

func gpuName(pair int) string { return fmt.Sprint("gpu-", pair) }
func nicName(pair int) string { return fmt.Sprintf("pci-0000-%d0-1b-0", pair+1) }

// Slices returns a node's GPUs and its NICs.
func Slices(node string) []*resourcev1.ResourceSlice {
	slice := func(driver string) *resourcev1.ResourceSlice {
		s := &resourcev1.ResourceSlice{ObjectMeta: metadata("", node+"-"+driver), Spec: resourcev1.ResourceSliceSpec{
			Driver: driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: 1},
		}}
		s.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node, UID: uuid.NewUUID(), Controller: new(true)}}
		return s
	}
	gpus, nics := slice(GPUDriver), slice(NICDriver)
	for i := range Pairs {
		root, id := text("pci0000:%d0", i+1), uuid.NewUUID()
		gpus.Spec.Devices = append(gpus.Spec.Devices, resourcev1.Device{
			Name: gpuName(i),
			Attributes: attributes{
				"type": text("gpu"), "uuid": text("GPU-%s", id), "productName": text("NVIDIA H100 80GB HBM3"), "brand": text("Nvidia"),
				"architecture": text("Hopper"), "addressingMode": text("HMM"), "cudaComputeCapability": version("9.0.0"),
				"driverVersion": version("580.126.9"), "cudaDriverVersion": version("13.0.0"), pcieRoot: root,
				"resource.kubernetes.io/pciBusID": text("0000:%d0:1c.0", i+1), "resource.kubernetes.io/numaNode": number(i / 4),
			},
			Capacity: map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: resource.MustParse("80Gi")}},
		})
		nics.Spec.Devices = append(nics.Spec.Devices, resourcev1.Device{Name: nicName(i), Attributes: attributes{
			"dra.net/pciAddress": text("0000:%d0:1b.0", i+1), "dra.net/pciVendor": text("Mellanox Technologies"), "dra.net/pciDevice": text("ConnectX-7"),
			"dra.net/rdma": {BoolValue: new(true)}, "dra.net/rdmaDevice": text("mlx5_%d", i), "dra.net/numaNode": number(i / 4),
			"dra.net/ifName": text("gpu%drdma0", i), "dra.net/mac": text("%.17s", id), "dra.net/mtu": number(8896), "dra.net/state": text("up"), pcieRoot: root,
		}})
	}
	return []*resourcev1.ResourceSlice{gpus, nics}
}

// PairSpec asks for a GPU, by a selector, and a NIC on its PCIe root.
func PairSpec() resourcev1.ResourceClaimSpec {
	request := func(name, class string, selectors []resourcev1.DeviceSelector) resourcev1.DeviceRequest {
		return resourcev1.DeviceRequest{Name: name, Exactly: &resourcev1.ExactDeviceRequest{
			DeviceClassName: class, Selectors: selectors, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: 1,
		}}
	}
	return resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{
		Requests: []resourcev1.DeviceRequest{
			request("gpu", GPUDriver, selector("device.attributes['gpu.nvidia.com'].architecture == 'Hopper'")), request("nic", NICDriver, nil),
		},
		Constraints: []resourcev1.DeviceConstraint{{MatchAttribute: new(resourcev1.FullyQualifiedName(pcieRoot))}},
	}}
}

// Claims returns an allocated claim for each of a node's pairs with a chance of 70%. So nodes
// have every pattern of free devices.
func Claims(node string, random *rand.Rand) (claims []*resourcev1.ResourceClaim) {
	for i := range Pairs {
		if random.IntN(10) >= 7 {
			continue
		}
		pod, uid := fmt.Sprintf("serve-%s-%d", node, i), uuid.NewUUID()
		claim := &resourcev1.ResourceClaim{ObjectMeta: metadata(metav1.NamespaceDefault, pod+"-pair-x7k2p"), Spec: PairSpec()}
		claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod, UID: uid, Controller: new(true)}}
		claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: pod, UID: uid}}
		claim.Status.Allocation = &resourcev1.AllocationResult{
			Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{
				{Request: "gpu", Driver: GPUDriver, Pool: node, Device: gpuName(i)}, {Request: "nic", Driver: NICDriver, Pool: node, Device: nicName(i)},
			}},
			NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
			}}},
		}
		claims = append(claims, claim)
	}
	return claims
}
