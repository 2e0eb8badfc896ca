package harness

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/child"
	"github.com/isoline-project/isoline/internal/test/checkout"
)

// Binary returns the path of the isoline binary: ISOLINE_TEST_BINARY, or else a build of
// this checkout, with the race detector if the test has it.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	Must(t, err)
	return path
}

var binary = sync.OnceValues(func() (string, error) {
	checkout.UseTools()
	root, err := checkout.Root()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "integration", ".cache")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	// Test packages take turns, and all but the first find the binary up to date.
	lock, err := os.OpenFile(filepath.Join(dir, "build.lock"), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	// go test cannot see that a result depends on the binary's sources. It caches no result
	// that opened a file of its module with a date in the future.
	if err := os.Chtimes(lock.Name(), time.Time{}, time.Now().Add(24*time.Hour)); err != nil {
		return "", err
	}
	if path := os.Getenv("ISOLINE_TEST_BINARY"); path != "" {
		return path, nil
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	path, args := filepath.Join(dir, "isoline"), []string{"build", "-buildvcs=false"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		path, args = path+"-race", append(args, "-race")
	}
	cmd := exec.Command("go", append(args, "-o", path, "./cmd/isoline")...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build isoline: %w\n%s", err, out)
	}
	return path, nil
})

// Command is one invocation of isoline.
type Command struct {
	// Binary is the path of another release's binary; by default it is [Binary].
	Binary string
	Args   []string
	// Env holds NAME=VALUE pairs. The developer's own settings for Isoline, OpenTelemetry
	// and Kubernetes are not inherited.
	Env   []string
	Stdin string
}

func (c Command) prepare(t testing.TB) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(cmp.Or(c.Binary, Binary(t)), c.Args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "OTEL_") || strings.HasPrefix(v, "KUBE") ||
			strings.HasPrefix(v, "ISOLINE_") && !strings.HasPrefix(v, "ISOLINE_POSTGRES_BIN=")
	})
	cmd.Env = append(append(cmd.Env, "KUBECONFIG="+os.DevNull), c.Env...)
	cmd.Stdin = strings.NewReader(c.Stdin)
	return cmd
}

// Result is what a finished command printed and returned.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// Err is nil if the command exited with 0.
func (r Result) Err() error {
	if r.ExitCode == 0 {
		return nil
	}
	return fmt.Errorf("exit status %d\n%s%s", r.ExitCode, r.Stdout, r.Stderr)
}

// Run runs isoline to its end. Any exit status is a result.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return Command{Args: args}.Run(t)
}

// Run runs the command to its end. Any exit status is a result.
func (c Command) Run(t testing.TB) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := c.prepare(t)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := child.Start(cmd, syscall.SIGKILL)
	Must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	defer context.AfterFunc(ctx, p.Kill)()
	if err := errors.Join(p.Wait(), ctx.Err()); !cmd.ProcessState.Exited() {
		t.Fatalf("isoline %s: %v\n%s%s", strings.Join(c.Args, " "), err, &stdout, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}
