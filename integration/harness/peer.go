package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/child"
)

// PeerUser is the API user of another project's controller.
const PeerUser = "peer"

// StartPeer runs a shell command that finds its credentials in $KUBECONFIG, until the
// test ends. It returns the process's id, once that has lasted a second.
func StartPeer(t testing.TB, sb *sandbox.Sandbox, command string) (pid int) {
	t.Helper()
	user, err := sb.Grant(t.Context(), PeerUser, sandbox.Rule([]string{"*"}, "*"))
	Must(t, err)
	log, err := os.Create(filepath.Join(t.TempDir(), "peer.log"))
	Must(t, err)
	defer func() { _ = log.Close() }()

	cmd := exec.Command("sh", "-c", "exec "+command)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+user.Kubeconfig), log, log
	process, err := child.Start(cmd, syscall.SIGKILL)
	Must(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("the peer's log ends with:\n%s", child.Tail(log.Name(), 20))
		}
	})
	select {
	case <-process.Done():
		t.Fatalf("the peer ended at once: %v", process.Wait())
	case <-time.After(time.Second):
	}
	return process.PID()
}
