package agents

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

// commitTimeout ends a commit on a database connection that has gone silent.
const commitTimeout = 90 * time.Second

// Ingest implements the AgentService.
func (s *Server) Ingest(stream pb.AgentService_IngestServer) error {
	send := rpc.Serialized(stream.Send)
	session := &session[*pb.IngestRequest]{
		Server: s, role: store.Watcher, recv: stream.Recv, work: make(chan *pb.IngestRequest, 1),
		sendLease: func(l *pb.Lease) error {
			return send(&pb.IngestResponse{Message: &pb.IngestResponse_Lease{Lease: l}, AcceptsResumption: true})
		},
	}
	return session.run(stream.Context(), func(ctx context.Context) error {
		open := snapshots{}
		for {
			select {
			case <-ctx.Done():
				return nil
			case request := <-session.work:
				ack, err := s.ingest(ctx, session.grant.Lease, open, request.GetBatch())
				if err != nil {
					return err
				}
				if err := send(&pb.IngestResponse{Message: &pb.IngestResponse_Ack{Ack: ack}}); err != nil {
					return err
				}
			}
		}
	})
}

func (s *Server) ingest(ctx context.Context, lease *store.Lease, open snapshots, batch *pb.Batch) (ack *pb.Ack, err error) {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	ctx, span := s.tel.Tracer().Start(telemetry.Continue(ctx, batch.Traceparent), "ingest", trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(telemetry.Cluster(lease.Cluster), attribute.Int("isoline.items", len(batch.Items))))
	defer func() { telemetry.End(span, err) }()

	commit := store.Commit{Cluster: lease.Cluster, Lease: lease, Cursor: batch.Cursor, Traceparent: telemetry.Traceparent(ctx)}
	if batch.Cursor.GetSequence() == 1 {
		commit.Deltas = forgetLaterKinds()
	}
	for _, item := range batch.Items {
		if err := open.add(&commit, item); err != nil {
			return nil, err
		}
	}

	start := time.Now()
	ctx, committing := s.tel.Tracer().Start(ctx, "commit")
	entries, err := s.replica.Commit(ctx, commit)
	telemetry.End(committing, err)
	if err != nil {
		return nil, err
	}
	s.commitSeconds.Observe(time.Since(start).Seconds())
	s.deltas.WithLabelValues(lease.Cluster).Add(float64(len(entries[0].Deltas)))
	if slices.ContainsFunc(batch.Items, func(item *pb.Item) bool { return item.GetSnapshotEnd() != nil }) {
		// A watcher turns ready on this acknowledgement, and a query that follows should see the snapshot.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, _ = s.replica.Await(ctx, lease.Cluster, entries[0].Revision)
	}
	return &pb.Ack{Sequence: batch.Cursor.Sequence, Revision: entries[0].Revision}, nil
}

// lastReleasedKind is the highest kind that the first release's watcher sends.
const lastReleasedKind = pb.Kind_KIND_CLUSTER_RESOURCE_BINDING

// forgetLaterKinds begins a watcher's run. After a rollback it may not know the later kinds, such as
// devices and JobSets, which would otherwise stay fresh with nothing following them.
func forgetLaterKinds() (deltas []*pb.Delta) {
	for _, kind := range kinds.All {
		if kind.ID > lastReleasedKind {
			deltas = append(deltas, fact.Remove(fact.FreshnessKey(kind.ID)))
		}
	}
	return deltas
}

// snapshots is a stream's open snapshots. They die with it, so one that is cut
// short removes nothing.
type snapshots map[pb.Kind]snapshot

type snapshot struct {
	id   uint64
	seen sets.Set[fact.Key]
	// background is true if the kind's watch goes on meanwhile.
	background bool
}

// builtInNotFound is the cause shown when a watcher reports a built-in kind as absent.
const builtInNotFound = "the API server, or a proxy before it, answers 404 for this built-in kind"

// add enters one item in a commit.
func (open snapshots) add(c *store.Commit, item *pb.Item) error {
	var kind pb.Kind
	mark := func(state pb.FreshnessState, cause string) {
		c.Deltas = append(c.Deltas, fact.Put(fact.Freshness(kind, state, cause)))
	}
	switch item := item.Item.(type) {
	case *pb.Item_Delta:
		key := fact.Target(item.Delta)
		if strings.ContainsRune(key.Namespace+key.Name, 0) {
			return status.Errorf(codes.InvalidArgument, "the key %q holds a NUL character", key)
		}
		kind, c.Deltas = key.Kind, append(c.Deltas, item.Delta)
		if s, ok := open[kind]; ok {
			s.seen.Insert(key)
		}

	case *pb.Item_SnapshotBegin:
		kind = item.SnapshotBegin.Kind
		open[kind] = snapshot{item.SnapshotBegin.Id, sets.New[fact.Key](), item.SnapshotBegin.Background}
		if !open[kind].background {
			mark(pb.FreshnessState_FRESHNESS_STATE_LISTING, "")
		}

	case *pb.Item_SnapshotEnd:
		kind = item.SnapshotEnd.Kind
		s, ok := open[kind]
		if !ok || s.id != item.SnapshotEnd.Id {
			return status.Errorf(codes.InvalidArgument, "snapshot %d of %s ends, but is not open", item.SnapshotEnd.Id, fact.KindName(kind))
		}
		delete(open, kind)
		if item.SnapshotEnd.Absent {
			// A 404 does not say that the objects are gone, so their facts stay.
			if known := kinds.ByID(kind); known != nil && known.Custom {
				mark(pb.FreshnessState_FRESHNESS_STATE_ABSENT, "")
			} else {
				mark(pb.FreshnessState_FRESHNESS_STATE_RETRYING, builtInNotFound)
			}
			break
		}
		for i, earlier := range c.Deltas { // these are not stored yet, so the sweep would miss them
			if key := fact.Target(earlier); key.Kind == kind && !s.seen.Has(key) {
				c.Deltas[i] = fact.Remove(key)
			}
		}
		c.Sweeps = append(c.Sweeps, store.Sweep{Kind: kind, Keep: s.seen})
		if !s.background {
			c.Deltas = append(c.Deltas, fact.Put(view.Listed(kind, time.Now())))
		}

	case *pb.Item_Interruption:
		kind = item.Interruption.Kind
		if !item.Interruption.Resumable {
			delete(open, kind)
		}
		mark(pb.FreshnessState_FRESHNESS_STATE_RETRYING, item.Interruption.Error)

	case *pb.Item_Resumption:
		kind = item.Resumption.Kind
		if s, listing := open[kind]; listing && !s.background {
			mark(pb.FreshnessState_FRESHNESS_STATE_LISTING, "")
		} else {
			c.Deltas = append(c.Deltas, fact.Put(view.Listed(kind, time.Now())))
		}
	}
	if !fact.Watched(kind) {
		return status.Errorf(codes.InvalidArgument, "a watcher may not send the kind %s; if the watcher is newer than the service, upgrade the service first", fact.KindName(kind))
	}
	return nil
}
