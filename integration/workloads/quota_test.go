package workloads_test

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/integration/harness"
)

// Each quota allows no pod, so the API server refuses exactly those that are in its scopes.
func testQuotaScopesAreReadAsTheAPIServerDoes(p *pool) {
	const (
		container = "containers: [{name: main, image: example.com/app:1}]"
		term      = "{topologyKey: RACK, labelSelector: {}, namespaces: [other]}"
	)
	specs := []string{
		container,
		container + ", activeDeadlineSeconds: 60",
		container + ", priorityClassName: gold",
		container + ", priorityClassName: bronze, activeDeadlineSeconds: 60",
		container + ", affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [" + term + "]}}",
		"containers: [{name: main, image: example.com/app:1, resources: {limits: {memory: 1Gi}}}]",
		"containers: [{name: main, image: example.com/app:1, resources: {limits: {nvidia.com/gpu: 1}}}]",
	}
	byClass := func(fields string) string {
		return "scopeSelector: {matchExpressions: [{scopeName: PriorityClass, " + fields + "}]}"
	}
	p.create("", 1)
	p.must(p.Sandbox.Apply(p.Context(), documents(
		"{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: gold}, value: 2}",
		"{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: bronze}, value: 1}")))

	for i, scopes := range []string{
		"scopes: [Terminating]", "scopes: [NotTerminating]", "scopes: [BestEffort]", "scopes: [NotBestEffort]", "scopes: [CrossNamespacePodAffinity]",
		byClass("operator: In, values: [gold]"), byClass("operator: NotIn, values: [gold]"), byClass("operator: Exists"), byClass("operator: DoesNotExist"),
		"scopes: [Terminating], " + byClass("operator: Exists"),
	} {
		name := fmt.Sprint("q", i)
		p.apply(fmt.Sprintf("{apiVersion: v1, kind: ResourceQuota, metadata: {name: %s}, spec: {hard: {pods: 0}, %s}}", name, scopes))
		harness.Eventually(p.T, func() error { // until both have seen this quota, and no longer the last
			var refused, named []int
			for j, spec := range specs {
				manifest, pod := p.expand("{apiVersion: v1, kind: Pod, metadata: {name: probe}, spec: {"+spec+"}}"), &corev1.Pod{}
				p.must(yaml.Unmarshal([]byte(manifest), pod))
				_, err := p.Sandbox.Client.CoreV1().Pods(p.name).Create(p.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				if err != nil && !strings.Contains(err.Error(), "exceeded quota: "+name) {
					return err
				} else if err != nil {
					refused = append(refused, j)
				}
				if strings.Contains(strings.Join(p.place(manifest).NotEvaluated, "\n"), "ResourceQuota "+name) {
					named = append(named, j)
				}
			}
			if len(refused) == 0 || len(refused) == len(specs) || !slices.Equal(refused, named) {
				return fmt.Errorf("with %s, the API server refuses the pods %v, and place names the quota for %v", scopes, refused, named)
			}
			return nil
		})
		p.must(p.Sandbox.Client.CoreV1().ResourceQuotas(p.name).Delete(p.Context(), name, metav1.DeleteOptions{}))
	}
}
