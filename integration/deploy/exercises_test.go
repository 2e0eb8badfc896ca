package deploy

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/fleettest"
)

// exercises holds, for each value of --write, what makes it do every sort of write that it
// can. await returns once the writer has made the given ones.
var exercises = map[string]func(r *release, await func(writes ...string)){
	"hypernodes": func(r *release, await func(...string)) {
		await("create hypernodes", "patch hypernodes/status")
		for _, node := range []string{"b1-r2-n1", "b1-r2-n2"} {
			r.patchNode(node, `{"metadata": {"labels": {"`+sandbox.RackLabel+`": "rack-1-1"}}}`)
		}
		r.apply(`
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: loop}
spec: {tier: 1, members: [{type: HyperNode, selector: {exactMatch: {name: loop}}}]}`)
		await("patch hypernodes", "delete hypernodes", "create events")
	},

	"readiness": func(r *release, await func(...string)) {
		r.apply(`
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: driver}
spec:
  enforcementMode: continuous
  nodeSelector: {matchLabels: {kubernetes.io/hostname: b1-r1-n1}}
  conditions: [{type: DriverReady, requiredStatus: "True"}]
  taint: {key: readiness.k8s.io/driver, effect: NoSchedule}`)
		await("patch nodereadinessrules", "patch nodes", "patch nodereadinessrules/status", "create events")
	},

	"podgroups": func(r *release, await func(...string)) {
		pod := r.ownedPod("train", func(spec *corev1.PodSpec) { spec.SchedulerName = "volcano" })
		await("create podgroups", "patch pods")

		patchSet := func(patch string) {
			_, err := r.Client.AppsV1().ReplicaSets("default").Patch(r.t.Context(), "train", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			harness.Must(r.t, err)
		}
		patchSet(`{"metadata": {"annotations": {"scheduling.volcano.sh/group-min-member": "3"}}}`)
		await("patch podgroups", "create events")
		patchSet(`{"spec": {"replicas": 0}}`)
		harness.Must(r.t, r.Client.CoreV1().Pods("default").Delete(r.t.Context(), pod.Name, metav1.DeleteOptions{}))
		await("delete podgroups")
	},

	"gangs": func(r *release, await func(...string)) {
		r.helm("upgrade", "--reuse-values", "--set=watcher.extraArgs={--gang-stranded-after=1s,--gang-delete-stranded}")
		r.start("watcher")
		pod := r.ownedPod("gated", func(spec *corev1.PodSpec) {
			spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "isoline.dev/placement"}}
		})
		await("patch pods")
		refusal := `{"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}`
		_, err := r.Client.CoreV1().Pods("default").Patch(r.t.Context(), pod.Name, types.MergePatchType, []byte(refusal), metav1.PatchOptions{}, "status")
		harness.Must(r.t, err)
		await("delete pods", "create events")
	},

	"bindings": func(r *release, await func(...string)) {
		r.apply(bindings)
		await("patch resourcebindings", "patch resourcebindings/status",
			"patch clusterresourcebindings", "patch clusterresourcebindings/status", "create events")
	},
}

var bindings = fleettest.Cluster{Name: "east", GPUs: 8}.YAML() + fleettest.Binding{Name: "serve", Replicas: 2, Placement: fleettest.Dynamic}.YAML() + `---
apiVersion: work.karmada.io/v1alpha2
kind: ClusterResourceBinding
metadata: {name: everywhere, labels: {clusterpropagationpolicy.karmada.io/permanent-id: policy}}
spec: {schedulerName: isoline, resource: {apiVersion: apps/v1, kind: Deployment, name: everywhere}, placement: {}}`

// ownedPod creates a ReplicaSet of one replica, and its pod.
func (r *release) ownedPod(name string, edit func(*corev1.PodSpec)) *corev1.Pod {
	r.t.Helper()
	pod := sandbox.Pod(name+"-0", "", 1)
	pod.Labels = map[string]string{"app": name}
	edit(&pod.Spec)
	set, err := r.Client.AppsV1().ReplicaSets(pod.Namespace).Create(r.t.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.ReplicaSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
		},
	}, metav1.CreateOptions{})
	harness.Must(r.t, err)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	harness.Must(r.t, r.CreatePods(r.t.Context(), pod))
	return pod
}

func (r *release) apply(manifests string) {
	r.t.Helper()
	harness.Must(r.t, r.Apply(r.t.Context(), manifests))
}

func (r *release) patchNode(name, patch string) {
	r.t.Helper()
	_, err := r.Client.CoreV1().Nodes().Patch(r.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	harness.Must(r.t, err)
}
