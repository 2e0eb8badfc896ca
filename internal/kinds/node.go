package kinds

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func node(n *corev1.Node, f *pb.Fact) {
	f.Annotations = annotations(n, "readiness.k8s.io/", "isoline.dev/")
	f.Body = &pb.Fact_Node{Node: &pb.Node{
		Unschedulable:    n.Spec.Unschedulable,
		Taints:           convert(n.Spec.Taints, taint),
		Allocatable:      amounts(n.Status.Allocatable, amount.MaxCapacity),
		DeclaredFeatures: n.Status.DeclaredFeatures,
		NodeInfo:         nodeInfo(&n.Status.NodeInfo),
		Conditions: convert(n.Status.Conditions, func(c corev1.NodeCondition) *pb.NodeCondition {
			return &pb.NodeCondition{
				Type:           fact.Text(string(c.Type)),
				Status:         fact.Text(string(c.Status)),
				TransitionTime: timestamp(&c.LastTransitionTime),
			}
		}),
	}}
}

func nodeInfo(info *corev1.NodeSystemInfo) *pb.NodeInfo {
	if cmp.Or(info.BootID, info.KernelVersion, info.OSImage, info.ContainerRuntimeVersion, info.KubeletVersion) == "" {
		return nil
	}
	return &pb.NodeInfo{
		BootId: fact.Text(info.BootID), KernelVersion: fact.Text(info.KernelVersion), OsImage: fact.Text(info.OSImage),
		ContainerRuntimeVersion: fact.Text(info.ContainerRuntimeVersion), KubeletVersion: fact.Text(info.KubeletVersion),
	}
}

func taint(t corev1.Taint) *pb.Taint {
	return &pb.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect), TimeAdded: timestamp(t.TimeAdded)}
}

func toleration(t corev1.Toleration) *pb.Toleration {
	return &pb.Toleration{Key: t.Key, Operator: string(t.Operator), Value: t.Value, Effect: string(t.Effect)}
}
