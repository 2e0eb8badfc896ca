package webhook

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/gate"
)

// result is what a patch does to a pod.
type result string

const (
	gated     result = "gated"
	ungated   result = "ungated"
	unchanged result = "unchanged"
)

// operation is one step of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

const (
	gatesPath       = "/spec/schedulingGates"
	annotationsPath = "/metadata/annotations"
)

var gatedByPath = annotationsPath + "/" + strings.ReplaceAll(gate.GatedBy, "/", "~1")

// mutate returns the patch for a new pod. The API server asks again if a later webhook changes
// the pod, so a gate that admission added is removed if the pod no longer qualifies: it may now
// have a node, or another scheduler. A gate that the manifest asked for is never touched.
//
// The chart's policy makes the same patch, in templates/admission.yaml.
func mutate(pod *corev1.Pod, schedulers []string) ([]operation, result) {
	own := corev1.PodSchedulingGate{Name: gate.Name}
	index := slices.Index(pod.Spec.SchedulingGates, own)
	wanted := gate.WantedAtAdmission(pod, schedulers)
	switch {
	case wanted && index < 0:
		addGate := operation{"add", gatesPath + "/-", own}
		if len(pod.Spec.SchedulingGates) == 0 {
			addGate = operation{"add", gatesPath, []corev1.PodSchedulingGate{own}}
		}
		annotate := operation{"add", gatedByPath, gate.ByAdmission}
		if len(pod.Annotations) == 0 {
			annotate = operation{"add", annotationsPath, map[string]string{gate.GatedBy: gate.ByAdmission}}
		}
		return []operation{addGate, annotate}, gated
	case !wanted && pod.Annotations[gate.GatedBy] == gate.ByAdmission:
		patch := []operation{{Op: "remove", Path: gatedByPath}}
		if index >= 0 {
			patch = append(patch, operation{Op: "remove", Path: gatesPath + "/" + strconv.Itoa(index)})
		}
		return patch, ungated
	}
	return nil, unchanged
}
