package dump

import (
	"strings"
	"testing"

	"github.com/isoline-project/isoline/internal/fact"
)

// Any file is refused with its name, or gives facts that can be stored and read again alike.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		clean, "[" + jsonA + "," + jsonB + "]", `{"apiVersion":"v1","kind":"NodeList","items":[{"metadata":{"name":"a"}},null]}`,
		yamlA + "status: {allocatable: {cpu: '1e-999999999', memory: 100E}}",
		yamlA + "status: {allocatable: &a {cpu: '1e-99', memory: 100E}, capacity: {<<: *a}}",
		"{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {overhead: {cpu: 1}, containers: [{resources: {requests: {cpu: '1e99'}}}], volumes: [{ephemeral: {}}]}}",
		"{apiVersion: v1, kind: PersistentVolume, metadata: {name: v}, spec: {capacity: {storage: 9Ei}, nodeAffinity: {}}}",
		"{apiVersion: batch/v1, kind: Job, metadata: {name: j}, status: {failedIndexes: '1,3-5'}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: v-controller-configmap}, data: {volcano-controller.conf: " +
			"'networkTopologyDiscovery: [{source: label, enabled: true, config: {networkTopologyTypes: {a: [{nodeLabel: b}, {nodeLabel: c}]}}}]'}}",
		"{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: g}, spec: {minResources: {cpu: '-1e30'}}}",
		"{apiVersion: topology.volcano.sh/v1alpha1, kind: HyperNode, metadata: {name: h}, spec: {members: [{selector: {regexMatch: {pattern: a}}}]}}",
		"{apiVersion: work.karmada.io/v1alpha2, kind: ResourceBinding, metadata: {name: b}, spec: {placement: {}, replicaRequirements: {resourceRequest: {cpu: 1}}}}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var c Cluster
		if err := c.Read("file", strings.NewReader(text)); err != nil {
			if !strings.HasPrefix(err.Error(), "file: ") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		if err := c.Read("file", strings.NewReader(text)); err != nil {
			t.Errorf("read again: %v", err)
		}
		for _, each := range c.Facts() {
			if _, _, err := fact.Encode(each); err != nil {
				t.Error(err)
			}
			for _, amounts := range []map[string]int64{each.GetNode().GetAllocatable(), each.GetPod().GetSpec().GetRequests()} {
				for name, n := range amounts {
					if n < 0 {
						t.Errorf("%s has %d of %s", fact.KeyOf(each), n, name)
					}
				}
			}
		}
	})
}
