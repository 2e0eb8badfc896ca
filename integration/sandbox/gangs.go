package sandbox

import (
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/isoline-project/isoline/internal/gate"
)

// GangLabel holds the name of the gang on each pod that [Gang] builds.
const GangLabel = "isoline.dev/gang"

// SharedVolume is the manifest of a bound ReadWriteMany claim, which the pods of every
// [Gang] mount.
const SharedVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: datasets}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 100Ti}
  csi: {driver: files.example, volumeHandle: datasets}
  claimRef: {namespace: default, name: datasets}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: datasets, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {volumeName: datasets, accessModes: [ReadWriteMany], resources: {requests: {storage: 100Ti}}}
status: {phase: Bound}
`

// Gang builds the gated pods of the gang "prefix-00042", for the number 42. They require
// one rack, have anti-affinity to each other by host, and mount [SharedVolume]. Gangs of
// different numbers request different amounts of CPU and memory. The pods are ready for
// [Sandbox.SeedPods] as well as [Sandbox.CreatePods].
func Gang(prefix string, number, size int, gpus int64) []*corev1.Pod {
	name := fmt.Sprintf("%s-%05d", prefix, number)
	pods := make([]*corev1.Pod, size)
	for i := range pods {
		pod := stored(Pod(fmt.Sprint(name, "-", i), "", gpus), corev1.PodPending)
		pod.Labels = map[string]string{GangLabel: name}
		pod.Annotations = map[string]string{"isoline.dev/gang-size": strconv.Itoa(size), "isoline.dev/required-level": RackLabel}
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: gate.Name}}
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{GangLabel: name}},
			}},
		}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "datasets", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "datasets"},
		}}}
		resources := &pod.Spec.Containers[0].Resources
		resources.Requests[corev1.ResourceCPU] = *resource.NewMilliQuantity(int64(4000+number), resource.DecimalSI)
		resources.Requests[corev1.ResourceMemory] = *resource.NewQuantity(int64(16384+number)<<20, resource.BinarySI)
		resources.Limits = resources.Requests.DeepCopy()
		pods[i] = pod
	}
	return pods
}

// RunningPod is like [Pod] for a pod that runs on a node, and is ready for [Sandbox.SeedPods].
func RunningPod(name, node string, gpus int64) *corev1.Pod {
	return stored(Pod(name, node, gpus), corev1.PodRunning)
}

// stored adds what the API server adds when it creates a pod.
func stored(pod *corev1.Pod, phase corev1.PodPhase) *corev1.Pod {
	pod.UID, pod.CreationTimestamp, pod.Status.Phase = uuid.NewUUID(), metav1.Now(), phase
	return pod
}
