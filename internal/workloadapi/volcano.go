package workloadapi

import corev1 "k8s.io/api/core/v1"

// VolcanoJobSpec is that of the Job of batch.volcano.sh/v1alpha1.
type VolcanoJobSpec struct {
	MinAvailable      int32            `json:"minAvailable,omitempty"`
	Queue             string           `json:"queue,omitempty"`
	SchedulerName     string           `json:"schedulerName,omitempty"`
	PriorityClassName string           `json:"priorityClassName,omitempty"`
	Topology          *VolcanoTopology `json:"networkTopology,omitempty"`
	Volumes           []struct {
		ClaimName string                            `json:"volumeClaimName,omitempty"`
		Claim     *corev1.PersistentVolumeClaimSpec `json:"volumeClaim,omitempty"`
	} `json:"volumes,omitempty"`
	Tasks []VolcanoTask `json:"tasks,omitempty"`
}

// VolcanoTask is the pods that a Volcano Job makes from one template.
type VolcanoTask struct {
	Name         string      `json:"name,omitempty"`
	Replicas     int32       `json:"replicas"`
	MinAvailable *int32      `json:"minAvailable,omitempty"`
	Template     PodTemplate `json:"template,omitzero"`
	DependsOn    struct {
		Names []string `json:"name,omitempty"`
	} `json:"dependsOn,omitzero"`
	Partition *struct {
		Size     int              `json:"partitionSize"`
		Minimum  int              `json:"minPartitions,omitempty"`
		Topology *VolcanoTopology `json:"networkTopology,omitempty"`
	} `json:"partitionPolicy,omitempty"`
}

// VolcanoTopology says how close some pods of a Volcano Job must be.
type VolcanoTopology struct {
	Mode     string `json:"mode,omitempty"`
	Tier     *int   `json:"highestTierAllowed,omitempty"`
	TierName string `json:"highestTierName,omitempty"`
}
