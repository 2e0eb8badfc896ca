package workload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// podMaker turns one object of a manifest into the pods that its controller would make.
type podMaker struct {
	*manifestParser
	json            []byte
	name, namespace string
	annotations     map[string]string

	pods []*pb.Fact
	// adjust, if set, applies what the object says in fields rather than annotations.
	adjust func(*Gang)
}

func (w *podMaker) setMetadata(meta *metav1.ObjectMeta) error {
	if meta.Name == "" && meta.GenerateName == "" {
		return fmt.Errorf("field metadata.name is missing")
	}
	w.name = cmp.Or(meta.Name, fmt.Sprintf("%s%d", meta.GenerateName, w.workloads))
	w.namespace, w.annotations = cmp.Or(meta.Namespace, w.manifestParser.namespace), meta.Annotations
	return nil
}

func normalize(kind pb.Kind, object runtime.Object) *pb.Fact {
	return kinds.ByID(kind).Normalize(object)
}

// template returns the fact that a template's pods start from. Path is where its
// spec lies. It inherits annotations from its owners, nearest first, and then from the workload.
func (w *podMaker) template(t *corev1.PodTemplateSpec, path string, owners ...map[string]string) (*pb.Fact, error) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: t.Labels, Annotations: map[string]string{}}, Spec: *t.Spec.DeepCopy()}
	for _, annotations := range slices.Backward(slices.Concat([]map[string]string{t.Annotations}, owners, []map[string]string{w.annotations})) {
		maps.Copy(pod.Annotations, annotations)
	}
	setDefaults(&pod.Spec)
	if err := validate(pod, field.NewPath(path)); err != nil {
		return nil, err
	}
	if class := pod.Spec.RuntimeClassName; class != nil && pod.Spec.Overhead == nil {
		addNote(&w.NotEvaluated, fmt.Sprintf("the overhead and node selector of RuntimeClass %q", *class))
	}
	return normalize(pb.Kind_KIND_POD, pod), nil
}

// addClaims gives each pod of a template its own claim from each claim template.
func addClaims(template *pb.Fact, claims []corev1.PersistentVolumeClaim) {
	spec := template.GetPod().Spec
	for i := range claims {
		name, body := claims[i].Name, normalize(pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, &claims[i]).GetPersistentVolumeClaim()
		spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v *pb.PodVolume) bool { return v.Name == name })
		spec.Volumes = append(spec.Volumes, &pb.PodVolume{Name: name, Source: &pb.PodVolume_ClaimTemplate{ClaimTemplate: body}})
	}
}

// replicaCount checks a field that says how many there are of something; it is 1 if unset.
func replicaCount(n *int32, path string) (int, error) {
	switch {
	case n == nil:
		return 1, nil
	case *n < 0:
		return 0, fmt.Errorf("field %s: %d is negative", path, *n)
	case *n > MaxPods:
		return 0, fmt.Errorf("field %s: %d is more than the limit of %d pods", path, *n, MaxPods)
	}
	return int(*n), nil
}

// add makes one pod from a template, with the labels that its controller would
// add, given as keys and values in turn.
func (w *podMaker) add(template *pb.Fact, name string, labels ...string) error {
	key := fact.Key{Kind: pb.Kind_KIND_POD, Namespace: w.namespace, Name: name}
	switch {
	case w.names[key]:
		return fmt.Errorf("field metadata.name: there is already a pod named %s", name)
	case len(w.names) == MaxPods:
		return fmt.Errorf("the manifest has more than the limit of %d pods", MaxPods)
	}
	w.names[key] = true

	spec := template.GetPod().Spec
	if w.rules += len(spec.Volumes) + len(spec.PodAffinity) + len(spec.PodAntiAffinity) + len(spec.Spread); w.rules > maxAllRules {
		return fmt.Errorf("the pods have more than the limit of %d volumes and rules of affinity and spread in all", maxAllRules)
	}
	pod := &pb.Fact{Key: key.Proto(), Labels: template.Labels, Annotations: template.Annotations, Body: template.Body}
	if len(labels) > 0 {
		if w.labels += len(template.Labels); w.labels > maxLabels {
			return fmt.Errorf("the pods have more than the limit of %d labels in all", maxLabels)
		}
		pod.Labels = make(map[string]string, len(template.Labels)+len(labels)/2)
		maps.Copy(pod.Labels, template.Labels)
		for pair := range slices.Chunk(labels, 2) {
			pod.Labels[pair[0]] = pair[1]
		}
	}
	w.pods = append(w.pods, pod)
	return nil
}

// These bound what a small manifest can grow into.
const (
	maxLabels   = 1_000_000
	maxAllRules = 100_000
)

// setDefaults does what the API server and its default admission do to a new pod.
func setDefaults(spec *corev1.PodSpec) {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Resources.Requests = withDefaults(c.Resources.Requests, c.Resources.Limits)
			for j := range c.Ports {
				if spec.HostNetwork {
					c.Ports[j].HostPort = cmp.Or(c.Ports[j].HostPort, c.Ports[j].ContainerPort)
				}
			}
		}
	}
	if r := spec.Resources; r != nil && len(r.Limits) > 0 {
		sum := resourcehelper.AggregateContainerRequests(&corev1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{})
		maps.DeleteFunc(sum, func(name corev1.ResourceName, _ resource.Quantity) bool {
			return name != corev1.ResourceCPU && name != corev1.ResourceMemory
		})
		r.Requests = withDefaults(withDefaults(r.Requests, sum), r.Limits)
	}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		stated := slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == key || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		})
		if !stated {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute})
		}
	}
}

func withDefaults(list, defaults corev1.ResourceList) corev1.ResourceList {
	merged := corev1.ResourceList{}
	maps.Copy(merged, defaults)
	maps.Copy(merged, list)
	return merged
}

// maxRules bounds each list of a pod's rules, since each is checked on every node.
const maxRules = 256

// validate refuses those of the API server's faults that would change an answer.
func validate(pod *corev1.Pod, path *field.Path) error {
	spec := &pod.Spec
	if len(spec.Containers) == 0 {
		return fmt.Errorf("field %s is missing", path.Child("containers"))
	}
	if len(spec.Volumes) > maxRules || len(spec.TopologySpreadConstraints) > maxRules {
		return fmt.Errorf("field %s: more than the limit of %d volumes or spread constraints", path, maxRules)
	}
	for i, t := range spec.Tolerations {
		if !slices.Contains([]corev1.TolerationOperator{"", "Equal", "Exists", "Lt", "Gt"}, t.Operator) {
			return fmt.Errorf("field %s: %q is not Equal or Exists", path.Child("tolerations").Index(i).Child("operator"), t.Operator)
		}
	}
	for i, c := range spec.TopologySpreadConstraints {
		at := path.Child("topologySpreadConstraints").Index(i)
		if c.MaxSkew < 1 {
			return fmt.Errorf("field %s must be 1 or more", at.Child("maxSkew"))
		}
		if c.WhenUnsatisfiable != corev1.DoNotSchedule && c.WhenUnsatisfiable != corev1.ScheduleAnyway {
			return fmt.Errorf("field %s: %q is not DoNotSchedule or ScheduleAnyway", at.Child("whenUnsatisfiable"), c.WhenUnsatisfiable)
		}
		if err := validateTerm(corev1.PodAffinityTerm{TopologyKey: c.TopologyKey, LabelSelector: c.LabelSelector}, at); err != nil {
			return err
		}
	}
	if spec.Affinity == nil {
		return nil
	}
	return validateAffinity(spec.Affinity, path.Child("affinity"))
}

func validateAffinity(affinity *corev1.Affinity, path *field.Path) error {
	const required = "requiredDuringSchedulingIgnoredDuringExecution"
	if a := affinity.NodeAffinity; a != nil && a.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		if _, err := nodeaffinity.NewNodeSelector(a.RequiredDuringSchedulingIgnoredDuringExecution, field.WithPath(path.Child("nodeAffinity", required))); err != nil {
			return fmt.Errorf("field %s", strings.Trim(err.Error(), "[]"))
		}
	}
	terms := map[string][]corev1.PodAffinityTerm{}
	if a := affinity.PodAffinity; a != nil {
		terms["podAffinity"] = a.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if a := affinity.PodAntiAffinity; a != nil {
		terms["podAntiAffinity"] = a.RequiredDuringSchedulingIgnoredDuringExecution
	}
	for _, name := range slices.Sorted(maps.Keys(terms)) {
		if len(terms[name]) > maxRules {
			return fmt.Errorf("field %s: more than the limit of %d terms", path.Child(name, required), maxRules)
		}
		for i, term := range terms[name] {
			if err := validateTerm(term, path.Child(name, required).Index(i)); err != nil {
				return err
			}
		}
	}
	return nil
}

func validateTerm(term corev1.PodAffinityTerm, path *field.Path) error {
	if term.TopologyKey == "" {
		return fmt.Errorf("field %s is missing", path.Child("topologyKey"))
	}
	if _, err := metav1.LabelSelectorAsSelector(term.LabelSelector); err != nil {
		return fmt.Errorf("field %s: %w", path.Child("labelSelector"), err)
	}
	if _, err := metav1.LabelSelectorAsSelector(term.NamespaceSelector); err != nil {
		return fmt.Errorf("field %s: %w", path.Child("namespaceSelector"), err)
	}
	return nil
}

// nameRole names the workload's one role after it, unless its pods name their own.
func (w *podMaker) nameRole() {
	w.adjust = func(g *Gang) {
		if role := &g.Roles[0]; role.Name == DefaultRole {
			role.Name = w.name
		}
	}
}
