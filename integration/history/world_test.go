package history_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
)

// The gang runs in the first of two racks. One of its nodes is moved, and one in the other rack breaks.
const (
	moved  = "b1-r1-n2"
	broken = "b1-r2-n1"
)

const (
	rule = `{"apiVersion": "readiness.node.x-k8s.io/v1alpha1", "kind": "NodeReadinessRule", "metadata": {"name": "gpu"}, "spec": {
		"conditions": [{"type": "Driver", "requiredStatus": "True"}], "enforcementMode": "continuous",
		"nodeSelector": {"matchLabels": {"nvidia.com/gpu.present": "true"}}, "taint": {"key": "readiness.k8s.io/gpu", "effect": "NoSchedule"}}}`
	probe = `{apiVersion: v1, kind: Pod, metadata: {name: probe}, spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: 8}}}]}}`
)

type world struct {
	*harness.Stack
	t        *testing.T
	traces   *harness.Traces
	manifest string
	saved    []answer
	// The node is moved between these times.
	night, morning time.Time
}

// answer is what a question gave, and the time of the revision that it rested on.
type answer struct {
	args   []string
	at     string
	result harness.Result
}

func newWorld(t *testing.T) *world {
	sb := harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes", "nodereadinessrules"}})
	nodes := sandbox.Fleet{Blocks: 1, RacksPerBlock: 2, NodesPerRack: 2}.Nodes()
	for _, node := range nodes {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: "Driver", Status: corev1.ConditionTrue})
	}
	harness.Must(t, sb.CreateNodes(t.Context(), nodes...))
	object := &unstructured.Unstructured{}
	harness.Must(t, object.UnmarshalJSON([]byte(rule)))
	_, err := sb.Dynamic.Resource(sandbox.ReadinessRules).Create(t.Context(), object, metav1.CreateOptions{})
	harness.Must(t, err)

	w := &world{t: t, traces: harness.NewTraces(t), manifest: filepath.Join(t.TempDir(), "probe.yaml")}
	harness.Must(t, os.WriteFile(w.manifest, []byte(probe), 0o600))
	w.Stack = harness.NewStack(t, sb, harness.StackOptions{
		Write: "hypernodes,readiness,gangs", TopologyArgs: []string{"--past-states", "2"}, Env: w.traces.GRPCEnv,
	})
	w.settle()
	return w
}

func (w *world) settle() {
	w.t.Helper()
	harness.Eventually(w.t, func() error { return w.Query("diff").Err() })
}

// startGang lets Isoline place a gang, and binds each pod as the scheduler would.
func (w *world) startGang() {
	ctx, names := w.t.Context(), []string{"train-0", "train-1"}
	for _, name := range names {
		pod := sandbox.Pod(name, "", 8)
		pod.Annotations = map[string]string{"isoline.dev/gang": "train", "isoline.dev/gang-size": "2"}
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: gate.Name}}
		pod.Spec.NodeSelector = map[string]string{sandbox.RackLabel: "rack-1-1"}
		harness.Must(w.t, w.Sandbox.CreatePods(ctx, pod))
	}
	pods := w.Sandbox.Client.CoreV1().Pods(metav1.NamespaceDefault)
	for _, name := range names {
		harness.Eventually(w.t, func() error {
			pod, err := pods.Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			node := corev1.ObjectReference{Kind: "Node", Name: pod.Annotations[gate.NodeKey]} // refused while empty
			return pods.Bind(ctx, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: name}, Target: node}, metav1.CreateOptions{})
		})
	}
	w.awaitHistory("gang/default/train", `nodeName: \+ b1-r1-n1`, `nodeName: \+ `+moved)
	w.settle()
}

func (w *world) patchNode(name, format string, args ...any) {
	_, err := w.Sandbox.Client.CoreV1().Nodes().Patch(w.t.Context(), name, types.MergePatchType, fmt.Appendf(nil, format, args...), metav1.PatchOptions{})
	harness.Must(w.t, err)
}

func (w *world) grantWriter(rule rbacv1.PolicyRule) {
	_, err := w.Sandbox.Grant(w.t.Context(), harness.WriterUser, rule)
	harness.Must(w.t, err)
}

func (w *world) awaitHistory(subject string, patterns ...string) {
	w.t.Helper()
	harness.Eventually(w.t, func() error { return match(w.Query("history", subject), patterns...) })
}

var basisTime = regexp.MustCompile(`"revision": "\d+",\s+"time": "(.*?)"`)

// save asks every question that takes --at, and keeps answers that are newer than the last saved.
func (w *world) save() {
	w.t.Helper()
	questions := [][]string{{"tree"}, {"nodes"}, {"readiness", "--all"}, {"fit", "--explain", "-f", w.manifest}, {"place", "-f", w.manifest}, {"capacity", "-f", w.manifest}}
	for _, args := range questions {
		harness.Eventually(w.t, func() error {
			a := answer{args: append(args, "-o", "json")}
			a.result = w.Query(a.args...)
			found := basisTime.FindStringSubmatch(a.result.Stdout)
			if n := len(w.saved) - len(questions); found == nil || n >= 0 && w.saved[n].at == found[1] || match(a.result, `"stale": true`) == nil {
				return fmt.Errorf("%v gave %+v", args, a.result)
			}
			a.at = found[1]
			w.saved = append(w.saved, a)
			return nil
		})
	}
}

func stamp(t time.Time) string { return t.Format(time.RFC3339Nano) }

func decode(t *testing.T, result harness.Result, into proto.Message) {
	t.Helper()
	harness.Must(t, result.Err())
	harness.Must(t, protojson.Unmarshal([]byte(result.Stdout), into))
}

func match(result harness.Result, patterns ...string) error {
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(result.Stdout) {
			return fmt.Errorf("nothing matches %q in\n%s%s", pattern, result.Stdout, result.Stderr)
		}
	}
	return result.Err()
}

func matches(t *testing.T, result harness.Result, patterns ...string) {
	t.Helper()
	if err := match(result, patterns...); err != nil {
		t.Error(err)
	}
}
