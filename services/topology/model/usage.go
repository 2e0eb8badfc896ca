package model

import (
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// ReadinessTaintPrefix begins the key of every taint that a readiness rule manages.
const ReadinessTaintPrefix = "readiness.k8s.io/"

// gpuResources are the resources that count whole accelerators.
var gpuResources = [...]string{"nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe", "habana.ai/gaudi"}

// GPUs counts the accelerators among a node's or a pod's resources. A negative amount counts as none.
func GPUs(resources map[string]int64) (gpus uint32) {
	for _, resource := range gpuResources {
		gpus += uint32(max(resources[resource], 0))
	}
	return gpus
}

// Held reports whether the node carries a readiness taint.
func (n *Node) Held() bool {
	return slices.ContainsFunc(n.Fact.GetNode().GetTaints(), func(t *pb.Taint) bool {
		return strings.HasPrefix(t.Key, ReadinessTaintPrefix)
	})
}

// Ready reports whether the node's Ready condition is True.
func (n *Node) Ready() bool { return fact.Ready(n.Fact.GetNode()) }

// Usage sums the room on a set of nodes. An overcommitted node has none free,
// and takes none from the others.
func (s *State) Usage(ids *roaring.Bitmap) *pb.Usage {
	u := &pb.Usage{}
	for node := range s.Nodes(ids) {
		total := node.Fact.GetNode().GetAllocatable()
		gpus := GPUs(total)
		u.Nodes++
		u.Gpus += gpus
		u.FreeGpus += GPUs(node.Free)
		u.CpuMillis += total["cpu"]
		u.FreeCpuMillis += max(node.Free["cpu"], 0)
		u.MemoryBytes += total["memory"]
		u.FreeMemoryBytes += max(node.Free["memory"], 0)
		if node.Held() {
			u.HeldNodes++
			u.HeldGpus += gpus
		}
	}
	return u
}
