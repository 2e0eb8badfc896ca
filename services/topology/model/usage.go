package model

import (
	"math"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// ReadinessTaintPrefix begins the key of every taint that a readiness rule manages.
const ReadinessTaintPrefix = "readiness.k8s.io/"

// GPUs is [Accelerators.Count] with the default settings.
func GPUs(resources map[string]int64) uint32 { return defaultAccelerators.Count(resources) }

// addGPUs stops at the largest uint32.
func addGPUs(sum uint32, more int64) uint32 {
	return uint32(min(amount.Add(int64(sum), max(more, 0)), math.MaxUint32))
}

// Held reports whether the node carries a readiness taint.
func (n *Node) Held() bool {
	return slices.ContainsFunc(n.Taints, func(t *pb.Taint) bool {
		return strings.HasPrefix(t.Key, ReadinessTaintPrefix)
	})
}

// Ready reports whether the node's Ready condition is True.
func (n *Node) Ready() bool { return fact.Ready(n.Fact.GetNode()) }

// unavailable reports whether the node's present condition keeps new pods off it.
func (n *Node) unavailable() bool {
	return n.Cordoned || n.NotReady != "" || slices.ContainsFunc(n.Taints, func(t *pb.Taint) bool {
		return Transient(t) && t.Effect != string(corev1.TaintEffectPreferNoSchedule)
	})
}

// Meter sums the capacity on sets of one state's nodes, and reads each node once however many
// of the sets hold it. It is for one goroutine.
type Meter struct {
	state *State
	nodes []usage // by id; zero until read
}

type usage struct {
	nodes, gpus, freeGPUs, unavailableGPUs uint32
	heldNodes, heldGPUs                    uint32
	cpu, freeCPU, memory, freeMemory       int64
}

// Meter returns a meter that has read no node yet.
func (s *State) Meter() *Meter { return &Meter{s, make([]usage, len(s.nodes.byID))} }

// Usage sums the capacity on a set of nodes.
func (m *Meter) Usage(ids *roaring.Bitmap) *pb.Usage {
	sum := &pb.Usage{}
	for id := range roaring.Values(ids) {
		if m.nodes[id].nodes == 0 {
			m.nodes[id] = m.state.usage(m.state.NodeByID(id))
		}
		m.nodes[id].addTo(sum)
	}
	return sum
}

// NodeUsage returns the capacity on one node.
func (s *State) NodeUsage(n *Node) *pb.Usage {
	sum := &pb.Usage{}
	s.usage(n).addTo(sum)
	return sum
}

// Usage returns the capacity on one node.
//
// Deprecated: it knows neither the node's devices nor the cluster's settings. Use [State.NodeUsage].
func (n *Node) Usage() *pb.Usage { return new(State).NodeUsage(n) }

// usage gives an overcommitted node nothing free, so that it takes none from the others.
func (s *State) usage(n *Node) usage {
	gpus, freeGPUs := s.NodeGPUs(n)
	total := n.Fact.GetNode().GetAllocatable()
	u := usage{
		nodes: 1, gpus: gpus, freeGPUs: freeGPUs,
		cpu: total["cpu"], freeCPU: max(n.Free["cpu"], 0),
		memory: total["memory"], freeMemory: max(n.Free["memory"], 0),
	}
	if n.unavailable() {
		u.unavailableGPUs = freeGPUs
	}
	if n.Held() {
		u.heldNodes, u.heldGPUs = 1, u.gpus
	}
	return u
}

func (u usage) addTo(sum *pb.Usage) {
	sum.Nodes += u.nodes
	sum.Gpus = addGPUs(sum.Gpus, int64(u.gpus))
	sum.FreeGpus = addGPUs(sum.FreeGpus, int64(u.freeGPUs))
	sum.UnavailableGpus = addGPUs(sum.UnavailableGpus, int64(u.unavailableGPUs))
	sum.CpuMillis = amount.Add(sum.CpuMillis, u.cpu)
	sum.FreeCpuMillis = amount.Add(sum.FreeCpuMillis, u.freeCPU)
	sum.MemoryBytes = amount.Add(sum.MemoryBytes, u.memory)
	sum.FreeMemoryBytes = amount.Add(sum.FreeMemoryBytes, u.freeMemory)
	sum.HeldNodes += u.heldNodes
	sum.HeldGpus = addGPUs(sum.HeldGpus, int64(u.heldGPUs))
}
