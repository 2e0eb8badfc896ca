package bench

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// queue is a cluster with one free GPU on each node. Gangs whose pods need one GPU fit, and
// the others wait for running pods to end.
type queue struct {
	*arena
	isoline *isoline
	who     subject
	// numbered counts the gangs made so far, so that each has its own name and requests.
	numbered int
	// podEvents counts the creations and deletions of short pods.
	podEvents atomic.Int64
	// polls counts the times that the status was read, and staleReason is that of the first
	// stale one. They are read only once polling has stopped.
	polls       int
	staleReason string
}

// queueCosts is what the same work costs at one depth of the queue.
type queueCosts struct {
	podEvent     time.Duration
	flips, moves samples
}

// BenchmarkQueue measures what waiting gangs cost everything else, while short pods come and go.
func BenchmarkQueue(b *testing.B) {
	q := &queue{arena: &arena{cluster: cluster{"main", scaled(b, 5000), scaled(b, 5000)}, samples: scaled(b, 150)}}
	q.Sandbox = q.start(b, sandbox.Options{CRDs: []string{"hypernodes", "nodereadinessrules"}})
	harness.Must(b, q.Apply(b.Context(), controllerInputs+"---"+sandbox.SharedVolume))
	running := make([]*corev1.Pod, q.nodes)
	for i := range running {
		running[i] = sandbox.RunningPod(fmt.Sprint("running-", i), nodeName(i), 7)
	}
	harness.Must(b, q.SeedPods(b.Context(), slices.Values(running)))
	q.pods += len(running)

	// In a deep queue the first gangs have run out of patience, and have racks reserved.
	q.isoline = startIsoline(b, q.Sandbox, q.cluster, "--gang-patience", "0s")
	q.who = q.isoline.subject(b, q.cluster)
	q.churn(b)

	waiting := scaled(b, 10000)
	b.Run(fmt.Sprintf("nodes=%d/gangs=%d", q.nodes, waiting), func(b *testing.B) {
		var few time.Duration
		harness.Once(b, "few-at-once", func(b *testing.B) { few = q.cpuPerGang(b, scaled(b, 200), 3) })
		harness.Once(b, "many-at-once", func(b *testing.B) {
			if many := q.cpuPerGang(b, scaled(b, 2000), 1); few > 0 {
				b.ReportMetric(ms(few), "few-cpu-ms/gang")
				b.ReportMetric(ratio(many, few), "x-few")
			}
		})
		var empty queueCosts
		b.Run("empty", func(b *testing.B) { empty = q.measure(b, queueCosts{}) })
		b.Run("deep", func(b *testing.B) {
			stop := q.pollStatus(b)
			start := time.Now()
			gangs := q.enqueue(b, waiting, func(i int) int64 { return int64(2 + i%7) })
			filled := time.Since(start)
			stop()
			q.measure(b, empty)

			harness.Once(b, "throughout", func(b *testing.B) {
				harness.Must(b, q.areWaiting(b, gangs))
				if q.polls == 0 || q.staleReason != "" {
					b.Fatalf("in %d readings of its status, the cluster was stale: %s", q.polls, q.staleReason)
				}
				b.ReportMetric(float64(q.polls), "fresh-readings")
				b.ReportMetric(filled.Seconds(), "fill-s")
				b.ReportMetric(peakMiB(b, q.isoline.PID()), "service-MiB")
			})
		})
	})
}

// measure runs the experiments that are compared between depths. It reports ratios to
// those that have run on the empty queue.
func (q *queue) measure(b *testing.B, empty queueCosts) (costs queueCosts) {
	b.Helper()
	harness.Once(b, "pod-event", func(b *testing.B) {
		costs.podEvent = q.cpuPerPodEvent(b)
		b.ReportMetric(ms(costs.podEvent), "cpu-ms")
		if empty.podEvent > 0 {
			b.ReportMetric(ms(empty.podEvent), "empty-cpu-ms")
			b.ReportMetric(ratio(costs.podEvent, empty.podEvent), "x-empty")
		}
	})

	defer q.pollStatus(b)() // Only now, since answering costs the service CPU.
	harness.Once(b, "arrival", func(b *testing.B) {
		took := q.arrivals(b, max(q.samples/5, 3))
		b.ReportMetric(ms(took.quantile(.5)), "p50-ms")
		b.ReportMetric(ms(slices.Max(took)), "slowest-ms")
	})
	report := func(b *testing.B, took, empty samples) {
		b.ReportMetric(ms(took.quantile(.5)), "p50-ms")
		b.ReportMetric(ms(took.quantile(.99)), "p99-ms")
		if len(empty) > 0 {
			b.ReportMetric(ms(empty.quantile(.99)), "empty-p99-ms")
			b.ReportMetric(ratio(took.quantile(.5), empty.quantile(.5)), "p50-x-empty")
			b.ReportMetric(ratio(took.quantile(.99), empty.quantile(.99)), "p99-x-empty")
		}
	}
	harness.Once(b, "flip", func(b *testing.B) {
		costs.flips = q.flips(b, q.who)
		report(b, costs.flips, empty.flips)
	})
	harness.Once(b, "move", func(b *testing.B) {
		costs.moves, _ = q.moves(b, q.who)
		report(b, costs.moves, empty.moves)
	})
	return costs
}

// churn starts five pods a second until the benchmark ends, and deletes each a second
// later. They use CPU and memory, which no gang is short of.
func (q *queue) churn(b *testing.B) {
	const alive = 5
	pods := q.Client.CoreV1().Pods(metav1.NamespaceDefault)
	name := func(i int) string { return fmt.Sprint("short-", i) }
	background(b, func(ctx context.Context) {
		count := func(err error) {
			if err == nil {
				q.podEvents.Add(1)
			} else if ctx.Err() == nil {
				b.Errorf("short pods: %v", err)
			}
		}
		ticks := time.NewTicker(time.Second / alive)
		defer ticks.Stop()
		for i := 0; ctx.Err() == nil; i++ {
			pod := sandbox.Pod(name(i), nodeName(i*13%q.nodes), 0)
			pod.Labels = map[string]string{"app": "short"}
			pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: corev1.ResourceList{
				corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("4Gi"),
			}}
			_, err := pods.Create(ctx, pod, metav1.CreateOptions{})
			count(err)
			<-ticks.C
			if i >= alive {
				count(pods.Delete(ctx, name(i-alive), *metav1.NewDeleteOptions(0)))
			}
		}
	})
}

// pollStatus reads the cluster's status four times a second, until the returned function is called.
func (q *queue) pollStatus(b *testing.B) (stop func()) {
	return background(b, func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
			reply, err := q.isoline.topology.GetStatus(b.Context(), &pb.GetStatusRequest{Cluster: q.name})
			if err != nil {
				b.Errorf("status: %v", err)
				return
			}
			q.polls++
			if basis := reply.Clusters[0].Basis; basis.Stale && q.staleReason == "" {
				q.staleReason = fmt.Sprintf("at revision %d, %s", basis.Revision, basis.StaleReason)
			}
		}
	})
}

// collectGarbage keeps the garbage of earlier work out of a measurement of CPU.
func (q *queue) collectGarbage(b *testing.B) {
	b.Helper()
	_, err := q.isoline.Get("/debug/pprof/heap?gc=1")
	harness.Must(b, err)
}

// cpuPerPodEvent returns all the CPU that the service uses while only short pods come and
// go, for each creation or deletion.
func (q *queue) cpuPerPodEvent(b *testing.B) time.Duration {
	b.Helper()
	await(b, q.who.atRest)
	q.collectGarbage(b)
	stored := func() float64 { return q.isoline.Metrics().Sum("isoline_ingest_deltas_total") }
	storedBefore, events, cpu := stored(), q.podEvents.Load(), q.isoline.cpu()
	time.Sleep(max(time.Duration(scaled(b, 30))*time.Second, 5*time.Second))
	events, cpu = q.podEvents.Load()-events, q.isoline.cpu()-cpu
	if got := stored() - storedBefore; events == 0 || got < .9*float64(events) {
		b.Fatalf("the service stored %.0f of %d pod events", got, events)
	}
	return cpu / time.Duration(events)
}
