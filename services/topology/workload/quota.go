package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// exceededQuota says which ResourceQuota has too little left for some new pods, or returns "".
// Quotas with scopes are not read.
func (o *Objects) exceededQuota(namespace string, pods []*pb.Fact) string {
	for _, f := range o.list(pb.Kind_KIND_RESOURCE_QUOTA, namespace) {
		quota := f.GetResourceQuota()
		for _, name := range slices.Sorted(maps.Keys(quota.GetHard())) {
			var needed int64
			for _, pod := range pods {
				needed = amount.Add(needed, charge(pod.GetPod().GetSpec(), name))
			}
			if needed > 0 && !quota.Scoped && amount.Add(quota.Used[name], needed) > quota.Hard[name] {
				format := func(n int64) *resource.Quantity { return resource.NewScaledQuantity(n, kinds.QuotaScale(name)) }
				return fmt.Sprintf("the ResourceQuota %s has %s of its %s %s in use, and %s more are needed",
					f.Key.Name, format(quota.Used[name]), format(quota.Hard[name]), name, format(needed))
			}
		}
	}
	return ""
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
