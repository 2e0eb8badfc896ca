package placement_test

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	resourceAPI = "resource.k8s.io/v1"
	deviceNodes = 20
	pcieRoot    = "resource.kubernetes.io/pcieRoot"
	extendedGPU = "example.com/gpu"
)

// deviceGenerator writes a random cluster with devices, and pods that claim them. Devices of a
// kind, such as gpu, have the driver gpu.example.com and the class gpu.
type deviceGenerator struct {
	*generator
	claims int
}

func (g *deviceGenerator) addSlice(kind, pool, name, reach string, generation, count int, counters string, devices []string) {
	content := counters
	if len(devices) > 0 {
		content += "devices: [" + strings.Join(devices, ", ") + "]"
	}
	g.add(resourceAPI, "ResourceSlice", "metadata: {name: %s-%s%s}\nspec: {driver: %[2]s.example.com, %[4]s, pool: {name: %[1]s, generation: %[5]d, resourceSliceCount: %[6]d}, %[7]s}",
		pool, kind, name, reach, generation, count, content)
}

// addAllocated gives a device to something other than a pod, so that the claim controller leaves it alone.
func (g *deviceGenerator) addAllocated(kind, pool, device, node, more string) {
	g.claims++
	selector := ""
	if node != "" {
		selector = fmt.Sprintf("nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [%s]}]}]}, ", node)
	}
	g.add(resourceAPI, "ResourceClaim", `metadata: {name: used-%d}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: %s}}]}}
status:
  reservedFor: [{apiGroup: example.com, resource: tenants, name: t, uid: t}]
  allocation: {%sdevices: {results: [{request: r, driver: %[2]s.example.com, pool: %[4]s, device: %[5]s, %[6]s}]}}`, g.claims, kind, selector, pool, device, more)
}

func (g *deviceGenerator) cluster() string {
	g.add("v1", "Namespace", `metadata: {name: default, labels: {resource.kubernetes.io/admin-access: "true"}}`)
	for _, kind := range []string{"gpu", "nic", "mig", "net", "link"} {
		extended := ""
		if kind == "gpu" {
			extended = ", extendedResourceName: " + extendedGPU
		}
		g.add(resourceAPI, "DeviceClass", "metadata: {name: %s}\nspec: {selectors: [{cel: {expression: \"device.driver == '%[1]s.example.com' && !('spare' in device.attributes['%[1]s.example.com'])\"}}]%s}", kind, extended)
	}
	for i := range deviceNodes {
		g.addDeviceNode(fmt.Sprint("n", i), i)
	}
	for rack, size := range []int{6, 1} {
		var links []string
		for i := range size {
			links = append(links, fmt.Sprintf("{name: link-%d}", i))
		}
		reach := fmt.Sprintf("nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [r%d]}]}]}", rack)
		g.addSlice("link", fmt.Sprint("r", rack), "", reach, 1, 1, "", links)
		g.addAllocated("link", fmt.Sprint("r", rack), "link-0", "", "")
	}
	ruleAPI, selectors := resourceAPI, []string{"driver: gpu.example.com, pool: n3", "pool: n6, device: gpu-1"}
	if !*newKubernetes { // only 1.34 has rules that select by class or CEL
		ruleAPI = "resource.k8s.io/v1alpha3"
		selectors = append(selectors, `deviceClassName: nic, pool: n7, selectors: [{cel: {expression: "device.attributes['nic.example.com'].rdma"}}]`)
	}
	for i, selector := range selectors {
		g.add(ruleAPI, "DeviceTaintRule", "metadata: {name: rule-%d}\nspec: {deviceSelector: {%s}, taint: {key: broken, effect: NoSchedule}}", i, selector)
	}
	return g.take()
}

func (g *deviceGenerator) addDeviceNode(node string, index int) {
	plugin := ""
	if index%10 == 9 {
		plugin = ", " + extendedGPU + ": 2"
	}
	g.add("v1", "Node", `metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s, rack: r%d}}
status: {capacity: {cpu: 64, pods: 110%s}, allocatable: {cpu: 64, pods: 110%[3]s}, conditions: [{type: Ready, status: "True"}]}`, node, index%3, plugin)

	reach := "nodeName: " + node
	root := func() string { return fmt.Sprintf("%s: {string: %s-%d}", pcieRoot, node, g.IntN(3)) }
	var gpus, nics []string
	for i := range 2 + g.IntN(7) {
		gpus = append(gpus, fmt.Sprintf("{name: gpu-%d, %sattributes: {uuid: {string: %s-%[1]d}, model: {string: %[4]s}, cuda: {version: %[5]s}, %[6]s}, capacity: {memory: {value: %[7]s}}}",
			i, g.sometimes(9, "taints: [{key: broken, effect: NoSchedule}]"), node, g.pick("a", "a", "b"), g.pick("8.0.0", "9.0.0"), root(), g.pick("40Gi", "80Gi")))
		if g.IntN(6) == 0 {
			g.addAllocated("gpu", node, fmt.Sprint("gpu-", i), node, "")
		}
	}
	switch g.IntN(5) {
	case 0: // an earlier generation, which had more
		g.addSlice("gpu", node, "-old", reach, 1, 1, "", append(gpus[:len(gpus):len(gpus)], "{name: gone, attributes: {model: {string: a}}}"))
		g.addSlice("gpu", node, "", reach, 2, 1, "", gpus)
	case 1:
		// With shared capacity on, the scheduler of 1.34.3 panics if a request takes more devices than one of its slices lists.
		for name, part := range map[string][]string{"-first": gpus[:1:1], "-rest": gpus[1:]} {
			for i := range 8 {
				part = append(part, fmt.Sprintf("{name: spare%s-%d, attributes: {spare: {bool: true}}}", name, i))
			}
			g.addSlice("gpu", node, name, reach, 1, 2, "", part)
		}
	default:
		g.addSlice("gpu", node, "", reach, 1, 1, "", gpus)
	}
	for i := range g.IntN(4) {
		nics = append(nics, fmt.Sprintf("{name: nic-%d, attributes: {rdma: {bool: %s}, %s}}", i, g.pick("true", "true", "false"), g.pick(root(), root(), root(), "")))
	}
	g.addSlice("nic", node, "", reach, 1, 1, "", nics)
	if index%2 == 0 {
		g.addMIG(node)
	}
	if index%3 != 1 {
		g.addSlice("net", node, "", reach, 1, 1, "", []string{
			"{name: net-0, allowMultipleAllocations: true, capacity: {bandwidth: {value: 100G, requestPolicy: {default: 10G, validRange: {min: 10G, step: 10G}}}}}",
		})
		if g.IntN(2) == 0 {
			share := fmt.Sprintf("shareID: 00000000-0000-0000-0000-%012d, consumedCapacity: {bandwidth: %s}", index, g.pick("30G", "60G", "80G"))
			g.addAllocated("net", node, "net-0", node, share)
		}
	}
}

// addMIG adds a GPU of four memory slices. Kubernetes 1.34 has its counters in the same ResourceSlice, and later releases in another.
func (g *deviceGenerator) addMIG(node string) {
	memory := func(first, n int) string {
		var counters []string
		for i := range n {
			counters = append(counters, fmt.Sprintf("slice-%d: {value: '1'}", first+i))
		}
		return "counters: {" + strings.Join(counters, ", ") + "}"
	}
	var partitions []string
	for _, size := range []int{4, 2, 1} {
		for first := 0; first < 4; first += size {
			partitions = append(partitions, fmt.Sprintf("{name: %dg-%d, attributes: {size: {int: %[1]d}}, consumesCounters: [{counterSet: gpu, %[3]s}]}", size, first, memory(first, size)))
		}
	}
	if counters := "sharedCounters: [{name: gpu, " + memory(0, 4) + "}], "; *newKubernetes {
		g.addSlice("mig", node, "-counters", "nodeName: "+node, 1, 2, counters, nil)
		g.addSlice("mig", node, "", "nodeName: "+node, 1, 2, "", partitions)
	} else {
		g.addSlice("mig", node, "", "nodeName: "+node, 1, 1, counters, partitions)
	}
	for _, used := range strings.Fields(g.pick("", "", "1g-0", "1g-0 1g-2", "2g-2")) {
		g.addAllocated("mig", node, used, node, "")
	}
}

// deviceFeatures returns what a claim can ask for.
func deviceFeatures() []string {
	features := strings.Fields("count selector alignment all prioritized toleration admin partition capacity network")
	if *newKubernetes { // the scheduler of 1.34.3 accepts distinctAttribute, and does not enforce it
		features = append(features, "distinct")
	}
	return features
}

// claimSpec returns the field spec.devices of a claim, and the features that it uses.
func (g *deviceGenerator) claimSpec(features ...string) (string, sets.Set[string]) {
	selector := func(expression string) string { return fmt.Sprintf("selectors: [{cel: {expression: %q}}]", expression) }
	gpuSelector := func() string {
		return selector(g.pick("device.attributes['gpu.example.com'].model == 'a'", "device.attributes['gpu.example.com'].model == 'b'",
			"device.attributes['gpu.example.com'].cuda.isGreaterThan(semver('8.5.0'))", "device.capacity['gpu.example.com'].memory.compareTo(quantity('80Gi')) >= 0"))
	}
	var requests, constraints []string
	exactly := func(class, format string, args ...any) string {
		name := fmt.Sprint(class, len(requests))
		requests = append(requests, fmt.Sprintf("{name: %s, exactly: {deviceClassName: %s, %s}}", name, class, fmt.Sprintf(format, args...)))
		return name
	}
	used := sets.New[string]()
	for range 1 + g.IntN(5)/3 {
		feature := g.pick(features...)
		switch used.Insert(feature); feature {
		case "count":
			exactly("gpu", "count: %s", g.pick("1", "1", "2", "4"))
		case "selector":
			exactly("gpu", "count: %s, %s", g.pick("1", "1", "2"), gpuSelector())
		case "alignment":
			gpu, nic := exactly("gpu", "count: %s", g.pick("1", "1", "2")), exactly("nic", "%s", selector("device.attributes['nic.example.com'].rdma"))
			constraints = append(constraints, fmt.Sprintf("{requests: [%s, %s], matchAttribute: %s}", gpu, nic, pcieRoot))
		case "distinct":
			constraints = append(constraints, fmt.Sprintf("{requests: [%s], distinctAttribute: %s}", exactly("gpu", "count: %s", g.pick("2", "2", "3")), pcieRoot))
		case "all":
			exactly("gpu", "allocationMode: All, %s", gpuSelector())
		case "prioritized":
			requests = append(requests, fmt.Sprintf("{name: list%d, firstAvailable: [{name: best, deviceClassName: gpu, count: 2, %s}, {name: next, deviceClassName: %s}]}",
				len(requests), gpuSelector(), g.pick("nic", "mig")))
		case "toleration":
			exactly("gpu", "count: %s, tolerations: [{key: broken, operator: Exists}]", g.pick("1", "3"))
		case "admin":
			exactly("nic", "count: 2, adminAccess: true")
		case "partition":
			exactly("mig", "%s", selector("device.attributes['mig.example.com'].size == "+g.pick("1", "1", "2", "4")))
		case "capacity":
			exactly("net", "%s", g.pick("", "capacity: {requests: {bandwidth: 25G}}", "capacity: {requests: {bandwidth: 45G}}"))
		case "network":
			exactly("link", "count: 1")
		case "error":
			exactly("gpu", "%s", selector("device.attributes['gpu.example.com'].index == 0"))
		case "no class":
			exactly("fpga", "count: 1")
		}
	}
	return fmt.Sprintf("{requests: [%s], constraints: [%s]}", strings.Join(requests, ", "), strings.Join(constraints, ", ")), used
}

// addTemplate returns the field of a pod that uses it.
func (g *deviceGenerator) addTemplate(name string, features ...string) (string, sets.Set[string]) {
	spec, used := g.claimSpec(features...)
	g.add(resourceAPI, "ResourceClaimTemplate", "metadata: {name: %s}\nspec: {spec: {devices: %s}}", name, spec)
	return fmt.Sprintf("{name: own, resourceClaimTemplateName: %s}", name), used
}

func (g *deviceGenerator) addPod(meta, more string, claims []string, gpus int) {
	limits := ""
	if gpus > 0 {
		limits = fmt.Sprintf("%s: %d", extendedGPU, gpus)
	}
	g.add("v1", "Pod", "metadata: {%s}\nspec: {%sresourceClaims: [%s], containers: [{name: c, image: i, resources: {limits: {%s}}}]}", meta, more, strings.Join(claims, ", "), limits)
}

// probe returns a pod with its template, if it has one.
func (g *deviceGenerator) probe(name string) string {
	var claims []string
	gpus := 0
	if g.IntN(8) == 0 {
		gpus = 1 + g.IntN(5)
	}
	if gpus == 0 || g.IntN(2) == 0 {
		features := deviceFeatures()
		if g.IntN(20) == 0 {
			features = []string{"error", "error", "no class"}
		}
		own, _ := g.addTemplate(name, features...)
		claims = append(claims, own)
	}
	if g.IntN(12) == 0 {
		claims = append(claims, fmt.Sprintf("{name: named, resourceClaimName: used-%d}", 1+g.IntN(g.claims+2)))
	}
	g.addPod("name: "+name, g.sometimes(4, "nodeSelector: {rack: r"+g.pick("0", "1", "2")+"}"), claims, gpus)
	return g.take()
}

// gang returns the gated pods of one or two roles with their claims, and the features that they use.
func (g *deviceGenerator) gang(name string) (manifest string, size int, used sets.Set[string]) {
	used = sets.New[string]()
	var shared []string
	if g.IntN(6) == 0 {
		spec, _ := g.claimSpec("count", "network")
		g.add(resourceAPI, "ResourceClaim", "metadata: {name: %s}\nspec: {devices: %s}", name, spec)
		shared = []string{"{name: shared, resourceClaimName: " + name + "}"}
		used.Insert("shared claim")
	}
	roles := []int{1 + g.IntN(2), g.IntN(3)}
	size = roles[0] + roles[1]
	for role, pods := range roles {
		if pods == 0 {
			continue
		}
		claims, gpus := shared, 0
		// The scheduler of 1.37.2 fails to bind a pod that has a claim, where a device plugin serves its extended resource.
		if g.IntN(7) == 0 && (shared == nil || !*newKubernetes) {
			gpus = 1 + g.IntN(2)
			used.Insert("extended resource")
		} else {
			own, features := g.addTemplate(fmt.Sprint(name, "-", role), deviceFeatures()...)
			claims, used = append(claims[:len(claims):len(claims)], own), used.Union(features)
		}
		for i := range pods {
			meta := fmt.Sprintf("name: %s-%d-%d, labels: {isoline.dev/gang: %[1]s}, annotations: {isoline.dev/gang-size: '%[4]d'}", name, role, i, size)
			g.addPod(meta, "schedulingGates: [{name: isoline.dev/placement}], ", claims, gpus)
		}
	}
	return g.take(), size, used
}
