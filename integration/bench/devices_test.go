package bench

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/devicetest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// podWithPair is a pod with a claim for a GPU and a NIC on one PCIe root.
func podWithPair(b *testing.B, name string) string {
	b.Helper()
	spec, err := json.Marshal(devicetest.PairSpec())
	harness.Must(b, err)
	return fmt.Sprintf(`---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: %s}
spec: %s
---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s}
spec:
  resourceClaims: [{name: pair, resourceClaimName: %[1]s}]
  containers: [{name: main, image: registry.example/serve:1.0, resources: {claims: [{name: pair}]}}]
`, name, spec)
}

// seedDevices returns how many nodes have a free pair.
func seedDevices(b *testing.B, sb *sandbox.Sandbox, nodes int) (fitting int) {
	b.Helper()
	for _, class := range devicetest.Classes() {
		harness.Must(b, sb.ApplyObjects(b.Context(), class))
	}
	var slices []*resourcev1.ResourceSlice
	var claims []*resourcev1.ResourceClaim
	random := rand.New(rand.NewPCG(1, 1))
	for i := range nodes {
		used := devicetest.Claims(nodeName(i), random)
		slices, claims = append(slices, devicetest.Slices(nodeName(i))...), append(claims, used...)
		fitting += min(devicetest.Pairs-len(used), 1)
	}
	harness.Must(b, sb.SeedDevices(b.Context(), slices, claims))
	return fitting
}

// countNamed splits a compact reply's names, as a caller would, so that this is timed too.
func countNamed(reply *pb.FitResponse, compact bool) int {
	if compact {
		return len(strings.Split(reply.Clusters[0].NodeNames, ","))
	}
	return len(reply.Nodes)
}

// BenchmarkDeviceFit puts the same pods to Isoline and then to kube-scheduler, on one cluster.
func BenchmarkDeviceFit(b *testing.B) {
	c := cluster{"main", scaled(b, 5000), scaled(b, 5000)}
	devices := c.nodes * 2 * devicetest.Pairs
	harness.Once(b, fmt.Sprintf("nodes=%d/devices=%d", c.nodes, devices), func(b *testing.B) {
		sb := c.start(b, sandbox.Options{Scheduler: true, CRDs: []string{"hypernodes"}})
		s := startIsoline(b, sb, c)
		without := s.liveHeap(b)
		fitting := seedDevices(b, sb, c.nodes)

		manifest := podWithPair(b, "probe")
		fit := func(compact bool) error {
			reply, err := s.placement.Fit(b.Context(), &pb.FitRequest{Manifest: manifest, Compact: compact})
			if err == nil && (countNamed(reply, compact) != fitting || len(reply.Clusters[0].NotEvaluated) > 0) {
				err = fmt.Errorf("the pod should fit on %d nodes, but: %v", fitting, reply.Clusters[0])
			}
			return err
		}
		await(b, func() error {
			time.Sleep(time.Second)
			return fit(false)
		})
		sample := func(compact bool) (took samples) {
			for range 1000 {
				took = append(took, timed(func() { harness.Must(b, fit(compact)) }))
			}
			return took
		}
		full, took := sample(false), sample(true)
		b.ReportMetric((s.liveHeap(b)-without)/float64(devices)/1024, "KiB/device")
		s.watcher.Stop()
		s.writer.Stop()
		s.Stop()

		const pods = 10
		for i := range pods {
			name := fmt.Sprint("probe-", i)
			harness.Must(b, sb.Apply(b.Context(), podWithPair(b, name)))
			await(b, func() error {
				time.Sleep(100 * time.Millisecond)
				pod, err := sb.Client.CoreV1().Pods("default").Get(b.Context(), name, metav1.GetOptions{})
				if err == nil && pod.Spec.NodeName == "" {
					err = fmt.Errorf("pod %s is not bound: %v", name, pod.Status.Conditions)
				}
				return err
			})
		}
		scheduler := algorithmTime(b, sb, pods)
		b.ReportMetric(ms(took.mean()), "mean-ms")
		b.ReportMetric(ms(took.quantile(.5)), "p50-ms")
		b.ReportMetric(ms(scheduler), "scheduler-mean-ms")
		b.ReportMetric(ratio(scheduler, took.mean()), "x-faster")
		b.ReportMetric(ms(full.mean()), "full-mean-ms")
		b.ReportMetric(ratio(scheduler, full.mean()), "full-x-faster")
	})
}
