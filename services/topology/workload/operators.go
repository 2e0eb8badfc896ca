package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// This file has what the adapters for Kubeflow, KubeRay and Grove share.

// statesGang reports whether a pod names its gang or gives its size.
func statesGang(pod *pb.Fact) bool { return pod.Annotations[SizeKey] != "" || GangName(pod) != "" }

// decidesSize reports whether the object's spec says how many pods start the gang. It does not if an
// annotation says so, or if the gang that is being read is another object's.
func (w *podMaker) decidesSize() bool {
	return (w.live == nil || w.gang.Kind == w.ref[0].Kind) && w.object.Annotations[SizeKey] == "" &&
		!slices.ContainsFunc(w.live, statesGang) &&
		!slices.ContainsFunc(w.pods, func(pod *plannedPod) bool { return statesGang(pod.Fact) })
}

// needFirst lets the gang start with the first n of some pods.
func (w *podMaker) needFirst(n int, pods []*plannedPod) {
	for i, pod := range pods {
		role := roleOf(pod.Fact)
		needed := w.roleMinimums[role]
		if i < n {
			needed++
		}
		w.roleMinimums[role] = needed
	}
}

// isHelperJob reports whether the gang is a Job that only serves its owner's gang: the submitter of
// a RayJob, or a launcher that is not placed with its workers. The owner's size is not its own.
func (g *Group) isHelperJob() bool {
	return g.Kind == "Job" && slices.ContainsFunc(g.owners, func(owner *pb.Fact) bool {
		return owner.Key.Kind == pb.Kind_KIND_RAY_JOB || owner.Key.Kind == pb.Kind_KIND_MPI_JOB
	})
}

// editedTemplate is rawTemplate for a controller that adds to its pods. Edit is given at least one container.
func (w *podMaker) editedTemplate(raw workloadapi.PodTemplate, path string, edit func(*corev1.PodSpec)) (*pb.Fact, error) {
	var t corev1.PodTemplateSpec
	if err := decodeStrict(raw.RawMessage, path, &t); err != nil {
		return nil, err
	}
	if len(t.Spec.Containers) > 0 {
		edit(&t.Spec)
	}
	return w.template(&t, path+".spec")
}

// addPort gives a container a port unless it has one of that name. With hostNetwork that is a port of the node.
func addPort(c *corev1.Container, name string, port int32) {
	if !slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return name != "" && p.Name == name }) {
		c.Ports = append(c.Ports, corev1.ContainerPort{Name: name, ContainerPort: port})
	}
}

func cpuAndMemory(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// noteManager names the controller in a field managedBy, unless it is in the operator's own domain.
func (p *plan) noteManager(managedBy, domain string) {
	if managedBy != "" && !strings.HasPrefix(managedBy, domain) {
		addNote(&p.manifestNotEvaluated, fmt.Sprintf("managedBy %.63q, which may run it in another cluster", managedBy))
	}
}

// overlay merges labels or annotations. The later ones win.
func overlay(layers ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}
