# One cluster, with your own Postgres, cert-manager and the Prometheus Operator.
cluster:
  name: east
database:
  secret: isoline-db-app
tls:
  source: cert-manager
monitoring:
  serviceMonitor: {enabled: true}
  alerts: {enabled: true}
  dashboard: {enabled: true}
