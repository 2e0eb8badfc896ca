package workloadapi

import corev1 "k8s.io/api/core/v1"

// PyTorchJobSpec is that of kubeflow.org/v1.
type PyTorchJobSpec struct {
	RunPolicy RunPolicy              `json:"runPolicy,omitzero"`
	Replicas  map[string]ReplicaSpec `json:"pytorchReplicaSpecs,omitempty"`
	Elastic   struct {
		Min *int32 `json:"minReplicas,omitempty"`
		Max *int32 `json:"maxReplicas,omitempty"`
	} `json:"elasticPolicy,omitzero"`
}

// MPIJobSpec is that of kubeflow.org/v2beta1.
type MPIJobSpec struct {
	RunPolicy RunPolicy `json:"runPolicy,omitzero"`
	Replicas  struct {
		Launcher ReplicaSpec  `json:"Launcher,omitzero"`
		Worker   *ReplicaSpec `json:"Worker,omitempty"`
	} `json:"mpiReplicaSpecs,omitzero"`
	LauncherAsWorker bool   `json:"runLauncherAsWorker,omitempty"`
	LauncherCreation string `json:"launcherCreationPolicy,omitempty"`
}

// ReplicaSpec is the pods that a PyTorchJob or an MPIJob makes from one template.
type ReplicaSpec struct {
	Replicas *int32      `json:"replicas,omitempty"`
	Template PodTemplate `json:"template,omitzero"`
}

// RunPolicy is common to PyTorchJob and MPIJob.
type RunPolicy struct {
	ManagedBy  string `json:"managedBy,omitempty"`
	Scheduling struct {
		MinAvailable  *int32              `json:"minAvailable,omitempty"`
		Queue         string              `json:"queue,omitempty"`
		PriorityClass string              `json:"priorityClass,omitempty"`
		MinResources  corev1.ResourceList `json:"minResources,omitempty"`
	} `json:"schedulingPolicy,omitzero"`
}
