package follow_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/internal/test/await"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/follow"
	"github.com/isoline-project/isoline/services/topology/plan"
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

// The result under test takes the place of one feature's, and wantWrites that of a later one.
const (
	tested = pb.Feature_FEATURE_READINESS
	other  = pb.Feature_FEATURE_PODGROUPS
)

func addedNodes(in *plan.Input) (nodes []*pb.Fact) {
	for _, c := range in.Changes {
		if c.Key.Kind == pb.Kind_KIND_NODE && c.Old == nil {
			nodes = append(nodes, c.New)
		}
	}
	return nodes
}

func wantWrite(node *pb.Fact, out *plan.Outputs) {
	out.Set(node.Key.Name, plan.Output{Steps: []plan.Step{{Intent: &pb.Intent{Target: node.Key, Observed: node, Action: &pb.Intent_Delete{}}}}})
}

func wantWrites(in *plan.Input, out *plan.Outputs) {
	for _, node := range addedNodes(in) {
		wantWrite(node, out)
	}
}

// inBackground returns a result that runs work for each new node, one task at a time, and
// then wants a write to that node.
func inBackground(work func(ctx context.Context, node string)) update {
	var (
		queue   []*pb.Fact
		running bool
	)
	done := make(chan *pb.Fact, 1)
	return func(in *plan.Input, out *plan.Outputs) {
		queue = append(queue, addedNodes(in)...)
		if len(done) > 0 {
			wantWrite(<-done, out)
			running = false
		}
		if !running && len(queue) > 0 {
			node := queue[0]
			queue, running = queue[1:], true
			in.Background(func(ctx context.Context) {
				work(ctx, node.Key.Name)
				done <- node
			})
		}
	}
}

// until returns work that lasts until the test sends on, or closes, a channel.
func until(proceed <-chan struct{}) func(context.Context, string) {
	return func(ctx context.Context, _ string) {
		select {
		case <-proceed:
		case <-ctx.Done():
		}
	}
}

type fixture struct {
	*follow.Replica
	t     *testing.T
	store *store.Store
	tel   telemetry.Telemetry
	spans *tracetest.SpanRecorder
	// loads counts the loads of each cluster.
	loads   map[string]*atomic.Int32
	stop    context.CancelFunc
	stopped chan struct{}
}

// newFixture prepares a replica. newResult is called for each load of a cluster.
func newFixture(t *testing.T, newResult func(cluster string) update) *fixture {
	t.Parallel()
	f := &fixture{t: t, tel: telemetry.Discard(), spans: tracetest.NewSpanRecorder(), loads: map[string]*atomic.Int32{"a": {}, "b": {}}}
	f.tel.Tracing = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans))
	var err error
	f.store, err = store.Open(t.Context(), pgtest.URL(t), f.tel.Tracing)
	must(t, err)
	t.Cleanup(f.store.Close)
	must(t, f.store.Migrate(t.Context()))
	f.Replica = follow.NewReplica(f.store, f.tel)
	f.NewDeriver = func(cluster string) *view.Deriver {
		f.loads[cluster].Add(1)
		d := view.NewDeriver(cluster)
		d.Replace(tested, newResult(cluster))
		d.Replace(other, update(wantWrites))
		return d
	}
	return f
}

func (f *fixture) run() *fixture {
	var ctx context.Context
	ctx, f.stop = context.WithCancel(f.t.Context())
	f.stopped = make(chan struct{})
	go func() {
		defer close(f.stopped)
		f.Run(ctx)
	}()
	f.t.Cleanup(func() { <-f.stopped })
	await.True(f.t, "the replica to be ready", func() bool { return f.Ready() == nil })
	return f
}

// watch keeps a watcher's lease on a cluster until the returned function releases it.
func (f *fixture) watch(cluster string) (release func()) {
	grant, err := f.store.Acquire(f.t.Context(), store.Watcher, &pb.Hello{Cluster: cluster, ClusterUid: cluster, Instance: "watcher"})
	must(f.t, err)
	ctx, cancel := context.WithCancel(f.t.Context())
	var renewing sync.WaitGroup
	renewing.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { _ = f.store.Renew(ctx, grant.Lease) }, 500*time.Millisecond)
	})
	f.t.Cleanup(renewing.Wait)
	return func() {
		cancel()
		renewing.Wait()
		must(f.t, f.store.Release(f.t.Context(), grant.Lease))
	}
}

func (f *fixture) view(cluster string) *view.View {
	c, err := f.Await(f.t.Context(), cluster, 0)
	must(f.t, err)
	v, _ := c.View()
	return v
}

func (f *fixture) awaitWatched(cluster string, want bool) {
	f.t.Helper()
	await.True(f.t, "the freshness of cluster "+cluster+" to change", func() bool { return f.view(cluster).Watched(time.Now()) == want })
}

// add commits a node in a trace of its own.
func (f *fixture) add(cluster, node string) store.Entry {
	ctx, span := f.tel.Tracer().Start(f.t.Context(), "ingest")
	defer span.End()
	entries, err := f.Commit(ctx, store.Commit{
		Cluster: cluster, Traceparent: telemetry.Traceparent(ctx),
		Deltas: []*pb.Delta{fact.Put(&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: node}})},
	})
	must(f.t, err)
	return entries[0]
}

func (f *fixture) write(cluster string, feature pb.Feature, node string) *plan.StepRef {
	return f.view(cluster).Plan(feature).Find(plan.StepID{Target: fact.Key{Kind: pb.Kind_KIND_NODE, Name: node}})
}

func (f *fixture) awaitWrite(cluster string, feature pb.Feature, node string) *plan.SubjectOutput {
	f.t.Helper()
	var ref *plan.StepRef
	await.True(f.t, "a write to "+node, func() bool {
		ref = f.write(cluster, feature, node)
		return ref != nil
	})
	return ref.Owner
}

func TestASlowTaskHoldsUpNeitherOtherResultsNorFreshness(t *testing.T) {
	proceed := make(chan struct{})
	f := newFixture(t, func(string) update { return inBackground(until(proceed)) }).run()
	f.watch("a")
	f.awaitWatched("a", true)
	for _, node := range []string{"n1", "n2"} {
		f.add("a", node)
		f.awaitWrite("a", other, node)
	}
	watchedUntil := f.view("a").WatchedUntil
	await.True(t, "a renewal to show", func() bool { return f.view("a").WatchedUntil.After(watchedUntil.Add(time.Second)) })
	if f.write("a", tested, "n1") != nil {
		t.Fatal("the task was not slow")
	}

	close(proceed) // No change follows, so only the tasks' returns can cause derivations.
	f.awaitWrite("a", tested, "n2")
}

func TestWhatFollowsATaskKeepsTheTraceAndTheRevisionThatLedToIt(t *testing.T) {
	proceed := make(chan struct{})
	f := newFixture(t, func(string) update { return inBackground(until(proceed)) }).run()
	f.watch("a")
	f.awaitWatched("a", true)
	first := f.add("a", "n1")
	f.awaitWrite("a", other, "n1")
	second := f.add("a", "n2") // while the first's task runs
	f.awaitWrite("a", other, "n2")

	for node, entry := range []store.Entry{first, second} {
		proceed <- struct{}{}
		got := f.awaitWrite("a", tested, []string{"n1", "n2"}[node]).Cause
		if got.Revision != entry.Revision || got.First != first.Revision || telemetry.TraceID(got.Traceparent) != telemetry.TraceID(entry.Traceparent) {
			t.Errorf("the cause is %+v, want revision %d in the trace of %s", got, entry.Revision, entry.Traceparent)
		}
	}
}

func TestADerivationWithChangesLinksToTheTaskThatReturned(t *testing.T) {
	proceed, blocked, unblock := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var deriver atomic.Pointer[view.Deriver]
	f := newFixture(t, func(string) update {
		result := inBackground(until(proceed))
		return func(in *plan.Input, out *plan.Outputs) {
			result(in, out)
			if nodes := addedNodes(in); len(nodes) == 1 && nodes[0].Key.Name == "n2" {
				close(blocked)
				<-unblock
			}
		}
	})
	newDeriver := f.NewDeriver
	f.NewDeriver = func(cluster string) *view.Deriver {
		deriver.Store(newDeriver(cluster))
		return deriver.Load()
	}
	f.run().watch("a")
	f.awaitWatched("a", true)
	first := f.add("a", "n1")
	f.awaitWrite("a", other, "n1")

	// While the follower is busy, the task returns and a change arrives.
	f.add("a", "n2")
	await.Receive(t, "Update to block", blocked)
	proceed <- struct{}{}
	await.True(t, "the task to return", func() bool { return len(deriver.Load().ReturnedTasks()) > 0 })
	third := f.add("a", "n3")
	close(unblock)

	got := f.awaitWrite("a", tested, "n1").Cause
	if got.First != first.Revision || telemetry.TraceID(got.Traceparent) != telemetry.TraceID(first.Traceparent) {
		t.Errorf("the task's output has the cause %+v, want it to go back to %s", got, first.Traceparent)
	}
	changed := f.awaitWrite("a", other, "n3").Cause
	if changed.First != third.Revision || telemetry.TraceID(changed.Traceparent) != telemetry.TraceID(third.Traceparent) {
		t.Errorf("another result's output has the cause %+v, want only %s", changed, third.Traceparent)
	}
	if !slices.ContainsFunc(f.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool {
		return strings.Contains(changed.Traceparent, s.SpanContext().SpanID().String()) &&
			len(s.Links()) == 1 && s.Links()[0].SpanContext.TraceID().String() == telemetry.TraceID(first.Traceparent)
	}) {
		t.Error("the derivation does not link to the task's trace")
	}
}

func TestAPanicInATaskLoadsThatClusterAloneAgain(t *testing.T) {
	var once sync.Once
	f := newFixture(t, func(cluster string) update {
		return inBackground(func(context.Context, string) {
			if cluster == "a" {
				once.Do(func() { panic("a bug") })
			}
		})
	}).run()
	for _, cluster := range []string{"b", "a"} {
		f.watch(cluster)
		f.add(cluster, "n1")
		f.awaitWrite(cluster, tested, "n1")
	}
	if a, b := f.loads["a"].Load(), f.loads["b"].Load(); a != 2 || b != 1 {
		t.Errorf("cluster a was loaded %d times and b %d times, want 2 and 1", a, b)
	}
}

func TestATasksContextEndsWithItsDeriver(t *testing.T) {
	for name, end := range map[string]func(f *fixture, release func()){
		"the cluster is loaded again": func(f *fixture, _ func()) { f.add("a", "panic") },
		"the replica stops":           func(f *fixture, _ func()) { f.stop() },
		"the cluster is forgotten": func(f *fixture, release func()) {
			release()
			must(f.t, f.store.Forget(f.t.Context(), "a"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			contexts, finish := make(chan context.Context, 2), make(chan struct{})
			var (
				once    sync.Once
				running atomic.Int32
			)
			f := newFixture(t, func(string) update {
				result := inBackground(func(ctx context.Context, _ string) {
					running.Add(1)
					defer running.Add(-1)
					contexts <- ctx
					<-ctx.Done()
					<-finish
				})
				return func(in *plan.Input, out *plan.Outputs) {
					if in.State.Node("panic") != nil {
						once.Do(func() { panic("a bug") })
					}
					result(in, out)
				}
			}).run()
			release := f.watch("a")
			f.add("a", "n1")
			ctx := await.Receive(t, "the task to start", contexts)
			if ctx.Err() != nil {
				t.Error("the context has ended already")
			}
			end(f, release)
			await.Receive(t, "the task's context to end", ctx.Done())

			f.stop()
			time.AfterFunc(100*time.Millisecond, func() { close(finish) }) // a task that is slow to stop
			await.Receive(t, "the replica to stop", f.stopped)
			if running.Load() > 0 {
				t.Error("Run returned before its tasks")
			}
		})
	}
}

func TestAClusterWhoseUpdateFailsGoesStaleAloneAndRecovers(t *testing.T) {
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
			f := newFixture(t, func(cluster string) update {
				return func(in *plan.Input, _ *plan.Outputs) {
					if cluster == "a" && in.State.Node("n1") != nil {
						fail(fixed)
					}
				}
			}).run()
			f.watch("a")
			f.watch("b")
			f.awaitWatched("a", true)
			f.add("a", "n1")
			f.awaitWatched("a", false)

			f.add("b", "n1")
			f.awaitWrite("b", other, "n1")
			f.awaitWatched("b", true)
			if err := f.Ready(); err != nil || f.loads["b"].Load() != 1 {
				t.Errorf("Ready returned %v, and cluster b was loaded %d times", err, f.loads["b"].Load())
			}

			f.add("a", "n2")
			fix()
			f.awaitWatched("a", true)
			f.awaitWrite("a", other, "n1")
			f.awaitWrite("a", other, "n2")
		})
	}
}

func TestAReplicaStartsThoughOneClusterAlwaysPanics(t *testing.T) {
	f := newFixture(t, func(cluster string) update {
		return func(*plan.Input, *plan.Outputs) {
			if cluster == "a" {
				panic("a bug")
			}
		}
	})
	f.watch("a")
	f.watch("b")
	f.run().awaitWatched("b", true)
	views, err := f.Views()
	must(t, err)
	if len(views) != 2 || views[0].Watched(time.Now()) {
		t.Errorf("got %d views, want both, with cluster a stale", len(views))
	}
}

func TestAReplicaStartsThoughOneClusterNeverFinishesLoading(t *testing.T) {
	f := newFixture(t, func(cluster string) update {
		return func(*plan.Input, *plan.Outputs) {
			if cluster == "a" {
				<-t.Context().Done()
			}
		}
	})
	f.SetLoadWait(100 * time.Millisecond)
	f.watch("a")
	f.watch("b")
	f.run().awaitWatched("b", true)
	views, err := f.Views()
	must(t, err)
	if got := views[0].Staleness(time.Now()); got != "the service is still loading this cluster" {
		t.Errorf("cluster a is stale because %q", got)
	}
}
