package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	"github.com/isoline-project/isoline/internal/workloadapi"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	mpiOperator         = "mpi-operator"
	waitForWorkersReady = "WaitForWorkersReady"
)

var mpiJobAdapter = &adapter{kind: pb.Kind_KIND_MPI_JOB, read: readMPIJob, objectName: mpiJobName, identify: identifyMPIJob}

// mpiJobName also looks at the operator's name, since all of Kubeflow's kinds have the label job-name.
func mpiJobName(pod *pb.Fact) string {
	if pod.Labels[kubeflow+"operator-name"] != mpiOperator {
		return ""
	}
	return pod.Labels[kubeflow+"job-name"]
}

// identifyMPIJob puts the launcher in the gang of the workers. It is a gang by itself if it comes later
// and is no worker, if the workers state their own gang, or if only one of the two templates has the gate.
func identifyMPIJob(_ *Objects, job, pod *pb.Fact, id Identity) (Identity, bool) {
	if pod.Labels[kubeflow+"job-role"] != "launcher" {
		return id, fact.Controller(pod).GetUid() == job.Uid
	}
	spec, err := decodeSpec[workloadapi.MPIJobSpec](job)
	if err != nil || spec.Replicas.Worker == nil {
		return id, true
	}
	var worker corev1.PodTemplateSpec
	if _, err := decode(spec.Replicas.Worker.Template.RawMessage, "", &worker); err != nil {
		return id, true // reading the gang reports it
	}
	late := spec.LauncherCreation == waitForWorkersReady && !spec.LauncherAsWorker
	workersGated := slices.Contains(worker.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: gate.Name})
	gatedAlike := gatedByAdmission(pod) || Managed(pod) == workersGated
	return id, !late && gatedAlike && !statesGang(&pb.Fact{Labels: worker.Labels, Annotations: worker.Annotations})
}

func readMPIJob(w *podMaker) error {
	spec, err := decodeSpec[workloadapi.MPIJobSpec](w.object)
	if err != nil {
		return err
	}
	if policy := spec.LauncherCreation; policy != "" && policy != "AtStartup" && policy != waitForWorkersReady {
		return fmt.Errorf("field spec.launcherCreationPolicy: %.63q is not AtStartup or %s", policy, waitForWorkersReady)
	}
	if err := w.makeMPIWorkers(spec); err != nil {
		return err
	}
	members := slices.Clone(w.pods)
	launcher, err := w.makeMPILauncher(spec)
	if err != nil {
		return err
	}
	if id := w.objects.Identify(launcher.Fact); id.Kind != "Job" {
		if spec.LauncherCreation == waitForWorkersReady && len(members) > 0 {
			launcher.after = "the workers are Ready"
		}
		members = slices.Insert(members, 0, launcher)
	}
	if spec.LauncherAsWorker && w.decidesSize() {
		w.adjust = rankMPIWorkersFromZero
	}
	return w.readRunPolicy(&spec.RunPolicy, nil, members)
}

func (w *podMaker) mpiLabels(role string, more ...string) []string {
	return append(more, kubeflow+"operator-name", mpiOperator, kubeflow+"job-name", w.name(), kubeflow+"job-role", role)
}

func (w *podMaker) makeMPIWorkers(spec *workloadapi.MPIJobSpec) error {
	const path = "spec.mpiReplicaSpecs.Worker"
	workers, first := spec.Replicas.Worker, 0
	if workers == nil || workers.Replicas == nil {
		return nil
	}
	if spec.LauncherAsWorker {
		first = 1
	}
	n, errCount := replicaCount(workers.Replicas, path+".replicas")
	template, err := w.rawTemplate(workers.Template, path+".template")
	err = cmp.Or(errCount, err)
	for i := 0; i < n && err == nil; i++ {
		_, err = w.add(template, fmt.Sprintf("%s-worker-%d", w.name(), i), w.mpiLabels("worker", kubeflow+"replica-index", strconv.Itoa(first+i))...)
	}
	return err
}

func (w *podMaker) makeMPILauncher(spec *workloadapi.MPIJobSpec) (*plannedPod, error) {
	template, err := w.rawTemplate(spec.Replicas.Launcher.Template, "spec.mpiReplicaSpecs.Launcher.template")
	if err != nil {
		return nil, err
	}
	job := w.name() + "-launcher"
	labels := w.mpiLabels("launcher", batchv1.JobNameLabel, job, "job-name", job)
	if spec.LauncherAsWorker {
		labels = append(labels, kubeflow+"replica-index", "0")
	}
	return w.child(pb.Kind_KIND_JOB, job, nil).add(template, job, labels...)
}

// rankMPIWorkersFromZero makes up for the launcher's having index 0, so that slices begin at the first worker.
func rankMPIWorkersFromZero(g *Gang) error {
	for _, role := range g.Roles {
		if slices.ContainsFunc(role.Members, func(m Member) bool {
			return m.Rank == 0 || strconv.Itoa(m.Rank) != m.Labels[kubeflow+"replica-index"]
		}) {
			continue
		}
		for i := range role.Members {
			role.Members[i].Rank--
		}
	}
	return nil
}
