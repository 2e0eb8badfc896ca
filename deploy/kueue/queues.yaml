# Kueue gives the namespace "team" 24 GPUs. Isoline chooses the nodes.
apiVersion: v1
kind: Namespace
metadata:
  name: team
  labels: {isoline.dev/gate: "true"}
---
# It has no topologyName. With one, Kueue would choose the nodes too.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: research}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: h100
      resources: [{name: nvidia.com/gpu, nominalQuota: 24}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: training, namespace: team}
spec: {clusterQueue: research}
