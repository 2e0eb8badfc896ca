package workload

import (
	"cmp"
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// plannedID stands for the hashes and UIDs that controllers put in labels. No pod
// that exists has it.
const plannedID = "planned"

func readPod(w *podMaker) error {
	var pod corev1.Pod
	if err := decodeStrict(w.json, "", &pod); err != nil {
		return err
	}
	if err := w.setMetadata(&pod.ObjectMeta); err != nil {
		return err
	}
	template, err := w.template(&corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}, "spec")
	if err != nil {
		return err
	}
	if err := w.add(template, w.name); err != nil {
		return err
	}
	w.pods[0].Uid = string(pod.UID)
	return nil
}

func readDeployment(w *podMaker) error {
	var d appsv1.Deployment
	if err := decodeStrict(w.json, "", &d); err != nil {
		return err
	}
	return cmp.Or(w.setMetadata(&d.ObjectMeta), w.replicate(d.Spec.Replicas, &d.Spec.Template, appsv1.DefaultDeploymentUniqueLabelKey, plannedID))
}

func readReplicaSet(w *podMaker) error {
	var rs appsv1.ReplicaSet
	if err := decodeStrict(w.json, "", &rs); err != nil {
		return err
	}
	return cmp.Or(w.setMetadata(&rs.ObjectMeta), w.replicate(rs.Spec.Replicas, &rs.Spec.Template))
}

func (w *podMaker) replicate(replicas *int32, t *corev1.PodTemplateSpec, labels ...string) error {
	n, err := replicaCount(replicas, "spec.replicas")
	if err != nil {
		return err
	}
	template, err := w.template(t, "spec.template.spec")
	for i := 0; i < n && err == nil; i++ {
		err = w.add(template, fmt.Sprintf("%s-%d", w.name, i), labels...)
	}
	w.nameRole()
	return err
}

func readStatefulSet(w *podMaker) error {
	var set appsv1.StatefulSet
	if err := decodeStrict(w.json, "", &set); err != nil {
		return err
	}
	n, err := replicaCount(set.Spec.Replicas, "spec.replicas")
	if err = cmp.Or(w.setMetadata(&set.ObjectMeta), err); err != nil {
		return err
	}
	template, err := w.template(&set.Spec.Template, "spec.template.spec")
	if err != nil {
		return err
	}
	addClaims(template, set.Spec.VolumeClaimTemplates)
	start := 0
	if set.Spec.Ordinals != nil {
		start = int(set.Spec.Ordinals.Start)
	}
	for i := 0; i < n && err == nil; i++ {
		ordinal := strconv.Itoa(start + i)
		name := w.name + "-" + ordinal
		err = w.add(template, name, rankKey, strconv.Itoa(i),
			appsv1.PodIndexLabel, ordinal, appsv1.StatefulSetPodNameLabel, name, appsv1.StatefulSetRevisionLabel, plannedID)
	}
	w.nameRole()
	return err
}

func readJob(w *podMaker) error {
	var job batchv1.Job
	if err := decodeStrict(w.json, "", &job); err != nil {
		return err
	}
	n, err := jobSize(&job.Spec, "spec")
	if err = cmp.Or(w.setMetadata(&job.ObjectMeta), err); err != nil {
		return err
	}
	template, err := w.template(&job.Spec.Template, "spec.template.spec")
	for i := 0; i < n && err == nil; i++ {
		err = w.add(template, fmt.Sprintf("%s-%d", w.name, i), jobLabels(w.name, i)...)
	}
	w.nameRole()
	return err
}

// jobSize returns how many of a Job's pods run at once.
func jobSize(spec *batchv1.JobSpec, path string) (int, error) {
	parallelism := spec.Parallelism
	switch completions := spec.Completions; {
	case completions == nil:
	case *completions < 1 || parallelism != nil && *completions < *parallelism:
		return replicaCount(completions, path+".completions")
	}
	return replicaCount(parallelism, path+".parallelism")
}

func jobLabels(job string, index int) []string {
	return []string{
		batchv1.JobNameLabel, job, "job-name", job, batchv1.ControllerUidLabel, plannedID + "-" + job,
		batchv1.JobCompletionIndexAnnotation, strconv.Itoa(index),
	}
}
