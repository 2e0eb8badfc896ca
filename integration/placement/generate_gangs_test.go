package placement_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

// feature is something that a random gang may use.
type feature string

const (
	severalRoles        feature = "several roles"
	requiredLevel       feature = "a required level"
	spreadHonor         feature = "spread with nodeAffinityPolicy Honor"
	spreadIgnore        feature = "spread with nodeAffinityPolicy Ignore"
	minDomains          feature = "minDomains"
	twoSpreads          feature = "two spread constraints"
	affinityWithin      feature = "affinity within a role"
	affinityBetween     feature = "affinity between roles"
	antiAffinityWithin  feature = "anti-affinity within a role"
	antiAffinityBetween feature = "anti-affinity between roles"
	localVolumes        feature = "bound local volumes"
	zonalVolumes        feature = "bound zonal volumes"
	sharedVolume        feature = "a shared volume"
	staticVolumes       feature = "claims that wait for a static volume"
	hostPorts           feature = "host ports"
)

var features = []feature{
	severalRoles, requiredLevel, spreadHonor, spreadIgnore, minDomains, twoSpreads, affinityWithin, affinityBetween,
	antiAffinityWithin, antiAffinityBetween, localVolumes, zonalVolumes, sharedVolume, staticVolumes, hostPorts,
}

// randomGang is the gated pods of one gang.
type randomGang struct {
	name string
	pods []*corev1.Pod
	uses sets.Set[feature]
	// level is the node label that all its nodes must share, or "".
	level string
}

// gangGenerator makes a random cluster, and gangs that compete for it.
type gangGenerator struct {
	*generator
	t     *testing.T
	nodes []*corev1.Node
	// running is pods that are bound before any gang is placed.
	running []*corev1.Pod
	// volumes and claims are manifests. Each claim names its volume, or waits for a consumer.
	volumes, claims []string
}

// newGangGenerator makes 36 nodes. Each zone has a rack of every block, and each power
// feed has nodes of every rack.
func newGangGenerator(t *testing.T, random *generator) *gangGenerator {
	g := &gangGenerator{generator: random, t: t, nodes: sandbox.Fleet{Blocks: 3, RacksPerBlock: 3, NodesPerRack: 4}.Nodes()}
	for i, node := range g.nodes {
		node.Labels[corev1.LabelTopologyZone], node.Labels["feed"] = string(rune('a'+i/4%3)), fmt.Sprint("f", i%2)
		for j := range g.IntN(4) {
			g.addVolume(fmt.Sprint(node.Name, "-", j), "local", "ReadWriteOnce", g.pick("10Gi", "50Gi"), corev1.LabelHostname, node.Name)
		}
	}
	g.addBoundClaim("shared", "ReadWriteMany", corev1.LabelOSStable, "linux")
	return g
}

func (g *gangGenerator) nodeName() string { return g.nodes[g.IntN(len(g.nodes))].Name }

func (g *gangGenerator) addVolume(name, class, mode, size, key, value string) {
	g.add("v1", "PersistentVolume", `metadata: {name: %s}
spec: {storageClassName: %q, accessModes: [%s], capacity: {storage: %s}, csi: {driver: disk.example, volumeHandle: %[1]s},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %[5]s, operator: In, values: [%s]}]}]}}}`, name, class, mode, size, key, value)
	g.volumes = append(g.volumes, g.take())
}

func (g *gangGenerator) addClaim(name, mode, size, source string) {
	g.add("v1", "PersistentVolumeClaim", "metadata: {name: %s}\nspec: {%s, accessModes: [%s], resources: {requests: {storage: %s}}}", name, source, mode, size)
	g.claims = append(g.claims, g.take())
}

func (g *gangGenerator) addBoundClaim(name, mode, key, value string) {
	g.addVolume(name, "", mode, "1Gi", key, value)
	g.addClaim(name, mode, "1Gi", "volumeName: "+name)
}

// gang makes a gang of up to three roles. Its rules select pods by the label "app", which
// some running pods have too.
func (g *gangGenerator) gang(name string) *randomGang {
	gang := &randomGang{name: name, uses: sets.New[feature]()}
	if g.IntN(3) == 0 {
		gang.level = g.pick(sandbox.RackLabel, sandbox.BlockLabel, corev1.LabelTopologyZone)
		gang.uses.Insert(requiredLevel)
	}
	roles := 1 + g.IntN(3)
	if roles > 1 {
		gang.uses.Insert(severalRoles)
	}
	for role := range roles {
		g.addRole(gang, role, roles)
	}
	for _, pod := range gang.pods {
		pod.Annotations["isoline.dev/gang-size"] = fmt.Sprint(len(gang.pods))
		if gang.level != "" {
			pod.Annotations["isoline.dev/required-level"] = gang.level
		}
	}
	if g.IntN(5) == 0 {
		pod := sandbox.Pod(name+"-running", g.nodeName(), 0)
		pod.Labels = map[string]string{"app": name, "role": "r0"}
		g.running = append(g.running, pod)
	}
	return gang
}

func (g *gangGenerator) addRole(gang *randomGang, role, roles int) {
	// maybe returns a field and a comma one time in n, and then counts the gang as using f.
	maybe := func(n int, f feature, field string) string {
		text := g.sometimes(n, field)
		if text != "" {
			gang.uses.Insert(f)
		}
		return text
	}
	selector := func(role int) string {
		return fmt.Sprintf("labelSelector: {matchLabels: {app: %s, role: r%d}}", gang.name, role)
	}
	term := func(role int, keys ...string) string {
		return fmt.Sprintf("{%s, topologyKey: %s}", selector(role), g.pick(keys...))
	}
	const host, rack, zone = corev1.LabelHostname, sandbox.RackLabel, corev1.LabelTopologyZone

	affinity := maybe(10, affinityWithin, term(role, host, rack, zone))
	antiAffinity := maybe(6, antiAffinityWithin, term(role, host, host, rack))
	if role > 0 && affinity == "" { // No pod could match terms for two roles.
		affinity = maybe(4, affinityBetween, term(g.IntN(role), host, rack, zone))
	}
	if roles > 1 {
		antiAffinity += maybe(7, antiAffinityBetween, term((role+1+g.IntN(roles-1))%roles, host, host, rack))
	}

	var spread string
	keys := []string{zone, rack, host, "feed"}
	for i, key := range g.Perm(len(keys))[:[]int{0, 0, 0, 0, 0, 1, 1, 2}[g.IntN(8)]] {
		if i == 1 {
			gang.uses.Insert(twoSpreads)
		}
		policy := g.pick("Honor", "Ignore")
		gang.uses.Insert(map[string]feature{"Honor": spreadHonor, "Ignore": spreadIgnore}[policy])
		spread += fmt.Sprintf("{%smaxSkew: %s, whenUnsatisfiable: DoNotSchedule, nodeAffinityPolicy: %s, topologyKey: %s, %s}, ",
			maybe(3, minDomains, "minDomains: "+g.pick("2", "2", "3", "4")), g.pick("1", "1", "2"), policy, keys[key],
			g.pick(selector(role), selector(role), "labelSelector: {matchLabels: {app: "+gang.name+"}}"))
	}

	spec := fmt.Sprintf(`schedulingGates: [{name: isoline.dev/placement}], topologySpreadConstraints: [%s], %s
  affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [%s]}, podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [%s]}},
  containers: [{name: main, image: main, %sresources: {limits: {cpu: %s, nvidia.com/gpu: %s}}}]`,
		spread, g.sometimes(8, "nodeSelector: {feed: "+g.pick("f0", "f1")+"}"), affinity, antiAffinity,
		maybe(8, hostPorts, "ports: [{containerPort: 80, hostPort: "+g.pick("8000", "8001", "8002", "8003")+"}]"),
		g.pick("1", "4", "8", "20"), g.pick("0", "0", "0", "0", "1", "2"))

	size := 1 + g.IntN(3)
	if spread != "" { // Spread matters most where there are more pods than domains.
		size += g.IntN(5)
	}
	storage, volumeZone := g.IntN(14), g.zone()
	for i := range size {
		name := fmt.Sprintf("%s-r%d-%d", gang.name, role, i)
		claim := name
		switch storage {
		case 0:
			gang.uses.Insert(localVolumes)
			g.addBoundClaim(claim, "ReadWriteOnce", host, g.nodeName())
		case 1:
			gang.uses.Insert(zonalVolumes)
			g.addBoundClaim(claim, "ReadWriteOnce", zone, g.pick(volumeZone, volumeZone, g.zone()))
		case 2:
			gang.uses.Insert(staticVolumes)
			g.addClaim(claim, "ReadWriteOnce", g.pick("5Gi", "5Gi", "20Gi"), "storageClassName: local")
		case 3, 4:
			gang.uses.Insert(sharedVolume)
			claim = "shared"
		default:
			claim = ""
		}
		var volumes string
		if claim != "" {
			volumes = "{name: data, persistentVolumeClaim: {claimName: " + claim + "}}"
		}
		pod := &corev1.Pod{}
		harness.Must(g.t, yaml.UnmarshalStrict(fmt.Appendf(nil, `
metadata: {name: %s, namespace: default, labels: {app: %s, role: r%d}, annotations: {isoline.dev/gang: %[2]s, isoline.dev/role: r%[3]d}}
spec: {volumes: [%s], %s}`, name, gang.name, role, volumes, spec), pod))
		gang.pods = append(gang.pods, pod)
	}
}

// storage returns the manifest of every volume and claim so far.
func (g *gangGenerator) storage() string {
	return localClass + strings.Join(g.volumes, "") + strings.Join(g.claims, "")
}
