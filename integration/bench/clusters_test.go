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
	s := startService(b)
	var feeders []*feeder
	grow := func() *feeder {
		feeders = append(feeders, s.feed(b, cluster{fmt.Sprint("site-", len(feeders)), scaled(b, 5000), scaled(b, 150000)}))
		return feeders[len(feeders)-1]
	}
	first := grow()
	b.Run(first.String(), func(b *testing.B) {
		var one footprint
		harness.Once(b, "one", func(b *testing.B) {
			first.send(b, first.snapshot(b)...)
			one = s.measure(b, feeders)
		})
		harness.Once(b, "during-snapshot", func(b *testing.B) { s.queryDuringSnapshot(b, first.cluster, grow()) })
		harness.Once(b, "ten", func(b *testing.B) {
			for len(feeders) < 10 {
				f := grow()
				f.send(b, f.snapshot(b)...)
			}
			ten := s.measure(b, feeders)
			b.ReportMetric(ten.peak/one.peak, "memory-x-one")
			b.ReportMetric(ratio(ten.start, one.start), "start-x-one")
			b.ReportMetric(ratio(ten.delta, one.delta), "delta-x-one")
		})
	})
}

// measure restarts the service, and then adds pods to the first cluster, one to a batch.
func (s *service) measure(b *testing.B, feeders []*feeder) (f footprint) {
	b.Helper()
	s.Stop()
	f.start = timed(func() {
		s.Restart()
		awaitReady(b, s.Process)
	})
	for _, each := range feeders {
		each.session(b)
		await(b, func() error { return s.holds(b, each.cluster, false) })
	}
	f.peak = peakMiB(b, s.PID())

	c, model, n := feeders[0].cluster, modelPod(b), scaled(b, 10000)
	time.Sleep(2 * time.Second) // for the collector to finish with the garbage of the start
	before, acks, revision := s.cpu(), samples{}, feeders[0].send(b, &pb.Batch{})
	for i := range n {
		batch := &pb.Batch{Items: []*pb.Item{put(pb.Kind_KIND_POD, c.pod(model, c.pods+len(feeders)*n+i))}}
		acks = append(acks, timed(func() {
			if revision++; feeders[0].send(b, batch) != revision {
				b.Fatalf("delta %d did not make revision %d", i, revision)
			}
		}))
	}
	c.pods += n
	await(b, func() error { return s.holds(b, c, false) })
	f.delta, f.ack = (s.cpu()-before)/time.Duration(n), acks.quantile(.5)

	b.ReportMetric(f.start.Seconds(), "start-s")
	b.ReportMetric(f.peak, "peak-MiB")
	b.ReportMetric(ms(f.delta), "delta-cpu-ms")
	b.ReportMetric(ms(f.ack), "delta-ack-ms")
	return f
}

// queryDuringSnapshot asks for one cluster's tree, at rest and then while another cluster
// sends its first snapshot.
func (s *service) queryDuringSnapshot(b *testing.B, queried cluster, listed *feeder) {
	b.Helper()
	batches := listed.snapshot(b)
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
	busy := during(func() { listed.send(b, batches...) })
	harness.Eventually(b, func() error { return s.holds(b, listed.cluster, false) })

	b.ReportMetric(ms(rest.quantile(.5)), "rest-p50-ms")
	b.ReportMetric(ms(rest.quantile(.99)), "rest-p99-ms")
	b.ReportMetric(ms(busy.quantile(.99)), "p99-ms")
	b.ReportMetric(ratio(busy.quantile(.99), rest.quantile(.99)), "x-rest")
}
