package workloadapi

// JobSetSpec is that of jobset.x-k8s.io/v1alpha2.
type JobSetSpec struct {
	ManagedBy      string          `json:"managedBy,omitempty"`
	ReplicatedJobs []ReplicatedJob `json:"replicatedJobs,omitempty"`
	StartupPolicy  struct {
		Order string `json:"startupPolicyOrder,omitempty"`
	} `json:"startupPolicy,omitzero"`
	VolumeClaimPolicies []struct {
		Templates []ClaimTemplate `json:"templates,omitempty"`
	} `json:"volumeClaimPolicies,omitempty"`
}

// ReplicatedJob is the Jobs that a JobSet makes from one template.
type ReplicatedJob struct {
	Name      string      `json:"name"`
	GroupName string      `json:"groupName,omitempty"`
	Replicas  *int32      `json:"replicas,omitempty"`
	Template  JobTemplate `json:"template,omitzero"`
	DependsOn []DependsOn `json:"dependsOn,omitempty"`
}

// DependsOn names earlier Jobs that must be Ready, or Complete, before these are created.
type DependsOn struct {
	Name   string `json:"name"`
	Status string `json:"status"`
}
