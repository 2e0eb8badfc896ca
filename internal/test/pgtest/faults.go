package pgtest

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/isoline-project/isoline/internal/child"
	"github.com/isoline-project/isoline/internal/test/await"
	"github.com/isoline-project/isoline/internal/test/checkout"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t testing.TB, raw string) *url.URL {
	t.Helper()
	u, err := url.Parse(raw)
	must(t, err)
	return u
}

// holds reports whether a database can be reached, and a condition in SQL is true there.
func holds(t testing.TB, url, condition string) (result bool) {
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close(t.Context()) }()
	return conn.QueryRow(t.Context(), "SELECT "+condition).Scan(&result) == nil && result
}

func needLinux(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("this fault can be caused only on Linux")
	}
}

// Address is the server's host and port.
func (s *Server) Address() string { return parse(s.t, s.URL()).Host }

// NewStandby starts a server that streams from this one, which restarts to be copied.
func (s *Server) NewStandby() *Server {
	s.t.Helper()
	standby := &Server{t: s.t, dir: s.t.TempDir()}
	data := filepath.Join(standby.dir, "data")
	password, _ := parse(s.t, s.URL()).User.Password()
	must(s.t, errors.Join(
		os.Rename(s.Save().dir, data), os.Chmod(data, 0o700),
		os.WriteFile(filepath.Join(standby.dir, "password"), []byte(password), 0o600),
		os.WriteFile(filepath.Join(data, "standby.signal"), nil, 0o600),
		os.WriteFile(filepath.Join(data, "postgresql.auto.conf"), fmt.Appendf(nil, "primary_conninfo = '%s'\n", s.URL()), 0o600)))
	standby.start()
	s.t.Cleanup(func() { standby.Crash() })
	await.True(s.t, "the standby to stream", func() bool {
		return holds(s.t, s.URL(), `EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')`)
	})
	return standby
}

// Promote makes a standby take writes.
func (s *Server) Promote() {
	s.t.Helper()
	Execute(s.t, s.URL(), `SELECT pg_promote()`)
}

// RestartAsStandby brings the server back read-only, as a failover does with the old primary.
func (s *Server) RestartAsStandby() {
	s.t.Helper()
	signal := filepath.Join(s.dir, "data", "standby.signal")
	must(s.t, os.WriteFile(signal, nil, 0o600))
	if os.Geteuid() == 0 { // Postgres then runs as the folder's owner.
		info, err := os.Stat(filepath.Dir(signal))
		must(s.t, err)
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			must(s.t, os.Chown(signal, int(stat.Uid), int(stat.Gid)))
		}
	}
	s.Restart()
}

// FakeClock restarts the server under libfaketime. The function that it returns sets how
// far the server's wall clock is ahead of this machine's, and breaks no connection.
//
// To step the clock back, set it ahead first. While libfaketime keeps a clock behind the
// real one, Postgres's timeouts sometimes fire at once.
func (s *Server) FakeClock() (set func(offset time.Duration)) {
	s.t.Helper()
	needLinux(s.t)
	// Postgres may run as another user, who can read only what is in a public folder.
	dir, err := os.MkdirTemp("", "isoline-clock-")
	must(s.t, err)
	s.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	library, file := filepath.Join(dir, "libfaketime.so"), filepath.Join(dir, "offset")
	must(s.t, errors.Join(os.Chmod(dir, 0o755), os.WriteFile(library, readLibfaketime(s.t), 0o644), os.WriteFile(file, []byte("+0"), 0o644)))
	s.env = []string{"LD_PRELOAD=" + library, "FAKETIME_TIMESTAMP_FILE=" + file, "FAKETIME_NO_CACHE=1", "DONT_FAKE_MONOTONIC=1"}
	s.Restart()
	return func(offset time.Duration) {
		s.t.Helper()
		if offset < 0 {
			s.t.Fatalf("the clock's offset is %s, and must not be negative", offset)
		}
		must(s.t, errors.Join(os.WriteFile(file+".new", fmt.Appendf(nil, "%+d", int(offset.Seconds())), 0o644), os.Rename(file+".new", file)))
		if !holds(s.t, s.URL(), fmt.Sprintf(`abs(extract(epoch FROM clock_timestamp()) - %d) < 60`, time.Now().Add(offset).Unix())) {
			s.t.Fatal("Postgres's clock has not moved")
		}
	}
}

func readLibfaketime(t testing.TB) []byte {
	t.Helper()
	root, err := checkout.Root()
	must(t, err)
	for _, prefix := range []string{"/", filepath.Join(root, ".cache", "debian", "libfaketime", "root")} {
		for _, folder := range []string{"usr/lib*", "usr/lib*/*"} {
			if found, _ := filepath.Glob(filepath.Join(prefix, folder, "faketime", "libfaketime.so.1")); len(found) > 0 {
				library, err := os.ReadFile(found[0])
				must(t, err)
				return library
			}
		}
	}
	t.Fatal("libfaketime is missing: run `make tools`")
	return nil
}

// FillDisk makes each new row of a table fail for lack of space, until free is called. No
// disk is filled: a trigger writes to /dev/full, and Postgres reports the kernel's ENOSPC as
// SQLSTATE 53100. As on a full disk, reads and updates in place go on.
func FillDisk(t testing.TB, url, table string) (free func()) {
	t.Helper()
	needLinux(t)
	Execute(t, url, `
		CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN COPY (SELECT 1) TO '/dev/full'; RETURN NEW; END $$;
		CREATE TRIGGER fill BEFORE INSERT ON `+table+` FOR EACH ROW EXECUTE FUNCTION fill()`)
	return func() {
		t.Helper()
		Execute(t, url, `DROP FUNCTION fill CASCADE`)
	}
}

// NewPgBouncer starts a PgBouncer in transaction mode in front of the server, and returns its
// address. It takes the same user and password. It has few server connections and uses them
// in turn, so that session state is lost at once.
func (s *Server) NewPgBouncer() (address string) {
	s.t.Helper()
	dir, server := s.t.TempDir(), parse(s.t, s.URL())
	port, err := child.FreePort()
	must(s.t, err)
	password, _ := server.User.Password()
	users, config := filepath.Join(dir, "users"), filepath.Join(dir, "pgbouncer.ini")
	must(s.t, errors.Join(
		os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", server.User.Username(), password), 0o600),
		os.WriteFile(config, []byte(`
[databases]
* = host=127.0.0.1 port=`+server.Port()+`
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = `+strconv.Itoa(port)+`
unix_socket_dir =
auth_type = scram-sha-256
auth_file = `+users+`
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
server_login_retry = 1
`), 0o600)))

	cmd := exec.Command("pgbouncer", config)
	if os.Geteuid() == 0 { // which it refuses to stay
		cmd.Args = []string{"pgbouncer", "--user", "nobody", config}
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	must(s.t, err)
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	process, err := child.Start(cmd, syscall.SIGKILL)
	if err != nil {
		s.t.Fatalf("start PgBouncer, which `make tools` provides: %v", err)
	}
	s.t.Cleanup(func() {
		if process.Kill(); s.t.Failed() {
			s.t.Logf("PgBouncer's log ends with:\n%s", child.Tail(log.Name(), 20))
		}
	})
	server.Host = child.Loopback(port)
	await.True(s.t, "PgBouncer to answer", func() bool { return holds(s.t, server.String(), "true") })
	return server.Host
}
