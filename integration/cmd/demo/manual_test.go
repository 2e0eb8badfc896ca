package main

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/child"
	"github.com/isoline-project/isoline/internal/test/checkout"
)

var update = flag.Bool("update", false, "replace the manual's examples of output where they differ from the demo's")

// pages are those whose console blocks run on the demo. Each shows the output of a fresh demo,
// so each must undo its changes. The tutorial does not, and comes last.
var pages = []string{
	"README.md",
	"docs/audit.md",
	"docs/gpus.md",
	"docs/maintenance.md",
	"docs/making-room.md",
	"docs/placement.md",
	"docs/training.md",
	"docs/slow-job.md",
	"docs/tutorial.md",
}

// TestManual follows the manual as a reader would: in a shell in the checkout, with the demo running.
func TestManual(t *testing.T) {
	root, err := checkout.Root()
	harness.Must(t, err)
	d := startDemo(t)
	for _, name := range pages {
		passed := t.Run(filepath.Base(name), func(t *testing.T) {
			path := filepath.Join(root, name)
			text, err := os.ReadFile(path)
			harness.Must(t, err)
			page := string(text)
			examples := findExamples(page)
			if len(examples) == 0 {
				t.Fatal("the page has no examples")
			}
			shift := 0 // how far updates have moved the rest of the page
			for _, e := range examples {
				got, ok := d.try(t, root, e)
				switch {
				case ok:
				case *update:
					page = page[:e.start+shift] + got + page[e.end+shift:]
					shift += len(got) - len(e.output)
					harness.Must(t, os.WriteFile(path, []byte(page), 0o644))
				default:
					t.Fatalf("$ %s\nThe page shows:\n%s\nThe demo printed:\n%s\nIf that is right, run this test with -update.", e.command, e.output, got)
				}
			}
		})
		if !passed {
			return // The page may not have undone its changes.
		}
	}
}

func startDemo(t *testing.T) *demo {
	d := newDemo()
	d.binary = harness.Binary(t)
	// On a slow machine a waiting gang would outlast the default patience, and its reservation would change the output.
	d.flags = []string{"--gang-patience", "24h"}
	for _, address := range []*string{&d.listen, &d.http} {
		port, err := child.FreePort()
		harness.Must(t, err)
		*address = child.Loopback(port)
	}
	t.Cleanup(func() { harness.Must(t, d.cleanUp()) })
	harness.Must(t, d.start(t.Context()))
	return d
}

// try runs an example, and reports whether its output is as the page shows. A command that only
// reads is repeated while it differs, since an earlier command may not have taken effect yet.
func (d *demo) try(t *testing.T, dir string, e example) (output string, ok bool) {
	limit := harness.Patience
	if *update {
		limit = 5 * time.Second
	}
	for deadline := time.Now().Add(limit); ; time.Sleep(500 * time.Millisecond) {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", ". "+quote(d.path("env"))+"\n"+e.command)
		cmd.Dir, cmd.Env = dir, withoutSettings(os.Environ())
		out, err := cmd.CombinedOutput()
		// Status 1 is an answer: no.
		if err != nil && cmd.ProcessState.ExitCode() != 1 {
			t.Fatalf("$ %s\n%s%v", e.command, out, err)
		}
		ok := e.matches(string(out))
		readsOnly := strings.HasPrefix(strings.TrimPrefix(e.command, "kubectl "), "isoline ")
		if ok || !readsOnly || time.Now().After(deadline) {
			return string(out), ok
		}
	}
}
