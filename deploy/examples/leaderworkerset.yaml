# Two model servers of four nodes each. Each stays within one rack.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
  annotations:
    isoline.dev/required-level: fabric.topograph.run/tier-0
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      spec:
        containers:
          - name: server
            image: registry.example/server:1.0
            resources:
              limits:
                nvidia.com/gpu: 8
