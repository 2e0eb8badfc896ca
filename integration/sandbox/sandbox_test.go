package sandbox_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

var must = harness.Must

func TestWorkloadsRunOnTheFleet(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := harness.NewSandbox(t, sandbox.Options{
		Controllers:     []string{"replicaset-controller", "node-lifecycle-controller"},
		SchedulerConfig: "profiles: [{schedulerName: other}]",
	})
	must(t, s.CreateNodes(ctx, sandbox.Fleet{Blocks: 2, RacksPerBlock: 2, NodesPerRack: 2}.Nodes()...))
	must(t, s.StartKubelet())
	scale := func(replicas int) {
		must(t, s.Apply(ctx, fmt.Sprintf(`
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: train}
spec:
  replicas: %d
  selector: {matchLabels: {app: train}}
  template:
    metadata: {labels: {app: train}}
    spec:
      schedulerName: other
      containers: [{name: main, image: none, resources: {limits: {nvidia.com/gpu: 8}}}]`, replicas)))
	}
	phases := func() (map[corev1.PodPhase]int, error) {
		pods, err := s.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{})
		count := map[corev1.PodPhase]int{}
		for _, pod := range pods.Items {
			count[pod.Status.Phase]++
		}
		return count, err
	}
	scale(9)
	harness.EventuallyEqual(t, map[corev1.PodPhase]int{corev1.PodRunning: 8, corev1.PodPending: 1}, phases)
	scale(1)
	harness.EventuallyEqual(t, map[corev1.PodPhase]int{corev1.PodRunning: 1}, phases)
	harness.EventuallyEqual(t, 8, func() (int, error) {
		leases, err := s.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(ctx, metav1.ListOptions{})
		return len(leases.Items), err
	})
}

func TestControlPlane(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes"}})
	nodes := s.Client.CoreV1().Nodes()
	connect := func(t *testing.T, u sandbox.User) kubernetes.Interface {
		config, err := clientcmd.BuildConfigFromFlags("", u.Kubeconfig)
		must(t, err)
		config.Timeout = 2 * time.Second
		return kubernetes.NewForConfigOrDie(config)
	}

	t.Run("a CRD is served with its status, then removed", func(t *testing.T) {
		const rack = `{apiVersion: topology.volcano.sh/v1alpha1, kind: HyperNode, metadata: {name: rack}, spec: {tier: 1}, status: {nodeCount: 3}}`
		must(t, s.Apply(ctx, "\ufeff# Nothing here.\r\n---\r\napiVersion: v1\r\nkind: List\r\nitems: ["+rack+"]\r\n---\r\n"))
		got, err := s.Dynamic.Resource(sandbox.HyperNodes).Get(ctx, "rack", metav1.GetOptions{})
		must(t, err)
		if count, _, _ := unstructured.NestedInt64(got.Object, "status", "nodeCount"); count != 3 {
			t.Errorf("nodeCount = %d, want 3", count)
		}
		must(t, s.RemoveCRDs(ctx, "hypernodes"))
		if _, err := s.Dynamic.Resource(sandbox.HyperNodes).List(ctx, metav1.ListOptions{}); !apierrors.IsNotFound(err) {
			t.Errorf("list after removal: %v, want 404", err)
		}
	})

	t.Run("rules are enforced and writes audited", func(t *testing.T) {
		user, err := s.Grant(ctx, "ann", sandbox.Rule(sandbox.ReadWrite, "nodes"))
		must(t, err)
		theirs := connect(t, user).CoreV1().Nodes()
		node, err := theirs.Create(ctx, sandbox.Node("a", "block", "rack"), metav1.CreateOptions{})
		must(t, err)
		if len(node.Spec.Taints) > 0 {
			t.Errorf("a new node has taints %v", node.Spec.Taints)
		}
		_, _ = theirs.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		_, err = s.Grant(ctx, "ann", sandbox.Rule(sandbox.Read, "nodes"))
		must(t, err)
		_, err = theirs.List(ctx, metav1.ListOptions{})
		must(t, err)
		_ = theirs.Delete(ctx, "a", metav1.DeleteOptions{})
		writes, err := s.Writes("ann")
		must(t, err)
		if diff := cmp.Diff("[create nodes/a 201 update nodes/a/status 403 delete nodes/a 403]", fmt.Sprint(writes)); diff != "" {
			t.Error(diff)
		}
	})

	t.Run("ServiceAccount tokens work", func(t *testing.T) {
		must(t, s.ApplyObjects(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "robot"}}))
		token, err := s.Client.CoreV1().ServiceAccounts("default").CreateToken(ctx, "robot", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
		must(t, err)
		config := rest.AnonymousClientConfig(s.Config)
		config.BearerToken = token.Status.Token
		harness.EventuallyEqual(t, "system:serviceaccount:default:robot", func() (string, error) {
			me, err := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
			return me.Status.UserInfo.Username, err
		})
	})

	t.Run("a proxy fails and recovers", func(t *testing.T) {
		proxy := harness.NewProxy(t, s.Address())
		user, err := s.Via(proxy, sandbox.Admin)
		must(t, err)
		api := connect(t, user).CoreV1().RESTClient()
		ask := func() error { return api.Get().Resource("nodes").MaxRetries(0).Do(ctx).Error() }
		for name, fault := range map[string]func(){"Cut": proxy.Cut, "Stall": proxy.Stall} {
			harness.Eventually(t, ask)
			if fault(); ask() == nil {
				t.Errorf("a request passed after %s", name)
			}
			proxy.Restore()
		}
		harness.Eventually(t, ask)
	})

	t.Run("a restore goes back, and compaction gives 410", func(t *testing.T) {
		must(t, s.CreateNodes(ctx, sandbox.Node("early", "block", "rack")))
		backup, err := s.Save(ctx)
		must(t, err)
		must(t, s.CreateNodes(ctx, sandbox.Node("late", "block", "rack")))
		must(t, s.Restore(ctx, backup))
		if _, err := nodes.Get(ctx, "late", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			t.Errorf("a node created after the backup: %v, want 404", err)
		}
		must(t, nodes.Delete(ctx, "early", metav1.DeleteOptions{}))

		list, err := nodes.List(ctx, metav1.ListOptions{})
		must(t, err)
		must(t, s.Compact(ctx))
		watch, err := nodes.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion, TimeoutSeconds: new(int64(10))})
		must(t, err)
		defer watch.Stop()
		if err := apierrors.FromObject((<-watch.ResultChan()).Object); !apierrors.IsResourceExpired(err) {
			t.Errorf("watch from before the compaction: %v, want 410", err)
		}
	})
}
