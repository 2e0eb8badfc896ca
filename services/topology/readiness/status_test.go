package readiness

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
)

func TestFailedWriteIsRecordedWithoutAnEmptyEvaluation(t *testing.T) {
	c := afterTheController(t)
	earlier := c.status("r").NodeEvaluations
	c.refuse = func(s plan.Step) bool { return s.Target().Kind == pb.Kind_KIND_NODE }
	c.edit(nodeKey("b"), is("Driver", "False"))
	c.put(aNode("new"))
	c.settle()
	status := c.status("r")
	equal(t, "evaluations", status.NodeEvaluations, earlier)
	equal(t, "applied", status.AppliedNodes, []string{"a"})
	equal(t, "failed", []string{status.FailedNodes[0].Node, status.FailedNodes[1].Node}, []string{"b", "new"})

	c.refuse = nil
	c.settle()
	equal(t, "status", c.status("r"), &pb.ReadinessRuleStatus{
		ObservedGeneration: 1, AppliedNodes: []string{"a", "b", "new"},
		NodeEvaluations: []*pb.ReadinessEvaluation{earlier[0], entryOf("b", c.now, true, "False"), entryOf("new", c.now, true, nrr.Unknown)},
	})
}

func TestEntryTimeNeverGoesBack(t *testing.T) {
	c := afterTheController(t)
	c.now = epoch
	c.edit(nodeKey("b"), is("Driver", "False"))
	c.settle()
	equal(t, "entry", c.status("r").NodeEvaluations[1], entryOf("b", epoch.Add(time.Minute), true, "False"))
}

func TestDeletedNodeLeavesTheStatus(t *testing.T) {
	c := afterTheController(t)
	c.apply(fact.Remove(nodeKey("a")), fact.Remove(nodeKey("b")))
	c.settle()
	equal(t, "status", c.status("r"), &pb.ReadinessRuleStatus{ObservedGeneration: 1})
}

func TestDryRun(t *testing.T) {
	c := newCluster(t, aRule("r", bootstrapOnly, dry(true)),
		aNode("add", is("Driver", "False")), aNode("missing"), aNode("remove", is("Driver", "True"), tainted(gpuTaint)),
		aNode("completed", is("Driver", "False"), annotated(completedKey, "")), aNode("other", inPool("cpu")))
	equal(t, "writes", c.settle(), nil)
	equal(t, "status", c.status("r"), &pb.ReadinessRuleStatus{ObservedGeneration: 3, DryRunResults: &pb.ReadinessDryRun{
		AffectedNodes: 4, TaintsToAdd: 2, TaintsToRemove: 1, RiskyOperations: 1,
		Summary: "would add 2 taints, would remove 1 taints, 1 nodes have missing conditions",
	}})

	c.edit(ruleKey("r"), dry(false))
	equal(t, "writes once enforced", len(c.settle()), 3)
	equal(t, "results", c.status("r").DryRunResults, nil)

	entries := c.status("r").NodeEvaluations
	c.edit(ruleKey("r"), dry(true))
	c.edit(nodeKey("missing"), is("Driver", "False"))
	equal(t, "writes", c.settle(), nil)
	equal(t, "entries", c.status("r").NodeEvaluations, entries)
	equal(t, "results", c.status("r").DryRunResults, &pb.ReadinessDryRun{AffectedNodes: 4, Summary: "No changes needed"})
}

func TestStatusIsBatchedAndTaintsAreNot(t *testing.T) {
	c := afterTheController(t)
	const flips, gap = 100, 100 * time.Millisecond
	for i := range flips {
		c.now = c.now.Add(gap)
		c.apply()
		c.edit(nodeKey("b"), is("Driver", []string{"False", "True"}[i%2]), is("Other", fmt.Sprint(i)))
		c.send(c.sendable()[0])
		equal(t, "held", len(c.taints("b")), 1-i%2)
		for _, s := range c.sendable() {
			equal(t, "background", s.Background, true)
			c.send(s)
		}
	}
	if n := len(c.writes) - flips; n < 2 || n > int(flips*gap/time.Second) {
		t.Errorf("%d status writes in %s", n, flips*gap)
	}
}

func TestStatusMakesWayForARushOfTaintsOnce(t *testing.T) {
	facts := crowd(40)
	c := newCluster(t, facts...)
	c.settle()
	for _, f := range facts {
		if f.GetNode() != nil {
			c.edit(fact.KeyOf(f), is("Driver", "False"))
		}
	}
	c.send(c.sendable()[0]) // which gives the status something to say
	for _, want := range []bool{false, true} {
		c.now = c.wake
		c.apply()
		equal(t, "status may be sent", slices.ContainsFunc(c.sendable(), func(s plan.Step) bool { return s.Background }), want)
	}
}

// crowd returns a rule whose status is complete and right, and its nodes. The last
// ten are tainted.
func crowd(nodes int) []*pb.Fact {
	status := &pb.ReadinessRuleStatus{}
	var facts []*pb.Fact
	for i := range nodes {
		name, required := fmt.Sprintf("ip-10-0-%05d.eu-central-1.compute.internal", i), i >= nodes-10
		node := aNode(name, is("Driver", "True"))
		if required {
			node = aNode(name, is("Driver", "False"), tainted(gpuTaint))
		}
		facts = append(facts, node)
		status.AppliedNodes = append(status.AppliedNodes, name)
		status.NodeEvaluations = append(status.NodeEvaluations, entryOf(name, epoch, required, node.GetNode().Conditions[0].Status))
	}
	return append(facts, aRule("r", withStatus(status)))
}

func TestLongStatusIsCutOnlyWhenItMustBeWritten(t *testing.T) {
	c := newCluster(t, crowd(maxListItems)...)
	equal(t, "steps at the takeover", len(c.steps()), 0)

	c.refuse = func(s plan.Step) bool { return s.Target() == nodeKey("zz-refused") }
	var more []*pb.Fact
	for i := range 1000 {
		more = append(more, aNode(fmt.Sprint("more-", i), is("Driver", "True")))
	}
	c.put(append(more, aNode("zz-held"), aNode("zz-refused"))...)
	equal(t, "writes", c.settle(), []string{"node/zz-held: add " + gpuTaint + " (rule r)"})

	status := c.status("r")
	text, err := json.Marshal(nrr.StatusOf(c.state.Get(ruleKey("r")).GetNodeReadinessRule().Spec, status))
	if err != nil || len(text) > maxStatusBytes || len(text) < maxStatusBytes*9/10 {
		t.Errorf("the status has %d bytes, and error %v", len(text), err)
	}
	equal(t, "applied", len(status.AppliedNodes), maxListItems)
	equal(t, "failed", len(status.FailedNodes), 1)
	required := slices.DeleteFunc(slices.Clone(status.NodeEvaluations), func(e *pb.ReadinessEvaluation) bool { return !e.Tainted })
	equal(t, "tainted entries", len(required), 11)
}

// flipper returns a function that flips a condition, and observes the write that follows.
func flipper(t failer, nodes int) func() {
	c := newCluster(t, crowd(nodes)...)
	node := c.state.Get(nodeKey(c.status("r").AppliedNodes[0]))
	return func() {
		node = proto.CloneOf(node)
		required := len(node.GetNode().Taints) > 0
		is("Driver", map[bool]string{true: "True", false: "False"}[required])(node)
		c.put(node)
		node = written(c.sendable()[0].Intent).GetPut()
		if c.put(node); required == (len(node.GetNode().Taints) > 0) {
			t.Fatalf("the taint did not follow")
		}
	}
}

func TestFlipCostsNoMoreInALargeCluster(t *testing.T) {
	small, large := testing.AllocsPerRun(20, flipper(t, 50)), testing.AllocsPerRun(20, flipper(t, 5000))
	if large > 1.5*small {
		t.Errorf("a flip makes %.0f allocations among 50 nodes, and %.0f among 5,000", small, large)
	}
}

func BenchmarkFlip(b *testing.B) {
	for _, nodes := range []int{50, 5000} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			flip := flipper(b, nodes)
			b.ReportAllocs()
			for b.Loop() {
				flip()
			}
		})
	}
}

func BenchmarkStatusBatch(b *testing.B) {
	b.Run("nodes=5000", func(b *testing.B) {
		c := newCluster(b, crowd(5000)...)
		c.put(aNode("new", is("Driver", "True")))
		x := c.result.(*result)
		b.ReportAllocs()
		for b.Loop() {
			if x.rules.get("r").nextStatus(x.trackers["r"].rows, c.now) == nil {
				b.Fatal("no status")
			}
		}
	})
}
