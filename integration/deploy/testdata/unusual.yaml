# The values that no other test sets.
cluster: {name: "1234"}
image:
  repository: registry.example:5000/isoline
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullSecrets: [{name: registry}]
database:
  bundled: {storageClass: fast, size: 1Ti}
tls: {hosts: ["*.example.com", "2001:db8::1"], days: 3650, readerTokensSecret: "007"}
expose:
  type: LoadBalancer
  annotations: {example.com/internal: "true"}
  loadBalancerSourceRanges: [192.0.2.0/24]
watcher:
  extraArgs: ["--cluster-labels=note=a: #b"]
  extraEnv: [{name: ISOLINE_BRAKE_OBJECTS, value: "50"}]
  extraVolumes: [{name: slurm, configMap: {name: slurm}}]
  extraVolumeMounts: [{name: slurm, mountPath: /etc/slurm}]
pods:
  env: [{name: OTEL_TRACES_SAMPLER, value: always_on}]
  labels: {team: "42", app.kubernetes.io/component: must-not-win}
  annotations: {example.com/note: "a: b"}
  priorityClassName: system-cluster-critical
  nodeSelector: {pool: system}
  tolerations: [{key: readiness.k8s.io/network, operator: Exists}]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: pool, operator: Exists}]}}
  user: null
networkPolicy:
  clients: [{ipBlock: {cidr: 192.0.2.0/24}}]
  scrapers: []
  egress: [{ports: [{port: 6443}]}]
monitoring:
  dashboard: {enabled: true}
