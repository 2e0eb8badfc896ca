package kinds

import (
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/utils/ptr"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var disruptionKinds = []*Kind{
	{pb.Kind_KIND_PRIORITY_CLASS, schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"), "priorityclasses", clusterWide, builtIn, read(priorityClass)},
	{pb.Kind_KIND_POD_DISRUPTION_BUDGET, policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), "poddisruptionbudgets", namespaced, builtIn, read(podDisruptionBudget)},
}

func priorityClass(c *schedulingv1.PriorityClass, f *pb.Fact) {
	f.Body = &pb.Fact_PriorityClass{PriorityClass: &pb.PriorityClass{
		Value: c.Value, GlobalDefault: c.GlobalDefault, NeverPreempts: neverPreempts(c.PreemptionPolicy),
	}}
}

func neverPreempts(policy *corev1.PreemptionPolicy) bool {
	return ptr.Deref(policy, "") == corev1.PreemptNever
}

func podDisruptionBudget(b *policyv1.PodDisruptionBudget, f *pb.Fact) {
	body := &pb.PodDisruptionBudget{
		Selector:       labelSelector(b.Spec.Selector),
		CurrentHealthy: b.Status.CurrentHealthy, DesiredHealthy: b.Status.DesiredHealthy,
		AlwaysAllowUnhealthy: ptr.Deref(b.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow,
	}
	if b.Status.ObservedGeneration >= b.Generation { // until then the Eviction API refuses
		body.DisruptionsAllowed = max(b.Status.DisruptionsAllowed, 0)
	}
	f.Body = &pb.Fact_PodDisruptionBudget{PodDisruptionBudget: body}
}

// protections is the annotations with which a pod asks not to be disrupted, each with the value
// that asks nothing. Any other value protects the pod, such as a duration for Karpenter.
var protections = []struct{ key, off string }{
	{"isoline.dev/do-not-disrupt", "false"},
	{"karpenter.sh/do-not-disrupt", "false"},
	{"karpenter.sh/do-not-evict", "false"},
	{"cluster-autoscaler.kubernetes.io/safe-to-evict", "true"},
}

// doNotDisrupt returns the annotation that protects a pod, or "". It is kept out of the fact's
// annotations, since a writer of an earlier release would take it there for a change to the pod.
func doNotDisrupt(p *corev1.Pod) string {
	for _, protection := range protections {
		if value := p.Annotations[protection.key]; value != "" && value != protection.off {
			return protection.key + "=" + fact.Clip(fact.Text(value), 64)
		}
	}
	return ""
}
