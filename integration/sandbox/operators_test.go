package sandbox_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

func TestOperatorsRunTheirWorkloads(t *testing.T) {
	t.Parallel()
	s := harness.NewSandbox(t, sandbox.Options{
		Operators:   []sandbox.Operator{sandbox.JobSet, sandbox.LeaderWorkerSet},
		Controllers: sandbox.WorkloadControllers,
		Scheduler:   true,
	})
	must(t, s.CreateNodes(t.Context(), sandbox.Node("a", "block", "rack")))
	must(t, s.StartKubelet())

	// expect waits until the pods that have a label, counted by its value and their state, are as wanted.
	expect := func(t *testing.T, label string, want map[string]int) {
		t.Helper()
		harness.EventuallyEqual(t, want, func() (map[string]int, error) {
			pods, err := s.Pods(t.Context(), "default", label)
			count := map[string]int{}
			for _, pod := range pods {
				state := string(pod.Status.Phase)
				if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
					return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
				}) {
					state = "Ready"
				}
				count[pod.Labels[label]+" "+state]++
			}
			return count, err
		})
	}
	pods := func(t *testing.T, selector string) []corev1.Pod {
		t.Helper()
		pods, err := s.Pods(t.Context(), "default", selector)
		must(t, err)
		return pods
	}

	t.Run("a JobSet starts its Jobs as they depend on each other", func(t *testing.T) {
		const role = "jobset.sigs.k8s.io/replicatedjob-name"
		s.KeepUnready(func(pod *corev1.Pod) bool { return pod.Labels[role] == "driver" })
		// The webhook supplies the completion mode, the restart policy and the success policy.
		must(t, s.Apply(t.Context(), `
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: train}
spec:
  failurePolicy: {maxRestarts: 1}
  replicatedJobs:
  - name: fetch
    template: {spec: {template: &pod {spec: {containers: [{name: main, image: none}]}}}}
  - name: driver
    dependsOn: [{name: fetch, status: Complete}]
    template: {spec: {template: *pod}}
  - name: workers
    dependsOn: [{name: driver, status: Ready}]
    template: {spec: {parallelism: 2, completions: 2, backoffLimit: 0, template: *pod}}`))
		expect(t, role, map[string]int{"fetch Ready": 1})
		must(t, s.CompletePods(t.Context(), pods(t, role+"=fetch")...))
		expect(t, role, map[string]int{"fetch Succeeded": 1, "driver Running": 1})
		time.Sleep(time.Second) // The Job controller's delay before it reports Ready pods.
		expect(t, role, map[string]int{"fetch Succeeded": 1, "driver Running": 1})
		s.KeepUnready(nil)
		expect(t, role, map[string]int{"fetch Succeeded": 1, "driver Ready": 1, "workers Ready": 2})

		must(t, s.FailPods(t.Context(), pods(t, role+"=workers")[0]))
		expect(t, "jobset.sigs.k8s.io/restart-attempt", map[string]int{"1 Ready": 1})

		jobSets := schema.GroupVersionResource{Group: "jobset.x-k8s.io", Version: "v1alpha2", Resource: "jobsets"}
		must(t, s.Dynamic.Resource(jobSets).Namespace("default").Delete(t.Context(), "train", metav1.DeleteOptions{}))
		expect(t, role, nil)
	})

	t.Run("a LeaderWorkerSet makes workers once the leader is Ready", func(t *testing.T) {
		const index = "leaderworkerset.sigs.k8s.io/worker-index" // The pod webhook sets it on workers.
		s.KeepUnready(func(pod *corev1.Pod) bool { return pod.Labels[index] == "0" })
		must(t, s.Apply(t.Context(), `
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: serve}
spec:
  startupPolicy: LeaderReady
  leaderWorkerTemplate:
    size: 3
    workerTemplate: {spec: {containers: [{name: main, image: none}]}}`))
		expect(t, index, map[string]int{"0 Running": 1})
		s.KeepUnready(nil)
		expect(t, index, map[string]int{"0 Ready": 1, "1 Ready": 1, "2 Ready": 1})
	})
}
