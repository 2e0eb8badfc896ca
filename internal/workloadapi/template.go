// Package workloadapi has the specs of the custom kinds that own or group pods, cut down to
// the fields that bear on placement.
//
// The watcher decodes a spec into one of these types and encodes it again. So a field that is
// not named here, such as a command or an env value, never leaves the cluster.
package workloadapi

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/isoline-project/isoline/internal/amount"
)

// PodAnnotations are the prefixes under which pods and their owners say how to place them. A writer
// compares a pod's annotations with those that the watcher saw, which may be of another release,
// so this list must not change.
var PodAnnotations = []string{
	"isoline.dev/",
	"volcano.sh/", "scheduling.volcano.sh/", "scheduling.k8s.io/",
	"kueue.x-k8s.io/", "kai.scheduler/", "pod-group-name",
	"batch.kubernetes.io/job-completion-index", "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/",
	"deployment.kubernetes.io/",
}

// GPUShareAnnotations are those with which a pod asks KAI for part of a GPU.
var GPUShareAnnotations = []string{"gpu-fraction", "gpu-memory"}

// OwnerAnnotations are the prefixes that are kept on custom owners and in templates.
var OwnerAnnotations = slices.Concat(PodAnnotations, GPUShareAnnotations, []string{"alpha.jobset.sigs.k8s.io/"})

// PodTemplate is a PodTemplateSpec as it was written, so that a manifest's can be checked for
// unknown fields. It encodes only what bears on placement.
type PodTemplate struct{ json.RawMessage }

// MarshalJSON implements [json.Marshaler].
func (t PodTemplate) MarshalJSON() ([]byte, error) { return reencode(t.RawMessage, TrimPodTemplate) }

// JobTemplate is to a JobTemplateSpec what [PodTemplate] is to a PodTemplateSpec.
type JobTemplate struct{ json.RawMessage }

// MarshalJSON implements [json.Marshaler].
func (t JobTemplate) MarshalJSON() ([]byte, error) {
	return reencode(t.RawMessage, func(job *batchv1.JobTemplateSpec) batchv1.JobTemplateSpec {
		return batchv1.JobTemplateSpec{ObjectMeta: trimMetadata(&job.ObjectMeta), Spec: batchv1.JobSpec{
			Parallelism: job.Spec.Parallelism, Completions: job.Spec.Completions, Scheduling: job.Spec.Scheduling,
			Template: TrimPodTemplate(&job.Spec.Template),
		}}
	})
}

// ClaimTemplate is the template of a PersistentVolumeClaim. It encodes only its name and spec.
type ClaimTemplate struct{ corev1.PersistentVolumeClaim }

// MarshalJSON implements [json.Marshaler].
func (t ClaimTemplate) MarshalJSON() ([]byte, error) {
	return json.Marshal(TrimClaim(&t.PersistentVolumeClaim))
}

func reencode[T any](data []byte, trim func(*T) T) ([]byte, error) {
	if err := amount.CheckJSON[T](data); err != nil {
		return nil, err
	}
	var whole T
	if err := kjson.Unmarshal(data, &whole); err != nil {
		return nil, err
	}
	return json.Marshal(trim(&whole))
}

func trimMetadata(meta *metav1.ObjectMeta) metav1.ObjectMeta {
	kept := maps.Clone(meta.Annotations)
	maps.DeleteFunc(kept, func(key, _ string) bool {
		return !slices.ContainsFunc(OwnerAnnotations, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	return metav1.ObjectMeta{Labels: meta.Labels, Annotations: kept}
}

// TrimClaim returns what bears on placement in the template of a claim.
func TrimClaim(claim *corev1.PersistentVolumeClaim) corev1.PersistentVolumeClaim {
	meta := metav1.ObjectMeta{Name: claim.Name}
	if class, ok := claim.Annotations[corev1.BetaStorageClassAnnotation]; ok {
		meta.Annotations = map[string]string{corev1.BetaStorageClassAnnotation: class}
	}
	return corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: claim.Spec}
}

// TrimPodTemplate returns what bears on placement in a pod template.
func TrimPodTemplate(t *corev1.PodTemplateSpec) corev1.PodTemplateSpec {
	s := &t.Spec
	return corev1.PodTemplateSpec{ObjectMeta: trimMetadata(&t.ObjectMeta), Spec: corev1.PodSpec{
		InitContainers: trimContainers(s.InitContainers), Containers: trimContainers(s.Containers), Volumes: trimVolumes(s.Volumes),
		NodeName: s.NodeName, NodeSelector: s.NodeSelector, Affinity: s.Affinity, Tolerations: s.Tolerations,
		TopologySpreadConstraints: s.TopologySpreadConstraints, HostNetwork: s.HostNetwork, HostUsers: s.HostUsers,
		SchedulerName: s.SchedulerName, SchedulingGates: s.SchedulingGates, SchedulingGroup: s.SchedulingGroup,
		Priority: s.Priority, PriorityClassName: s.PriorityClassName, PreemptionPolicy: s.PreemptionPolicy,
		RuntimeClassName: s.RuntimeClassName, Overhead: s.Overhead, Resources: s.Resources, ResourceClaims: s.ResourceClaims,
	}}
}

func trimContainers(containers []corev1.Container) (kept []corev1.Container) {
	for _, c := range containers {
		trimmed := corev1.Container{Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules}
		for _, mount := range c.VolumeMounts { // a JobSet adds a claim to the pods that mount it
			trimmed.VolumeMounts = append(trimmed.VolumeMounts, corev1.VolumeMount{Name: mount.Name})
		}
		kept = append(kept, trimmed)
	}
	return kept
}

func trimVolumes(volumes []corev1.Volume) (kept []corev1.Volume) {
	for _, v := range volumes {
		source := corev1.VolumeSource{
			PersistentVolumeClaim: v.PersistentVolumeClaim,
			AWSElasticBlockStore:  v.AWSElasticBlockStore, GCEPersistentDisk: v.GCEPersistentDisk, AzureDisk: v.AzureDisk,
			VsphereVolume: v.VsphereVolume, PortworxVolume: v.PortworxVolume,
		}
		switch {
		case v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil:
			template := v.Ephemeral.VolumeClaimTemplate
			claim := TrimClaim(&corev1.PersistentVolumeClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec})
			source.Ephemeral = &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{ObjectMeta: claim.ObjectMeta, Spec: claim.Spec}}
		case v.ISCSI != nil:
			source.ISCSI = &corev1.ISCSIVolumeSource{IQN: v.ISCSI.IQN, ReadOnly: v.ISCSI.ReadOnly}
		case v.RBD != nil:
			source.RBD = &corev1.RBDVolumeSource{CephMonitors: v.RBD.CephMonitors, RBDPool: v.RBD.RBDPool, RBDImage: v.RBD.RBDImage, ReadOnly: v.RBD.ReadOnly}
		case v.Cinder != nil:
			source.Cinder = &corev1.CinderVolumeSource{VolumeID: v.Cinder.VolumeID}
		}
		if source != (corev1.VolumeSource{}) {
			kept = append(kept, corev1.Volume{Name: v.Name, VolumeSource: source})
		}
	}
	return kept
}
