package readiness_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/nrr"
)

func TestMain(m *testing.M) { harness.Main(m) }

// cluster is a sandbox as one test sees it. Tests share a sandbox by keeping to a
// pool of nodes each.
type cluster struct {
	*sandbox.Sandbox
	t *testing.T
}

func newSandbox(t *testing.T) *sandbox.Sandbox {
	return harness.NewSandbox(t, sandbox.Options{CRDs: []string{"nodereadinessrules"}})
}

// aRule keeps readiness.k8s.io/POOL:NoSchedule on a pool whenever Driver is not True.
func aRule(name, pool string, change ...func(*nrr.Spec)) *nrr.Rule {
	r := &nrr.Rule{
		TypeMeta:   metav1.TypeMeta{APIVersion: sandbox.ReadinessRules.GroupVersion().String(), Kind: "NodeReadinessRule"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: nrr.Spec{
			Conditions:      []nrr.Condition{{Type: "Driver", RequiredStatus: "True"}},
			EnforcementMode: nrr.Continuous,
			NodeSelector:    &metav1.LabelSelector{MatchLabels: map[string]string{"pool": pool}},
			Taint:           taintOf(pool),
		},
	}
	for _, f := range change {
		f(&r.Spec)
	}
	return r
}

func bootstrapOnly(s *nrr.Spec) { s.EnforcementMode = nrr.BootstrapOnly }

func taintOf(pool string) corev1.Taint {
	return corev1.Taint{Key: "readiness.k8s.io/" + pool, Effect: corev1.TaintEffectNoSchedule}
}

func aNode(name, pool string, taints ...corev1.Taint) *corev1.Node {
	n := sandbox.Node(name, "block", pool)
	n.Labels["pool"], n.Spec.Taints, n.Status.Images = pool, taints, nil
	return n
}

func (c cluster) rules() dynamic.ResourceInterface { return c.Dynamic.Resource(sandbox.ReadinessRules) }

func (c cluster) tryCreate(r *nrr.Rule, dryRun ...string) (*unstructured.Unstructured, error) {
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(r)
	if err != nil {
		return nil, err
	}
	return c.rules().Create(c.t.Context(), &unstructured.Unstructured{Object: object}, metav1.CreateOptions{DryRun: dryRun})
}

// create returns the rule's UID.
func (c cluster) create(r *nrr.Rule) string {
	c.t.Helper()
	object, err := c.tryCreate(r)
	harness.Must(c.t, err)
	return string(object.GetUID())
}

func (c cluster) addNodes(nodes ...*corev1.Node) {
	c.t.Helper()
	harness.Must(c.t, c.CreateNodes(c.t.Context(), nodes...))
}

func (c cluster) setDriver(node string, status corev1.ConditionStatus) {
	c.t.Helper()
	harness.Must(c.t, c.SetCondition(c.t.Context(), node, "Driver", status))
}

func (c cluster) patchNode(name, patch string) {
	c.t.Helper()
	_, err := c.Client.CoreV1().Nodes().Patch(c.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	harness.Must(c.t, err)
}

func (c cluster) patchRule(name, patch string, subresource ...string) {
	c.t.Helper()
	_, err := c.rules().Patch(c.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	harness.Must(c.t, err)
}

func (c cluster) node(name string) *corev1.Node {
	c.t.Helper()
	n, err := c.Client.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{})
	harness.Must(c.t, err)
	return n
}

func (c cluster) rule(name string) *nrr.Rule {
	c.t.Helper()
	object, err := c.rules().Get(c.t.Context(), name, metav1.GetOptions{})
	harness.Must(c.t, err)
	r := &nrr.Rule{}
	harness.Must(c.t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, r))
	return r
}

// deleteRule returns once the rule is gone.
func (c cluster) deleteRule(name string) {
	c.t.Helper()
	harness.Must(c.t, c.rules().Delete(c.t.Context(), name, metav1.DeleteOptions{}))
	await(c.t, true, func() bool {
		_, err := c.rules().Get(c.t.Context(), name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

func await[T any](t *testing.T, want T, get func() T) {
	t.Helper()
	harness.EventuallyEqual(t, want, func() (T, error) { return get(), nil })
}

func (c cluster) awaitTaints(node string, want ...corev1.Taint) {
	c.t.Helper()
	await(c.t, want, func() []corev1.Taint { return c.node(node).Spec.Taints })
}

func (c cluster) awaitAnnotations(node string, want map[string]string) {
	c.t.Helper()
	await(c.t, want, func() map[string]string {
		annotations := c.node(node).Annotations
		maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.Contains(key, "readiness") })
		return annotations
	})
}

// awaitStatus waits for a status that is up to date with the spec and has just these
// lines: "NODE applied", "NODE failed REASON" and "NODE STATUS... TAINT-STATUS".
func (c cluster) awaitStatus(rule string, want ...string) {
	c.t.Helper()
	slices.Sort(want)
	await(c.t, want, func() (lines []string) {
		r := c.rule(rule)
		if r.Status.ObservedGeneration != r.Generation {
			lines = append(lines, "behind the spec")
		}
		for _, node := range r.Status.AppliedNodes {
			lines = append(lines, node+" applied")
		}
		for _, f := range r.Status.FailedNodes {
			lines = append(lines, f.NodeName+" failed "+f.Reason)
		}
		for _, e := range r.Status.NodeEvaluations {
			line := e.NodeName
			for _, result := range e.ConditionResults {
				line += " " + result.CurrentStatus
			}
			lines = append(lines, line+" "+e.TaintStatus)
		}
		slices.Sort(lines)
		return lines
	})
}

// events returns the events about an object as "TYPE REASON ACTION REPORTER: NOTE", sorted.
func (c cluster) events(object string) (lines []string) {
	c.t.Helper()
	list, err := c.Client.EventsV1().Events("").List(c.t.Context(), metav1.ListOptions{FieldSelector: "regarding.name=" + object})
	harness.Must(c.t, err)
	for _, e := range list.Items {
		lines = append(lines, fmt.Sprintf("%s %s %s %s: %s", e.Type, e.Reason, e.Action, e.ReportingController, e.Note))
	}
	slices.Sort(lines)
	return lines
}

// awaitText waits until some text has all the parts.
func awaitText(t *testing.T, get func() string, parts ...string) {
	t.Helper()
	harness.Eventually(t, func() error {
		text := get()
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return fmt.Errorf("%q is not in:\n%s", part, text)
			}
		}
		return nil
	})
}
