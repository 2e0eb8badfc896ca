# Each night, four whole-node pods that must share a rack.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  annotations:
    isoline.dev/required-level: fabric.topograph.run/tier-0
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    spec:
      completions: 4
      parallelism: 4
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: evaluator
              image: registry.example/evaluator:1.0
              resources:
                limits:
                  nvidia.com/gpu: 8
