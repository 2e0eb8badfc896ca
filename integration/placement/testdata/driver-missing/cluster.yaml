apiVersion: v1
kind: Node
metadata: {name: installed}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: other-driver}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: no-csinode}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disk.example}
spec: {preventPodSchedulingIfMissing: true}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: installed}
spec: {drivers: [{name: disk.example, nodeID: installed}]}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: other-driver}
spec: {drivers: [{name: files.example, nodeID: other-driver}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  csi: {driver: disk.example, volumeHandle: data}
  claimRef: {namespace: default, name: data}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: default, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {volumeName: data, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
status: {phase: Bound}
