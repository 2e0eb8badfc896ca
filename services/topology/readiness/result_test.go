package readiness

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
)

const (
	ownerKey     = nrr.OwnerPrefix + "r-uid"
	completedKey = nrr.CompletedPrefix + "r-uid"
)

func TestConditions(t *testing.T) {
	two := requiring(needs("Driver", "True", nrr.Unknown), needs("Fault", "False", nrr.Unknown))
	silent := condition(&pb.NodeCondition{Type: "Driver", Status: "True", Silent: true})
	twice := func(f *pb.Fact) {
		f.GetNode().Conditions = []*pb.NodeCondition{{Type: "Driver", Status: "False"}, {Type: "Driver", Status: "True"}}
	}
	for name, test := range map[string]struct {
		rule, node     []option
		required       bool
		reportedStatus string
	}{
		"met":                             {nil, []option{is("Driver", "True")}, false, "True"},
		"missing":                         {nil, nil, true, "Unknown"},
		"the type's case matters":         {nil, []option{is("driver", "True")}, true, "Unknown"},
		"the first of a type counts":      {nil, []option{twice}, true, "False"},
		"a status outside the schema":     {nil, []option{is("Driver", "yes")}, true, "Unknown"},
		"silent":                          {nil, []option{silent}, true, "Unknown"},
		"missing meets Unknown":           {[]option{requiring(needs("Driver", nrr.Unknown, nrr.Unknown))}, nil, false, "Unknown"},
		"missing takes the default":       {[]option{requiring(needs("Driver", "True", "True"))}, nil, false, "Unknown"},
		"Unknown does not take a default": {[]option{requiring(needs("Driver", "True", "True"))}, []option{is("Driver", nrr.Unknown)}, true, "Unknown"},
		"silent does not take a default":  {[]option{requiring(needs("Driver", "True", "True"))}, []option{silent}, true, "Unknown"},
		"allOf with one of two":           {[]option{two}, []option{is("Fault", "False")}, true, "Unknown False"},
		"anyOf with one of two":           {[]option{two, anyOf}, []option{is("Fault", "False")}, false, "Unknown False"},
		"anyOf with none":                 {[]option{two, anyOf}, []option{is("Fault", "True")}, true, "Unknown True"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, aRule("r", test.rule...), aNode("a", test.node...))
			c.settle()
			equal(t, "held", len(c.taints("a")) == 1, test.required)
			equal(t, "entries", c.status("r").NodeEvaluations,
				[]*pb.ReadinessEvaluation{entryOf("a", epoch.Add(time.Hour+time.Second), test.required, strings.Fields(test.reportedStatus)...)})
		})
	}
}

func TestOneNode(t *testing.T) {
	ready, taint := is("Driver", "True"), tainted(gpuTaint)
	done, doneLongAgo := annotated(completedKey, "x"), annotated(nrr.CompletedPrefix+"r", "")
	otherValue := func(f *pb.Fact) { f.GetNode().Taints[0].Value = "theirs" }
	for name, test := range map[string]struct {
		bootstrap   bool
		node        []option
		write       string
		event       string
		annotations []string
	}{
		"add":                    {false, nil, "add " + gpuTaint, "added", []string{ownerKey}},
		"adopt":                  {false, []option{taint, otherValue}, "adopt " + gpuTaint, "is now managed", []string{ownerKey}},
		"remove":                 {false, []option{taint, ready}, "remove " + gpuTaint, "removed", nil},
		"nothing to do":          {false, []option{ready}, "", "", nil},
		"another effect":         {false, []option{ready, tainted(gpuKey + ":NoExecute")}, "", "", nil},
		"another pool":           {false, []option{taint, inPool("cpu")}, "", "", nil},
		"continuous is not done": {false, []option{done}, "add " + gpuTaint, "added", []string{ownerKey, completedKey}},
		"bootstrap begins":       {true, nil, "add " + gpuTaint, "added", []string{ownerKey}},
		"bootstrap ends":         {true, []option{taint, ready}, "remove " + gpuTaint + ", complete bootstrap", "removed", []string{completedKey}},
		"ready from the start":   {true, []option{ready}, "complete bootstrap", "", []string{completedKey}},
		"completed, then broken": {true, []option{done}, "", "", []string{completedKey}},
		"completed, still held":  {true, []option{done, taint}, "", "", []string{completedKey}},
		"completed, leftover":    {true, []option{done, taint, ready}, "remove " + gpuTaint, "removed", []string{completedKey}},
		"older key":              {true, []option{doneLongAgo}, "", "", []string{nrr.CompletedPrefix + "r"}},
		"older key, satisfied":   {true, []option{doneLongAgo, ready}, "complete bootstrap", "", []string{nrr.CompletedPrefix + "r", completedKey}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, aRule("r", spec(func(s *pb.ReadinessRuleSpec) { s.BootstrapOnly = test.bootstrap })), aNode("a", test.node...))
			var writes, events []string
			if test.write != "" {
				writes = []string{"node/a: " + test.write + " (rule r)"}
			}
			if test.event != "" {
				events = []string{"node/a: Taint '" + gpuTaint + "' " + test.event + " by rule 'r'"}
			}
			equal(t, "writes", c.settle(), writes)
			equal(t, "first write", c.writes[0], "nodereadinessrule/r: add the finalizer")
			equal(t, "events", c.events, events)
			equal(t, "annotations", c.annotations("a"), test.annotations)
		})
	}
}

// afterTheController is a cluster as node-readiness-controller leaves it.
func afterTheController(t *testing.T) *cluster {
	then := epoch.Add(time.Minute)
	return newCluster(t, aNode("a", tainted(gpuTaint)), aNode("b", is("Driver", "True")), aRule("r", withStatus(&pb.ReadinessRuleStatus{
		AppliedNodes:    []string{"a", "b"},
		NodeEvaluations: []*pb.ReadinessEvaluation{entryOf("a", then, true, nrr.Unknown), entryOf("b", then, false, "True")},
	})))
}

func TestTakeoverWritesNothing(t *testing.T) {
	c := afterTheController(t)
	equal(t, "steps", len(c.steps()), 0)
	equal(t, "wake", c.wake, time.Time{})

	kept := c.status("r").NodeEvaluations[0]
	c.edit(nodeKey("b"), is("Driver", "False"))
	c.settle()
	equal(t, "entries", c.status("r").NodeEvaluations, []*pb.ReadinessEvaluation{kept, entryOf("b", c.now, true, "False")})
}

func TestNodeThatStopsMatchingIsReleased(t *testing.T) {
	ours := newCluster(t, aRule("r"), aNode("a"))
	ours.settle()
	for name, c := range map[string]*cluster{"tainted by Isoline": ours, "tainted before the takeover": afterTheController(t)} {
		t.Run(name, func(t *testing.T) {
			// However long the removal fails, the record of ownership must last.
			c.refuse = func(s plan.Step) bool { return s.Target() == nodeKey("a") }
			c.edit(nodeKey("a"), inPool("cpu"))
			c.settle()
			c.refuse = nil
			equal(t, "writes", c.settle(), []string{"node/a: remove " + gpuTaint + " (rule r)"})
			equal(t, "annotations", c.annotations("a"), nil)
			_, listed := find(c.status("r").NodeEvaluations, "a", (*pb.ReadinessEvaluation).GetNode)
			equal(t, "listed", listed, false)
		})
	}
}

func TestEntryOfAnEarlierNodeGivesNoOwnership(t *testing.T) {
	c := afterTheController(t)
	c.put(aNode("a", created(c.now), inPool("not labelled yet"), tainted(gpuTaint)))
	equal(t, "writes", c.settle(), nil)
}

func TestDeletion(t *testing.T) {
	t.Run("cleans up before the finalizer goes", func(t *testing.T) {
		old := nrr.CompletedPrefix + "r"
		c := newCluster(t, aRule("r", bootstrapOnly), aNode("a"), aNode("b", is("Driver", "True"), annotated(old, "")),
			aNode("theirs", inPool("cpu"), tainted(gpuTaint)))
		c.settle()
		c.refuse = func(s plan.Step) bool { return s.Target() == nodeKey("a") }
		c.edit(ruleKey("r"), deleted)
		c.settle()
		equal(t, "the rule waits", c.state.Get(ruleKey("r")) != nil, true)
		c.refuse = nil
		c.settle()
		equal(t, "rule", c.state.Get(ruleKey("r")), nil)
		equal(t, "taints", [][]string{c.taints("a"), c.taints("theirs")}, [][]string{nil, {gpuTaint}})
		equal(t, "annotations", [][]string{c.annotations("a"), c.annotations("b")}, [][]string{nil, {old}})
	})
	t.Run("of a rule that only ran dry touches no node", func(t *testing.T) {
		c := newCluster(t, aRule("r", dry(true)), aNode("a", tainted(gpuTaint)))
		c.settle()
		c.edit(ruleKey("r"), deleted)
		equal(t, "writes", c.settle(), nil)
		equal(t, "rule", c.state.Get(ruleKey("r")), nil)
	})
	t.Run("of a rule that went dry removes what it held", func(t *testing.T) {
		c := afterTheController(t)
		c.edit(ruleKey("r"), dry(true))
		c.edit(nodeKey("b"), tainted(gpuTaint))
		c.edit(nodeKey("a"), inPool("cpu"))
		equal(t, "writes in the dry run", c.settle(), nil)
		c.edit(ruleKey("r"), deleted)
		equal(t, "writes", c.settle(), []string{"node/a: clean up " + gpuTaint + " (rule r)"})
	})
	t.Run("past the finalizer still releases its nodes", func(t *testing.T) {
		c := newCluster(t, aRule("r"), aNode("a"))
		c.settle()
		c.apply(fact.Remove(ruleKey("r")))
		c.settle()
		equal(t, "left on the node", append(c.taints("a"), c.annotations("a")...), nil)
	})
	t.Run("leaves the taint to another rule", func(t *testing.T) {
		c := newCluster(t, aRule("r"), aNode("a"))
		c.settle()
		c.put(aRule("s"))
		c.edit(ruleKey("r"), deleted)
		c.settle()
		equal(t, "events", c.events, []string{"node/a: Taint '" + gpuTaint + "' added by rule 'r'"})
		equal(t, "annotations", c.annotations("a"), []string{nrr.OwnerPrefix + "s-uid"})
	})
}

func TestConflictingRulesHoldTheTaintAndGoQuiet(t *testing.T) {
	c := newCluster(t, aRule("r"), aRule("s", requiring(needs("Driver", "False", nrr.Unknown))), aNode("a", is("Driver", "True")))
	c.settle()
	c.edit(nodeKey("a"), is("Driver", "False"))
	c.settle()
	equal(t, "taints", c.taints("a"), []string{gpuTaint})
	equal(t, "events", c.events, []string{"node/a: Taint '" + gpuTaint + "' added by rule 's'"})
	equal(t, "problems", c.problems(), []string{"r ConflictingRules", "s ConflictingRules"})
	c.apply(fact.Remove(ruleKey("s")))
	equal(t, "problems", c.problems(), nil)
}

func TestBadInputStopsNothingElse(t *testing.T) {
	unreadable := aRule("unreadable")
	unreadable.Body, unreadable.Malformed = nil, "cannot parse the time"
	c := newCluster(t, aRule("r"), unreadable,
		aRule("foreign", withTaint("node.kubernetes.io/unschedulable:NoSchedule")),
		aRule("selector", spec(func(s *pb.ReadinessRuleSpec) {
			s.NodeSelector.MatchExpressions = []*pb.Requirement{{Key: "pool", Operator: "Like"}}
		})),
		aRule("value", withTaint("readiness.k8s.io/v:NoSchedule"), spec(func(s *pb.ReadinessRuleSpec) { s.Taint.Value = "not ready" })),
		// A kubelet may annotate its node, but must not get a taint off it that way.
		aNode("a", tainted("dedicated:NoSchedule"), annotated(nrr.OwnerPrefix+"x", `{"rule-name":"x","taint":"dedicated:NoSchedule"}`)))
	c.refuse = func(s plan.Step) bool { return s.Intent.GetReadiness().GetNode().GetAddTaint().GetValue() != "" }
	c.settle()
	equal(t, "taints", c.taints("a"), []string{"dedicated:NoSchedule", gpuTaint})
	equal(t, "problems", c.problems(), []string{
		"a InvalidAnnotation", "foreign InvalidRule", "selector InvalidSelector", "unreadable InvalidRule", "value InvalidTaint",
	})
	equal(t, "warnings", len(c.steps()), len(c.problems())+1)
	equal(t, "failures", []int{len(c.status("r").FailedNodes), len(c.status("value").FailedNodes)}, []int{0, 1})
}

func TestOnlyAddingNoExecuteIsARisk(t *testing.T) {
	const drain = gpuKey + ":NoExecute"
	c := newCluster(t, aNode("a", is("Booted", "True")), aNode("b", is("Driver", "True"), is("Booted", "True"), tainted(drain)),
		aRule("drain", finalized, withTaint(drain)), aRule("r", finalized),
		aRule("boot", finalized, withTaint(drain), bootstrapOnly, requiring(needs("Booted", "True", nrr.Unknown))))
	risks := map[string]int{}
	for _, s := range c.sendable() {
		risks[s.Target().Name+": "+s.Intent.Part] = len(s.Risks)
	}
	equal(t, "risks", risks, map[string]int{"a: add " + drain: 1, "a: add " + gpuTaint: 0, "a: update " + drain: 0, "b: update " + drain: 0})
}

func TestReport(t *testing.T) {
	at := func(minutes int) *timestamppb.Timestamp {
		return timestamppb.New(epoch.Add(time.Duration(minutes) * time.Minute))
	}
	driver := &pb.NodeCondition{Type: "Driver", Status: "False", TransitionTime: at(5)}
	problem := &pb.NodeCondition{Type: "Fault", Status: "True", TransitionTime: at(9)}
	conditions := []*pb.ReadinessCondition{needs("Driver", "True", nrr.Unknown), needs("Fault", "False", "False")}
	gpus := func(f *pb.Fact) { f.GetNode().Allocatable = map[string]int64{"nvidia.com/gpu": 8} }
	c := newCluster(t, aRule("r", requiring(conditions...)),
		aNode("held", gpus), aNode("ready", gpus, is("Driver", "True")), aNode("refused", gpus, condition(driver), condition(problem)))
	c.refuse = func(s plan.Step) bool { return s.Target() == nodeKey("refused") }
	c.settle()

	report := NewReport(c.state)
	equal(t, "rules", report.Rules(), []*pb.ReadinessRuleSummary{{
		Cluster: "test", Name: "r", Spec: report.rules.all[0].spec, MatchingNodes: 3, WaitingNodes: 2, HeldNodes: 1, HeldGpus: 8, FailingNodes: 1,
	}})
	_, settled := report.Node(c.state.Get(nodeKey("ready")))
	equal(t, "ready is settled", settled, true)
	required, settled := report.Node(c.state.Get(nodeKey("held")))
	equal(t, "held is settled", settled, false)
	equal(t, "a missing condition dates from the node", required.Rules[0].Since, at(0))
	refused, _ := report.Node(c.state.Get(nodeKey("refused")))
	const write = "add " + gpuTaint + " (rule r)"
	equal(t, "verdicts", refused.Rules, []*pb.ReadinessVerdict{{
		Rule: "r", State: pb.ReadinessState_READINESS_STATE_WAITING, Taint: parseTaint(gpuTaint), Since: at(5), PendingWrite: write,
		Conditions: []*pb.ReadinessConditionResult{{Condition: conditions[0], Current: driver}, {Condition: conditions[1], Current: problem}},
		Failure:    &pb.ReadinessFailure{Node: "refused", Time: at(60), Reason: "EvaluationError", Message: write + ": denied"},
	}})
}

func TestNodeWithoutTimesWaitsSinceNoKnownTime(t *testing.T) {
	node := aNode("a")
	node.CreateTime = nil
	report, _ := NewReport(newCluster(t, aRule("r"), node).state).Node(node)
	equal(t, "state", report.Rules[0].State, pb.ReadinessState_READINESS_STATE_WAITING)
	equal(t, "since", report.Rules[0].Since, nil)
}
