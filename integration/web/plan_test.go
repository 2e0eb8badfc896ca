package web

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

// foreignJob returns the pods of a Job that another scheduler has placed, each with a whole node.
func foreignJob(name string, nodes ...string) (pods []*corev1.Pod) {
	for i, node := range nodes {
		pod := sandbox.Pod(fmt.Sprintf("%s-%d", name, i), node, 8)
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: name, UID: "uid-of-a-job", Controller: new(true)}}
		pod.Spec.SchedulerName = "other-scheduler"
		pods = append(pods, pod)
	}
	return pods
}

// The steps share two racks of three nodes with a job across both, and an NVLink rack of two.
func TestDevicesWorkloadsAndPlans(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	sb, nvlink := harness.NewSandbox(t, sandbox.Options{}), sandbox.NVLinkRack{Block: 2, Rack: 1, Nodes: 2}
	harness.Must(t, sb.CreateNodes(ctx, sandbox.Fleet{Blocks: 1, RacksPerBlock: 2, NodesPerRack: 3}.Nodes()...))
	harness.Must(t, sb.CreateNVLinkRacks(ctx, nvlink))
	harness.Must(t, sb.CreatePods(ctx, foreignJob("spread", "b1-r1-n1", "b1-r2-n1")...))
	harness.Must(t, sb.Apply(ctx, "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}"))
	stack := harness.NewStack(t, sb, harness.StackOptions{})
	p := newTab(t, "http://"+stack.Topology.HTTP)

	p.run("a node shows its devices, their users and its clique", func(t *testing.T, p tab) {
		p.load("#open=node/" + stack.Cluster + "/b2-r1-n1")
		p.sees("#panel", "4 of 4", "DEVICES OF GPU.NVIDIA.COM gpu-0 NVIDIA GB200 · 186Gi free", "channel-0 free")
		claims := sb.Client.ResourceV1().ResourceClaims("default")
		claim, err := claims.Create(ctx, &resourcev1.ResourceClaim{
			ObjectMeta: metav1.ObjectMeta{Name: "one-gpu"},
			Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
				{Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "gpu.nvidia.com"}},
			}}},
		}, metav1.CreateOptions{})
		harness.Must(t, err)
		claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: "notebook", UID: "uid-of-a-pod"}}
		claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{
			{Request: "gpu", Driver: "gpu.nvidia.com", Pool: "b2-r1-n1", Device: "gpu-2"},
		}}}
		_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
		harness.Must(t, err)
		p.sees("#panel", "3 of 4", "gpu-2 NVIDIA GB200 · 186Gi used by default/notebook allocated")
		p.sees(".history", "resourceclaim/default/one-gpu", "gpu.nvidia.com/b2-r1-n1/gpu-2")
		p.click(".device summary", "gpu-2")
		p.sees("#panel", "claim default/one-gpu", "architecture Blackwell")

		p.click("#panel a.row", nvlink.Clique())
		p.sees("#panel", "rack-2-1", "nvidia.com/gpu.clique", "7 of 8", "b2-r1-n2 4 of 4 GPUs free")
		p.load("")
		p.draws(6, "free") // each node has one tile, though two are in a clique as well
	})

	p.run("it colours by workload, for any scheduler", func(_ *testing.T, p tab) {
		p.load("")
		p.click("#modes a", "Workloads")
		p.draws(2, "gang-0")
		p.sees("#legend", "A spread")
		p.click("#panel a.row", "default/spread")
		p.load(p.link())
		p.sees("#panel", "Job · 2 pods · 16 GPUs", "other-scheduler", "tier-0 in 2 domains could fit in 1", "b1-r2-n1")
		p.draws(2, "accent")
	})

	p.run("it previews the drain of a domain", func(_ *testing.T, p tab) {
		p.load("#open=domain/" + stack.Cluster + "/block-1/rack-1-1")
		p.click("#panel a.button", "Preview a drain")
		p.sees("#panel", "Drain rack-1-1 preview", "It can be done", "default/spread", "runs again", "default/spread-0 b1-r1-n1 → b1-r2-")
		p.draws(2, "off")
		p.draws(1, "bad")
		p.click(".crumbs a", "Back")
		p.click(".crumbs a", "block-1")
		p.sees("#panel h2", "block-1")
		p.click("#panel a.button", "Preview a drain")
		p.sees("#panel", "Drain block-1", "It cannot be done", "waits")
	})

	p.run("it draws the plans that free capacity", func(t *testing.T, p tab) {
		p.load("#panel=place")
		p.paste("#manifest", strings.Replace(job(3), "spec: {containers", "spec: {priorityClassName: urgent, containers", 1))
		p.click("#ask", "Find a place")
		p.sees("#panel", "It does not fit")
		for _, plan := range []string{"Preview moving others", "Preview preemption"} {
			p.click("#panel a.button", plan)
			p.load(p.link())
			p.sees("#panel", "It can be done", "It evicts 2 pods with 16 GPUs", "default/spread", "WHERE ITS PODS GO")
			p.draws(3, "accent")
			p.click("#panel a.row", "train-0")
			p.sees("#panel", "READINESS RULES")
			resume := p.stall("Plan*") // the plan is kept, not made again
			p.back()
			p.sees("#panel", "It can be done")
			resume()
			p.click(".crumbs a", "Back")
		}
		if writes := stack.Writes(); len(writes) > 0 {
			t.Errorf("wrote %v", writes)
		}
	})

	p.run("a waiting gang shows when it should start", func(t *testing.T, p tab) {
		// Only this pod's node is in the way of a gang that needs both nodes of the NVLink rack.
		limited, ends := sandbox.Pod("limited", "b2-r1-n2", 0), time.Now().Add(time.Hour).Truncate(time.Second)
		limited.Spec.ActiveDeadlineSeconds = new(int64(3600))
		limited.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
		waiting := gang("next", 2)
		for _, pod := range waiting {
			pod.Spec.Containers, pod.Spec.NodeSelector = limited.Spec.Containers, map[string]string{sandbox.RackLabel: "rack-2-1"}
		}
		harness.Must(t, sb.CreatePods(ctx, append(waiting, limited)...))
		started := fmt.Appendf(nil, `{"status": {"phase": "Running", "startTime": %q}}`, ends.Add(-time.Hour).UTC().Format(time.RFC3339))
		_, err := sb.Client.CoreV1().Pods("default").Patch(ctx, limited.Name, types.MergePatchType, started, metav1.PatchOptions{}, "status")
		harness.Must(t, err)

		p.load("#open=gang/" + stack.Cluster + "/default/next")
		p.sees("#panel", "number 1 in the queue", "should start by "+ends.Format("Jan 2, 15:04:05")) // the browser has this process's time zone
	})

	p.run("a node shows its volumes", func(t *testing.T, p tab) {
		p.load("#open=node/" + stack.Cluster + "/b1-r1-n3")
		p.sees("#panel", "VOLUMES No persistent volume")
		harness.Must(t, sb.Apply(ctx, attachedVolume))
		volumes := sb.Client.CoreV1().PersistentVolumes()
		_, err := volumes.Patch(ctx, "disk", types.MergePatchType, []byte(`{"status": {"phase": "Bound"}}`), metav1.PatchOptions{}, "status")
		harness.Must(t, err)
		p.sees("#panel", "VOLUMES disk 500 GiB · fast · default/data attached in use")
	})

	p.run("a list of over 200 rows shows the rest when asked", func(t *testing.T, p tab) {
		var pods []*corev1.Pod
		for i := range 205 {
			pods = append(pods, sandbox.Pod(fmt.Sprintf("many-%03d", i), "b1-r2-n3", 0))
		}
		harness.Must(t, sb.CreatePods(ctx, pods...))
		const rows = `() => String(document.querySelector("#panel").innerText.match(/^default\/many-/gm)?.length)`
		p.load("#open=node/" + stack.Cluster + "/b1-r2-n3")
		p.sees("#panel .rest", "200 of 205 shown")
		p.await("200", rows)
		p.click("#panel button", "Show 5 more")
		p.await("205", rows)
		p.counts(0, "#panel .rest")
	})
}

// attachedVolume is a network disk that a pod on b1-r1-n3 uses.
const attachedVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  capacity: {storage: 500Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: fast
  csi: {driver: disks.example.com, volumeHandle: disk}
  claimRef: {namespace: default, name: data}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: disk}
spec: {attacher: disks.example.com, nodeName: b1-r1-n3, source: {persistentVolumeName: disk}}
---
apiVersion: v1
kind: Pod
metadata: {name: reader}
spec:
  nodeName: b1-r1-n3
  containers: [{name: c, image: i}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
`
