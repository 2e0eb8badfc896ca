# A head and up to four workers in one rack. It starts with two workers, and the others join as they fit.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rollouts
  annotations:
    isoline.dev/required-level: fabric.topograph.run/tier-0
spec:
  enableInTreeAutoscaling: true
  headGroupSpec:
    template:
      spec:
        containers:
          - name: head
            image: registry.example/ray:1.0
            resources:
              requests: {cpu: 4}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 4
      minReplicas: 2
      maxReplicas: 4
      template:
        spec:
          containers:
            - name: worker
              image: registry.example/ray:1.0
              resources:
                limits:
                  nvidia.com/gpu: 8
