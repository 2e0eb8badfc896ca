package workloadapi

import "encoding/json"

// PodGangSpec is that of scheduler.grove.io/v1alpha1.
type PodGangSpec struct {
	Groups     []PodGangGroup    `json:"podgroups,omitempty"`
	Constraint PodGangConstraint `json:"topologyConstraint,omitzero"`
	GroupSets  []PodGangGroupSet `json:"topologyConstraintGroupConfigs,omitempty"`
}

// PodGangGroup is the pods of the PodClique of the same name.
type PodGangGroup struct {
	Name        string            `json:"name"`
	MinReplicas int32             `json:"minReplicas"`
	Constraint  PodGangConstraint `json:"topologyConstraint,omitzero"`
}

// PodGangGroupSet confines several groups together.
type PodGangGroupSet struct {
	Name       string            `json:"name"`
	Groups     []string          `json:"podGroupNames,omitempty"`
	Constraint PodGangConstraint `json:"topologyConstraint,omitzero"`
}

// PodGangConstraint gives levels as label keys.
type PodGangConstraint struct {
	Pack Pack `json:"packConstraint,omitzero"`
}

// Pack says how close some of Grove's pods must be, and should be.
type Pack struct {
	Required  string `json:"required,omitempty"`
	Preferred string `json:"preferred,omitempty"`
}

// PodCliqueSetSpec is that of grove.io/v1alpha1. Only manifests are read with it.
type PodCliqueSetSpec struct {
	Replicas int32 `json:"replicas"`
	Template struct {
		GroveScope
		PriorityClassName string         `json:"priorityClassName"`
		Cliques           []Clique       `json:"cliques"`
		ScalingGroups     []ScalingGroup `json:"podCliqueScalingGroups"`
	} `json:"template"`
}

// GroveScope is what a PodCliqueSet, a scaling group and a clique can each say about their pods.
type GroveScope struct {
	// Constraint gives levels by the names that a ClusterTopologyBinding has for them.
	Constraint *struct {
		Topology   string `json:"topologyName"`
		Pack       Pack   `json:"pack"`
		PackDomain string `json:"packDomain"`
	} `json:"topologyConstraint"`
	ResourceSharing []struct{}        `json:"resourceSharing"`
	Annotations     map[string]string `json:"annotations"`
}

// Clique is the pods that a PodCliqueSet makes from one template.
type Clique struct {
	GroveScope
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels"`
	Spec   struct {
		Replicas     int32           `json:"replicas"`
		MinAvailable *int32          `json:"minAvailable"`
		Pod          json.RawMessage `json:"podSpec"`
	} `json:"spec"`
}

// ScalingGroup is cliques that are replicated together.
type ScalingGroup struct {
	GroveScope
	Name         string   `json:"name"`
	Cliques      []string `json:"cliqueNames"`
	Replicas     *int32   `json:"replicas"`
	MinAvailable *int32   `json:"minAvailable"`
}

// ClusterTopologyBindingSpec is that of grove.io/v1alpha1.
type ClusterTopologyBindingSpec struct {
	Levels []struct {
		Domain string `json:"domain"`
		Key    string `json:"key"`
	} `json:"levels"`
}
