package kinds

import (
	topologyv1alpha1 "volcano.sh/apis/pkg/apis/topology/v1alpha1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func hyperNode(h *topologyv1alpha1.HyperNode, f *pb.Fact) {
	f.Body = &pb.Fact_HyperNode{HyperNode: &pb.HyperNode{
		NodeCount: h.Status.NodeCount,
		Spec: &pb.HyperNodeSpec{
			Tier:     int64(h.Spec.Tier),
			TierName: h.Spec.TierName,
			Members:  convert(h.Spec.Members, member),
		},
	}}
}

func member(m topologyv1alpha1.MemberSpec) *pb.Member {
	out := &pb.Member{}
	switch m.Type {
	case topologyv1alpha1.MemberTypeNode:
		out.Type = pb.MemberType_MEMBER_TYPE_NODE
	case topologyv1alpha1.MemberTypeHyperNode:
		out.Type = pb.MemberType_MEMBER_TYPE_HYPER_NODE
	}
	switch s := m.Selector; {
	case s.ExactMatch != nil:
		out.Selector = &pb.Member_Name{Name: s.ExactMatch.Name}
	case s.RegexMatch != nil:
		out.Selector = &pb.Member_Pattern{Pattern: s.RegexMatch.Pattern}
	case s.LabelMatch != nil:
		out.Selector = &pb.Member_Labels{Labels: labelSelector(s.LabelMatch)}
	}
	return out
}
