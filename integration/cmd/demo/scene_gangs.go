package main

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/sandbox"
)

// demoGangSize is more than half a rack, so the second gang must wait for the first.
const demoGangSize = 12

func gatedJob(name string) string {
	return fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: %[1]s}
spec:
  completionMode: Indexed
  completions: %[2]d
  parallelism: %[2]d
  template:
    metadata:
      annotations: {isoline.dev/required-level: %[3]s}
    spec:
      schedulingGates: [{name: isoline.dev/placement}]
      nodeSelector: {%[3]s: rack-4-4}
      restartPolicy: Never
      containers:
      - {name: main, image: registry.example/trainer:1.0, resources: {limits: {nvidia.com/gpu: 8}}}
`, name, demoGangSize, sandbox.RackLabel)
}

var _ = addScene(scene{
	setUp: func(ctx context.Context, d *demo) error { return d.Apply(ctx, gatedJob("distill")) },
	ready: func(ctx context.Context, d *demo) error {
		if err := d.checkBound(ctx, "job-name=distill", demoGangSize); err != nil {
			return err
		}
		if err := d.Apply(ctx, gatedJob("sweep")); err != nil {
			return err
		}
		events, err := d.Client.CoreV1().Events("default").List(ctx, metav1.ListOptions{FieldSelector: "reason=GangWaiting,involvedObject.name=sweep"})
		if err == nil && len(events.Items) == 0 {
			return errors.New("the gang sweep has not been told why it waits")
		}
		return err
	},
	hints: func(*demo) []hint {
		return []hint{
			{"See a gang that is placed, and why another waits", "isoline gangs\nisoline gangs sweep"},
			{"Remove the first: the second takes its rack", "kubectl delete job distill\nisoline gangs"},
		}
	},
})
