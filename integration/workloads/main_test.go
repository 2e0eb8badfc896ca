// Package workloads_test runs workloads of each kind under their real controllers and the real
// scheduler, and compares what happens with what `isoline place` said would.
package workloads_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

// standIns is the kinds whose controllers are not run. Each gets a CRD that accepts any spec.
var standIns = []schema.GroupVersionKind{
	{Group: "scheduling.x-k8s.io", Version: "v1alpha1", Kind: "PodGroup"},
	{Group: "scheduling.run.ai", Version: "v2alpha2", Kind: "PodGroup"},
	{Group: "batch.volcano.sh", Version: "v1alpha1", Kind: "Job"},
}

// unready has the namespaces whose pods the kubelet does not mark Ready.
var unready sync.Map

func TestWorkloads(t *testing.T) {
	t.Parallel()
	options, policyVersion := sandbox.Options{
		Operators: []sandbox.Operator{sandbox.JobSet, sandbox.LeaderWorkerSet}, Scheduler: true,
		Controllers:    append(slices.Clone(sandbox.WorkloadControllers), "persistentvolume-binder-controller"),
		APIServerFlags: []string{"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"},
	}, "v1beta1"
	if *newKubernetes {
		options.APIServerFlags, policyVersion = []string{"--runtime-config=scheduling.k8s.io/v1beta1=true"}, "v1"
		options.FeatureGates = []string{"GenericWorkload", "WorkloadWithJob", "TopologyAwareWorkloadScheduling"}
	}
	sb := harness.NewSandbox(t, options)
	for _, kind := range slices.Concat(standIns, operatorKinds) {
		harness.Must(t, sb.Apply(t.Context(), standInCRD(kind)))
	}
	gateAtAdmission(t, sb, policyVersion)
	sb.KeepUnready(func(pod *corev1.Pod) bool {
		_, held := unready.Load(pod.Namespace)
		return held
	})
	harness.Must(t, sb.StartKubelet())
	stack := harness.NewStack(t, sb, harness.StackOptions{Write: "gangs"})
	conn, err := grpc.NewClient(stack.Topology.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	harness.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })

	// The examples select no nodes, so they go first, while theirs are the only ones.
	t.Run("examples", func(t *testing.T) { testExamples(&pool{T: t, Stack: stack, conn: conn, name: "examples"}) })
	var running errgroup.Group
	running.SetLimit(6) // they mostly wait, so more run at once than t.Parallel would allow on few CPUs
	for name, test := range scenarios() {
		running.Go(func() error {
			t.Run(name, func(t *testing.T) { test(&pool{T: t, Stack: stack, conn: conn, name: name}) })
			return nil
		})
	}
	harness.Must(t, running.Wait())
}

func standInCRD(kind schema.GroupVersionKind) string {
	scope := "Namespaced"
	if strings.HasPrefix(kind.Kind, "Cluster") {
		scope = "Cluster"
	}
	return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]ss.%[2]s}
spec:
  group: %[2]s
  scope: %[5]s
  names: {kind: %[3]s, plural: %[1]ss}
  versions:
  - {name: %[4]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, strings.ToLower(kind.Kind), kind.Group, kind.Kind, kind.Version, scope)
}

// gateAtAdmission installs the chart's policy, and waits until it is in force.
func gateAtAdmission(t *testing.T, sb *sandbox.Sandbox, version string) {
	t.Helper()
	policy, err := exec.CommandContext(t.Context(), "helm", "template", "isoline", "../../deploy/chart", "--namespace=isoline",
		"--show-only=templates/admission.yaml", "--set=write={gangs},admission.method=policy",
		"--api-versions=admissionregistration.k8s.io/"+version+"/MutatingAdmissionPolicy").CombinedOutput()
	if err != nil {
		t.Fatalf("helm: %v\n%s", err, policy)
	}
	harness.Must(t, sb.Apply(t.Context(), string(policy)+"\n---\n"+namespace("probe", "")))
	probe := sandbox.Pod("probe", "", 0)
	probe.Namespace = "probe"
	harness.Eventually(t, func() error {
		pod, err := sb.Client.CoreV1().Pods("probe").Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && len(pod.Spec.SchedulingGates) == 0 {
			return errors.New("the pod is not gated")
		}
		return err
	})
}

// namespace describes one whose pods are gated at admission.
func namespace(name, annotations string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s: 'true'}, annotations: {%s}}}\n", name, gate.Label, annotations)
}

// pool is one test's share of the cluster: a namespace, and the nodes with the label pool=NAME.
type pool struct {
	*testing.T
	*harness.Stack
	conn *grpc.ClientConn
	name string
}

func (p *pool) must(err error) {
	p.Helper()
	harness.Must(p.T, err)
}

// create makes the pool's namespace, gated at admission, and racks a, b and so on of these sizes.
func (p *pool) create(annotations string, racks ...int) {
	p.Helper()
	p.must(p.Sandbox.Apply(p.Context(), p.expand(namespace(p.name, annotations))))
	var nodes []*corev1.Node
	for i, size := range racks {
		for n := range size {
			nodes = append(nodes, p.node(string(rune('a'+i)), n))
		}
	}
	p.must(p.Sandbox.CreateNodes(p.Context(), nodes...))
	p.awaitNodes(len(nodes))
	probe := p.expand("{apiVersion: v1, kind: Pod, metadata: {name: probe, annotations: {isoline.dev/preferred-level: RACK}}, spec: POD}")
	harness.Eventually(p.T, func() error { // the namespace has been seen once place no longer misses the gate
		if warnings := p.place(probe).Clusters[0].Warnings; len(warnings) > 0 {
			return fmt.Errorf("%q", warnings)
		}
		return nil
	})
}

func (p *pool) node(rack string, n int) *corev1.Node {
	node := sandbox.Node(fmt.Sprint(p.name, "-", rack, n), p.name, p.name+"-"+rack)
	node.Labels["pool"] = p.name
	return node
}

// awaitNodes waits until Isoline has some number of the pool's nodes.
func (p *pool) awaitNodes(count int) {
	p.Helper()
	harness.EventuallyEqual(p.T, count, func() (int, error) {
		return len(p.nodes()), nil
	})
}

func (p *pool) nodes() []*pb.NodeSummary {
	p.Helper()
	reply, err := pb.NewTopologyServiceClient(p.conn).ListNodes(p.Context(), &pb.ListNodesRequest{Selector: "pool=" + p.name})
	p.must(err)
	return reply.Nodes
}

// load applies the cluster of a folder of testdata, whose namespace and pool have another name.
func (p *pool) load(name, folder string) {
	p.Helper()
	p.name = name
	cluster := p.file(folder, "cluster.yaml")
	p.must(p.Sandbox.Apply(p.Context(), cluster))
	p.awaitNodes(strings.Count(cluster, "kind: Node\n"))
}

func (p *pool) file(folder, name string) string {
	p.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", folder, name))
	p.must(err)
	return string(data)
}

// expand fills in a manifest's abbreviations. POD is the spec of a pod that takes a whole node of the pool.
func (p *pool) expand(manifest string) string {
	return strings.NewReplacer(
		"POD", "{nodeSelector: {pool: "+p.name+"}, terminationGracePeriodSeconds: 1, containers: [{name: main, image: example.com/app:1, resources: {limits: {nvidia.com/gpu: 8}}}]}",
		"BATCH", "{restartPolicy: Never, nodeSelector: {pool: "+p.name+"}, containers: [{name: main, image: example.com/app:1, resources: {limits: {nvidia.com/gpu: 8}}}]}",
		"RACK", sandbox.RackLabel, "BLOCK", sandbox.BlockLabel,
	).Replace(manifest)
}

// apply creates or updates a manifest's objects in the pool's namespace.
func (p *pool) apply(manifest string) {
	p.Helper()
	p.must(p.Sandbox.ApplyIn(p.Context(), p.name, p.expand(manifest)))
}

func (p *pool) tryPlace(manifest string) (*pb.PlaceResponse, error) {
	return pb.NewPlacementServiceClient(p.conn).Place(p.Context(), &pb.PlaceRequest{Namespace: p.name, Manifest: "---\n" + p.expand(manifest)})
}

func (p *pool) place(manifest string) *pb.PlaceResponse {
	p.Helper()
	reply, err := p.tryPlace(manifest)
	p.must(err)
	return reply
}

// awaitFit waits until Isoline has seen the objects that a manifest needs. Each kind reaches it on a watch of its own.
func (p *pool) awaitFit(manifest string) {
	p.Helper()
	harness.EventuallyEqual(p.T, true, func() (bool, error) {
		reply, err := p.tryPlace(manifest)
		return reply.GetPlaced(), err
	})
}

// pods returns those of the pool whose names have a prefix, and that are not being deleted.
func (p *pool) pods(prefix string) []corev1.Pod {
	p.Helper()
	pods, err := p.Sandbox.Pods(p.Context(), p.name, "")
	p.must(err)
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !strings.HasPrefix(pod.Name, prefix) || pod.DeletionTimestamp != nil })
}

// byRack counts some of the pool's nodes by their rack's letter, as "a=2 b=1". An empty name counts as "-".
func (p *pool) byRack(nodes []string) string {
	counts := map[string]int{}
	for _, node := range nodes {
		counts[(strings.TrimPrefix(node, p.name+"-") + "-")[:1]]++
	}
	var words []string
	for rack, n := range counts {
		words = append(words, fmt.Sprint(rack, "=", n))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

// expectPods waits until the pods with a prefix are bound as wanted, in the words of byRack. It lets
// those with the label "completes" succeed once all that exist are running.
func (p *pool) expectPods(prefix, want string) {
	p.Helper()
	harness.Eventually(p.T, func() error {
		var nodes []string
		var completing []corev1.Pod
		pods := p.pods(prefix)
		for _, pod := range pods {
			if nodes = append(nodes, pod.Spec.NodeName); pod.Labels["completes"] != "" && pod.Status.Phase == corev1.PodRunning {
				completing = append(completing, pod)
			}
			if pod.Spec.NodeName != "" && pod.Annotations[gate.NodeKey] != pod.Spec.NodeName {
				p.Fatalf("pod %s is on %s, where Isoline did not put it", pod.Name, pod.Spec.NodeName)
			}
		}
		if !slices.Contains(nodes, "") {
			_ = p.Sandbox.CompletePods(p.Context(), completing...) // a conflict is tried again in the next round
		}
		if got := p.byRack(nodes); got != want {
			return fmt.Errorf("the pods %s* are on %q, want %q; gangs: %v", prefix, got, want, p.gangs())
		}
		return nil
	})
}

func (p *pool) gangs() []*pb.Gang {
	p.Helper()
	reply, err := pb.NewGangServiceClient(p.conn).ListGangs(p.Context(), &pb.ListGangsRequest{Namespace: p.name})
	p.must(err)
	return reply.Gangs
}

// expectGang waits for a gang whose name has a prefix to be in a state, and to say some words.
func (p *pool) expectGang(prefix string, state pb.GangState, words string) {
	p.Helper()
	harness.Eventually(p.T, func() error {
		gangs := p.gangs()
		if !slices.ContainsFunc(gangs, func(g *pb.Gang) bool {
			return strings.HasPrefix(g.Name, prefix) && g.State == state && strings.Contains(g.Message, words)
		}) {
			return fmt.Errorf("no gang %s* is %s and says %q: %v", prefix, state, words, gangs)
		}
		return nil
	})
}

// expectWarning waits for a problem in `isoline status`, and for its Event.
func (p *pool) expectWarning(reason, words string) {
	p.Helper()
	harness.Eventually(p.T, func() error {
		events, err := p.Sandbox.Client.CoreV1().Events(p.name).List(p.Context(), metav1.ListOptions{FieldSelector: "type=Warning,reason=" + reason})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, words) }) {
			return fmt.Errorf("no Event %s says %q: %v", reason, words, events.Items)
		}
		if status := p.Query("status").Stdout; !strings.Contains(status, words) {
			return fmt.Errorf("status does not say %q:\n%s", words, status)
		}
		return nil
	})
}

// agree asks place about a workload whose pods' names have a prefix, and then starts it with run. The
// cluster must do what place said. It returns the racks, or "" for a workload that does not fit.
func (p *pool) agree(prefix, manifest string, run func()) string {
	p.Helper()
	reply := p.place(manifest)
	if len(reply.NotEvaluated) > 0 {
		p.Fatalf("not evaluated: %q", reply.NotEvaluated)
	}
	p.Logf("place says: %s\n%s", reply.Clusters[0].Summary, manifest)
	run()
	if !reply.GetPlaced() {
		p.expectGang(prefix, pb.GangState_GANG_STATE_WAITING, "capacity for")
		return ""
	}
	nodes := make([]string, reply.Clusters[0].WaitingPods)
	for _, pod := range reply.Pods {
		nodes = append(nodes, pod.Node)
	}
	p.expectPods(prefix, p.byRack(nodes))
	harness.Eventually(p.T, func() error { // so that the next question sees these pods as bound, or as ended
		for _, g := range p.gangs() {
			if strings.HasPrefix(g.Name, prefix) && g.State != pb.GangState_GANG_STATE_PLACED && reply.Clusters[0].WaitingPods == 0 {
				return fmt.Errorf("not yet placed: %v", g)
			}
		}
		return nil
	})
	return p.byRack(nodes)
}

// expectAgreement applies a manifest, which both place and the cluster must put in these racks.
func (p *pool) expectAgreement(prefix, manifest, want string) {
	p.Helper()
	if got := p.agree(prefix, manifest, func() { p.apply(manifest) }); got != want {
		p.Fatalf("%s is in the racks %q, want %q", prefix, got, want)
	}
}
