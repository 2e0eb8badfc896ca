package filters

import (
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var reasonFeature = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_FEATURE, Text: "feature %s is not declared"}

// nodeDeclaredFeatures keeps a pod off nodes that do not declare the features that it needs.
type nodeDeclaredFeatures struct{ nodeLocal }

func (nodeDeclaredFeatures) Permanent() {}
func (nodeDeclaredFeatures) SpecOnly()  {}

func (nodeDeclaredFeatures) PreFilter(c *framework.CycleState) framework.Rule {
	if !c.AnySpec(func(spec *pb.PodSpec) bool { return len(spec.GetRequiredFeatures()) > 0 }) {
		return nil
	}
	return func(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
		for _, name := range pod.Spec.GetRequiredFeatures() {
			list = append(list, requiredFeature{name: name})
		}
		return list
	}
}

type requiredFeature struct {
	static
	name string
}

func (f requiredFeature) Signature() framework.Signature { return framework.Signature{Key: f.name} }

func (f requiredFeature) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	return slices.Contains(node.Fact.GetNode().GetDeclaredFeatures(), f.name) || causes.Add(reasonFeature.For(f.name))
}
