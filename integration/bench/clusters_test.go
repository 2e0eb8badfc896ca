package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/isoline-project/isoline/integration/harness"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// footprint is what a service costs with some number of clusters.
type footprint struct {
	start time.Duration
	peak  float64
	// delta is the service's CPU time for one delta, and ack the median wait until it is durable.
	delta, ack time.Duration
}

// BenchmarkClusters grows one service from one cluster to ten.
func BenchmarkClusters(b *testing.B) {
	var clusters []cluster
	for i := range 10 {
		clusters = append(clusters, cluster{fmt.Sprint("site-", i), scaled(b, 5000), scaled(b, 150000)})
	}
	s := startService(b)
	b.Run(clusters[0].String(), func(b *testing.B) {
		fill := func(b *testing.B, c cluster) { s.feed(b, c).send(b, c.snapshot(b)...) }
		var one footprint
		once(b, "one", func(b *testing.B) {
			fill(b, clusters[0])
			one = s.measure(b, clusters[:1])
		})
		once(b, "during-snapshot", func(b *testing.B) { s.queryDuringSnapshot(b, clusters[0], clusters[1]) })
		once(b, "ten", func(b *testing.B) {
			for _, c := range clusters[2:] {
				fill(b, c)
			}
			ten := s.measure(b, clusters)
			b.ReportMetric(ten.peak/one.peak, "memory-x-one")
			b.ReportMetric(ratio(ten.start, one.start), "start-x-one")
			b.ReportMetric(ratio(ten.delta, one.delta), "delta-x-one")
		})
	})
}

// measure restarts the service, and then adds pods to the first cluster, one to a batch.
func (s *service) measure(b *testing.B, clusters []cluster) (f footprint) {
	b.Helper()
	s.Stop()
	f.start = timed(func() {
		s.Restart()
		awaitReady(b, s.Process)
	})
	var feeders []*feeder
	for _, c := range clusters {
		feeders = append(feeders, s.feed(b, c))
		await(b, func() error { return s.holds(b, c, false) })
	}
	f.peak = peakMiB(b, s.PID())

	c, model, n := clusters[0], modelPod(b), scaled(b, 10000)
	cpu := func() time.Duration {
		return time.Duration(s.Metrics().Sum("process_cpu_seconds_total") * float64(time.Second))
	}
	time.Sleep(2 * time.Second) // for the collector to finish with the garbage of the start
	before, acks, revision := cpu(), samples{}, feeders[0].send(b, &pb.Batch{})
	for i := range n {
		batch := &pb.Batch{Items: []*pb.Item{put(pb.Kind_KIND_POD, c.pod(model, c.pods+len(clusters)*n+i))}}
		acks = append(acks, timed(func() {
			if revision++; feeders[0].send(b, batch) != revision {
				b.Fatalf("delta %d did not make revision %d", i, revision)
			}
		}))
	}
	c.pods += n
	await(b, func() error { return s.holds(b, c, false) })
	f.delta, f.ack = (cpu()-before)/time.Duration(n), acks.quantile(.5)

	b.ReportMetric(f.start.Seconds(), "start-s")
	b.ReportMetric(f.peak, "peak-MiB")
	b.ReportMetric(ms(f.delta), "delta-cpu-ms")
	b.ReportMetric(ms(f.ack), "delta-ack-ms")
	return f
}

// queryDuringSnapshot asks for one cluster's tree, at rest and then while another cluster
// sends its first snapshot.
func (s *service) queryDuringSnapshot(b *testing.B, queried, listed cluster) {
	b.Helper()
	s.feed(b, queried)
	feeder, batches := s.feed(b, listed), listed.snapshot(b)
	during := func(work func()) (took samples) {
		stop := background(b, func(ctx context.Context) {
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				took = append(took, timed(func() {
					reply, err := s.topology.GetTree(b.Context(), &pb.GetTreeRequest{Cluster: queried.name})
					if err != nil || int(reply.Clusters[0].GetTotal().GetNodes()) != queried.nodes {
						b.Errorf("the tree is wrong: %v", err)
					}
				}))
			}
		})
		work()
		stop()
		return took
	}
	rest := during(func() { time.Sleep(time.Duration(scaled(b, 10000)) * time.Millisecond) })
	busy := during(func() { feeder.send(b, batches...) })
	harness.Eventually(b, func() error { return s.holds(b, listed, false) })

	b.ReportMetric(ms(rest.quantile(.5)), "rest-p50-ms")
	b.ReportMetric(ms(rest.quantile(.99)), "rest-p99-ms")
	b.ReportMetric(ms(busy.quantile(.99)), "p99-ms")
	b.ReportMetric(ratio(busy.quantile(.99), rest.quantile(.99)), "x-rest")
}
