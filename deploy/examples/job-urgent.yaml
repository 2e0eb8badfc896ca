# A job that needs a whole rack of the demo's last block, and may preempt for it.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
---
apiVersion: batch/v1
kind: Job
metadata:
  name: urgent
spec:
  completionMode: Indexed
  completions: 18
  parallelism: 18
  template:
    metadata:
      annotations:
        isoline.dev/required-level: fabric.topograph.run/tier-0
    spec:
      priorityClassName: urgent
      schedulingGates:
        - name: isoline.dev/placement
      nodeSelector:
        fabric.topograph.run/tier-1: block-4
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example/trainer:1.0
          resources:
            limits:
              nvidia.com/gpu: 8
