package bench

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/session"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// batchItems is the size of a watcher's batches during a snapshot.
const batchItems = 1000

// feeder stands in for one cluster's API server and watcher. It holds a real session, and
// sends what the watcher's own normalizers make of generated objects.
type feeder struct {
	cluster
	current atomic.Pointer[openSession]
	acked   atomic.Uint64
}

type openSession struct {
	*session.Session[pb.IngestRequest, pb.IngestResponse]
	ended <-chan struct{}
}

// feed opens a session, and resumes it after each restart of the service, until b ends.
func (s *service) feed(b *testing.B, c cluster) *feeder {
	b.Helper()
	f := &feeder{cluster: c}
	agent := &session.Agent[pb.IngestRequest, pb.IngestResponse]{
		Config: session.Config{Servers: []string{s.Address}, Cluster: c.name}, Log: slog.New(slog.DiscardHandler),
		Open: pb.AgentServiceClient.Ingest, Lease: (*pb.IngestResponse).GetLease,
		Hello: func(_ context.Context, hello *pb.Hello) (*pb.IngestRequest, error) {
			hello.ClusterUid, hello.Resume = string(c.uid("kube-system")), f.cursor(0)
			return &pb.IngestRequest{Message: &pb.IngestRequest_Hello{Hello: hello}}, nil
		},
		Heartbeat: func(h *pb.Heartbeat) *pb.IngestRequest {
			return &pb.IngestRequest{Message: &pb.IngestRequest_Heartbeat{Heartbeat: h}}
		},
		Serve: func(ctx context.Context, s *session.Session[pb.IngestRequest, pb.IngestResponse]) error {
			f.current.Store(&openSession{s, ctx.Done()})
			<-ctx.Done()
			f.current.Store(nil)
			return nil
		},
	}
	background(b, func(ctx context.Context) {
		if err := agent.Run(ctx); err != nil {
			b.Error(err)
		}
	})
	f.session(b)
	return f
}

func (f *feeder) cursor(ahead uint64) *pb.Cursor {
	return &pb.Cursor{Run: "bench", Sequence: f.acked.Load() + ahead}
}

func (f *feeder) session(b *testing.B) (s *openSession) {
	b.Helper()
	harness.Eventually(b, func() error {
		if s = f.current.Load(); s == nil {
			return fmt.Errorf("cluster %s has no session", f.name)
		}
		return nil
	})
	return s
}

func put(kind pb.Kind, object runtime.Object) *pb.Item {
	f := kinds.ByID(kind).Normalize(object)
	f.ResourceVersion = "123456789"
	return &pb.Item{Item: &pb.Item_Delta{Delta: fact.Put(f)}}
}

// snapshot returns the batches that list every kind, already encoded, so that the
// generator's own work and garbage stay out of the measurement.
func (c cluster) snapshot(b *testing.B) []*pb.Batch {
	b.Helper()
	batches, err := c.encodeSnapshot(modelPod(b))
	harness.Must(b, err)
	return batches
}

func (c cluster) encodeSnapshot(model *corev1.Pod) (batches []*pb.Batch, err error) {
	var items []*pb.Item
	for _, kind := range slices.DeleteFunc(fact.Kinds(), func(k pb.Kind) bool { return !fact.Watched(k) }) {
		items = append(items, &pb.Item{Item: &pb.Item_SnapshotBegin{SnapshotBegin: &pb.SnapshotBegin{Kind: kind, Id: 1}}})
		switch kind {
		case pb.Kind_KIND_NODE:
			for i := range c.nodes {
				node := c.node(i)
				node.UID, node.CreationTimestamp = c.uid(node.Name), created
				items = append(items, put(kind, node))
			}
		case pb.Kind_KIND_POD:
			for pod := range c.allPods(model) {
				items = append(items, put(kind, pod))
			}
		case pb.Kind_KIND_NAMESPACE:
			items = append(items, put(kind, c.trainingNamespace()))
		case pb.Kind_KIND_PRIORITY_CLASS:
			items = append(items, put(kind, c.trainingClass()))
		}
		items = append(items, &pb.Item{Item: &pb.Item_SnapshotEnd{SnapshotEnd: &pb.SnapshotEnd{Kind: kind, Id: 1}}})
	}
	for chunk := range slices.Chunk(items, batchItems) {
		wire, err := proto.Marshal(&pb.Batch{Items: chunk})
		if err != nil {
			return nil, err
		}
		batch := &pb.Batch{}
		batch.ProtoReflect().SetUnknown(wire) // These bytes are sent as they are.
		batches = append(batches, batch)
	}
	return batches, nil
}

// send returns once the batches are durable, with the revision after the last.
func (f *feeder) send(b *testing.B, batches ...*pb.Batch) uint64 {
	b.Helper()
	revision, err := f.sendOn(f.session(b), batches)
	harness.Must(b, err)
	return revision
}

func (f *feeder) sendOn(s *openSession, batches []*pb.Batch) (revision uint64, err error) {
	for _, batch := range batches {
		batch.Cursor = f.cursor(1)
		s.Send(&pb.IngestRequest{Message: &pb.IngestRequest_Batch{Batch: batch}})
		select {
		case message := <-s.Messages:
			f.acked.Add(1)
			revision = message.GetAck().GetRevision()
		case <-s.ended:
			return 0, fmt.Errorf("the session of cluster %s ended", f.name)
		}
	}
	return revision, nil
}
