package query

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

func nodeYAML(name, ready, spec string) string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: Node, metadata: {name: %[1]s, labels: {kubernetes.io/hostname: host-%[1]s, zone: z}}, spec: {%[3]s},
 status: {allocatable: {nvidia.com/gpu: "8"}, conditions: [{type: Ready, status: %[2]q}]}}
`, name, ready, spec)
}

func podYAML(name, node, phase, volume string) string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: ns}, spec: {nodeName: %s, volumes: [%[4]s],
 containers: [{name: c, resources: {requests: {nvidia.com/gpu: "3", cpu: 500m, memory: 1Ki}}}]}, status: {phase: %[3]s}}
`, name, node, phase, volume)
}

func volumeYAML(name, phase, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {%s}, status: {phase: %s}}\n", name, spec, phase)
}

func TestGetNodeListsItsPodsAndVolumes(t *testing.T) {
	where := func(key, value string) string {
		return fmt.Sprintf("nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}", key, value)
	}
	claimed := func(name string) string { return "claimRef: {namespace: ns, name: " + name + "}" }
	east := fleettest.Facts(t,
		nodeYAML("a", "True", ""), nodeYAML("b", "True", ""),
		podYAML("runs", "a", "Running", "{name: v, persistentVolumeClaim: {claimName: data}}, {name: tmp, ephemeral: {volumeClaimTemplate: {spec: {}}}}"),
		podYAML("done", "a", "Succeeded", "{name: v, persistentVolumeClaim: {claimName: old}}"),
		podYAML("elsewhere", "b", "Running", ""),
		volumeYAML("local", "Available", where("kubernetes.io/hostname", "host-a")),
		volumeYAML("of-b", "Available", where("kubernetes.io/hostname", "host-b")),
		volumeYAML("zonal", "Available", where("zone", "z")),
		volumeYAML("used", "Bound", claimed("data")),
		volumeYAML("released", "Released", claimed("data")),
		volumeYAML("ephemeral", "Bound", claimed("runs-tmp")),
		volumeYAML("of-finished", "Bound", claimed("old")),
		volumeYAML("attached", "Available", ""),
		"---\n{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: x}, spec: {nodeName: a, source: {persistentVolumeName: attached}}}\n")
	s := topologyServer{Server: NewDetached([]*view.View{
		view.Of("east", east, time.Now()), view.Of("west", fleettest.Facts(t, nodeYAML("b", "True", "")), time.Now()),
	})}

	got, err := s.GetNode(t.Context(), &pb.GetNodeRequest{Name: "a"})
	if err != nil || got.Node.Cluster != "east" || got.Node.Labels["zone"] != "z" || got.Node.Usage.FreeGpus != 5 {
		t.Fatalf("got %v, %v", got, err)
	}
	want := &pb.GetNodeResponse{
		Conditions: []*pb.NodeCondition{{Type: "Ready", Status: "True"}},
		Pods:       []*pb.NodePod{{Namespace: "ns", Name: "runs", Phase: pb.PodPhase_POD_PHASE_RUNNING, Gpus: 3, CpuMillis: 500, MemoryBytes: 1024}},
		Volumes: []*pb.NodeVolume{
			{Name: "attached", Phase: "Available", Attached: true},
			{Name: "ephemeral", Phase: "Bound", Claim: "ns/runs-tmp", InUse: true},
			{Name: "local", Phase: "Available", Local: true},
			{Name: "used", Phase: "Bound", Claim: "ns/data", InUse: true},
		},
	}
	if diff := cmp.Diff(want, got, protocmp.Transform(), protocmp.IgnoreFields(want, "basis", "node")); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}

	if _, err := s.GetNode(t.Context(), &pb.GetNodeRequest{Name: "b"}); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "west") {
		t.Errorf("a name that two clusters have: %v", err)
	}
	if _, err := s.GetNode(t.Context(), &pb.GetNodeRequest{Cluster: "west", Name: "a"}); status.Code(err) != codes.NotFound {
		t.Errorf("a node of another cluster: %v", err)
	}
}

func TestGetMapGivesEachNodeItsGravestStateAndEveryCause(t *testing.T) {
	const held = "unschedulable: true, taints: [{key: readiness.k8s.io/gpu, effect: NoSchedule}]"
	s := topologyServer{Server: NewDetached([]*view.View{view.Of("test", fleettest.Facts(t,
		nodeYAML("a", "True", ""), nodeYAML("b", "True", "unschedulable: true"), nodeYAML("c", "True", held), nodeYAML("d", "Unknown", held),
		podYAML("p", "a", "Running", "")), time.Now())})}
	causes := []*pb.NodeStateCause{
		{State: pb.NodeState_NODE_STATE_NOT_READY}, {State: pb.NodeState_NODE_STATE_HELD, Taint: "readiness.k8s.io/gpu"}, {State: pb.NodeState_NODE_STATE_CORDONED},
	}
	all := []*pb.MapNode{
		{Name: "a", State: pb.NodeState_NODE_STATE_READY, Gpus: 8, FreeGpus: 5},
		{Name: "b", State: pb.NodeState_NODE_STATE_CORDONED, Gpus: 8, FreeGpus: 8, Causes: causes[2:]},
		{Name: "c", State: pb.NodeState_NODE_STATE_HELD, Gpus: 8, FreeGpus: 8, Causes: causes[1:]},
		{Name: "d", State: pb.NodeState_NODE_STATE_NOT_READY, Gpus: 8, FreeGpus: 8, Causes: causes},
	}
	for selector, want := range map[string][]*pb.MapNode{"": all, "kubernetes.io/hostname=host-b": all[1:2]} {
		got, err := s.GetMap(t.Context(), &pb.GetMapRequest{Selector: selector})
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got.Clusters[0].Nodes, protocmp.Transform()); diff != "" || got.Clusters[0].Tree.Total.Nodes != 4 {
			t.Errorf("%q: tree %v; nodes (-want +got)\n%s", selector, got.Clusters[0].Tree, diff)
		}
	}
	if _, err := s.GetMap(t.Context(), &pb.GetMapRequest{Selector: "a in ("}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a broken selector: %v", err)
	}
}
