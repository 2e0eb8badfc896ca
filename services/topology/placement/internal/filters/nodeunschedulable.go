package filters

import (
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"

	corev1 "k8s.io/api/core/v1"
)

var (
	reasonCordoned = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_CORDONED, Text: "cordoned", Temporary: true}
	cordonTaint    = &pb.Taint{Key: corev1.TaintNodeUnschedulable, Effect: string(corev1.TaintEffectNoSchedule)}
)

// nodeUnschedulable keeps pods off cordoned nodes, unless they tolerate the cordon's taint.
type nodeUnschedulable struct{ nodeLocal }

func (nodeUnschedulable) SpecOnly() {}

func (nodeUnschedulable) PreFilter(*framework.CycleState) framework.Rule {
	return perSpec(sameTolerations, func(spec *pb.PodSpec) []framework.Constraint {
		if !tolerationsOf(spec).repelledBy(cordonTaint) {
			return nil
		}
		return []framework.Constraint{notCordoned{}}
	})
}

type notCordoned struct{ static }

func (notCordoned) Signature() framework.Signature { return framework.Signature{} }

func (notCordoned) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	return !node.Cordoned || causes.Add(reasonCordoned.For(""))
}
