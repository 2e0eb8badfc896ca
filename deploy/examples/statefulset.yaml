# Three replicas in three racks, each with a local disk of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  replicas: 3
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: fabric.topograph.run/tier-0
              labelSelector:
                matchLabels: {app: store}
      containers:
        - name: store
          image: registry.example/store:1.0
          resources:
            requests: {cpu: 4, memory: 16Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: local
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 500Gi}
