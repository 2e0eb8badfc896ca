package main

import (
	"context"
	"fmt"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/sandbox"
)

// smallJobs each keep a rack of the last block from being free. kube-scheduler places them.
var smallJobs = []struct {
	name       string
	pods, gpus int
}{{"evaluate", 2, 8}, {"notebook", 1, 2}, {"tokenize", 1, 4}}

// smallJob leaves the choice of a rack to a preference, so that the job is free to move.
func smallJob(name string, pods, gpus int, rack string) string {
	return fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: %[1]s}
spec:
  completions: %[2]d
  parallelism: %[2]d
  template:
    metadata:
      labels: {scene: plans}
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 100, preference: {matchExpressions: [{key: %[4]s, operator: In, values: [%[5]s]}]}}
      nodeSelector: {%[6]s: block-4}
      restartPolicy: Never
      containers:
      - {name: main, image: registry.example/trainer:1.0, resources: {limits: {nvidia.com/gpu: %[3]d}}}
`, name, pods, gpus, sandbox.RackLabel, rack, sandbox.BlockLabel)
}

var _ = addScene(scene{
	setUp: func(ctx context.Context, d *demo) error {
		for i, job := range smallJobs {
			if err := d.Apply(ctx, smallJob(job.name, job.pods, job.gpus, fmt.Sprint("rack-4-", i+1))); err != nil {
				return err
			}
		}
		return nil
	},
	ready: func(ctx context.Context, d *demo) error {
		want := 0
		for _, job := range smallJobs {
			want += job.pods
		}
		bound, err := d.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "scene=plans", FieldSelector: "spec.nodeName!="})
		if err == nil && len(bound.Items) < want {
			return fmt.Errorf("%d of %d pods of the small jobs are bound", len(bound.Items), want)
		}
		return err
	},
	hints: func(d *demo) []hint {
		return []hint{
			{"Ask what an urgent job would have to preempt", "isoline plan preempt --cluster east -f " + quote(d.path(filepath.Join("examples", "job-urgent.yaml")))},
			{"See how the free GPUs lie, and which moves would free nodes and racks", "isoline capacity --cluster east\nisoline plan defrag --cluster east"},
			{"Drain a rack on paper, and see what runs where", "isoline plan drain --cluster east -l " + sandbox.RackLabel + "=rack-4-1\nisoline workloads --cluster east"},
		}
	},
})
