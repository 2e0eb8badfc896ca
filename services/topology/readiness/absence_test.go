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
	c.reconcileTaint()
	c.apply(fact.Remove(ruleKey("r")), rulesAre(pb.FreshnessState_FRESHNESS_STATE_ABSENT))
	equal(t, "writes", c.reconcileTaint(), nil)
	equal(t, "the cause is named", strings.Contains(strings.Join(c.problems(), "\n"), "RulesNotServed"), true)

	c.apply(rulesAre(pb.FreshnessState_FRESHNESS_STATE_FRESH))
	c.reconcileTaint()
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
			c.reconcileTaint()
			c.edit(nodeKey("healed"), is("Driver", "True"))
			test.change(c)
			var atRisk []string
			for node := range c.outputs.Snapshot().Risks() {
				atRisk = append(atRisk, node.Key.Name)
			}
			slices.Sort(atRisk)
			equal(t, "at risk", atRisk, test.want)
			c.reconcileTaint()
			equal(t, "taints", c.taints("healed"), nil)
		})
	}
}
