package workload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	trainerGroup = "trainer.kubeflow.org"
	// trainerStepKey is the label that says which of a runtime's Jobs is the trainer, and which are initializers.
	trainerStepKey = trainerGroup + "/trainjob-ancestor-step"
	// trainerNode names the container that trains, and with MPI the Job of the workers.
	trainerNode = "node"
	// maxPatches bounds the work, as each patch rewrites a whole template.
	maxPatches = 64
)

// A TrainJob makes a JobSet from the template in a runtime. On a cluster, that JobSet is what is read.
var (
	trainJobAdapter               = &adapter{kind: pb.Kind_KIND_TRAIN_JOB, read: readTrainJob}
	trainingRuntimeAdapter        = &adapter{kind: pb.Kind_KIND_TRAINING_RUNTIME, passive: true}
	clusterTrainingRuntimeAdapter = &adapter{kind: pb.Kind_KIND_CLUSTER_TRAINING_RUNTIME, passive: true}
)

func readTrainJob(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.TrainJobSpec](w.object)
	if err != nil {
		return err
	}
	if _, err := replicaCount(spec.Trainer.NumNodes, "spec.trainer.numNodes"); err != nil {
		return err
	}
	w.noteManager(spec.ManagedBy, trainerGroup+"/")
	runtime, title, err := w.findRuntime(spec)
	if err != nil {
		return err
	}
	if err := w.makeTrainJob(spec, runtime); err != nil {
		return fmt.Errorf("%s: %w", title, err)
	}
	return nil
}

// findRuntime also returns its kind and name, for messages.
func (w *podMaker) findRuntime(spec *workloadapi.TrainJobSpec) (runtime *pb.Fact, title string, err error) {
	ref := spec.Runtime
	kind := cmp.Or(ref.Kind, "ClusterTrainingRuntime")
	switch {
	case ref.Name == "":
		return nil, "", errors.New("field spec.runtimeRef.name is missing")
	case cmp.Or(ref.APIGroup, trainerGroup) != trainerGroup:
		return nil, "", fmt.Errorf("field spec.runtimeRef.apiGroup: only %s is read", trainerGroup)
	case kind == "ClusterTrainingRuntime":
		runtime = w.objects.get(pb.Kind_KIND_CLUSTER_TRAINING_RUNTIME, "", ref.Name)
	case kind == "TrainingRuntime":
		runtime = w.objects.get(pb.Kind_KIND_TRAINING_RUNTIME, w.object.Key.Namespace, ref.Name)
	default:
		return nil, "", fmt.Errorf("field spec.runtimeRef.kind: %.63q is not TrainingRuntime or ClusterTrainingRuntime", kind)
	}
	switch title = fmt.Sprintf("%s %.253q", kind, ref.Name); {
	case runtime == nil && w.objects.state == nil:
		return nil, "", fmt.Errorf("%w: %s", ErrNeedsCluster, title)
	case runtime == nil:
		return nil, "", fmt.Errorf("field spec.runtimeRef: %s is neither in the manifest nor among the objects read from the cluster", title)
	case runtime.Malformed != "":
		return nil, "", fmt.Errorf("%s cannot be read: %s", title, runtime.Malformed)
	}
	return runtime, title, nil
}

func (w *podMaker) makeTrainJob(spec *workloadapi.TrainJobSpec, object *pb.Fact) error {
	const path = "spec.template.spec"
	runtime, err := decodeSpec[workloadapi.TrainingRuntimeSpec](object)
	if err != nil {
		return err
	}
	set := &runtime.Template.Spec
	patches, err := jobPatches(spec, set)
	if err != nil {
		return err
	}
	for i := range set.ReplicatedJobs {
		r := &set.ReplicatedJobs[i]
		job, err := patchJob(r.Template.RawMessage, patches[r.Name], fmt.Sprintf("%s.replicatedJobs[%d].template", path, i))
		if err != nil {
			return err
		}
		if slices.Contains([]string{"trainer", "dataset-initializer", "model-initializer"}, job.Labels[trainerStepKey]) {
			r.Replicas = nil // one
		}
		applyTrainer(job, r.Name, spec, runtime)
		if pod := &job.Spec.Template; runtime.PodGroupPolicy.Coscheduling != nil {
			pod.Labels = overlay(pod.Labels, map[string]string{"scheduling.x-k8s.io/pod-group": w.name()})
		}
		if r.Template.RawMessage, err = json.Marshal(job); err != nil {
			return err
		}
	}
	if runtime.PodGroupPolicy.Coscheduling != nil {
		w.child(pb.Kind_KIND_COSCHEDULING_POD_GROUP, w.name(), nil)
	}
	if runtime.PodGroupPolicy.Volcano != nil {
		addNote(&w.manifestNotEvaluated, "the queue and networkTopology of the runtime's podGroupPolicy for Volcano")
	}

	labels, annotations := overlay(runtime.Template.Metadata.Labels, spec.Labels), overlay(runtime.Template.Metadata.Annotations, spec.Annotations)
	for _, patch := range spec.Patches {
		meta := patch.Runtime.Template.Metadata
		labels, annotations = overlay(labels, meta.Labels), overlay(annotations, meta.Annotations)
	}
	w.noteQueue(labels)
	return w.child(pb.Kind_KIND_JOB_SET, w.name(), annotations).makeJobSet(set, path)
}

// jobPatches returns the TrainJob's patches for each replicated Job, in order.
func jobPatches(spec *workloadapi.TrainJobSpec, set *workloadapi.JobSetSpec) (patches map[string][]workloadapi.JobPatch, err error) {
	patches = map[string][]workloadapi.JobPatch{}
	count := len(spec.Patches)
	add := func(name string, patch workloadapi.JobPatch) {
		if count++; count > maxPatches {
			return
		}
		patches[name] = append(patches[name], patch)
		if !slices.ContainsFunc(set.ReplicatedJobs, func(r workloadapi.ReplicatedJob) bool { return r.Name == name }) {
			err = cmp.Or(err, fmt.Errorf("it has no replicated Job %.63q for the TrainJob to change", name))
		}
	}
	addToPods := func(targets []workloadapi.TargetJob, pod workloadapi.PodPatch) {
		var patch workloadapi.JobPatch
		patch.Spec.Template = pod
		for _, target := range targets {
			add(target.Name, patch)
		}
	}
	for _, override := range spec.SpecOverrides {
		addToPods(override.Targets, workloadapi.PodPatch{Spec: override.PodSpecPatch})
	}
	for _, override := range spec.TemplateOverrides {
		addToPods(override.Targets, override.PodPatch)
	}
	for _, patch := range spec.Patches {
		for _, job := range patch.Runtime.Template.Spec.ReplicatedJobs {
			add(job.Name, job.Template)
		}
	}
	if count > maxPatches {
		return nil, fmt.Errorf("the TrainJob has more than the limit of %d patches", maxPatches)
	}
	return patches, err
}

func patchJob(template []byte, patches []workloadapi.JobPatch, path string) (*batchv1.JobTemplateSpec, error) {
	job := &batchv1.JobTemplateSpec{}
	if err := decodeStrict(template, path, job); err != nil {
		return nil, err
	}
	for _, patch := range patches {
		before, errJob := json.Marshal(job)
		change, errPatch := json.Marshal(patch)
		after, err := strategicpatch.StrategicMergePatch(before, change, job)
		if err = cmp.Or(errJob, errPatch, err); err != nil {
			return nil, fmt.Errorf("patching field %s: %w", path, err)
		}
		job = &batchv1.JobTemplateSpec{}
		if err := json.Unmarshal(after, job); err != nil {
			return nil, err
		}
	}
	return job, nil
}

// applyTrainer gives one of a runtime's Jobs the size and the resources that the TrainJob asks for.
// With MPI the trainer is the launcher, and the nodes are another Job.
func applyTrainer(job *batchv1.JobTemplateSpec, name string, spec *workloadapi.TrainJobSpec, runtime *workloadapi.TrainingRuntimeSpec) {
	policy, numNodes := runtime.MLPolicy, spec.Trainer.NumNodes
	isTrainer, mpi := job.Labels[trainerStepKey] == "trainer", policy != nil && policy.MPI != nil
	besideLauncher := mpi && policy.MPI.LauncherAsNode && name == trainerNode

	size := job.Spec.Parallelism
	switch {
	case numNodes != nil && besideLauncher:
		size = new(max(*numNodes-1, 1))
	case numNodes != nil && (mpi && name == trainerNode || !mpi && isTrainer):
		size = numNodes
	case isTrainer && policy != nil:
		size = policy.NumNodes
	}
	job.Spec.Parallelism, job.Spec.Completions = size, size

	containers := job.Spec.Template.Spec.Containers
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == trainerNode })
	if i < 0 || policy == nil || !isTrainer && !besideLauncher {
		return
	}
	resources, asked := &containers[i].Resources, spec.Trainer.Resources
	resources.Requests, resources.Limits = withDefaults(asked.Requests, resources.Requests), withDefaults(asked.Limits, resources.Limits)
	if policy.Torch != nil || policy.JAX != nil || policy.XGBoost != nil {
		addPort(&containers[i], "", 29500)
	}
}
