package writer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

type readinessNodeBody struct {
	head
	Spec *nodeTaints `json:"spec,omitempty"`
}

type nodeTaints struct {
	// Taints replaces the whole list.
	Taints []corev1.Taint `json:"taints"`
}

type readinessStatusBody struct {
	head
	Status nrr.Status `json:"status"`
}

func renderReadiness(intent *pb.Intent) (write, error) {
	observed := intent.Observed
	isRule := observed != nil && intent.Target.Kind == pb.Kind_KIND_NODE_READINESS_RULE
	switch w := intent.GetReadiness().GetWrite().(type) {
	case *pb.ReadinessWrite_Node:
		if observed.GetNode() != nil && intent.Target.Kind == pb.Kind_KIND_NODE {
			return renderReadinessNode(observed.GetNode(), w.Node)
		}
	case *pb.ReadinessWrite_Finalizer:
		if isRule {
			return setFinalizer(observed, w.Finalizer), nil
		}
	case *pb.ReadinessWrite_Status:
		if isRule {
			status := nrr.StatusOf(observed.GetNodeReadinessRule().GetSpec(), w.Status)
			return write{body: &readinessStatusBody{Status: status}, subresource: "status"}, nil
		}
	}
	return write{}, errUnknown
}

// setFinalizer adds Isoline's finalizer to a rule, or removes it.
func setFinalizer(rule *pb.Fact, present bool) write {
	finalizers := slices.DeleteFunc(slices.Clone(rule.Finalizers), func(f string) bool { return f == nrr.Finalizer })
	if present {
		finalizers = append(finalizers, nrr.Finalizer)
	}
	return write{body: &head{Metadata: metadata{Finalizers: &finalizers}}}
}

// renderReadinessNode refuses any taint or annotation that is not a readiness rule's.
func renderReadinessNode(node *pb.Node, w *pb.ReadinessNodeWrite) (write, error) {
	for _, key := range slices.AppendSeq(slices.Clone(w.RemoveAnnotations), maps.Keys(w.SetAnnotations)) {
		if !strings.HasPrefix(key, nrr.OwnerPrefix) && !strings.HasPrefix(key, nrr.CompletedPrefix) {
			return write{}, fmt.Errorf("annotation %q is not a readiness rule's", key)
		}
	}
	body := &readinessNodeBody{}
	body.Metadata.Annotations = merge(w.SetAnnotations, w.RemoveAnnotations...)
	if w.Taint == nil {
		return write{body: body}, nil
	}

	taint := w.GetRemoveTaint()
	if taint == nil {
		taint = w.GetAddTaint()
	}
	if !strings.HasPrefix(taint.GetKey(), nrr.TaintPrefix) {
		return write{}, fmt.Errorf("taint %q is not a readiness rule's", taint.GetKey())
	}
	taints := slices.DeleteFunc(slices.Clone(node.Taints), func(t *pb.Taint) bool { return t.Key == taint.Key && t.Effect == taint.Effect })
	if w.GetAddTaint() != nil {
		taints = append(taints, taint)
	}
	body.Spec = &nodeTaints{}
	for _, t := range taints {
		out := corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
		if t.TimeAdded != nil {
			out.TimeAdded = new(metav1.NewTime(t.TimeAdded.AsTime()))
		}
		body.Spec.Taints = append(body.Spec.Taints, out)
	}
	return write{body: body}, nil
}
