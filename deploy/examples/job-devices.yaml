# Eight workers that each get four GPUs through DRA, and share memory over NVLink. The IMEX
# channel keeps them in one nvidia.com/gpu.clique.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 4
            selectors:
              - cel: {expression: "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('80Gi')) >= 0"}
---
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata: {name: pretrain}
spec:
  numNodes: 0
  channel:
    resourceClaimTemplate: {name: pretrain-channel}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain}
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  template:
    spec:
      schedulingGates: [{name: isoline.dev/placement}]
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: four-gpus}
        - {name: imex, resourceClaimTemplateName: pretrain-channel}
      containers:
        - name: main
          image: registry.example/pretrain:1.0
          resources:
            requests: {cpu: 64, memory: 400Gi}
            claims: [{name: gpus}, {name: imex}]
