package deploy

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

var withKueue = flag.Bool("kueue", false, "run the test that needs the program kueue")

const queueLabel = "kueue.x-k8s.io/queue-name: training"

// Placed Job by Job, its first Job would go to the rack that has only two free nodes.
const queuedJobSet = `
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: third
  namespace: team
  labels: {` + queueLabel + `}
  annotations: {isoline.dev/required-level: ` + sandbox.RackLabel + `}
spec:
  replicatedJobs:
  - name: driver
    template:
      spec:
        template: &pod
          spec:
            containers: [{name: main, image: none, resources: {limits: {nvidia.com/gpu: 8}}}]
  - name: workers
    template: {spec: {parallelism: 2, completions: 2, template: *pod}}`

// TestUnderKueue follows docs/kueue.md.
func TestUnderKueue(t *testing.T) {
	if !*withKueue {
		t.Skip("run `make test-under-kueue`")
	}
	sb := harness.NewSandbox(t, sandbox.Options{
		APIServerFlags: servePolicies, Controllers: sandbox.WorkloadControllers, Scheduler: true,
		Operators: []sandbox.Operator{sandbox.JobSet, sandbox.Kueue},
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(sb.Log("kueue", 30))
		}
	})
	// The first rack has two free nodes. The other two have three, but the second is not of the queue's flavor.
	nodes := sandbox.Fleet{Blocks: 1, RacksPerBlock: 3, NodesPerRack: 3}.Nodes()
	for _, node := range nodes[3:6] {
		node.Labels["nvidia.com/gpu.product"] = "NVIDIA-A100-SXM4-80GB"
	}
	harness.Must(t, sb.CreateNodes(t.Context(), nodes...))
	harness.Must(t, sb.CreatePods(t.Context(), sandbox.Pod("neighbour", "b1-r1-n1", 8)))
	harness.Must(t, sb.StartKubelet())

	r := newRelease(t, sb, "isoline")
	r.helm("install", "--set=write={gangs},admission.method=policy")
	r.startPostgres()
	r.start("topology", "watcher", "writer")
	queues, err := os.ReadFile("../../deploy/kueue/queues.yaml")
	harness.Must(t, err)
	r.apply(string(queues))
	r.awaitGating(gated)

	step(t, "a Job within the quota is admitted and placed", func() {
		r.apply(job("first", 2, queueLabel))
		r.expectQueue(map[string]string{"first": "admitted"})
		r.expectPlaces("job-name=first", map[string]int{"b1-r1": 2})
	})

	step(t, "a Job and a JobSet wait for quota with no pods, though a rack is free", func() {
		r.apply(job("second", 3, queueLabel))
		r.expectQueue(map[string]string{"first": "admitted", "second": "over quota"})
		r.apply(queuedJobSet)
		r.expectQueue(map[string]string{"first": "admitted", "second": "over quota", "third": "over quota"})
		r.expectPlaces("job-name!=first", nil)
	})

	step(t, "once the Job has quota, its pods are gated until Isoline places them", func() {
		r.pods["writer"].Stop()
		r.complete("job-name=first")
		r.expectQueue(map[string]string{"first": "finished", "second": "admitted", "third": "over quota"})
		r.expectPlaces("job-name=second", map[string]int{gated: 3})
		r.start("writer")
		r.expectPlaces("job-name=second", map[string]int{"b1-r3": 3})
	})

	step(t, "the JobSet follows, as one gang in one rack", func() {
		r.complete("job-name=second")
		r.expectQueue(map[string]string{"first": "finished", "second": "finished", "third": "admitted"})
		r.expectPlaces("jobset.sigs.k8s.io/jobset-name=third", map[string]int{"b1-r3": 3})
	})
}

// expectQueue waits until Kueue's Workloads, by their owners' names, are in these states.
func (r *release) expectQueue(want map[string]string) {
	r.t.Helper()
	workloads := r.Dynamic.Resource(schema.GroupVersionResource{Group: "kueue.x-k8s.io", Version: "v1beta2", Resource: "workloads"})
	harness.EventuallyEqual(r.t, want, func() (map[string]string, error) {
		list, err := workloads.List(r.t.Context(), metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		states := map[string]string{}
		for _, item := range list.Items {
			var workload struct {
				Status struct {
					Conditions []metav1.Condition `json:"conditions"`
				} `json:"status"`
			}
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &workload); err != nil {
				return nil, err
			}
			states[item.GetOwnerReferences()[0].Name] = workloadState(workload.Status.Conditions)
		}
		return states, nil
	})
}

func workloadState(conditions []metav1.Condition) string {
	switch quota := meta.FindStatusCondition(conditions, "QuotaReserved"); {
	case meta.IsStatusConditionTrue(conditions, "Finished"):
		return "finished"
	case meta.IsStatusConditionTrue(conditions, "Admitted"):
		return "admitted"
	case quota != nil && strings.Contains(quota.Message, "insufficient unused quota"):
		return "over quota"
	}
	return fmt.Sprint(conditions)
}
