package gangs_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/checkout"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// evictorRules is what the chart grants for gangs and evictions, with the right to evict only the named pods if any are given.
func evictorRules(t *testing.T, pods ...string) []rbacv1.PolicyRule {
	t.Helper()
	root, err := checkout.Root()
	harness.Must(t, err)
	text, err := os.ReadFile(filepath.Join(root, "deploy/chart/files/writer-rules.yaml"))
	harness.Must(t, err)
	var chart map[string][]rbacv1.PolicyRule
	harness.Must(t, yaml.Unmarshal(text, &chart))
	rules := chart["evictions"]
	rules[slices.IndexFunc(rules, func(r rbacv1.PolicyRule) bool { return r.Resources[0] == "pods/eviction" })].ResourceNames = pods
	return slices.Concat(rules, chart["gangs"], []rbacv1.PolicyRule{sandbox.Rule([]string{"get", "create"}, "events"), sandbox.Rule([]string{"get"}, "namespaces")})
}

func (p *pool) allowEvictions(pods ...string) {
	p.Helper()
	_, err := p.Sandbox.Grant(p.Context(), harness.WriterUser, evictorRules(p.T, pods...)...)
	p.must(err)
}

// evictions returns the pods of the pool that the API server has evicted, by name.
func (p *pool) evictions() (pods []string) {
	for _, write := range p.Writes() {
		if write.Verb == "delete" || write.Code == 429 {
			p.Errorf("the writer has asked to %s", write)
		}
		if write.Subresource == "eviction" && write.Namespace == p.name && write.Code < 300 {
			pods = append(pods, write.Name)
		}
	}
	slices.Sort(pods)
	return slices.Compact(pods)
}

// expectOutput waits until a command prints all of these things.
func (p *pool) expectOutput(command string, words ...string) {
	p.Helper()
	harness.Eventually(p.T, func() error {
		result := p.Query(strings.Fields(command)...)
		return contains(result.Stdout+result.Stderr, words...)
	})
}

// runBudgetedJob starts a Job of two pods that fails if one is lost other than by an eviction.
func (p *pool) runBudgetedJob(name, class string, minAvailable int, nodes ...string) {
	p.Helper()
	job := p.job(name, 2)
	job.Spec.Template.Spec.PriorityClassName, job.Spec.BackoffLimit = class, new(int32(0))
	job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
		Action:          batchv1.PodFailurePolicyActionIgnore,
		OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
	}}}
	p.createJob(job)
	p.must(p.Sandbox.Apply(p.Context(), fmt.Sprintf(`
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %s, namespace: %s}
spec: {minAvailable: %d, selector: {matchLabels: {gang: %[1]s}}}`, name, p.name, minAvailable)))
	p.expectPods(name, nodes...)
	harness.EventuallyEqual(p.T, int32(2), func() (int32, error) {
		budget, err := p.Sandbox.Client.PolicyV1().PodDisruptionBudgets(p.name).Get(p.Context(), name, metav1.GetOptions{})
		return budget.Status.CurrentHealthy, err
	})
}

func TestEvictions(t *testing.T) {
	sb := harness.NewSandbox(t, sandbox.Options{Scheduler: true, Controllers: []string{"job-controller", "replicaset-controller", "disruption-controller"}})
	harness.Must(t, sb.StartKubelet())
	stack := harness.NewStack(t, sb, harness.StackOptions{Write: "gangs,evictions", WriterRules: evictorRules(t)})
	harness.Must(t, sb.Apply(t.Context(), `
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: batch}, value: 10}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}`))

	alone := slices.Concat(stack.Writer.Args[:slices.Index(stack.Writer.Args, "--kubeconfig")+2], []string{"--write", "evictions"})
	harness.Must(t, contains(harness.Run(t, alone...).Stderr, "needs gangs too"))

	// The cheapest victim has a budget that lets only one of its two pods go.
	p := newPool(t, stack, "preempt")
	p.addNodes("a1", "a2", "b1", "b2")
	p.runBudgetedJob("guarded", "", 1, "a1", "a2")
	p.runBudgetedJob("victim", "batch", 0, "b1", "b2")
	victims := []string{p.pods("victim")[0].Name, p.pods("victim")[1].Name}

	// The plan gets halfway, since the writer may evict only one pod.
	p.allowEvictions(victims[0])
	urgent := p.job("urgent", 2)
	urgent.Spec.Template.Spec.PriorityClassName = "urgent"
	p.createJob(urgent)
	p.expectOutput("plan status", "preemption", "running", "1/2", "job/preempt/urgent")
	p.Writer.Kill()
	p.Topology.Kill()
	p.expectPods("urgent", "gated", "gated")
	p.allowEvictions()
	p.Topology.Restart()
	p.Writer.Restart()

	p.expectPods("urgent", "b1", "b2")
	p.expectEvent("Job", "Preempted", "to make way for job/preempt/urgent, which has priority 1000")
	p.expectEvent("Pod", "Preempted", "to make way for job/preempt/urgent")
	p.expectOutput("history gang/preempt/victim", "evict, to make way for job/preempt/urgent")
	p.finish("urgent")

	// The Job controller waits a while before it replaces pods.
	t.Run("drain", func(t *testing.T) { testDrainIsAppliedByItsID(newPool(t, stack, "drain")) })

	p.expectPods("victim", "b1", "b2")
	p.expectPods("guarded", "a1", "a2")
	if evicted := p.evictions(); !slices.Equal(evicted, victims) {
		t.Errorf("evicted %v, want %v", evicted, victims)
	}

	stack.Writer.Stop()
	harness.Start(t, harness.Command{Args: slices.Concat(alone[:len(alone)-1], []string{"all"})})
	p.expectOutput("cluster list", "gangs, bindings ")
	p.addNodes("c1", "c2")
	p.expectOutput("plan apply "+p.planDrain("b1"), "no writer with --write evictions")
}

func testDrainIsAppliedByItsID(p *pool) {
	p.addNodes("a1", "a2")
	p.createReplicaSet("serve", 2, p.template("serve"))
	p.expectPods("serve", "a1", "a2")
	p.addNodes("b1", "b2")
	p.expectGang("serve", "placed")
	id := p.planDrain("a1", "a2")

	p.patchNode("b2", `{"spec":{"unschedulable":true}}`)
	p.expectOutput("plan drain "+p.node("a1"), "Not feasible")
	if refused := p.Query("plan", "apply", id); refused.ExitCode != 2 || !strings.Contains(refused.Stderr, "the cluster has changed") {
		p.Fatalf("a plan that no longer holds gives %v", refused)
	}
	p.patchNode("b2", `{"spec":{"unschedulable":false}}`)

	p.allowEvictions("none")
	p.expectOutput("plan apply "+id, "running", "cordons nothing")
	p.expectOutput("plan status "+id, "blocked", "forbidden")
	p.must(contains(p.Query("plan", "stop", id).Stdout, "stopped"))
	p.allowEvictions()
	if evicted, cordoned := p.evictions(), p.cordoned(); len(evicted)+len(cordoned) > 0 {
		p.Fatalf("a plan that was stopped has evicted %v and cordoned %v", evicted, cordoned)
	}

	p.must(p.Query("plan", "apply", id, p.node("a1"), p.node("a2"), "--cordon").Err())
	harness.Eventually(p.T, func() error { return p.Query("plan", "status", id).Err() })
	p.expectPods("serve", "b1", "b2")
	p.expectEvent("ReplicaSet", "Drained", "to drain drain-a1, drain-a2")
	if evicted, cordoned := p.evictions(), p.cordoned(); len(evicted) != 2 || !slices.Equal(cordoned, []string{"drain-a1", "drain-a2"}) {
		p.Errorf("evicted %v and cordoned %v", evicted, cordoned)
	}
}

func (p *pool) cordoned() (names []string) {
	p.Helper()
	list, err := p.Sandbox.Client.CoreV1().Nodes().List(p.Context(), metav1.ListOptions{FieldSelector: "spec.unschedulable=true"})
	p.must(err)
	for _, node := range list.Items {
		names = append(names, node.Name)
	}
	return names
}

// planDrain returns the id of the plan that drains some nodes.
func (p *pool) planDrain(nodes ...string) string {
	p.Helper()
	args, plan := []string{"plan", "drain", "-o", "json"}, &pb.Plan{}
	for _, name := range nodes {
		args = append(args, p.node(name))
	}
	harness.Eventually(p.T, func() error {
		answer := p.Query(args...)
		return cmp.Or(answer.Err(), protojson.Unmarshal([]byte(answer.Stdout), plan))
	})
	return plan.Id
}
