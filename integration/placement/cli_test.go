package placement_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

func example(name string) string { return filepath.Join("..", "..", "deploy", "examples", name) }

func save(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	harness.Must(t, os.WriteFile(path, data, 0o600))
	return path
}

func saveNodes(t *testing.T, nodes []*corev1.Node) string {
	t.Helper()
	list := corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}}
	for _, node := range nodes {
		list.Items = append(list.Items, *node)
	}
	data, err := json.Marshal(list)
	harness.Must(t, err)
	return save(t, "nodes.json", data)
}

// expect checks the exit status, and that the output has each line, however it is spaced.
func expect(t *testing.T, r harness.Result, status int, lines ...string) {
	t.Helper()
	output := strings.Join(strings.Fields(r.Stdout+r.Stderr), " ")
	for _, line := range lines {
		if !strings.Contains(output, line) {
			t.Errorf("no %q in:\n%s%s", line, r.Stdout, r.Stderr)
		}
	}
	if r.ExitCode != status {
		t.Errorf("exit status %d, want %d:\n%s%s", r.ExitCode, status, r.Stdout, r.Stderr)
	}
}

func TestCommandsOnADump(t *testing.T) {
	nodes := sandbox.Fleet{Blocks: 2, RacksPerBlock: 3, NodesPerRack: 5}.Nodes()
	nodes[0].Spec.Taints = []corev1.Taint{{Key: "readiness.k8s.io/gpu", Effect: corev1.TaintEffectNoSchedule}}
	nodes[1].Spec.Unschedulable = true
	dump := saveNodes(t, nodes)
	run := func(command, file string, more ...string) harness.Result {
		return harness.Run(t, append([]string{command, "--from", dump, "-f", file}, more...)...)
	}

	expect(t, run("fit", example("pod.yaml")), 0, "fits on 28 of 30 nodes", "1 cordoned")
	expect(t, run("fit", example("pod.yaml"), "--explain"), 0, "b1-r1-n1 not ready: taint readiness.k8s.io/gpu:NoSchedule")
	expect(t, run("fit", example("pod.yaml"), "-o", "json"), 0, `"nodes": [ { "name": "b1-r1-n3",`)
	expect(t, run("fit", example("statefulset.yaml"), "-o", "json"), 1, `"nodes": [],`, "claim default/data-store-0 is not bound")

	expect(t, run("place", example("job.yaml")), 0, "Placed: 8 pods in "+sandbox.BlockLabel+" block-1, wider than preferred.", "train 0 train-0 b1-r1-n3", "train 7 train-7 b1-r2-n5")
	expect(t, run("place", example("job.yaml"), "-o", "json"), 0, `"placed": true, "cluster": "default", "pods": [ { "role": "train", "rank": 0, "node": "b1-r1-n3",`)
	expect(t, run("place", example("job-too-wide.yaml"), "-o", "json"), 1, `"placed": false,`, `"verdict": "VERDICT_CANNOT_FIT"`, "has capacity for 5 of 20 pods")
	expect(t, run("place", example("jobset.yaml")), 0, "13 pods in "+sandbox.BlockLabel+" block-2")
	expect(t, run("place", example("leaderworkerset.yaml")), 0, "leader 1 serve-1 b1-r3-n1", "worker 3 serve-1-1 b1-r3-n2")
	expect(t, run("place", example("volcano-job.yaml")), 0, "worker 3 finetune-worker-3 b1-r2-n4 worker 4 finetune-worker-4 b1-r3-n1")
	expect(t, run("place", example("job.yaml"), "--levels", sandbox.RackLabel), 0, "Placed: 8 pods in "+sandbox.BlockLabel+" block-")
	expect(t, run("place", edited(t, example("job.yaml"), sandbox.BlockLabel, "example.com/row")), 1, "no domain or node label has the required level example.com/row")
	expect(t, run("capacity", example("job.yaml")), 0, "Capacity for 2 gangs.", "block-2 "+sandbox.BlockLabel+" 1")
	expect(t, run("capacity", example("job-too-wide.yaml")), 1, "Capacity for no gang")

	// The cluster where one rack holds the job wins.
	wide := saveNodes(t, sandbox.Fleet{Blocks: 1, RacksPerBlock: 1, NodesPerRack: 40}.Nodes())
	expect(t, run("place", example("job.yaml"), "--from", "wide="+wide), 0, "Cluster default Would also fit", "Cluster wide Placed: 8 pods in "+sandbox.RackLabel+" rack-1-1")

	text, err := os.ReadFile(example("job.yaml"))
	harness.Must(t, err)
	windows := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(string(text), "\n", "\r\n"))) {
		windows = append(windows, byte(unit), byte(unit>>8))
	}
	expect(t, run("place", save(t, "job.yaml", windows)), 0, "Placed: 8 pods")
	expect(t, harness.Command{Args: []string{"place", "--from", dump, "-f", "-"}, Stdin: string(text)}.Run(t), 0, "Placed: 8 pods")

	bad := save(t, "bad.yaml", []byte(strings.Replace(string(text), "gpu: 8", "gpu: eight", 1)))
	expect(t, run("place", bad), 2, fmt.Sprintf(`%s: document 1 (Job "train"): field spec.template.spec.containers[0].resources.limits.nvidia.com/gpu`, bad))
	expect(t, run("fit", example("jobset.yaml")), 2, "fit takes one")
	expect(t, run("place", example("job.yaml"), "--cluster-selector", "a in"), 2, "cluster selector")
	expect(t, run("place", "missing.yaml"), 2, "missing.yaml")
	expect(t, harness.Run(t, "place"), 2, "give a manifest with -f")
}
