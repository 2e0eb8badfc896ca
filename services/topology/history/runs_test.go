package history

import (
	"testing"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestAWatchersUpgradeIsNoReboot(t *testing.T) {
	booted := func(id string) *pb.Fact {
		return &pb.Fact{Body: &pb.Fact_Node{Node: &pb.Node{NodeInfo: &pb.NodeInfo{BootId: id}}}}
	}
	unreported := &pb.Fact{Body: &pb.Fact_Node{Node: &pb.Node{}}}
	for name, c := range map[string]struct {
		before, after *pb.Fact
		happened      bool
	}{
		"an upgrade": {unreported, booted("a"), false},
		"a rollback": {booted("a"), unreported, false},
		"a reboot":   {booted("a"), booted("b"), true},
	} {
		if got := happenedToNode(fact.Describe(fact.Key{}, c.before, c.after)); got != c.happened {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
