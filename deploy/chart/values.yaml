# all: the topology service, and this cluster's watcher and writer.
# hub: the service alone. member: a watcher and a writer that report to a hub.
mode: all

cluster:
  # The cluster's name in Isoline. Under Karmada, use its name there.
  name: default
  labels: {}
  # Node label keys, widest first. Empty: Volcano's ConfigMap, else well-known keys.
  levels: []
  # Extended resources and DRA drivers that count as GPUs. "default" stands for the well-known ones, as does an empty list.
  accelerators: []
  # With write: [hypernodes], also write a HyperNode for each NVLink clique.
  publishCliques: false
  volcanoConfigMap: volcano-system/volcano-controller-configmap
  # NAMESPACE/NAME of the Secret that Volcano's ConfigMap names for UFM. The watcher may read no other.
  ufmSecret: ""
  # NAMESPACE/NAME of a ConfigMap with Slurm's topology.conf.
  slurmConfigMap: ""

# What the writer may touch, which sets both --write and its RBAC: any of hypernodes,
# readiness, podgroups, gangs and bindings, or all. Empty is read-only. Evictions are not
# part of all, and need gangs: [all, evictions].
write: []

# Adds Isoline's gate to new pods in the namespaces that are labelled isoline.dev/gate=true.
admission:
  # policy: a MutatingAdmissionPolicy, which Kubernetes serves by default from 1.36.
  # webhook: a Deployment that does the same on any cluster. Empty installs neither.
  method: ""
  # Only pods with one of these as their spec.schedulerName are gated.
  schedulerNames: [default-scheduler]

# For a member: the hub's HOST:PORT addresses, tried in turn.
hub:
  addresses: []
  # The name to expect in the hub's certificate, if it is not the host that is dialled.
  serverName: ""

image:
  # The name that `make image` gives. Set it to where you push the image.
  repository: isoline.local/isoline
  # The default is the chart's appVersion. A digest replaces the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

database:
  # A Secret that holds a Postgres URL. Empty runs the bundled Postgres, which is for trials.
  secret: ""
  key: uri
  # How long history is kept.
  retention: 168h
  bundled:
    image: postgres:17
    size: 8Gi
    storageClass: ""
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 1Gi}

tls:
  # helm: the chart makes an authority and certificates, and keeps them across upgrades.
  # cert-manager: the chart makes Certificates. secrets: you make them with `isoline certs`.
  source: helm
  # Further DNS names and IP addresses for the service's certificate.
  hosts: []
  # The life of a certificate. With the source helm, an upgrade renews one that is past half of it.
  days: 730
  # For cert-manager: an issuer for Isoline alone, as {name, kind, group}. Empty makes one.
  issuerRef: {}
  # A Secret whose key `tokens` lists readers' bearer tokens. With the source helm, empty makes one.
  readerTokensSecret: ""

# A second Service, with only the gRPC port, for members in other clusters.
expose:
  # LoadBalancer or NodePort. Empty makes none.
  type: ""
  annotations: {}
  loadBalancerSourceRanges: []

# For a karmada-scheduler that uses Isoline as its estimator.
estimator:
  # Each member gets a Service NAME-estimator-MEMBER, and a place in the certificate.
  clusters: []
  # A Secret whose key ca.crt is the authority behind karmada-scheduler's client certificate.
  caSecret: ""

topology:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 4Gi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

watcher:
  # One works, and the rest stand by.
  replicas: 2
  # A Secret whose key `kubeconfig` leads to another API server, such as Karmada's.
  # The watcher then has no rights in this cluster.
  kubeconfigSecret: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  # The cluster's other settings, such as --heartbeat-limit=DriverReady=15m.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

writer:
  replicas: 2
  kubeconfigSecret: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# For admission.method=webhook.
webhook:
  replicas: 2
  # The pods' port, which the API server must be able to reach.
  port: 7605
  # The authority behind the webhook's certificate, in PEM. The default is the one that tls.source gives.
  caBundle: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# For the pods of every Deployment.
pods:
  logFormat: json
  logLevel: info
  # Such as OTEL_EXPORTER_OTLP_ENDPOINT.
  env: []
  labels: {}
  annotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Null leaves the choice to the platform, as OpenShift requires.
  user: 65532

networkPolicy:
  enabled: true
  # Peers that may reach the service, besides this release's agents. Empty opens gRPC,
  # which asks every caller for a credential, to all.
  clients: []
  # Peers that may reach the HTTP ports, where metrics need no credential. The default is every pod.
  scrapers:
    - namespaceSelector: {}
  # Egress rules. If there are any, only they, DNS and this release's pods can be reached,
  # so list the API server and the database.
  egress: []

monitoring:
  # The first two need the Prometheus Operator. The labels are for its selectors.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

clusterDomain: cluster.local
