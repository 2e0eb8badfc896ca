package workloads_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	incomplete = pb.GangState_GANG_STATE_INCOMPLETE
	invalid    = pb.GangState_GANG_STATE_INVALID
	releasing  = pb.GangState_GANG_STATE_RELEASING
	waiting    = pb.GangState_GANG_STATE_WAITING

	inOneRack = "isoline.dev/required-level: RACK"
)

// scenarios returns the tests that share the cluster, each by the name of its pool.
func scenarios() map[string]func(*pool) {
	all := map[string]func(*pool){
		"leader-ready":     testWorkersComeOnceTheLeaderIsReady,
		"timeout":          testAStageThatNeverComesFreesItsHold,
		"exclusive-groups": testEachGroupGetsARackToItself,
		"subgroups":        testEachSubgroupGetsARackToItself,
		"new-leader":       testANewLeaderIsANewPlacement,
		"exclusive-jobs":   testEachJobGetsARackToItself,
		"depends-on":       testJobsThatDependOnOthers,
		"named-stages":     testANamedGangStartsInStages,
		"restart":          testARestartedJobSetIsANewPlacement,
		"jobset-level":     testAJobSetsLevelBindsItsJobs,
		"leader-split":     testALevelOnATemplateConfinesItsJob,
		"ordered":          testAStatefulSetThatStartsInOrder,
		"elastic":          testAMinimumStartsTheGang,
		"replicas":         testReplicasJoinAsTheyFit,
		"service":          testAdmissionLeavesReplicasIndependent,
		"rolling":          testARollingUpdateFinishesInAnotherRack,
		"in-place":         testARollingUpdateFinishesInItsOwnRack,
		"quota":            testAQuotaIsNamed,
		"scopes":           testQuotaScopesAreReadAsTheAPIServerDoes,
		"copied":           testASecondRunDoesNotJoinTheFirst,
		"warnings":         testMistakesGetAnEvent,
		"kueue-name":       testKueuesGroupNameAsAnAnnotation,
		"coscheduling":     testACoschedulingPodGroup,
		"kai":              testKAIsPodGroup,
		"volcano":          testAVolcanoJob,
	}
	maps.Copy(all, operatorScenarios)
	if *newKubernetes {
		maps.Copy(all, newKubernetesScenarios)
	}
	for i := range *seeds {
		all[fmt.Sprint("seed", *firstSeed+i, "x")] = func(p *pool) { testRandomWorkloads(p, *firstSeed+i) }
	}
	return all
}

func job(name, annotations string, pods int) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {%s}},
 spec: {completionMode: Indexed, completions: %d, parallelism: %[3]d, template: {spec: BATCH}}}`, name, annotations, pods)
}

// leaderWorkerSet takes further fields of the spec, and of its leaderWorkerTemplate.
func leaderWorkerSet(name, annotations string, groups, size int, spec, template string) string {
	return fmt.Sprintf(`{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: %s, annotations: {%s}},
 spec: {replicas: %d, %s leaderWorkerTemplate: {size: %d, %s workerTemplate: {spec: POD}}}}`, name, annotations, groups, spec, size, template)
}

func jobSet(name, annotations, spec string, jobs ...string) string {
	return fmt.Sprintf(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: %s, annotations: {%s}},
 spec: {%s replicatedJobs: [%s]}}`, name, annotations, spec, strings.Join(jobs, ", "))
}

// replicatedJob takes further fields of its own, and the metadata of its pods.
func replicatedJob(name string, jobs, pods int, fields, metadata string) string {
	return fmt.Sprintf(`
  {name: %s, replicas: %d, %s template: {spec: {completions: %d, parallelism: %[4]d, backoffLimit: 0, template: {metadata: {%s}, spec: BATCH}}}}`,
		name, jobs, fields, pods, metadata)
}

func dependsOn(name, status string) string {
	return fmt.Sprintf("dependsOn: [{name: %s, status: %s}],", name, status)
}

const completes = "labels: {completes: 'true'}"

func deployment(name, annotations string, replicas int) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, annotations: {%s}},
 spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: POD}}}`, name, annotations, replicas)
}

func testWorkersComeOnceTheLeaderIsReady(p *pool) {
	p.create("", 1, 4)
	unready.Store(p.name, true)
	p.agree("serve", leaderWorkerSet("serve", inOneRack, 1, 4, "startupPolicy: LeaderReady,", ""), func() {
		p.apply(leaderWorkerSet("serve", inOneRack, 1, 4, "startupPolicy: LeaderReady,", ""))
		p.expectPods("serve", "b=1")
		p.expectGang("serve-0", releasing, "capacity is held for 3 that are created once the leader is Ready")
		// The three nodes look free to the scheduler, and are not.
		p.expectAgreement("rival", job("rival", "", 2), "")
		unready.Delete(p.name)
	})
	p.expectPods("rival", "-=2")
}

func testAStageThatNeverComesFreesItsHold(p *pool) {
	p.create("", 3)
	unready.Store(p.name, true)
	p.apply(leaderWorkerSet("serve", "isoline.dev/stage-timeout: 3s", 1, 3, "startupPolicy: LeaderReady,", ""))
	p.expectPods("serve", "a=1")
	p.apply(job("next", "", 2))
	p.expectPods("next", "a=2")
	p.expectGang("serve-0", incomplete, "have not come within 3s")
	p.expectWarning("GangStageTimedOut", "created once the leader is Ready, have not come")
}

func testEachGroupGetsARackToItself(p *pool) {
	const exclusive = "leaderworkerset.sigs.k8s.io/exclusive-topology: RACK"
	p.create("", 1, 2, 4)
	p.expectAgreement("serve", leaderWorkerSet("serve", exclusive, 2, 2, "", ""), "b=2 c=2")
	// Rack c has two free nodes, but another group is there.
	p.expectAgreement("other", leaderWorkerSet("other", exclusive, 1, 2, "", ""), "")
}

func testEachSubgroupGetsARackToItself(p *pool) {
	p.create("", 2, 5)
	set := leaderWorkerSet("serve", "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology: RACK", 1, 5, "", "subGroupPolicy: {subGroupSize: 2},")
	p.expectAgreement("serve", set, "a=2 b=3")
}

func (p *pool) cordon(node string) {
	p.Helper()
	_, err := p.Sandbox.Client.CoreV1().Nodes().Patch(p.Context(), p.name+"-"+node, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	p.must(err)
	harness.Eventually(p.T, func() error {
		if slices.ContainsFunc(p.nodes(), (*pb.NodeSummary).GetUnschedulable) {
			return nil
		}
		return fmt.Errorf("node %s is not shown as cordoned", node)
	})
}

func testANewLeaderIsANewPlacement(p *pool) {
	p.create("", 2, 3)
	p.expectAgreement("serve", leaderWorkerSet("serve", inOneRack, 1, 2, "", ""), "a=2")
	p.cordon("a0")
	p.must(p.Sandbox.Client.CoreV1().Pods(p.name).Delete(p.Context(), "serve-0", metav1.DeleteOptions{}))
	p.expectPods("serve", "b=2")
}

func testEachJobGetsARackToItself(p *pool) {
	const exclusive = "alpha.jobset.sigs.k8s.io/exclusive-topology: RACK"
	p.create("", 1, 2, 4)
	p.expectAgreement("train", jobSet("train", exclusive, "", replicatedJob("w", 2, 2, "", "")), "b=2 c=2")
	p.expectAgreement("other", jobSet("other", exclusive, "", replicatedJob("w", 1, 2, "", "")), "")
}

func testJobsThatDependOnOthers(p *pool) {
	p.create("", 1, 3)
	// Only the first stage fits rack a, and the two never run at once.
	p.expectAgreement("train", jobSet("train", inOneRack, "",
		replicatedJob("init", 1, 1, "", completes),
		replicatedJob("driver", 1, 1, dependsOn("init", "Complete"), ""),
		replicatedJob("w", 2, 1, dependsOn("driver", "Ready"), "")), "a=1 b=3")
}

func testANamedGangStartsInStages(p *pool) {
	const named = "annotations: {isoline.dev/gang: train, isoline.dev/gang-size: '3', " + inOneRack + "}"
	p.create("", 1, 3)
	p.expectAgreement("train", jobSet("train", "", "",
		replicatedJob("driver", 1, 1, "", named), replicatedJob("w", 1, 2, dependsOn("driver", "Ready"), named)), "b=3")
}

func testARestartedJobSetIsANewPlacement(p *pool) {
	p.create("", 2, 3)
	p.expectAgreement("train", jobSet("train", inOneRack, "failurePolicy: {maxRestarts: 1},", replicatedJob("w", 2, 1, "", "")), "a=2")
	p.cordon("a0")
	harness.Eventually(p.T, func() error { return p.Sandbox.FailPods(p.Context(), p.pods("train")[0]) })
	p.expectPods("train", "b=2")
}

func testAJobSetsLevelBindsItsJobs(p *pool) {
	p.load("c02", "jobset-required-level-ignored")
	p.expectAgreement("t", p.file("jobset-required-level-ignored", "jobset.yaml"), "")
	p.expectPods("t", "-=2")
}

func testALevelOnATemplateConfinesItsJob(p *pool) {
	p.load("c03", "jobset-leader-split")
	p.expectAgreement("t", p.file("jobset-leader-split", "jobset.yaml"), "a=1 b=2")
	if gangs := p.gangs(); len(gangs) != 2 || gangs[0].Kind != "Job" {
		p.Errorf("want a gang for each Job, got %v", gangs)
	}
}

func testAStatefulSetThatStartsInOrder(p *pool) {
	p.create("", 1, 3)
	p.expectAgreement("store", `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: store, annotations: {`+inOneRack+`}},
 spec: {replicas: 3, selector: {matchLabels: {app: store}}, template: {metadata: {labels: {app: store}}, spec: POD}}}`, "b=3")
}

func testAMinimumStartsTheGang(p *pool) {
	p.create("", 2, 5)
	p.expectAgreement("small", job("small", "", 1), "a=1")
	p.expectAgreement("train", job("train", inOneRack+", isoline.dev/gang-size: '4'", 6), "-=1 b=5")
	p.expectGang("train", waiting, "runs with 5 of its 6 pods")
	// The sixth pod does not take the free node of another rack, and joins its own when that grows.
	p.must(p.Sandbox.CreateNodes(p.Context(), p.node("b", 5)))
	p.expectPods("train", "b=6")
}

func testReplicasJoinAsTheyFit(p *pool) {
	p.load("c04", "deployment-replicas-all-or-nothing")
	one := p.file("deployment-replicas-all-or-nothing", "deploy.yaml")
	p.expectAgreement("s", one, "a=1")
	p.apply(strings.Replace(one, "replicas: 1", "replicas: 6", 1))
	p.expectPods("s", "-=3 a=3")
}

func testAdmissionLeavesReplicasIndependent(p *pool) {
	p.create("isoline.dev/default-required-level: RACK", 1, 2, 2)
	p.expectAgreement("wide", job("wide", "", 3), "")
	p.expectAgreement("train", job("train", "", 2), "b=2")
	p.expectAgreement("web", deployment("web", "", 4), "-=1 a=1 c=2")
}

// roll changes a Deployment's image, and waits until only pods of the new one are left, in these racks.
func (p *pool) roll(name, manifest, image, want string) {
	p.Helper()
	p.apply(strings.Replace(p.expand(manifest), image, image+"-new", 1))
	harness.Eventually(p.T, func() error {
		for _, pod := range p.pods(name) {
			if pod.Spec.Containers[0].Image == image {
				return fmt.Errorf("pod %s is left; gangs: %v", pod.Name, p.gangs())
			}
		}
		return nil
	})
	p.expectPods(name, want)
}

func testARollingUpdateFinishesInAnotherRack(p *pool) {
	p.load("c05", "rolling-update-hangs")
	manifest := p.file("rolling-update-hangs", "deploy.yaml")
	p.expectAgreement("d", manifest, "a=4")
	p.roll("d", manifest, "x:1", "c=4")
}

func testARollingUpdateFinishesInItsOwnRack(p *pool) {
	p.create("", 4, 3)
	manifest := deployment("web", inOneRack, 4)
	p.expectAgreement("web", manifest, "a=4")
	p.roll("web", manifest, "example.com/app:1", "a=4")
}

func testAQuotaIsNamed(p *pool) {
	p.load("c06", "resourcequota-deadlock")
	// Each Job gets part of the quota, as when their pods are created at the same moment.
	for name, pods := range map[string]int{"a": 3, "b": 1} {
		p.apply(strings.Replace(job(name, "isoline.dev/gang-size: '4'", pods), "BATCH", "{schedulingGates: [{name: isoline.dev/placement}], "+p.expand("BATCH")[1:], 1))
	}
	p.expectPods("", "-=4")
	for _, name := range []string{"a", "b"} {
		_, err := p.Sandbox.Client.BatchV1().Jobs(p.name).Patch(p.Context(), name, types.MergePatchType,
			[]byte(`{"metadata":{"annotations":null},"spec":{"parallelism":4,"completions":4}}`), metav1.PatchOptions{})
		p.must(err)
	}
	const words = "the ResourceQuota q has 32 of its 32 requests.nvidia.com/gpu in use"
	p.expectGang("a", incomplete, "has 3 of its 4 pods; the rest cannot be created, as "+words+", and 8 more are needed")
	p.expectWarning("GangOverQuota", words+", and 24 more are needed")
	if got := p.place(p.file("resourcequota-deadlock", "jobs.yaml")).NotEvaluated; len(got) != 1 || !strings.Contains(got[0], words) {
		p.Errorf("place does not name the quota: %q", got)
	}
}

func testASecondRunDoesNotJoinTheFirst(p *pool) {
	p.load("c08", "copied-gang-name")
	p.apply(p.file("copied-gang-name", "first.yaml"))
	p.expectPods("run1", "a=2")
	p.apply(p.file("copied-gang-name", "second.yaml"))
	p.expectGang("g", invalid, "have the same isoline.dev/gang")
	p.expectPods("run2", "-=2")
	p.must(p.Sandbox.Client.BatchV1().Jobs(p.name).Delete(p.Context(), "run1", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	p.expectGang("g", pb.GangState_GANG_STATE_PLACED, "2 of 2")
}

func testMistakesGetAnEvent(p *pool) {
	p.create("", 2)
	p.apply(job("typo", "isoline.dev/require-level: RACK", 1))
	p.expectWarning("GangMisconfigured", `"isoline.dev/require-level"; did you mean isoline.dev/required-level?`)
	p.apply("{apiVersion: v1, kind: Pod, metadata: {name: free, labels: {isoline.dev/gate: 'false'}, annotations: {" + inOneRack + "}}, spec: POD}")
	p.expectWarning("GangMisconfigured", "Pod free: isoline.dev/required-level has no effect on pods without the scheduling gate")
}
