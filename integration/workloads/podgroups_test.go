package workloads_test

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// barePods describes the pods NAME-0 and so on. Their metadata may have INDEX for the index.
func barePods(name string, n int, metadata string) (documents []string) {
	for i := range n {
		documents = append(documents, strings.ReplaceAll(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s-INDEX, %s}, spec: POD}", name, metadata), "INDEX", fmt.Sprint(i)))
	}
	return documents
}

func documents(parts ...string) string { return "---\n" + strings.Join(parts, "\n---\n") }

func testKueuesGroupNameAsAnAnnotation(p *pool) {
	p.create("", 1, 1, 1, 4)
	pods := barePods("g", 4, "annotations: {kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-total-count: '4', kueue.x-k8s.io/podset-required-topology: RACK}")
	p.agree("g", documents(pods...), func() {
		p.apply(documents(pods[:3]...))
		p.expectGang("g", incomplete, "has 3 of its 4 pods; it waits for more pods that name it")
		p.apply(pods[3])
	})
	p.expectPods("g", "d=4")
}

func testACoschedulingPodGroup(p *pool) {
	const group = "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: g, annotations: {" + inOneRack + "}}, spec: {minMember: 4}}"
	p.create("", 3, 5)
	pods := barePods("g", 6, "labels: {scheduling.x-k8s.io/pod-group: g}")
	p.agree("g", documents(append(pods, group)...), func() {
		p.apply(documents(pods...))
		p.expectGang("g", incomplete, "waits for its owner, PodGroup g, to be seen")
		p.apply(group)
	})
	p.expectPods("g", "-=1 b=5")
}

func testKAIsPodGroup(p *pool) {
	const group = `{apiVersion: scheduling.run.ai/v2alpha2, kind: PodGroup, metadata: {name: g}, spec: {minMember: 5, subGroups: [
  {name: decode, topologyConstraint: {requiredTopologyLevel: RACK}},
  {name: head, parent: decode, minMember: 1}, {name: shards, parent: decode, minMember: 2},
  {name: prefill, minMember: 2, topologyConstraint: {requiredTopologyLevel: RACK}}]}}`
	p.create("", 1, 2, 3, 1)
	manifest := []string{group}
	for name, n := range map[string]int{"head": 1, "shards": 2, "prefill": 2} {
		manifest = append(manifest, barePods("g-"+name, n, "annotations: {pod-group-name: g}, labels: {kai.scheduler/subgroup-name: "+name+"}")...)
	}
	p.expectAgreement("g", documents(manifest...), "b=2 c=3")
}

// owner returns the field ownerReferences for the pods of an object whose controller is not run.
func (p *pool) owner(apiVersion, kind, name string) string {
	p.Helper()
	resource := schema.FromAPIVersionAndKind(apiVersion, kind).GroupVersion().WithResource(strings.ToLower(kind) + "s")
	object, err := p.Sandbox.Dynamic.Resource(resource).Namespace(p.name).Get(p.Context(), name, metav1.GetOptions{})
	p.must(err)
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: '%s', controller: true}]", apiVersion, kind, name, object.GetUID())
}

func testAVolcanoJob(p *pool) {
	const job = `{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: v}, spec: {schedulerName: default-scheduler, tasks: [
  {name: worker, replicas: 4, template: {spec: POD},
   partitionPolicy: {totalPartitions: 2, partitionSize: 2, networkTopology: {mode: hard, highestTierAllowed: 1}}}]}}`
	p.create("", 3, 1, 2)
	p.agree("v", job, func() {
		p.apply(job)
		p.apply(documents(barePods("v-worker", 4, p.owner("batch.volcano.sh/v1alpha1", "Job", "v")+
			", labels: {volcano.sh/job-name: v, volcano.sh/task-spec: worker, volcano.sh/task-index: 'INDEX'}")...))
	})
	p.expectPods("v", "a=2 c=2")
}
