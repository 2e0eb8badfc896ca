package workload

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// adapter is all that is particular to one kind of object that makes pods, or groups them.
type adapter struct {
	// kind is the object's kind as a fact. It is unset for one that only manifests have, which gives its gvk instead.
	kind pb.Kind
	gvk  schema.GroupVersionKind
	// title is its name in messages, if its kind alone would be ambiguous.
	title string
	// read makes the pods that the object's controller would, and notes what its spec asks of them.
	// It is nil for a kind that only another adapter reads, such as a TrainingRuntime.
	read func(*podMaker) error
	// passive is set for a kind that makes no pods, such as a PodGroup. It is read when pods name it.
	passive bool

	// objectName, if set, returns the name of the object of this kind that a pod's labels say it belongs to,
	// or "". That object's pods are then one gang. Without it, each controller's pods are.
	objectName func(pod *pb.Fact) string
	// identify, if set, is given that gang. It may return a narrower one, or false for the pod's controller's.
	identify func(o *Objects, object, pod *pb.Fact, id Identity) (Identity, bool)
	// superseded, if set, reports whether a pod is left over from an earlier start of its gang.
	superseded func(o *Objects, pod *pb.Fact) bool
}

// adapters lists every kind. A pod that belongs to objects of several is in the gang of the first.
var adapters []*adapter

func init() { // the adapters refer to the list, so it cannot be their variable's initializer
	adapters = []*adapter{
		kubernetesPodGroupAdapter,
		coschedulingPodGroupAdapter,
		kaiPodGroupAdapter,
		podAdapter,
		jobAdapter,
		cronJobAdapter,
		deploymentAdapter,
		replicaSetAdapter,
		statefulSetAdapter,
		jobSetAdapter,
		leaderWorkerSetAdapter,
		volcanoJobAdapter,
		pyTorchJobAdapter,
		mpiJobAdapter,
		trainJobAdapter,
		trainingRuntimeAdapter,
		clusterTrainingRuntimeAdapter,
		rayClusterAdapter,
		rayJobAdapter,
		rayServiceAdapter,
		podCliqueSetAdapter,
		podGangAdapter,
	}
	for _, a := range adapters {
		if a.gvk.Empty() {
			a.gvk = kinds.ByID(a.kind).GVK
		}
	}
}

// findAdapter returns the first adapter that matches, or nil.
func findAdapter(match func(*adapter) bool) *adapter {
	if i := slices.IndexFunc(adapters, match); i >= 0 {
		return adapters[i]
	}
	return nil
}

func label(key string) func(*pb.Fact) string {
	return func(pod *pb.Fact) string { return pod.Labels[key] }
}
