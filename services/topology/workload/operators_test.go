package workload_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/services/topology/workload"
)

const (
	inRack = "isoline.dev/required-level: rack"
	// gatedNamespace makes each gang of a manifest a step of its own.
	gatedNamespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {isoline.dev/gate: 'true'}}}\n---\n"
)

func replicas(n int) string { return fmt.Sprintf("{replicas: %d, %s}", n, template) }

func pyTorchJob(spec string) string { return object("kubeflow.org/v1", "PyTorchJob", "name: p", spec) }

func mpiJob(annotations, spec string) string {
	return object("kubeflow.org/v2beta1", "MPIJob", "name: m, annotations: {"+annotations+"}",
		"mpiReplicaSpecs: {Launcher: {"+template+"}, Worker: "+replicas(4)+"}, "+spec)
}

func rayCluster(spec, group string) string {
	return object("ray.io/v1", "RayCluster", "name: r", "headGroupSpec: {"+template+"}, workerGroupSpecs: [{groupName: g, "+template+", "+group+"}], "+spec)
}

func trainJob(spec string) string {
	return object("trainer.kubeflow.org/v1alpha1", "TrainJob", "name: t", "runtimeRef: {name: r}, "+spec)
}

func trainingRuntime(spec string, jobs ...string) string {
	return object("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "name: r", "template: {spec: {replicatedJobs: ["+strings.Join(jobs, ", ")+"]}}, "+spec)
}

func runtimeJob(name, step, more string) string {
	return fmt.Sprintf(`{name: %s, template: {metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: '%s'}},
  spec: {template: {spec: {nodeSelector: {a: old, b: old}, containers: [{name: node, resources: {limits: {cpu: 1, memory: 7}}}]}}}}, %s}`, name, step, more)
}

var (
	torchRuntime = trainingRuntime("mlPolicy: {numNodes: 2, torch: {}}", runtimeJob("node", "trainer", "replicas: 3"))
	mpiJobs      = []string{runtimeJob("node", "", ""), runtimeJob("launcher", "trainer", "dependsOn: [{name: node, status: Ready}]")}
)

func cliqueSet(replicas int, template string) string {
	return object("grove.io/v1alpha1", "PodCliqueSet", "name: s", fmt.Sprintf("replicas: %d, template: {%s}", replicas, template))
}

func clique(name, spec, more string) string {
	return fmt.Sprintf("{name: %s, spec: {podSpec: {%s}, %s}, %s}", name, containers, spec, more)
}

var groveTopology = object("grove.io/v1alpha1", "ClusterTopologyBinding", "name: net", "levels: [{domain: block, key: b}, {domain: rack, key: r}]")

func mustRead(t *testing.T, text string) *workload.Manifest {
	t.Helper()
	m, err := workload.ReadManifest("f.yaml", strings.NewReader(text), "")
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestOperatorsGangs(t *testing.T) {
	masterAndWorkers := "pytorchReplicaSpecs: {Master: {" + template + "}, Worker: " + replicas(3) + "}"
	for name, c := range map[string]struct{ text, want string }{
		"a PyTorchJob":         {example(t, "pytorchjob.yaml"), "[rack -] master 0=distill-master-0 worker 0=distill-worker-0 2=distill-worker-2"},
		"roles in any case":    {pyTorchJob("pytorchReplicaSpecs: {WORKER: {" + template + "}}"), "worker 0=p-worker-0"},
		"an elastic one":       {pyTorchJob("elasticPolicy: {minReplicas: 2, maxReplicas: 9}, " + masterAndWorkers), "master 0=p-master-0 worker 0=p-worker-0 2=p-worker-2? needs 2"},
		"only a maximum":       {pyTorchJob("elasticPolicy: {maxReplicas: 9}, " + masterAndWorkers), "master 0=p-master-0 worker 0=p-worker-0 2=p-worker-2"},
		"a scheduling minimum": {pyTorchJob("runPolicy: {schedulingPolicy: {minAvailable: 3}}, " + masterAndWorkers), "master 0=p-master-0 worker 0=p-worker-0 2=p-worker-2? needs 3"},

		"an MPIJob": {example(t, "mpijob.yaml"), "[rack -] launcher 0=allreduce-launcher worker 0=allreduce-worker-0 3=allreduce-worker-3"},
		"a launcher that comes later is a gang of one": {
			mpiJob(inRack+", isoline.dev/gang-size: '4'", "launcherCreationPolicy: WaitForWorkersReady"),
			"[rack -] worker 0=m-worker-0 3=m-worker-3 | [rack -] launcher 0=m-launcher"},
		"unless it is a worker": {
			mpiJob(inRack, "launcherCreationPolicy: WaitForWorkersReady, runLauncherAsWorker: true"), "[rack -] launcher 0=m-launcher worker 0=m-worker-0 3=m-worker-3"},

		"a TrainJob":                   {example(t, "trainjob.yaml"), "[rack -] node 0=align-node-0-0 3=align-node-0-3"},
		"the runtime's size, in 1 Job": {trainJob("") + torchRuntime, "node 0=t-node-0-0 1=t-node-0-1"},
		"a launcher that is a node": {
			trainJob("trainer: {numNodes: 4}") + trainingRuntime("mlPolicy: {mpi: {runLauncherAsNode: true}}", mpiJobs...),
			"launcher 0=t-launcher-0-0 node 0=t-node-0-0 2=t-node-0-2"},
		"a launcher that is not": {
			trainJob("trainer: {numNodes: 4}") + trainingRuntime("mlPolicy: {mpi: {}}", mpiJobs...), "launcher 0=t-launcher-0-0 node 0=t-node-0-0 3=t-node-0-3"},
		"an initializer goes first": {
			trainJob("trainer: {numNodes: 2}") + trainingRuntime("", runtimeJob("fetch", "model-initializer", ""), runtimeJob("node", "trainer", "dependsOn: [{name: fetch, status: Complete}]")),
			"fetch 0=t-fetch-0-0 | node 0=t-node-0-0 1=t-node-0-1"},
		"a patch annotates the JobSet": {
			trainJob("runtimePatches: [{trainingRuntimeSpec: {template: {metadata: {annotations: {"+inRack+"}}}}}]") + torchRuntime, "[rack -] node 0=t-node-0-0 1=t-node-0-1"},

		"a RayJob has slices and no submitter": {example(t, "rayjob.yaml"), "[block -] gpu /4[rack -] 0=sweep-gpu-worker-0 7=sweep-gpu-worker-7 headgroup /1[rack -] 0=sweep-head"},
		"an autoscaling RayCluster":            {example(t, "raycluster.yaml"), "[rack -] gpu 0=rollouts-gpu-worker-0 3=rollouts-gpu-worker-3? headgroup 0=rollouts-head needs 3"},
		"the hosts of a replica go together": {
			rayCluster("enableInTreeAutoscaling: true", "replicas: 3, minReplicas: 1, numOfHosts: 2"), "g /2 0=r-g-worker-0 5=r-g-worker-5? headgroup 0=r-head needs 3"},
		"replicas are raised to the minimum": {rayCluster("", "minReplicas: 2"), "g 0=r-g-worker-0 1=r-g-worker-1 headgroup 0=r-head"},
		"and cut to the maximum":             {rayCluster("", "replicas: 9, maxReplicas: 2"), "g 0=r-g-worker-0 1=r-g-worker-1 headgroup 0=r-head"},
		"a suspended group":                  {rayCluster("", "replicas: 9, suspend: true"), "headgroup 0=r-head"},
		"a RayService": {
			object("ray.io/v1", "RayService", "name: v, annotations: {"+inRack+"}", "rayClusterConfig: {headGroupSpec: {"+template+"}}"), "[rack -] headgroup 0=v-head"},

		"a PodCliqueSet": {example(t, "podcliqueset.yaml"),
			"[rack -] chat-0-model-0-decode 0=chat-0-model-0-decode-0 1=chat-0-model-0-decode-1 chat-0-router 0=chat-0-router-0 | " +
				"[rack -] chat-0-model-1-decode 0=chat-0-model-1-decode-0 1=chat-0-model-1-decode-1"},
		"each replica is a gang": {
			cliqueSet(2, "cliques: ["+clique("a", "replicas: 3, minAvailable: 2", "")+"]"), "s-0-a 0=s-0-a-0 2=s-0-a-2? needs 2 | s-1-a 0=s-1-a-0 2=s-1-a-2? needs 2"},
		"Grove's constraints nest": {
			groveTopology + cliqueSet(1, `topologyConstraint: {topologyName: net, pack: {required: block}},
  cliques: [`+clique("a", "", "topologyConstraint: {pack: {preferred: rack}}")+`, `+clique("b", "", "")+`], podCliqueScalingGroups: [
  {name: g, cliqueNames: [a], replicas: 2, topologyConstraint: {packDomain: rack}}, {name: h, cliqueNames: [b], replicas: 2}]`),
			"[b -] s-0-g-0-a 0=s-0-g-0-a-0{s-0-g-0[r -]}{s-0-g-0-a[- r]} s-0-h-0-b 0=s-0-h-0-b-0 | " +
				"[r -] s-0-g-1-a 0=s-0-g-1-a-0{s-0-g-1-a[- r]} | [b -] s-0-h-1-b 0=s-0-h-1-b-0"},
	} {
		t.Run(name, func(t *testing.T) {
			m := mustRead(t, gatedNamespace+c.text)
			var steps []string
			for _, step := range m.Steps {
				text := describe(&workload.Manifest{Gang: step.Gang})
				if step.Gang.Minimum > 0 {
					text += fmt.Sprint(" needs ", step.Gang.Minimum)
				}
				steps = append(steps, text)
			}
			if got := strings.Join(steps, " | "); got != c.want || len(m.NotEvaluated)+len(m.Warnings) > 0 {
				t.Errorf("got  %s %q %q\nwant %s", got, m.NotEvaluated, m.Warnings, c.want)
			}
		})
	}
}

func TestWhatOperatorsAddToPods(t *testing.T) {
	const (
		onHost   = "template: {spec: {hostNetwork: true, " + containers + "}}"
		selector = "nodeSelector: {a: new}"
		patched  = "map[cpu:1000 memory:7] map[a:new b:old] []"
	)
	for name, c := range map[string]struct{ text, role, want string }{
		"PyTorch's port and init container": {
			pyTorchJob("pytorchReplicaSpecs: {Master: {" + onHost + "}, Worker: {" + onHost + "}}"), "worker", "map[cpu:50 memory:10485760] map[] [23456]"},
		"Ray's port and init container": {
			object("ray.io/v1", "RayCluster", "name: r", "headGroupSpec: {"+template+"}, workerGroupSpecs: [{groupName: g, replicas: 1, "+onHost+"}]"),
			"g", "map[cpu:200 memory:268435456] map[] [8080]"},
		"Ray's autoscaler": {rayCluster("enableInTreeAutoscaling: true", ""), "headgroup", "map[cpu:500 memory:536870912] map[] []"},
		"its own resources": {
			rayCluster("enableInTreeAutoscaling: true, autoscalerOptions: {resources: {requests: {cpu: 2}}}", ""), "headgroup", "map[cpu:2000] map[] []"},
		"a submitter in the head": {
			object("ray.io/v1", "RayJob", "name: j", "submissionMode: SidecarMode, rayClusterSpec: {headGroupSpec: {"+template+"}}"), "headgroup", "map[cpu:500 memory:209715200] map[] []"},
		"resourcesPerNode": {trainJob("trainer: {resourcesPerNode: {limits: {cpu: 3}}}") + torchRuntime, "node", "map[cpu:3000 memory:7] map[a:old b:old] []"},
		"runtimePatches": {
			trainJob("runtimePatches: [{trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: node, template: {spec: {template: {spec: {"+selector+
				", containers: [{name: node, env: []}]}}}}}]}}}}]") + torchRuntime, "node", patched},
		"podTemplateOverrides": {trainJob("podTemplateOverrides: [{targetJobs: [{name: node}], spec: {"+selector+"}}]") + torchRuntime, "node", patched},
		"podSpecOverrides":     {trainJob("podSpecOverrides: [{targetJobs: [{name: node}], "+selector+"}]") + torchRuntime, "node", patched},
	} {
		got := "no such role"
		for _, role := range mustRead(t, c.text).Gang.Roles {
			if spec := role.Members[0].Spec; role.Name == c.role {
				var ports []int32
				for _, port := range spec.HostPorts {
					ports = append(ports, port.Port)
				}
				got = fmt.Sprint(spec.Requests, spec.NodeSelector, ports)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestOperatorsFieldsThatAreNotEvaluated(t *testing.T) {
	one := "cliques: [" + clique("a", "", "") + "], "
	for want, text := range map[string]string{
		"runPolicy.schedulingPolicy":     mpiJob("", "runPolicy: {schedulingPolicy: {queue: q}}"),
		"may run it in another cluster":  mpiJob("", "runPolicy: {managedBy: kueue.x-k8s.io/multikueue}"),
		"podGroupPolicy for Volcano":     trainJob("") + trainingRuntime("podGroupPolicy: {volcano: {}}", runtimeJob("node", "trainer", "")),
		"the history server's collector": rayCluster("historyServerOptions: {collectorOptions: {}}", ""),
		"gcsFaultToleranceOptions":       rayCluster("gcsFaultToleranceOptions: {storage: {size: 1Gi}}", ""),
		"KubeRay's batch scheduler":      strings.Replace(rayCluster("", ""), "name: r", "name: r, labels: {volcano.sh/queue-name: q}", 1),
		"the submitter's pod":            object("ray.io/v1", "RayJob", "name: j", "submitterPodTemplate: {}, rayClusterSpec: {headGroupSpec: {"+template+"}}"),
		`Grove's domain "rack"`:          cliqueSet(1, one+"topologyConstraint: {topologyName: net, pack: {required: rack}}"),
		"resourceSharing":                cliqueSet(1, one+"resourceSharing: [{name: gpus}]"),
		"priorityClassName":              cliqueSet(1, one+"priorityClassName: high"),
		"ComputeDomain":                  cliqueSet(1, "cliques: ["+clique("a", "", "annotations: {grove.io/mnnvl-group: g}")+"]"),
		"which Grove drops":              cliqueSet(1, "cliques: [{name: a, spec: {podSpec: {schedulingGates: [{name: isoline.dev/placement}], "+containers+"}}}]"),
	} {
		if got := mustRead(t, text).NotEvaluated; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("got %q, want one line with %q", got, want)
		}
	}
}

func TestOperatorsErrors(t *testing.T) {
	one := "cliques: [" + clique("a", "", "") + "], "
	for want, text := range map[string]string{
		`"Chief" is not Master or Worker`:                                pyTorchJob("pytorchReplicaSpecs: {Chief: {}}"),
		"spec.pytorchReplicaSpecs.Worker.template.spec.containers is":    pyTorchJob("pytorchReplicaSpecs: {Worker: {template: {}}}"),
		"only kubeflow.org/v2beta1 is read":                              object("kubeflow.org/v1", "MPIJob", "name: m", ""),
		`"Later" is not AtStartup`:                                       mpiJob("", "launcherCreationPolicy: Later"),
		`ClusterTrainingRuntime "r": it has no replicated Job "nodes"`:   trainJob("podSpecOverrides: [{targetJobs: [{name: nodes}]}]") + torchRuntime,
		"more than the limit of 64 patches":                              trainJob("podSpecOverrides: [{targetJobs: ["+strings.Repeat("{name: node},", 65)+"]}]") + torchRuntime,
		"spec.trainer.numNodes: -1 is negative":                          trainJob("trainer: {numNodes: -1}"),
		"it runs on the pods of another RayCluster":                      object("ray.io/v1", "RayJob", "name: j", "clusterSelector: {ray.io/cluster: r}"),
		"the manifest has more than the limit of 20000 pods":             rayCluster("", "replicas: 20000, numOfHosts: 20000"),
		"it asks for no pods":                                            cliqueSet(0, one),
		`cliqueNames: "b" is not a clique`:                               cliqueSet(1, one+"podCliqueScalingGroups: [{name: g, cliqueNames: [b]}]"),
		"field spec.template.podCliqueScalingGroups[0].cliqueNames is m": cliqueSet(20000, one+"podCliqueScalingGroups: [{name: g, replicas: 20000}]"),
	} {
		if _, err := workload.ReadManifest("f.yaml", strings.NewReader(text), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestATrainJobFindsItsRuntimeInTheCluster(t *testing.T) {
	m := mustRead(t, trainJob("trainer: {numNodes: 3}"))
	if _, err := m.Pod(); !errors.Is(err, workload.ErrNeedsCluster) {
		t.Errorf("without a cluster: %v", err)
	}
	if _, err := m.In(clusterWith(t, annotated("p", ""))); err == nil || !strings.Contains(err.Error(), `ClusterTrainingRuntime "r" is neither in the manifest nor`) {
		t.Errorf("in a cluster without it: %v", err)
	}
	there, err := m.In(clusterWith(t, torchRuntime))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := describe(there), "node 0=t-node-0-0 2=t-node-0-2"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
