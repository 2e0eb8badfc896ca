package workload

import (
	"cmp"
	"encoding/json"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"

	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var (
	jobAdapter     = &adapter{kind: pb.Kind_KIND_JOB, read: readJob}
	cronJobAdapter = &adapter{kind: pb.Kind_KIND_CRON_JOB, read: readCronJob}
)

const legacyControllerUIDLabel = "controller-uid"

func readJob(w *podMaker) error {
	spec, err := decodeBuiltInSpec[batchv1.JobSpec](w.object)
	if err != nil {
		return err
	}
	if w.live != nil { // the fact has only spec.scheduling
		return w.jobScheduling(spec)
	}
	return w.makeJob(spec, "spec")
}

// readCronJob makes the pods of one run.
func readCronJob(w *podMaker) error {
	spec, err := decodeBuiltInSpec[batchv1.CronJobSpec](w.object)
	if err != nil {
		return err
	}
	w.noteQueue(spec.JobTemplate.Labels)
	return w.child(pb.Kind_KIND_JOB, w.name(), spec.JobTemplate.Annotations).makeJob(&spec.JobTemplate.Spec, "spec.jobTemplate.spec")
}

func (w *podMaker) makeJob(spec *batchv1.JobSpec, path string) error {
	kinds.SetJobDeadline(w.object.GetWorkload(), spec)
	w.noteManager(ptr.Deref(spec.ManagedBy, ""), batchv1.JobControllerName)
	n, errSize := jobSize(spec, path)
	template, err := w.template(&spec.Template, path+".template.spec")
	err = cmp.Or(errSize, err, w.jobScheduling(spec))
	labels := jobLabels(w.name(), 0)
	for i := 0; i < n && err == nil; i++ {
		index := strconv.Itoa(i)
		labels[len(labels)-1] = index
		var pod *plannedPod
		if pod, err = w.add(template, w.generatedName(index), labels...); err == nil {
			pod.likePrevious = i > 0
		}
	}
	return err
}

// jobScheduling reads spec.scheduling, which has the fields of the PodGroup that is made from it.
func (w *podMaker) jobScheduling(spec *batchv1.JobSpec) error {
	if spec.Scheduling == nil {
		return nil
	}
	var scheduling workloadapi.Scheduling
	data, err := json.Marshal(spec.Scheduling)
	if err = cmp.Or(err, json.Unmarshal(data, &scheduling)); err != nil {
		return err
	}
	w.hasScheduling = true
	return w.schedule(&scheduling)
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

// jobLabels returns keys and values in turn. The index comes last.
func jobLabels(job string, index int) []string {
	uid := plannedID + "-" + job
	return []string{
		batchv1.JobNameLabel, job, "job-name", job, batchv1.ControllerUidLabel, uid, legacyControllerUIDLabel, uid,
		batchv1.JobCompletionIndexAnnotation, strconv.Itoa(index),
	}
}
