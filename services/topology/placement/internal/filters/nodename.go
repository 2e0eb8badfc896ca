package filters

import (
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var reasonNodeName = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_NODE_NAME, Text: "the pod names node %s"}

// nodeName confines a pod to the node that it names.
type nodeName struct{ nodeLocal }

func (nodeName) Permanent() {}

func (nodeName) PreFilter(c *framework.CycleState) framework.Rule {
	if !slices.ContainsFunc(c.Pods, func(pod *workload.Pod) bool { return pod.OnlyNode != "" }) {
		return nil
	}
	return func(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
		if pod.OnlyNode == "" {
			return list
		}
		return append(list, &framework.NodeRestriction{Cause: reasonNodeName.For(pod.OnlyNode), Nodes: NodesNamed(c.Snapshot.State, pod.OnlyNode), PerPod: true})
	}
}
