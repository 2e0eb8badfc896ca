# A head and two replicas of four hosts in one block, each replica within one rack.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
  annotations:
    isoline.dev/required-level: fabric.topograph.run/tier-1
    isoline.dev/slice-level: fabric.topograph.run/tier-0
spec:
  entrypoint: python sweep.py
  rayClusterSpec:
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
        replicas: 2
        numOfHosts: 4
        template:
          spec:
            containers:
              - name: worker
                image: registry.example/ray:1.0
                resources:
                  limits:
                    nvidia.com/gpu: 8
