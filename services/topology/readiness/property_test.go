package readiness

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/testing/protocmp"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/nrr"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

func TestMain(m *testing.M) {
	proptest.Seed(100)
	m.Run()
}

var (
	someTaints   = []string{gpuTaint, gpuKey + ":NoExecute"}
	someStatuses = []string{"True", "False", nrr.Unknown}
)

func pick[T any](t *rapid.T, items ...T) T { return rapid.SampledFrom(items).Draw(t, "pick") }

func nothing(*pb.Fact) {}

// disturb makes one random thing happen, the result's own writes included.
func disturb(t *rapid.T, c *cluster, serial int) {
	c.now = c.now.Add(pick(t, 0, 300*time.Millisecond, 2*time.Second))
	node, rule := nodeKey(pick(t, "a", "b", "c")), ruleKey(pick(t, "r", "s", "t"))
	born := func(f *pb.Fact) { f.Uid = fmt.Sprint("uid-", serial); created(c.now)(f) }
	switch what := pick(t, "node", "node", "node", "rule", "write", "write", "write", "refuse", "remove"); {
	case what == "node" && c.state.Get(node) == nil:
		c.put(aNode(node.Name, born, pick(t, nothing, tainted(gpuTaint))))
	case what == "node":
		c.edit(node, pick(t,
			is("Driver", "True"), is("Driver", "False"), is("Net", pick(t, someStatuses...)), inPool(pick(t, "gpu", "cpu")),
			tainted(pick(t, someTaints...)), untainted(pick(t, someTaints...)), annotated(nrr.CompletedPrefix+"r", ""), born))
	case what == "rule" && c.state.Get(rule) == nil:
		c.put(aRule(rule.Name, born, withTaint(pick(t, someTaints...)),
			pick(t, nothing, bootstrapOnly), pick(t, nothing, anyOf), pick(t, nothing, finalized), pick(t, nothing, nothing, dry(true)),
			pick(t, nothing, requiring(needs("Driver", pick(t, someStatuses...), nrr.Unknown), needs("Net", "True", pick(t, someStatuses...)))),
			pick(t, nothing, spec(func(s *pb.ReadinessRuleSpec) { s.NodeSelector = &pb.LabelSelector{} }))))
	case what == "rule":
		c.edit(rule, pick(t, dry(true), dry(false), deleted, withStatus(&pb.ReadinessRuleStatus{})))
	case what == "remove":
		c.apply(fact.Remove(pick(t, node, rule)))
	default:
		if steps := c.sendable(); len(steps) > 0 {
			c.refuse = func(plan.Step) bool { return what == "refuse" }
			c.send(pick(t, steps...))
			c.refuse = nil
		}
	}
}

func allFacts(state *model.State) (facts []*pb.Fact) {
	for _, kind := range fact.Kinds() {
		facts = slices.AppendSeq(facts, state.All(kind))
	}
	return facts
}

// sameOutputs compares all but the times of new entries, which are when a batch ended.
func sameOutputs(t *rapid.T, got, want *cluster) {
	got.endBatches()
	want.endBatches()
	equal(t, "steps", got.steps(), want.steps(),
		protocmp.IgnoreFields(&pb.ReadinessEvaluation{}, "time"), protocmp.IgnoreFields(&pb.Intent{}, "observed"))
	equal(t, "problems", got.problems(), want.problems())
}

func TestAnyHistoryGivesTheSameOutputsAsNone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t)
		for i := range 60 {
			disturb(t, c, i)
			if i%12 == 11 {
				sameOutputs(t, c, newCluster(t, allFacts(c.state)...))
			}
		}

		// A replica that gets the facts one by one, shuffled and some twice.
		facts := allFacts(c.state)
		replica := newCluster(t)
		for _, f := range rapid.Permutation(slices.Concat(facts, facts[:len(facts)/2])).Draw(t, "order") {
			replica.put(f)
		}
		sameOutputs(t, replica, c)
	})
}

func TestAnyHistorySettlesWhereTheRulesSay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t)
		for i := range 60 {
			disturb(t, c, i)
			if i%20 == 19 {
				c.settle()
				checkSettled(t, c)
			}
		}
	})
}

// checkSettled is a plain reading of the rules, which shares no code with the result.
func checkSettled(t *rapid.T, c *cluster) {
	for _, s := range c.steps() {
		if !s.Announces() {
			t.Fatalf("%s is left with %q, which waits for %q", s.Target(), s.Intent.Summary, s.WaitsFor)
		}
	}
	applied := map[string][]string{}
	entries := map[string][]*pb.ReadinessEvaluation{}
	for node := range c.state.All(pb.Kind_KIND_NODE) {
		name := node.Key.Name
		statuses := map[string]string{}
		for _, condition := range node.GetNode().Conditions {
			statuses[condition.Type] = condition.Status
		}
		want := map[string]bool{} // by taint; absent if no rule cares
		owners := map[string]bool{}
		for rule := range c.state.All(pb.Kind_KIND_NODE_READINESS_RULE) {
			spec := rule.GetNodeReadinessRule().Spec
			taint := spec.Taint.Key + ":" + spec.Taint.Effect
			if rule.DeleteTime != nil {
				continue
			}
			if spec.DryRun {
				owners[nrr.OwnerPrefix+rule.Uid] = true
				continue
			}
			if !labels.SelectorFromSet(spec.NodeSelector.MatchLabels).Matches(labels.Set(node.Labels)) {
				continue
			}
			evaluation, met := &pb.ReadinessEvaluation{Node: name, Tainted: slices.Contains(c.taints(name), taint)}, 0
			for _, condition := range spec.Conditions {
				status, reportedStatus := condition.DefaultStatus, nrr.Unknown
				if have, ok := statuses[condition.Type]; ok {
					status, reportedStatus = have, have
				}
				if status == condition.RequiredStatus {
					met++
				}
				evaluation.CurrentStatuses = append(evaluation.CurrentStatuses, reportedStatus)
			}
			applied[rule.Uid], entries[rule.Uid] = append(applied[rule.Uid], name), append(entries[rule.Uid], evaluation)

			done := slices.Contains(c.annotations(name), nrr.CompletedPrefix+rule.Uid)
			if met == len(spec.Conditions) || spec.AnyOf && met > 0 {
				want[taint] = want[taint] || false
				equal(t, name+" has completed "+rule.Key.Name, done, spec.BootstrapOnly)
				continue
			}
			owners[nrr.OwnerPrefix+rule.Uid] = evaluation.Tainted
			if !spec.BootstrapOnly || !done && !slices.Contains(c.annotations(name), nrr.CompletedPrefix+rule.Key.Name) {
				want[taint] = true
			}
		}
		for taint, required := range want {
			equal(t, name+" has "+taint, slices.Contains(c.taints(name), taint), required)
		}
		for key := range maps.Keys(node.Annotations) {
			if strings.HasPrefix(key, nrr.OwnerPrefix) && !owners[key] {
				t.Fatalf("%s is left with %s", name, key)
			}
		}
	}
	for rule := range c.state.All(pb.Kind_KIND_NODE_READINESS_RULE) {
		if rule.DeleteTime == nil && !rule.GetNodeReadinessRule().Spec.DryRun {
			equal(t, "the status of "+rule.Key.Name, c.status(rule.Key.Name),
				&pb.ReadinessRuleStatus{ObservedGeneration: rule.Generation, AppliedNodes: applied[rule.Uid], NodeEvaluations: entries[rule.Uid]},
				protocmp.IgnoreFields(&pb.ReadinessEvaluation{}, "time"))
		}
	}
}

func TestOverlapAgreesWithTryingEveryLabelSet(t *testing.T) {
	var sets []labels.Set
	for _, x := range []string{"", "1", "2", "3"} {
		for _, y := range []string{"", "1", "2", "3"} {
			set := labels.Set{"x": x, "y": y}
			maps.DeleteFunc(set, func(_, value string) bool { return value == "" })
			sets = append(sets, set)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		selector := func() labels.Selector {
			var terms []string
			for range pick(t, 0, 1, 2, 3) {
				terms = append(terms, fmt.Sprintf(pick(t, "%s", "!%s", "%s=1", "%s in (2)", "%s in (1,2)", "%s notin (1)", "%s notin (1,2)"), pick(t, "x", "y")))
			}
			s, err := labels.Parse(strings.Join(terms, ","))
			equal(t, "error", err, nil)
			return s
		}
		a, b := selector(), selector()
		equal(t, fmt.Sprintf("%q overlaps %q", a, b), overlap(a, b),
			slices.ContainsFunc(sets, func(set labels.Set) bool { return a.Matches(set) && b.Matches(set) }))
	})
}
