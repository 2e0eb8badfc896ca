package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/integration/harness"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// goMemoryLimit is what the chart sets for a replica whose memory limit is 8Gi.
const goMemoryLimit = 8 << 30 * 9 / 10

// fleet is one service with many clusters.
type fleet struct {
	*service
	feeders []*feeder
	// peak is the most resident memory that any of the service's processes has had, in MiB.
	peak float64
}

// BenchmarkFleet runs one replica with 100 clusters. BENCH_SHRINK makes them fewer, not smaller.
func BenchmarkFleet(b *testing.B) {
	const nodes, pods = 5000, 20000
	clusters := scaled(b, 100)
	b.Run(fmt.Sprintf("clusters=%d/nodes=%d/pods=%d", clusters, clusters*nodes, clusters*pods), func(b *testing.B) {
		f := &fleet{service: startService(b, fmt.Sprint("GOMEMLIMIT=", goMemoryLimit))}
		for i := range clusters {
			f.feeders = append(f.feeders, f.feed(b, cluster{fmt.Sprintf("site-%03d", i), nodes, pods}))
		}
		harness.Once(b, "first-snapshots", f.firstSnapshots)
		if b.Failed() {
			return
		}
		harness.Once(b, "restart", f.restart)
		for _, gang := range []int{2304, 64} {
			harness.Once(b, fmt.Sprint("place/gang=", gang), func(b *testing.B) { f.place(b, gang) })
		}
		harness.Once(b, "memory", func(b *testing.B) {
			b.ReportMetric(max(f.peak, peakMiB(b, f.PID()))/1024, "peak-GiB")
			b.ReportMetric(f.liveHeap(b)/(1<<30), "live-GiB")
		})
	})
}

// firstSnapshots lists a few clusters at a time. The generator shares the processor, so the time includes its work.
func (f *fleet) firstSnapshots(b *testing.B) {
	const maxRepeated = 10
	var group errgroup.Group
	group.SetLimit(3)
	var repeated atomic.Int32
	model, used, start := modelPod(b), harness.MeterCPU(b), time.Now()
	for _, each := range f.feeders {
		group.Go(func() error {
			batches, err := each.encodeSnapshot(model)
			if err != nil {
				return err
			}
			// A watcher whose session ends during a snapshot lists again.
			return wait.PollUntilContextTimeout(b.Context(), time.Second, patience, true, func(context.Context) (bool, error) {
				session := each.current.Load()
				if session == nil {
					return false, nil
				}
				_, err := each.sendOn(session, batches)
				if err != nil && repeated.Add(1) > maxRepeated {
					return false, err
				}
				return err == nil, nil
			})
		})
	}
	harness.Must(b, group.Wait())
	f.awaitFresh(b)
	b.ReportMetric(time.Since(start).Seconds(), "s")
	b.ReportMetric(float64(repeated.Load()), "repeated")
	used().Report(b)

	var bytes float64
	harness.Must(b, f.connect(b).QueryRow(b.Context(), `SELECT pg_database_size(current_database())`).Scan(&bytes))
	b.ReportMetric(bytes/(1<<30), "disk-GiB")
}

func (f *fleet) awaitFresh(b *testing.B) {
	b.Helper()
	for _, each := range f.feeders {
		await(b, func() error { return f.holds(b, each.cluster, false) })
	}
}

// restart does not take the replica's word alone: after a minute it says that it is ready with the clusters that it has.
func (f *fleet) restart(b *testing.B) {
	f.peak = peakMiB(b, f.PID())
	f.Stop()
	used, start := harness.MeterCPU(b), time.Now()
	f.Restart()
	awaitReady(b, f.Process)
	for _, each := range f.feeders {
		await(b, func() error {
			reply, err := f.topology.GetStatus(b.Context(), &pb.GetStatusRequest{Cluster: each.name})
			if err != nil {
				return err
			}
			return each.countedIn(reply.Clusters[0])
		})
	}
	b.ReportMetric(time.Since(start).Seconds(), "ready-s")
	used().Report(b)
	f.awaitFresh(b)
	b.ReportMetric(time.Since(start).Seconds(), "fresh-s")
}

// place asks all clusters at once, and each of them alone, in turns.
func (f *fleet) place(b *testing.B, pods int) {
	const rounds = 20
	var all, one samples
	for range rounds {
		all = append(all, f.timePlace(b, "", pods, len(f.feeders)))
		for _, each := range f.feeders {
			one = append(one, f.timePlace(b, each.name, pods, 1))
		}
	}
	b.ReportMetric(ms(all.quantile(.5)), "all-p50-ms")
	b.ReportMetric(ms(one.quantile(.5)), "one-p50-ms")
	b.ReportMetric(ratio(all.quantile(.5), one.quantile(.5)), "x-one")
}
