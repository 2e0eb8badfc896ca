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
	"k8s.io/apimachinery/pkg/util/validation/field"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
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
