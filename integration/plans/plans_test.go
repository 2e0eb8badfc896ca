// Package plans_test asks a live Isoline for plans, and carries one out with Kubernetes' own API and controllers.
package plans_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestMain(m *testing.M) { harness.Main(m) }

// job has two pods of 8 GPUs that require one rack.
func job(name, spec string) string {
	return fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: %[1]s}
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {app: %[1]s}
      annotations: {isoline.dev/required-level: %[2]s}
    spec:
      %[3]s
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
`, name, sandbox.RackLabel, spec)
}

const classesAndBudget = `
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: normal}, value: 10}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guarded}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}
`

// noPreemption leaves the evictions to the test.
const noPreemption = "profiles: [{schedulerName: default-scheduler, plugins: {postFilter: {disabled: [{name: DefaultPreemption}]}}}]"

// world has two racks of two nodes. The job guarded is the cheaper victim, but its budget allows one eviction.
type world struct {
	*harness.Stack
	plans pb.PlanServiceClient
}

var urgent = job("urgent", "priorityClassName: urgent")

func newWorld(t *testing.T) *world {
	sb := harness.NewSandbox(t, sandbox.Options{Controllers: []string{"job-controller", "disruption-controller"}, SchedulerConfig: noPreemption})
	harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Fleet{Blocks: 1, RacksPerBlock: 2, NodesPerRack: 2}.Nodes()...))
	harness.Must(t, sb.StartKubelet())
	harness.Must(t, sb.Apply(t.Context(), "---"+classesAndBudget))
	harness.Must(t, sb.Apply(t.Context(), job("guarded", "nodeSelector: {"+sandbox.RackLabel+": rack-1-1}")))
	harness.Must(t, sb.Apply(t.Context(), job("plain", "priorityClassName: normal\n      nodeSelector: {"+sandbox.RackLabel+": rack-1-2}")))
	w := &world{Stack: harness.NewStack(t, sb, harness.StackOptions{})}
	conn, err := grpc.NewClient(w.Topology.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	harness.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	w.plans = pb.NewPlanServiceClient(conn)
	return w
}

// awaitPlan waits for a preemption whose text has each of some parts.
func (w *world) awaitPlan(t *testing.T, parts ...string) (plan *pb.Plan) {
	t.Helper()
	harness.Eventually(t, func() (err error) {
		if plan, err = w.plans.PlanPreemption(t.Context(), &pb.PlanPreemptionRequest{Manifest: urgent}); err != nil {
			return err
		}
		return lacking(protojson.Format(plan), parts...)
	})
	return plan
}

func lacking(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			return fmt.Errorf("no %q in %s", part, text)
		}
	}
	return nil
}

func (w *world) awaitOutput(t *testing.T, args string, parts ...string) {
	t.Helper()
	harness.Eventually(t, func() error { return lacking(w.Query(strings.Fields(args)...).Stdout, parts...) })
}

// dump saves the API server's own lists.
func (w *world) dump(t *testing.T) (args []string) {
	for i, path := range []string{"/api/v1/nodes", "/api/v1/pods", "/apis/batch/v1/jobs", "/apis/policy/v1/poddisruptionbudgets", "/apis/scheduling.k8s.io/v1/priorityclasses"} {
		data, err := w.Sandbox.Client.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(t.Context())
		harness.Must(t, err)
		file := filepath.Join(t.TempDir(), fmt.Sprint(i, ".json"))
		harness.Must(t, os.WriteFile(file, data, 0o600))
		args = append(args, "--from", w.Cluster+"="+file)
	}
	return args
}

func (w *world) evict(t *testing.T, e *pb.Eviction) error {
	return w.Sandbox.Client.PolicyV1().Evictions(e.Namespace).Evict(t.Context(), &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: e.Name}, DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(e.Uid)},
	})
}

func TestLivePlans(t *testing.T) {
	w := newWorld(t)
	harness.Eventually(t, func() error {
		drain, err := w.plans.PlanDrain(t.Context(), &pb.PlanDrainRequest{Selector: sandbox.RackLabel + "=rack-1-1"})
		if err != nil {
			return err
		}
		return lacking(protojson.Format(drain), "poddisruptionbudget/default/guarded allows 1 eviction, and it would take 2")
	})
	plan, then := w.awaitPlan(t, `"name": "plain"`, "evict 2 pods", `"proven": true`), time.Now()
	if len(plan.NotEvaluated) > 0 {
		t.Errorf("it did not evaluate %v", plan.NotEvaluated)
	}

	t.Run("a dump gives the same plan", func(t *testing.T) {
		result := harness.Command{Args: append([]string{"plan", "preempt", "-f", "-", "-o", "json"}, w.dump(t)...), Stdin: urgent}.Run(t)
		harness.Must(t, result.Err())
		var dumped struct{ ID string }
		if harness.Must(t, json.Unmarshal([]byte(result.Stdout), &dumped)); dumped.ID != plan.Id {
			t.Errorf("live it is %v, and from the dump %s", plan, result.Stdout)
		}
	})

	t.Run("the audits and metrics see what another scheduler placed", func(t *testing.T) {
		w.awaitOutput(t, "workloads", "job/default/guarded 2 16 2 1 1 0", "default 2 4 32")
		w.awaitOutput(t, "capacity --without-workload plain", "16 of 32 GPUs are free")
		w.awaitOutput(t, "history gang/default/plain", "on 2 nodes: b1-r2-n1, b1-r2-n2. Nothing changed under it.")
		harness.Must(t, w.Sandbox.Apply(t.Context(), job("queued", "schedulingGates: [{name: isoline.dev/placement}]")))
		harness.Eventually(t, func() error {
			m := w.Topology.Metrics()
			if m.Sum("isoline_cluster_gpus") != 32 || m.Sum("isoline_cluster_waiting_gangs", "reason=Capacity") != 1 || m.Sum("isoline_cluster_queue_wait_seconds", "statistic=max") <= 0 {
				return fmt.Errorf("%v %v", m["isoline_cluster_waiting_gangs"], m["isoline_cluster_queue_wait_seconds"])
			}
			return nil
		})
	})

	t.Run("without the new rights a plan says what it did not evaluate", func(t *testing.T) {
		var rules []rbacv1.PolicyRule
		for _, kind := range kinds.All {
			if kind.ID != pb.Kind_KIND_POD_DISRUPTION_BUDGET && kind.ID != pb.Kind_KIND_PRIORITY_CLASS {
				rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{kind.GVK.Group}, Resources: []string{kind.Resource}, Verbs: []string{"get", "list", "watch"}})
			}
		}
		regrant := func(rules ...rbacv1.PolicyRule) {
			_, err := w.Sandbox.Grant(t.Context(), harness.WatcherUser, rules...)
			harness.Must(t, err)
			w.Watcher.Restart()
			w.WaitReady()
		}
		regrant(rules...)
		w.awaitPlan(t, `"feasible": true`, "PodDisruptionBudgets, which the watcher cannot list at present")
		harness.Eventually(t, func() error { // a busy machine can let a lease lapse for a moment
			result := w.Query("status")
			if !strings.Contains(result.Stdout, w.Cluster) || strings.Contains(result.Stdout, "STALE") {
				return fmt.Errorf("the cluster is stale or missing:\n%s", result.Stdout)
			}
			return nil
		})
		regrant(sandbox.Rule(sandbox.Read, "*"))
	})

	t.Run("Kubernetes accepts the plan, and refuses what it avoided", func(t *testing.T) {
		drain, err := w.plans.PlanDrain(t.Context(), &pb.PlanDrainRequest{Nodes: []string{"b1-r1-n1"}, At: timestamppb.New(then)})
		harness.Must(t, err)
		harness.Must(t, w.Sandbox.Apply(t.Context(), urgent))
		harness.EventuallyEqual(t, 2, func() (int, error) { // its pods must be ahead of the victims' replacements
			pods, err := w.Sandbox.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{LabelSelector: "app=urgent"})
			return len(pods.Items), err
		})
		for _, e := range plan.Evictions {
			harness.Must(t, w.evict(t, e))
		}
		w.awaitOutput(t, "history gang/default/urgent", "on 2 nodes: "+plan.Pods[0].Node+", "+plan.Pods[1].Node)

		harness.Must(t, w.evict(t, drain.Evictions[0]))
		if err := w.evict(t, drain.Evictions[1]); !apierrors.IsTooManyRequests(err) {
			t.Errorf("the budget's second eviction: %v", err)
		}
	})

	t.Run("the past keeps its plan", func(t *testing.T) {
		past, err := w.plans.PlanPreemption(t.Context(), &pb.PlanPreemptionRequest{Manifest: urgent, At: timestamppb.New(then)})
		if err != nil || past.Id != plan.Id {
			t.Errorf("it was %v, and is now %v, %v", plan, past, err)
		}
		if writes := w.Writes(); len(writes) > 0 {
			t.Errorf("Isoline wrote %v", writes)
		}
	})
}
