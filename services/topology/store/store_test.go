package store_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/trace/noop"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/store"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type fixture struct {
	*store.Store
	t   *testing.T
	sql *pgx.Conn
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func open(t testing.TB, url string) *store.Store {
	t.Helper()
	s, err := store.Open(t.Context(), url, noop.NewTracerProvider())
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	url := pgtest.URL(t)
	s := open(t, url)
	must(t, s.Migrate(t.Context()))
	sql, err := pgx.Connect(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = sql.PgConn().Conn().Close() })
	return fixture{s, t, sql}
}

func (f fixture) acquire(cluster, instance string, resume *pb.Cursor) store.Grant {
	f.t.Helper()
	grant, err := f.Acquire(f.t.Context(), store.Watcher, &pb.Hello{Cluster: cluster, ClusterUid: "uid", Instance: instance, Resume: resume})
	must(f.t, err)
	return grant
}

func (f fixture) commit(c store.Commit) store.Entry {
	f.t.Helper()
	c.Cluster = "c"
	entries, err := f.Commit(f.t.Context(), c)
	must(f.t, err)
	return entries[0]
}

func (f fixture) strings(query string) []string {
	f.t.Helper()
	rows, _ := f.sql.Query(f.t.Context(), query)
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	must(f.t, err)
	return lines
}

func nodeKey(name string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_NODE, Name: name} }

func rack(name, value string) *pb.Delta {
	return fact.Put(&pb.Fact{Key: nodeKey(name).Proto(), Labels: map[string]string{"rack": value}, Body: &pb.Fact_Node{Node: &pb.Node{}}})
}

func describe(deltas []*pb.Delta) (lines []string) {
	for _, d := range deltas {
		lines = append(lines, fact.Target(d).Name+"="+d.GetPut().GetLabels()["rack"])
	}
	slices.Sort(lines)
	return lines
}

func TestOnlyRealChangesAreLogged(t *testing.T) {
	f := newFixture(t)
	f.acquire("c", "w", nil)
	newer := rack("a", "1")
	newer.GetPut().ResourceVersion = "99"

	var at model.Position
	for _, c := range []struct {
		name   string
		commit store.Commit
		want   []string
	}{
		{"new facts", store.Commit{Deltas: []*pb.Delta{rack("a", "0"), rack("b", "1"), rack("c", "1"), rack("a", "1")}}, []string{"a=1", "b=1", "c=1"}},
		{"a newer version of the same fact", store.Commit{Deltas: []*pb.Delta{newer}}, nil},
		{"removing what is not there", store.Commit{Deltas: []*pb.Delta{rack("z", "1"), fact.Remove(nodeKey("z"))}}, nil},
		{"a sweep of another kind", store.Commit{Sweeps: []store.Sweep{{Kind: pb.Kind_KIND_POD}}}, nil},
		{"a sweep", store.Commit{Deltas: []*pb.Delta{rack("c", "2")}, Sweeps: []store.Sweep{{Kind: pb.Kind_KIND_NODE, Keep: sets.New(nodeKey("a"))}}}, []string{"b=", "c=2"}},
	} {
		entry := f.commit(c.commit)
		logged, err := f.Read(t.Context(), "c", at)
		must(t, err)
		if entry.Appended() != (c.want != nil) || len(logged) != min(len(c.want), 1) || entry.Revision != at.Revision+uint64(len(logged)) {
			t.Fatalf("%s: got %+v, and %d entries in the log", c.name, entry, len(logged))
		}
		for _, e := range append(logged, entry) {
			if diff := cmp.Diff(c.want, describe(e.Deltas)); diff != "" || e.Entry != entry.Entry {
				t.Errorf("%s: %s", c.name, diff)
			}
		}
		at = entry.Position
	}

	var loaded []*pb.Delta
	head, err := f.Load(t.Context(), "c", func(stored *pb.Fact) { loaded = append(loaded, fact.Put(stored)) })
	must(t, err)
	if diff := cmp.Diff([]string{"a=1", "c=2"}, describe(loaded)); diff != "" || head.Entry != at.Entry {
		t.Errorf("loaded %+v: %s", head, diff)
	}
}

func TestConcurrentCommitsLeaveNoGap(t *testing.T) {
	f := newFixture(t)
	f.acquire("c", "w", nil)
	f.acquire("d", "w", nil)
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			for j := range 10 {
				delta := []*pb.Delta{rack(fmt.Sprint(i), fmt.Sprint(j))}
				commits := []store.Commit{{Cluster: "c", Deltas: delta}, {Cluster: "d", Deltas: delta}}
				if i%2 == 0 {
					slices.Reverse(commits)
				}
				if _, err := f.Commit(t.Context(), commits...); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()

	var at model.Position
	for at.Revision < 80 {
		entries, err := f.Read(t.Context(), "d", at)
		if must(t, err); len(entries) == 0 {
			t.Fatalf("the log ends at %d", at.Revision)
		}
		for _, e := range entries {
			if e.Revision != at.Revision+1 || e.Parent != at.Entry || !e.Time.After(at.Time) || len(e.Deltas) != 1 {
				t.Fatalf("%+v follows %+v", e, at)
			}
			at = e.Position
		}
	}
}

func TestADecisionMustKnowTheOnesBefore(t *testing.T) {
	f := newFixture(t)
	f.acquire("c", "w", nil)
	f.acquire("b", "w", nil)
	seen := f.commit(store.Commit{Deltas: []*pb.Delta{rack("a", "1")}}).Position
	f.commit(store.Commit{Deltas: []*pb.Delta{rack("a", "2")}}) // facts do not count
	decided := f.commit(store.Commit{DecidedAt: &seen, Deltas: []*pb.Delta{rack("first", "1")}}).Position

	_, err := f.Commit(t.Context(),
		store.Commit{Cluster: "b", Deltas: []*pb.Delta{rack("second", "1")}},
		store.Commit{Cluster: "c", DecidedAt: &seen, Deltas: []*pb.Delta{rack("second", "1")}})
	wantErr(t, err, store.ErrConflict)
	if got := f.strings(`SELECT name FROM nodes WHERE name = 'second'`); len(got) > 0 {
		t.Error("a part of a refused transaction was stored")
	}

	decided.Entry++ // as if the database had been restored and gone another way
	_, err = f.Commit(t.Context(), store.Commit{Cluster: "c", DecidedAt: &decided})
	wantErr(t, err, store.ErrConflict)
	_, err = f.Read(t.Context(), "c", decided)
	wantErr(t, err, store.ErrDiverged)
}

func TestLeases(t *testing.T) {
	f := newFixture(t)
	_, err := f.Acquire(t.Context(), store.Writer, &pb.Hello{Cluster: "c", ClusterUid: "uid", Instance: "x"})
	wantErr(t, err, store.ErrNoCluster)
	first := f.acquire("c", "one", nil).Lease
	_, err = f.Acquire(t.Context(), store.Watcher, &pb.Hello{Cluster: "c", ClusterUid: "other", Instance: "one"})
	wantErr(t, err, store.ErrWrongCluster)
	if standby := f.acquire("c", "two", nil); standby.Lease != nil || standby.Holder != "one" {
		t.Fatalf("a second watcher got %+v", standby)
	}
	wantErr(t, f.Forget(t.Context(), "c"), store.ErrInUse)

	f.strings(`UPDATE leases SET expires_at = now() RETURNING role`)
	second := f.acquire("c", "two", nil).Lease
	_, err = f.Commit(t.Context(), store.Commit{Cluster: "c", Lease: first})
	wantErr(t, err, store.ErrLeaseLost)
	wantErr(t, f.Renew(t.Context(), first), store.ErrLeaseLost)
	must(t, f.Release(t.Context(), first))
	must(t, f.Renew(t.Context(), second))

	f.commit(store.Commit{Lease: second, Deltas: []*pb.Delta{rack("a", "1")}})
	must(t, f.Release(t.Context(), second))
	must(t, f.Forget(t.Context(), "c"))
	if left := f.strings(`SELECT name FROM facts UNION ALL SELECT name FROM changes UNION ALL SELECT traceparent FROM entries UNION ALL SELECT name FROM clusters`); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

func TestAWatcherResumesOnlyFromItsLastBatch(t *testing.T) {
	f := newFixture(t)
	fresh := fact.Put(fact.Freshness(pb.Kind_KIND_NODE, pb.FreshnessState_FRESHNESS_STATE_FRESH, ""))
	for name, c := range map[string]struct {
		cursor *pb.Cursor
		want   bool
	}{
		"acknowledged":           {&pb.Cursor{Run: "r", Sequence: 5}, true},
		"acknowledgement lost":   {&pb.Cursor{Run: "r", Sequence: 4}, true},
		"the database went back": {&pb.Cursor{Run: "r", Sequence: 6}, false},
		"another run came":       {&pb.Cursor{Run: "q", Sequence: 5}, false},
		"a new process":          {nil, false},
	} {
		f.commit(store.Commit{Lease: f.acquire("c", "w", nil).Lease, Cursor: &pb.Cursor{Run: "r", Sequence: 5}, Deltas: []*pb.Delta{fresh}})
		resumed := f.acquire("c", "w", c.cursor).Resumed
		if stillFresh := len(f.strings(`SELECT name FROM facts WHERE kind = 'freshness'`)) == 1; resumed != c.want || stillFresh != c.want {
			t.Errorf("%s: resumed %t, still fresh %t", name, resumed, stillFresh)
		}
	}
}

func TestALeaseEndsIfTheDatabaseLosesItsBatches(t *testing.T) {
	f := newFixture(t)
	lease := f.acquire("c", "w", nil).Lease
	batch := func(sequence uint64) store.Commit {
		return store.Commit{Cluster: "c", Lease: lease, Cursor: &pb.Cursor{Run: "r", Sequence: sequence}, Deltas: []*pb.Delta{rack("a", fmt.Sprint(sequence))}}
	}
	f.commit(batch(1))
	url := f.sql.Config().ConnString()
	pgtest.Snapshot(t, url)() // which loses nothing
	must(t, f.Renew(t.Context(), lease))

	rewind := pgtest.Snapshot(t, url)
	f.commit(batch(2))
	rewind()
	wantErr(t, f.Renew(t.Context(), lease), store.ErrLeaseLost)
	_, err := f.Commit(t.Context(), batch(3))
	wantErr(t, err, store.ErrLeaseLost)
	must(t, f.Release(t.Context(), lease))
	if f.acquire("c", "standby", nil).Lease == nil {
		t.Error("the lease was not released")
	}
}

func TestACommitQueuesAfreshWhileItWaitsForTheLock(t *testing.T) {
	f := newFixture(t)
	f.acquire("c", "w", nil)
	f.strings(`BEGIN`)
	f.strings(`SELECT name FROM clusters FOR UPDATE`)
	done := make(chan error, 1)
	go func() {
		_, err := f.Commit(t.Context(), store.Commit{Cluster: "c", Deltas: []*pb.Delta{rack("a", "1")}})
		done <- err
	}()
	for waiters := sets.New[string](); waiters.Len() < 2 && len(done) == 0; time.Sleep(20 * time.Millisecond) {
		waiters.Insert(f.strings(`SELECT virtualtransaction FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))`)...)
	}
	f.strings(`ROLLBACK`)
	must(t, <-done)
}

func TestViewsKeepTextAsText(t *testing.T) {
	f := newFixture(t)
	f.acquire("c", "w", nil)
	const name = `v'); DROP TABLE facts; --`
	f.commit(store.Commit{Deltas: []*pb.Delta{fact.Put(&pb.Fact{
		Key: &pb.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME, Name: name},
		Body: &pb.Fact_PersistentVolume{PersistentVolume: &pb.PersistentVolume{
			CapacityBytes: 1 << 40, Claim: &pb.ClaimReference{Namespace: `\u0000`, Name: "a\x00b"},
		}},
	})}})
	want := []string{"c|" + name + "|1099511627776|\\u0000|a\uFFFDb"}
	if diff := cmp.Diff(want, f.strings(`SELECT concat_ws('|', cluster, name, capacity_bytes, claim_namespace, claim_name) FROM volumes`), cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}

func TestReplicasMigrateAtOnce(t *testing.T) {
	url := pgtest.URL(t)
	if _, err := open(t, url).Heads(t.Context()); !store.Unmigrated(err) {
		t.Errorf("an empty database gave %v", err)
	}
	var replicas sync.WaitGroup
	for range 4 {
		s := open(t, url)
		replicas.Go(func() {
			err := s.Migrate(t.Context())
			if err == nil {
				_, err = s.Heads(t.Context())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
}

func TestAMalformedURLIsNotRepeated(t *testing.T) {
	_, err := store.Open(t.Context(), "postgres://me:se/cret@127.0.0.1:x/db", noop.NewTracerProvider())
	if err == nil || strings.Contains(err.Error(), "cret") {
		t.Errorf("got %v", err)
	}
}
