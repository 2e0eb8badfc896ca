package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// localVolume is a claim that is bound to a disk of one node.
func localVolume(node string) string {
	return strings.ReplaceAll(`
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-NODE}
spec:
  capacity: {storage: 1Ti}
  accessModes: [ReadWriteOnce]
  storageClassName: local
  local: {path: /mnt/disk}
  claimRef: {namespace: default, name: data-NODE}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [NODE]}]}]}}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-NODE, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {accessModes: [ReadWriteOnce], storageClassName: local, volumeName: disk-NODE, resources: {requests: {storage: 1Ti}}}
status: {phase: Bound}
`, "NODE", node)
}

// podOnVolume can run only where localVolume(node) is.
func podOnVolume(node string) string {
	return strings.ReplaceAll(`
apiVersion: v1
kind: Pod
metadata: {name: reader-NODE}
spec:
  containers:
    - name: main
      image: registry.example/reader:1.0
      resources: {limits: {nvidia.com/gpu: 1, cpu: 8, memory: 64Gi}}
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-NODE}}]
`, "NODE", node)
}

// fitsOnly asks where a pod fits, and fails unless the answer is that one node.
func (s *service) fitsOnly(b *testing.B, cluster, manifest, node string) error {
	reply, err := s.placement.Fit(b.Context(), &pb.FitRequest{Cluster: cluster, Manifest: manifest})
	if err == nil && (len(reply.Nodes) != 1 || reply.Nodes[0].Name != node) {
		err = fmt.Errorf("the pod should fit only on %s, but: %v", node, reply)
	}
	return err
}

// BenchmarkFit puts the same pods to Isoline and then to kube-scheduler, on one cluster.
func BenchmarkFit(b *testing.B) {
	c := cluster{"main", scaled(b, 15000), scaled(b, 60000)}
	harness.Once(b, c.String(), func(b *testing.B) {
		sb := c.start(b, sandbox.Options{Scheduler: true, CRDs: []string{"hypernodes"}})
		var nodes []string
		for i := range 50 {
			nodes = append(nodes, nodeName(i*c.nodes/50))
			harness.Must(b, sb.Apply(b.Context(), localVolume(nodes[i])))
		}

		s := startIsoline(b, sb, c)
		var took samples
		for range 100 {
			for _, node := range nodes {
				manifest := podOnVolume(node)
				took = append(took, timed(func() { harness.Must(b, s.fitsOnly(b, c.name, manifest, node)) }))
			}
		}
		s.watcher.Stop()
		s.writer.Stop()
		s.Stop()

		for _, node := range nodes {
			harness.Must(b, sb.Apply(b.Context(), podOnVolume(node)))
			var pod *corev1.Pod
			await(b, func() (err error) {
				time.Sleep(100 * time.Millisecond)
				if pod, err = sb.Client.CoreV1().Pods("default").Get(b.Context(), "reader-"+node, metav1.GetOptions{}); err == nil && pod.Spec.NodeName != node {
					err = fmt.Errorf("pod %s is on %q", pod.Name, pod.Spec.NodeName)
				}
				return err
			})
		}
		scheduler := algorithmTime(b, sb, len(nodes))

		b.ReportMetric(ms(took.mean()), "mean-ms")
		b.ReportMetric(ms(took.quantile(.99)), "p99-ms")
		b.ReportMetric(ms(scheduler), "scheduler-mean-ms")
		b.ReportMetric(ratio(scheduler, took.mean()), "x-faster")
	})
}

// algorithmTime returns kube-scheduler's mean time to choose a node, once it has bound some pods.
func algorithmTime(b *testing.B, sb *sandbox.Sandbox, pods int) time.Duration {
	b.Helper()
	text, err := sb.SchedulerMetrics(b.Context())
	harness.Must(b, err)
	algorithm := harness.ParseMetrics(b, string(text))["scheduler_scheduling_algorithm_duration_seconds"].GetMetric()[0].GetHistogram()
	if int(algorithm.GetSampleCount()) != pods {
		b.Fatalf("the scheduler made %d attempts for %d pods", algorithm.GetSampleCount(), pods)
	}
	return time.Duration(algorithm.GetSampleSum() / float64(pods) * float64(time.Second))
}
