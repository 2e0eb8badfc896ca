package domains

import (
	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

const (
	// CliqueLabel is the node label that names an NVLink domain.
	CliqueLabel = "nvidia.com/gpu.clique"

	sourceCliques = "nvlink"
)

func cliqueHierarchies(*model.State, *Tree) []*pb.Hierarchy {
	return []*pb.Hierarchy{{Name: sourceCliques, Levels: []string{CliqueLabel}}}
}

// cliqueSource defines a HyperNode of tier 1 for each clique, if the settings ask for that. It is
// apart from the label source, so that turning it on or off touches no other HyperNode.
type cliqueSource struct {
	// defining is false while the source is off, or the label source has the level.
	defining bool
	defined  sets.Set[string] // label values
}

// update must follow that of the label source, whose levels it is given.
func (s *cliqueSource) update(c *catalog, levels *pb.Levels, nodes []model.Change) {
	was, touched := s.defining, sets.New[string]()
	s.defining = c.running.Has(sourceCliques) && !keysOf(levels).Has(CliqueLabel)
	switch {
	case s.defining && was:
		for _, change := range nodes {
			touched.Insert(change.Old.GetLabels()[CliqueLabel], change.New.GetLabels()[CliqueLabel])
		}
	case s.defining:
		s.defined = sets.New[string]()
		for value := range c.state.Values(CliqueLabel) {
			touched.Insert(value)
		}
	case was:
		touched = s.defined.Clone()
	}
	for value := range touched {
		name := pathName(sourceCliques, 1, labelPath{{CliqueLabel, value}})
		members := nodeMembers(c.state, c.state.WithLabel(CliqueLabel, value))
		if !s.defining || len(members) == 0 || IsPlaceholder(value) {
			s.defined.Delete(value)
			c.define(name, nil)
			continue
		}
		s.defined.Insert(value)
		c.define(name, &Definition{Name: name, Value: value, Source: sourceCliques, Spec: &pb.HyperNodeSpec{Tier: 1, TierName: CliqueLabel, Members: members}})
	}
}
