package disruption

import (
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// gpusOf counts the GPUs that a gang has yet to get.
func gpusOf(gang *workload.Gang) (gpus int64) {
	for _, role := range gang.Roles {
		for _, m := range role.Members {
			if m.Node == "" {
				gpus += int64(model.GPUs(m.Spec.GetRequests()))
			}
		}
	}
	return gpus
}

// freeGPUs counts those that no bound pod takes, or only one that is terminating.
func (p *planner) freeGPUs() int64 {
	free := int64(p.state.Meter().Usage(p.state.AllNodes()).FreeGpus)
	for _, pod := range p.cluster.Terminating {
		free += int64(pod.GPUs)
	}
	return free
}

// lacksGPUs reports whether no moves can help a gang, since they free no GPU.
func (p *planner) lacksGPUs(gang *workload.Gang) bool { return gpusOf(gang) > p.freeGPUs() }
