// Package gangs_test runs gang placement under the real scheduler and controllers.
package gangs_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

// The profile "picky" has a rule that no pod shows, so Isoline cannot know of it.
const profiles = `
profiles:
- schedulerName: default-scheduler
- schedulerName: picky
  pluginConfig:
  - name: NodeAffinity
    args:
      addedAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions: [{key: disliked, operator: DoesNotExist}]
`

// writerRules is what docs/gangs.md says that the writer needs, with the right to
// patch only the named pods if any are given.
func writerRules(pods ...string) []rbacv1.PolicyRule {
	patch := sandbox.Rule([]string{"patch"}, "pods")
	patch.ResourceNames = pods
	return []rbacv1.PolicyRule{
		patch, sandbox.Rule([]string{"get", "delete"}, "pods"),
		sandbox.Rule([]string{"get", "create"}, "events"), sandbox.Rule([]string{"get"}, "namespaces"),
	}
}

func TestGangs(t *testing.T) {
	sb := harness.NewSandbox(t, sandbox.Options{
		CRDs: []string{"nodereadinessrules"}, SchedulerConfig: profiles,
		Controllers: []string{"job-controller", "replicaset-controller", "statefulset-controller", "persistentvolume-binder-controller"},
	})
	harness.Must(t, sb.StartKubelet())
	stack := harness.NewStack(t, sb, harness.StackOptions{
		Write: "gangs", WriterRules: writerRules(), WatcherArgs: []string{"--gang-stranded-after", "1s"},
	})
	run := func(t *testing.T, name string, test func(*pool), parallel bool) {
		t.Run(name, func(t *testing.T) {
			if parallel {
				t.Parallel()
			}
			test(newPool(t, stack, name))
		})
	}
	t.Run("running", func(t *testing.T) {
		run(t, "queue", testJobWaitsWholeUntilRoomAppears, true)
		run(t, "repair-replicas", testReplicaSetIsRepaired, true)
		run(t, "repair-job", testJobIsRepaired, true)
		run(t, "repair-stateful", testStatefulSetIsRepaired, true)
		run(t, "stranded", testStrandedPodIsReportedThenDeleted, true)
		run(t, "volume", testPinKeepsAffinityAndBindsClaim, true)
		run(t, "reserve", testReservationKeepsRoomUntilItEnds, true)
	})
	// These stop processes, so they take turns.
	run(t, "withdraw", testPinIsWithdrawnWhenItsNodeGoes, false)
	run(t, "crash", testWriterKilledMidReleaseWithTwoReplicas, false)
	run(t, "uninstall", testReleaseNeedsNoService, false)
}

// pool is one test's share of the cluster: a namespace, and a block of nodes, of its name.
type pool struct {
	*testing.T
	*harness.Stack
	name string
}

func newPool(t *testing.T, stack *harness.Stack, name string) *pool {
	t.Helper()
	_, err := stack.Sandbox.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	harness.Must(t, err)
	return &pool{T: t, Stack: stack, name: name}
}

func (p *pool) must(err error) {
	p.Helper()
	harness.Must(p.T, err)
}

// addNodes creates nodes, each in the rack that its first letter names.
func (p *pool) addNodes(names ...string) {
	p.Helper()
	var nodes []*corev1.Node
	for _, name := range names {
		nodes = append(nodes, sandbox.Node(p.node(name), p.name, p.name+"-"+name[:1]))
	}
	p.must(p.Sandbox.CreateNodes(p.Context(), nodes...))
	harness.Eventually(p.T, func() error {
		listed := p.Query("nodes").Stdout
		if i := slices.IndexFunc(names, func(name string) bool { return !strings.Contains(listed, p.node(name)) }); i >= 0 {
			return fmt.Errorf("node %s is not listed", names[i])
		}
		return nil
	})
}

func (p *pool) node(name string) string { return p.name + "-" + name }

func (p *pool) patchNode(name, patch string) {
	p.Helper()
	_, err := p.Sandbox.Client.CoreV1().Nodes().Patch(p.Context(), p.node(name), types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	p.must(err)
}

// template describes a gated pod that takes a whole node, and needs its gang in one rack.
func (p *pool) template(gang string) corev1.PodTemplateSpec {
	spec := sandbox.Pod("", "", 8).Spec
	spec.NodeSelector = map[string]string{sandbox.BlockLabel: p.name}
	spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: gate.Name}}
	return corev1.PodTemplateSpec{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Labels:      map[string]string{"gang": gang},
		Annotations: map[string]string{"isoline.dev/required-level": sandbox.RackLabel},
	}}
}

func (p *pool) job(name string, size int32) *batchv1.Job {
	job := &batchv1.Job{
		TypeMeta: metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}, ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: batchv1.JobSpec{Parallelism: &size, Completions: &size, CompletionMode: new(batchv1.IndexedCompletion), Template: p.template(name)},
	}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return job
}

func (p *pool) createJob(job *batchv1.Job) {
	p.Helper()
	_, err := p.Sandbox.Client.BatchV1().Jobs(p.name).Create(p.Context(), job, metav1.CreateOptions{})
	p.must(err)
}

func (p *pool) createReplicaSet(name string, size int32, template corev1.PodTemplateSpec) {
	p.Helper()
	_, err := p.Sandbox.Client.AppsV1().ReplicaSets(p.name).Create(p.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.ReplicaSetSpec{Replicas: &size, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}, metav1.CreateOptions{})
	p.must(err)
}

func (p *pool) createPod(name string, template corev1.PodTemplateSpec) {
	p.Helper()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.Namespace = name, p.name
	p.must(p.Sandbox.CreatePods(p.Context(), pod))
}

// pods returns a gang's pods that have not ended, by name.
func (p *pool) pods(gang string) []corev1.Pod {
	p.Helper()
	list, err := p.Sandbox.Client.CoreV1().Pods(p.name).List(p.Context(), metav1.ListOptions{LabelSelector: "gang=" + gang})
	p.must(err)
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded
	})
}

// expectPods waits until a gang's pods are on these nodes, by rank. "gated" and
// "pinned" stand for pods that are not bound; the gated ones come last.
func (p *pool) expectPods(gang string, want ...string) {
	p.Helper()
	harness.EventuallyEqual(p.T, want, func() (got []string, _ error) {
		pods := p.pods(gang)
		slices.SortStableFunc(pods, func(a, b corev1.Pod) int {
			return strings.Compare(a.Annotations[gate.RankKey]+"~", b.Annotations[gate.RankKey]+"~")
		})
		for _, pod := range pods {
			switch {
			case len(pod.Spec.SchedulingGates) > 0:
				got = append(got, "gated")
			case pod.Spec.NodeName == "":
				got = append(got, "pinned")
			default:
				got = append(got, strings.TrimPrefix(pod.Spec.NodeName, p.name+"-"))
			}
		}
		return got, nil
	})
}

// finish lets a gang's pods succeed.
func (p *pool) finish(gang string) {
	p.Helper()
	for _, pod := range p.pods(gang) {
		_, err := p.Sandbox.Client.CoreV1().Pods(p.name).Patch(p.Context(), pod.Name, types.MergePatchType,
			[]byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
		p.must(err)
	}
}

func (p *pool) client(replica *harness.Process) pb.GangServiceClient {
	conn, err := grpc.NewClient(replica.Address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	p.must(err)
	p.Cleanup(func() { _ = conn.Close() })
	return pb.NewGangServiceClient(conn)
}

// expectGang waits until `isoline gangs` says all of these things about a gang.
func (p *pool) expectGang(name string, words ...string) {
	p.Helper()
	harness.Eventually(p.T, func() error { return contains(p.Query("gangs", name, "-n", p.name).Stdout, words...) })
}

func (p *pool) expectEvent(kind, reason, note string) {
	p.Helper()
	harness.Eventually(p.T, func() error {
		list, err := p.Sandbox.Client.CoreV1().Events(p.name).List(p.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason + ",involvedObject.kind=" + kind})
		if err != nil {
			return err
		}
		var notes []string
		for _, event := range list.Items {
			notes = append(notes, event.Message)
		}
		return contains(strings.Join(notes, "\n"), note)
	})
}

func contains(text string, words ...string) error {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return fmt.Errorf("no %q in:\n%s", word, text)
		}
	}
	return nil
}
