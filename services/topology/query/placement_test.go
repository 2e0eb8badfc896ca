package query

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"sigs.k8s.io/yaml"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestPlacementCountsHeldRoomAsUsed(t *testing.T) {
	var facts []*pb.Fact
	for node, expiry := range map[string]time.Duration{"held": time.Hour, "expired": -time.Hour} {
		capacity := map[string]int64{"pods": 1}
		facts = append(facts,
			&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: node}, Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: capacity}}},
			&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_HOLD, Name: node}, Body: &pb.Fact_Hold{Hold: &pb.Hold{
				Pins: []*pb.Pin{{Node: node}}, Templates: []*pb.HeldPod{{}}, ExpireTime: timestamppb.New(time.Now().Add(expiry)),
			}}})
	}
	s := placementServer{Server: NewDetached([]*view.View{view.Of("test", facts, time.Now())})}
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c}]}}"

	if fit, err := s.Fit(t.Context(), &pb.FitRequest{Manifest: pod}); err != nil || len(fit.Nodes) != 1 || fit.Nodes[0].Name != "expired" {
		t.Errorf("Fit: %v, %v", fit, err)
	}
	if place, err := s.Place(t.Context(), &pb.PlaceRequest{Manifest: pod}); err != nil || len(place.Pods) != 1 || place.Pods[0].Node != "expired" {
		t.Errorf("Place: %v, %v", place, err)
	}
	if capacity, err := s.Capacity(t.Context(), &pb.CapacityRequest{Manifest: pod}); err != nil || capacity.GetGangs() != 1 {
		t.Errorf("Capacity: %v, %v", capacity, err)
	}
}

func TestACompactFitNamesTheSameNodes(t *testing.T) {
	east := gpuNodes(3)
	slices.Reverse(east)
	client := callable(t, view.Of("east", east, time.Now()), view.Of("north", nil, time.Now()), view.Of("west", gpuNodes(1), time.Now()))
	for compact, want := range map[bool]string{
		false: "east/gpu-00000 east/gpu-00001 east/gpu-00002 west/gpu-00000 east[] north[] west[]",
		true:  "east[gpu-00000,gpu-00001,gpu-00002] north[] west[gpu-00000]",
	} {
		reply, err := client.Fit(t.Context(), &pb.FitRequest{Manifest: wholeNodeJob(1), Compact: compact})
		if err != nil {
			t.Fatal(err)
		}
		var words []string
		for _, node := range reply.Nodes {
			words = append(words, node.Cluster+"/"+node.Name)
		}
		for _, c := range reply.Clusters {
			words = append(words, fmt.Sprintf("%s[%s]", c.Basis.Cluster, c.NodeNames))
		}
		if got := strings.Join(words, " "); got != want {
			t.Errorf("compact=%v: got %s, want %s", compact, got, want)
		}
	}
}

// BenchmarkFit times the whole handler, from the manifest's text to the counts of causes.
func BenchmarkFit(b *testing.B) {
	const nodes, podsEach, hostname = 15_000, 4, "kubernetes.io/hostname"
	var facts []*pb.Fact
	add := func(kind pb.Kind, namespace, name string) *pb.Fact {
		facts = append(facts, &pb.Fact{Key: &pb.Key{Kind: kind, Namespace: namespace, Name: name}, Uid: name})
		return facts[len(facts)-1]
	}
	for i := range nodes {
		name, host, data := fmt.Sprint("node-", i), fmt.Sprint("host-", i), fmt.Sprint("data-", i)
		node := add(pb.Kind_KIND_NODE, "", name)
		node.Labels = map[string]string{hostname: host, "kubernetes.io/os": "linux"}
		node.Body = &pb.Fact_Node{Node: &pb.Node{Allocatable: map[string]int64{"pods": 110, "cpu": 64_000, "memory": 1 << 38}}}
		for j := range podsEach {
			add(pb.Kind_KIND_POD, "default", fmt.Sprint(name, "-", j)).Body = &pb.Fact_Pod{Pod: &pb.Pod{
				NodeName: name, Spec: &pb.PodSpec{Requests: map[string]int64{"cpu": 1000, "memory": 1 << 30}},
			}}
		}
		add(pb.Kind_KIND_PERSISTENT_VOLUME, "", data).Body = &pb.Fact_PersistentVolume{PersistentVolume: &pb.PersistentVolume{
			NodeAffinity: &pb.NodeSelector{Terms: []*pb.NodeSelectorTerm{{MatchExpressions: []*pb.Requirement{{Key: hostname, Operator: "In", Values: []string{host}}}}}},
		}}
		add(pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, "default", data).Body = &pb.Fact_PersistentVolumeClaim{PersistentVolumeClaim: &pb.PersistentVolumeClaim{
			Bound: true, VolumeName: data, AccessModes: []string{"ReadWriteOnce"},
		}}
	}
	s := placementServer{Server: NewDetached([]*view.View{view.Of("test", facts, time.Now())})}

	const asYAML = `
apiVersion: v1
kind: Pod
metadata: {name: store, labels: {app: store}}
spec:
  nodeSelector: {kubernetes.io/os: linux}
  containers:
  - name: store
    image: example.com/store
    resources: {requests: {cpu: "2", memory: 4Gi}}
    volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-7777}}]
`
	asJSON, err := yaml.YAMLToJSON([]byte(asYAML))
	if err != nil {
		b.Fatal(err)
	}
	for _, manifest := range [][2]string{{"json", string(asJSON)}, {"yaml", asYAML}} {
		b.Run("nodes=15000/pods=60000/localVolume/"+manifest[0], func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				fit, err := s.Fit(b.Context(), &pb.FitRequest{Manifest: manifest[1]})
				if err != nil || len(fit.Nodes) != 1 || fit.Nodes[0].Name != "node-7777" || fit.Clusters[0].Causes[0].Nodes != nodes-1 {
					b.Fatal(fit, err)
				}
			}
		})
	}
}
