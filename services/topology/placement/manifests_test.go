package placement_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/internal/test/fleettest"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

const (
	oneVolume = `---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: v}, spec: {storageClassName: local, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce]}, status: {phase: Available}}
`
	localClaim = "storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"
)

func object(apiVersion, kind, meta, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {%s}, spec: {%s}}\n", apiVersion, kind, meta, spec)
}

// nodes describes nodes of 8 GPUs. A name is that of the rack and a digit. The rack is in the block
// x, and a clique may follow a slash.
func nodes(names string) (text string) {
	for word := range strings.FieldsSeq(names) {
		name, clique, _ := strings.Cut(word, "/")
		if clique != "" {
			clique = "nvidia.com/gpu.clique: " + clique
		}
		text += fmt.Sprintf("---\n{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s, block: x, rack: %c, %s}},"+
			" status: {allocatable: {pods: 110, nvidia.com/gpu: 8}}}\n", name, name[0], clique)
	}
	return text
}

// gatedTemplate is the value of a field for a pod template.
func gatedTemplate(gpus int, meta, spec string) string {
	return fmt.Sprintf("{metadata: {%s}, spec: {schedulingGates: [{name: isoline.dev/placement}], containers: [{name: c, resources: {limits: {nvidia.com/gpu: %d}}}], %s}}", meta, gpus, spec)
}

func job(name string, pods int, template string) string {
	return object("batch/v1", "Job", "name: "+name, fmt.Sprintf("parallelism: %d, template: %s", pods, template))
}

func jobSet(annotations string, jobs ...string) string {
	return object("jobset.x-k8s.io/v1alpha2", "JobSet", "name: s, annotations: {"+annotations+"}", "replicatedJobs: ["+strings.Join(jobs, ", ")+"]")
}

func replicatedJob(name string, pods int, template, more string) string {
	return fmt.Sprintf("{name: %s, template: {spec: {parallelism: %d, template: %s}}, %s}", name, pods, template, more)
}

func defaultLevel(level string) string {
	return object("v1", "Namespace", "name: default, annotations: {isoline.dev/default-required-level: "+level+"}", "")
}

// kaiGang is a PodGroup with one pod of 8 GPUs in each of the subgroups p and q.
func kaiGang(spec, annotationsOfP, annotationsOfQ string) string {
	member := func(name, annotations string) string {
		return object("v1", "Pod", fmt.Sprintf("name: %s, labels: {kai.scheduler/subgroup-name: %[1]s}, annotations: {pod-group-name: g, %s}", name, annotations),
			"containers: [{name: c, resources: {limits: {nvidia.com/gpu: 8}}}]")
	}
	return object("scheduling.run.ai/v2alpha2", "PodGroup", "name: g", "minMember: 2, "+spec) + member("p", annotationsOfP) + member("q", annotationsOfQ)
}

func readInCluster(t *testing.T, cluster, text string) (*placement.Snapshot, *workload.Manifest) {
	t.Helper()
	v := derive(fleettest.Facts(t, cluster))
	m, err := workload.ParseManifest("f.yaml", strings.NewReader(text), "")
	if err == nil {
		m, err = m.In(v.State)
	}
	if err != nil {
		t.Fatal(err)
	}
	return placement.NewSnapshot(v.State, placement.SnapshotOptions{Tree: v.Tree, Now: now, Claims: m.Claims}), m
}

func TestManifestsThatCombineFeatures(t *testing.T) {
	const (
		inBlock = "isoline.dev/required-level: block"
		inRack  = "topologyConstraint: {requiredTopologyLevel: rack}"
		inGroup = "labels: {scheduling.x-k8s.io/pod-group: g}"
		channel = "resourceClaims: [{name: c, resourceClaimTemplateName: imex}]"
	)
	small, large := gatedTemplate(1, "", ""), gatedTemplate(8, "", "")
	onePerNode := gatedTemplate(1, "labels: {app: t}", `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: t}}, matchLabelKeys: [controller-uid]}]}}`)
	store := func(name string) string {
		return object("apps/v1", "StatefulSet", "name: "+name, "template: "+small+", volumeClaimTemplates: [{metadata: {name: d}, spec: {"+localClaim+"}}]")
	}
	driverAndWorkers := func(driver string) string {
		return jobSet("isoline.dev/gang-size: '2'", replicatedJob("z", 1, driver, ""), replicatedJob("w", 4, large, "dependsOn: [{name: z, status: Ready}]"))
	}
	slicesOfTwo := object("kubeflow.org/v1", "PyTorchJob", "name: p, annotations: {isoline.dev/slice-size: '2', isoline.dev/slice-level: rack}",
		"elasticPolicy: {minReplicas: 3}, pytorchReplicaSpecs: {Worker: {replicas: 6, template: "+large+"}}")
	computeDomain := object("resource.nvidia.com/v1beta1", "ComputeDomain", "name: d", "channel: {resourceClaimTemplate: {name: imex}}")
	busy := object("v1", "Pod", "name: busy, namespace: default", "nodeName: a1, containers: [{name: c, resources: {requests: {nvidia.com/gpu: 8}}}]")

	// Want is the nodes of the pods by role and rank, or else "full" or "too small".
	for name, c := range map[string]struct{ cluster, manifest, want string }{
		"an earlier gang's matchLabelKeys narrow its anti-affinity": {nodes("a1 a2"), job("a", 2, onePerNode) + job("b", 2, onePerNode), "a1 a2 a1 a2"},
		"one gang gets the only volume":                             {nodes("a1") + oneVolume, store("a"), "a1"},
		"and leaves none for the next":                              {nodes("a1") + oneVolume, store("a") + store("b"), "full"},
		"a stage counts the pods that still run once": {
			nodes("a1 a2"), jobSet(inBlock, replicatedJob("a", 1, large, ""), replicatedJob("b", 1, large, ""), replicatedJob("c", 1, large, "dependsOn: [{name: b, status: Complete}]")),
			"a1 a2 a2"},

		"an elastic gang starts with the pods that others wait for": {nodes("a1 a2"), driverAndWorkers(large), "a1 a2"},
		"and not without them":                    {nodes("a1 a2"), driverAndWorkers(gatedTemplate(16, "", "")), "too small"},
		"a minimum is rounded up to whole slices": {nodes("a1 a2 a3 a4 a5"), slicesOfTwo, "a1 a2 a3 a4"},
		"so half a slice does not meet it":        {nodes("a1 a2 a3"), slicesOfTwo, "too small"},
		"waiting helps if smaller pods can make up the minimum": {
			nodes("a1 a2") + busy,
			object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "name: g", "minMember: 2") + job("a", 1, gatedTemplate(16, inGroup, "")) + job("b", 2, gatedTemplate(8, inGroup, "")), "full"},

		"a PodGroup's level spans its subgroups, beside an annotation's": {
			nodes("a1 b1 b2"), kaiGang(inRack+", subGroups: [{name: p, "+inRack+"}, {name: q, "+inRack+"}]", inBlock, inBlock), "b1 b2"},
		"and refuses them two racks": {
			nodes("a1 b1"), kaiGang(inRack+", subGroups: [{name: p, "+inRack+"}, {name: q, "+inRack+"}]", inBlock, inBlock), "too small"},
		"a subgroup spans roles that have levels of their own": {
			nodes("a1 b1"), kaiGang("subGroups: [{name: both, "+inRack+"}, {name: p, parent: both}, {name: q, parent: both}]", inBlock, ""), "too small"},
		"subgroups without levels leave the namespace's in force": {
			nodes("a1 b1"), defaultLevel("rack") + kaiGang("subGroups: [{name: p}, {name: q}]", "", ""), "too small"},

		"a namespace's level does not replace the clique": {
			nodes("a1/c1 a2/c2 b1/c2"), defaultLevel("block") + computeDomain + job("j", 2, gatedTemplate(8, "", channel)), "a2 b1"},
		"nor does the clique replace it": {
			nodes("a1/c1 a2/c2 b1/c2"), defaultLevel("rack") + computeDomain + job("j", 2, gatedTemplate(8, "", channel)), "too small"},
		"a gang with a launcher still prefers one clique": {
			nodes("a1/c1 a2/c2 b1/c2"), computeDomain + jobSet(inBlock, replicatedJob("a", 2, gatedTemplate(8, "", channel), ""), replicatedJob("launcher", 1, large, "")), "a2 b1 a1"},
	} {
		t.Run(name, func(t *testing.T) {
			snapshot, m := readInCluster(t, c.cluster, c.manifest)
			answer, err := snapshot.PlaceSteps(t.Context(), m.Steps)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, pin := range answer.Pins {
				got = append(got, pin.Node)
			}
			if answer.Report.TooSmall {
				got = append(got, "too small")
			} else if !answer.Fits() {
				got = append(got, "full")
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("want %s, got %s", c.want, render(answer))
			}
		})
	}
}

func TestCopiesDoNotShareAnExclusiveDomain(t *testing.T) {
	const exclusiveJobs, exclusiveGroups = "alpha.jobset.sigs.k8s.io/exclusive-topology: rack", "leaderworkerset.sigs.k8s.io/exclusive-topology: rack"
	template := gatedTemplate(1, "", "")
	groups := func(n int) string {
		return object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "name: l, annotations: {"+exclusiveGroups+"}",
			fmt.Sprintf("replicas: %d, leaderWorkerTemplate: {size: 2, workerTemplate: %s}", n, template))
	}
	for manifest, want := range map[string]uint32{
		jobSet(exclusiveJobs, replicatedJob("w", 2, template, "")):            5,
		jobSet(exclusiveJobs, replicatedJob("w", 2, template, "replicas: 2")): 2,
		groups(1): 5,
		groups(2): 2,
	} {
		snapshot, m := readInCluster(t, nodes("a1 a2 b1 b2 c1 d1 e1"), manifest)
		if report, err := snapshot.Capacity(t.Context(), m.Gang); err != nil || report.Gangs != want {
			t.Errorf("%swant %d copies in five racks, got %v, %v", manifest, want, report, err)
		}
	}
}

func TestAVolumeThatAnEarlierStageBindsIsNotEvaluated(t *testing.T) {
	template := gatedTemplate(1, "", "volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]")
	snapshot, m := readInCluster(t, nodes("a1")+oneVolume, object("v1", "PersistentVolumeClaim", "name: data", localClaim)+
		jobSet("", replicatedJob("init", 1, template, ""), replicatedJob("w", 1, template, "dependsOn: [{name: init, status: Complete}]")))
	answer, err := snapshot.PlaceSteps(t.Context(), m.Steps)
	if err != nil {
		t.Fatal(err)
	}
	if lines := answer.Report.NotEvaluated; !answer.Fits() || len(lines) != 1 || !strings.Contains(lines[0], "bind to the claim default/data") {
		t.Errorf("got %s", render(answer))
	}
}

func TestASubgroupThatIsCutInPartsIsNamedAsNotEvaluated(t *testing.T) {
	const (
		segments = "kai.scheduler/segment-size: '2', kai.scheduler/segment-topology-required-placement: rack"
		inBlock  = ", kueue.x-k8s.io/podset-required-topology: block"
	)
	for more, want := range map[string][]string{
		"":      nil,
		inBlock: {"whether a subgroup that spans roles with levels of their own shares one rack; each role's part of it does"},
	} {
		snapshot, m := readInCluster(t, nodes("a1 a2 b1 b2"), object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "name: s", fmt.Sprintf(
			"leaderWorkerTemplate: {size: 4, leaderTemplate: %s, workerTemplate: %s}", gatedTemplate(8, "", ""), gatedTemplate(8, "annotations: {"+segments+more+"}", ""))))
		answer, err := snapshot.PlaceSteps(t.Context(), m.Steps)
		if err != nil || !answer.Fits() || !slices.Equal(answer.Report.NotEvaluated, want) {
			t.Errorf("with %q: got %v, %v", more, answer, err)
		}
	}
}
