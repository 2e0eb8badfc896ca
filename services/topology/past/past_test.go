package past

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/protobuf/testing/protocmp"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestMain(m *testing.M) {
	proptest.Seed(20)
	pgtest.Main(m)
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	*testing.T
	store  *store.Store
	states *States
	url    string
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	url := pgtest.URL(t)
	s, err := store.Open(t.Context(), url, noop.NewTracerProvider())
	must(t, err)
	t.Cleanup(s.Close)
	must(t, s.Migrate(t.Context()))
	return fixture{t, s, New(s, 2, telemetry.Discard()), url}
}

func (f fixture) connect(cluster string) *store.Lease {
	grant, err := f.store.Acquire(f.Context(), store.Watcher, &pb.Hello{Cluster: cluster, ClusterUid: "uid", Instance: "watcher"})
	must(f, err)
	return grant.Lease
}

func (f fixture) commit(cluster string, deltas ...*pb.Delta) store.Entry {
	entries, err := f.store.Commit(f.Context(), store.Commit{Cluster: cluster, Deltas: deltas})
	must(f, err)
	return entries[0]
}

func (f fixture) sql() *pgx.Conn {
	conn, err := pgx.Connect(f.Context(), f.url)
	must(f, err)
	f.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return conn
}

func (f fixture) at(t time.Time, clusters ...string) (pictures []picture, _ error) {
	for v, err := range f.states.At(f.Context(), clusters, t) {
		if err != nil {
			return nil, err
		}
		pictures = append(pictures, pictureOf(v))
	}
	return pictures, nil
}

// picture is what answers are made of.
type picture struct {
	Cluster  string
	Revision uint64
	Facts    []*pb.Fact
	Domains  map[string]*pb.Usage
}

func pictureOf(v *view.View) picture {
	p := picture{Cluster: v.Cluster, Revision: v.Revision, Domains: map[string]*pb.Usage{}}
	for _, kind := range fact.Kinds() {
		p.Facts = slices.AppendSeq(p.Facts, v.All(kind))
	}
	for d := range v.Tree().All() {
		p.Domains[d.Name] = v.Meter().Usage(d.Nodes)
	}
	return p
}

func node(name, rack string) *pb.Delta {
	return fact.Put(&pb.Fact{
		Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name}, Labels: map[string]string{"rack": rack},
		Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: map[string]int64{"cpu": 8000}}},
	})
}

var deltas = rapid.Custom(func(t *rapid.T) *pb.Delta {
	names := rapid.SampledFrom([]string{"a", "b", "c", "d"})
	delta := node(names.Draw(t, "node"), names.Draw(t, "rack"))
	if rapid.Bool().Draw(t, "pod") {
		delta = fact.Put(&pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_POD, Namespace: "default", Name: names.Draw(t, "name")},
			Body: &pb.Fact_Pod{Pod: &pb.Pod{
				NodeName: names.Draw(t, "on"), Spec: &pb.PodSpec{Requests: map[string]int64{"cpu": rapid.Int64Range(1, 3).Draw(t, "cpu")}},
			}},
		})
	}
	if rapid.IntRange(0, 3).Draw(t, "remove") == 0 {
		return fact.Remove(fact.Target(delta))
	}
	return delta
})

func TestPastStatesEqualThoseSavedAlongTheWay(t *testing.T) {
	f, runs := newFixture(t), 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		cluster := fmt.Sprint("c", runs)
		f.connect(cluster)
		var (
			live  = view.NewDeriver(cluster)
			saved = map[time.Time]picture{}
			// earliest is the time of the last entry before the last trim.
			earliest, latest time.Time
		)
		commit := func(deltas ...*pb.Delta) {
			entry := f.commit(cluster, deltas...)
			live.Apply(deltas...)
			latest, saved[entry.Time] = entry.Time, pictureOf(live.Derive(view.DeriveInput{Position: entry.Position}))
		}
		commit(fact.Put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Levels: []string{"rack"}}}}))
		earliest = latest

		check := func(at time.Time, want picture) {
			got, err := f.at(at, cluster)
			if at.Before(earliest) {
				if !errors.Is(err, store.ErrOutOfReach) || !strings.Contains(err.Error(), earliest.UTC().Format(time.RFC3339Nano)) {
					t.Fatalf("at %s, before %s: got %v", at, earliest, err)
				}
				return
			}
			must(t, err)
			if diff := cmp.Diff([]picture{want}, got, protocmp.Transform()); diff != "" {
				t.Fatalf("at %s (-want +got):\n%s", at, diff)
			}
			if n := f.states.cache.len(); n > 2 {
				t.Fatalf("%d states are kept", n)
			}
		}
		for range rapid.IntRange(1, 3).Draw(t, "rounds") {
			for range rapid.IntRange(1, 6).Draw(t, "commits") {
				commit(rapid.SliceOfN(deltas, 1, 5).Draw(t, "deltas")...)
			}
			var before picture
			for _, at := range slices.SortedFunc(maps.Keys(saved), time.Time.Compare) {
				check(at.Add(-time.Nanosecond), before)
				check(at, saved[at])
				before = saved[at]
			}
			if rapid.Bool().Draw(t, "trim") {
				must(t, f.store.Trim(f.Context(), cluster, 0))
				earliest = latest
			}
		}
	})
}

func TestTimesThatOnlySomeClustersReach(t *testing.T) {
	f := newFixture(t)
	for _, cluster := range []string{"empty", "late", "old"} {
		f.connect(cluster)
	}
	first, second := f.commit("old", node("a", "1")), f.commit("late", node("a", "1"))
	fails := func(at time.Time, want string) {
		t.Helper()
		if _, err := f.at(at, "empty", "late", "old"); !errors.Is(err, store.ErrOutOfReach) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	if got, err := f.at(first.Time, "empty", "late", "old"); err != nil || len(got) != 1 || got[0].Cluster != "old" {
		t.Errorf("before the others had connected: %v, %v", got, err)
	}
	fails(first.Time.Add(-time.Second), "old is "+first.Time.UTC().Format(time.RFC3339Nano))
	fails(time.Now().Add(time.Hour), "is in the future")

	f.commit("old", node("a", "2"))
	last := f.commit("late", node("a", "2"))
	must(t, errors.Join(f.store.Trim(t.Context(), "old", 0), f.store.Trim(t.Context(), "late", 0)))
	fails(second.Time, "late is "+last.Time.UTC().Format(time.RFC3339Nano))
	// A fleet may have more clusters than there is space for states.
	f.states = New(f.store, 1, telemetry.Discard())
	if got, err := f.at(last.Time, "empty", "late", "old"); err != nil || len(got) != 2 {
		t.Errorf("at the time that the error named: %v, %v", got, err)
	}
}

func TestAStateIsStaleWhileNoWatcherWasConnected(t *testing.T) {
	f := newFixture(t)
	sql := f.sql()
	want := map[time.Time]bool{}
	note := func(watched bool) {
		t.Helper()
		want[time.Now()] = watched
		for at, watched := range want {
			for v, err := range f.states.At(t.Context(), []string{"c"}, at) {
				if must(t, err); v.Watched(time.Now()) != watched {
					t.Errorf("after %d steps, at %s: watched is %t", len(want), at, !watched)
				}
			}
		}
	}
	// The test, not its speed, decides when a lease runs out.
	expireIn := func(d time.Duration) {
		_, err := sql.Exec(t.Context(), `UPDATE leases SET expires_at = now() + $1::interval`, d)
		must(t, err)
	}
	lease := f.connect("c")
	expireIn(time.Hour)
	f.commit("c", node("a", "1"))
	note(true)
	must(t, f.store.Release(t.Context(), lease))
	note(false)
	lease = f.connect("c")
	expireIn(time.Hour)
	note(true)
	expireIn(0)
	note(false)
	must(t, f.store.Renew(t.Context(), lease))
	expireIn(time.Hour)
	note(true)
}

func TestIngestGoesOnWhileTrimmingIsStuck(t *testing.T) {
	f := newFixture(t)
	f.connect("c")
	f.commit("c", node("a", "1"))
	f.commit("c", node("a", "2"))

	// Entries are the last rows that trimming deletes.
	obstacle, err := f.sql().Begin(t.Context())
	must(t, err)
	_, err = obstacle.Exec(t.Context(), `SELECT FROM entries WHERE revision = 1 FOR UPDATE`)
	must(t, err)
	trimmed := make(chan error, 1)
	go func() { trimmed <- f.store.Trim(t.Context(), "c", 0) }()
	for stuck := false; !stuck && len(trimmed) == 0; time.Sleep(5 * time.Millisecond) {
		must(t, obstacle.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))`).Scan(&stuck))
	}

	last := f.commit("c", node("a", "3"))
	if len(trimmed) > 0 {
		t.Fatalf("trimming ended before the commit did: %v", <-trimmed)
	}
	must(t, errors.Join(obstacle.Rollback(t.Context()), <-trimmed))
	if got, err := f.at(last.Time, "c"); err != nil || got[0].Facts[0].Labels["rack"] != "3" {
		t.Errorf("after trimming: %v, %v", got, err)
	}
}

func TestARebuildEndsInPostgresWhenItsCallerLeaves(t *testing.T) {
	f := newFixture(t)
	f.connect("c")
	first := f.commit("c", node("a", "1"))
	f.commit("c", node("a", "2"))

	obstacle := pgtest.LockTable(t, f.url, "changes")
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	ended := make(chan error, 1)
	go func() {
		for _, err := range f.states.At(ctx, []string{"c"}, first.Time) {
			ended <- err
		}
	}()
	obstacle.AwaitWaiters(1)
	leave()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Fatalf("the rebuild ended with %v", err)
	}
	obstacle.AwaitWaiters(0)
	if kept := f.states.cache.len(); kept != 0 {
		t.Errorf("the cache keeps %d unfinished states", kept)
	}

	obstacle.Unlock()
	if got, err := f.at(first.Time, "c"); err != nil || got[0].Facts[0].Labels["rack"] != "1" {
		t.Errorf("the next question: %v, %v", got, err)
	}
}
