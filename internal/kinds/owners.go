package kinds

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Owners is the kinds that own or group pods, besides the four that every release reads. A cluster
// may lack any of them, and no feature waits for the right to read one.
var Owners = []*Kind{
	{pb.Kind_KIND_CRON_JOB, gvk("batch/v1", "CronJob"), "cronjobs", namespaced, custom, read(ownerMetadata)},
	{pb.Kind_KIND_JOB_SET, gvk("jobset.x-k8s.io/v1alpha2", "JobSet"), "jobsets", namespaced, custom, read(owner[workloadapi.JobSetSpec])},
	{pb.Kind_KIND_LEADER_WORKER_SET, gvk("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"), "leaderworkersets", namespaced, custom, read(owner[workloadapi.LeaderWorkerSetSpec])},
	{pb.Kind_KIND_VOLCANO_JOB, gvk("batch.volcano.sh/v1alpha1", "Job"), "jobs", namespaced, custom, read(owner[workloadapi.VolcanoJobSpec])},
	{pb.Kind_KIND_PY_TORCH_JOB, gvk("kubeflow.org/v1", "PyTorchJob"), "pytorchjobs", namespaced, custom, read(owner[workloadapi.PyTorchJobSpec])},
	{pb.Kind_KIND_MPI_JOB, gvk("kubeflow.org/v2beta1", "MPIJob"), "mpijobs", namespaced, custom, read(owner[workloadapi.MPIJobSpec])},
	{pb.Kind_KIND_TRAIN_JOB, gvk("trainer.kubeflow.org/v1alpha1", "TrainJob"), "trainjobs", namespaced, custom, read(ownerMetadata)},
	{pb.Kind_KIND_TRAINING_RUNTIME, gvk("trainer.kubeflow.org/v1alpha1", "TrainingRuntime"), "trainingruntimes", namespaced, custom, read(owner[workloadapi.TrainingRuntimeSpec])},
	{pb.Kind_KIND_CLUSTER_TRAINING_RUNTIME, gvk("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime"), "clustertrainingruntimes", clusterWide, custom, read(owner[workloadapi.TrainingRuntimeSpec])},
	{pb.Kind_KIND_RAY_CLUSTER, gvk("ray.io/v1", "RayCluster"), "rayclusters", namespaced, custom, read(owner[workloadapi.RayClusterSpec])},
	{pb.Kind_KIND_RAY_JOB, gvk("ray.io/v1", "RayJob"), "rayjobs", namespaced, custom, read(ownerMetadata)},
	{pb.Kind_KIND_POD_CLIQUE_SET, gvk("grove.io/v1alpha1", "PodCliqueSet"), "podcliquesets", namespaced, custom, read(ownerMetadata)},
	{pb.Kind_KIND_POD_GANG, gvk("scheduler.grove.io/v1alpha1", "PodGang"), "podgangs", namespaced, custom, read(owner[workloadapi.PodGangSpec])},
	{pb.Kind_KIND_COSCHEDULING_POD_GROUP, gvk("scheduling.x-k8s.io/v1alpha1", "PodGroup"), "podgroups", namespaced, custom, read(owner[workloadapi.CoschedulingPodGroupSpec])},
	{pb.Kind_KIND_KAI_POD_GROUP, gvk("scheduling.run.ai/v2alpha2", "PodGroup"), "podgroups", namespaced, custom, read(owner[workloadapi.KAIPodGroupSpec])},
	{pb.Kind_KIND_KUBERNETES_POD_GROUP, gvk("scheduling.k8s.io/v1alpha2", "PodGroup"), "podgroups", namespaced, custom, read(owner[workloadapi.Scheduling])},
}

// workloadContextKinds say how to read a workload, or why it lacks pods.
var workloadContextKinds = []*Kind{
	{pb.Kind_KIND_KUEUE_TOPOLOGY, gvk("kueue.x-k8s.io/v1beta1", "Topology"), "topologies", clusterWide, custom, read(topology)},
	{pb.Kind_KIND_KAI_TOPOLOGY, gvk("kai.scheduler/v1alpha1", "Topology"), "topologies", clusterWide, custom, read(topology)},
	{pb.Kind_KIND_RESOURCE_QUOTA, gvk("v1", "ResourceQuota"), "resourcequotas", namespaced, builtIn, read(resourceQuota)},
}

var gvk = schema.FromAPIVersionAndKind

// customObject is an object of a custom kind, without its status.
type customObject[Spec any] struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

// ownerMetadata is for an owner whose pods another owner describes. Only its annotations are read.
func ownerMetadata(object *metav1.PartialObjectMetadata, f *pb.Fact) {
	f.Generation, f.Annotations = 0, annotations(object, workloadapi.OwnerAnnotations...)
	f.Body = &pb.Fact_Workload{Workload: &pb.Workload{}}
}

func owner[Spec any](object *customObject[Spec], f *pb.Fact) {
	f.Generation, f.Annotations = 0, annotations(object, workloadapi.OwnerAnnotations...)
	f.Body = &pb.Fact_Workload{Workload: &pb.Workload{}}
	setSpec(f, object.Spec)
}

// setSpec gives a workload's fact its spec, or marks it as malformed.
func setSpec[Spec any](f *pb.Fact, spec Spec) {
	data, err := json.Marshal(spec)
	if err != nil {
		f.Body, f.Malformed = nil, fact.Text(err.Error())
		return
	}
	f.GetWorkload().Spec = string(data)
}

type topologySpec struct {
	Levels []struct {
		NodeLabel string `json:"nodeLabel"`
		Alias     string `json:"alias"`
	} `json:"levels"`
}

func topology(t *customObject[topologySpec], f *pb.Fact) {
	body := &pb.TopologyLevels{}
	for _, level := range t.Spec.Levels {
		body.Levels = append(body.Levels, &pb.TopologyLevel{NodeLabel: fact.Text(level.NodeLabel), Alias: fact.Text(level.Alias)})
	}
	f.Body = &pb.Fact_TopologyLevels{TopologyLevels: body}
}

func resourceQuota(q *corev1.ResourceQuota, f *pb.Fact) {
	inUnits := func(list corev1.ResourceList) map[string]int64 {
		amounts := make(map[string]int64, len(list))
		for name, quantity := range list {
			amounts[string(name)] = amount.Of(quantity, QuotaScale(string(name)))
		}
		return amounts
	}
	body := &pb.ResourceQuota{Hard: inUnits(q.Spec.Hard), Used: inUnits(q.Status.Used)}
	for _, scope := range q.Spec.Scopes {
		body.Scopes = append(body.Scopes, &pb.Requirement{Key: string(scope), Operator: string(corev1.ScopeSelectorOpExists)})
	}
	for _, r := range ptr.Deref(q.Spec.ScopeSelector, corev1.ScopeSelector{}).MatchExpressions {
		body.Scopes = append(body.Scopes, &pb.Requirement{Key: string(r.ScopeName), Operator: string(r.Operator), Values: convert(r.Values, fact.Text)})
	}
	f.Body = &pb.Fact_ResourceQuota{ResourceQuota: body}
}
