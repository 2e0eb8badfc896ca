# A Postgres for Isoline, run by the CloudNativePG operator. Apply it in Isoline's namespace.
# The operator makes the Secret isoline-db-app, so install with database.secret=isoline-db-app.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: isoline-db
spec:
  instances: 3
  bootstrap:
    initdb: {database: isoline, owner: isoline}
  postgresql:
    # Watchers can send facts again, but a decision that a failover loses is gone.
    synchronous: {method: any, number: 1}
  storage:
    size: 50Gi
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}
