package query

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/gate"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/internal/test/devicetest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

// These benchmarks have the caller and the service in one process, so that -cpuprofile shows all of a call.

// callable serves some clusters over gRPC.
func callable(t testing.TB, views ...*view.View) pb.PlacementServiceClient {
	t.Helper()
	listener, transport := rpc.InProcess()
	server := transport.NewServer(telemetry.Discard(), Status)
	NewDetached(views).Register(server)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := transport.Dial("localhost:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewPlacementServiceClient(conn)
}

// gpuNodes stand 16 to a rack and 16 racks to a block.
func gpuNodes(n int) (facts []*pb.Fact) {
	for i := range n {
		name := fmt.Sprintf("gpu-%05d", i)
		facts = append(facts, &pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name},
			Labels: map[string]string{
				"kubernetes.io/hostname":      name,
				"fabric.topograph.run/tier-0": fmt.Sprint("rack-", i/16), "fabric.topograph.run/tier-1": fmt.Sprint("block-", i/256),
			},
			Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: map[string]int64{"pods": 110, "cpu": 192_000, "memory": 1 << 41, "nvidia.com/gpu": 8}}},
		})
	}
	return facts
}

// gatedNamespace is the namespace "default" of one cluster.
func gatedNamespace(cluster string, annotations map[string]string) *pb.Fact {
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NAMESPACE, Name: "default"}, Uid: cluster, Labels: map[string]string{gate.Label: "true"}, Annotations: annotations}
}

// wholeNodeJob has pods that each take all the GPUs of a node.
func wholeNodeJob(pods int) string {
	return fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain}
spec:
  completionMode: Indexed
  completions: %d
  parallelism: %[1]d
  template:
    metadata: {labels: {app: pretrain, team: research}}
    spec:
      restartPolicy: Never
      containers: [{name: trainer, resources: {limits: {nvidia.com/gpu: 8, cpu: 96, memory: 1000Gi}}}]
`, pods)
}

func BenchmarkPlaceCall(b *testing.B) {
	for _, size := range []struct{ clusters, nodes, pods int }{{1, 2500, 2304}, {10, 5000, 2304}, {10, 5000, 64}} {
		b.Run(fmt.Sprintf("clusters=%d/nodes=%d/pods=%d", size.clusters, size.nodes, size.pods), func(b *testing.B) {
			var views []*view.View
			for i := range size.clusters {
				name := fmt.Sprint("site-", i)
				views = append(views, view.Of(name, append(gpuNodes(size.nodes), gatedNamespace(name, nil)), time.Now()))
			}
			client, request := callable(b, views...), &pb.PlaceRequest{Manifest: wholeNodeJob(size.pods)}
			b.ReportAllocs()
			for b.Loop() {
				if reply, err := client.Place(b.Context(), request); err != nil || len(reply.Pods) != size.pods {
					b.Fatal(reply.GetClusters(), err)
				}
			}
		})
	}
}

func BenchmarkDeviceFitCall(b *testing.B) {
	nodes, fitting, random := gpuNodes(5000), 0, rand.New(rand.NewPCG(1, 1))
	var facts []*pb.Fact
	for _, class := range devicetest.Classes() {
		facts = append(facts, kinds.ByID(pb.Kind_KIND_DEVICE_CLASS).Normalize(class))
	}
	for _, node := range nodes {
		facts = append(facts, node)
		for _, slice := range devicetest.Slices(node.Key.Name) {
			facts = append(facts, kinds.ByID(pb.Kind_KIND_RESOURCE_SLICE).Normalize(slice))
		}
		claims := devicetest.Claims(node.Key.Name, random)
		for _, claim := range claims {
			facts = append(facts, kinds.ByID(pb.Kind_KIND_RESOURCE_CLAIM).Normalize(claim))
		}
		fitting += min(devicetest.Pairs-len(claims), 1)
	}
	spec, err := json.Marshal(devicetest.PairSpec())
	if err != nil {
		b.Fatal(err)
	}
	client, request := callable(b, view.Of("main", facts, time.Now())), &pb.FitRequest{Manifest: fmt.Sprintf(`
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: pair}
spec: %s
---
apiVersion: v1
kind: Pod
metadata: {name: serve}
spec:
  resourceClaims: [{name: pair, resourceClaimName: pair}]
  containers: [{name: main, resources: {claims: [{name: pair}]}}]
`, spec)}
	for _, request.Compact = range []bool{false, true} {
		b.Run(fmt.Sprint("compact=", request.Compact), func(b *testing.B) {
			fit := func() {
				reply, err := client.Fit(b.Context(), request)
				if err != nil || int(reply.Clusters[0].FitCount) != fitting || len(reply.NotEvaluated) > 0 {
					b.Fatal(reply.GetClusters(), err)
				}
			}
			fit() // the first call runs the allocator
			b.ReportAllocs()
			for b.Loop() {
				fit()
			}
		})
	}
}
