package readiness

import (
	"slices"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func rulesAre(state pb.FreshnessState) *pb.Delta {
	return fact.Put(fact.Freshness(pb.Kind_KIND_NODE_READINESS_RULE, state, ""))
}

func TestTaintsStayWhileRulesAreNotServed(t *testing.T) {
	c := newCluster(t, aRule("r"), aNode("a"))
	c.settle()
	c.apply(fact.Remove(ruleKey("r")), rulesAre(pb.FreshnessState_FRESHNESS_STATE_ABSENT))
	equal(t, "writes", c.settle(), nil)
	equal(t, "the cause is named", strings.Contains(strings.Join(c.problems(), "\n"), "RulesNotServed"), true)

	c.apply(rulesAre(pb.FreshnessState_FRESHNESS_STATE_FRESH))
	c.settle()
	equal(t, "taints once the rule is known to be gone", c.taints("a"), nil)
	equal(t, "problems", c.problems(), nil)
}

func TestOnlyATaintWhoseRuleIsGoneCountsTowardTheBrake(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*cluster)
		want   []string
	}{
		"the rule stays":           {func(*cluster) {}, nil},
		"the rule is deleted":      {func(c *cluster) { c.edit(ruleKey("r"), deleted) }, []string{"sick"}},
		"the rule is gone at once": {func(c *cluster) { c.apply(fact.Remove(ruleKey("r"))) }, []string{"healed", "sick"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, aRule("r"), aNode("sick"), aNode("healed"))
			c.settle()
			c.edit(nodeKey("healed"), is("Driver", "True"))
			test.change(c)
			var atRisk []string
			for node := range c.outputs.Snapshot().Risks() {
				atRisk = append(atRisk, node.Key.Name)
			}
			slices.Sort(atRisk)
			equal(t, "at risk", atRisk, test.want)
			c.settle()
			equal(t, "taints", c.taints("healed"), nil)
		})
	}
}

// In a large cluster the rules are listed long before the nodes.
func TestAStatusBuiltDuringAListIsNotWritten(t *testing.T) {
	fresh := func(kind pb.Kind) *pb.Fact { return fact.Freshness(kind, pb.FreshnessState_FRESHNESS_STATE_FRESH, "") }
	listed := afterTheController(t).state
	c := newCluster(t, fresh(pb.Kind_KIND_SETTINGS), fresh(pb.Kind_KIND_NODE_READINESS_RULE), listed.Get(ruleKey("r")))
	c.endBatches()
	c.put(listed.Get(nodeKey("a")), listed.Get(nodeKey("b")), fresh(pb.Kind_KIND_NODE))
	c.settle()
	equal(t, "writes", c.writes, nil)
}
