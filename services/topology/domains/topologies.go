package domains

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

const sourceTopologies = "topology"

// topologyKinds are not among the [Needs], so nothing waits for the right to read them.
var topologyKinds = []pb.Kind{pb.Kind_KIND_KUEUE_TOPOLOGY, pb.Kind_KIND_KAI_TOPOLOGY}

// topologyHierarchies returns the levels of Kueue's and KAI's Topologies, the deepest first, if no other
// source gives a domain. It leaves out a Topology whose levels a deeper one has too.
func topologyHierarchies(state *model.State, published *Tree) (kept []*pb.Hierarchy) {
	if len(published.Roots) > 0 {
		return nil
	}
	var all []*pb.Hierarchy
	for _, kind := range topologyKinds {
		for topology := range state.All(kind) {
			h := &pb.Hierarchy{Name: topology.Key.Name}
			for _, level := range topology.GetTopologyLevels().GetLevels() {
				if key := level.NodeLabel; key != corev1.LabelHostname && !slices.Contains(h.Levels, key) {
					h.Levels = append(h.Levels, key)
				}
			}
			if len(h.Levels) > 0 && len(h.Levels) <= maxTopologyLevels && hasNodes(state, h) {
				all = append(all, h)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *pb.Hierarchy) int { return len(b.Levels) - len(a.Levels) })
	for _, h := range all {
		if !slices.ContainsFunc(kept, func(deeper *pb.Hierarchy) bool { return sets.New(deeper.Levels...).HasAll(h.Levels...) }) {
			kept = append(kept, h)
		}
	}
	return kept
}

// maxTopologyLevels is the most that Kueue accepts.
const maxTopologyLevels = 16

// hasNodes reports whether some node has every level of a hierarchy.
func hasNodes(state *model.State, h *pb.Hierarchy) bool {
	nodes := state.AllNodes().Clone()
	for _, key := range h.Levels {
		nodes.And(Labelled(state, key))
	}
	return !nodes.IsEmpty()
}
