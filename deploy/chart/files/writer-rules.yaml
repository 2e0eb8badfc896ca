# What each value of `write` adds to the writer's ClusterRole. The writer reads an object
# only after a conflict, to see whether its write still applies.
hypernodes:
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [get, create, patch, delete]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes/status], verbs: [patch]}
readiness:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules], verbs: [get, patch]}
  - {apiGroups: [readiness.node.x-k8s.io], resources: [nodereadinessrules/status], verbs: [patch]}
podgroups:
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
gangs:
  - {apiGroups: [""], resources: [pods], verbs: [get, patch, delete]}
bindings:
  - {apiGroups: [work.karmada.io], resources: [resourcebindings, clusterresourcebindings], verbs: [get, patch]}
  - {apiGroups: [work.karmada.io], resources: [resourcebindings/status, clusterresourcebindings/status], verbs: [patch]}
# Not part of `all`. Each pod is read before its eviction. Nodes are patched only for `isoline plan apply --cordon`.
evictions:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
