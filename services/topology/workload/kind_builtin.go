package workload

import (
	"cmp"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

var (
	podAdapter         = &adapter{kind: pb.Kind_KIND_POD, read: readPod}
	deploymentAdapter  = &adapter{gvk: appsv1.SchemeGroupVersion.WithKind("Deployment"), read: readDeployment}
	replicaSetAdapter  = &adapter{kind: pb.Kind_KIND_REPLICA_SET, read: readReplicaSet}
	statefulSetAdapter = &adapter{kind: pb.Kind_KIND_STATEFUL_SET, read: readStatefulSet}
)

func readPod(w *podMaker) error {
	spec, err := decodeBuiltInSpec[corev1.PodSpec](w.object)
	if err != nil {
		return err
	}
	meta := metav1.ObjectMeta{Labels: w.object.Labels, Annotations: w.object.Annotations}
	template, err := w.template(&corev1.PodTemplateSpec{ObjectMeta: meta, Spec: *spec}, "spec")
	if err != nil {
		return err
	}
	w.ref = nil
	_, err = w.add(template, w.name())
	return err
}

func readDeployment(w *podMaker) error {
	spec, err := decodeBuiltInSpec[appsv1.DeploymentSpec](w.object)
	if err != nil {
		return err
	}
	return w.child(pb.Kind_KIND_REPLICA_SET, w.name(), nil).replicate(spec.Replicas, &spec.Template, appsv1.DefaultDeploymentUniqueLabelKey, plannedID)
}

func readReplicaSet(w *podMaker) error {
	spec, err := decodeBuiltInSpec[appsv1.ReplicaSetSpec](w.object)
	if err != nil {
		return err
	}
	return w.replicate(spec.Replicas, &spec.Template)
}

func (w *podMaker) replicate(replicas *int32, t *corev1.PodTemplateSpec, labels ...string) error {
	n, err := replicaCount(replicas, "spec.replicas")
	if err != nil {
		return err
	}
	template, err := w.template(t, "spec.template.spec")
	for i := 0; i < n && err == nil; i++ {
		_, err = w.add(template, w.generatedName(strconv.Itoa(i)), labels...)
	}
	return err
}

func readStatefulSet(w *podMaker) error {
	spec, err := decodeBuiltInSpec[appsv1.StatefulSetSpec](w.object)
	if err != nil {
		return err
	}
	n, errCount := replicaCount(spec.Replicas, "spec.replicas")
	template, err := w.template(&spec.Template, "spec.template.spec")
	if err = cmp.Or(errCount, err); err != nil {
		return err
	}
	for i := range spec.VolumeClaimTemplates {
		addClaims(template, &spec.VolumeClaimTemplates[i])
	}
	start := 0
	if spec.Ordinals != nil {
		start = int(spec.Ordinals.Start)
	}
	for i := range n {
		ordinal := strconv.Itoa(start + i)
		name := w.name() + "-" + ordinal
		pod, err := w.add(template, name, rankKey, strconv.Itoa(i),
			appsv1.PodIndexLabel, ordinal, appsv1.StatefulSetPodNameLabel, name, appsv1.StatefulSetRevisionLabel, plannedID)
		if err != nil {
			return err
		}
		if i > 0 && spec.PodManagementPolicy != appsv1.ParallelPodManagement {
			pod.after = "the pods before them are Ready"
		}
	}
	return nil
}
