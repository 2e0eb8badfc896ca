package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/checkout"
)

// A scene shows off one feature. Each has a file of its own, which adds it:
//
//	var _ = addScene(scene{...})
//
// Scenes run in the order of their files' names. Every field is optional.
type scene struct {
	// crds are installed first; see sandbox.InstallCRDs.
	crds []string
	// operators run in the first cluster.
	operators []sandbox.Operator
	// setUp creates the scene's objects once the nodes exist, before Isoline starts. Files
	// for the hints to use go in d.path(name).
	setUp func(ctx context.Context, d *demo) error
	// ready is polled until it reports that Isoline has done its part.
	ready func(ctx context.Context, d *demo) error
	hints func(d *demo) []hint
}

// A hint is a command to try, in a shell where isoline and kubectl reach the demo.
type hint struct{ why, command string }

var scenes []scene

func addScene(s scene) scene { //nolint:unparam // Only a call with a result can stand in a declaration.
	scenes = append(scenes, s)
	return s
}

// checkBound fails until some number of the pods that a label selector matches are bound.
func (d *demo) checkBound(ctx context.Context, selector string, want int) error {
	bound, err := d.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: selector, FieldSelector: "spec.nodeName!="})
	if err == nil && len(bound.Items) < want {
		return fmt.Errorf("%d of %d pods with the label %s are bound", len(bound.Items), want, selector)
	}
	return err
}

// writeEnv writes the script that points a shell's isoline and kubectl at the demo.
func (d *demo) writeEnv() error {
	bin := d.path("bin")
	if err := os.Mkdir(bin, 0o700); err != nil {
		return err
	}
	for _, name := range []string{"isoline", "kubectl-isoline"} {
		if err := os.Symlink(d.binary, filepath.Join(bin, name)); err != nil {
			return err
		}
	}
	path := quote(bin) + `:"$PATH"`
	if root, err := checkout.Root(); err == nil {
		path += ":" + quote(filepath.Join(root, ".cache", "bin"))
	}
	env := fmt.Sprintf("export KUBECONFIG=%s KUBECACHEDIR=%s ISOLINE_SERVER=%s PATH=%s\n",
		quote(d.path("kubeconfig")), quote(d.path("kubectl")), quote(d.listen), path)
	return os.WriteFile(d.path("env"), []byte(env), 0o600)
}

func (d *demo) printHints() {
	fmt.Print("\nThings to try:\n")
	for _, s := range scenes {
		if s.hints != nil {
			for _, h := range s.hints(d) {
				fmt.Printf("\n  # %s\n  %s\n", h.why, strings.ReplaceAll(h.command, "\n", "\n  "))
			}
		}
	}
	fmt.Printf("\nFirst run this in another terminal, to point isoline and kubectl at the demo:\n\n  . %s\n", quote(d.path("env")))
	fmt.Print("\nThen follow docs/tutorial.md, or try the commands above.")
	fmt.Printf("\nIsoline logs to %s. Ctrl-C stops the demo and removes everything.\n", d.path("isoline.log"))
}

// quote makes text one word for a POSIX shell.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
