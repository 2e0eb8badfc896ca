package workload_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// clusterWith returns a cluster of some objects. Each has its name as its UID.
func clusterWith(t *testing.T, documents ...string) *model.State {
	t.Helper()
	builder := model.NewBuilder("test")
	for _, f := range fleettest.Facts(t, documents...) {
		f.Uid = f.Key.Name
		builder.Apply(fact.Put(f))
	}
	state, _ := builder.Publish(model.Position{})
	return state
}

func ownedBy(apiVersion, kind, name string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %[3]s, controller: true}]", apiVersion, kind, name)
}

// gatedPods describes the pods NAME-0 and so on. INDEX in their metadata stands for the index.
func gatedPods(name string, n int, meta string) (text string) {
	for i := range n {
		text += strings.ReplaceAll(pod(name+"-INDEX", meta, "schedulingGates: [{name: isoline.dev/placement}], "+containers), "INDEX", fmt.Sprint(i))
	}
	return text
}

// describeLive gives each gang's kind, minimum and size, what it waits for, and its layout.
func describeLive(t *testing.T, state *model.State) string {
	t.Helper()
	objects, byGang := workload.ObjectsOf(state), map[workload.Identity][]*pb.Fact{}
	for pod := range state.All(pb.Kind_KIND_POD) {
		id := objects.Identify(pod)
		byGang[id] = append(byGang[id], pod)
	}
	var lines []string
	for id, pods := range byGang {
		group := objects.Group(id, pods)
		gang, err := group.Gang()
		if err != nil || group.Err != nil {
			t.Fatal(err, group.Err)
		}
		line := fmt.Sprintf("%s %d/%d %s %s %s", id.Kind, group.Minimum, group.Size, group.Incomplete, group.NextStage, describe(&workload.Manifest{Gang: gang}))
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	slices.Sort(lines)
	return strings.Join(lines, " | ")
}

func TestOperatorsLivePods(t *testing.T) {
	const (
		admitted  = "annotations: {isoline.dev/gated-by: admission}"
		sized     = "annotations: {isoline.dev/gang-size: '4'}"
		gated     = "{spec: {schedulingGates: [{name: isoline.dev/placement}], " + containers + "}"
		mpiLabels = "training.kubeflow.org/operator-name: mpi-operator, training.kubeflow.org/job-name: m, training.kubeflow.org/job-role: "
	)
	mpiOwner, rayOwner := ownedBy("kubeflow.org/v2beta1", "MPIJob", "m"), ownedBy("ray.io/v1", "RayCluster", "r")
	workers := func(annotations string) string {
		return gatedPods("m-worker", 4, mpiOwner+", labels: {"+mpiLabels+"worker, training.kubeflow.org/replica-index: 'INDEX'}, "+annotations)
	}
	launcher := func(annotations string) string {
		return object("batch/v1", "Job", "name: m-launcher, "+mpiOwner, template) +
			gatedPods("l", 1, ownedBy("batch/v1", "Job", "m-launcher")+", labels: {"+mpiLabels+"launcher}, "+annotations)
	}
	podGroupOfJob := func(policy string) string {
		return object("scheduling.k8s.io/v1beta1", "PodGroup", "name: g, "+ownedBy("batch/v1", "Job", "j"), "schedulingPolicy: {"+policy+"}")
	}
	podsInPodGroup := strings.ReplaceAll(gatedPods("p", 3, ownedBy("batch/v1", "Job", "j")), "schedulingGates", "schedulingGroup: {podGroupName: g}, schedulingGates")
	for name, c := range map[string]struct{ cluster, want string }{
		"workers wait for a launcher that is made at once": {
			mpiJob("", "") + workers(admitted),
			"MPIJob 5/5 has 4 of its 5 pods; it waits for pods of the role launcher to be created launcher 0=m-launcher worker 0=m-worker-0 3=m-worker-3"},
		"a later launcher has neither the MPIJob's size nor its minimum": {
			mpiJob("isoline.dev/gang-size: '4'", "launcherCreationPolicy: WaitForWorkersReady, runPolicy: {schedulingPolicy: {minAvailable: 5}}") + workers(admitted) + launcher(admitted),
			"Job 1/1 launcher 0=l-0 | MPIJob 4/4 worker 0=m-worker-0 3=m-worker-3"},
		"workers that state their size keep their gang": {
			object("kubeflow.org/v2beta1", "MPIJob", "name: m", "mpiReplicaSpecs: {Launcher: {template: "+gated+"}}, Worker: {replicas: 4, template: "+gated+", metadata: {"+sized+"}}}}") +
				workers(sized) + launcher(""),
			"Job 1/1 launcher 0=l-0 | MPIJob 4/4 worker 0=m-worker-0 3=m-worker-3"},
		"Ray's pods that state their size stay one role": {
			gatedPods("h", 1, rayOwner+", labels: {ray.io/group: headgroup}, "+sized) + gatedPods("w", 3, rayOwner+", labels: {ray.io/group: g}, "+sized),
			"RayCluster 4/4 main 0=h-0 3=w-2"},
		"a KubeRay that sets no indexes still has slices": {
			rayCluster("", "replicas: 2, numOfHosts: 2") + gatedPods("h", 1, rayOwner+", labels: {ray.io/group: headgroup}") + gatedPods("w", 4, rayOwner+", labels: {ray.io/group: g}"),
			"RayCluster 5/5 g /2 0=w-0 3=w-3 headgroup 0=h-0"},
		"a submitter has neither its RayJob's size nor its slices": {
			object("ray.io/v1", "RayJob", "name: j, annotations: {isoline.dev/gang-size: '4', isoline.dev/slice-level: rack}", "") + object("batch/v1", "Job", "name: s, "+ownedBy("ray.io/v1", "RayJob", "j"), template) +
				gatedPods("s", 1, ownedBy("batch/v1", "Job", "s")),
			"Job 1/1 main 0=s-0"},
		"the pods of one controller may be in different PodGroups": {
			object("scheduling.run.ai/v2alpha2", "PodGroup", "name: g0", "topologyConstraint: {requiredTopologyLevel: rack}") +
				object("scheduling.run.ai/v2alpha2", "PodGroup", "name: g1", "topologyConstraint: {requiredTopologyLevel: block}") +
				gatedPods("p", 2, ownedBy("example.com/v1", "Server", "s")+", annotations: {pod-group-name: gINDEX}"),
			"PodGroup 1/1 [block -] main 0=p-1 | PodGroup 1/1 [rack -] main 0=p-0"},
		"a Job stays whole though its controller gives it a PodGroup": {
			object("batch/v1", "Job", "name: j", "parallelism: 3, "+template) + podGroupOfJob("basic: {}") + podsInPodGroup,
			"Job 3/3 main 0=p-0 2=p-2"},
		"its minimum does not let a part start": {
			object("batch/v1", "Job", "name: j", "parallelism: 3, scheduling: {schedulingPolicy: {gang: {minCount: 2}}}, "+template) + podGroupOfJob("gang: {minCount: 2}") + podsInPodGroup,
			"Job 2/3 main 0=p-0 2=p-2"},
		"a PodGroup that a Job's owner asked for is the gang": {
			object("batch/v1", "Job", "name: j, "+ownedBy("example.com/v1", "Pipeline", "o"), "parallelism: 3, "+template) + podGroupOfJob("gang: {minCount: 2}") + podsInPodGroup,
			"PodGroup 2/3 main 0=p-0 2=p-2"},
		"a runtime that is named as an owner says nothing": {
			object("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "name: r", "template: {spec: {}}") +
				gatedPods("p", 1, ownedBy("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "r")+", annotations: {isoline.dev/gang-size: '1'}"),
			"TrainingRuntime 1/1 main 0=p-0"},
		"a PodGang waits for each of its groups": {
			object("scheduler.grove.io/v1alpha1", "PodGang", "name: g", "podgroups: [{name: a, minReplicas: 1}, {name: b, minReplicas: 1}]") +
				gatedPods("a", 2, ownedBy("grove.io/v1alpha1", "PodClique", "a")+", labels: {grove.io/podgang: g, grove.io/podclique: a}"),
			"PodGang 2/2 has 2 of its 2 pods; it waits for pods of the role b to be created a 0=a-0 1=a-1"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := describeLive(t, clusterWith(t, c.cluster)); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestAnElasticJobMustFitWholeWhereJobsGetPodGroups(t *testing.T) {
	const kind = pb.Kind_KIND_KUBERNETES_POD_GROUP
	manifest := mustRead(t, object("batch/v1", "Job", "name: j, annotations: {isoline.dev/gang-size: '1'}",
		"parallelism: 2, template: {spec: {schedulingGates: [{name: isoline.dev/placement}], "+containers+"}}"))
	otherJob := job("other", "", "parallelism: 1")
	itsPodGroup := object("scheduling.k8s.io/v1beta1", "PodGroup", "name: g, "+ownedBy("batch/v1", "Job", "other"), "schedulingPolicy: {basic: {}}")
	for _, c := range []struct {
		podGroups     pb.FreshnessState
		cluster, want string
	}{
		{pb.FreshnessState_FRESHNESS_STATE_ABSENT, otherJob, "j 0=j-0? 1=j-1?"},
		{pb.FreshnessState_FRESHNESS_STATE_FRESH, otherJob, "j 0=j-0? 1=j-1?"},
		{pb.FreshnessState_FRESHNESS_STATE_FRESH, otherJob + itsPodGroup,
			"j 0=j-0 1=j-1 all 2 pods must fit, and not only the minimum of 1: kube-scheduler binds no pod of a Kubernetes PodGroup while another is gated"},
		{pb.FreshnessState_FRESHNESS_STATE_FRESH, annotated("p", ""),
			"j 0=j-0? 1=j-1? whether the Job controller makes a PodGroup for the Job, in which case all of its pods must fit"},
	} {
		fork := clusterWith(t, c.cluster).Fork()
		fork.Apply(fact.Put(fact.Freshness(kind, c.podGroups, "")))
		state, _ := fork.Publish(model.Position{})
		m, err := manifest.In(state)
		if err != nil {
			t.Fatal(err)
		}
		if got := describe(m); got != c.want {
			t.Errorf("with PodGroups %s and %s\ngot  %s\nwant %s", c.podGroups, c.cluster, got, c.want)
		}
	}
}

func TestATimeLimitCoversTheStagesToCome(t *testing.T) {
	const limit = "annotations: {isoline.dev/time-limit: 1h}"
	for workers, want := range map[string]time.Duration{"": 0, "annotations: {isoline.dev/time-limit: 2h}": 2 * time.Hour} {
		set := object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "name: l", fmt.Sprintf(
			"startupPolicy: LeaderReady, leaderWorkerTemplate: {size: 2, leaderTemplate: {metadata: {%s}, spec: {%s}}, workerTemplate: {metadata: {%s}, spec: {%[2]s}}}", limit, containers, workers))
		state := clusterWith(t, set, gatedPods("l", 1, `annotations: {isoline.dev/time-limit: 1h, leaderworkerset.sigs.k8s.io/size: '2'},
  labels: {leaderworkerset.sigs.k8s.io/name: l, leaderworkerset.sigs.k8s.io/group-index: '0', leaderworkerset.sigs.k8s.io/worker-index: '0'}`))
		objects, leader := workload.ObjectsOf(state), slices.Collect(state.All(pb.Kind_KIND_POD))
		live, err := objects.Group(objects.Identify(leader[0]), leader).Gang()
		if err != nil {
			t.Fatal(err)
		}
		if planned := mustRead(t, set).Gang; live.TimeLimit != want || planned.TimeLimit != want {
			t.Errorf("the limit is %v live and %v in the manifest, want %v", live.TimeLimit, planned.TimeLimit, want)
		}
	}
}

func TestPodsToComeHaveTheRevisionOfThoseThatExist(t *testing.T) {
	state := clusterWith(t, object("apps/v1", "StatefulSet", "name: s", "replicas: 2, "+template),
		gatedPods("s", 1, ownedBy("apps/v1", "StatefulSet", "s")+", labels: {controller-revision-hash: s-7, apps.kubernetes.io/pod-index: '0'}"))
	objects, pods := workload.ObjectsOf(state), slices.Collect(state.All(pb.Kind_KIND_POD))
	gang, err := objects.Group(objects.Identify(pods[0]), pods).Gang()
	if err != nil || gang.Size() != 2 {
		t.Fatal(gang, err)
	}
	if next := gang.Roles[0].Members[1]; next.Name != "s-1" || next.Labels["controller-revision-hash"] != "s-7" {
		t.Errorf("the pod %s has the labels %v", next.Name, next.Labels)
	}
}
