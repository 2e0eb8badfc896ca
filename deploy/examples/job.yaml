# Eight whole-node pods that must share a block, and should share a rack.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  template:
    metadata:
      annotations:
        isoline.dev/required-level: fabric.topograph.run/tier-1
        isoline.dev/preferred-level: fabric.topograph.run/tier-0
    spec:
      schedulingGates:
        - name: isoline.dev/placement
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example/trainer:1.0
          resources:
            limits:
              nvidia.com/gpu: 8
