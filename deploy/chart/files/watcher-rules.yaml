# What the watcher lists and watches, by API group. A kind that a cluster lacks must be here
# too: only "not found" tells the watcher that it is absent, and "forbidden" comes first.
"": [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods]
apps: [daemonsets, replicasets, statefulsets]
batch: [jobs]
policy: [poddisruptionbudgets]
scheduling.k8s.io: [priorityclasses]
storage.k8s.io: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
topology.volcano.sh: [hypernodes]
scheduling.volcano.sh: [podgroups]
readiness.node.x-k8s.io: [nodereadinessrules]
cluster.karmada.io: [clusters]
work.karmada.io: [clusterresourcebindings, resourcebindings]
