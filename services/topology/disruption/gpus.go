package disruption

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// gpusOf counts the GPUs that a gang has yet to get.
func (p *planner) gpusOf(gang *workload.Gang) (gpus int64) {
	for _, role := range gang.Roles {
		for _, m := range role.Members {
			if m.Node == "" {
				gpus += int64(running.GPUsOf(p.state, &m.Pod))
			}
		}
	}
	return gpus
}

// lacksGPUs reports whether no moves can help a gang, since they free no GPU.
func (p *planner) lacksGPUs(gang *workload.Gang) bool { return p.gpusOf(gang) > p.freeGPUs().total() }

// requestedGPUs leaves out those of a pod's resource claims, which it may share with other pods.
func requestedGPUs(pod running.Pod) int64 {
	return int64(min(pod.GPUs, model.GPUs(pod.Fact.GetPod().GetSpec().GetRequests())))
}

// freeGPUs has, by node id, at most how many GPUs are free. It leaves out most nodes that have none.
type freeGPUs map[uint32]int64

// freeGPUs returns those that no bound pod takes, or only one that is terminating. It must not be modified.
func (p *planner) freeGPUs() freeGPUs {
	if p.free == nil {
		p.free = freeGPUs{}
		for node := range p.state.Nodes(p.state.AllNodes()) {
			if gpus := p.state.NodeUsage(node).FreeGpus; gpus > 0 {
				p.free[node.ID] = int64(gpus)
			}
		}
		p.free.add(p.cluster.Terminating)
	}
	return p.free
}

func (f freeGPUs) add(gone []running.Pod) {
	for _, pod := range gone {
		f[pod.Node.ID] += int64(pod.GPUs)
	}
}

func (f freeGPUs) total() (gpus int64) {
	for _, free := range f {
		gpus += free
	}
	return gpus
}

// nodesFor narrows some nodes, where nil stands for all, to those with the GPUs for one of a victim's
// pods. In a full cluster they are few, so placing the victim need not read the others.
func (f freeGPUs) nodesFor(v *Victim, within *roaring.Bitmap) *roaring.Bitmap {
	least := requestedGPUs(v.Pods[0])
	for _, pod := range v.Pods {
		least = min(least, requestedGPUs(pod))
	}
	if least == 0 {
		return within
	}
	var ids []uint32
	for id, free := range f {
		if free >= least && (within == nil || within.Contains(id)) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return roaring.BitmapOf(ids...)
}
