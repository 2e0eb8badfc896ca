// Package podgroups tests Isoline's PodGroups under the real controller manager.
package podgroups

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	scheduling "volcano.sh/apis/pkg/apis/scheduling/v1beta1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	groupNameKey = "scheduling.k8s.io/group-name"
	minMemberKey = "scheduling.volcano.sh/group-min-member"
	queueKey     = "scheduling.volcano.sh/queue-name"
)

type keys = map[string]string

// space is one test's namespace.
type space struct {
	*harness.Stack
	t    *testing.T
	name string
}

func newSpace(t *testing.T, stack *harness.Stack, name string) space {
	t.Helper()
	harness.Must(t, stack.Sandbox.ApplyObjects(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	return space{stack, t, name}
}

func (s space) apply(objects ...runtime.Object) {
	s.t.Helper()
	for _, object := range objects {
		object.(metav1.Object).SetNamespace(s.name)
	}
	harness.Must(s.t, s.Sandbox.ApplyObjects(s.t.Context(), objects...))
}

// locate takes "pods", "podgroups", "jobs" or a resource of the apps group.
func locate(name string) schema.GroupVersionResource {
	version := appsv1.SchemeGroupVersion
	switch name {
	case "pods":
		version.Group = ""
	case "jobs":
		version.Group = "batch"
	case "podgroups":
		version = scheduling.SchemeGroupVersion
	}
	return version.WithResource(name)
}

func (s space) resource(name string) dynamic.ResourceInterface {
	return s.Sandbox.Dynamic.Resource(locate(name)).Namespace(s.name)
}

func (s space) patch(resource, name, patch string) {
	s.t.Helper()
	_, err := s.resource(resource).Patch(s.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	harness.Must(s.t, err)
}

func (s space) delete(resource, name string, policy metav1.DeletionPropagation) {
	s.t.Helper()
	harness.Must(s.t, s.resource(resource).Delete(s.t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

func list[T any](s space, resource string) []T {
	s.t.Helper()
	version, root := locate(resource).GroupVersion(), "apis"
	if version.Group == "" {
		root = "api"
	}
	data, err := s.Sandbox.Client.Discovery().RESTClient().Get().AbsPath(root, version.String(), "namespaces", s.name, resource).
		SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(s.t.Context())
	harness.Must(s.t, err)
	var reply struct{ Items []T }
	harness.Must(s.t, json.Unmarshal(data, &reply))
	return reply.Items
}

// groups returns the PodGroups by the name of their first owner.
func (s space) groups() map[string]scheduling.PodGroup {
	s.t.Helper()
	groups := map[string]scheduling.PodGroup{}
	for _, group := range list[scheduling.PodGroup](s, "podgroups") {
		name := "nobody"
		if len(group.OwnerReferences) > 0 {
			name = group.OwnerReferences[0].Name
		}
		groups[name] = group
	}
	return groups
}

// check passes if there are so many pods, each in its own group, and so many groups.
func (s space) check(pods, groups int) error {
	all, names := list[corev1.Pod](s, "pods"), map[string]bool{}
	for _, group := range list[scheduling.PodGroup](s, "podgroups") {
		names[group.Name] = true
	}
	if len(all) != pods || len(names) != groups {
		return fmt.Errorf("%d pods and %d groups, want %d and %d", len(all), len(names), pods, groups)
	}
	for _, pod := range all {
		uid := pod.UID
		if controller := metav1.GetControllerOf(&pod); controller != nil {
			uid = controller.UID
		}
		if name := pod.Annotations[groupNameKey]; name != "podgroup-"+string(uid) || !names[name] || pod.DeletionTimestamp != nil {
			return fmt.Errorf("pod %s names %q; its group podgroup-%s exists: %t", pod.Name, name, uid, names[name])
		}
	}
	return nil
}

// settled waits for check to pass, and returns the groups.
func (s space) settled(pods, groups int) map[string]scheduling.PodGroup {
	s.t.Helper()
	s.await(pods, func() error { return s.check(pods, groups) })
	return s.groups()
}

// await waits for a check that lists so many objects. It rests in proportion, or
// the lists would slow the controllers that it waits for.
func (s space) await(objects int, check func() error) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		err := check()
		if err != nil {
			time.Sleep(time.Duration(objects) * 10 * time.Millisecond)
		}
		return err
	})
}

// shows waits until a query prints text.
func (s space) shows(query, text string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		if out := s.Query(query).Stdout; !strings.Contains(out, text) {
			return fmt.Errorf("%s lacks %q:\n%s", query, text, out)
		}
		return nil
	})
}

// quiet waits until Isoline has nothing left to write for PodGroups.
func (s space) quiet() {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		var reply pb.GetDiffResponse
		if err := protojson.Unmarshal([]byte(s.Query("diff", "-o", "json").Stdout), &reply); err != nil {
			return err
		}
		for _, w := range reply.Clusters[0].Writes {
			if w.Feature == pb.Feature_FEATURE_PODGROUPS {
				return fmt.Errorf("pending: %v", w)
			}
		}
		return nil
	})
}

// warned waits for a Warning Event on a pod whose name begins with prefix.
func (s space) warned(prefix, reason, text string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		events, err := s.Sandbox.Client.CoreV1().Events(s.name).List(s.t.Context(), metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.kind=Pod,reason=" + reason})
		if err != nil || slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
			return strings.HasPrefix(e.InvolvedObject.Name, prefix) && strings.Contains(e.Message, text)
		}) {
			return err
		}
		return fmt.Errorf("no %s event on %s says %q: %v", reason, prefix, text, events.Items)
	})
}

// refuses passes if the API server would refuse a PodGroup with a spec, and say text.
func (s space) refuses(spec, text string) error {
	probe := &unstructured.Unstructured{}
	harness.Must(s.t, probe.UnmarshalJSON([]byte(`{"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": "probe"}, "spec": `+spec+`}`)))
	_, err := s.resource("podgroups").Create(s.t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict})
	if !strings.Contains(fmt.Sprint(err), text) {
		return errors.Join(fmt.Errorf("the API server does not say %q", text), err)
	}
	return nil
}

// writes counts the writer's requests in the namespace, as "verb resource code".
func (s space) writes() map[string]int {
	s.t.Helper()
	all, err := s.Sandbox.Writes(harness.WriterUser)
	harness.Must(s.t, err)
	counts := map[string]int{}
	for _, w := range all {
		if w.Namespace == s.name {
			counts[fmt.Sprint(w.Verb, " ", w.Resource, " ", w.Code)]++
		}
	}
	return counts
}

// template makes pods for Volcano's scheduler that stay Pending, since no node suits them.
func template(app string, gpus int64) corev1.PodTemplateSpec {
	amounts := corev1.ResourceList{sandbox.GPU: *resource.NewQuantity(gpus, resource.DecimalSI)}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: keys{"app": app}},
		Spec: corev1.PodSpec{
			SchedulerName: "volcano",
			NodeSelector:  keys{"pool": "none"},
			Containers:    []corev1.Container{{Name: "main", Image: "example.com/main", Resources: corev1.ResourceRequirements{Limits: amounts}}},
		},
	}
}

func barePod(name string, annotations keys) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}, Spec: template(name, 1).Spec}
}

func selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: keys{"app": app}}
}

func deployment(name string, replicas int32, annotations keys) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector(name), Template: template(name, 0)},
	}
}

func statefulSet(name string, gpus int64) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(1)), Selector: selector(name), Template: template(name, gpus), PodManagementPolicy: appsv1.ParallelPodManagement,
		},
	}
}

func quantities(group scheduling.PodGroup) keys {
	text := keys{}
	if group.Spec.MinResources != nil {
		for name, quantity := range *group.Spec.MinResources {
			text[string(name)] = quantity.String()
		}
	}
	return text
}
