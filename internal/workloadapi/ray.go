package workloadapi

import corev1 "k8s.io/api/core/v1"

// RayClusterSpec is that of ray.io/v1.
type RayClusterSpec struct {
	ManagedBy   string `json:"managedBy,omitempty"`
	Autoscaling bool   `json:"enableInTreeAutoscaling,omitempty"`
	Autoscaler  struct {
		Resources *corev1.ResourceRequirements `json:"resources,omitempty"`
	} `json:"autoscalerOptions,omitzero"`
	FaultTolerance struct {
		Storage *struct{} `json:"storage,omitempty"`
		Backend string    `json:"backend,omitempty"`
	} `json:"gcsFaultToleranceOptions,omitzero"`
	History struct {
		Collector *struct{} `json:"collectorOptions,omitempty"`
	} `json:"historyServerOptions,omitzero"`
	Head    RayGroup         `json:"headGroupSpec"`
	Workers []RayWorkerGroup `json:"workerGroupSpecs,omitempty"`
}

// RayGroup is what the head and a group of workers both have.
type RayGroup struct {
	Labels   map[string]string `json:"labels,omitempty"`
	Template PodTemplate       `json:"template,omitzero"`
}

// RayWorkerGroup is the workers that a RayCluster makes from one template. Each replica is Hosts pods.
type RayWorkerGroup struct {
	RayGroup
	Name     string `json:"groupName"`
	Suspend  bool   `json:"suspend,omitempty"`
	Replicas int32  `json:"replicas,omitempty"`
	Min      int32  `json:"minReplicas,omitempty"`
	Max      *int32 `json:"maxReplicas,omitempty"`
	Hosts    *int32 `json:"numOfHosts,omitempty"`
}

// RayJobSpec is that of ray.io/v1. Only manifests are read with it.
type RayJobSpec struct {
	ManagedBy       string            `json:"managedBy"`
	Cluster         *RayClusterSpec   `json:"rayClusterSpec"`
	ClusterSelector map[string]string `json:"clusterSelector"`
	SubmissionMode  string            `json:"submissionMode"`
	Submitter       *struct{}         `json:"submitterPodTemplate"`
}

// RayServiceSpec is that of ray.io/v1. Only manifests are read with it.
type RayServiceSpec struct {
	ManagedBy string         `json:"managedBy"`
	Cluster   RayClusterSpec `json:"rayClusterConfig"`
}
