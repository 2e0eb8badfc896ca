package main

import (
	"context"

	"github.com/isoline-project/isoline/integration/sandbox"
)

// demoJobSet has a driver, and two Jobs of three workers that are created once the driver is Ready.
const demoJobSet = `
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: align
  annotations: {isoline.dev/required-level: ` + sandbox.RackLabel + `}
spec:
  replicatedJobs:
  - name: driver
    template:
      spec:
        template:
          spec:
            schedulingGates: [{name: isoline.dev/placement}]
            nodeSelector: {` + sandbox.RackLabel + `: rack-4-3}
            containers: [{name: main, image: registry.example/driver:1.0, resources: {requests: {cpu: 8}}}]
  - name: workers
    replicas: 2
    dependsOn: [{name: driver, status: Ready}]
    template:
      spec:
        completions: 3
        parallelism: 3
        template:
          spec:
            schedulingGates: [{name: isoline.dev/placement}]
            containers: [{name: main, image: registry.example/trainer:1.0, resources: {limits: {nvidia.com/gpu: 8}}}]
`

var _ = addScene(scene{
	operators: []sandbox.Operator{sandbox.JobSet},
	setUp:     func(ctx context.Context, d *demo) error { return d.Apply(ctx, demoJobSet) },
	ready: func(ctx context.Context, d *demo) error {
		const pods = 7
		return d.checkBound(ctx, "jobset.sigs.k8s.io/jobset-name=align", pods)
	},
	hints: func(*demo) []hint {
		return []hint{{"See a JobSet whose workers came after its driver, and found their rack held", "isoline gangs align\nisoline history gang/default/align"}}
	},
})
