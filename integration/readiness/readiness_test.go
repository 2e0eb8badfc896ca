package readiness_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// writerRules is all that the writer needs for readiness, with the given verbs on nodes.
func writerRules(nodeVerbs ...string) []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		sandbox.Rule([]string{"get"}, "namespaces"),
		sandbox.Rule(nodeVerbs, "nodes"),
		sandbox.Rule([]string{"get", "patch"}, "nodereadinessrules", "nodereadinessrules/status"),
		sandbox.Rule([]string{"get", "create"}, "events"),
	}
}

// scenario is one test on a running Isoline.
type scenario struct {
	cluster
	stack *harness.Stack
}

func TestReadiness(t *testing.T) {
	sb := newSandbox(t)
	before := leaveAsTheControllerWould(cluster{sb, t})
	stack := harness.NewStack(t, sb, harness.StackOptions{
		Write: "readiness", WriterRules: writerRules("get", "patch"),
		WatcherArgs: []string{"--heartbeat-limit", "Pulse=2s"},
	})
	run := func(name string, test func(scenario)) {
		t.Run(name, func(t *testing.T) { test(scenario{cluster{sb, t}, stack}) })
	}
	run("takeover", func(s scenario) { s.takeover(before) })
	run("continuous", scenario.continuous)
	run("bootstrap", scenario.bootstrap)
	run("dry run", scenario.dryRun)
	run("bad rules", scenario.badRules)
	run("refused writes", scenario.refusedWrites)
	run("races", scenario.races)
	run("heartbeat limit", scenario.heartbeatLimit)
	run("brake", scenario.brake)
	run("large status", scenario.largeStatus)
}

func (s scenario) query(args ...string) harness.Result {
	s.t.Helper()
	return harness.Run(s.t, append(args, "--server", s.stack.Topology.Address)...)
}

func (s scenario) awaitOutput(command string, parts ...string) {
	s.t.Helper()
	awaitText(s.t, func() string { return s.query(strings.Fields(command)...).Stdout }, parts...)
}

func (s scenario) awaitMetric(want float64, name string, labels ...string) {
	s.t.Helper()
	await(s.t, fmt.Sprint(name, labels, want), func() string {
		return fmt.Sprint(name, labels, s.stack.Topology.Metrics().Sum("node_readiness_"+name, labels...))
	})
}

// awaitQuiet waits until Isoline has nothing left to write for readiness.
func (s scenario) awaitQuiet() {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		var reply pb.GetDiffResponse
		harness.Must(s.t, protojson.Unmarshal([]byte(s.query("diff", "-o", "json").Stdout), &reply))
		for _, w := range reply.Clusters[0].Writes {
			if w.Feature == pb.Feature_FEATURE_READINESS {
				return fmt.Errorf("pending: %v", w)
			}
		}
		return nil
	})
}

func (s scenario) writesTo(name string) (writes []string) {
	for _, w := range s.stack.Writes() {
		if w.Name == name {
			writes = append(writes, w.String())
		}
	}
	return writes
}

func event(reason, action, pool, what, rule string) string {
	return fmt.Sprintf("Normal %s %s node-readiness-controller: Taint 'readiness.k8s.io/%s:NoSchedule' %s by rule '%s'", reason, action, pool, what, rule)
}

// leaveAsTheControllerWould sets up a held and a ready node, and a rule whose status
// lists them out of order.
func leaveAsTheControllerWould(c cluster) nrr.Status {
	c.addNodes(aNode("old-held", "old", taintOf("old")), aNode("old-ready", "old"))
	c.setDriver("old-ready", corev1.ConditionTrue)
	r := aRule("old", "old")
	r.Finalizers = []string{nrr.Finalizer}
	c.create(r)
	entry := func(node, status, taint string) nrr.Evaluation {
		return nrr.Evaluation{NodeName: node, TaintStatus: taint, LastEvaluationTime: metav1.Now(), ConditionResults: []nrr.ConditionResult{
			{Condition: nrr.Condition{Type: "Driver", RequiredStatus: "True", DefaultStatus: nrr.Unknown}, CurrentStatus: status},
		}}
	}
	status, err := json.Marshal(nrr.Status{
		ObservedGeneration: 1, AppliedNodes: []string{"old-ready", "old-held"},
		NodeEvaluations: []nrr.Evaluation{entry("old-ready", "True", nrr.Absent), entry("old-held", nrr.Unknown, nrr.Present)},
	})
	harness.Must(c.t, err)
	c.patchRule("old", `{"status":`+string(status)+`}`, "status")
	return c.rule("old").Status
}

func (s scenario) takeover(before nrr.Status) {
	s.awaitOutput("readiness", "old-held")
	s.awaitQuiet()
	if writes := s.stack.Writes(); len(writes) > 0 {
		s.t.Fatalf("the takeover wrote %v", writes)
	}

	// The status is the only record that the rule holds this taint.
	s.patchNode("old-held", `{"metadata":{"labels":{"pool":"other"}}}`)
	s.awaitTaints("old-held")
	s.awaitStatus("old", "old-ready applied", "old-ready True Absent")
	if diff := cmp.Diff(before.NodeEvaluations[:1], s.rule("old").Status.NodeEvaluations); diff != "" {
		s.t.Errorf("the other entry changed (-before +after):\n%s", diff)
	}
}

// domainCell finds the domain that a line of the tree is about.
var domainCell = regexp.MustCompile(`^\W*(block|gpu|old)  `)

func (s scenario) continuous() {
	added := metav1.NewTime(time.Unix(1700000000, 0))
	theirs := []corev1.Taint{{Key: "z", Value: "1", Effect: corev1.TaintEffectNoExecute, TimeAdded: &added}, {Key: "a", Effect: corev1.TaintEffectNoSchedule}}
	ours := taintOf("gpu")
	ours.Value, ours.TimeAdded = "pending", &added
	s.addNodes(aNode("gpu-1", "gpu", theirs...), aNode("gpu-2", "gpu", taintOf("gpu")), aNode("gpu-3", "gpu"))
	s.setDriver("gpu-3", corev1.ConditionTrue)
	uid := s.create(aRule("gpu", "gpu", func(spec *nrr.Spec) { spec.Taint = ours }))

	s.awaitStatus("gpu", "gpu-1 applied", "gpu-2 applied", "gpu-3 applied", "gpu-1 Unknown Present", "gpu-2 Unknown Present", "gpu-3 True Absent")
	s.awaitTaints("gpu-1", append(slices.Clone(theirs), ours)...)
	s.awaitTaints("gpu-2", taintOf("gpu"))
	s.awaitAnnotations("gpu-1", map[string]string{nrr.OwnerPrefix + uid: `{"rule-name":"gpu","taint":"readiness.k8s.io/gpu:NoSchedule"}`})
	s.awaitMetric(2, "rule_nodes", "rule=gpu", "state=held", "cluster=test")
	s.awaitMetric(1, "rule_nodes", "rule=gpu", "state=released")
	s.awaitMetric(2, "nodes_by_state", "rule=gpu", "state=not_ready")
	s.awaitMetric(2, "condition_failures_total", "rule=gpu", "condition=Driver")
	s.awaitMetric(2, "rules_total")
	s.awaitMetric(1, "build_info")
	s.awaitOutput("readiness", "readiness.k8s.io/gpu=pending:NoSchedule", "2 nodes, 16 GPUs", "gpu-1", "gpu-2")
	s.awaitOutput("readiness gpu-1", "Rule gpu: waiting for ", "Driver", "missing")
	s.awaitOutput("nodes --domain gpu", "Ready,Held", "3 nodes; held back by readiness rules: 2 nodes, 16 GPUs")
	await(s.t, map[string]bool{"block": true, "gpu": true, "old": false}, func() map[string]bool {
		held := map[string]bool{}
		for line := range strings.Lines(s.query("tree").Stdout) {
			if domain := domainCell.FindStringSubmatch(line); domain != nil {
				held[domain[1]] = strings.Contains(line, "2 nodes, 16 GPUs")
			}
		}
		return held
	})
	if at := s.stack.Topology.Metrics().Sum("node_readiness_rule_last_reconciliation_timestamp_seconds", "rule=gpu"); int64(at) < s.rule("gpu").CreationTimestamp.Unix() {
		s.t.Errorf("the rule was last evaluated at %.0f, before it existed", at)
	}
	if r := s.query("readiness", "no-such-node"); r.ExitCode != 2 || !strings.Contains(r.Stderr, "no-such-node") {
		s.t.Errorf("an unknown node gave %+v", r)
	}

	s.setDriver("gpu-1", corev1.ConditionTrue)
	s.awaitTaints("gpu-1", theirs...)
	s.awaitAnnotations("gpu-1", nil)
	s.setDriver("gpu-3", corev1.ConditionFalse)
	harness.Must(s.t, s.Client.CoreV1().Nodes().Delete(s.t.Context(), "gpu-2", metav1.DeleteOptions{}))
	s.awaitStatus("gpu", "gpu-1 applied", "gpu-3 applied", "gpu-1 True Absent", "gpu-3 False Present")
	s.awaitMetric(2, "taint_operations_total", "rule=gpu", "operation=add")
	s.awaitMetric(1, "taint_operations_total", "rule=gpu", "operation=remove")
	s.awaitMetric(1, "reconciliation_latency_seconds", "rule=gpu", "operation=remove_taint")
	s.awaitMetric(4, "evaluation_duration_seconds", "rule=gpu")

	s.deleteRule("gpu")
	if node := s.node("gpu-3"); len(node.Spec.Taints) > 0 {
		s.t.Errorf("the rule went before its taint: %v", node.Spec.Taints)
	}
	s.awaitMetric(0, "taint_operations_total", "rule=gpu")
	addedAndRemoved := []string{event("TaintAdded", "AddTaint", "gpu", "added", "gpu"), event("TaintRemoved", "RemoveTaint", "gpu", "removed", "gpu")}
	await(s.t, [][]string{addedAndRemoved, {event("TaintAdopted", "AdoptTaint", "gpu", "is now managed", "gpu")}, addedAndRemoved},
		func() [][]string { return [][]string{s.events("gpu-1"), s.events("gpu-2"), s.events("gpu-3")} })
}

func (s scenario) bootstrap() {
	uid := s.create(aRule("boot", "boot", bootstrapOnly))
	s.addNodes(aNode("boot-1", "boot"))
	s.awaitTaints("boot-1", taintOf("boot"))
	s.awaitMetric(1, "nodes_by_state", "rule=boot", "state=bootstrapping")

	s.setDriver("boot-1", corev1.ConditionTrue)
	s.awaitAnnotations("boot-1", map[string]string{"readiness.k8s.io/bootstrap-completed-" + uid: `{"rule-name":"boot"}`})
	s.setDriver("boot-1", corev1.ConditionFalse)
	s.awaitStatus("boot", "boot-1 applied", "boot-1 False Absent")
	await(s.t, []string{"patch nodes/boot-1 200", "patch nodes/boot-1 200"}, func() []string { return s.writesTo("boot-1") })
	s.awaitMetric(1, "bootstrap_completed_total", "rule=boot")
	s.awaitMetric(1, "bootstrap_duration_seconds", "rule=boot")

	s.deleteRule("boot")
	s.awaitAnnotations("boot-1", nil)
}

func (s scenario) dryRun() {
	s.addNodes(aNode("dry-1", "dry"), aNode("dry-2", "dry", taintOf("dry")))
	s.setDriver("dry-2", corev1.ConditionTrue)
	dry := aRule("dry", "dry", func(spec *nrr.Spec) { spec.DryRun = true })
	s.create(dry)
	await(s.t, &nrr.DryRun{
		AffectedNodes: 2, TaintsToAdd: 1, TaintsToRemove: 1, RiskyOperations: 1,
		Summary: "would add 1 taints, would remove 1 taints, 1 nodes have missing conditions",
	}, func() *nrr.DryRun { return s.rule("dry").Status.DryRunResults })
	s.deleteRule("dry")
	if writes := append(s.writesTo("dry-1"), s.writesTo("dry-2")...); len(writes) > 0 {
		s.t.Errorf("a dry run wrote %v", writes)
	}

	s.create(dry)
	s.awaitStatus("dry")
	s.patchRule("dry", `{"spec":{"dryRun":false}}`)
	s.awaitStatus("dry", "dry-1 applied", "dry-2 applied", "dry-1 Unknown Present", "dry-2 True Absent")
	if results := s.rule("dry").Status.DryRunResults; results != nil {
		s.t.Errorf("dryRunResults is still %+v", results)
	}
}

func (s scenario) badRules() {
	s.addNodes(aNode("torn-1", "torn"))
	s.setDriver("torn-1", corev1.ConditionTrue)
	s.create(aRule("typo", "torn", func(spec *nrr.Spec) {
		spec.NodeSelector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "pool", Operator: "Like"}}
	}))
	s.create(aRule("wants-true", "torn"))
	s.create(aRule("wants-false", "torn", func(spec *nrr.Spec) { spec.Conditions[0].RequiredStatus = "False" }))
	s.awaitTaints("torn-1", taintOf("torn"))
	s.setDriver("torn-1", corev1.ConditionFalse)
	s.awaitStatus("wants-true", "torn-1 applied", "torn-1 False Present")
	s.awaitOutput("status", "InvalidSelector", `"Like"`, "ConflictingRules")
	s.awaitQuiet()

	await(s.t, []string{event("TaintAdded", "AddTaint", "torn", "added", "wants-false")}, func() []string { return s.events("torn-1") })
	reasons := map[string]string{"typo": "InvalidSelector", "wants-true": "ConflictingRules", "wants-false": "ConflictingRules"}
	for rule, reason := range reasons {
		await(s.t, []string{"Warning " + reason}, func() (kinds []string) {
			for _, e := range s.events(rule) {
				kinds = append(kinds, strings.Join(strings.Fields(e)[:2], " "))
			}
			return kinds
		})
	}
	for rule := range reasons {
		s.deleteRule(rule)
	}
	s.awaitTaints("torn-1")
}

func (s scenario) refusedWrites() {
	grant := func(nodeVerbs ...string) {
		_, err := s.Grant(s.t.Context(), harness.WriterUser, writerRules(nodeVerbs...)...)
		harness.Must(s.t, err)
	}
	s.addNodes(aNode("denied-1", "denied"))
	s.setDriver("denied-1", corev1.ConditionTrue)
	s.create(aRule("denied", "denied"))
	s.awaitStatus("denied", "denied-1 applied", "denied-1 True Absent")
	earlier := s.rule("denied").Status.NodeEvaluations

	grant("get")
	s.setDriver("denied-1", corev1.ConditionFalse)
	s.addNodes(aNode("denied-2", "denied"))
	s.awaitStatus("denied", "denied-1 failed EvaluationError", "denied-2 failed EvaluationError", "denied-1 True Absent")
	status := s.rule("denied").Status
	if !cmp.Equal(earlier, status.NodeEvaluations) || !strings.Contains(status.FailedNodes[0].Message, "forbidden") {
		s.t.Errorf("the status is %+v, after %+v", status, earlier)
	}
	s.awaitOutput("readiness denied-2", "forbidden")
	for _, reason := range []string{"AddTaintError", "EvaluationError"} {
		if n := s.stack.Topology.Metrics().Sum("node_readiness_failures_total", "rule=denied", "reason="+reason); n < 2 {
			s.t.Errorf("%v failures with reason %s", n, reason)
		}
	}

	grant("get", "patch")
	s.awaitStatus("denied", "denied-1 applied", "denied-2 applied", "denied-1 False Present", "denied-2 Unknown Present")
	for _, w := range s.writesTo("denied") {
		if strings.HasSuffix(w, "422") {
			s.t.Errorf("the API server refused a status: %s", w)
		}
	}
}

// races changes nodes after a write was derived and before it is made.
func (s scenario) races() {
	unregistered := corev1.Taint{Key: "karpenter.sh/unregistered", Effect: corev1.TaintEffectNoExecute}
	uid := s.create(aRule("race", "race", bootstrapOnly))
	s.addNodes(aNode("race-1", "race", unregistered))
	s.awaitTaints("race-1", unregistered, taintOf("race"))
	s.awaitQuiet()
	// The Event follows the API server's reply, so that reply will not be caught in the stall.
	await(s.t, 1, func() int { return len(s.events("race-1")) })

	s.stack.WriterAPI.Stall()
	defer s.stack.WriterAPI.Restore()
	s.setDriver("race-1", corev1.ConditionTrue)
	s.addNodes(aNode("race-2", "race"))
	s.awaitOutput("diff", "race-1", "race-2")
	s.patchNode("race-1", `{"spec":{"taints":[{"key":"readiness.k8s.io/race","effect":"NoSchedule"}]}}`)
	s.setDriver("race-2", corev1.ConditionTrue)
	s.stack.WriterAPI.Restore()

	for _, node := range []string{"race-1", "race-2"} {
		s.awaitAnnotations(node, map[string]string{nrr.CompletedPrefix + uid: `{"rule-name":"race"}`})
		s.awaitTaints(node)
		awaitText(s.t, func() string { return fmt.Sprint(s.writesTo(node)) }, node+" 409")
	}
}

func (s scenario) heartbeatLimit() {
	s.addNodes(aNode("pulse-1", "pulse"))
	s.create(aRule("pulse", "pulse", func(spec *nrr.Spec) { spec.Conditions[0].Type = "Pulse" }))
	s.awaitTaints("pulse-1", taintOf("pulse"))
	// Beat until the node is released, however slow the machine is.
	await(s.t, nil, func() []corev1.Taint {
		harness.Must(s.t, s.SetCondition(s.t.Context(), "pulse-1", "Pulse", corev1.ConditionTrue))
		time.Sleep(200 * time.Millisecond)
		return s.node("pulse-1").Spec.Taints
	})
	s.awaitTaints("pulse-1", taintOf("pulse"))
	s.awaitStatus("pulse", "pulse-1 applied", "pulse-1 Unknown Present")
	s.awaitOutput("readiness pulse-1", "silent")
}

func poolOf(pool string, size int) (nodes []*corev1.Node) {
	for i := range size {
		nodes = append(nodes, aNode(fmt.Sprintf("%s-%02d", pool, i), pool))
	}
	return nodes
}

func (s scenario) brake() {
	nodes := poolOf("drain", 21)
	s.addNodes(nodes...)
	s.awaitOutput("nodes", "drain-00", "drain-20")
	await(s.t, len(nodes), func() int { return strings.Count(s.query("nodes").Stdout, "drain-") })
	evict := corev1.Taint{Key: "readiness.k8s.io/drain", Effect: corev1.TaintEffectNoExecute}
	s.create(aRule("evict", "drain", func(spec *nrr.Spec) { spec.Taint = evict }))
	s.awaitOutput("status", "BrakeEngaged")

	s.create(aRule("cordon", "drain"))
	for _, node := range nodes {
		s.awaitTaints(node.Name, taintOf("drain"))
	}
	harness.Must(s.t, s.query("cluster", "approve", s.stack.Cluster).Err())
	for _, node := range nodes {
		s.awaitTaints(node.Name, taintOf("drain"), evict)
	}
}

// largeStatus has entries so long that all of them would not fit in etcd.
func (s scenario) largeStatus() {
	nodes := poolOf("large", 130)
	s.addNodes(nodes...)
	last := nodes[len(nodes)-1].Name
	s.setDriver(last, corev1.ConditionFalse)
	s.create(aRule("large", "large", func(spec *nrr.Spec) {
		spec.Conditions[0].DefaultStatus = "True"
		for i := range 31 {
			spec.Conditions = append(spec.Conditions, nrr.Condition{Type: fmt.Sprintf("%0316d", i), RequiredStatus: nrr.Unknown})
		}
	}))
	s.awaitTaints(last, taintOf("large"))
	s.awaitQuiet()
	await(s.t, len(nodes), func() int { return len(s.rule("large").Status.AppliedNodes) })
	entries := s.rule("large").Status.NodeEvaluations
	held := slices.ContainsFunc(entries, func(e nrr.Evaluation) bool { return e.NodeName == last && e.TaintStatus == nrr.Present })
	if len(entries) < len(nodes)/2 || len(entries) == len(nodes) || !held {
		s.t.Errorf("%d of %d nodes have entries; the held one has: %t", len(entries), len(nodes), held)
	}
	s.awaitQuiet()

	var reply pb.GetReadinessResponse
	harness.Must(s.t, protojson.Unmarshal([]byte(s.query("readiness", "--all", "-o", "json").Stdout), &reply))
	reported := slices.DeleteFunc(reply.Nodes, func(n *pb.NodeReadiness) bool { return !strings.HasPrefix(n.Name, "large-") })
	if len(reported) != len(nodes) {
		s.t.Errorf("isoline readiness reports %d of %d nodes", len(reported), len(nodes))
	}
}
