// Package upgrade tests today's code against what the last release left in a database, and
// beside that release's own processes.
package upgrade

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

const healthCondition = "GPUHealthy"

const rule = `
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: gpu-health}
spec:
  enforcementMode: continuous
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditions: [{type: ` + healthCondition + `, requiredStatus: "True", defaultStatus: "True"}]
  taint: {key: readiness.k8s.io/gpu-health, effect: NoSchedule}
`

const reservedPod = `
apiVersion: v1
kind: Pod
metadata: {name: later}
spec: {containers: [{name: main, image: main, resources: {limits: {nvidia.com/gpu: 8}}}]}
`

// scene is a cluster on which the released binary, with the released chart's rights, has
// written every feature.
type scene struct {
	*harness.Stack
	t *testing.T
	// released is the binary.
	released string
	rounds   int
}

func newScene(t *testing.T) *scene {
	dir := os.Getenv("ISOLINE_RELEASED")
	if dir == "" {
		t.Skip("this needs the released binary: run `make check-upgrade`")
	}
	sb := harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes", "podgroups", "nodereadinessrules", "clusters", "resourcebindings"}})
	harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Fleet{Blocks: 2, RacksPerBlock: 2, NodesPerRack: 2}.Nodes()...))
	harness.Must(t, sb.Apply(t.Context(), rule+fleettest.Cluster{Name: "east", GPUs: 16}.YAML()+fleettest.Cluster{Name: "west", GPUs: 16}.YAML()))
	harness.Must(t, sb.Apply(t.Context(), sandbox.SharedVolume))

	s := &scene{t: t, released: filepath.Join(dir, "isoline")}
	rules := chartRules(t, filepath.Join(dir, "chart"))
	s.Stack = harness.NewStack(t, sb, harness.StackOptions{
		Binary: s.released, Write: "all", WatcherRules: rules["watcher"], WriterRules: rules["writer"],
		WatcherArgs: []string{"--karmada-allotment-timeout", "24h"},
	})
	s.exercise()
	reply, err := pb.NewGangServiceClient(dial(t, s.Topology)).Reserve(t.Context(),
		&pb.ReserveRequest{Name: "later", Holder: "test", Manifest: reservedPod, Ttl: durationpb.New(24 * time.Hour)})
	if harness.Must(t, err); reply.Reservation == nil {
		t.Fatalf("nothing was reserved: %v", reply)
	}
	return s
}

// chartRules returns the rules of a chart's ClusterRoles, by component.
func chartRules(t *testing.T, chart string) map[string][]rbacv1.PolicyRule {
	manifests, err := exec.CommandContext(t.Context(), "helm", "template", "isoline", chart, "--set", "write={all}", "--show-only", "templates/rbac.yaml").CombinedOutput()
	if err != nil {
		t.Fatalf("helm: %v\n%s", err, manifests)
	}
	rules := map[string][]rbacv1.PolicyRule{}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(string(manifests))); ; {
		var role rbacv1.ClusterRole
		if err := decoder.Decode(&role); errors.Is(err, io.EOF) {
			break
		} else if harness.Must(t, err); role.Kind == "ClusterRole" {
			rules[role.Labels["app.kubernetes.io/component"]] = role.Rules
		}
	}
	if rules["watcher"] == nil || rules["writer"] == nil {
		t.Fatalf("the chart has the roles %v", rules)
	}
	return rules
}

func dial(t *testing.T, service *harness.Process) *grpc.ClientConn {
	conn, err := rpc.Transport{}.Dial(service.Address)
	harness.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// exercise makes one change for each feature, and waits for the write that each needs.
func (s *scene) exercise() {
	s.t.Helper()
	s.rounds++
	ctx, sb, before := s.t.Context(), s.Sandbox, len(s.Writes())
	name := fmt.Sprint("round-", s.rounds)
	harness.Must(s.t, sb.CreateNodes(ctx, sandbox.Node(name, "block-1", "rack-"+name)))
	harness.Must(s.t, sb.SetCondition(ctx, name, healthCondition, corev1.ConditionFalse))
	harness.Eventually(s.t, func() error { return s.wrote(before, "create hypernodes", "patch nodes/"+name) })

	gang := sandbox.Gang("train", s.rounds, 2, 1)
	harness.Must(s.t, sb.CreatePods(ctx, gang...))
	harness.Must(s.t, sb.Apply(ctx, fleettest.Binding{Name: name, Replicas: 3, Placement: fleettest.Aggregated}.YAML()))
	s.addVolcanoReplicaSet(name)
	harness.Eventually(s.t, func() error {
		return s.wrote(before, "patch pods/default/"+gang[0].Name, "patch pods/default/"+gang[1].Name,
			"patch resourcebindings/default/"+name, "create podgroups", "patch pods/default/"+name)
	})
	s.settle()
}

func (s *scene) addVolcanoReplicaSet(name string) {
	pod := sandbox.Pod(name, "", 0)
	pod.Labels, pod.Spec.SchedulerName = map[string]string{"app": name}, "volcano"
	set, err := s.Sandbox.Client.AppsV1().ReplicaSets(metav1.NamespaceDefault).Create(s.t.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.ReplicaSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
		},
	}, metav1.CreateOptions{})
	harness.Must(s.t, err)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	harness.Must(s.t, s.Sandbox.CreatePods(s.t.Context(), pod))
}

// writes returns the writer's successful writes, but for Events, from an index of [harness.Stack.Writes] on.
func (s *scene) writes(from int) (writes []string) {
	for _, w := range s.Writes()[from:] {
		if w.Code < 300 && w.Resource != "events" {
			writes = append(writes, w.String())
		}
	}
	return writes
}

func (s *scene) wrote(from int, wanted ...string) error {
	got := strings.Join(s.writes(from), "\n")
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			return fmt.Errorf("no %q among:\n%s\n%s", want, got, s.Query("status").Stdout)
		}
	}
	return nil
}

// settle waits until the cluster is fresh, has a writer, and needs no write.
func (s *scene) settle() {
	s.t.Helper()
	s.WaitReady()
	client := pb.NewTopologyServiceClient(dial(s.t, s.Topology))
	harness.Eventually(s.t, func() error {
		reply, err := client.GetStatus(s.t.Context(), &pb.GetStatusRequest{Cluster: s.Cluster})
		if err != nil {
			return err
		}
		if c := reply.Clusters[0]; c.Basis.Stale || c.Writer == nil || c.PendingWrites+c.FailingWriteCount > 0 {
			return fmt.Errorf("the cluster has not settled: %v\n%s", c, s.Query("diff").Stdout)
		}
		return nil
	})
}

// releasedQuery runs the released command line against a replica.
func (s *scene) releasedQuery(service *harness.Process, args ...string) harness.Result {
	s.t.Helper()
	return harness.Command{Binary: s.released, Args: append(args, "--server", service.Address)}.Run(s.t)
}

func shows(t *testing.T, query func() harness.Result, text string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if result := query(); result.ExitCode > 1 || !strings.Contains(result.Stdout, text) {
			return fmt.Errorf("want %q, got exit status %d and:\n%s%s", text, result.ExitCode, result.Stdout, result.Stderr)
		}
		return nil
	})
}
