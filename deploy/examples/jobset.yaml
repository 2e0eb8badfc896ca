# A coordinator and three Jobs of four pods in one block, each Job within one rack.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: pretrain
  annotations:
    isoline.dev/required-level: fabric.topograph.run/tier-1
spec:
  replicatedJobs:
    - name: coordinator
      template:
        spec:
          template:
            spec:
              containers:
                - name: coordinator
                  image: registry.example/coordinator:1.0
                  resources:
                    requests: {cpu: 8}
    - name: workers
      replicas: 3
      template:
        spec:
          completions: 4
          parallelism: 4
          template:
            metadata:
              annotations:
                kueue.x-k8s.io/podset-slice-required-topology: fabric.topograph.run/tier-0
            spec:
              containers:
                - name: trainer
                  image: registry.example/trainer:1.0
                  resources:
                    limits:
                      nvidia.com/gpu: 8
