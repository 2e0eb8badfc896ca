package localpg

import (
	"bufio"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/isoline-project/isoline/internal/child"
	"github.com/isoline-project/isoline/internal/test/checkout"
)

// With this variable the test binary is instead the owner of a server in that folder.
const ownerVariable = "LOCALPG_TEST_OWNER"

func TestMain(m *testing.M) {
	checkout.UseTools()
	if dir := os.Getenv(ownerVariable); dir != "" {
		s, err := Start(context.Background(), Options{Dir: dir})
		if err != nil {
			panic(err)
		}
		fmt.Println(s.URL())
		time.Sleep(time.Minute)
		return
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error = %v, want it to contain %q", err, part)
		}
	}
}

func mustStart(t *testing.T, dir string) *Server {
	t.Helper()
	s, err := Start(t.Context(), Options{Dir: dir})
	must(t, err)
	t.Cleanup(func() { _ = s.Stop() })
	return s
}

func query(t *testing.T, url, sql string) (value string, err error) {
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(t.Context()) }()
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	if err != nil {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

func wantValue(t *testing.T, url, sql, want string) {
	t.Helper()
	if got, err := query(t, url, sql); err != nil || got != want {
		t.Fatalf("%s = %q, %v; want %q", sql, got, err, want)
	}
}

func TestLifeOfAFolder(t *testing.T) {
	private := filepath.Join(t.TempDir(), "it's my $HOME")
	must(t, os.Mkdir(private, 0o700))
	dir := filepath.Join(private, strings.Repeat("long ", 30)+"path")
	// What an interrupted initdb leaves.
	must(t, os.MkdirAll(filepath.Join(dir, "initdb.tmp", "data", "base"), 0o700))
	t.Setenv("PGDATA", "/elsewhere")

	s := mustStart(t, dir)
	address := s.URL()
	wantValue(t, address, "CREATE TABLE kept AS SELECT 'yes'; SHOW fsync", "on")
	if info, err := os.Stat(private); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the folder above was changed: %v, %v", info, err)
	}
	must(t, s.Stop())
	must(t, s.Stop())

	t.Run("it asks for the password", func(t *testing.T) {
		u, err := url.Parse(mustStart(t, dir).URL())
		must(t, err)
		u.User = url.User(superuser)
		_, err = query(t, u.String(), "SELECT 1")
		wantError(t, err, "password authentication failed")
	})

	t.Run("a second user is refused and harms nothing", func(t *testing.T) {
		mustStart(t, dir)
		_, err := Start(t.Context(), Options{Dir: dir})
		wantError(t, err, fmt.Sprintf("in use by process %d", os.Getpid()))
		wantValue(t, address, "TABLE kept", "yes")
	})

	t.Run("its death is reported, and its stale pid file ignored", func(t *testing.T) {
		s := mustStart(t, dir)
		s.process.Kill()
		<-s.Done()
		wantError(t, s.Stop(), "killed", "ready to accept connections")
		wantValue(t, mustStart(t, dir).URL(), "TABLE kept", "yes")
	})

	t.Run("it is outside its owner's process group, and survives the owner's SIGKILL", func(t *testing.T) {
		owner := exec.Command(os.Args[0])
		owner.Env, owner.Stderr = append(os.Environ(), ownerVariable+"="+dir), os.Stderr
		stdout, err := owner.StdoutPipe()
		must(t, err)
		p, err := child.Start(owner, syscall.SIGKILL)
		must(t, err)
		defer p.Kill()
		_, err = bufio.NewReader(stdout).ReadString('\n')
		must(t, err)
		if group, err := syscall.Getpgid(firstNumber(filepath.Join(dir, "server.lock"))); err != nil || group == p.PID() {
			t.Errorf("Ctrl-C would reach Postgres in group %d (%v)", group, err)
		}
		p.Kill()
		wantValue(t, mustStart(t, dir).URL(), "TABLE kept", "yes")
	})

	t.Run("an orphan is replaced, as on systems that do not signal it", func(t *testing.T) {
		orphan := mustStart(t, dir)
		orphan.locks.release()
		wantValue(t, mustStart(t, dir).URL(), "TABLE kept", "yes")
		<-orphan.Done()
	})

	t.Run("data of another version names what to install", func(t *testing.T) {
		must(t, os.WriteFile(filepath.Join(dir, "data", "PG_VERSION"), []byte("99\n"), 0o600))
		_, err := Start(t.Context(), Options{Dir: dir})
		wantError(t, err, "needs Postgres 99", "apt-get install postgresql-99", "has version")
	})
}

func TestRefusals(t *testing.T) {
	t.Run("someone else's files are left alone", func(t *testing.T) {
		dir := t.TempDir()
		file := filepath.Join(dir, "data", "thesis.txt")
		must(t, os.Mkdir(filepath.Dir(file), 0o700))
		must(t, os.WriteFile(file, nil, 0o600))
		_, err := Start(t.Context(), Options{Dir: dir})
		wantError(t, err, "no Postgres database")
		_, err = os.Stat(file)
		must(t, err)
	})
	t.Run("no programs", func(t *testing.T) {
		t.Setenv(binVariable, t.TempDir())
		_, err := Start(t.Context(), Options{Dir: t.TempDir()})
		wantError(t, err, binVariable, "brew install postgresql")
	})
}
