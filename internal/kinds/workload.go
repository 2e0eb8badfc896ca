package kinds

import (
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func workload(owner metav1.Object, template *corev1.PodTemplateSpec, f *pb.Fact) *pb.Workload {
	w := &pb.Workload{SchedulerName: fact.Text(template.Spec.SchedulerName)}
	f.Annotations = annotations(owner, workloadapi.PodAnnotations...)
	f.Body = &pb.Fact_Workload{Workload: w}
	return w
}

func replicaSet(rs *appsv1.ReplicaSet, f *pb.Fact) {
	workload(rs, &rs.Spec.Template, f).Replicas = new(ptr.Deref(rs.Spec.Replicas, 1))
}

func statefulSet(set *appsv1.StatefulSet, f *pb.Fact) {
	w := workload(set, &set.Spec.Template, f)
	w.Replicas = new(ptr.Deref(set.Spec.Replicas, 1))
	w.UpdateRevision = set.Status.UpdateRevision
	w.OrderedReady = set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
	if set.Spec.Ordinals != nil {
		w.FirstOrdinal = set.Spec.Ordinals.Start
	}
	if w.OrderedReady && *w.Replicas > 1 { // its later pods are known only from the template
		setSpec(f, appsv1.StatefulSetSpec{
			Replicas: set.Spec.Replicas, Ordinals: set.Spec.Ordinals, Template: workloadapi.TrimPodTemplate(&set.Spec.Template),
			VolumeClaimTemplates: convert(set.Spec.VolumeClaimTemplates, func(c corev1.PersistentVolumeClaim) corev1.PersistentVolumeClaim {
				return workloadapi.TrimClaim(&c)
			}),
		})
	}
}

func daemonSet(set *appsv1.DaemonSet, f *pb.Fact) {
	workload(set, &set.Spec.Template, f).TemplateGeneration = fact.Text(set.Annotations[appsv1.DeprecatedTemplateGeneration])
}

func job(j *batchv1.Job, f *pb.Fact) {
	parallelism := ptr.Deref(j.Spec.Parallelism, 1)
	w, completions := workload(j, &j.Spec.Template, f), ptr.Deref(j.Spec.Completions, parallelism)
	w.Replicas = new(min(parallelism, completions))
	left := completions - j.Status.Succeeded - countIndexes(ptr.Deref(j.Status.FailedIndexes, ""))
	w.Spent = max(*w.Replicas-max(left, 0), 0)
	if j.Spec.Scheduling != nil {
		setSpec(f, batchv1.JobSpec{Scheduling: j.Spec.Scheduling})
	}
	SetJobDeadline(w, &j.Spec)
	if w.ActiveDeadlineSeconds > 0 {
		w.StartTime = timestamp(j.Status.StartTime)
	}
}

// SetJobDeadline fills in what a Job's spec says about how long it may run.
func SetJobDeadline(w *pb.Workload, spec *batchv1.JobSpec) {
	w.ActiveDeadlineSeconds = ptr.Deref(spec.ActiveDeadlineSeconds, 0)
	w.OutlastsPodDeadline = spec.Template.Spec.ActiveDeadlineSeconds != nil && ptr.Deref(spec.Completions, 0) > ptr.Deref(spec.Parallelism, 1)
}

// countIndexes counts the indexes in a list such as "1,3-5".
func countIndexes(list string) (count int32) {
	for span := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(span, "-")
		first, err := strconv.ParseInt(from, 10, 32)
		last, _ := strconv.ParseInt(to, 10, 32) // 0 for a single index
		if err == nil {
			count += int32(max(last-first, 0)) + 1
		}
	}
	return count
}
