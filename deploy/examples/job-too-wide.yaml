# Twenty whole-node pods that must share a rack: more than any rack of the demo has.
apiVersion: batch/v1
kind: Job
metadata:
  name: too-wide
spec:
  completionMode: Indexed
  completions: 20
  parallelism: 20
  template:
    metadata:
      annotations:
        isoline.dev/required-level: fabric.topograph.run/tier-0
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
