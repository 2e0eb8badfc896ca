// Package gate names Isoline's scheduling gate, and what a pod carries once it is past it.
package gate

import (
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Name is the scheduling gate with which a pod asks to be placed.
const Name = "isoline.dev/placement"

// The annotations that Isoline writes on pods.
const (
	NodeKey = "isoline.dev/pinned-node"
	RankKey = "isoline.dev/pinned-rank"
	// TimeKey is when the gate was removed, in RFC 3339, by the writer's clock.
	TimeKey = "isoline.dev/pinned-at"
	// WithdrawalsKey counts the pins that were withdrawn while the pod was gated.
	WithdrawalsKey = "isoline.dev/withdrawn-pins"
)

// Closed reports whether a pod has the gate.
func Closed(pod *pb.Fact) bool { return slices.Contains(pod.GetPod().GetSchedulingGates(), Name) }

// PinnedNode returns the node to which Isoline pinned a pod, or "". Annotations
// can be copied to a new pod, so they count only where the node affinity agrees.
func PinnedNode(pod *pb.Fact) string {
	node := pod.GetAnnotations()[NodeKey]
	if node == "" || Closed(pod) {
		return ""
	}
	pinned := false
	for _, term := range pod.GetPod().GetSpec().GetNodeAffinity().GetTerms() {
		if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
			continue
		}
		if pinned = slices.ContainsFunc(term.MatchFields, func(r *pb.Requirement) bool {
			return r.Key == metav1.ObjectNameField && r.Operator == "In" && slices.Equal(r.Values, []string{node})
		}); !pinned {
			break
		}
	}
	if !pinned {
		return ""
	}
	return node
}

// Released reports whether Isoline has let a pod go to the scheduler. Where the node affinity does
// not show that, it is enough that the pod is bound to the node that its annotation names.
func Released(pod *pb.Fact) bool {
	node := pod.GetPod().GetNodeName()
	return PinnedNode(pod) != "" || node != "" && node == pod.GetAnnotations()[NodeKey]
}

// Withdrawals returns a pod's count of withdrawn pins. Text that is no such count reads as 0.
func Withdrawals(pod *pb.Fact) uint32 {
	count, err := strconv.ParseUint(pod.GetAnnotations()[WithdrawalsKey], 10, 32)
	if err != nil {
		return 0
	}
	return uint32(count)
}
