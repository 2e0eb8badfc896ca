# A launcher and four workers in one rack.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
  annotations:
    isoline.dev/required-level: fabric.topograph.run/tier-0
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers:
            - name: launcher
              image: registry.example/mpi:1.0
              resources:
                requests: {cpu: 4}
    Worker:
      replicas: 4
      template:
        spec:
          containers:
            - name: worker
              image: registry.example/mpi:1.0
              resources:
                limits:
                  nvidia.com/gpu: 8
