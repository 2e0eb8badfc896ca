package workloadapi

// LeaderWorkerSetSpec is that of leaderworkerset.x-k8s.io/v1.
type LeaderWorkerSetSpec struct {
	Replicas      *int32 `json:"replicas,omitempty"`
	StartupPolicy string `json:"startupPolicy,omitempty"`
	Group         struct {
		Size      *int32          `json:"size,omitempty"`
		Leader    PodTemplate     `json:"leaderTemplate,omitzero"`
		Worker    PodTemplate     `json:"workerTemplate,omitzero"`
		Claims    []ClaimTemplate `json:"volumeClaimTemplates,omitempty"`
		Subgroups struct {
			Type string `json:"subGroupPolicyType,omitempty"`
			Size *int32 `json:"subGroupSize,omitempty"`
		} `json:"subGroupPolicy,omitzero"`
	} `json:"leaderWorkerTemplate"`
}
