package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// sharedByGPUs is the resources of which each GPU of a node needs its share.
var sharedByGPUs = []string{"cpu", "memory"}

// best returns the candidate to try first. Among nodes that hold the whole group, that is one where it
// strands the fewest GPUs, and then one with the fewest free GPUs, so that empty nodes stay empty.
func (s *search) best(g *group, candidates []*treeNode) *treeNode {
	best := slices.MinFunc(candidates, s.tighter)
	if best.node == nil {
		return best
	}
	score := newNodeScore(s.question.snapshot, g)
	fewest := score.stranded(best.node)
	for _, p := range candidates {
		if p.node == nil {
			continue
		}
		order := cmp.Compare(score.freeGPUs(p.node), score.freeGPUs(best.node))
		if order == 0 {
			order = s.tighter(p, best)
		}
		if order >= 0 && fewest == 0 { // the usual case, which spares reading the node's allocatable resources
			continue
		}
		if stranded := score.stranded(p.node); cmp.Or(stranded-fewest, order) < 0 {
			best, fewest = p, stranded
		}
	}
	return best
}

// nodeScore judges the nodes that could take all of a group's pods.
type nodeScore struct {
	pods *framework.Snapshot
	// takes is the sum of the pods' requests.
	takes map[string]int64
	// gpuResources is the extended resources that count as GPUs. Requested has the snapshot's index of each that the pods take.
	gpuResources []string
	requested    []int
}

func newNodeScore(s *Snapshot, g *group) *nodeScore {
	score := &nodeScore{pods: s.pods, takes: map[string]int64{}, gpuResources: s.State().Accelerators().Resources()}
	for _, c := range g.counts {
		for _, r := range c.class.requests {
			if score.takes[r.name] == 0 && slices.Contains(score.gpuResources, r.name) {
				score.requested = append(score.requested, r.resource)
			}
			score.takes[r.name] = amount.Add(score.takes[r.name], amount.Times(r.amount, int64(c.pods)))
		}
	}
	return score
}

// freeGPUs counts only those of the kinds that the pods take.
func (n *nodeScore) freeGPUs(node *framework.NodeInfo) (free int64) {
	for _, resource := range n.requested {
		free = amount.Add(free, node.Available[resource])
	}
	return free
}

// stranded returns how many more of a node's free GPUs would lack their share of its CPU or memory, rounded up.
func (n *nodeScore) stranded(node *framework.NodeInfo) int {
	if n.takes["cpu"] == 0 && n.takes["memory"] == 0 {
		return 0
	}
	allocatable := node.Fact.GetNode().GetAllocatable()
	i := slices.IndexFunc(n.gpuResources, func(name string) bool { return allocatable[name] > 0 })
	if i < 0 {
		return 0
	}
	gpu := n.gpuResources[i]
	free := float64(n.pods.Left(node, gpu))
	var before, after float64
	for _, name := range sharedByGPUs {
		if allocatable[name] > 0 {
			share, left := float64(allocatable[name])/float64(allocatable[gpu]), float64(n.pods.Left(node, name))
			before = max(before, free-left/share)
			after = max(after, free-float64(n.takes[gpu])-(left-float64(n.takes[name]))/share)
		}
	}
	return int(max(math.Ceil(after-before-roundingMargin), 0))
}
