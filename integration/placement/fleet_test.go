package placement_test

import (
	"fmt"
	"os"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const localClass = `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
`

const localVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-%[1]s}
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Ti}
  local: {path: /mnt/disk}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[1]s]}]}]}}
`

// pinnedPod is a pod of the example StatefulSet with its claim, given its name and node.
const pinnedPod = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-%[1]s}
spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 500Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {app: store}}
spec:
  affinity:
    nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [%[2]s]}]}]}}
    podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: fabric.topograph.run/tier-0, labelSelector: {matchLabels: {app: store}}}]}
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-%[1]s}}]
  containers: [{name: store, image: store}]
`

func TestPlaceAcrossClusters(t *testing.T) {
	ctx := t.Context()
	east := harness.NewSandbox(t, sandbox.Options{Scheduler: true, Controllers: []string{"persistentvolume-binder-controller"}})
	west := harness.NewSandbox(t, sandbox.Options{})
	harness.Must(t, east.CreateNodes(ctx, sandbox.Fleet{Blocks: 1, RacksPerBlock: 3, NodesPerRack: 3}.Nodes()...))
	harness.Must(t, west.CreateNodes(ctx, sandbox.Fleet{Blocks: 1, RacksPerBlock: 1, NodesPerRack: 8}.Nodes()...))
	// With three racks, only the lack of disks keeps the example StatefulSet out of west.
	harness.Must(t, west.CreateNodes(ctx, sandbox.Node("b1-r2-n1", "block-1", "rack-1-2"), sandbox.Node("b1-r3-n1", "block-1", "rack-1-3")))
	harness.Must(t, east.Apply(ctx, localClass))
	for _, node := range []string{"b1-r1-n2", "b1-r1-n3", "b1-r2-n3", "b1-r3-n1"} {
		harness.Must(t, east.Apply(ctx, fmt.Sprintf(localVolume, node)))
	}
	stack := harness.NewStack(t, east, harness.StackOptions{Cluster: "east", WatcherArgs: []string{"--cluster-labels", "region=east"}})
	westStack := harness.NewStack(t, west, harness.StackOptions{Cluster: "west", Topology: stack.Topology})

	job := example("job.yaml")
	expect(t, stack.Query("place", "-f", job), 0, "Would also fit: 8 pods in "+sandbox.BlockLabel+" block-1, wider than preferred", "Placed: 8 pods in "+sandbox.RackLabel+" rack-1-1")
	expect(t, stack.Query("place", "-f", job, "-o", "json"), 0, `"placed": true, "cluster": "west"`)
	expect(t, stack.Query("place", "-f", job, "-o", "json", "--cluster-selector", "region=east"), 0, `"placed": true, "cluster": "east"`)
	expect(t, stack.Query("place", "-f", job, "--cluster-selector", "region=north"), 1, "No cluster matches")
	expect(t, stack.Query("place", "-f", job, "--cluster", "north"), 2, "north")
	expect(t, stack.Query("capacity", "-f", job), 0, "2 gangs in all")

	// Only east has the disks. The scheduler binds pods that are pinned as the answer says.
	set, err := os.ReadFile(example("statefulset.yaml"))
	harness.Must(t, err)
	client := dial(t, stack.Topology.Address)
	var reply *pb.PlaceResponse
	harness.EventuallyEqual(t, "east", func() (string, error) {
		reply, err = client.Place(ctx, &pb.PlaceRequest{Manifest: string(set)})
		return reply.GetCluster(), err
	})
	if why := reply.Clusters[1].Shortfalls[0].Causes[0].Cause; why.Type != pb.CauseType_CAUSE_TYPE_CLAIM_UNBOUND {
		t.Errorf("west is refused for %v", why)
	}
	want := map[string]string{}
	for _, pod := range reply.Pods {
		want[pod.Name] = pod.Node
		harness.Must(t, east.Apply(ctx, fmt.Sprintf(pinnedPod, pod.Name, pod.Node)))
	}
	if len(want) != 3 {
		t.Fatalf("placed %v, want 3 pods", want)
	}
	harness.EventuallyEqual(t, want, func() (map[string]string, error) {
		pods, err := east.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{})
		got := map[string]string{}
		for _, pod := range pods.Items {
			got[pod.Name] = pod.Spec.NodeName
		}
		return got, err
	})

	if _, err := client.Place(ctx, &pb.PlaceRequest{Manifest: "kind: ["}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a broken manifest gives %v", err)
	}

	// A cluster that is no longer watched gains nothing, and every answer says why.
	westStack.Watcher.Stop()
	harness.EventuallyEqual(t, 1, func() (int, error) { return stack.Query("place", "-f", job, "--cluster", "west").ExitCode, nil })
	expect(t, stack.Query("place", "-f", job, "-o", "json"), 0, `"placed": true, "cluster": "east"`, "VERDICT_STALE")
	expect(t, stack.Query("fit", "-f", example("pod.yaml"), "--cluster", "west"), 1, "STALE", "fits on 0 of 10 nodes")
	expect(t, stack.Query("capacity", "-f", job), 0, "a stale cluster gets no new pods", "1 gang in all")
}
