package main

import (
	"context"
	"fmt"
	"os"

	"github.com/isoline-project/isoline/integration/sandbox"
)

const (
	nvl72Nodes = 18
	// The refused job would fit on the nodes that the placed one leaves, but not in one rack.
	placedNVLinkPods, refusedNVLinkPods = 10, 20
)

// nvlinkJob names no level: its IMEX channel keeps it in one clique.
func nvlinkJob(name string, pods int) string {
	return fmt.Sprintf(`apiVersion: batch/v1
kind: Job
metadata: {name: %[1]s}
spec:
  completionMode: Indexed
  completions: %[2]d
  parallelism: %[2]d
  template:
    spec:
      schedulingGates: [{name: isoline.dev/placement}]
      restartPolicy: Never
      resourceClaims:
      - {name: gpus, resourceClaimTemplateName: four-gpus}
      - {name: channel, resourceClaimTemplateName: imex-channel}
      containers:
      - {name: main, image: registry.example/trainer:1.0, resources: {claims: [{name: gpus}, {name: channel}]}}
`, name, pods)
}

var _ = addScene(scene{
	setUp: func(ctx context.Context, d *demo) error {
		block := d.fleet.Blocks + 1
		err := d.CreateNVLinkRacks(ctx, sandbox.NVLinkRack{Block: block, Rack: 1, Nodes: nvl72Nodes}, sandbox.NVLinkRack{Block: block, Rack: 2, Nodes: nvl72Nodes})
		if err != nil {
			return err
		}
		if err := os.WriteFile(d.path("nvlink-too-wide.yaml"), []byte(nvlinkJob("moe-large", refusedNVLinkPods)), 0o600); err != nil {
			return err
		}
		return d.Apply(ctx, nvlinkJob("moe", placedNVLinkPods))
	},
	ready: func(ctx context.Context, d *demo) error {
		return d.checkBound(ctx, "job-name=moe", placedNVLinkPods)
	},
	hints: func(d *demo) []hint {
		return []hint{
			{"See a job that was kept in one NVL72 rack, and who uses each GPU there", fmt.Sprintf("isoline gangs moe\nisoline nodes --devices --domain rack-%d-1", d.fleet.Blocks+1)},
			{"Ask about a job that no NVLink domain holds", "isoline place -f " + quote(d.path("nvlink-too-wide.yaml"))},
		}
	},
})
