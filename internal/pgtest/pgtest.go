// Package pgtest gives tests real Postgres databases.
//
//	func TestMain(m *testing.M) { pgtest.Main(m) }
//
//	func TestStore(t *testing.T) { connect(pgtest.URL(t)) }
package pgtest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/isoline-project/isoline/internal/checkout"
	"github.com/isoline-project/isoline/internal/localpg"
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
	execute(t, "CREATE DATABASE "+name)
	t.Cleanup(func() { execute(t, "DROP DATABASE "+name+" WITH (FORCE)") })
	u, err := url.Parse(running.URL())
	if err != nil {
		t.Fatal(err)
	}
	u.Path = name
	return u.String()
}

func execute(t testing.TB, sql string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, running.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(ctx) }()
	if _, err := conn.Exec(ctx, sql); err != nil {
		t.Fatalf("%s: %v", sql, err)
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

func (s *Server) start() {
	s.t.Helper()
	server, err := start(localpg.Options{Dir: s.dir})
	if err != nil {
		s.t.Fatal(err)
	}
	s.Server = server
}
