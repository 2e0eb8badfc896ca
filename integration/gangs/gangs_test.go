package gangs_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func testJobWaitsWholeUntilRoomAppears(p *pool) {
	p.addNodes("a1", "b1", "b2")
	p.createJob(p.job("first", 2))
	p.expectPods("first", "b1", "b2")
	p.expectGang("first", "job/first", "placed", "2/2", "queue-b")

	p.createJob(p.job("second", 2))
	// The full rack comes first, since the other is too small even when empty.
	p.expectEvent("Job", "GangWaiting", "queue-b of "+sandbox.BlockLabel+" queue now has capacity for 0 of 2 pods")
	p.expectGang("second", "waiting", "0/2", "Nearest domains")
	p.expectPods("second", "gated", "gated")

	p.finish("first")
	p.expectPods("second", "b1", "b2")
	harness.EventuallyEqual(p.T, 4, func() (int, error) {
		return len(slices.DeleteFunc(p.Writes(), func(r sandbox.Request) bool {
			return r.Namespace != p.name || r.Resource != "pods" || r.Code != 200
		})), nil
	})
}

func testReplicaSetIsRepaired(p *pool) {
	testReplacementsJoinSurvivorsAndKeepRanks(p, func() { p.createReplicaSet("serve", 4, p.template("serve")) })
}

func testJobIsRepaired(p *pool) {
	job := p.job("serve", 4)
	job.Spec.BackoffLimitPerIndex = new(int32(1)) // or the second failure would double the wait for both
	testReplacementsJoinSurvivorsAndKeepRanks(p, func() { p.createJob(job) })
}

func testStatefulSetIsRepaired(p *pool) {
	template := p.template("serve")
	testReplacementsJoinSurvivorsAndKeepRanks(p, func() {
		_, err := p.Sandbox.Client.AppsV1().StatefulSets(p.name).Create(p.Context(), &appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{Name: "serve"},
			Spec: appsv1.StatefulSetSpec{
				Replicas: new(int32(4)), PodManagementPolicy: appsv1.ParallelPodManagement,
				Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
			},
		}, metav1.CreateOptions{})
		p.must(err)
	})
}

func testReplacementsJoinSurvivorsAndKeepRanks(p *pool, create func()) {
	p.addNodes("a1", "a2", "a3", "a4")
	create()
	p.expectPods("serve", "a1", "a2", "a3", "a4")

	p.addNodes("b1", "b2")
	for _, pod := range p.pods("serve") {
		if node := pod.Spec.NodeName; node == p.node("a1") || node == p.node("a3") {
			p.must(p.Sandbox.Client.CoreV1().Nodes().Delete(p.Context(), node, metav1.DeleteOptions{}))
			harness.Eventually(p.T, func() error {
				if strings.Contains(p.Query("nodes").Stdout, node) {
					return fmt.Errorf("node %s is still listed", node)
				}
				return nil
			})
			p.must(p.Sandbox.Client.CoreV1().Pods(p.name).Delete(p.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
		}
	}
	p.expectGang("serve", "waiting", p.name+"-a", "has capacity for 0 of 2 pods")
	p.expectPods("serve", "a2", "a4", "gated", "gated")

	p.addNodes("a5", "a6")
	p.expectPods("serve", "a5", "a2", "a6", "a4")
}

func testStrandedPodIsReportedThenDeleted(p *pool) {
	// The scheduler must never see the node without its label.
	disliked := sandbox.Node(p.node("a1"), p.name, p.name+"-a")
	disliked.Labels["disliked"] = "true"
	p.must(p.Sandbox.CreateNodes(p.Context(), disliked))
	template := p.template("serve")
	template.Spec.SchedulerName = "picky"
	harness.Eventually(p.T, func() error { return contains(p.Query("nodes", "-l", "disliked").Stdout, p.node("a1")) })
	p.createReplicaSet("serve", 1, template)

	stranded := func() (float64, error) {
		return p.Topology.Metrics().Sum("isoline_cluster_stranded_pods", "cluster="+p.Cluster), nil
	}
	harness.EventuallyEqual(p.T, 1, stranded)
	p.expectGang("serve", "stranded", "on node stranded-a1")
	p.expectEvent("Pod", "PodStranded", "pinned to node stranded-a1")
	if slices.ContainsFunc(p.Writes(), func(r sandbox.Request) bool { return r.Verb == "delete" }) {
		p.Fatal("a pod was deleted before anyone opted in")
	}

	p.patchNode("a1", `{"spec":{"unschedulable":true}}`)
	p.addNodes("a2")
	_, err := p.Sandbox.Client.AppsV1().ReplicaSets(p.name).Patch(p.Context(), "serve", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"isoline.dev/when-stranded":"delete"}}}`), metav1.PatchOptions{})
	p.must(err)
	p.expectPods("serve", "a2")
	harness.EventuallyEqual(p.T, 0, stranded)
}

func testPinKeepsAffinityAndBindsClaim(p *pool) {
	p.addNodes("a1", "a2")
	p.must(p.Sandbox.Apply(p.Context(), `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  storageClassName: local
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /mnt/disk}
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [volume-a2]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: volume}
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
`))
	template := p.template("db")
	template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
	}}}
	linux := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpExists}}}
	template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1, Preference: linux}},
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{
			linux, {}, {MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"other"}}}},
		}},
	}}
	p.createPod("db", template)
	p.expectPods("db", "a2")
	p.expectGang("db", "placed")
	if kept := p.pods("db")[0].Spec.Affinity.NodeAffinity; len(kept.PreferredDuringSchedulingIgnoredDuringExecution) != 1 {
		p.Errorf("the preferred affinity is lost: %v", kept)
	}

	// The claim is now bound to a volume on a full node.
	template.Labels["gang"] = "reader"
	p.createPod("reader", template)
	p.expectGang("reader", "waiting", "disk")
	p.expectPods("reader", "gated")
}

func (p *pool) reservation(name string, size int32, ttl time.Duration) *pb.ReserveRequest {
	manifest, err := json.Marshal(p.job(name, size))
	p.must(err)
	return &pb.ReserveRequest{Namespace: p.name, Name: name, Holder: "planner", Manifest: string(manifest), Ttl: durationpb.New(ttl)}
}

func testReservationKeepsRoomUntilItEnds(p *pool) {
	p.addNodes("a1", "a2", "b1", "b2")
	client := p.client(p.Topology)
	reserve := func(req *pb.ReserveRequest, want ...string) {
		p.Helper()
		reply, err := client.Reserve(p.Context(), req)
		p.must(err)
		var got []string
		for _, pod := range reply.Reservation.GetPods() {
			got = append(got, strings.TrimPrefix(pod.Node, p.name+"-"))
		}
		if !slices.Equal(got, want) {
			p.Fatalf("reserved %v, want %v: %v", got, want, reply.Placement)
		}
	}
	one := p.reservation("one", 2, time.Hour)
	reserve(one, "a1", "a2")
	reserve(one, "a1", "a2")
	reserve(p.reservation("two", 2, time.Hour), "b1", "b2")
	reserve(p.reservation("three", 1, time.Hour))
	p.expectGang("one", "planner", "reserve-a2")

	for name, c := range map[string]struct {
		edit func(*pb.ReserveRequest)
		want codes.Code
	}{
		"another holder":   {func(r *pb.ReserveRequest) { r.Holder = "other" }, codes.AlreadyExists},
		"another manifest": {func(r *pb.ReserveRequest) { r.Manifest = p.reservation("one", 1, 0).Manifest }, codes.AlreadyExists},
		"no expiry":        {func(r *pb.ReserveRequest) { r.Ttl = nil }, codes.InvalidArgument},
		"a bad name":       {func(r *pb.ReserveRequest) { r.Name = "one,Job," }, codes.InvalidArgument},
		"a bad manifest":   {func(r *pb.ReserveRequest) { r.Manifest = "{" }, codes.InvalidArgument},
		"no such cluster":  {func(r *pb.ReserveRequest) { r.Cluster = "none" }, codes.NotFound},
	} {
		req := proto.CloneOf(one)
		c.edit(req)
		if _, err := client.Reserve(p.Context(), req); status.Code(err) != c.want {
			p.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}

	p.createJob(p.job("outsider", 2))
	p.expectGang("outsider", "waiting", "has capacity for 0 of 2")
	heir := p.job("heir", 2)
	heir.Annotations = map[string]string{"isoline.dev/reservation": "two"}
	p.createJob(heir)
	p.expectPods("heir", "b1", "b2")
	p.expectPods("outsider", "gated", "gated")

	if _, err := client.Release(p.Context(), &pb.ReleaseRequest{Namespace: p.name, Name: "one", Holder: "other"}); status.Code(err) != codes.FailedPrecondition {
		p.Errorf("release by another holder: %v", err)
	}
	one.Ttl = durationpb.New(time.Second)
	reserve(one, "a1", "a2")
	p.expectPods("outsider", "a1", "a2")

	p.addNodes("c1")
	reserve(p.reservation("three", 1, time.Hour), "c1")
	for _, want := range []bool{true, false} {
		reply, err := client.Release(p.Context(), &pb.ReleaseRequest{Namespace: p.name, Name: "three", Holder: "planner"})
		if p.must(err); reply.GetReleased() != want {
			p.Errorf("released is %t, want %t", reply.GetReleased(), want)
		}
	}
	reserve(p.reservation("four", 1, time.Hour), "c1")
}
