# Six whole-node pods in one rack, of which four are enough to start.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: tune
  annotations:
    isoline.dev/required-level: fabric.topograph.run/tier-0
spec:
  minMember: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
spec:
  completions: 6
  parallelism: 6
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: tune
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example/trainer:1.0
          resources:
            limits:
              nvidia.com/gpu: 8
