package writer

import (
	topologyv1alpha1 "volcano.sh/apis/pkg/apis/topology/v1alpha1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type hyperNodeBody struct {
	head
	Spec   *hyperNodeSpec   `json:"spec,omitempty"`
	Status *hyperNodeStatus `json:"status,omitempty"`
}

type hyperNodeSpec struct {
	Tier     int64                         `json:"tier"`
	TierName edit[string]                  `json:"tierName,omitempty"`
	Members  []topologyv1alpha1.MemberSpec `json:"members"`
}

type hyperNodeStatus struct {
	// NodeCount is null for 0, which Volcano leaves out.
	NodeCount *int64 `json:"nodeCount"`
}

var memberTypes = map[pb.MemberType]topologyv1alpha1.MemberType{
	pb.MemberType_MEMBER_TYPE_NODE:       topologyv1alpha1.MemberTypeNode,
	pb.MemberType_MEMBER_TYPE_HYPER_NODE: topologyv1alpha1.MemberTypeHyperNode,
}

func renderHyperNode(intent *pb.Intent) (write, error) {
	if intent.Target.Kind != pb.Kind_KIND_HYPER_NODE {
		return write{}, errUnknown
	}
	switch action := intent.Action.(type) {
	case *pb.Intent_PutHyperNode:
		put := action.PutHyperNode
		tierName := editTo(intent.Observed.GetHyperNode().GetSpec().GetTierName(), put.Spec.GetTierName())
		body := &hyperNodeBody{Spec: &hyperNodeSpec{Tier: put.Spec.GetTier(), TierName: tierName}}
		body.Metadata.Labels = merge(put.Labels)
		for _, m := range put.Spec.GetMembers() {
			body.Spec.Members = append(body.Spec.Members, topologyv1alpha1.MemberSpec{
				Type:     memberTypes[m.Type],
				Selector: topologyv1alpha1.MemberSelector{ExactMatch: &topologyv1alpha1.ExactMatch{Name: m.GetName()}},
			})
		}
		return write{body: body}, nil

	case *pb.Intent_SetNodeCount:
		status := &hyperNodeStatus{}
		if count := action.SetNodeCount.NodeCount; count > 0 {
			status.NodeCount = &count
		}
		return write{body: &hyperNodeBody{Status: status}, subresource: "status"}, nil
	}
	return write{}, errUnknown
}
