package workload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const kubeflow = "training.kubeflow.org/"

var pyTorchJobAdapter = &adapter{kind: pb.Kind_KIND_PY_TORCH_JOB, read: readPyTorchJob}

func readPyTorchJob(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.PyTorchJobSpec](w.object)
	if err != nil {
		return err
	}
	keys := map[string]string{} // by role; the operator takes them in any case
	for _, key := range slices.Sorted(maps.Keys(spec.Replicas)) {
		role := strings.ToLower(key)
		if role != "master" && role != "worker" {
			return fmt.Errorf("field spec.pytorchReplicaSpecs: %.63q is not Master or Worker", key)
		}
		keys[role] = cmp.Or(keys[role], key)
	}
	for _, role := range slices.Sorted(maps.Keys(keys)) {
		if err := w.makePyTorchReplicas(spec.Replicas[keys[role]], role, keys["master"] != "", "spec.pytorchReplicaSpecs."+keys[role]); err != nil {
			return err
		}
	}
	// An elastic job's minimum counts the master too. With only a maximum, that is also the minimum.
	return w.readRunPolicy(&spec.RunPolicy, cmp.Or(spec.Elastic.Min, spec.Elastic.Max), w.pods)
}

func (w *podMaker) makePyTorchReplicas(replicas workloadapi.ReplicaSpec, role string, hasMaster bool, path string) error {
	n, errCount := replicaCount(replicas.Replicas, path+".replicas")
	template, err := w.editedTemplate(replicas.Template, path+".template", func(pod *corev1.PodSpec) {
		main := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == "pytorch" })
		addPort(&pod.Containers[max(main, 0)], "pytorchjob-port", 23456)
		if role == "worker" && hasMaster {
			pod.InitContainers = append(pod.InitContainers, corev1.Container{
				Name: "init-pytorch", Resources: corev1.ResourceRequirements{Requests: cpuAndMemory("50m", "10Mi"), Limits: cpuAndMemory("100m", "20Mi")},
			})
		}
	})
	err = cmp.Or(errCount, err)
	for i := 0; i < n && err == nil; i++ {
		labels := []string{
			kubeflow + "operator-name", "pytorchjob-controller", kubeflow + "job-name", w.name(),
			kubeflow + "replica-type", role, kubeflow + "replica-index", strconv.Itoa(i),
		}
		if role == "master" || !hasMaster && i == 0 {
			labels = append(labels, kubeflow+"job-role", "master")
		}
		_, err = w.add(template, fmt.Sprintf("%s-%s-%d", w.name(), role, i), labels...)
	}
	return err
}

// readRunPolicy lets the gang start with the first of its pods, as many as the policy says, or else
// as minimum does. That may be nil.
func (w *podMaker) readRunPolicy(policy *workloadapi.RunPolicy, minimum *int32, pods []*plannedPod) error {
	w.noteManager(policy.ManagedBy, "kubeflow.org/")
	scheduling := &policy.Scheduling
	if scheduling.Queue != "" || scheduling.PriorityClass != "" || len(scheduling.MinResources) > 0 {
		addNote(&w.manifestNotEvaluated, "the queue, priorityClass and minResources of runPolicy.schedulingPolicy")
	}
	switch minimum = cmp.Or(scheduling.MinAvailable, minimum); {
	case minimum == nil:
	case *minimum < 0:
		return fmt.Errorf("field spec: the minimum of %d pods is negative", *minimum)
	case w.decidesSize():
		w.needFirst(max(int(*minimum), 1), pods)
	}
	return nil
}
