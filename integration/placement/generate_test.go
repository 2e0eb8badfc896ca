package placement_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

const (
	nodeCount   = 24
	boundClaims = 20
	freeClaims  = 16
)

// generator writes a random cluster, and pods to ask about, as YAML.
type generator struct {
	*rand.Rand
	strings.Builder
}

func (g *generator) pick(options ...string) string { return options[g.IntN(len(options))] }

// sometimes returns a field and a comma one time in n.
func (g *generator) sometimes(n int, field string) string {
	if g.IntN(n) > 0 {
		return ""
	}
	return field + ", "
}

func (g *generator) node() string { return fmt.Sprint("n", g.IntN(nodeCount)) }
func (g *generator) zone() string { return g.pick("a", "b", "c") }

func (g *generator) add(apiVersion, kind, format string, args ...any) {
	fmt.Fprintf(g, "---\napiVersion: %s\nkind: %s\n%s\n", apiVersion, kind, fmt.Sprintf(format, args...))
}

// take returns what has been written since the last call.
func (g *generator) take() string {
	defer g.Reset()
	return g.String()
}

func (g *generator) cluster() string {
	g.add("v1", "Namespace", "metadata: {name: team, labels: {tier: gold}}")
	for i := range nodeCount {
		g.addNode(fmt.Sprint("n", i))
	}
	g.addStorage()
	for i := range 50 {
		g.add("v1", "Pod", "metadata: {name: old-%d, namespace: %s, labels: {%s}}\nspec: {nodeName: %s, %s%s%s}\nstatus: {phase: %s}",
			i, g.pick("default", "default", "team"), g.labels(), g.node(),
			g.sometimes(8, "affinity: {podAntiAffinity: "+g.podTerms()+"}"), g.sometimes(2, g.volumes()), g.containers(),
			g.pick("Running", "Running", "Running", "Pending", "Succeeded"))
	}
	return g.take()
}

// addNode gives some nodes a hostname label that is another's name.
func (g *generator) addNode(name string) {
	g.add("v1", "Node", `metadata: {name: %s, labels: {%s%skubernetes.io/hostname: %s, rack: r%d}}
spec: {%staints: [%s%s]}
status: {allocatable: {cpu: %s, memory: %s, pods: %s, nvidia.com/gpu: %s}}`, name,
		g.pick("", "topology.kubernetes.io/zone: a, ", "topology.kubernetes.io/zone: b, ", "topology.kubernetes.io/zone: c, ", "topology.kubernetes.io/zone: "+g.zone()+", "),
		g.sometimes(2, fmt.Sprintf("gen: '%d'", g.IntN(5))), g.pick(name, name, name, g.node()), g.IntN(6),
		g.sometimes(10, "unschedulable: true"),
		g.sometimes(6, "{key: dedicated, value: ml, effect: "+g.pick("NoSchedule", "NoExecute", "PreferNoSchedule")+"}"),
		g.sometimes(10, "{key: node.kubernetes.io/not-ready, effect: "+g.pick("NoSchedule", "NoExecute")+"}"),
		g.pick("8", "16", "32"), g.pick("32Gi", "64Gi"), g.pick("3", "110", "110", "110"), g.pick("0", "4", "8"))
	g.add("storage.k8s.io/v1", "CSINode", "metadata: {name: %[1]s}\nspec: {drivers: [{name: disk.example, nodeID: %[1]s, %s}]}",
		name, g.pick("", "allocatable: {count: 1}", "allocatable: {count: 2}"))
	if g.IntN(3) > 0 {
		g.add("storage.k8s.io/v1", "CSIStorageCapacity", "metadata: {name: %[1]s}\nstorageClassName: lvm\nnodeTopology: {matchLabels: {kubernetes.io/hostname: %[1]s}}\n%s",
			name, g.pick("capacity: 5Gi", "capacity: 25Gi", "capacity: 99Gi\nmaximumVolumeSize: 10Gi", ""))
	}
}

func (g *generator) addStorage() {
	const waits = "volumeBindingMode: WaitForFirstConsumer"
	g.add("storage.k8s.io/v1", "CSIDriver", "metadata: {name: lvm.example}\nspec: {storageCapacity: true}")
	g.add("storage.k8s.io/v1", "StorageClass", "metadata: {name: local}\nprovisioner: kubernetes.io/no-provisioner\n"+waits)
	g.add("storage.k8s.io/v1", "StorageClass", "metadata: {name: lvm}\nprovisioner: lvm.example\n"+waits)
	g.add("storage.k8s.io/v1", "StorageClass", "metadata: {name: now}\nprovisioner: disk.example")
	g.add("storage.k8s.io/v1", "StorageClass", "metadata: {name: zonal}\nprovisioner: disk.example\n"+waits+
		"\nallowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [a, b]}]}]")

	affinity := func(key, values string) string {
		return fmt.Sprintf("nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}, ", key, values)
	}
	for i := range boundClaims {
		namespace, mode := g.pick("default", "default", "default", "team"), g.pick("ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod")
		g.add("v1", "PersistentVolume", `metadata: {name: pv-%[1]d, labels: {%s}}
spec: {%sclaimRef: {namespace: %s, name: claim-%[1]d}, accessModes: [%[5]s], capacity: {storage: 1Gi}, csi: {driver: disk.example, volumeHandle: h%[1]d}}`, i,
			g.sometimes(4, g.pick("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")+": "+g.pick("a", "b__c")),
			g.pick("", "", affinity("kubernetes.io/hostname", g.node()), affinity("topology.kubernetes.io/zone", g.zone())), namespace, mode)
		g.add("v1", "PersistentVolumeClaim", `metadata: {name: claim-%[1]d, namespace: %s, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {volumeName: pv-%[1]d, accessModes: [%[3]s], resources: {requests: {storage: 1Gi}}}`, i, namespace, mode)
		if g.IntN(4) == 0 {
			g.add("storage.k8s.io/v1", "VolumeAttachment", "metadata: {name: va-%[1]d}\nspec: {attacher: disk.example, nodeName: %s, source: {persistentVolumeName: pv-%[1]d}}", i, g.node())
		}
	}
	for i := range 2 * freeClaims {
		aside := ""
		if i < freeClaims { // with two for one claim, the scheduler's own verdict would vary
			aside = g.sometimes(5, fmt.Sprintf("claimRef: {namespace: default, name: claim-%d}", boundClaims+i))
		}
		g.add("v1", "PersistentVolume", `metadata: {name: free-%d, labels: {speed: %s}}
spec: {%s%s%sstorageClassName: local, accessModes: [ReadWriteOnce], capacity: {storage: %s}, local: {path: /mnt}}
status: {phase: %s}`, i, g.pick("fast", "slow"), affinity("kubernetes.io/hostname", g.node()+", "+g.node()), g.sometimes(8, "volumeMode: Block"), aside,
			g.pick("5Gi", "20Gi", "50Gi"), g.pick("Available", "Available", "Available", "Released"))
	}
	for i := range freeClaims {
		g.add("v1", "PersistentVolumeClaim", "metadata: {name: claim-%d, annotations: {%s}}\nspec: {%sstorageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}",
			boundClaims+i, g.sometimes(8, "volume.kubernetes.io/selected-node: "+g.node()), g.sometimes(5, "selector: {matchLabels: {speed: fast}}"),
			g.pick("local", "local", "local", "lvm", "lvm", "zonal", "zonal", "now"), g.pick("1Gi", "10Gi", "20Gi"))
	}
}

func (g *generator) labels() string {
	return "app: " + g.pick("web", "db", "cache", "batch") + ", version: " + g.pick("v1", "v2")
}

func (g *generator) containers() string {
	container := func(name, extra string) string {
		return fmt.Sprintf("{name: %s, image: i, %s%sresources: {%s: {cpu: %s, memory: %s}}}", name, extra,
			g.sometimes(8, fmt.Sprintf("ports: [{containerPort: 80, hostPort: %d, %s%s}]", 8000+len(name), g.sometimes(3, "protocol: UDP"), g.pick("", "hostIP: 192.0.2.1", "hostIP: 192.0.2.2"))),
			g.pick("requests", "limits"), g.pick("0", "500m", "1", "5"), g.pick("1Gi", "3G", "14Gi"))
	}
	return fmt.Sprintf("initContainers: [%s%s], containers: [%s%s]",
		g.sometimes(5, container("sidecar", "restartPolicy: Always, ")), g.sometimes(5, container("setup", "")),
		g.sometimes(5, "{name: gpu, image: i, resources: {limits: {nvidia.com/gpu: 4}}}"), container("main", ""))
}

// volumes names one claim, or two different ones. A few are missing.
func (g *generator) volumes() string {
	claims := g.Perm(boundClaims + freeClaims + 1)
	return fmt.Sprintf("volumes: [%s%s{name: v, persistentVolumeClaim: {claimName: claim-%d}}]",
		g.sometimes(3, fmt.Sprintf("{name: w, persistentVolumeClaim: {claimName: claim-%d}}", claims[1])),
		g.sometimes(4, "{name: x, iscsi: {targetPortal: portal.example, iqn: 'iqn.2001-04.example:disk', lun: 0, readOnly: "+g.pick("true", "false")+"}}"), claims[0])
}

func (g *generator) podSelector() string {
	return "labelSelector: " + g.pick("{matchLabels: {app: web}}", "{matchLabels: {app: db}}", "{matchLabels: {app: new}}",
		"{matchExpressions: [{key: app, operator: In, values: [cache, batch]}]}", "{matchExpressions: [{key: app, operator: NotIn, values: [web, db, cache]}]}")
}

func (g *generator) topologyKey() string {
	return "topologyKey: " + g.pick("kubernetes.io/hostname", "kubernetes.io/hostname", "rack", "topology.kubernetes.io/zone")
}

func (g *generator) podTerms() string {
	term := func() string {
		return fmt.Sprintf("{%s%s%s, %s}", g.sometimes(3, g.pick("namespaces: [team]", "namespaceSelector: {}", "namespaceSelector: {matchLabels: {tier: gold}}")),
			g.sometimes(4, g.pick("matchLabelKeys", "mismatchLabelKeys")+": [version]"), g.podSelector(), g.topologyKey())
	}
	return "{requiredDuringSchedulingIgnoredDuringExecution: [" + g.sometimes(4, term()) + term() + "]}"
}

func (g *generator) nodeTerm() string {
	return g.pick("{matchExpressions: [{key: gen, operator: Gt, values: ['1']}]}", "{matchExpressions: [{key: gen, operator: DoesNotExist}]}",
		"{matchExpressions: [{key: topology.kubernetes.io/zone, operator: NotIn, values: ["+g.zone()+"]}]}", "{}",
		"{matchFields: [{key: metadata.name, operator: "+g.pick("In", "NotIn")+", values: ["+g.node()+"]}]}")
}

func (g *generator) spread(key string) string {
	return fmt.Sprintf("{%s%s%s%smaxSkew: %d, whenUnsatisfiable: DoNotSchedule, topologyKey: %s, %s}",
		g.sometimes(4, "minDomains: 5"), g.sometimes(3, "nodeAffinityPolicy: Ignore"), g.sometimes(3, "nodeTaintsPolicy: Honor"),
		g.sometimes(4, "matchLabelKeys: [version]"), 1+g.IntN(2), key, g.pick(g.podSelector(), g.podSelector(), g.podSelector(), "labelSelector: {}"))
}

// probe returns a pod to ask about.
func (g *generator) probe(name string) string {
	g.add("v1", "Pod", "metadata: {name: %s, namespace: %s, labels: {%s}}\nspec: {affinity: {%s%s%s}, %s%s%s%s%s}",
		name, g.pick("default", "default", "default", "default", "team"), g.pick(g.labels(), "app: new"),
		g.sometimes(5, "nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: ["+g.sometimes(2, g.nodeTerm())+g.nodeTerm()+"]}}"),
		g.sometimes(6, "podAffinity: "+g.podTerms()), g.sometimes(6, "podAntiAffinity: "+g.podTerms()),
		g.sometimes(8, "nodeSelector: {topology.kubernetes.io/zone: "+g.zone()+"}"),
		g.sometimes(2, "tolerations: ["+g.pick("{operator: Exists}", "{key: dedicated, value: ml}", "{key: dedicated, operator: Exists, effect: NoSchedule}", "{key: node.kubernetes.io/unschedulable, operator: Exists}")+"]"),
		g.sometimes(4, "topologySpreadConstraints: ["+g.sometimes(3, g.spread("rack"))+g.spread(g.pick("topology.kubernetes.io/zone", "kubernetes.io/hostname"))+"]"),
		g.sometimes(2, g.volumes()), g.containers())
	return g.take()
}
