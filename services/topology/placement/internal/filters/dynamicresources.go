package filters

import "github.com/isoline-project/isoline/services/topology/placement/internal/framework"

// dynamicResources allocates no devices. It names each resource claim as not evaluated.
type dynamicResources struct{ nodeLocal }

func (dynamicResources) PreFilter(c *framework.CycleState) framework.Rule {
	for _, spec := range c.Specs {
		for _, name := range spec.GetResourceClaims() {
			c.Skip("the resource claim %q: devices are not allocated", name)
		}
	}
	return nil
}
