package workloadapi

import "encoding/json"

// CoschedulingPodGroupSpec is that of scheduling.x-k8s.io/v1alpha1.
type CoschedulingPodGroupSpec struct {
	MinMember    int32                      `json:"minMember,omitempty"`
	MinResources map[string]json.RawMessage `json:"minResources,omitempty"`
}

// KAIPodGroupSpec is that of scheduling.run.ai/v2alpha2.
type KAIPodGroupSpec struct {
	KAIGroup
	SubGroups []KAISubGroup `json:"subGroups,omitempty"`
}

// KAISubGroup is the pods that name it in a label, and those of the subgroups whose parent it is.
type KAISubGroup struct {
	Name   string `json:"name"`
	Parent string `json:"parent,omitempty"`
	KAIGroup
}

// KAIGroup is what a PodGroup and its subgroups can each say.
type KAIGroup struct {
	MinMember   *int32 `json:"minMember,omitempty"`
	MinSubGroup *int32 `json:"minSubGroup,omitempty"`
	Constraint  struct {
		Topology  string `json:"topology,omitempty"`
		Required  string `json:"requiredTopologyLevel,omitempty"`
		Preferred string `json:"preferredTopologyLevel,omitempty"`
	} `json:"topologyConstraint,omitzero"`
}

// Scheduling is the spec of a PodGroup of scheduling.k8s.io, and a Job's spec.scheduling.
// It names every field, so that the watcher can follow the kind from one version to the next.
type Scheduling struct {
	Policy struct {
		Basic *struct{} `json:"basic,omitempty"`
		Gang  *struct {
			MinCount int32 `json:"minCount,omitempty"`
		} `json:"gang,omitempty"`
	} `json:"schedulingPolicy,omitzero"`
	Constraints struct {
		Topology []struct {
			Key string `json:"key"`
		} `json:"topology,omitempty"`
	} `json:"schedulingConstraints,omitzero"`
	Parent         string            `json:"parentCompositePodGroupName,omitempty"`
	ResourceClaims []json.RawMessage `json:"resourceClaims,omitempty"`

	DisruptionMode      json.RawMessage `json:"disruptionMode,omitempty"`
	PodGroupTemplateRef json.RawMessage `json:"podGroupTemplateRef,omitempty"`
	WorkloadRef         json.RawMessage `json:"workloadRef,omitempty"`
	Priority            *int32          `json:"priority,omitempty"`
	PriorityClassName   string          `json:"priorityClassName,omitempty"`
	PreemptionPolicy    string          `json:"preemptionPolicy,omitempty"`
}
