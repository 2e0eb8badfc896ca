package filters

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

var (
	reasonNodeSelector = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_NODE_SELECTOR, Text: "no label %s"}
	reasonNodeAffinity = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_NODE_AFFINITY, Text: "outside the pod's node affinity"}
)

// nodeAffinity applies nodeSelector and required node affinity.
type nodeAffinity struct{ nodeLocal }

func (nodeAffinity) Permanent() {}
func (nodeAffinity) SpecOnly()  {}

func (nodeAffinity) PreFilter(c *framework.CycleState) framework.Rule {
	if !c.AnySpec(func(spec *pb.PodSpec) bool { return len(spec.GetNodeSelector()) > 0 || spec.GetNodeAffinity() != nil }) {
		return nil
	}
	same := func(a, b *pb.PodSpec) bool {
		return maps.Equal(a.GetNodeSelector(), b.GetNodeSelector()) && proto.Equal(a.GetNodeAffinity(), b.GetNodeAffinity())
	}
	return perSpec(same, func(spec *pb.PodSpec) (list []framework.Constraint) {
		for _, r := range nodeAffinityRestrictions(c.Snapshot.State, spec) {
			list = append(list, r)
		}
		return list
	})
}

func nodeAffinityRestrictions(state *model.State, spec *pb.PodSpec) (list []*framework.NodeRestriction) {
	for _, key := range slices.Sorted(maps.Keys(spec.GetNodeSelector())) {
		value := spec.NodeSelector[key]
		list = append(list, &framework.NodeRestriction{Cause: reasonNodeSelector.For(key + "=" + value), Nodes: state.WithLabel(key, value)})
	}
	if affinity := spec.GetNodeAffinity(); affinity != nil {
		list = append(list, &framework.NodeRestriction{Cause: reasonNodeAffinity.For(""), Nodes: selectNodes(state, affinity, honorFields), Key: contentKey(affinity)})
	}
	return list
}
