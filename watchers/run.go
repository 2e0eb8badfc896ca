package watchers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/session"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// maxAbsence is how long a run stays worth resuming without a session. Its
// watches stand still meanwhile, and the backlog would be taken for fresh.
const maxAbsence = 30 * time.Second

// A commit costs much the same for one change as for ten. So a watcher that has sent batchBurst batches in
// quick succession leaves batchInterval between the next ones, in which more changes can queue up.
const (
	batchBurst    = 20
	batchInterval = 25 * time.Millisecond
)

// run is one pass over the cluster: a snapshot of every kind, then its changes.
// Only the goroutine that serves sessions may call its methods.
type run struct {
	*Watcher
	id      string
	queue   *queue
	pace    *rate.Limiter
	cancel  context.CancelFunc
	sources *errgroup.Group
	// running ends if a source fails for good.
	running context.Context

	acked uint64
	// unacked is the batch in flight. It is sent again after a resume.
	unacked *pb.Batch
	span    trace.Span
	// As of the last acknowledged batch, listing is the kinds with a snapshot open, and
	// unreported is the kinds whose first snapshot has neither ended nor failed.
	listing, unreported sets.Set[pb.Kind]
	// leaseEnd is when the last session's lease ran out, or would have.
	leaseEnd time.Time
	// expiry ends the sources once the run is not worth resuming, as in a watcher that
	// has become the standby. It is nil until the first session has ended.
	expiry *time.Timer
}

func (w *Watcher) start(ctx context.Context) *run {
	r := &run{Watcher: w, id: rand.Text(), queue: newQueue(), listing: sets.New[pb.Kind](), unreported: sets.New(pb.Kind_KIND_SETTINGS)}
	r.pace = rate.NewLimiter(rate.Every(batchInterval), batchBurst)
	ctx, r.cancel = context.WithCancel(ctx)
	r.sources, r.running = errgroup.WithContext(ctx)

	r.sources.Go(func() error {
		settings := &pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: w.config.Settings}}
		newFeed(r.queue, pb.Kind_KIND_SETTINGS).replace(r.running, settings)
		return nil
	})
	configureUFM := r.startFabrics()
	for _, resource := range w.resources {
		r.unreported.Insert(resource.ID)
		lw := w.newListWatch(resource, newFeed(r.queue, resource.ID))
		if resource.ID == pb.Kind_KIND_VOLCANO_CONFIG {
			lw.onSingleton = configureUFM
		}
		r.sources.Go(func() error { return lw.run(r.running) })
	}
	return r
}

func (r *run) stop() {
	if r == nil {
		return
	}
	r.cancel()
	_ = r.sources.Wait() // sendBatches has reported it
	if r.unacked != nil {
		telemetry.End(r.span, errors.New("the watcher started again from snapshots"))
	}
}

// cursor returns where the run could go on from, or nil. The service forgets an
// open snapshot when its stream ends, so a run that has one cannot be resumed.
func (r *run) cursor() *pb.Cursor {
	if r == nil || r.acked == 0 || r.listing.Len() > 0 || time.Since(r.leaseEnd) > maxAbsence {
		return nil
	}
	return &pb.Cursor{Run: r.id, Sequence: r.acked}
}

// sendBatches runs until the session ends. A batch is whatever queued up while
// the one before was committed. Only a steady stream of changes is ever delayed.
func (r *run) sendBatches(ctx context.Context, s *ingestSession) error {
	if r.expiry != nil && !r.expiry.Stop() {
		return errors.New("the watcher was away too long to resume")
	}
	defer func() {
		r.leaseEnd = s.HeldUntil() // not now: a frozen process learns late that its session is over
		r.expiry = time.AfterFunc(time.Until(r.leaseEnd)+maxAbsence, r.cancel)
	}()
	for {
		if r.unacked == nil {
			select {
			case <-ctx.Done():
				return nil
			case <-r.running.Done():
				return session.Fatal(r.sources.Wait())
			case first := <-r.queue.items:
				sleep(ctx, r.pace.Reserve().Delay())
				r.formBatch(ctx, first)
			}
		}
		s.Send(&pb.IngestRequest{Message: &pb.IngestRequest_Batch{Batch: r.unacked}})
		select {
		case <-ctx.Done():
			return nil
		case message := <-s.Messages:
			if got, want := message.GetAck().GetSequence(), r.unacked.Cursor.Sequence; got != want {
				return fmt.Errorf("the service acknowledged batch %d in place of %d", got, want)
			}
			r.acknowledge(message.GetAck())
		}
	}
}

func (r *run) formBatch(ctx context.Context, first queued) {
	items := r.queue.batch(first)
	var keys []string
	for _, item := range items[:min(len(items), 10)] {
		if delta := item.GetDelta(); delta != nil {
			keys = append(keys, fact.Target(delta).String())
		}
	}
	ctx, r.span = r.tel.Tracer().Start(ctx, "watch", trace.WithNewRoot(), trace.WithTimestamp(first.at), trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(telemetry.Cluster(r.config.Cluster), attribute.Int("isoline.items", len(items)), attribute.StringSlice("isoline.keys", keys)))
	r.unacked = &pb.Batch{Cursor: &pb.Cursor{Run: r.id, Sequence: r.acked + 1}, Traceparent: telemetry.Traceparent(ctx), Items: items}
}

func (r *run) acknowledge(ack *pb.Ack) {
	for _, item := range r.unacked.Items {
		switch item := item.Item.(type) {
		case *pb.Item_SnapshotBegin:
			r.listing.Insert(item.SnapshotBegin.Kind)
		case *pb.Item_SnapshotEnd:
			r.listing.Delete(item.SnapshotEnd.Kind)
			r.unreported.Delete(item.SnapshotEnd.Kind)
		case *pb.Item_Interruption:
			if !item.Interruption.Resumable {
				r.listing.Delete(item.Interruption.Kind)
			}
			r.unreported.Delete(item.Interruption.Kind)
		}
	}
	r.span.SetAttributes(attribute.Int64("isoline.revision", int64(ack.Revision)))
	r.span.End()
	r.acked, r.unacked = ack.Sequence, nil
	if r.unreported.Len() == 0 && !r.listed.Swap(true) {
		r.tel.Log.Info("the cluster is listed; following changes", "revision", ack.Revision)
	}
}
