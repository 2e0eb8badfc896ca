package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// exceededQuota says which ResourceQuota has too little left for some new pods, or returns "".
func (o *Objects) exceededQuota(namespace string, pods []*pb.Fact) string {
	for _, f := range o.list(pb.Kind_KIND_RESOURCE_QUOTA, namespace) {
		quota := f.GetResourceQuota()
		counted := inScopes(pods, quota.GetScopes())
		for _, name := range slices.Sorted(maps.Keys(quota.GetHard())) {
			var needed int64
			for _, pod := range counted {
				needed = amount.Add(needed, charge(pod.GetPod().GetSpec(), name))
			}
			if needed > 0 && amount.Add(quota.Used[name], needed) > quota.Hard[name] {
				format := func(n int64) *resource.Quantity { return resource.NewScaledQuantity(n, kinds.QuotaScale(name)) }
				return fmt.Sprintf("the ResourceQuota %s has %s of its %s %s in use, and %s more are needed",
					f.Key.Name, format(quota.Used[name]), format(quota.Hard[name]), name, format(needed))
			}
		}
	}
	return ""
}

// inScopes returns the pods that a quota with these scopes counts.
func inScopes(pods []*pb.Fact, scopes []*pb.Requirement) []*pb.Fact {
	if len(scopes) == 0 {
		return pods
	}
	selector, err := model.Selector(&pb.LabelSelector{MatchExpressions: scopes})
	if err != nil { // Kubernetes cannot apply such a quota either
		return nil
	}
	return slices.DeleteFunc(slices.Clone(pods), func(pod *pb.Fact) bool { return !selector.Matches(scopesOf(pod.GetPod().GetSpec())) })
}

// scopesOf returns the scopes that a pod is in, as labels. Only PriorityClass has a value. A pod's
// preferred affinities are not known here, so only the required ones can put it in CrossNamespacePodAffinity.
func scopesOf(spec *pb.PodSpec) labels.Set {
	asks := func(name string) bool { return spec.GetRequests()[name] > 0 || spec.GetLimits()[name] > 0 }
	crosses := func(t *pb.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil }
	terminating, bestEffort := spec.GetActiveDeadlineSeconds() > 0, !asks("cpu") && !asks("memory")

	scopes := labels.Set{}
	add := func(scope corev1.ResourceQuotaScope, in bool, value string) {
		if in {
			scopes[string(scope)] = value
		}
	}
	add(corev1.ResourceQuotaScopeTerminating, terminating, "")
	add(corev1.ResourceQuotaScopeNotTerminating, !terminating, "")
	add(corev1.ResourceQuotaScopeBestEffort, bestEffort, "")
	add(corev1.ResourceQuotaScopeNotBestEffort, !bestEffort, "")
	add(corev1.ResourceQuotaScopePriorityClass, spec.GetPriorityClassName() != "", spec.GetPriorityClassName())
	add(corev1.ResourceQuotaScopeCrossNamespacePodAffinity, slices.ContainsFunc(slices.Concat(spec.GetPodAffinity(), spec.GetPodAntiAffinity()), crosses), "")
	return scopes
}

// charge returns what one pod counts toward an entry of a quota.
func charge(spec *pb.PodSpec, name string) int64 {
	if name == "pods" || name == "count/pods" {
		return 1
	}
	if limit, ok := strings.CutPrefix(name, "limits."); ok {
		return spec.GetLimits()[limit]
	}
	return spec.GetRequests()[strings.TrimPrefix(name, "requests.")]
}
