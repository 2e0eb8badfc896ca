package kinds

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestDeviceFacts(t *testing.T) {
	for name, c := range map[string]struct {
		kind         pb.Kind
		object, want string
	}{
		"a slice sorts attributes and names alpha fields": {pb.Kind_KIND_RESOURCE_SLICE, `
spec:
  driver: gpu.example.com
  nodeName: a
  pool: {name: a, generation: 2, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes: {type: {string: gpu}, numa: {int: 0}, links: {ints: [1, 2]}}
    capacity: {memory: {value: 40960Mi, requestPolicy: {default: 1Gi, validRange: {min: 1Gi}}}}
    consumesCounters: [{counterSet: s, counters: {c: {value: "1"}}, compatibilityGroups: [g]}]`, `
resource_slice {
  driver: "gpu.example.com" pool: "a" pool_generation: 2 pool_slice_count: 1 nodes {name: "a"}
  devices {
    name: "gpu-0" attributes {name: "links"} attributes {name: "numa" int_value: 0} attributes {name: "type" string_value: "gpu"}
    capacity {name: "memory" value: "40Gi" request_policy {default_value: "1Gi" min: "1Gi"}}
    consumes_counters {name: "s" counters {name: "c" value: "1"}} unevaluated_fields: "compatibilityGroups"
  }
}`},
		"a claim gets defaults and loses its configuration": {pb.Kind_KIND_RESOURCE_CLAIM, `
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu}}, {name: nic, firstAvailable: [{name: all, deviceClassName: nic, allocationMode: All}]}]
    constraints: [{distinctAttribute: example.com/numa}]
    config: [{opaque: {driver: gpu.example.com, parameters: {token: PRIVATE}}}]
status:
  reservedFor: [{resource: pods, name: p, uid: u}]
  allocation:
    devices: {results: [{request: gpu, driver: d, pool: a, device: gpu-0, shareID: random, consumedCapacity: {memory: 1Gi}}]}
    nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}`, `
resource_claim {
  spec {
    requests {name: "gpu" alternatives {device_class: "gpu" count: 1}}
    requests {name: "nic" alternatives {name: "all" device_class: "nic" all: true}}
    constraints {attribute: "example.com/numa" distinct: true}
  }
  allocation {
    devices {request: "gpu" driver: "d" pool: "a" device: "gpu-0" shared: true consumed_capacity {name: "memory" value: "1Gi"}}
    nodes {name: "a"}
  }
  reserved_for {name: "p" uid: "u"}
}`},
		"a taint rule keeps the selectors of its first version": {pb.Kind_KIND_DEVICE_TAINT_RULE, `
spec: {taint: {key: k, effect: NoSchedule}, deviceSelector: {pool: a, deviceClassName: gpu, selectors: [{cel: {expression: "true"}}]}}`, `
device_taint_rule {taint {key: "k" effect: "NoSchedule"} selector {pool: "a" device_class: "gpu" selectors: "true"}}`},
	} {
		want := &pb.Fact{}
		if err := prototext.Unmarshal([]byte(c.want), want); err != nil {
			t.Fatal(err)
		}
		if want.Key = (&pb.Key{Kind: c.kind}); !fact.Same(factOf(t, c.kind, c.object), want) {
			t.Errorf("%s: got %v", name, factOf(t, c.kind, c.object))
		}
	}
}
