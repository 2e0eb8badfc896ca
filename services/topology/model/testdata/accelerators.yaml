# Each node is one case. Its label "gpus" is the right count with the default settings, as FREE-of-ALL.
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.nvidia.com}, spec: {extendedResourceName: nvidia.com/gpu, selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"}}]}}
---
# NICs and IMEX channels are no GPUs. Two pods share a claim, one claim has no pod, and admin access takes nothing.
{apiVersion: v1, kind: Node, metadata: {name: plain, labels: {gpus: 1-of-4, nvidia.com/gpu.clique: c0ffee.1}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: plain-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: plain
  pool: {name: plain, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-0"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-1, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-1"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-2, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-2"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-3, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-3"}, productName: {string: "NVIDIA GB200"}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: plain-dra.net}
spec:
  driver: dra.net
  nodeName: plain
  pool: {name: plain, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: pci-0000-10-1b-0}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: plain-compute-domain.nvidia.com}
spec:
  driver: compute-domain.nvidia.com
  nodeName: plain
  pool: {name: plain, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: channel-0, attributes: {type: {string: "channel"}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: pair, namespace: ml}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}
status:
  allocation: {devices: {results: [{request: r, driver: gpu.nvidia.com, pool: plain, device: gpu-0}, {request: r, driver: gpu.nvidia.com, pool: plain, device: gpu-1}]}}
  reservedFor: [{resource: pods, name: pair-0, uid: pair-0}, {resource: pods, name: pair-1, uid: pair-1}]
---
{apiVersion: v1, kind: Pod, metadata: {name: pair-0, namespace: ml, uid: pair-0}, spec: {nodeName: plain, containers: [{name: c}], resourceClaims: [{name: c, resourceClaimName: pair}]}, status: {phase: Running}}
---
{apiVersion: v1, kind: Pod, metadata: {name: pair-1, namespace: ml, uid: pair-1}, spec: {nodeName: plain, containers: [{name: c}], resourceClaims: [{name: c, resourceClaimName: pair}]}, status: {phase: Running}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: idle, namespace: ml}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}
status:
  allocation: {devices: {results: [{request: r, driver: gpu.nvidia.com, pool: plain, device: gpu-2}]}}
  reservedFor: []
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: monitor, namespace: ml}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}
status:
  allocation: {devices: {results: [{request: r, driver: gpu.nvidia.com, pool: plain, device: gpu-3, adminAccess: true}]}}
  reservedFor: [{resource: pods, name: monitor, uid: monitor}]
---
{apiVersion: v1, kind: Pod, metadata: {name: monitor, namespace: ml, uid: monitor}, spec: {nodeName: plain, containers: [{name: c}], resourceClaims: [{name: c, resourceClaimName: monitor}]}, status: {phase: Running}}
---
# The device plugin and the driver describe the same GPUs.
{apiVersion: v1, kind: Node, metadata: {name: both, labels: {gpus: 1-of-4, nvidia.com/gpu.clique: c0ffee.1}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110", nvidia.com/gpu: "4"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: both-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: both
  pool: {name: both, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-0"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-1, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-1"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-2, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-2"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-3, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-3"}, productName: {string: "NVIDIA GB200"}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: by-plugin, namespace: ml, uid: by-plugin}, spec: {nodeName: both, containers: [{name: c, resources: {requests: {nvidia.com/gpu: "2"}}}]}, status: {phase: Running}}
---
{apiVersion: v1, kind: Pod, metadata: {name: done, namespace: ml, uid: done}, spec: {nodeName: both, containers: [{name: c, resources: {requests: {nvidia.com/gpu: "1"}}}]}, status: {phase: Succeeded}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: by-claim, namespace: ml}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}
status:
  allocation: {devices: {results: [{request: r, driver: gpu.nvidia.com, pool: both, device: gpu-3}]}}
  reservedFor: [{resource: pods, name: by-claim, uid: by-claim}]
---
{apiVersion: v1, kind: Pod, metadata: {name: by-claim, namespace: ml, uid: by-claim}, spec: {nodeName: both, containers: [{name: c}], resourceClaims: [{name: c, resourceClaimName: by-claim}]}, status: {phase: Running}}
---
# DRA serves nvidia.com/gpu, so the request and the claim are one GPU.
{apiVersion: v1, kind: Node, metadata: {name: extended, labels: {gpus: 1-of-2}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: extended-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: extended
  pool: {name: extended, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-0"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-1, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-1"}, productName: {string: "NVIDIA GB200"}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: extended, namespace: ml, uid: extended}, spec: {nodeName: extended, containers: [{name: c, resources: {requests: {nvidia.com/gpu: "1"}}}]}, status: {phase: Running}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: extended, namespace: ml, annotations: {resource.kubernetes.io/extended-resource-claim: "true"}, ownerReferences: [{apiVersion: v1, kind: Pod, name: extended, uid: extended, controller: true}]}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}
status:
  allocation: {devices: {results: [{request: r, driver: gpu.nvidia.com, pool: extended, device: gpu-0}]}}
  reservedFor: [{resource: pods, name: extended, uid: extended}]
---
# Only the partitions of the second GPU are published.
{apiVersion: v1, kind: Node, metadata: {name: static-mig, labels: {gpus: 1-of-2}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: static-mig-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: static-mig
  pool: {name: static-mig, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-0"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-1-mig-1g5gb-19-0, attributes: {type: {string: "mig"}, parentUUID: {string: "GPU-1"}}}
  - {name: gpu-1-mig-1g5gb-19-1, attributes: {type: {string: "mig"}, parentUUID: {string: "GPU-1"}}}
  - {name: gpu-1-mig-1g5gb-19-2, attributes: {type: {string: "mig"}, parentUUID: {string: "GPU-1"}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: small, namespace: ml}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}
status:
  allocation: {devices: {results: [{request: r, driver: gpu.nvidia.com, pool: static-mig, device: gpu-1-mig-1g5gb-19-0}]}}
  reservedFor: [{resource: pods, name: small, uid: small}]
---
{apiVersion: v1, kind: Pod, metadata: {name: small, namespace: ml, uid: small}, spec: {nodeName: static-mig, containers: [{name: c}], resourceClaims: [{name: c, resourceClaimName: small}]}, status: {phase: Running}}
---
# Each GPU is published whole and in parts, in a slice of its own.
{apiVersion: v1, kind: Node, metadata: {name: dynamic-mig, labels: {gpus: 1-of-2}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: dynamic-mig-gpu.nvidia.com-0}
spec:
  driver: gpu.nvidia.com
  nodeName: dynamic-mig
  pool: {name: dynamic-mig, generation: 1, resourceSliceCount: 2}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-0"}, productName: {string: "NVIDIA GB200"}}}
  - {name: slice-0, attributes: {type: {string: "mig"}, parentUUID: {string: "GPU-0"}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: dynamic-mig-gpu.nvidia.com-1}
spec:
  driver: gpu.nvidia.com
  nodeName: dynamic-mig
  pool: {name: dynamic-mig, generation: 1, resourceSliceCount: 2}
  devices:
  - {name: gpu-1, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-1"}, productName: {string: "NVIDIA GB200"}}}
  - {name: slice-1, attributes: {type: {string: "mig"}, parentUUID: {string: "GPU-1"}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: part, namespace: ml}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}
status:
  allocation: {devices: {results: [{request: r, driver: gpu.nvidia.com, pool: dynamic-mig, device: slice-1}]}}
  reservedFor: []
---
# One GPU is offered to containers and to virtual machines.
{apiVersion: v1, kind: Node, metadata: {name: vfio, labels: {gpus: 0-of-1}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: vfio-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: vfio
  pool: {name: vfio, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}, resource.kubernetes.io/pciBusID: {string: "0000:10:00.0"}}}
  - {name: gpu-vfio-0, attributes: {type: {string: "vfio"}, resource.kubernetes.io/pciBusID: {string: "0000:10:00.0"}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: vm, namespace: ml}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}
status:
  allocation: {devices: {results: [{request: r, driver: gpu.nvidia.com, pool: vfio, device: gpu-vfio-0}]}}
  reservedFor: []
---
# A GPU has gone, and the slice of the older generation lingers. A rule taints another.
{apiVersion: v1, kind: Node, metadata: {name: regenerated, labels: {gpus: 1-of-2}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: regenerated-gpu.nvidia.com-old}
spec:
  driver: gpu.nvidia.com
  nodeName: regenerated
  pool: {name: regenerated, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-0"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-1, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-1"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-2, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-2"}, productName: {string: "NVIDIA GB200"}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: regenerated-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: regenerated
  pool: {name: regenerated, generation: 2, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-0"}, productName: {string: "NVIDIA GB200"}}}
  - {name: gpu-1, attributes: {type: {string: "gpu"}, uuid: {string: "GPU-1"}, productName: {string: "NVIDIA GB200"}}}
---
{apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule, metadata: {name: repair}, spec: {deviceSelector: {pool: regenerated, device: gpu-1}, taint: {key: repair, effect: NoSchedule}}}
---
# The partitions of one GPU share its address.
{apiVersion: v1, kind: Node, metadata: {name: amd, labels: {gpus: 2-of-2}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: amd-gpu.amd.com}
spec:
  driver: gpu.amd.com
  nodeName: amd
  pool: {name: amd, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0-128, attributes: {type: {string: "amdgpu"}, pciAddr: {string: "0000:01:00.0"}}}
  - {name: gpu-1-129, attributes: {type: {string: "amdgpu-partition"}, pciAddr: {string: "0000:02:00.0"}}}
  - {name: gpu-2-130, attributes: {type: {string: "amdgpu-partition"}, pciAddr: {string: "0000:02:00.0"}}}
---
# A virtual function is a part of its GPU.
{apiVersion: v1, kind: Node, metadata: {name: intel, labels: {gpus: 1-of-1}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: intel-gpu.intel.com}
spec:
  driver: gpu.intel.com
  nodeName: intel
  pool: {name: intel, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: 0000-04-00-0-0xe20b, attributes: {type: {string: "gpu"}, resource.kubernetes.io/pciBusID: {string: "0000:04:00.0"}}}
  - {name: 0000-04-00-1-0xe20b, attributes: {type: {string: "vf"}, resource.kubernetes.io/pciBusID: {string: "0000:04:00.1"}}}
---
# The chips of a host share a uuid.
{apiVersion: v1, kind: Node, metadata: {name: tpu, labels: {gpus: 2-of-2}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: tpu-tpu.google.com}
spec:
  driver: tpu.google.com
  nodeName: tpu
  pool: {name: tpu, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: accel0, attributes: {uuid: {string: "tpu-1"}, tpuGen: {string: "v6e"}}}
  - {name: accel1, attributes: {uuid: {string: "tpu-1"}, tpuGen: {string: "v6e"}}}
---
# TPUs as an extended resource.
{apiVersion: v1, kind: Node, metadata: {name: tpu-plugin, labels: {gpus: 4-of-4}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110", google.com/tpu: "4"}, conditions: [{type: Ready, status: "True"}]}}
---
# The device that stands for the whole node is no chip.
{apiVersion: v1, kind: Node, metadata: {name: neuron, labels: {gpus: 2-of-2}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: neuron-neuron.aws.com}
spec:
  driver: neuron.aws.com
  nodeName: neuron
  pool: {name: neuron, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: neurondevice0}
  - {name: neurondevice1}
  - {name: neuronnode, attributes: {resourceType: {string: "neuron_node"}}}
---
# One pod has a chip, and another three cores, which take two more.
{apiVersion: v1, kind: Node, metadata: {name: neuron-plugin, labels: {gpus: 1-of-4}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110", aws.amazon.com/neuron: "4", aws.amazon.com/neuroncore: "8"}, conditions: [{type: Ready, status: "True"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: chip, namespace: ml, uid: chip}, spec: {nodeName: neuron-plugin, containers: [{name: c, resources: {requests: {aws.amazon.com/neuron: "1"}}}]}, status: {phase: Running}}
---
{apiVersion: v1, kind: Pod, metadata: {name: cores, namespace: ml, uid: cores}, spec: {nodeName: neuron-plugin, containers: [{name: c, resources: {requests: {aws.amazon.com/neuroncore: "3"}}}]}, status: {phase: Running}}
---
# An unknown driver names its devices as GPUs.
{apiVersion: v1, kind: Node, metadata: {name: unknown, labels: {gpus: 2-of-2}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: unknown-c01.example.com}
spec:
  driver: c01.example.com
  nodeName: unknown
  pool: {name: unknown, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0}
  - {name: gpu-1}
  - {name: gpu-1-partition-0}
  - {name: nic-0}
---
# Of a pool that spans nodes, only its own device counts.
{apiVersion: v1, kind: Node, metadata: {name: per-device, labels: {gpus: 1-of-1}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: per-device-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  perDeviceNodeSelection: true
  pool: {name: fabric, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}}, nodeName: per-device}
  - {name: gpu-1, attributes: {type: {string: "gpu"}}, allNodes: true}
---
# One vendor's plugin and another's driver. The driver has tainted one GPU, and a rule a second. A taint with the effect None is harmless.
{apiVersion: v1, kind: Node, metadata: {name: two-vendors, labels: {gpus: 3-of-5}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110", amd.com/gpu: "2"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: two-vendors-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: two-vendors
  pool: {name: two-vendors, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {type: {string: "gpu"}}, taints: [{key: gpu.nvidia.com/gpu-lost, effect: NoExecute}]}
  - {name: gpu-1, attributes: {type: {string: "gpu"}}, taints: [{key: gpu.nvidia.com/xid, effect: None}]}
  - {name: gpu-2, attributes: {type: {string: "gpu"}}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceTaintRule, metadata: {name: two-vendors}, spec: {deviceSelector: {pool: two-vendors, device: gpu-2}, taint: {key: repair, effect: NoSchedule}}}
---
# These count only by the setting.
{apiVersion: v1, kind: Node, metadata: {name: npu, labels: {gpus: 0-of-0}}, status: {allocatable: {cpu: "64", memory: 1Ti, pods: "110", example.com/npu: "3"}, conditions: [{type: Ready, status: "True"}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: npu-npu.example.com}
spec:
  driver: npu.example.com
  nodeName: npu
  pool: {name: npu, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: npu-0}
  - {name: npu-1}
