package fleet

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// fleet is a hub and two watched members. Each member has one node of 8 GPUs that
// takes any pod, of which east has 5 free and west 4, and west has a tainted node too.
// Their summaries claim far more.
type fleet struct {
	hub
	east, west *harness.Stack
}

func TestFleet(t *testing.T) {
	f := fleet{hub: newHub(t)}
	member := func(name string, used int64, more ...*corev1.Node) *harness.Stack {
		sb := harness.NewSandbox(t, sandbox.Options{})
		harness.Must(t, sb.CreateNodes(t.Context(), append(more, sandbox.Node("open", "block-1", "rack-1"))...))
		harness.Must(t, sb.CreatePods(t.Context(), sandbox.Pod("resident", "open", used)))
		f.apply(t, fleettest.Cluster{Name: name, Labels: "stage: prod", GPUs: 100}.YAML())
		return harness.NewStack(t, sb, harness.StackOptions{Cluster: name, Topology: f.Topology})
	}
	reserved := sandbox.Node("reserved", "block-1", "rack-2")
	reserved.Spec.Taints = []corev1.Taint{{Key: "team", Value: "ml", Effect: corev1.TaintEffectNoSchedule}}
	f.east, f.west = member("east", 3), member("west", 4, reserved)

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"estimator", f.estimator},
		{"bindings do not spend the same capacity", f.sharedRoom},
		{"clusters that stop fitting", f.withdrawal},
		{"a tainted cluster keeps its replicas", f.taint},
		{"bindings of every sort", f.variety},
		{"a refused spec", f.refusal},
		{"a restart writes nothing", f.restart},
		{"a stale member", f.staleMember},
		{"one process for the whole fleet", f.up},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (f fleet) bind(t *testing.T, name string, replicas int, placement string) {
	f.apply(t, fleettest.Binding{Name: name, Replicas: replicas, Placement: placement}.YAML())
}

func (f fleet) unbind(t *testing.T, names ...string) {
	for _, name := range names {
		harness.Must(t, f.bindings.Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
}

// deploy creates a revision of a Deployment, with pods of one GPU on a node, or on none.
func deploy(t *testing.T, sb *sandbox.Sandbox, name, revision, node string, replicas int) (pods []*corev1.Pod) {
	selector := map[string]string{"app": name}
	set, err := sb.Client.AppsV1().ReplicaSets("default").Create(t.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{
			Name: name + "-" + revision, Annotations: map[string]string{"deployment.kubernetes.io/revision": revision},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: name, UID: "uid", Controller: new(true)}},
		},
		Spec: appsv1.ReplicaSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: selector},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector}, Spec: sandbox.Pod("", "", 1).Spec},
		},
	}, metav1.CreateOptions{})
	harness.Must(t, err)
	for i := range replicas {
		pod := sandbox.Pod(fmt.Sprint(set.Name, "-", i), node, 1)
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		pods = append(pods, pod)
	}
	harness.Must(t, sb.CreatePods(t.Context(), pods...))
	return pods
}

func (f fleet) sharedRoom(t *testing.T) {
	f.bind(t, "one", 4, fleettest.Aggregated)
	f.bind(t, "two", 4, fleettest.Aggregated)
	one := expect(t, f.bindings, "one", "Success east:4")
	expect(t, f.bindings, "two", "Success west:4")
	if applied := one.Annotations["policy.karmada.io/applied-placement"]; applied != string(one.Spec.Placement) || one.Status.LastScheduledTime == nil {
		t.Errorf("the placement %s is applied as %s at %v", one.Spec.Placement, applied, one.Status.LastScheduledTime)
	}
	f.expectEvent(t, "one", "ScheduleBindingSucceed", "{east:4}")

	// The allotments outlive the service. Pods that appear are not counted twice, and
	// capacity that pods leave goes to a binding that waits.
	f.Topology.Restart()
	f.WaitReady()
	f.bind(t, "three", 2, fleettest.Aggregated)
	expect(t, f.bindings, "three", "Unschedulable")
	pods := deploy(t, f.east.Sandbox, "one", "1", "open", 4)
	now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	harness.Must(t, f.east.Sandbox.Client.CoreV1().Pods("default").Delete(t.Context(), "resident", now))
	expect(t, f.bindings, "three", "Success east:2")
	patch(t, f.bindings, "three", `{"spec": {"replicas": 4}}`)
	expect(t, f.bindings, "three", "Success east:4")
	patch(t, f.bindings, "three", `{"spec": {"replicas": 5}}`)
	expect(t, f.bindings, "three", "Unschedulable east:4")

	f.expectDecisions(t, "one", 1)
	f.expectDecisions(t, "two", 1)
	f.unbind(t, "three", "two", "one")
	for _, pod := range pods {
		harness.Must(t, f.east.Sandbox.Client.CoreV1().Pods("default").Delete(t.Context(), pod.Name, now))
	}
	f.expectFree(t, "east", 8)
	f.expectFree(t, "west", 4)
}

func (f fleet) withdrawal(t *testing.T) {
	members := f.Sandbox.Dynamic.Resource(clusters)
	f.bind(t, "web", 3, "clusterAffinity: {labelSelector: {matchLabels: {stage: prod}}}, "+fleettest.Dynamic)
	expect(t, f.bindings, "web", "Success east:2 west:1")
	patch(t, members, "east", `{"metadata": {"labels": {"stage": "dev"}}}`)
	expect(t, f.bindings, "web", "Success west:3")
	patch(t, members, "west", `{"metadata": {"labels": {"stage": "dev"}}}`)
	expect(t, f.bindings, "web", "NoClusterFit")
	f.expectEvent(t, "web", "ScheduleBindingFailed", "0/2 clusters are available: 2 not matching the cluster affinity.")
	patch(t, members, "east", `{"metadata": {"labels": {"stage": "prod"}}}`)
	expect(t, f.bindings, "web", "Success east:3")
	patch(t, f.bindings, "web", `{"spec": {"placement": {"clusterAffinity": {"exclude": ["east"]}}}}`)
	expect(t, f.bindings, "web", "NoClusterFit")
	f.expectDecisions(t, "web", 5)
}

func (f fleet) taint(t *testing.T) {
	members := f.Sandbox.Dynamic.Resource(clusters)
	f.bind(t, "api", 4, fleettest.Even)
	f.apply(t, fleettest.Binding{Name: "probe", Replicas: 1, Placement: "clusterAffinity: {labelSelector: {matchLabels: {down: \"yes\"}}}, clusterTolerations: [{operator: Exists}]"}.YAML())
	expect(t, f.bindings, "api", "Success east:2 west:2")

	// Clusters and bindings come by different watches: the probe shows that the taint has arrived.
	patch(t, members, "west", `{"metadata": {"labels": {"down": "yes"}}, "spec": {"taints": [{"key": "cluster.karmada.io/not-ready", "effect": "NoSchedule"}]}}`)
	expect(t, f.bindings, "probe", "Success west:1")
	patch(t, f.bindings, "api", `{"spec": {"replicas": 7}}`)
	expect(t, f.bindings, "api", "Success east:5 west:2")
	f.expectDecisions(t, "api", 2)

	patch(t, members, "west", `{"metadata": {"labels": {"down": null}}, "spec": {"taints": null}}`)
	expect(t, f.bindings, "probe", "NoClusterFit")
	f.unbind(t, "api", "probe")
}

func (f fleet) variety(t *testing.T) {
	f.apply(t,
		fleettest.Binding{Name: "theirs", Replicas: 1, Scheduler: "default-scheduler"}.YAML(),
		fleettest.Binding{Name: "faulty", Replicas: 1, Placement: "clusterAffinity: {labelSelector: {matchExpressions: [{key: k, operator: Near}]}}"}.YAML(),
		fleettest.Binding{Name: "ordered", Replicas: 1, Spec: "suspension: {scheduling: true}",
			Placement: "clusterAffinities: [{affinityName: first, clusterNames: [north]}, {affinityName: second, clusterNames: [west]}]"}.YAML(),
		`---
apiVersion: work.karmada.io/v1alpha2
kind: ClusterResourceBinding
metadata: {name: everywhere, labels: {clusterpropagationpolicy.karmada.io/permanent-id: policy}}
spec: {schedulerName: isoline, resource: {apiVersion: apps/v1, kind: Deployment, name: everywhere}, placement: {}}
`)
	expect(t, f.Sandbox.Dynamic.Resource(clusterBindings), "everywhere", "Success east:0 west:0")
	expect(t, f.bindings, "faulty", "SchedulerError")
	f.expectEvent(t, "faulty", "ScheduleBindingFailed", `operator "Near"`)

	patch(t, f.bindings, "ordered", `{"status": {"conditions": [
		{"type": "FullyApplied", "status": "False", "reason": "Waiting", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}`, "status")
	patch(t, f.bindings, "ordered", `{"spec": {"suspension": null}}`)
	ordered := expect(t, f.bindings, "ordered", "Success west:1")
	if other := meta.FindStatusCondition(ordered.Status.Conditions, "FullyApplied"); other == nil || other.LastTransitionTime.Year() != 2020 || ordered.Status.AffinityName != "second" {
		t.Errorf("status is %+v", ordered.Status)
	}
	f.expectDecisions(t, "ordered", 1)
	f.expectDecisions(t, "theirs", 0)
	if status := f.Query("status").Stdout; !strings.Contains(status, "resourcebinding/default/faulty") {
		t.Errorf("status does not show the faulty binding:\n%s", status)
	}
}

func (f fleet) refusal(t *testing.T) {
	grant := func(resources ...string) {
		_, err := f.Sandbox.Grant(t.Context(), harness.WriterUser, sandbox.Rule(sandbox.Read, "*"), sandbox.Rule(sandbox.ReadWrite, resources...))
		harness.Must(t, err)
	}
	grant("resourcebindings/status", "events")
	f.bind(t, "refused", 1, "clusterAffinity: {clusterNames: [west]}")
	expect(t, f.bindings, "refused", "SchedulerError")
	f.expectEvent(t, "refused", "ScheduleBindingFailed", "forbidden")
	grant("*")
	expect(t, f.bindings, "refused", "Success west:1")
}

func (f fleet) restart(t *testing.T) {
	harness.Eventually(t, func() error { return f.Query("diff", "--cluster", "karmada").Err() })
	since := time.Now()
	f.Topology.Restart()
	f.Watcher.Restart()
	f.WaitReady()
	harness.Consistently(t, 2*time.Second, func() error {
		for _, r := range f.WritesSince(since) {
			if strings.HasSuffix(r.Resource, "resourcebindings") && r.Code == 200 {
				return fmt.Errorf("a write at rest: %s", r)
			}
		}
		return nil
	})
}

func (f fleet) staleMember(t *testing.T) {
	f.expectFree(t, "east", 8)
	f.bind(t, "batch", 3, fleettest.Aggregated)
	expect(t, f.bindings, "batch", "Success east:3")
	f.east.Watcher.Stop()
	f.expectFree(t, "east", -1)
	f.apply(t, fleettest.Cluster{Name: "unwatched", GPUs: 2}.YAML())
	patch(t, f.bindings, "batch", `{"spec": {"replicas": 7}}`)
	expect(t, f.bindings, "batch", "Success east:3 unwatched:2 west:2")
}

// up hands the fleet over to `isoline up`, with a database of its own.
func (f fleet) up(t *testing.T) {
	f.Writer.Stop()
	// The new database has no allotments, yet what is placed keeps its capacity. These two
	// leave, so that beside "batch" east has 5 GPUs free and west 2.
	f.unbind(t, "ordered", "refused")
	dir := t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	harness.Must(t, sandbox.WriteKubeconfig(kubeconfig, "hub", map[string]sandbox.User{
		"hub": f.Sandbox.User, "east": f.east.Sandbox.User, "arn:aws:eks:eu-west-1:0:cluster/west": f.west.Sandbox.User,
	}))
	args := []string{
		"up", "--kubeconfig", kubeconfig, "--data-dir", dir, "--write", "bindings",
		"--context", "hub", "--context", "east", "--context", "arn:aws:eks:eu-west-1:0:cluster/west",
	}
	if r := harness.Run(t, append(args, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--cluster-labels", "north:region=no")...); r.ExitCode != 2 || !strings.Contains(r.Stderr, "no cluster north") {
		t.Errorf("labels for an unknown cluster give %+v", r)
	}
	up := harness.Start(t, harness.Command{Args: append(args, "--cluster-labels", "east:region=us,west:region=eu")})
	up.WaitReady()

	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: 4}}}]}}"
	for selector, want := range map[string][]string{"": {"east: 2", "west: 1"}, "region=eu": {"west: 1"}} {
		harness.EventuallyEqual(t, want, func() (got []string, err error) {
			r := harness.Command{Args: []string{"capacity", "--server", up.Address, "-f", "-", "-o", "json", "--cluster-selector", selector}, Stdin: pod}.Run(t)
			var reply pb.CapacityResponse
			err = errors.Join(r.Err(), protojson.Unmarshal([]byte(r.Stdout), &reply))
			for _, c := range reply.Clusters {
				got = append(got, fmt.Sprintf("%s: %d", c.Basis.Cluster, c.Gangs))
			}
			return got, err
		})
	}
	// By the summaries, which claim 100 GPUs each, this would be 3 and 3.
	f.bind(t, "everything", 6, "clusterAffinity: {clusterNames: [east, west]}, "+fleettest.Dynamic)
	expect(t, f.bindings, "everything", "Success east:4 west:2")
	expect(t, f.bindings, "batch", "Success east:3 unwatched:2 west:2")
}
