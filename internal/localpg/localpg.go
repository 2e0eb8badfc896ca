// Package localpg runs a private Postgres server as a child process.
//
// The server listens on loopback only and asks for a random password, which only the
// folder's owner can read. Its folder holds:
//
//	data/         the database cluster
//	password      the password of the user "isoline"
//	port          the port last used, which the next start prefers
//	postgres.log  the log of the latest start
//	*.lock        see lock.go
package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/isoline-project/isoline/internal/child"
)

const (
	superuser = "isoline"
	// fastShutdown makes Postgres drop its clients, write a checkpoint and exit.
	fastShutdown = syscall.SIGINT
	stopGrace    = time.Minute
	pollInterval = 20 * time.Millisecond
)

// Options configures [Start].
type Options struct {
	// Dir is a folder for this server alone. It is created if missing.
	Dir string
	// Log receives progress. Nil discards it.
	Log *slog.Logger
	// NoSync gives up durability across a power loss, for speed in tests.
	NoSync bool
	// Env holds NAME=VALUE pairs to add to the server's environment.
	Env []string
}

// Server is a running Postgres.
type Server struct {
	opts     Options
	locks    *locks
	bin      string
	password string
	port     int
	process  *child.Process
	stop     func() error
}

// Start runs Postgres in opts.Dir, creating the database on first use, and returns once
// it answers. ctx bounds only the start: the caller must call Stop. A later Start on the
// same folder finds the same data, and at the same URL unless the port has been taken.
func Start(ctx context.Context, opts Options) (*Server, error) {
	if opts.Dir == "" {
		return nil, errors.New("start Postgres: no folder given")
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	s := &Server{opts: opts}
	s.stop = sync.OnceValue(s.shutDown)
	if err := s.start(ctx); err != nil {
		_ = s.Stop()
		return nil, fmt.Errorf("start Postgres in %s: %w", opts.Dir, err)
	}
	return s, nil
}

// URL is the connection string, password included.
func (s *Server) URL() string {
	u := url.URL{
		Scheme: "postgres", User: url.UserPassword(superuser, s.password),
		Host: child.Loopback(s.port), Path: "postgres", RawQuery: "sslmode=disable",
	}
	return u.String()
}

// Done is closed once the server has ended, by Stop or by itself. Stop then says why.
func (s *Server) Done() <-chan struct{} { return s.process.Done() }

// Stop shuts the server down, dropping its clients, and frees the folder. It may be
// called again. If the server had died, the error ends with its log.
func (s *Server) Stop() error { return s.stop() }

// Crash ends the server with no checkpoint, so that the next Start must replay its log.
func (s *Server) Crash() {
	_ = s.process.Stop(syscall.SIGQUIT, stopGrace)
	_ = s.Stop()
}

func (s *Server) shutDown() error {
	defer s.locks.release()
	if s.process == nil {
		return nil
	}
	select {
	case <-s.Done():
		return s.died()
	default:
	}
	if err := s.process.Stop(fastShutdown, stopGrace); err != nil {
		return fmt.Errorf("stop Postgres: %w", err)
	}
	return nil
}

func (s *Server) died() error {
	status := s.process.Wait()
	if status == nil {
		status = errors.New("exit status 0")
	}
	return fmt.Errorf("postgres ended (%w); %s ends with:\n%s", status, s.path("postgres.log"), child.Tail(s.path("postgres.log"), 10))
}

func (s *Server) path(elem ...string) string {
	return filepath.Join(s.opts.Dir, filepath.Join(elem...))
}

func (s *Server) start(ctx context.Context) (err error) {
	if s.opts.Dir, err = filepath.Abs(s.opts.Dir); err != nil {
		return err
	}
	// Others may pass through, as Postgres must when root starts it, but read nothing.
	if err := os.MkdirAll(s.opts.Dir, 0o711); err != nil {
		return err
	}
	if s.locks, err = lock(ctx, s.opts.Dir, s.opts.Log); err != nil {
		return err
	}
	major, err := dataVersion(s.path("data"))
	if err != nil {
		return err
	}
	if s.bin, err = findBinaries(ctx, major); err != nil {
		return err
	}
	user, err := s.chooseAccount(ctx)
	if err != nil {
		return err
	}
	if major == 0 {
		if err := s.initialize(ctx, user); err != nil {
			return err
		}
	}
	password, err := os.ReadFile(s.path("password"))
	if err != nil {
		return err
	}
	s.password = strings.TrimSpace(string(password))
	if err := user.own(s.path("data")); err != nil {
		return err
	}
	if err := s.choosePort(); err != nil {
		return err
	}
	if err := s.launch(user); err != nil {
		return err
	}
	return s.waitReady(ctx)
}

// initialize runs initdb aside and renames its result, so data/ is whole or absent.
func (s *Server) initialize(ctx context.Context, user account) error {
	s.opts.Log.InfoContext(ctx, "creating a Postgres database", "dir", s.opts.Dir)
	staging := s.path("initdb.tmp")
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o700)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(staging) }()
	password, pwfile, data := rand.Text(), filepath.Join(staging, "password"), filepath.Join(staging, "data")
	if err := errors.Join(writeSynced(s.path("password"), password), writeSynced(pwfile, password), user.own(staging)); err != nil {
		return err
	}
	cmd := s.command(user, filepath.Join(s.bin, "initdb"), "--pgdata", data, "--username", superuser,
		"--pwfile", pwfile, "--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C")
	if s.opts.NoSync {
		cmd.Args = append(cmd.Args, "--no-sync")
	}
	if err := run(ctx, cmd); err != nil {
		return fmt.Errorf("initdb: %w", err)
	}
	return os.Rename(data, s.path("data"))
}

func (s *Server) choosePort() (err error) {
	if s.port = firstNumber(s.path("port")); s.port > 0 && child.PortIsFree(s.port) {
		return nil
	}
	if s.port, err = child.FreePort(); err != nil {
		return err
	}
	return os.WriteFile(s.path("port"), fmt.Appendln(nil, s.port), 0o600)
}

func (s *Server) launch(user account) error {
	log, err := os.OpenFile(s.path("postgres.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := s.command(user, filepath.Join(s.bin, "postgres"), "-D", s.path("data"), "-p", strconv.Itoa(s.port),
		"-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=", "-c", "log_checkpoints=off")
	if s.opts.NoSync {
		cmd.Args = append(cmd.Args, "-c", "fsync=off", "-c", "full_page_writes=off", "-c", "max_connections=300")
	}
	cmd.Env = append(cmd.Env, s.opts.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	if s.process, err = child.Start(cmd, fastShutdown); err != nil {
		return err
	}
	return s.locks.recordServer(s.process.PID())
}

func (s *Server) waitReady(ctx context.Context) error {
	slow := time.NewTicker(5 * time.Second)
	defer slow.Stop()
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		conn, err := pgconn.Connect(attempt, s.URL())
		cancel()
		if err == nil {
			s.opts.Log.InfoContext(ctx, "Postgres is ready", "address", child.Loopback(s.port), "dir", s.opts.Dir)
			return conn.Close(ctx)
		}
		const startingUp = "57P03"
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code != startingUp {
			return refusal
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.Done():
			return s.died()
		case <-slow.C:
			s.opts.Log.InfoContext(ctx, "waiting for Postgres", "error", err)
		case <-time.After(pollInterval):
		}
	}
}

// command prepares a program that holds the server lock and ignores the caller's PG* settings.
func (s *Server) command(user account, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = "/"
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	cmd.ExtraFiles = []*os.File{s.locks.server}
	cmd.SysProcAttr = &user.attr
	return cmd
}

// run waits for a short-lived program. Its error includes what the program complained of.
func run(ctx context.Context, cmd *exec.Cmd) error {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	p, err := child.Start(cmd, syscall.SIGKILL)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, p.Kill)()
	if err := p.Wait(); err != nil {
		return errors.Join(ctx.Err(), fmt.Errorf("%w: %s", err, strings.TrimSpace(stderr.String())))
	}
	return nil
}

// dataVersion returns the major version that wrote dir, or 0 if dir is missing or empty.
func dataVersion(dir string) (int, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	if len(entries) == 0 {
		_ = os.Remove(dir)
		return 0, nil
	}
	if major := firstNumber(filepath.Join(dir, "PG_VERSION")); major > 0 {
		return major, nil
	}
	return 0, fmt.Errorf("%s holds files but no Postgres database: move it away, or choose another folder", dir)
}

// firstNumber returns the number that a file starts with, or 0.
func firstNumber(path string) (n int) {
	text, _ := os.ReadFile(path)
	_, _ = fmt.Sscan(string(text), &n)
	return n
}

func writeSynced(path, line string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, line)
	return errors.Join(err, f.Sync(), f.Close())
}
