package kinds

import (
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func metadata(object metav1.Object) *pb.Fact {
	created := object.GetCreationTimestamp()
	return &pb.Fact{
		Key:             &pb.Key{Namespace: object.GetNamespace(), Name: object.GetName()},
		Uid:             string(object.GetUID()),
		ResourceVersion: object.GetResourceVersion(),
		Generation:      object.GetGeneration(),
		Labels:          object.GetLabels(),
		Finalizers:      object.GetFinalizers(),
		CreateTime:      timestamp(&created),
		DeleteTime:      timestamp(object.GetDeletionTimestamp()),
		Owners: convert(object.GetOwnerReferences(), func(o metav1.OwnerReference) *pb.Owner {
			return &pb.Owner{
				ApiVersion: o.APIVersion, Kind: o.Kind, Name: o.Name, Uid: string(o.UID),
				Controller: o.Controller, BlockOwnerDeletion: o.BlockOwnerDeletion,
			}
		}),
	}
}

// annotations returns those whose key begins with one of the prefixes. The rest
// may be large or private: kubectl's last-applied-configuration holds env values.
func annotations(object metav1.Object, prefixes ...string) map[string]string {
	var kept map[string]string
	for key, value := range object.GetAnnotations() {
		for _, prefix := range prefixes {
			if strings.HasPrefix(key, prefix) {
				if kept == nil {
					kept = map[string]string{}
				}
				kept[key] = fact.Text(value)
			}
		}
	}
	return kept
}

// timestamp keeps whole seconds, as the API server does.
func timestamp(t *metav1.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return &timestamppb.Timestamp{Seconds: t.Unix()}
}

// amounts gives CPU in millicores and the rest in whole units, rounded up as the scheduler
// does, and kept between zero and most.
func amounts(list corev1.ResourceList, most int64) map[string]int64 {
	if len(list) == 0 {
		return nil
	}
	out := make(map[string]int64, len(list))
	for name, quantity := range list {
		out[string(name)] = min(max(amount.Of(quantity, amount.Scale(string(name))), 0), most)
	}
	return out
}

func labelSelector(s *metav1.LabelSelector) *pb.LabelSelector {
	if s == nil {
		return nil
	}
	return &pb.LabelSelector{
		MatchLabels: s.MatchLabels,
		MatchExpressions: convert(s.MatchExpressions, func(r metav1.LabelSelectorRequirement) *pb.Requirement {
			return &pb.Requirement{Key: r.Key, Operator: string(r.Operator), Values: r.Values}
		}),
	}
}

func nodeSelector(s *corev1.NodeSelector) *pb.NodeSelector {
	if s == nil {
		return nil
	}
	requirement := func(r corev1.NodeSelectorRequirement) *pb.Requirement {
		return &pb.Requirement{Key: r.Key, Operator: string(r.Operator), Values: r.Values}
	}
	return &pb.NodeSelector{Terms: convert(s.NodeSelectorTerms, func(t corev1.NodeSelectorTerm) *pb.NodeSelectorTerm {
		return &pb.NodeSelectorTerm{
			MatchExpressions: convert(t.MatchExpressions, requirement),
			MatchFields:      convert(t.MatchFields, requirement),
		}
	})}
}

func convert[From, To any](items []From, to func(From) To) []To {
	if len(items) == 0 {
		return nil
	}
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = to(item)
	}
	return out
}
