// Package pgtest gives tests real Postgres databases.
//
//	func TestMain(m *testing.M) { pgtest.Main(m) }
//
//	func TestStore(t *testing.T) { connect(pgtest.URL(t)) }
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/isoline-project/isoline/internal/localpg"
	"github.com/isoline-project/isoline/internal/test/checkout"
)

const timeout = 2 * time.Minute

var (
	dir       string
	running   *localpg.Server
	databases atomic.Int64
	shared    = sync.OnceValue(func() (err error) {
		running, err = start(localpg.Options{Dir: dir, NoSync: true})
		return err
	})
)

// Main runs the tests, then removes the server that they shared, if any asked for it.
// Call it from TestMain; the test binary's exit status is that of m.Run.
func Main(m *testing.M) {
	checkout.UseTools()
	var err error
	if dir, err = os.MkdirTemp("", "isoline-pgtest-"); err != nil {
		panic(err)
	}
	defer func() {
		if running != nil {
			running.Crash() // Skips a checkpoint of data that is about to go.
		}
		_ = os.RemoveAll(dir)
	}()
	m.Run()
}

// URL returns a new, empty database on the test binary's shared server, which does not
// sync to disk. The database is dropped when the test ends.
func URL(t testing.TB) string {
	t.Helper()
	if dir == "" {
		t.Fatal("pgtest.URL needs: func TestMain(m *testing.M) { pgtest.Main(m) }")
	}
	if err := shared(); err != nil {
		t.Fatal(err)
	}
	name := fmt.Sprintf("test_%d", databases.Add(1))
	Execute(t, running.URL(), "CREATE DATABASE "+name)
	t.Cleanup(func() { Execute(t, running.URL(), "DROP DATABASE "+name+" WITH (FORCE)") })
	u, err := url.Parse(running.URL())
	if err != nil {
		t.Fatal(err)
	}
	u.Path = name
	return u.String()
}

// Execute runs statements, and again if they lose a deadlock.
func Execute(t testing.TB, url, sql string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(ctx) }()
	for {
		const deadlock = "40P01"
		_, err := conn.Exec(ctx, sql)
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == deadlock {
			continue
		} else if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		return
	}
}

func start(opts localpg.Options) (*localpg.Server, error) {
	checkout.UseTools()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return localpg.Start(ctx, opts)
}

// Server is a durable Postgres of one test's own, for faults and benchmarks. Stop or
// Crash it, then Restart it.
type Server struct {
	*localpg.Server
	t   testing.TB
	dir string
	env []string
}

// NewServer starts a server that ends with the test.
func NewServer(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir()}
	s.start()
	t.Cleanup(func() { s.Crash() })
	return s
}

// Restart stops the server if it runs, and starts it with the same data and URL.
func (s *Server) Restart() {
	s.t.Helper()
	before := s.URL()
	_ = s.Stop()
	if s.start(); s.URL() != before {
		s.t.Fatal("another process took Postgres's port while it was down")
	}
}

// Backup is a copy of a server's files.
type Backup struct{ dir string }

// Save backs the server up, and restarts it to do so.
func (s *Server) Save() Backup {
	s.t.Helper()
	b := Backup{s.t.TempDir()}
	_ = s.Stop()
	if err := os.CopyFS(b.dir, os.DirFS(filepath.Join(s.dir, "data"))); err != nil {
		s.t.Fatal(err)
	}
	s.Restart()
	return b
}

// Restore crashes the server and starts it from a backup, which it uses up.
func (s *Server) Restore(b Backup) {
	s.t.Helper()
	s.Crash()
	data := filepath.Join(s.dir, "data")
	if err := errors.Join(os.RemoveAll(data), os.Rename(b.dir, data), os.Chmod(data, 0o700)); err != nil {
		s.t.Fatal(err)
	}
	s.Restart()
}

// Snapshot copies a database's tables while it runs. The function that it returns puts
// them back and breaks no connection: to clients behind a pooler, that is a failover to a
// standby that was behind.
func Snapshot(t testing.TB, url string) (rewind func()) {
	t.Helper()
	eachTable := func(statement string) string {
		return `DO $$ DECLARE t name; BEGIN
			FOR t IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP EXECUTE format('` + statement + `', t); END LOOP;
		END $$;`
	}
	Execute(t, url, `BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE SCHEMA snapshot;`+
		eachTable(`CREATE TABLE snapshot.%1$I AS TABLE public.%1$I`)+`COMMIT`)
	return func() {
		t.Helper()
		Execute(t, url, `SET LOCAL session_replication_role = replica;`+ // which turns foreign keys off
			eachTable(`LOCK public.%I IN EXCLUSIVE MODE`)+
			eachTable(`DELETE FROM public.%1$I; INSERT INTO public.%1$I OVERRIDING SYSTEM VALUE TABLE snapshot.%1$I`)+
			`DROP SCHEMA snapshot CASCADE`)
	}
}

func (s *Server) start() {
	s.t.Helper()
	server, err := start(localpg.Options{Dir: s.dir, Env: s.env})
	if err != nil {
		s.t.Fatal(err)
	}
	s.Server = server
}
