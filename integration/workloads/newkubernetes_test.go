package workloads_test

import (
	"flag"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/integration/harness"
)

var newKubernetes = flag.Bool("new-kubernetes", false, "the control plane on PATH is 1.37: turn on its PodGroups, and test them too")

var newKubernetesScenarios = map[string]func(*pool){
	"plain-job":      testAJobStaysAGangThoughItGetsAPodGroup,
	"job-scheduling": testAJobsOwnScheduling,
	"elastic":        testAJobWithAMinimumMustFitWhole, // in place of the scenario in which a part of it starts
	"podgroup":       testKubernetesPodGroup,
}

const fourInOneRack = "schedulingPolicy: {gang: {minCount: 4}}, schedulingConstraints: {topology: [{key: RACK}]}"

// The Job controller makes a PodGroup for every Job, by default with the policy basic.
func testAJobStaysAGangThoughItGetsAPodGroup(p *pool) {
	p.create("", 3, 3)
	p.expectAgreement("wide", job("wide", inOneRack, 4), "")
	p.expectPods("wide", "-=4")
	if slices.ContainsFunc(p.pods("wide"), func(pod corev1.Pod) bool { return pod.Spec.SchedulingGroup == nil }) {
		p.Error("a pod names no PodGroup")
	}
	if g := p.gangs()[0]; g.Kind != "Job" || g.Name != "wide" {
		p.Errorf("the gang is %s %s, and not the Job", g.Kind, g.Name)
	}
	p.must(p.Sandbox.CreateNodes(p.Context(), p.node("b", 3)))
	p.expectPods("wide", "b=4")
}

// expectAllOrNone runs six pods with a minimum of four, beside racks of three and five nodes. If five were
// released, kube-scheduler would bind none of them, since the sixth is still gated.
func (p *pool) expectAllOrNone(prefix, manifest string, run func()) {
	p.Helper()
	if racks := p.agree(prefix, manifest, run); racks != "" {
		p.Fatalf("it is in the racks %q", racks)
	}
	p.expectWarning("GangMisconfigured", "all 6 pods must fit, and not only the minimum of 4")
	p.must(p.Sandbox.CreateNodes(p.Context(), p.node("b", 5)))
	p.expectPods(prefix, "b=6")
}

func testAJobsOwnScheduling(p *pool) {
	p.create("", 3, 5)
	manifest := strings.Replace(job("j", "", 6), "completionMode", "scheduling: {"+fourInOneRack+"}, completionMode", 1)
	p.expectAllOrNone("j", manifest, func() { p.apply(manifest) })
}

func testAJobWithAMinimumMustFitWhole(p *pool) {
	p.create("", 3, 5)
	manifest := job("j", inOneRack+", isoline.dev/gang-size: '4'", 6)
	p.expectAllOrNone("j", manifest, func() { p.apply(manifest) })
}

func testKubernetesPodGroup(p *pool) {
	const group = "{apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: g}, spec: {" + fourInOneRack + "}}"
	p.create("", 3, 5)
	pods := strings.ReplaceAll(p.expand(documents(barePods("g", 6, "")...)), "spec: {", "spec: {schedulingGroup: {podGroupName: g}, ")
	p.expectAllOrNone("g", pods+"\n"+documents(group), func() {
		p.apply(pods)
		p.expectGang("g", incomplete, "waits for its owner, PodGroup g, to be seen")
		harness.EventuallyEqual(p.T, 6, func() (int, error) { return len(p.gangs()), nil }) // until then, each pod is by itself
		p.apply(group)
	})
}
