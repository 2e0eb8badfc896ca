package bench

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/integration/harness"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// trainingJob has pods that each take all the GPUs of a node.
func trainingJob(pods int) string {
	return fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, namespace: training, annotations: {isoline.dev/preferred-level: fabric.topograph.run/tier-1}}
spec:
  completionMode: Indexed
  completions: %d
  parallelism: %[1]d
  template:
    metadata:
      labels: {app.kubernetes.io/name: pretrain, team: research}
    spec:
      restartPolicy: Never
      priorityClassName: training
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: trainer
          image: registry.example/trainer:1.0
          command: [torchrun, --nproc-per-node=8, train.py]
          resources: {limits: {nvidia.com/gpu: 8, cpu: 96, memory: 1000Gi}}
`, pods)
}

// timePlace times one call of Place for a trainingJob, which each cluster that is asked must be able to hold.
// It asks all clusters if the name is empty.
func (s *service) timePlace(b *testing.B, cluster string, pods, clusters int) time.Duration {
	b.Helper()
	request := &pb.PlaceRequest{Cluster: cluster, Manifest: trainingJob(pods)}
	var reply *pb.PlaceResponse
	var err error
	took := timed(func() { reply, err = s.placement.Place(b.Context(), request) })
	harness.Must(b, err)

	nodes := sets.New[string]()
	for _, pod := range reply.Pods {
		nodes.Insert(pod.Node)
	}
	if len(reply.Pods) != pods || len(nodes) != pods || len(reply.Clusters) != clusters || len(reply.NotEvaluated) > 0 {
		b.Fatalf("%d pods are on %d nodes, want %d: %v", len(reply.Pods), len(nodes), pods, reply.Clusters)
	}
	for _, report := range reply.Clusters {
		if report.Verdict != pb.Verdict_VERDICT_FITS || len(report.Warnings) > 0 {
			b.Fatal(report)
		}
	}
	return took
}

// BenchmarkPlaceCall times Place as a caller sees it, from the manifest's text to the decoded reply.
func BenchmarkPlaceCall(b *testing.B) {
	c, pods := cluster{"main", scaled(b, 2500), scaled(b, 10000)}, scaled(b, 2304)
	harness.Once(b, fmt.Sprintf("nodes=%d/gang=%d", c.nodes, pods), func(b *testing.B) {
		s := startService(b)
		s.feed(b, c).send(b, c.snapshot(b)...)
		await(b, func() error { return s.holds(b, c, false) })

		const calls = 500
		var took samples
		used := harness.MeterCPU(b)
		for range calls {
			took = append(took, s.timePlace(b, c.name, pods, 1))
		}
		b.ReportMetric(1000*used()["topology"]/calls, "cpu-ms")
		b.ReportMetric(ms(took.mean()), "mean-ms")
		b.ReportMetric(ms(took.quantile(.5)), "p50-ms")
		b.ReportMetric(ms(took.quantile(.99)), "p99-ms")
	})
}
