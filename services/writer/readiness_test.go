package writer

import (
	"testing"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestReadinessWritesOnlyWhatIsARules(t *testing.T) {
	node := &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: "a"}, Body: &pb.Fact_Node{Node: &pb.Node{}}}
	toNode := func(w *pb.ReadinessNodeWrite) *pb.ReadinessWrite {
		return &pb.ReadinessWrite{Write: &pb.ReadinessWrite_Node{Node: w}}
	}
	for name, w := range map[string]*pb.ReadinessWrite{
		"add another taint":         toNode(&pb.ReadinessNodeWrite{Taint: &pb.ReadinessNodeWrite_AddTaint{AddTaint: &pb.Taint{Key: "dedicated"}}}),
		"remove another taint":      toNode(&pb.ReadinessNodeWrite{Taint: &pb.ReadinessNodeWrite_RemoveTaint{RemoveTaint: &pb.Taint{Key: "dedicated"}}}),
		"set another annotation":    toNode(&pb.ReadinessNodeWrite{SetAnnotations: map[string]string{"owner": "x"}}),
		"remove another annotation": toNode(&pb.ReadinessNodeWrite{RemoveAnnotations: []string{"owner"}}),
		"a node's finalizer":        {Write: &pb.ReadinessWrite_Finalizer{Finalizer: true}},
		"a node's status":           {Write: &pb.ReadinessWrite_Status{Status: &pb.ReadinessRuleStatus{}}},
		"nothing":                   {},
	} {
		if _, err := renderReadiness(&pb.Intent{Target: node.Key, Observed: node, Action: &pb.Intent_Readiness{Readiness: w}}); err == nil {
			t.Errorf("%s: not refused", name)
		}
	}
}
