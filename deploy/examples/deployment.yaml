# Three replicas that do not wait for each other: each starts as soon as it fits.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embed
  annotations:
    isoline.dev/gang-size: "1"
spec:
  replicas: 3
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
    spec:
      containers:
        - name: server
          image: registry.example/server:1.0
          resources:
            limits:
              nvidia.com/gpu: 2
