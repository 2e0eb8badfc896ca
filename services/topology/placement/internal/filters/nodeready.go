package filters

import (
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var reasonNotReady = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_NODE_NOT_READY, Text: "the node's Ready condition is %s", Temporary: true}

// nodeReady pins no pod to a node that reports not being Ready. kube-scheduler has no such
// filter: it binds a pod that tolerates the node's taints, and the pod then never starts.
type nodeReady struct {
	nodeLocal
	static
}

func (nodeReady) SpecOnly() {}

func (f nodeReady) PreFilter(c *framework.CycleState) framework.Rule {
	if !c.Strict {
		return nil
	}
	return func(list []framework.Constraint, _ *workload.Pod) []framework.Constraint { return append(list, f) }
}

func (nodeReady) Signature() framework.Signature { return framework.Signature{} }

func (nodeReady) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	return node.NotReady == "" || causes.Add(reasonNotReady.For(node.NotReady))
}
