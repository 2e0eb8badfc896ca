package harness

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/isoline-project/isoline/internal/child"
)

// Process is a long-running isoline command. The test fails if it ends unasked, reports a
// data race, or does not exit with 0 on SIGTERM.
type Process struct {
	// Command may be changed before a Restart.
	Command
	// Address is where it serves gRPC or admission, and HTTP where it serves health and metrics, if it does.
	Address, HTTP string

	t       testing.TB
	log     string
	running *child.Process // Nil once the test has seen to its end.
}

// Start runs a command in the background, and does not wait for it to be ready. The
// servers (topology, watcher, writer, webhook and up) are given free ports with --listen and --http.
func Start(t testing.TB, c Command) *Process {
	t.Helper()
	p := &Process{Command: c, t: t, log: filepath.Join(t.TempDir(), "log")}
	p.Args = slices.Clone(c.Args)
	switch c.Args[0] {
	case "topology", "up", "webhook":
		p.Address = p.listen("--listen")
		fallthrough
	case "watcher", "writer":
		p.HTTP = p.listen("--http")
	}
	p.start()
	t.Cleanup(func() {
		if err := p.stop(); err != nil {
			t.Error(err)
		}
		if strings.Contains(p.Log(), "WARNING: DATA RACE") {
			t.Errorf("%s has a data race", p)
		}
		if t.Failed() {
			t.Logf("the log of %s ends with:\n%s", p, child.Tail(p.log, 100))
		}
	})
	return p
}

// listen returns the address that flag gives, adding the flag if it is missing.
func (p *Process) listen(flag string) string {
	if i := slices.Index(p.Args, flag); i >= 0 {
		return p.Args[i+1]
	}
	port, err := child.FreePort()
	Must(p.t, err)
	p.Args = append(p.Args, flag, child.Loopback(port))
	return child.Loopback(port)
}

func (p *Process) String() string { return strings.TrimSpace("isoline " + p.Args[0] + " " + p.HTTP) }

func (p *Process) start() {
	p.t.Helper()
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Must(p.t, err)
	defer func() { _ = log.Close() }()
	cmd := p.prepare(p.t)
	cmd.Stdout, cmd.Stderr = log, log
	p.running, err = child.Start(cmd, syscall.SIGKILL)
	Must(p.t, err)
}

func (p *Process) ended() bool {
	select {
	case <-p.running.Done():
		return true
	default:
		return false
	}
}

// PID is the id of the running process.
func (p *Process) PID() int { return p.running.PID() }

// Log returns all that the process has printed, across restarts.
func (p *Process) Log() string {
	p.t.Helper()
	text, err := os.ReadFile(p.log)
	Must(p.t, err)
	return string(text)
}

// WaitLog waits until the process has printed text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("%s has not printed %q", p, text)
		}
		return nil
	})
}

// Get returns the body of a page of the HTTP listener. A status other than 200 is an error.
func (p *Process) Get(path string) (string, error) {
	client := http.Client{Timeout: Patience / 10}
	response, err := client.Get("http://" + p.HTTP + path)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: GET %s: %s: %s", p, path, response.Status, body)
	}
	return string(body), err
}

// WaitReady waits until /readyz answers 200.
func (p *Process) WaitReady() {
	p.t.Helper()
	Eventually(p.t, func() error {
		p.t.Helper()
		if p.running == nil || p.ended() {
			p.t.Fatalf("%s ended before it was ready", p)
		}
		_, err := p.Get("/readyz")
		return err
	})
}

// Wait waits for the process to end by itself, and returns its exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	EventuallyEqual(p.t, "ended", func() (string, error) {
		if p.ended() {
			return "ended", nil
		}
		return p.String() + " runs", nil
	})
	err := p.running.Wait()
	p.running = nil
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	Must(p.t, err)
	return 0
}

// Stop sends SIGTERM and waits for a clean exit. It does nothing to a stopped process.
func (p *Process) Stop() {
	p.t.Helper()
	Must(p.t, p.stop())
}

func (p *Process) stop() error {
	if p.running == nil {
		return nil
	}
	defer func() { p.running = nil }()
	if p.ended() {
		return errors.Join(fmt.Errorf("%s ended by itself", p), p.running.Wait())
	}
	p.Thaw()
	if err := p.running.Stop(syscall.SIGTERM, Patience/2); err != nil && !tooYoung(err) {
		return fmt.Errorf("stop %s: %w", p, err)
	}
	return nil
}

// tooYoung reports whether SIGTERM came before the process had set up its handler.
func tooYoung(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return false
	}
	status, ok := exit.Sys().(syscall.WaitStatus)
	return ok && status.Signal() == syscall.SIGTERM
}

// Kill ends the process with SIGKILL, as a crash would.
func (p *Process) Kill() {
	if p.running != nil {
		p.running.Kill()
		p.running = nil
	}
}

// Signal sends a signal to the running process.
func (p *Process) Signal(sig syscall.Signal) { p.running.Signal(sig) }

// Freeze suspends the process with its connections open, until Thaw.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw resumes a frozen process.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Restart stops the process if it runs, and starts it on the same ports. It does not wait
// for it to be ready.
func (p *Process) Restart() {
	p.t.Helper()
	p.Stop()
	p.start()
}

// Query runs a command, such as "tree", against this topology service or `isoline up`.
func (p *Process) Query(args ...string) Result {
	p.t.Helper()
	return Run(p.t, append(slices.Clone(args), "--server", p.Address)...)
}
