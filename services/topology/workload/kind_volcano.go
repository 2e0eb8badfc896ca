package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var volcanoJobAdapter = &adapter{kind: pb.Kind_KIND_VOLCANO_JOB, title: "Volcano Job", read: readVolcanoJob}

func readVolcanoJob(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.VolcanoJobSpec](w.object)
	if err != nil {
		return err
	}
	levels, err := volcanoLevels(spec.Topology, "spec.networkTopology")
	if err != nil {
		return err
	}
	if spec.Queue != "" && spec.Queue != "default" {
		addNote(&w.manifestNotEvaluated, fmt.Sprintf("the quota and node groups of Volcano's queue %.63q", spec.Queue))
	}
	var shared []corev1.Volume
	for i, volume := range spec.Volumes {
		name := cmp.Or(volume.ClaimName, fmt.Sprintf("%s-pvc-%d", w.name(), i))
		if volume.Claim != nil {
			w.createClaim(name, &corev1.PersistentVolumeClaim{Spec: *volume.Claim})
		}
		if volume.Claim != nil || volume.ClaimName != "" {
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
			shared = append(shared, corev1.Volume{Name: name, VolumeSource: source})
		}
	}

	partitions, minimums, sum := map[string]Slice{}, map[string]int{}, 0
	for i := range spec.Tasks {
		task, path := &spec.Tasks[i], fmt.Sprintf("spec.tasks[%d]", i)
		task.Name = cmp.Or(task.Name, "default"+strconv.Itoa(i))
		if err := w.makeVolcanoTask(spec, task, shared, path); err != nil {
			return err
		}
		minimum := int(task.Replicas)
		if p := task.Partition; p != nil {
			slice := Slice{Size: p.Size}
			if slice.Levels, err = volcanoLevels(p.Topology, path+".partitionPolicy.networkTopology"); err != nil {
				return err
			}
			partitions[task.Name], minimum = slice, cmp.Or(p.Minimum*p.Size, minimum)
		}
		if task.MinAvailable != nil {
			minimum = int(*task.MinAvailable)
		}
		minimums[task.Name] = min(max(minimum, 0), int(task.Replicas))
		sum += minimums[task.Name]
	}
	// Volcano ignores the tasks' minimums if the Job's is less than their sum.
	if w.minimum = cmp.Or(int(spec.MinAvailable), sum); w.minimum >= sum {
		w.roleMinimums = minimums
	}
	w.adjust = func(g *Gang) error {
		g.require(levels)
		for i := range g.Roles {
			if slice, ok := partitions[g.Roles[i].Name]; ok {
				g.Roles[i].Slices = slices.Insert(g.Roles[i].Slices, 0, slice)
			}
		}
		return nil
	}
	return nil
}

func (w *podMaker) makeVolcanoTask(job *workloadapi.VolcanoJobSpec, task *workloadapi.VolcanoTask, shared []corev1.Volume, path string) error {
	var t corev1.PodTemplateSpec
	n, err := replicaCount(&task.Replicas, path+".replicas")
	if err = cmp.Or(err, decodeStrict(task.Template.RawMessage, path+".template", &t)); err != nil {
		return err
	}
	t.Spec.Volumes = append(t.Spec.Volumes, shared...)
	t.Spec.SchedulerName = cmp.Or(t.Spec.SchedulerName, job.SchedulerName, "volcano")
	t.Spec.PriorityClassName = cmp.Or(t.Spec.PriorityClassName, job.PriorityClassName)
	template, err := w.template(&t, path+".template.spec")
	if err != nil {
		return err
	}
	for i := range n {
		pod, err := w.add(template, fmt.Sprintf("%s-%s-%d", w.name(), task.Name, i),
			volcano+"job-name", w.name(), volcano+"task-spec", task.Name, volcano+"task-index", strconv.Itoa(i))
		if err != nil {
			return err
		}
		if names := task.DependsOn.Names; len(names) > 0 {
			pod.after = fmt.Sprintf("the task %.63q is running", names[0])
		}
	}
	return nil
}

func volcanoLevels(t *workloadapi.VolcanoTopology, path string) (Levels, error) {
	if t == nil {
		return Levels{}, nil
	}
	level := Level{Name: t.TierName}
	if t.Tier != nil && t.TierName == "" {
		if level.Tier = *t.Tier; level.Tier < 1 {
			return Levels{}, fmt.Errorf("field %s.highestTierAllowed must be 1 or more", path)
		}
	}
	switch strings.ToLower(t.Mode) {
	case "", "hard":
		return Levels{Required: level}, nil
	case "soft":
		return Levels{Preferred: level}, nil
	default:
		return Levels{}, fmt.Errorf("field %s.mode: %q is not hard or soft", path, t.Mode)
	}
}
