package workloadapi

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TrainingRuntimeSpec is that of a TrainingRuntime or a ClusterTrainingRuntime of trainer.kubeflow.org/v1alpha1.
type TrainingRuntimeSpec struct {
	MLPolicy *struct {
		NumNodes *int32    `json:"numNodes,omitempty"`
		Torch    *struct{} `json:"torch,omitempty"`
		JAX      *struct{} `json:"jax,omitempty"`
		XGBoost  *struct{} `json:"xgboost,omitempty"`
		MPI      *struct {
			LauncherAsNode bool `json:"runLauncherAsNode,omitempty"`
		} `json:"mpi,omitempty"`
	} `json:"mlPolicy,omitempty"`
	PodGroupPolicy struct {
		Coscheduling *struct{} `json:"coscheduling,omitempty"`
		Volcano      *struct{} `json:"volcano,omitempty"`
	} `json:"podGroupPolicy,omitzero"`
	Template struct {
		Metadata Metadata   `json:"metadata,omitzero"`
		Spec     JobSetSpec `json:"spec"`
	} `json:"template"`
}

// Metadata is the labels and annotations of a template. It encodes only the annotations that bear on placement.
type Metadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// MarshalJSON implements [json.Marshaler].
func (m Metadata) MarshalJSON() ([]byte, error) {
	return json.Marshal(trimMetadata(&metav1.ObjectMeta{Labels: m.Labels, Annotations: m.Annotations}))
}

// TrainJobSpec is that of trainer.kubeflow.org/v1alpha1. Only manifests are read with it: on a cluster the JobSet has the result.
type TrainJobSpec struct {
	Runtime struct {
		Name     string `json:"name"`
		APIGroup string `json:"apiGroup"`
		Kind     string `json:"kind"`
	} `json:"runtimeRef"`
	Trainer struct {
		NumNodes  *int32                      `json:"numNodes"`
		Resources corev1.ResourceRequirements `json:"resourcesPerNode"`
	} `json:"trainer"`
	ManagedBy string `json:"managedBy"`

	Patches []struct {
		Runtime struct {
			Template struct {
				Metadata Metadata `json:"metadata"`
				Spec     struct {
					ReplicatedJobs []struct {
						Name     string   `json:"name"`
						Template JobPatch `json:"template"`
					} `json:"replicatedJobs"`
				} `json:"spec"`
			} `json:"template"`
		} `json:"trainingRuntimeSpec"`
	} `json:"runtimePatches"`

	// Earlier releases of Trainer have these in place of runtimePatches.
	Labels            map[string]string `json:"labels"`
	Annotations       map[string]string `json:"annotations"`
	TemplateOverrides []struct {
		Targets []TargetJob `json:"targetJobs"`
		PodPatch
	} `json:"podTemplateOverrides"`
	SpecOverrides []struct {
		Targets []TargetJob `json:"targetJobs"`
		PodSpecPatch
	} `json:"podSpecOverrides"`
}

// TargetJob names a replicated Job of a runtime.
type TargetJob struct {
	Name string `json:"name"`
}

// JobPatch is a strategic merge patch for a JobTemplateSpec.
type JobPatch struct {
	Metadata Metadata `json:"metadata,omitzero"`
	Spec     struct {
		Template PodPatch `json:"template,omitzero"`
	} `json:"spec,omitzero"`
}

// PodPatch is a strategic merge patch for a PodTemplateSpec.
type PodPatch struct {
	Metadata Metadata     `json:"metadata,omitzero"`
	Spec     PodSpecPatch `json:"spec,omitzero"`
}

// PodSpecPatch has the fields of a PodSpec that a TrainJob may change.
type PodSpecPatch struct {
	NodeSelector    map[string]string          `json:"nodeSelector,omitempty"`
	Affinity        *corev1.Affinity           `json:"affinity,omitempty"`
	Tolerations     []corev1.Toleration        `json:"tolerations,omitempty"`
	SchedulingGates []corev1.PodSchedulingGate `json:"schedulingGates,omitempty"`
	Volumes         []corev1.Volume            `json:"volumes,omitempty"`
	InitContainers  []ContainerPatch           `json:"initContainers,omitempty"`
	Containers      []ContainerPatch           `json:"containers,omitempty"`
}

// ContainerPatch has only mounts, which decide whether a pod gets a JobSet's claims.
type ContainerPatch struct {
	Name         string               `json:"name"`
	VolumeMounts []corev1.VolumeMount `json:"volumeMounts,omitempty"`
}
