package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/integration/sandbox"
)

// An ungatedJob is placed by kube-scheduler, with one pod on each of its nodes.
type ungatedJob struct {
	name  string
	gpus  int
	nodes []string
}

// The first three each keep a rack of the last block from being free. The last is scattered.
var ungatedJobs = []ungatedJob{
	{"evaluate", 8, []string{"b4-r1-n3", "b4-r1-n9"}},
	{"notebook", 2, []string{"b4-r2-n16"}},
	{"tokenize", 4, []string{"b4-r3-n16"}},
	{"embed", 8, []string{"b1-r1-n18", "b1-r2-n18", "b2-r1-n18", "b2-r2-n18"}},
}

// manifest only prefers the job's nodes, so that a plan is free to move it.
func (j ungatedJob) manifest() string {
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
          - {weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[4]s]}]}}
      restartPolicy: Never
      containers:
      - {name: main, image: registry.example/trainer:1.0, resources: {limits: {nvidia.com/gpu: %[3]d}}}
`, j.name, len(j.nodes), j.gpus, strings.Join(j.nodes, ", "))
}

var _ = addScene(scene{
	setUp: func(ctx context.Context, d *demo) error {
		want := 0
		for _, job := range ungatedJobs {
			if err := d.Apply(ctx, job.manifest()); err != nil {
				return err
			}
			want += len(job.nodes)
		}
		// Isoline must see these pods on their nodes when it starts, so that its own placements are the same in every run.
		return wait.PollUntilContextTimeout(ctx, pollInterval, patience, true, func(ctx context.Context) (bool, error) {
			bound, err := d.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "scene=plans", FieldSelector: "spec.nodeName!="})
			return err == nil && len(bound.Items) == want, err
		})
	},
	hints: func(d *demo) []hint {
		return []hint{
			{"Ask what an urgent job would have to preempt", "isoline plan preempt --cluster east -f " + quote(d.path(filepath.Join("examples", "job-urgent.yaml")))},
			{"See how fragmented the free GPUs are, and which moves would free nodes and racks", "isoline capacity --cluster east\nisoline plan defrag --cluster east"},
			{"Ask what draining a rack would move, and see which jobs are scattered", "isoline plan drain --cluster east -l " + sandbox.RackLabel + "=rack-4-1\nisoline workloads --cluster east"},
		}
	},
})
