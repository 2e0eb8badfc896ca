# One pod that needs a whole node.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  containers:
    - name: notebook
      image: registry.example/notebook:1.0
      resources:
        limits:
          nvidia.com/gpu: 8
