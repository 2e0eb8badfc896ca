package main

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// volcanoJob is a gang for Volcano's scheduler. The demo has none, so its pods stay Pending.
const volcanoJob = `
apiVersion: apps/v1
kind: Deployment
metadata:
  name: finetune
  annotations: {scheduling.volcano.sh/group-min-member: "4"}
spec:
  replicas: 4
  selector: {matchLabels: {app: finetune}}
  template:
    metadata:
      labels: {app: finetune}
      annotations:
        scheduling.volcano.sh/queue-name: research
        volcano.sh/network-topology-highest-tier: "1"
    spec:
      schedulerName: volcano
      containers:
      - {name: main, image: example.com/finetune, resources: {limits: {nvidia.com/gpu: 8}}}
`

var _ = addScene(scene{
	crds:  []string{"podgroups"},
	setUp: func(ctx context.Context, d *demo) error { return d.Apply(ctx, volcanoJob) },
	ready: func(ctx context.Context, d *demo) error {
		pods, err := d.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "app=finetune"})
		if err != nil {
			return err
		}
		joined := 0
		for _, pod := range pods.Items {
			if pod.Annotations["scheduling.k8s.io/group-name"] != "" {
				joined++
			}
		}
		if joined < 4 {
			return fmt.Errorf("%d of 4 pods have a PodGroup", joined)
		}
		return nil
	},
	hints: func(*demo) []hint {
		return []hint{
			{"Delete the PodGroup of a Deployment for Volcano: it comes back", "kubectl delete podgroups --all\nkubectl get podgroups --watch"},
			{
				"Ask for a gang larger than the Deployment: the group follows, with a warning",
				"kubectl annotate deployment finetune --overwrite scheduling.volcano.sh/group-min-member=6\nkubectl get podgroups\nisoline status",
			},
		}
	},
})
