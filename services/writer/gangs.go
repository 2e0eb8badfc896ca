package writer

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type pinBody struct {
	head
	Spec struct {
		// SchedulingGates is null, which removes the list, if no other gate is left.
		SchedulingGates []corev1.PodSchedulingGate `json:"schedulingGates"`
		Affinity        corev1.Affinity            `json:"affinity"`
	} `json:"spec"`
}

func renderGang(intent *pb.Intent) (write, error) {
	if intent.Target.Kind != pb.Kind_KIND_POD || !gate.Closed(intent.Observed) {
		return write{}, errUnknown
	}
	switch action := intent.GetGang().GetWrite().(type) {
	case *pb.GangWrite_Pin:
		return write{body: pinPod(intent.Observed.GetPod(), action.Pin, time.Now())}, nil
	case *pb.GangWrite_Withdrawals:
		body := &head{}
		body.Metadata.Annotations = merge(map[string]string{gate.WithdrawalsKey: fmt.Sprint(action.Withdrawals)})
		return write{body: body}, nil
	}
	return write{}, errUnknown
}

func pinPod(pod *pb.Pod, pin *pb.PinPod, now time.Time) *pinBody {
	body := &pinBody{}
	body.Metadata.Annotations = merge(map[string]string{
		gate.NodeKey: pin.Node, gate.RankKey: fmt.Sprint(pin.Rank), gate.TimeKey: now.UTC().Format(time.RFC3339),
	})
	body.Spec.SchedulingGates = otherGates(pod)
	body.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: narrow(pod.GetSpec().GetNodeAffinity(), pin.Node),
	}
	return body
}

func otherGates(pod *pb.Pod) (gates []corev1.PodSchedulingGate) {
	for _, name := range pod.GetSchedulingGates() {
		if name != gate.Name {
			gates = append(gates, corev1.PodSchedulingGate{Name: name})
		}
	}
	return gates
}

// narrow confines a required node affinity to one node, in the only way that the API
// server allows: each term grows at its end, and an empty one stays empty.
func narrow(affinity *pb.NodeSelector, node string) *corev1.NodeSelector {
	pin := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
	var terms []corev1.NodeSelectorTerm
	for _, t := range affinity.GetTerms() {
		term := corev1.NodeSelectorTerm{MatchExpressions: nodeRequirements(t.MatchExpressions), MatchFields: nodeRequirements(t.MatchFields)}
		if len(term.MatchExpressions)+len(term.MatchFields) > 0 {
			term.MatchFields = append(term.MatchFields, pin)
		}
		terms = append(terms, term)
	}
	if terms == nil {
		terms = []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{pin}}}
	}
	return &corev1.NodeSelector{NodeSelectorTerms: terms}
}

func nodeRequirements(all []*pb.Requirement) (out []corev1.NodeSelectorRequirement) {
	for _, r := range all {
		out = append(out, corev1.NodeSelectorRequirement{Key: r.Key, Operator: corev1.NodeSelectorOperator(r.Operator), Values: r.Values})
	}
	return out
}
