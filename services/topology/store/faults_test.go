package store_test

import (
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/test/await"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
)

func take(t *testing.T, s *store.Store, role store.Role, instance string) *store.Lease {
	t.Helper()
	grant, err := s.Acquire(t.Context(), role, &pb.Hello{Cluster: "c", ClusterUid: "uid", Instance: instance})
	must(t, err)
	return grant.Lease
}

func head(t *testing.T, s *store.Store) store.Head {
	t.Helper()
	heads, err := s.Heads(t.Context())
	must(t, err)
	return heads[0]
}

func TestALeaseLastsOneTermWhateverTheDatabasesClockDoes(t *testing.T) {
	for name, step := range map[string]struct{ from, to time.Duration }{"back": {time.Hour, 0}, "forward": {0, time.Hour}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := pgtest.NewServer(t)
			setClock := server.FakeClock()
			setClock(step.from)
			s, startedLater := open(t, server.URL()), open(t, server.URL())
			must(t, s.Migrate(t.Context()))
			promised := time.Now().Add(store.LeaseTerm)
			take(t, s, store.Watcher, "first")
			take(t, s, store.Writer, "first")
			head(t, s)
			setClock(step.to)

			if h := head(t, s); h.Watcher.Remaining > store.LeaseTerm || h.Watcher.Agent == nil && time.Now().Before(promised) {
				t.Errorf("the step changed the watcher's lease to %+v", h.Watcher)
			}
			if h := head(t, startedLater); h.Watcher.Agent != nil {
				t.Errorf("a renewal of unknown age counts: %+v", h.Watcher)
			}
			await.True(t, "another writer to take over", func() bool {
				return take(t, s, store.Writer, "second") != nil || take(t, startedLater, store.Writer, "second") != nil
			})
			if early := time.Until(promised); early > 0 {
				t.Errorf("two writers may act for %s", early)
			}
			await.True(t, "the watcher's lease to end", func() bool { return head(t, s).Watcher.Agent == nil })
			await.True(t, "another watcher to take over", func() bool { return take(t, s, store.Watcher, "second") != nil })
			if h := head(t, s); h.Watcher.Agent.GetInstance() != "second" {
				t.Errorf("the watcher is %+v", h.Watcher)
			}
		})
	}
}

func TestReadOnlyConnectionsAreReplaced(t *testing.T) {
	url := pgtest.URL(t)
	// Hosted services do this to a full database. It applies to new connections, for their lifetime.
	setReadOnly := func(value string) {
		pgtest.Execute(t, url+"&default_transaction_read_only=off", `DO $$ BEGIN
			EXECUTE format('ALTER DATABASE %I SET default_transaction_read_only = `+value+`', current_database()); END $$`)
	}
	first := open(t, url)
	must(t, first.Migrate(t.Context()))
	lease := take(t, first, store.Watcher, "w")
	setReadOnly("on")
	writing, polling := open(t, url), open(t, url)
	if err := writing.Renew(t.Context(), lease); err == nil {
		t.Fatal("the database took a write")
	}
	head(t, polling)
	for _, s := range []*store.Store{writing, polling} {
		if got := s.Fault(); got != "Postgres is read-only" {
			t.Errorf("the fault is %q", got)
		}
	}
	head(t, polling) // leaves a read-only connection in the pool

	setReadOnly("off")
	await.True(t, "a write", func() bool { return writing.Renew(t.Context(), lease) == nil })
	await.True(t, "the fault to clear", func() bool { return head(t, polling).Cluster == "c" && polling.Fault() == "" })
}

func TestAWatcherDoesNotResumeOnAFullDisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	cursor := &pb.Cursor{Run: "r", Sequence: 1}
	lease := f.acquire("c", "w", nil).Lease
	f.commit(store.Commit{Lease: lease, Cursor: cursor, Deltas: []*pb.Delta{rack("a", "1")}})
	if !f.acquire("c", "w", cursor).Resumed {
		t.Fatal("the watcher did not resume before the fault")
	}

	pgtest.FillDisk(t, f.sql.Config().ConnString(), "entries")
	if _, err := f.Commit(t.Context(), store.Commit{Cluster: "c", Deltas: []*pb.Delta{rack("a", "2")}}); err == nil || f.Fault() != "Postgres is out of disk space" {
		t.Fatalf("got the error %v and the fault %q", err, f.Fault())
	}
	await.True(t, "the watcher to be admitted", func() bool {
		grant, err := f.Acquire(t.Context(), store.Watcher, &pb.Hello{Cluster: "c", ClusterUid: "uid", Instance: "w", Resume: cursor})
		if grant.Resumed {
			t.Error("the watcher resumed")
		}
		return err == nil
	})
}

func TestOfSeveralHostsTheOneThatTakesWritesIsUsed(t *testing.T) {
	t.Parallel()
	primary := pgtest.NewServer(t)
	s := open(t, strings.Replace(primary.URL(), "@", "@"+primary.NewStandby().Address()+",", 1))
	must(t, s.Migrate(t.Context()))
	if take(t, s, store.Watcher, "w") == nil {
		t.Error("got no lease")
	}
	primary.Crash()
	await.True(t, "the standby to be named as the cause", func() bool {
		_, err := s.Heads(t.Context())
		return err != nil && s.Fault() == "Postgres is read-only"
	})
}

func TestAnImposedDecisionComesBeforeThoseUnderWay(t *testing.T) {
	f := newFixture(t)
	f.acquire("c", "w", nil)
	seen := f.commit(store.Commit{Deltas: []*pb.Delta{rack("a", "1")}}).Position
	f.commit(store.Commit{Imposed: true, Deltas: []*pb.Delta{rack("pause", "1")}})
	_, err := f.Commit(t.Context(), store.Commit{Cluster: "c", DecidedAt: &seen, Deltas: []*pb.Delta{rack("late", "1")}})
	wantErr(t, err, store.ErrConflict)
}
