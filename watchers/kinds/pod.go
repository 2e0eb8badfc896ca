package kinds

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// schedulingAnnotations are the prefixes under which pods and their owners say how to place them.
var schedulingAnnotations = []string{
	"isoline.dev/",
	"volcano.sh/", "scheduling.volcano.sh/", "scheduling.k8s.io/",
	"kueue.x-k8s.io/", "kai.scheduler/", "pod-group-name",
	"batch.kubernetes.io/job-completion-index", "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/",
	"deployment.kubernetes.io/",
}

var podPhases = map[corev1.PodPhase]pb.PodPhase{
	corev1.PodPending:   pb.PodPhase_POD_PHASE_PENDING,
	corev1.PodRunning:   pb.PodPhase_POD_PHASE_RUNNING,
	corev1.PodSucceeded: pb.PodPhase_POD_PHASE_SUCCEEDED,
	corev1.PodFailed:    pb.PodPhase_POD_PHASE_FAILED,
}

func pod(p *corev1.Pod, f *pb.Fact) {
	body := &pb.Pod{
		NodeName:          p.Spec.NodeName,
		Phase:             podPhases[p.Status.Phase],
		NominatedNodeName: p.Status.NominatedNodeName,
		SchedulingGates:   convert(p.Spec.SchedulingGates, func(g corev1.PodSchedulingGate) string { return g.Name }),
		Spec:              podSpec(p),
	}
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable {
			body.UnschedulableTime = timestamp(&c.LastTransitionTime)
		}
	}
	f.Annotations = annotations(p, schedulingAnnotations...)
	f.Body = &pb.Fact_Pod{Pod: body}
}

func podSpec(p *corev1.Pod) *pb.PodSpec {
	// A pod that is not running has no resources in its status, so this gives its spec.
	withResizes := resource.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}
	spec := &pb.PodSpec{
		SchedulerName:     text(p.Spec.SchedulerName),
		Priority:          ptr.Deref(p.Spec.Priority, 0),
		PriorityClassName: p.Spec.PriorityClassName,
		Requests:          amounts(resource.PodRequests(p, withResizes)),
		Limits:            amounts(resource.PodLimits(p, withResizes)),
		NodeSelector:      p.Spec.NodeSelector,
		Tolerations:       convert(p.Spec.Tolerations, toleration),
	}
	if a := p.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		spec.NodeAffinity = nodeSelector(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return spec
}
