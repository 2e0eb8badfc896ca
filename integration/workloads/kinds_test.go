package workloads_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// The operators of Kubeflow, KubeRay and Grove are not run. These tests create the pods, Jobs and
// JobSets that they would, and the real controllers do the rest.

var operatorKinds = []schema.GroupVersionKind{
	{Group: "kubeflow.org", Version: "v1", Kind: "PyTorchJob"},
	{Group: "kubeflow.org", Version: "v2beta1", Kind: "MPIJob"},
	{Group: "trainer.kubeflow.org", Version: "v1alpha1", Kind: "TrainJob"},
	{Group: "trainer.kubeflow.org", Version: "v1alpha1", Kind: "TrainingRuntime"},
	{Group: "trainer.kubeflow.org", Version: "v1alpha1", Kind: "ClusterTrainingRuntime"},
	{Group: "ray.io", Version: "v1", Kind: "RayCluster"},
	{Group: "ray.io", Version: "v1", Kind: "RayJob"},
	{Group: "grove.io", Version: "v1alpha1", Kind: "PodCliqueSet"},
	{Group: "grove.io", Version: "v1alpha1", Kind: "PodClique"},
	{Group: "scheduler.grove.io", Version: "v1alpha1", Kind: "PodGang"},
}

var operatorScenarios = map[string]func(*pool){
	"pytorch":         testAPyTorchJob,
	"elastic-pytorch": testAnElasticPyTorchJob,
	"mpi":             testAnMPIJob,
	"late-launcher":   testALauncherThatComesLater,
	"worker-launcher": testALauncherThatIsAWorker,
	"trainjob":        testATrainJob,
	"mpi-trainjob":    testATrainJobHoldsANodeForItsLauncher,
	"rayjob":          testARayJob,
	"autoscaling-ray": testAnAutoscalingRayCluster,
	"grove":           testAPodCliqueSet,
	"grove-levels":    testGrovesTopologyConstraints,
}

var containersLine = regexp.MustCompile(`(?m)^( *)containers:$`)

// ownExample returns an example whose pods select the pool's nodes.
func (p *pool) ownExample(name string) string {
	return containersLine.ReplaceAllString(p.example(name), "${1}nodeSelector: {pool: "+p.name+"}\n$0")
}

// withoutGPUs turns the pods of some documents into ones that ask for 4 CPUs, and so share a node.
func (p *pool) withoutGPUs(parts ...string) string {
	return strings.ReplaceAll(p.expand(documents(parts...)), "limits: {nvidia.com/gpu: 8}", "requests: {cpu: 4}")
}

func (p *pool) pyTorchPods(job, role string, n int) []string {
	return barePods(job+"-"+role, n, p.owner("kubeflow.org/v1", "PyTorchJob", job)+fmt.Sprintf(`, labels: {training.kubeflow.org/operator-name: pytorchjob-controller,
  training.kubeflow.org/job-name: %s, training.kubeflow.org/replica-type: %s, training.kubeflow.org/replica-index: 'INDEX'}`, job, role))
}

func testAPyTorchJob(p *pool) {
	p.create("", 3, 4, 1)
	for _, run := range []struct{ name, want string }{{"distill", "b=4"}, {"second", ""}} {
		job := strings.Replace(p.ownExample("pytorchjob"), "distill", run.name, 1)
		if got := p.agree(run.name, job, func() {
			p.apply(job)
			p.apply(documents(p.pyTorchPods(run.name, "worker", 3)...))
			p.expectGang(run.name, incomplete, "has 3 of its 4 pods; it waits for pods of the role master")
			p.apply(documents(p.pyTorchPods(run.name, "master", 1)...))
		}); got != run.want {
			p.Errorf("%s is in the racks %q, want %q", run.name, got, run.want)
		}
	}
}

func testAnElasticPyTorchJob(p *pool) {
	const job = `{apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {name: e, annotations: {` + inOneRack + `}},
 spec: {elasticPolicy: {minReplicas: 2, maxReplicas: 8}, pytorchReplicaSpecs: {Worker: {replicas: 4, template: {spec: POD}}}}}`
	p.create("", 1, 3)
	p.agree("e", job, func() {
		p.apply(job)
		p.apply(documents(p.pyTorchPods("e", "worker", 4)...))
	})
	p.expectPods("e", "-=1 b=3")
}

func mpiLabels(job, role string) string {
	return fmt.Sprintf("training.kubeflow.org/operator-name: mpi-operator, training.kubeflow.org/job-name: %s, training.kubeflow.org/job-role: %s", job, role)
}

// createMPIWorkers creates four, whose indexes begin at first.
func (p *pool) createMPIWorkers(job string, first int) {
	p.Helper()
	pods := barePods(job+"-worker", 4, p.owner("kubeflow.org/v2beta1", "MPIJob", job)+", labels: {"+mpiLabels(job, "worker")+", training.kubeflow.org/replica-index: 'RANK'}")
	for i := range pods {
		pods[i] = strings.Replace(pods[i], "RANK", fmt.Sprint(first+i), 1)
	}
	p.apply(documents(pods...))
}

func (p *pool) mpiLauncher(job, labels string) string {
	return fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: %s-launcher, %s}, spec: {template: {metadata: {labels: {%s, %s}}, spec: BATCH}}}",
		job, p.owner("kubeflow.org/v2beta1", "MPIJob", job), mpiLabels(job, "launcher"), labels)
}

func testAnMPIJob(p *pool) {
	p.create("", 3, 4)
	p.agree("allreduce", p.ownExample("mpijob"), func() {
		p.apply(p.ownExample("mpijob"))
		p.createMPIWorkers("allreduce", 0)
		p.expectGang("allreduce", incomplete, "has 4 of its 5 pods; it waits for pods of the role launcher")
		p.apply(p.withoutGPUs(p.mpiLauncher("allreduce", "")))
	})
	p.expectPods("allreduce", "b=5")
}

func lateLauncherJob(asWorker bool) string {
	return fmt.Sprintf(`{apiVersion: kubeflow.org/v2beta1, kind: MPIJob, metadata: {name: m, annotations: {%s}}, spec: {launcherCreationPolicy: WaitForWorkersReady,
 runLauncherAsWorker: %t, mpiReplicaSpecs: {Launcher: {template: {spec: POD}}, Worker: {replicas: 4, template: {spec: POD}}}}}`, inOneRack, asWorker)
}

func testALauncherThatComesLater(p *pool) {
	p.create("", 1, 4)
	p.agree("m", lateLauncherJob(false), func() {
		p.apply(lateLauncherJob(false))
		p.createMPIWorkers("m", 0)
		p.expectPods("m", "b=4")
		p.expectGang("m", pb.GangState_GANG_STATE_PLACED, "")
		p.apply(p.mpiLauncher("m", ""))
	})
	p.expectPods("m-launcher", "a=1")
}

func testALauncherThatIsAWorker(p *pool) {
	p.create("", 4, 5)
	p.agree("m", lateLauncherJob(true), func() {
		p.apply(lateLauncherJob(true))
		p.createMPIWorkers("m", 1)
		p.expectPods("m", "b=4")
		p.expectGang("m", releasing, "capacity is held for 1 ")
		p.apply(p.mpiLauncher("m", "training.kubeflow.org/replica-index: '0'"))
	})
	p.expectPods("m", "b=5")
}

// createTrainersJobSet creates the JobSet of a TrainJob, which has none of its annotations.
func (p *pool) createTrainersJobSet(name string, jobs ...string) {
	p.Helper()
	p.apply(fmt.Sprintf("{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: %s, %s}, spec: {replicatedJobs: [%s]}}",
		name, p.owner("trainer.kubeflow.org/v1alpha1", "TrainJob", name), strings.Join(jobs, ", ")))
}

func trainersJob(name string, pods int, more string) string {
	return fmt.Sprintf("{name: %s, template: {spec: {parallelism: %d, completions: %[2]d, template: {spec: BATCH}}}, %s}", name, pods, more)
}

func testATrainJob(p *pool) {
	p.create("", 3, 4)
	p.agree("align", p.ownExample("trainjob"), func() {
		p.apply(p.ownExample("trainjob"))
		p.createTrainersJobSet("align", trainersJob("node", 4, ""))
	})
	p.expectPods("align", "b=4")
}

func testATrainJobHoldsANodeForItsLauncher(p *pool) {
	const (
		afterNodes = "dependsOn: [{name: node, status: Ready}]"
		pod        = "spec: {template: {spec: {nodeSelector: {pool: mpi-trainjob}, containers: [{name: node, image: i}]}}}"
		runtime    = `{apiVersion: trainer.kubeflow.org/v1alpha1, kind: ClusterTrainingRuntime, metadata: {name: mpi},
 spec: {mlPolicy: {numNodes: 1, mpi: {runLauncherAsNode: true}}, template: {spec: {replicatedJobs: [{name: node, template: {` + pod + `}},
  {name: launcher, ` + afterNodes + `, template: {metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}, ` + pod + `}}]}}}}`
		job = `{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: t, annotations: {` + inOneRack + `}},
 spec: {runtimeRef: {name: mpi}, trainer: {numNodes: 4, resourcesPerNode: {limits: {nvidia.com/gpu: 8}}}}}`
	)
	p.must(p.Sandbox.Apply(p.Context(), runtime)) // only the cluster has it
	p.create("", 3, 4)
	p.awaitFit(job)
	unready.Store(p.name, true)
	p.agree("t", job, func() {
		p.apply(job)
		p.createTrainersJobSet("t", trainersJob("node", 3, ""), trainersJob("launcher", 1, afterNodes))
		p.expectPods("t", "b=3")
		p.expectGang("t", releasing, "capacity is held for 1 ")
		unready.Delete(p.name)
	})
	p.expectPods("t", "b=4")
}

// createRayPods creates a head, and the replicas of the group "gpu". Their names say nothing of their order.
func (p *pool) createRayPods(cluster string, replicas, hosts int) {
	p.Helper()
	meta := p.owner("ray.io/v1", "RayCluster", cluster) + ", labels: {ray.io/cluster: " + cluster
	p.apply(p.withoutGPUs(barePods(cluster+"-head", 1, meta+", ray.io/node-type: head, ray.io/group: headgroup}")...))
	var workers []string
	for host := range hosts {
		labels := ", ray.io/node-type: worker, ray.io/group: gpu, ray.io/worker-group-replica-index: 'INDEX'"
		if hosts > 1 {
			labels += fmt.Sprintf(", ray.io/replica-host-index: '%d'", host)
		}
		workers = append(workers, barePods(fmt.Sprintf("%s-gpu-worker-%c", cluster, 'z'-host), replicas, meta+labels+"}")...)
	}
	p.apply(documents(workers...))
}

func testARayJob(p *pool) {
	p.create("", 4, 3, 4)
	job := p.ownExample("rayjob")
	p.agree("sweep-x", job, func() {
		p.apply(job)
		p.apply(`{apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: sweep-x, ` + p.owner("ray.io/v1", "RayJob", "sweep") + `,
  annotations: {isoline.dev/required-level: BLOCK, isoline.dev/slice-level: RACK}},
 spec: {headGroupSpec: {template: {spec: POD}}, workerGroupSpecs: [{groupName: gpu, replicas: 2, numOfHosts: 4, template: {spec: POD}}]}}`)
		p.createRayPods("sweep-x", 2, 4)
	})
	racks := map[string][]string{}
	for _, pod := range p.pods("sweep-x-gpu") {
		replica := pod.Labels["ray.io/worker-group-replica-index"]
		racks[replica] = append(racks[replica], pod.Spec.NodeName)
	}
	if got := p.byRack(racks["0"]) + " " + p.byRack(racks["1"]); got != "a=4 c=4" && got != "c=4 a=4" {
		p.Errorf("the two replicas are in the racks %q", got)
	}

	p.apply(p.withoutGPUs("{apiVersion: batch/v1, kind: Job, metadata: {name: submit, " + p.owner("ray.io/v1", "RayJob", "sweep") +
		"}, spec: {template: {metadata: {labels: {ray.io/cluster: sweep-x}}, spec: BATCH}}}"))
	p.expectGang("submit", pb.GangState_GANG_STATE_PLACED, "")
}

func testAnAutoscalingRayCluster(p *pool) {
	p.create("", 1, 3)
	p.agree("rollouts", p.ownExample("raycluster"), func() {
		p.apply(p.ownExample("raycluster"))
		p.createRayPods("rollouts", 4, 1)
	})
	p.expectPods("rollouts", "-=1 b=4")
}

const groveGate = "grove.io/podgang-pending-creation"

func (p *pool) createPodGang(set, name, spec string) {
	p.Helper()
	p.apply(fmt.Sprintf("{apiVersion: scheduler.grove.io/v1alpha1, kind: PodGang, metadata: {name: %s, %s}, spec: {%s}}",
		name, p.owner("grove.io/v1alpha1", "PodCliqueSet", set), spec))
}

// cliquePods creates a PodClique, and describes its pods, which have Grove's gate.
func (p *pool) cliquePods(gang, clique string, n int) string {
	p.Helper()
	p.apply("{apiVersion: grove.io/v1alpha1, kind: PodClique, metadata: {name: " + clique + "}}")
	pods := barePods(clique, n, p.owner("grove.io/v1alpha1", "PodClique", clique)+
		fmt.Sprintf(", labels: {grove.io/podgang: %s, grove.io/podclique: %s, grove.io/podclique-pod-index: 'INDEX'}", gang, clique))
	return strings.ReplaceAll(p.expand(strings.Join(pods, "\n---\n")), "spec: {", "spec: {schedulingGates: [{name: "+groveGate+"}], ")
}

func (p *pool) removeGrovesGate(gang string) {
	p.Helper()
	client := p.Sandbox.Client.CoreV1().Pods(p.name)
	for _, listed := range p.pods("") {
		if listed.Labels["grove.io/podgang"] != gang {
			continue
		}
		p.must(retry.RetryOnConflict(retry.DefaultRetry, func() error {
			pod, err := client.Get(p.Context(), listed.Name, metav1.GetOptions{})
			if err == nil {
				pod.Spec.SchedulingGates = slices.DeleteFunc(pod.Spec.SchedulingGates, func(g corev1.PodSchedulingGate) bool { return g.Name == groveGate })
				_, err = client.Update(p.Context(), pod, metav1.UpdateOptions{})
			}
			return err
		}))
	}
}

func testAPodCliqueSet(p *pool) {
	p.create("", 2, 1, 3)
	p.agree("chat", p.ownExample("podcliqueset"), func() {
		p.apply(p.ownExample("podcliqueset"))
		p.createPodGang("chat", "chat-0", "podgroups: [{name: chat-0-router, minReplicas: 1}, {name: chat-0-model-0-decode, minReplicas: 2}]")
		p.createPodGang("chat", "chat-0-model-0", "podgroups: [{name: chat-0-model-1-decode, minReplicas: 2}]")
		p.apply(p.withoutGPUs(p.cliquePods("chat-0", "chat-0-router", 1)))
		p.apply(documents(p.cliquePods("chat-0", "chat-0-model-0-decode", 2), p.cliquePods("chat-0-model-0", "chat-0-model-1-decode", 2)))
		p.removeGrovesGate("chat-0")
		p.expectPods("chat-0-model-0", "a=2")
		p.expectGang("chat-0-model-0", incomplete, "waits at the gate "+groveGate)
		p.removeGrovesGate("chat-0-model-0")
	})
	p.expectPods("chat", "a=3 c=2")
}

func testGrovesTopologyConstraints(p *pool) {
	const (
		binding = "{apiVersion: grove.io/v1alpha1, kind: ClusterTopologyBinding, metadata: {name: net}, spec: {levels: [{domain: block, key: BLOCK}, {domain: rack, key: RACK}]}}"
		set     = `{apiVersion: grove.io/v1alpha1, kind: PodCliqueSet, metadata: {name: s}, spec: {replicas: 1, template: {
  topologyConstraint: {topologyName: net, pack: {required: block}},
  cliques: [{name: prefill, topologyConstraint: {pack: {required: rack}}, spec: {replicas: 2, podSpec: POD}},
    {name: leader, spec: {replicas: 1, podSpec: POD}}, {name: shard, spec: {replicas: 2, podSpec: POD}}],
  podCliqueScalingGroups: [{name: decode, cliqueNames: [leader, shard], topologyConstraint: {pack: {required: rack}}}]}}}`
		inRack = "topologyConstraint: {packConstraint: {required: RACK}}"
	)
	p.create("", 1, 2, 1, 3, 1)
	p.agree("s", documents(binding, set), func() {
		p.apply(set)
		p.createPodGang("s", "s-0", `topologyConstraint: {packConstraint: {required: BLOCK}},
  podgroups: [{name: s-0-prefill, minReplicas: 2, `+inRack+`}, {name: s-0-decode-0-leader, minReplicas: 1}, {name: s-0-decode-0-shard, minReplicas: 2}],
  topologyConstraintGroupConfigs: [{name: s-0-decode-0, podGroupNames: [s-0-decode-0-leader, s-0-decode-0-shard], `+inRack+`}]`)
		p.apply(documents(p.cliquePods("s-0", "s-0-prefill", 2), p.cliquePods("s-0", "s-0-decode-0-leader", 1), p.cliquePods("s-0", "s-0-decode-0-shard", 2)))
		p.removeGrovesGate("s-0")
	})
	p.expectPods("s-0-prefill", "b=2")
	p.expectPods("s-0-decode", "d=3")
}
