package agents_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/session"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/internal/test/await"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/agents"
	"github.com/isoline-project/isoline/services/topology/follow"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/query"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// update is a result that needs no kind.
type update func(*plan.Input, *plan.Outputs)

func (update) Needs() []pb.Kind { return nil }

func (u update) Update(in *plan.Input, out *plan.Outputs) time.Time {
	u(in, out)
	return time.Time{}
}

var rule = fact.Key{Kind: pb.Kind_KIND_NODE_READINESS_RULE, Name: "rule"}

// writeToEachNode is the one result whose steps the tests' writers take.
func writeToEachNode(in *plan.Input, out *plan.Outputs) {
	for _, c := range in.Changes {
		if c.Key.Kind == pb.Kind_KIND_NODE {
			out.Set(c.Key.Name, plan.Output{Steps: []plan.Step{{
				Intent:   &pb.Intent{Target: c.New.Key, Observed: c.New, Action: &pb.Intent_Delete{Delete: &pb.Delete{}}},
				Concerns: []fact.Key{rule, rule}, Cumulative: true,
			}}})
		}
	}
}

// faultyTracing panics once, when a span of the given name starts. That puts a panic in
// whichever of a stream's goroutines starts it.
type faultyTracing struct {
	noop.TracerProvider
	span *atomic.Value
}

func (f faultyTracing) Tracer(string, ...trace.TracerOption) trace.Tracer {
	return faultyTracer{span: f.span}
}

type faultyTracer struct {
	noop.Tracer
	span *atomic.Value
}

func (f faultyTracer) Start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	if f.span.CompareAndSwap(name, "") {
		panic("a bug")
	}
	return f.Tracer.Start(ctx, name, options...)
}

// service is the AgentService over gRPC, with a replica and a database.
type service struct {
	t       *testing.T
	store   *store.Store
	replica *follow.Replica
	address string
	panicIn atomic.Value
	// writes, if set before a cluster connects, takes the place of writeToEachNode.
	writes  atomic.Pointer[update]
	running sync.WaitGroup
}

// serve starts a service in which faulty runs before writeToEachNode.
func serve(t *testing.T, faulty update) *service {
	t.Parallel()
	s, tel, ctx := &service{t: t}, telemetry.Discard(), t.Context()
	var err error
	s.store, err = store.Open(ctx, pgtest.URL(t), tel.Tracing)
	must(t, err)
	t.Cleanup(s.store.Close)
	tel.Tracing = faultyTracing{span: &s.panicIn}

	s.replica = follow.NewReplica(s.store, tel)
	s.replica.NewDeriver = func(cluster string) *view.Deriver {
		d := view.NewDeriver(cluster)
		d.Replace(pb.Feature_FEATURE_READINESS, faulty)
		d.Replace(pb.Feature_FEATURE_PODGROUPS, *cmp.Or(s.writes.Load(), new(update(writeToEachNode))))
		return d
	}
	server := rpc.Transport{}.NewServer(tel, query.Status)
	pb.RegisterAgentServiceServer(server, agents.NewServer(s.store, s.replica, tel, ctx.Done()))
	listener, err := rpc.Transport{}.Listen("127.0.0.1:0")
	must(t, err)
	s.address = listener.Addr().String()
	s.running.Go(func() { s.replica.Run(ctx) })
	s.running.Go(func() { _ = rpc.Serve(ctx, server, listener) })
	t.Cleanup(s.running.Wait)
	await.True(t, "the replica to be ready", func() bool { return s.replica.Ready() == nil })
	return s
}

// cluster is a watcher and a writer, both run by [session.Agent].
type cluster struct {
	*service
	name    string
	batches chan *pb.Batch
	acks    chan *pb.Ack
	// written has the targets of the orders that the writer got.
	written  sync.Map
	sequence uint64
	run      string
	// watcherSessions and writerSessions count the sessions that were opened.
	watcherSessions, writerSessions atomic.Int32
}

func (s *service) connect(name string) *cluster {
	c := &cluster{service: s, name: name, run: "run", batches: make(chan *pb.Batch), acks: make(chan *pb.Ack, 1)}
	config, log := session.Config{Servers: []string{s.address}, Cluster: name}, slog.New(slog.DiscardHandler)
	watcher := &session.Agent[pb.IngestRequest, pb.IngestResponse]{
		Config: config, Log: log, Open: pb.AgentServiceClient.Ingest, Lease: (*pb.IngestResponse).GetLease, Serve: c.watch(),
		Hello: func(_ context.Context, h *pb.Hello) (*pb.IngestRequest, error) {
			h.ClusterUid = name
			return &pb.IngestRequest{Message: &pb.IngestRequest_Hello{Hello: h}}, nil
		},
		Heartbeat: func(h *pb.Heartbeat) *pb.IngestRequest {
			return &pb.IngestRequest{Message: &pb.IngestRequest_Heartbeat{Heartbeat: h}}
		},
	}
	writer := &session.Agent[pb.ApplyRequest, pb.ApplyResponse]{
		Config: config, Log: log, Open: pb.AgentServiceClient.Apply, Lease: (*pb.ApplyResponse).GetLease, Serve: c.write,
		Hello: func(_ context.Context, h *pb.Hello) (*pb.ApplyRequest, error) {
			h.ClusterUid, h.Features, h.Concurrency = name, []pb.Feature{pb.Feature_FEATURE_PODGROUPS}, 4
			return &pb.ApplyRequest{Message: &pb.ApplyRequest_Hello{Hello: h}}, nil
		},
		Heartbeat: func(h *pb.Heartbeat) *pb.ApplyRequest {
			return &pb.ApplyRequest{Message: &pb.ApplyRequest_Heartbeat{Heartbeat: h}}
		},
	}
	for _, run := range []func(context.Context) error{watcher.Run, writer.Run} {
		s.running.Go(func() {
			if err := run(s.t.Context()); err != nil {
				s.t.Error(err)
			}
		})
	}
	c.add("first")
	c.awaitWrite("first")
	return c
}

// watch sends each batch until it is acknowledged, in a later session if need be.
func (c *cluster) watch() func(context.Context, *session.Session[pb.IngestRequest, pb.IngestResponse]) error {
	var unacked *pb.Batch
	return func(ctx context.Context, s *session.Session[pb.IngestRequest, pb.IngestResponse]) error {
		c.watcherSessions.Add(1)
		for {
			if unacked == nil {
				select {
				case <-ctx.Done():
					return nil
				case unacked = <-c.batches:
				}
			}
			s.Send(&pb.IngestRequest{Message: &pb.IngestRequest_Batch{Batch: unacked}})
			select {
			case <-ctx.Done():
				return nil
			case message := <-s.Messages:
				unacked = nil
				c.acks <- message.GetAck()
			}
		}
	}
}

func (c *cluster) write(ctx context.Context, s *session.Session[pb.ApplyRequest, pb.ApplyResponse]) error {
	c.writerSessions.Add(1)
	for {
		select {
		case <-ctx.Done():
			return nil
		case message := <-s.Messages:
			if !s.Held() {
				return errors.New("an order came without the lease")
			}
			order := message.GetOrder()
			c.written.Store(order.Intent.Target.Name, true)
			outcome := &pb.Outcome{Result: pb.OutcomeResult_OUTCOME_RESULT_APPLIED}
			s.Send(&pb.ApplyRequest{Message: &pb.ApplyRequest_Report{Report: &pb.Report{Id: order.Id, Outcome: outcome}}})
		}
	}
}

// add returns once the service has stored a node.
func (c *cluster) add(node string) {
	c.t.Helper()
	c.send(&pb.Item{Item: &pb.Item_Delta{Delta: fact.Put(&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: node}})}})
}

// send returns once the service has stored a batch.
func (c *cluster) send(items ...*pb.Item) *pb.Ack {
	c.t.Helper()
	c.sequence++
	batch := &pb.Batch{Cursor: &pb.Cursor{Run: c.run, Sequence: c.sequence}, Items: items}
	go func() {
		select {
		case c.batches <- batch:
		case <-c.t.Context().Done():
		}
	}()
	return await.Receive(c.t, "an acknowledgement", c.acks)
}

func (c *cluster) wasWritten(node string) bool {
	_, ok := c.written.Load(node)
	return ok
}

func (c *cluster) awaitWrite(node string) {
	c.t.Helper()
	await.True(c.t, "a write to "+node+" in cluster "+c.name, func() bool { return c.wasWritten(node) })
}

func (c *cluster) view() *view.View {
	v, _ := c.replica.Cluster(c.name).View()
	return v
}

func (c *cluster) wantSessions(watcher, writer int32) {
	c.t.Helper()
	if w, x := c.watcherSessions.Load(), c.writerSessions.Load(); w != watcher || x != writer {
		c.t.Errorf("cluster %s had %d watcher and %d writer sessions, want %d and %d", c.name, w, x, watcher, writer)
	}
}

func TestWritesGoOnWhileAnotherResultsTaskRuns(t *testing.T) {
	var running atomic.Int32
	c := serve(t, func(in *plan.Input, _ *plan.Outputs) {
		if running.CompareAndSwap(0, 1) {
			in.Background(func(ctx context.Context) { <-ctx.Done() })
		}
	}).connect("a")

	// This outlasts the lease that was in force when the task began.
	watchedUntil := c.view().WatchedUntil
	await.True(t, "the lease's term to pass", func() bool { return time.Now().After(watchedUntil) })
	c.add("second")
	c.awaitWrite("second")
	if running.Load() == 0 {
		t.Error("no task was started")
	}
	c.wantSessions(1, 1)
}

func TestSessionsOutlastAResultThatFailsForOneCluster(t *testing.T) {
	for name, fail := range map[string]func(fixed context.Context){
		"it blocks": func(fixed context.Context) { <-fixed.Done() },
		"it panics": func(fixed context.Context) {
			if fixed.Err() == nil {
				panic("a bug")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			fixed, fix := context.WithCancel(t.Context())
			defer fix()
			s := serve(t, func(in *plan.Input, _ *plan.Outputs) {
				if in.State.Node("poison") != nil {
					fail(fixed)
				}
			})
			a, b := s.connect("a"), s.connect("b")
			a.add("poison")
			await.True(t, "cluster a to go stale", func() bool { return !a.view().Watched(time.Now()) })

			a.add("second") // ingest does not wait for results
			b.add("second")
			b.awaitWrite("second")
			if a.wasWritten("poison") || a.wasWritten("second") {
				t.Error("the stale cluster got a write")
			}

			fix()
			a.awaitWrite("poison")
			a.awaitWrite("second")
			a.wantSessions(1, 1)
			b.wantSessions(1, 1)
		})
	}
}

func TestAPanicInAStreamEndsOnlyThatSession(t *testing.T) {
	for span, want := range map[string]struct{ watcher, writer int32 }{"ingest": {2, 1}, "dispatch": {1, 2}} {
		t.Run(span, func(t *testing.T) {
			s := serve(t, func(*plan.Input, *plan.Outputs) {})
			a, b := s.connect("a"), s.connect("b")
			s.panicIn.Store(span)
			for _, c := range []*cluster{a, b} {
				c.add("second")
				c.awaitWrite("second")
			}
			a.wantSessions(want.watcher, want.writer)
			b.wantSessions(1, 1)
		})
	}
}

func TestAWriteIsLoggedWithWhatItsStepConcerns(t *testing.T) {
	c := serve(t, func(*plan.Input, *plan.Outputs) {}).connect("a")
	var write *pb.Write
	await.True(t, "the write to be logged", func() bool {
		entries, err := c.store.ReadDetailed(t.Context(), "a", model.Position{})
		must(t, err)
		for _, entry := range entries {
			for _, w := range entry.Writes {
				write = w
			}
		}
		return write != nil
	})
	if len(write.Concerns) != 1 || fact.FromProto(write.Concerns[0]) != rule || !write.Cumulative {
		t.Errorf("logged %v, want it to concern the rule once, cumulatively", write)
	}
}

func TestAWriteThatCannotBeSentOrStoredFailsAlone(t *testing.T) {
	var long strings.Builder // random, since Postgres would compress a repeated letter
	for long.Len() < 6000 {
		long.WriteString(rand.Text())
	}
	names := []string{long.String(), long.String() + "2", "a\x00b", "not UTF-8: \xff"}
	s := serve(t, func(*plan.Input, *plan.Outputs) {})
	s.writes.Store(new(update(func(in *plan.Input, out *plan.Outputs) {
		writeToEachNode(in, out)
		for _, name := range names {
			key := fact.Key{Kind: pb.Kind_KIND_POD_GROUP, Namespace: "ns", Name: name}
			out.Set(name, plan.Output{Steps: []plan.Step{{
				Intent:   &pb.Intent{Target: key.Proto(), Summary: name, Action: &pb.Intent_Delete{Delete: &pb.Delete{}}},
				Concerns: []fact.Key{key},
			}}})
		}
	})))
	c := s.connect("a")
	await.True(t, "every write to be logged under a key of its own", func() bool {
		entries, err := c.store.ReadDetailed(t.Context(), "a", model.Position{})
		must(t, err)
		targets := map[string]bool{}
		for _, entry := range entries {
			for _, w := range entry.Writes {
				targets[w.Target.Name] = true
			}
		}
		return len(targets) == len(names)+1 && targets["first"]
	})
	c.wantSessions(1, 1)
}
