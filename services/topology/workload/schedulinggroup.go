package workload

import (
	"fmt"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Kubernetes' own PodGroups differ from the others in two ways. The Job controller can make one for every
// Job, and kube-scheduler binds no pod of a group while another of its pods has a scheduling gate.

// restatesJob reports whether an object is a PodGroup that the Job controller made from a Job's own spec.
// The Job is then the gang: one that asks for nothing gets the policy basic, which would let any one pod start.
func (o *Objects) restatesJob(object *pb.Fact) bool {
	if object.Key.Kind != pb.Kind_KIND_KUBERNETES_POD_GROUP || !ofJob(object) {
		return false
	}
	return fact.Controller(o.get(pb.Kind_KIND_JOB, object.Key.Namespace, fact.Controller(object).Name)) == nil
}

// readSchedulingGroup finds out whether some of the gang's pods can be bound while others are still gated.
func (g *Group) readSchedulingGroup() {
	elastic := g.Minimum < g.Size
	g.Indivisible = elastic && g.willGetPodGroup() || slices.ContainsFunc(g.pods, func(pod *pb.Fact) bool {
		return pod.GetPod().GetSpec().GetPodGroup() != "" && Managed(pod)
	})
	if g.Indivisible && elastic && !g.Started {
		addNote(&g.Warnings, fmt.Sprintf(
			"all %d pods must fit, and not only the minimum of %d: kube-scheduler binds no pod of a Kubernetes PodGroup while another is gated", g.Size, g.Minimum))
	}
}

// willGetPodGroup reports whether the Job controller will put a manifest's gated pods in a PodGroup. It
// does so for a Job that has no controller, if the feature gate WorkloadWithJob is on.
func (g *Group) willGetPodGroup() bool {
	o := g.objects
	i := slices.IndexFunc(g.Controllers, isTopLevelJob)
	if o.declared == nil || i < 0 || !slices.ContainsFunc(g.pods, gate.Closed) {
		return false
	}
	if p := o.plans[g.Controllers[i].Uid]; p != nil && p.hasScheduling {
		return true
	}
	const kind = pb.Kind_KIND_KUBERNETES_POD_GROUP
	if o.state == nil {
		return false
	}
	if o.seek(fact.FreshnessKey(kind)); !o.state.Complete(kind) || o.state.Absent(kind) {
		return false
	}
	// No API shows the feature gate, but the cluster's other Jobs do.
	o.readAll = true
	for group := range o.state.All(kind) {
		if ofJob(group) {
			return true
		}
	}
	for job := range o.state.All(pb.Kind_KIND_JOB) {
		if isTopLevelJob(job) {
			return false
		}
	}
	addNote(&g.NotEvaluated, "whether the Job controller makes a PodGroup for the Job, in which case all of its pods must fit")
	return false
}

func isTopLevelJob(f *pb.Fact) bool { return isJob(f) && fact.Controller(f) == nil }
