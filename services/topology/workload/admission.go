package workload

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// admit does to a new pod what admission will: it gets its priority, and the gate if its namespace asks for that.
func (w *podMaker) admit(pod *corev1.Pod) {
	w.setPriority(&pod.Spec)
	ownGate := corev1.PodSchedulingGate{Name: gate.Name}
	gating := slices.ContainsFunc(w.live, gatedByAdmission) ||
		w.live == nil && w.objects.get(pb.Kind_KIND_NAMESPACE, "", w.object.Key.Namespace).GetLabels()[gate.Label] == "true"
	skipped := pod.Labels[gate.Label] == "false" || pod.Spec.NodeName != "" || !forDefaultScheduler(pod.Spec.SchedulerName)
	if gating && !skipped && !slices.Contains(pod.Spec.SchedulingGates, ownGate) {
		pod.Spec.SchedulingGates, pod.Annotations[gate.GatedBy] = append(pod.Spec.SchedulingGates, ownGate), gate.ByAdmission
	}
}

func forDefaultScheduler(name string) bool { return name == "" || name == corev1.DefaultSchedulerName }

// systemClasses are in every cluster.
var systemClasses = map[string]*pb.PriorityClass{"system-cluster-critical": {Value: 2_000_000_000}, "system-node-critical": {Value: 2_000_001_000}}

func (w *podMaker) setPriority(spec *corev1.PodSpec) {
	name := spec.PriorityClassName
	if spec.Priority != nil && name == "" {
		return
	}
	if name == "" {
		name = w.defaultPriorityClass()
	}
	switch class := w.priorityClass(name); {
	case class != nil:
		spec.PriorityClassName = name
		if spec.Priority = new(class.Value); class.NeverPreempts {
			spec.PreemptionPolicy = new(corev1.PreemptNever)
		}
	case name != "" && spec.Priority == nil:
		addNote(&w.unknownClasses, name)
	}
}

// defaultPriorityClass names the class that admission gives a pod without one, or returns "". Of several, that is the lowest.
func (w *podMaker) defaultPriorityClass() string {
	if classOf(slices.Values(w.live), "") != nil { // there was none when the gang's pods were made
		return ""
	}
	var lowest *pb.Fact
	for _, f := range w.objects.list(pb.Kind_KIND_PRIORITY_CLASS, "") {
		if c := f.GetPriorityClass(); c.GetGlobalDefault() && (lowest == nil || c.Value < lowest.GetPriorityClass().Value) {
			lowest = f
		}
	}
	return lowest.GetKey().GetName()
}

// priorityClass returns nil if a class is not known.
func (w *podMaker) priorityClass(name string) (class *pb.PriorityClass) {
	if class = classOf(slices.Values(w.live), name); class != nil || name == "" {
		return class
	}
	class = cmp.Or(w.objects.get(pb.Kind_KIND_PRIORITY_CLASS, "", name).GetPriorityClass(), systemClasses[name])
	if class == nil && w.live == nil && w.objects.state != nil && len(w.objects.list(pb.Kind_KIND_PRIORITY_CLASS, "")) == 0 {
		// The classes are not watched or not in the dump, but admission has told each pod its value.
		w.objects.readAll = true
		return classOf(w.objects.state.All(pb.Kind_KIND_POD), name)
	}
	return class
}

// classOf returns a priority class as the first pod that has it shows it, or nil.
func classOf(pods iter.Seq[*pb.Fact], name string) *pb.PriorityClass {
	for pod := range pods {
		if spec := pod.GetPod().GetSpec(); spec.GetPriorityClassName() == name {
			return &pb.PriorityClass{Value: spec.GetPriority(), NeverPreempts: spec.GetNeverPreempts()}
		}
	}
	return nil
}

// SoftRules is the line of [Manifest.NotEvaluated] for the rules that only steer the scheduler's choice among nodes.
const SoftRules = "preferred affinity and ScheduleAnyway spread, which rule out no node"

// noteUnevaluated names what a template says about placement that no answer takes into account.
func (w *podMaker) noteUnevaluated(pod *corev1.Pod) {
	spec := &pod.Spec
	if class := spec.RuntimeClassName; class != nil && spec.Overhead == nil {
		addNote(&w.manifestNotEvaluated, fmt.Sprintf("the overhead and node selector of RuntimeClass %q", *class))
	}
	w.noteQueue(pod.Labels)

	soft := slices.ContainsFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.ScheduleAnyway })
	if a := spec.Affinity; a != nil {
		soft = soft || a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0
	}
	if soft {
		addNote(&w.manifestNotEvaluated, SoftRules)
	}
}

// noteQueue names the queue or node pool to which the labels of a workload, or of its pods, assign it.
func (p *plan) noteQueue(labels map[string]string) {
	if queue := labels[kueue+"queue-name"]; queue != "" {
		addNote(&p.manifestNotEvaluated, fmt.Sprintf("the quota of Kueue's queue %.63q, and the node labels and tolerations of its flavors", queue))
	}
	if queue := labels[kai+"queue"]; queue != "" {
		addNote(&p.manifestNotEvaluated, fmt.Sprintf("the quota of KAI's queue %.63q", queue))
	}
	if pool := labels[kai+"node-pool"]; pool != "" {
		addNote(&p.manifestNotEvaluated, fmt.Sprintf("KAI's node pool %.63q", pool))
	}
}
