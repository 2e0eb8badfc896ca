// Package cli_test runs the command line against a real API server, with and without a topology service.
package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
)

func TestMain(m *testing.M) { harness.Main(m) }

// manyPods is more than one page.
const manyPods = 520

type world struct {
	sb *sandbox.Sandbox
	// job takes both nodes of a rack, and withVolume is a pod that mounts a claim.
	job, withVolume string
}

// TestCommandLine has two racks of two nodes. The node b1-r1-n1 is full, and a gang of three waits for a rack.
func TestCommandLine(t *testing.T) {
	w := &world{sb: harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes"}})}
	pods := append(gatedPods("large", 3, 8), sandbox.Pod("busy", "b1-r1-n1", 8))
	harness.Must(t, w.sb.CreateNodes(t.Context(), sandbox.Fleet{Blocks: 1, RacksPerBlock: 2, NodesPerRack: 2}.Nodes()...))
	harness.Must(t, w.sb.CreatePods(t.Context(), pods...))
	finished := make([]*corev1.Pod, manyPods)
	for i := range finished {
		finished[i] = sandbox.RunningPod(fmt.Sprint("a-finished-", i), "b1-r1-n2", 8)
		finished[i].Status.Phase = corev1.PodSucceeded
	}
	harness.Must(t, w.sb.SeedPods(t.Context(), slices.Values(finished)))
	w.job = file(t, fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {parallelism: 2, completions: 2, completionMode: Indexed, template: {
		metadata: {annotations: {isoline.dev/required-level: %s}},
		spec: {restartPolicy: Never, containers: [{name: c, resources: {limits: {nvidia.com/gpu: 8}}}]}}}}`, sandbox.RackLabel))
	w.withVolume = file(t, `{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c}], volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}`)

	t.Run("the plugin lists only what the question needs, page by page", w.plugin)
	t.Run("a forbidden kind is not evaluated", w.forbidden)
	t.Run("a failed list is never taken for an empty one", w.failures)
	t.Run("contexts are clusters, and give the namespace", w.contexts)
	t.Run("devices and Slurm's ConfigMap are read too", w.devicesAndSlurm)

	s := &served{w, harness.NewStack(t, w.sb, harness.StackOptions{Cluster: "sandbox"})}
	t.Run("the service and the API server give the same answers", s.sameAnswers)
	t.Run("-w does not take a growing age for a change", s.watchGangs)
	t.Run("reservations", s.reservations)
	t.Run("-w prints the rows that change", s.watchNodes)
	t.Run("a dump and the live cluster show the same partial repair", s.partialRepair)
}

// gatedPods returns a gang that requires a rack.
func gatedPods(gang string, size int, gpusEach int64) (pods []*corev1.Pod) {
	for i := range size {
		pod := sandbox.Pod(fmt.Sprint(gang, "-", i), "", gpusEach)
		pod.Annotations = map[string]string{"isoline.dev/gang": gang, "isoline.dev/gang-size": fmt.Sprint(size), "isoline.dev/required-level": sandbox.RackLabel}
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: gate.Name}}
		pods = append(pods, pod)
	}
	return pods
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "manifest.yaml")
	harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// expect checks the exit status, and that standard output followed by standard error matches each pattern.
func expect(t *testing.T, result harness.Result, status int, patterns ...string) {
	t.Helper()
	text := result.Stdout + result.Stderr
	if result.ExitCode != status {
		t.Errorf("exit status %d, want %d, with:\n%s", result.ExitCode, status, text)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}
