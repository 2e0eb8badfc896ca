package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/sandbox"
)

const demoRules = `
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: gpu-health}
spec:
  enforcementMode: continuous
  nodeSelector:
    matchExpressions: [{key: ` + sandbox.RackLabel + `, operator: Exists}]
  conditions:
    - {type: GPUHealthy, requiredStatus: "True", defaultStatus: "True"}
  taint: {key: readiness.k8s.io/gpu-health, effect: NoSchedule}
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: burn-in}
spec:
  dryRun: true
  enforcementMode: bootstrap-only
  nodeSelector:
    matchLabels: {` + sandbox.RackLabel + `: rack-1-1}
  conditions:
    - {type: BurnInPassed, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/burn-in, effect: NoSchedule}
`

var sickNodes = []string{"b2-r3-n17", "b2-r3-n18", "b3-r1-n18"}

var _ = addScene(scene{
	crds: []string{"nodereadinessrules"},
	setUp: func(ctx context.Context, d *demo) error {
		for _, node := range sickNodes {
			if err := d.SetCondition(ctx, node, "GPUHealthy", corev1.ConditionFalse); err != nil {
				return err
			}
		}
		return d.Apply(ctx, demoRules)
	},
	ready: func(ctx context.Context, d *demo) error {
		for _, name := range sickNodes {
			node, err := d.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if len(node.Spec.Taints) == 0 {
				return fmt.Errorf("node %s is not held back yet", name)
			}
		}
		return nil
	},
	hints: func(*demo) []hint {
		return []hint{
			{"See which nodes the readiness rules hold back, and why", "isoline readiness\nisoline readiness " + sickNodes[0]},
			{"Report a GPU as fixed: its node is released", "kubectl patch node " + sickNodes[0] +
				` --subresource status -p '{"status":{"conditions":[{"type":"GPUHealthy","status":"True"}]}}'` + "\nisoline readiness"},
			{"Read what a rule in a dry run would do", "kubectl get nrr burn-in -o jsonpath='{.status.dryRunResults.summary}'"},
		}
	},
})
