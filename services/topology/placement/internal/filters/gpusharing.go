package filters

import (
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// gpuSharing names the fractions of a GPU that KAI hands out as not evaluated. No request shows them.
type gpuSharing struct{ nodeLocal }

func (gpuSharing) PreFilter(c *framework.CycleState) framework.Rule {
	if c.AnySpec((*pb.PodSpec).GetSharesGpu) {
		c.Skip("the part of a GPU that the annotation gpu-fraction or gpu-memory asks for")
	}
	return nil
}
