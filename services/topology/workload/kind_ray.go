package workload

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	ray           = "ray.io/"
	rayGroupKey   = ray + "group"
	rayReplicaKey = ray + "worker-group-replica-index"
	rayHostKey    = ray + "replica-host-index"
)

// A RayCluster is one gang. A RayJob or a RayService makes a RayCluster, and copies its own annotations to it.
var (
	rayClusterAdapter = &adapter{kind: pb.Kind_KIND_RAY_CLUSTER, read: readRayCluster}
	rayJobAdapter     = &adapter{kind: pb.Kind_KIND_RAY_JOB, read: readRayJob}
	rayServiceAdapter = &adapter{gvk: schema.FromAPIVersionAndKind("ray.io/v1", "RayService"), read: readRayService}
)

func readRayCluster(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.RayClusterSpec](w.object)
	if err != nil {
		return err
	}
	w.noteRayScheduler()
	return w.makeRayCluster(spec, "spec")
}

func readRayJob(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.RayJobSpec](w.object)
	switch {
	case err != nil:
		return err
	case len(spec.ClusterSelector) > 0:
		return errors.New("field spec.clusterSelector: it runs on the pods of another RayCluster; ask about that one")
	case spec.Cluster == nil:
		return errors.New("field spec.rayClusterSpec is missing")
	}
	var sidecars []corev1.Container
	if spec.SubmissionMode == "SidecarMode" {
		resources := corev1.ResourceRequirements{Requests: cpuAndMemory("500m", "200Mi"), Limits: cpuAndMemory("1", "1Gi")}
		sidecars = append(sidecars, corev1.Container{Name: "ray-job-submitter", Resources: resources})
	} else if spec.Submitter != nil {
		addNote(&w.manifestNotEvaluated, "the submitter's pod, which is created once the RayCluster is ready")
	}
	w.noteManager(spec.ManagedBy, ray)
	w.noteRayScheduler()
	return w.child(pb.Kind_KIND_RAY_CLUSTER, w.name(), w.object.Annotations).makeRayCluster(spec.Cluster, "spec.rayClusterSpec", sidecars...)
}

func readRayService(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.RayServiceSpec](w.object)
	if err != nil {
		return err
	}
	w.noteManager(spec.ManagedBy, ray)
	w.noteRayScheduler()
	return w.child(pb.Kind_KIND_RAY_CLUSTER, w.name(), w.object.Annotations).makeRayCluster(&spec.Cluster, "spec.rayClusterConfig")
}

// noteRayScheduler names the labels that KubeRay passes on if it is set up for a batch scheduler.
func (w *podMaker) noteRayScheduler() {
	for _, key := range []string{
		ray + "scheduler-name", ray + "priority-class-name", volcano + "queue-name", volcano + "network-topology-highest-tier-allowed",
		"yunikorn.apache.org/queue",
	} {
		if w.object.Labels[key] != "" {
			addNote(&w.manifestNotEvaluated, fmt.Sprintf("the label %s, which is for KubeRay's batch scheduler", key))
		}
	}
}

// makeRayCluster adds the sidecars to the head.
func (w *podMaker) makeRayCluster(spec *workloadapi.RayClusterSpec, path string, sidecars ...corev1.Container) error {
	w.noteManager(spec.ManagedBy, ray)
	if spec.History.Collector != nil {
		addNote(&w.manifestNotEvaluated, "the history server's collector, which KubeRay may add to each pod")
	}
	if tolerance := spec.FaultTolerance; tolerance.Storage != nil || tolerance.Backend != "" && tolerance.Backend != "redis" {
		addNote(&w.manifestNotEvaluated, "the head's volume for gcsFaultToleranceOptions")
	}
	if spec.Autoscaling {
		byDefault := corev1.ResourceRequirements{Limits: cpuAndMemory("500m", "512Mi")}
		sidecars = append(sidecars, corev1.Container{Name: "autoscaler", Resources: ptr.Deref(spec.Autoscaler.Resources, byDefault)})
	}
	head, err := w.rayTemplate(&spec.Head, "head", "headgroup", path+".headGroupSpec", func(pod *corev1.PodSpec) {
		pod.Containers = append(pod.Containers, sidecars...)
	})
	if err != nil {
		return err
	}
	if _, err := w.add(head, w.name()+"-head"); err != nil {
		return err
	}
	w.sliceSizes = map[string]int{"headgroup": 1}
	w.needFirst(1, w.pods)
	for i := range spec.Workers {
		if err := w.makeRayWorkers(&spec.Workers[i], fmt.Sprintf("%s.workerGroupSpecs[%d]", path, i)); err != nil {
			return err
		}
	}
	if !spec.Autoscaling || !w.decidesSize() {
		clear(w.roleMinimums)
	}
	return nil
}

// makeRayWorkers also notes the group's minReplicas as its minimum.
func (w *podMaker) makeRayWorkers(group *workloadapi.RayWorkerGroup, path string) error {
	if group.Name == "" {
		return fmt.Errorf("field %s.groupName is missing", path)
	}
	if group.Suspend {
		return nil
	}
	wanted := max(min(group.Replicas, ptr.Deref(group.Max, math.MaxInt32)), group.Min)
	replicas, errReplicas := replicaCount(&wanted, path+".replicas")
	hosts, errHosts := replicaCount(group.Hosts, path+".numOfHosts")
	if err := cmp.Or(errReplicas, errHosts); err != nil || replicas*hosts == 0 {
		return err
	}
	template, err := w.rayTemplate(&group.RayGroup, "worker", group.Name, path, func(pod *corev1.PodSpec) {
		pod.InitContainers = append(pod.InitContainers, corev1.Container{
			Name: "wait-gcs-ready", Resources: corev1.ResourceRequirements{Limits: cpuAndMemory("200m", "256Mi")},
		})
	})
	first := len(w.pods)
	for i := 0; i < replicas*hosts && err == nil; i++ {
		labels := []string{rayReplicaKey, strconv.Itoa(i / hosts)}
		if hosts > 1 {
			labels = append(labels, rayHostKey, strconv.Itoa(i%hosts), ray+"worker-group-replica-name", fmt.Sprintf("%s-%s-%d", group.Name, plannedID, i/hosts))
		}
		_, err = w.add(template, fmt.Sprintf("%s-%s-worker-%d", w.name(), group.Name, i), labels...)
	}
	w.sliceSizes[group.Name] = hosts
	w.needFirst(int(group.Min)*hosts, w.pods[first:])
	return err
}

func (w *podMaker) rayTemplate(group *workloadapi.RayGroup, nodeType, name, path string, edit func(*corev1.PodSpec)) (*pb.Fact, error) {
	template, err := w.editedTemplate(group.Template, path+".template", func(pod *corev1.PodSpec) {
		addPort(&pod.Containers[0], "metrics", 8080)
		edit(pod)
	})
	if err != nil {
		return nil, err
	}
	template.Labels = overlay(map[string]string{
		ray + "is-ray-node": "yes", ray + "identifier": w.name() + "-" + nodeType,
		"app.kubernetes.io/name": "kuberay", "app.kubernetes.io/created-by": "kuberay-operator",
	}, template.Labels, group.Labels, map[string]string{ray + "cluster": w.name(), ray + "node-type": nodeType, rayGroupKey: name})
	return template, nil
}

// hostsPerReplica returns how many pods each replica has in one group of a RayCluster's workers.
func hostsPerReplica(pods []*pb.Fact) int {
	hosts := 1
	for _, pod := range pods {
		if text := pod.Labels[rayHostKey]; text != "" {
			index, _ := wholeNumber(text)
			hosts = max(hosts, index+1)
		}
	}
	return hosts
}
