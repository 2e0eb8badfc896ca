package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// fleetDump builds what kubectl get -o yaml prints. Its nodes, such as b1-r2-n1, have 8 GPUs.
type fleetDump struct {
	t     *testing.T
	items []string
}

func newFleet(t *testing.T, blocks, racks, nodes int) *fleetDump {
	d := &fleetDump{t: t}
	for i := range blocks * racks * nodes {
		block, rack := fmt.Sprint("b", 1+i/nodes/racks), fmt.Sprint("r", 1+i/nodes%racks)
		name := fmt.Sprintf("%s-%s-n%d", block, rack, 1+i%nodes)
		d.add(`apiVersion: v1
kind: Node
metadata:
  labels:
    example.com/block: %[2]s
    example.com/rack: %[2]s-%[3]s
    kubernetes.io/hostname: %[1]s
    node.kubernetes.io/instance-type: h100x8
  name: %[1]s
  uid: uid-%[1]s
spec: {} # %[1]s
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
  conditions:
  - {status: "True", type: Ready} # %[1]s`, name, block, rack)
	}
	for name, value := range map[string]int{"low": 10, "normal": 100, "urgent": 1000} {
		d.add("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: %s}, value: %d, preemptionPolicy: PreemptLowerPriority}", name, value)
	}
	return d
}

func (d *fleetDump) add(format string, args ...any) *fleetDump {
	d.items = append(d.items, "- "+strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n  ")+"\n")
	return d
}

// edit replaces text in the objects so far, which must have it.
func (d *fleetDump) edit(old, replacement string) *fleetDump {
	d.t.Helper()
	if !strings.Contains(strings.Join(d.items, ""), old) {
		d.t.Fatalf("the dump has no %q", old)
	}
	for i := range d.items {
		d.items[i] = strings.ReplaceAll(d.items[i], old, replacement)
	}
	return d
}

// running describes the pods of one owner. The zero value of each field is the usual.
type running struct {
	kind, name, namespace string
	gpus, cpu, priority   int
	hours                 int
	// annotations and spec are further entries, in YAML's flow style.
	annotations, spec string
}

func (d *fleetDump) run(r running, nodes ...string) *fleetDump {
	apiVersion := map[string]string{"": "batch/v1", "ReplicaSet": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1", "Node": "v1"}[r.kind]
	owner := fmt.Sprintf("{apiVersion: %s, blockOwnerDeletion: true, controller: true, kind: %s, name: %s, uid: uid-%[3]s}", apiVersion, cmp.Or(r.kind, "Job"), r.name)
	if r.kind == "Pod" {
		owner = ""
	}
	started := time.Now().Add(-time.Duration(r.hours) * time.Hour).UTC().Format(time.RFC3339)
	for i, node := range nodes {
		d.add(`apiVersion: v1
kind: Pod
metadata:
  annotations: {%[8]s}
  creationTimestamp: "2020-01-01T00:00:00Z"
  labels: {app: %[1]s}
  name: %[1]s-%[2]d
  namespace: %[11]s
  ownerReferences: [%[3]s]
  uid: uid-%[1]s-%[2]d
spec: {
  containers: [{image: trainer, name: main, resources: {limits: {nvidia.com/gpu: "%[5]d"}, requests: {cpu: "%[10]d", nvidia.com/gpu: "%[5]d"}}}],
  nodeName: %[4]s, priority: %[6]d, schedulerName: default-scheduler, %[9]s}
status:
  conditions:
  - {status: "True", type: Ready}
  phase: Running
  startTime: "%[7]s"`, r.name, i, owner, node, r.gpus, r.priority, started, r.annotations, strings.ReplaceAll(r.spec, "INDEX", fmt.Sprint(i)), max(r.cpu, 4), cmp.Or(r.namespace, "default"))
	}
	return d
}

func (d *fleetDump) budget(app string, allowed int) *fleetDump {
	return d.add(`apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {generation: 1, name: %[1]s, namespace: default}
spec:
  maxUnavailable: %[2]d
  selector: {matchLabels: {app: %[1]s}}
status: {currentHealthy: 2, desiredHealthy: 1, disruptionsAllowed: %[2]d, expectedPods: 2, observedGeneration: 1}`, app, allowed)
}

func (d *fleetDump) save() string {
	path := filepath.Join(d.t.TempDir(), "dump.yaml")
	if err := os.WriteFile(path, []byte("apiVersion: v1\nitems:\n"+strings.Join(d.items, "")+"kind: List\nmetadata:\n  resourceVersion: \"\"\n"), 0o600); err != nil {
		d.t.Fatal(err)
	}
	return path
}

const inOneRack = "isoline.dev/required-level: example.com/rack"

// jobOf returns the manifest of a Job whose pods take 8 GPUs each. Spec is as in [running].
func jobOf(pods int, annotations, spec string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {parallelism: %[1]d, completions: %[1]d, completionMode: Indexed,
  template: {metadata: {labels: {app: train}, annotations: {%[2]s}}, spec: {restartPolicy: Never, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}], %[3]s}}}}`, pods, annotations, spec)
}

// asked is what a command printed.
type asked struct {
	t      *testing.T
	status int
	output string
}

// ask runs a command on the dump. A manifest, if there is one, is its standard input.
func (d *fleetDump) ask(manifest string, args ...string) asked {
	args = append(args, "--from", d.save(), "--levels", "example.com/block,example.com/rack")
	if manifest != "" {
		args = append(args, "-f", "-")
	}
	var out strings.Builder
	status := Main(d.t.Context(), args, strings.NewReader(manifest), &out, &out)
	d.t.Logf("isoline %s\n%s", args[0], &out)
	return asked{d.t, status, out.String()}
}

// expect checks the exit status, and that the output has each text, however it is spaced.
func (a asked) expect(status int, texts ...string) asked {
	a.t.Helper()
	if a.status != status {
		a.t.Errorf("exit status %d, want %d", a.status, status)
	}
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(a.output), " "), text) {
			a.t.Errorf("the output lacks %q", text)
		}
	}
	return a
}

func (a asked) lacks(text string) {
	a.t.Helper()
	if strings.Contains(a.output, text) {
		a.t.Errorf("the output has %q", text)
	}
}

func decode[M proto.Message](a asked, reply M) M {
	a.t.Helper()
	if err := protojson.Unmarshal([]byte(a.output), reply); err != nil {
		a.t.Fatal(err)
	}
	return reply
}
