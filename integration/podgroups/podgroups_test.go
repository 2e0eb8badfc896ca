package podgroups

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	scheduling "volcano.sh/apis/pkg/apis/scheduling/v1beta1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

// TestPodGroups runs its cases in turn on one cluster, each in a namespace of its own.
// kube-scheduler answers to the name "volcano" there, so that rollouts can finish.
func TestPodGroups(t *testing.T) {
	sb := harness.NewSandbox(t, sandbox.Options{
		CRDs: []string{"podgroups"},
		Controllers: []string{
			"deployment-controller", "replicaset-controller", "statefulset-controller", "daemonset-controller",
			"job-controller", "garbage-collector-controller",
		},
		SchedulerConfig: "profiles: [{schedulerName: volcano}]",
	})
	harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Node("a", "block", "rack"), sandbox.Node("b", "block", "rack")))
	harness.Must(t, sb.StartKubelet())
	// The writer has just the rights that the documentation lists.
	stack := harness.NewStack(t, sb, harness.StackOptions{Write: "podgroups", WriterRules: []rbacv1.PolicyRule{
		sandbox.Rule([]string{"get", "create", "patch", "delete"}, "podgroups"),
		sandbox.Rule([]string{"get", "patch"}, "pods"),
		sandbox.Rule([]string{"get"}, "namespaces"),
		sandbox.Rule([]string{"get", "create"}, "events"),
	}})
	for _, c := range []struct {
		name string
		run  func(*testing.T, space)
	}{
		{"takeover", takeover},
		{"owners", everyOwner},
		{"template", templateChange},
		{"namesake", namesake},
		{"late-zero", lateZero},
		{"collector", collector},
		{"fifty", fiftyDeployments},
		{"bad-owners", badOwners},
		{"tier-name", unknownTierName},
		{"warnings", warnings},
		{"older-crd", olderCRD}, // last, since it changes the CRD
	} {
		t.Run(c.name, func(t *testing.T) { c.run(t, newSpace(t, stack, c.name)) })
	}
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// volcanoGroup is what Volcano's controller makes for takeover's ReplicaSet.
const volcanoGroup = `{"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup",
"metadata": {"name": "podgroup-%[1]s", "annotations": {"volcano.sh/sla-waiting-time": "1h"}, "ownerReferences": [
  {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "%[1]s", "controller": true, "blockOwnerDeletion": true}]},
"spec": {"minMember": 3, "queue": "from-namespace", "minResources": {"count/pods": "3", "pods": "3", "cpu": "1500m", "requests.cpu": "1500m",
  "limits.cpu": "3", "memory": "3543348019200m", "requests.memory": "3543348019200m", "nvidia.com/gpu": "6", "requests.nvidia.com/gpu": "6"}},
"status": {"phase": "Pending"}}`

// What Volcano, its scheduler and people have written is left alone, as are other schedulers' workloads.
func takeover(t *testing.T, s space) {
	s.Writer.Stop()
	resume := sync.OnceFunc(func() {
		s.Writer.Restart()
		s.Writer.WaitReady()
	})
	defer resume()
	other := deployment("other", 1, nil)
	other.Spec.Template.Spec.SchedulerName = "default-scheduler"
	web := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: keys{minMemberKey: "3", "volcano.sh/sla-waiting-time": "1h"}},
		Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32(3)), Selector: selector("web"), Template: template("web", 2)},
	}
	main := &web.Spec.Template.Spec.Containers[0].Resources
	main.Limits["cpu"] = resource.MustParse("1")
	main.Requests = corev1.ResourceList{"cpu": resource.MustParse("500m"), "memory": resource.MustParse("1.1Gi")}
	s.apply(other, web, barePod("grouped", keys{groupNameKey: "by-hand"}))
	s.shows("diff", "create for replicaset/web with minMember 3")

	stored, err := s.resource("replicasets").Get(t.Context(), "web", metav1.GetOptions{})
	harness.Must(t, err)
	var group unstructured.Unstructured
	harness.Must(t, group.UnmarshalJSON(fmt.Appendf(nil, volcanoGroup, stored.GetUID())))
	_, err = s.resource("podgroups").Create(t.Context(), &group, metav1.CreateOptions{FieldManager: "vc-controller-manager"})
	harness.Must(t, err)
	s.patch("podgroups", group.GetName(), `{"status": {"phase": "Inqueue"}, "spec": {"networkTopology": {"highestTierName": "rack"}},
		"metadata": {"annotations": {"volcano.sh/job-allocated-hypernode": "rack", "volcano.sh/preemptable": "true"}}}`)
	harness.EventuallyEqual(t, 5, func() (int, error) { return len(list[corev1.Pod](s, "pods")), nil })
	for _, pod := range list[corev1.Pod](s, "pods") {
		if pod.Labels["app"] == "web" {
			s.patch("pods", pod.Name, fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, groupNameKey, group.GetName()))
		}
	}
	s.quiet()

	resume()
	s.patch("deployments", "other", `{"spec": {"replicas": 0}}`)
	harness.EventuallyEqual(t, 4, func() (int, error) { return len(list[corev1.Pod](s, "pods")), nil })
	s.quiet()
	equal(t, "writes", nil, s.writes())

	// An annotation that Volcano inherited goes with the owner's; the rest stay.
	s.patch("replicasets", "web", `{"metadata": {"annotations": {"volcano.sh/sla-waiting-time": null}}}`)
	harness.EventuallyEqual(t, keys{"volcano.sh/job-allocated-hypernode": "rack", "volcano.sh/preemptable": "true"},
		func() (keys, error) { return s.groups()["web"].Annotations, nil })
	equal(t, "memory", "3543348019200m", quantities(s.groups()["web"])["memory"])
	harness.EventuallyEqual(t, map[string]int{"patch podgroups 200": 1}, func() (map[string]int, error) { return s.writes(), nil })
}

func everyOwner(t *testing.T, s space) {
	bare := barePod("bare", keys{queueKey: "q1", "volcano.sh/network-topology-mode": "Soft", "volcano.sh/network-topology-highest-tier": "2"})
	bare.Spec.PriorityClassName = "system-cluster-critical"
	bare.Labels = keys{"volcano.sh/preemptable": "true", "app": "bare"}
	bare.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("500m"), "memory": resource.MustParse("1Gi")}
	daemons := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "daemons"}, Spec: appsv1.DaemonSetSpec{Selector: selector("daemons"), Template: template("daemons", 0)}}
	daemons.Spec.Template.Spec.NodeSelector = nil
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: "job", Annotations: keys{minMemberKey: "2"}},
		Spec:       batchv1.JobSpec{Parallelism: new(int32(2)), Template: template("job", 4)},
	}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	s.apply(bare, daemons, job, statefulSet("set", 1), deployment("web", 2, keys{minMemberKey: "0"}), customPod(s, "custom-0", nil))
	groups := s.settled(9, 6)

	harness.EventuallyEqual(t, [2]int{6, 9}, func() ([2]int, error) {
		writes := s.writes()
		return [2]int{writes["create podgroups 201"], writes["patch pods 200"]}, nil
	})
	equal(t, "patches of groups", 0, s.writes()["patch podgroups 200"])
	got := groups["bare"]
	equal(t, "minResources", keys{
		"count/pods": "1", "pods": "1", "cpu": "500m", "requests.cpu": "500m", "memory": "1Gi", "requests.memory": "1Gi",
		"nvidia.com/gpu": "1", "requests.nvidia.com/gpu": "1",
	}, quantities(got))
	got.Spec.MinResources = nil
	equal(t, "spec", scheduling.PodGroupSpec{
		MinMember: 1, Queue: "q1", PriorityClassName: "system-cluster-critical",
		NetworkTopology: &scheduling.NetworkTopologySpec{Mode: "soft", HighestTierAllowed: new(2)},
	}, got.Spec)
	equal(t, "status", scheduling.PodGroupStatus{Phase: "Pending"}, got.Status)
	equal(t, "labels and annotations", []keys{{"volcano.sh/preemptable": "true"}, nil}, []keys{got.Labels, got.Annotations})
	equal(t, "the Job's gang", "2 default 8", fmt.Sprint(groups["job"].Spec.MinMember, " ", groups["job"].Spec.Queue, " ", quantities(groups["job"])["nvidia.com/gpu"]))
	for _, pod := range list[corev1.Pod](s, "pods") {
		want := pod.OwnerReferences
		if want == nil {
			want = []metav1.OwnerReference{*metav1.NewControllerRef(&pod, corev1.SchemeGroupVersion.WithKind("Pod"))}
		}
		equal(t, "owners of the group of "+pod.Name, want, groups[want[0].Name].OwnerReferences)
		if pod.Labels["app"] == "web" {
			equal(t, "minResources for minMember 0", nil, quantities(groups[want[0].Name]))
		}
	}

	// The newest template decides, though an old pod is left.
	s.patch("daemonsets", "daemons", `{"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"spec": {"priorityClassName": "system-node-critical"}}}}`)
	harness.Eventually(t, func() error {
		if set := list[appsv1.DaemonSet](s, "daemonsets")[0]; set.Status.ObservedGeneration != set.Generation {
			return errors.New("the DaemonSet's controller is behind")
		}
		return nil
	})
	pods := list[corev1.Pod](s, "pods")
	s.delete("pods", pods[slices.IndexFunc(pods, func(p corev1.Pod) bool { return p.Labels["app"] == "daemons" })].Name, metav1.DeletePropagationBackground)
	harness.EventuallyEqual(t, "system-node-critical", func() (string, error) { return s.groups()["daemons"].Spec.PriorityClassName, nil })
}

// customPod builds a pod whose controller is of a kind that Isoline does not watch.
func customPod(s space, name string, annotations keys) *corev1.Pod {
	s.t.Helper()
	s.apply(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "custom"}})
	owner, err := s.Sandbox.Client.CoreV1().ServiceAccounts(s.name).Get(s.t.Context(), "custom", metav1.GetOptions{})
	harness.Must(s.t, err)
	pod := barePod(name, annotations)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ServiceAccount"))}
	return pod
}

// A smaller template reaches the group, and nothing of the scheduler's or a person's is lost.
func templateChange(t *testing.T, s space) {
	set := statefulSet("set", 10)
	set.Spec.Template.Annotations = keys{"volcano.sh/network-topology-highest-tier": "1", "volcano.sh/preemptable": "true"}
	set.Spec.Template.Spec.Containers[0].Resources.Limits["cpu"] = resource.MustParse("1")
	s.apply(set)
	name := s.settled(1, 1)["set"].Name
	s.patch("podgroups", name, `{
		"metadata": {"labels": {"team": "a"}, "annotations": {"volcano.sh/job-allocated-hypernode": "rack", "note": "mine"}},
		"spec": {"queue": "moved", "minTaskMember": {"main": 1}, "subGroupPolicy": [{"name": "all", "subGroupSize": 1, "minSubGroups": 1}]},
		"status": {"phase": "Inqueue", "conditions": [{"type": "Unschedulable", "status": "True"}]}}`)
	want := s.groups()["set"]

	s.apply(statefulSet("set", 1))
	harness.Eventually(t, func() error {
		if set := list[appsv1.StatefulSet](s, "statefulsets")[0]; set.Status.ObservedGeneration != set.Generation {
			return errors.New("the StatefulSet's controller is behind")
		}
		return nil
	})
	harness.Must(t, s.resource("pods").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	harness.EventuallyEqual(t, keys{"count/pods": "1", "pods": "1", "nvidia.com/gpu": "1", "requests.nvidia.com/gpu": "1"},
		func() (keys, error) { return quantities(s.groups()["set"]), nil })

	got := s.settled(1, 1)["set"]
	delete(want.Annotations, "volcano.sh/preemptable")
	want.Spec.NetworkTopology, want.Spec.MinResources = nil, got.Spec.MinResources
	want.ResourceVersion, want.Generation, want.ManagedFields = got.ResourceVersion, got.Generation, got.ManagedFields
	equal(t, "group", want, got)
}

// A StatefulSet is replaced while the patch for its old pod is on the way.
func namesake(t *testing.T, s space) {
	s.apply(statefulSet("set", 1))
	old := s.settled(1, 1)["set"]
	s.WriterAPI.Stall()
	defer s.WriterAPI.Restore()
	s.patch("pods", "set-0", fmt.Sprintf(`{"metadata": {"annotations": {%q: null}}}`, groupNameKey))
	s.shows("diff", "join "+old.Name)

	s.delete("statefulsets", "set", metav1.DeletePropagationBackground)
	s.settled(0, 0)
	s.apply(statefulSet("set", 1))
	s.shows("diff", "create for statefulset/set")
	s.WriterAPI.Restore()
	if s.settled(1, 1)["set"].Name == old.Name {
		t.Error("the new pod has the old group")
	}
}

// The deletion for zero replicas lands only after the StatefulSet has a new, annotated pod.
func lateZero(t *testing.T, s space) {
	s.apply(statefulSet("set", 1))
	name := s.settled(1, 1)["set"].Name
	s.WriterAPI.Stall()
	defer s.WriterAPI.Restore()
	s.patch("statefulsets", "set", `{"spec": {"replicas": 0}}`)
	s.shows("diff", "has no replicas")
	s.patch("statefulsets", "set", `{"spec": {"replicas": 1}}`)
	s.shows("diff", "join "+name)
	s.patch("pods", "set-0", fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, groupNameKey, name))
	pod := list[corev1.Pod](s, "pods")[0].UID

	s.WriterAPI.Restore()
	harness.EventuallyEqual(t, [2]int{1, 2}, func() ([2]int, error) {
		writes := s.writes()
		return [2]int{writes["delete podgroups 200"], writes["create podgroups 201"]}, nil
	})
	s.settled(1, 1)
	equal(t, "pod", pod, list[corev1.Pod](s, "pods")[0].UID)
}

// A deleted group comes back, unless it was the garbage collector's to delete.
func collector(t *testing.T, s space) {
	s.apply(statefulSet("set", 1), barePod("bare", nil))
	before := s.settled(2, 2)
	s.delete("podgroups", before["set"].Name, metav1.DeletePropagationBackground)
	if s.settled(2, 2)["set"].UID == before["set"].UID {
		t.Error("the group was not deleted")
	}

	s.delete("statefulsets", "set", metav1.DeletePropagationForeground)
	s.delete("pods", "bare", metav1.DeletePropagationForeground)
	s.settled(0, 0)
	s.quiet()
	harness.Must(t, s.check(0, 0))
	equal(t, "creations and deletions", [2]int{3, 0}, [2]int{s.writes()["create podgroups 201"], s.writes()["delete podgroups 200"]})
}

func fiftyDeployments(t *testing.T, s space) {
	const n = 50
	lists := func() (count int) {
		for _, user := range []string{harness.WatcherUser, harness.WriterUser} {
			requests, err := s.Sandbox.Requests(user)
			harness.Must(t, err)
			for _, r := range requests {
				if r.Verb == "list" && r.Code == 200 {
					count++
				}
			}
		}
		return count
	}
	patchAll := func(patches ...string) {
		for i := range n {
			for _, patch := range patches {
				s.patch("deployments", fmt.Sprint("web-", i), patch)
			}
		}
		s.await(n, func() error {
			for _, d := range list[appsv1.Deployment](s, "deployments") {
				if st, want := d.Status, *d.Spec.Replicas; st.ObservedGeneration != d.Generation || st.Replicas != want || st.UpdatedReplicas != want {
					return fmt.Errorf("%s is still changing", d.Name)
				}
			}
			return nil
		})
	}
	const zero, one = `{"spec": {"replicas": 0}}`, `{"spec": {"replicas": 1}}`

	before := lists()
	for i := range n {
		d := deployment(fmt.Sprint("web-", i), 1, nil)
		d.Spec.Template.Spec.NodeSelector = nil
		s.apply(d)
	}
	s.settled(n, n)
	patchAll(`{"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}`)
	s.settled(n, n)
	patchAll(zero, one)
	s.settled(n, n)
	// Far past the brake's limits.
	patchAll(zero)
	s.settled(0, 0)
	equal(t, "lists", before, lists())
}

// closedQueue refuses groups as Volcano's admission service does.
const closedQueue = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: queues}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [scheduling.volcano.sh], apiVersions: ["*"], operations: [CREATE], resources: [podgroups]}]
  validations: [{expression: "object.spec.queue != 'closed'", message: the queue is not open}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: queues}
spec: {policyName: queues, validationActions: [Deny]}`

func warnings(t *testing.T, s space) {
	harness.Must(t, s.Sandbox.Apply(t.Context(), closedQueue))
	harness.Eventually(t, func() error { return s.refuses(`{"queue": "closed"}`, "not open") })
	s.apply(
		barePod("negative", keys{"volcano.sh/network-topology-highest-tier": "-1"}),
		barePod("closed", keys{queueKey: "closed"}),
		customPod(s, "custom-0", keys{minMemberKey: "4"}),
		deployment("queued", 1, keys{queueKey: "q1"}),
		deployment("gang", 2, keys{minMemberKey: "2"}),
	)
	harness.EventuallyEqual(t, 3, func() (int, error) { return len(s.groups()), nil })
	s.patch("deployments", "gang", `{"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}`)
	for _, w := range []struct{ pod, reason, text string }{
		{"negative", "InvalidAnnotation", "is negative"},
		{"closed", "PodGroupRefused", "the queue is not open"},
		{"custom-0", "IgnoredAnnotation", "pod-min-member"},
		{"queued", "IgnoredAnnotation", "owner-queue"},
		{"gang", "GangCannotStart", "maxSurge: 100%"},
	} {
		s.warned(w.pod, w.reason, w.text)
		s.shows("status", w.text)
	}
	terms := func() (string, error) {
		groups := s.groups()
		for owner, group := range groups {
			if strings.HasPrefix(owner, "queued-") {
				return fmt.Sprint(group.Spec.Queue, " ", groups["custom"].Spec.MinMember), nil
			}
		}
		return "", errors.New("no group")
	}
	harness.EventuallyEqual(t, "default 1", terms)

	s.patch("pods", "negative", `{"metadata": {"annotations": {"volcano.sh/network-topology-highest-tier": "1"}}}`)
	s.patch("pods", "closed", fmt.Sprintf(`{"metadata": {"annotations": {%q: "open"}}}`, queueKey))
	s.Watcher.Args = append(s.Watcher.Args, "--podgroup-opt-in", "owner-queue,pod-min-member")
	s.Watcher.Restart()
	harness.EventuallyEqual(t, "q1 4", terms)
	s.settled(7, 6)
}
