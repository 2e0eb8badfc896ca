# Grove makes two gangs of this, each in one rack: the router with two decode pods, and two more decode pods.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: chat
  annotations:
    isoline.dev/required-level: fabric.topograph.run/tier-0
spec:
  replicas: 1
  template:
    cliques:
      - name: router
        spec:
          roleName: router
          replicas: 1
          podSpec:
            containers:
              - name: router
                image: registry.example/router:1.0
                resources:
                  requests: {cpu: 4}
      - name: decode
        spec:
          roleName: decode
          replicas: 2
          podSpec:
            containers:
              - name: server
                image: registry.example/server:1.0
                resources:
                  limits:
                    nvidia.com/gpu: 8
    podCliqueScalingGroups:
      - name: model
        cliqueNames: [decode]
        replicas: 2
