# A master and three workers in one rack.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: distill
  annotations:
    isoline.dev/required-level: fabric.topograph.run/tier-0
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example/trainer:1.0
              resources:
                limits:
                  nvidia.com/gpu: 8
    Worker:
      replicas: 3
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example/trainer:1.0
              resources:
                limits:
                  nvidia.com/gpu: 8
