package placement_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	return string(data)
}

func (c *deviceCluster) expectCapacity(t *testing.T, manifest string, want uint32) {
	t.Helper()
	harness.EventuallyEqual(t, fmt.Sprint(want, " []"), func() (string, error) {
		reply, err := c.placement.Capacity(t.Context(), &pb.CapacityRequest{Manifest: manifest})
		if err != nil {
			return "", err
		}
		return fmt.Sprint(reply.GetGangs(), " ", reply.Clusters[0].NotEvaluated), nil
	})
}

// expectNodes waits until the pods of a Job are bound.
func (c *deviceCluster) expectNodes(t *testing.T, job string, want ...string) {
	t.Helper()
	harness.EventuallyEqual(t, want, func() (nodes []string, _ error) {
		for _, pod := range c.pods() {
			if pod.Labels["job-name"] == job {
				nodes = append(nodes, pod.Spec.NodeName)
			}
		}
		slices.Sort(nodes)
		return nodes, nil
	})
}

// wholeNodeGang has two nodes of four GPUs, and two pods that each claim four.
func (c *deviceCluster) wholeNodeGang(t *testing.T) {
	job := readText(t, "testdata/dra-gang-pinned-to-one-node/job.yaml")
	harness.Must(t, c.Sandbox.Apply(t.Context(), readText(t, "testdata/dra-gang-pinned-to-one-node/cluster.yaml")))
	c.expectCapacity(t, job, 1)
	harness.Must(t, c.Sandbox.Apply(t.Context(), job))
	c.expectNodes(t, "j", "c01-a0", "c01-a1")
	c.expectCapacity(t, strings.Replace(job, "name: j,", "name: second,", 1), 0)
}

// nvlinkGang has a rack of eight nodes, which would hold the example's Job. Only the clique that spans
// two racks is large enough.
func (c *deviceCluster) nvlinkGang(t *testing.T) {
	g, inClique := c.generator, []string{}
	for class, driver := range map[string]string{"gpu.nvidia.com": "gpu.nvidia.com", workload.IMEXChannelClass: "compute-domain.nvidia.com"} {
		g.add(resourceAPI, "DeviceClass", "metadata: {name: %s}\nspec: {selectors: [{cel: {expression: \"device.driver == '%s'\"}}]}", class, driver)
	}
	for i := range 12 {
		node := sandbox.Node(fmt.Sprintf("nvl-%02d", i), "nvl", fmt.Sprint("nvl-", i/8))
		node.Labels["nvidia.com/gpu.clique"] = fmt.Sprint("fabric.", min(i/4, 1))
		harness.Must(t, c.Sandbox.CreateNodes(t.Context(), node))
		if i >= 4 {
			inClique = append(inClique, node.Name)
		}
		const slice = "metadata: {name: %s-%s}\nspec: {driver: %[2]s.nvidia.com, nodeName: %[1]s, pool: {name: %[1]s, generation: 1, resourceSliceCount: 1}, devices: [%[3]s]}"
		gpus := ""
		for j := range 4 {
			gpus += fmt.Sprintf("{name: gpu-%d, capacity: {memory: {value: 186Gi}}}, ", j)
		}
		g.add(resourceAPI, "ResourceSlice", slice, node.Name, "gpu", gpus)
		g.add(resourceAPI, "ResourceSlice", slice, node.Name, "compute-domain", "{name: channel-0}")
	}
	harness.Must(t, c.Sandbox.Apply(t.Context(), g.take()))

	// Neither template exists yet, so the reservation has only its manifest to go by.
	example := readText(t, "../../deploy/examples/job-devices.yaml")
	small := strings.NewReplacer("completions: 8", "completions: 1", "cpu: 64", "cpu: 1").Replace(example)
	c.expectCapacity(t, example, 1)
	c.expectCapacity(t, small, 12)
	_, err := c.gangs.Reserve(t.Context(), &pb.ReserveRequest{Name: "pretrain", Holder: "test", Manifest: example, Ttl: durationpb.New(time.Hour)})
	harness.Must(t, err)
	c.expectCapacity(t, small, 4)
	_, err = c.gangs.Release(t.Context(), &pb.ReleaseRequest{Name: "pretrain", Holder: "test"})
	harness.Must(t, err)

	// The Job waits for the template that NVIDIA's controller would make of the ComputeDomain.
	documents := strings.Split(example, "\n---\n")
	harness.Must(t, c.Sandbox.Apply(t.Context(), documents[0]+"\n---\n"+documents[2]))
	c.expectGang(t, "pretrain", "ResourceClaimTemplate default/pretrain-channel does not exist")
	g.add(resourceAPI, "ResourceClaimTemplate", "metadata: {name: pretrain-channel}\nspec: {spec: {devices: {requests: [{name: channel, exactly: {deviceClassName: %s}}]}}}", workload.IMEXChannelClass)
	harness.Must(t, c.Sandbox.Apply(t.Context(), g.take()))
	c.expectNodes(t, "pretrain", inClique...)
}

func (c *deviceCluster) expectGang(t *testing.T, name, text string) {
	t.Helper()
	harness.Eventually(t, func() error {
		reply, err := c.gangs.ListGangs(t.Context(), &pb.ListGangsRequest{})
		if err == nil && !slices.ContainsFunc(reply.Gangs, func(g *pb.Gang) bool { return g.Name == name && strings.Contains(g.Message, text) }) {
			err = fmt.Errorf("gang %s does not say %q: %v", name, text, reply.Gangs)
		}
		return err
	})
}

// withoutRights takes the watcher's rights to devices away, and gives them back.
func (c *deviceCluster) withoutRights(t *testing.T) {
	grant := func(groups ...string) {
		rule := sandbox.Rule(sandbox.Read, "*")
		rule.APIGroups = groups
		_, err := c.Sandbox.Grant(t.Context(), harness.WatcherUser, rule)
		harness.Must(t, err)
	}
	grant("", "apps", "batch", "policy", "storage.k8s.io", "scheduling.k8s.io", "topology.volcano.sh")
	c.Watcher.Restart()
	c.WaitReady()

	g := c.generator
	const gated = "schedulingGates: [{name: isoline.dev/placement}], nodeSelector: {kubernetes.io/hostname: nvl-00}, "
	g.addPod("name: plain, labels: {job-name: plain}", gated, nil, 0)
	g.addPod("name: claiming, labels: {job-name: claiming}", gated, []string{"{name: gpus, resourceClaimTemplateName: four-gpus}"}, 0)
	harness.Must(t, c.Sandbox.Apply(t.Context(), g.take()))
	c.expectNodes(t, "plain", "nvl-00")
	c.expectGang(t, "claiming", `cannot check the resource claim "gpus"`)

	grant("*")
	c.expectNodes(t, "claiming", "nvl-00")
}
