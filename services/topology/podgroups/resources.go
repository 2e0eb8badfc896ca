package podgroups

import (
	"strings"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const requests, limits = "requests.", "limits."

// minResources returns what a ResourceQuota would charge for size such pods.
func minResources(pod *pb.Pod, size int32) map[string]int64 {
	if size == 0 {
		return nil
	}
	n := int64(size)
	total := map[string]int64{"count/pods": n}
	if fact.Finished(pod) {
		return total
	}
	total["pods"] = n
	for name, each := range pod.GetSpec().GetRequests() {
		switch {
		case strings.HasPrefix(name, "deviceclass.resource.kubernetes.io/"):
			total[requests+name] = amount.Times(each, n)
		case name == "cpu" || inBytes(name) || strings.HasPrefix(name, "hugepages-") || extended(name):
			total[name] = amount.Times(each, n)
			total[requests+name] = total[name]
		}
	}
	for name, each := range pod.GetSpec().GetLimits() {
		if name == "cpu" || inBytes(name) {
			total[limits+name] = amount.Times(each, n)
		}
	}
	return total
}

func inBytes(name string) bool { return name == "memory" || name == "ephemeral-storage" }

func extended(name string) bool {
	return strings.Contains(name, "/") && !strings.Contains(name, "kubernetes.io/")
}

// sameResources reports whether stored is right for a group of size pods that wants want.
// A size such as 1.1Gi is not a whole number of bytes, and a pod's fact rounds it
// up, so an exact total falls short of want by less than a byte for each pod.
func sameResources(stored, want map[string]int64, size int32) bool {
	for name, total := range want {
		slack := int64(0)
		if inBytes(strings.TrimPrefix(strings.TrimPrefix(name, requests), limits)) {
			slack = int64(size) - 1
		}
		if has, ok := stored[name]; !ok || has > total || has < total-slack {
			return false
		}
	}
	return len(stored) == len(want)
}
