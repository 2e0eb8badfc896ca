// Package fleet tests Isoline as Karmada's scheduler and estimator, with real API
// servers for the hub and its members. The tests stand in for Karmada's controllers.
package fleet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/pgtest"
)

func TestMain(m *testing.M) { harness.Main(m) }

var (
	clusters         = schema.GroupVersionResource{Group: "cluster.karmada.io", Version: "v1alpha1", Resource: "clusters"}
	resourceBindings = schema.GroupVersionResource{Group: "work.karmada.io", Version: "v1alpha2", Resource: "resourcebindings"}
	clusterBindings  = resourceBindings.GroupVersion().WithResource("clusterresourcebindings")
)

// hub is a Karmada API server, with Isoline as its scheduler.
type hub struct {
	*harness.Stack
	bindings dynamic.ResourceInterface
}

// newHub gives a benchmark an etcd and a Postgres that sync to disk.
func newHub(t testing.TB) hub {
	stack := harness.StackOptions{Cluster: "karmada", Write: "bindings"}
	_, measured := t.(*testing.B)
	if measured {
		stack.DatabaseURL, stack.Direct = pgtest.NewServer(t).URL(), true
	}
	sb := harness.NewSandbox(t, sandbox.Options{
		Durable:        measured,
		CRDs:           []string{"clusters", "resourcebindings", "clusterresourcebindings"},
		APIServerFlags: []string{"--runtime-config=apps/v1=false,batch/v1=false"},
	})
	return hub{harness.NewStack(t, sb, stack), sb.Dynamic.Resource(resourceBindings).Namespace("default")}
}

func (h hub) apply(t testing.TB, documents ...string) {
	t.Helper()
	harness.Must(t, h.Sandbox.Apply(t.Context(), strings.Join(documents, "")))
}

func patch(t testing.TB, client dynamic.ResourceInterface, name, body string, subresources ...string) {
	t.Helper()
	_, err := client.Patch(t.Context(), name, types.MergePatchType, []byte(body), metav1.PatchOptions{}, subresources...)
	harness.Must(t, err)
}

// binding is what a scheduler writes, read without Isoline's own types.
type binding struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Placement json.RawMessage `json:"placement"`
		Clusters  []struct {
			Name     string `json:"name"`
			Replicas int    `json:"replicas"`
		} `json:"clusters"`
	} `json:"spec"`
	Status struct {
		Conditions         []metav1.Condition `json:"conditions"`
		ObservedGeneration int64              `json:"schedulerObservedGeneration"`
		AffinityName       string             `json:"schedulerObservingAffinityName"`
		LastScheduledTime  *metav1.Time       `json:"lastScheduledTime"`
	} `json:"status"`
}

func decode(object *unstructured.Unstructured) (b binding, err error) {
	return b, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &b)
}

// String gives "Success a:1 b:2", and says so if a success is of an earlier generation.
func (b binding) String() string {
	c := meta.FindStatusCondition(b.Status.Conditions, "Scheduled")
	if c == nil {
		return "unscheduled"
	}
	words := []string{c.Reason}
	if success := c.Reason == "Success"; success != (c.Status == metav1.ConditionTrue) || success && b.Status.ObservedGeneration != b.Generation {
		words = append(words, fmt.Sprintf("(%s at generation %d of %d)", c.Status, b.Status.ObservedGeneration, b.Generation))
	}
	for _, cluster := range b.Spec.Clusters {
		words = append(words, fmt.Sprintf("%s:%d", cluster.Name, cluster.Replicas))
	}
	return strings.Join(words, " ")
}

func expect(t testing.TB, client dynamic.ResourceInterface, name, want string) (b binding) {
	t.Helper()
	harness.EventuallyEqual(t, want, func() (string, error) {
		object, err := client.Get(t.Context(), name, metav1.GetOptions{})
		if err == nil {
			b, err = decode(object)
		}
		return b.String(), err
	})
	return b
}

// expectEvent waits for an event on a binding and on its Deployment.
func (h hub) expectEvent(t testing.TB, name, reason, note string) {
	t.Helper()
	harness.Eventually(t, func() error {
		list, err := h.Sandbox.Client.EventsV1().Events("default").List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, kind := range []string{"ResourceBinding", "Deployment"} {
			if !slices.ContainsFunc(list.Items, func(e eventsv1.Event) bool {
				return e.Regarding.Kind == kind && e.Regarding.Name == name && e.Reason == reason && strings.Contains(e.Note, note)
			}) {
				return fmt.Errorf("no event %s with %q on the %s %s", reason, note, kind, name)
			}
		}
		return nil
	})
}

// writes returns the writer's accepted writes to a binding, each as "spec" or "status".
func (h hub) writes(name string) (parts []string) {
	for _, r := range h.Writes() {
		if strings.HasSuffix(r.Resource, "resourcebindings") && r.Name == name && r.Code == 200 {
			parts = append(parts, map[string]string{"": "spec", "status": "status"}[r.Subresource])
		}
	}
	return parts
}

func (h hub) expectDecisions(t testing.TB, name string, n int) {
	t.Helper()
	harness.EventuallyEqual(t, slices.Repeat([]string{"spec", "status"}, n), func() ([]string, error) { return h.writes(name), nil })
}
