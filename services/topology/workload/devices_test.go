package workload_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/services/topology/workload"
)

func TestPodsCarryTheClaimsOfTheirManifest(t *testing.T) {
	text := example(t, "job-devices.yaml") +
		object("resource.k8s.io/v1", "ResourceClaim", "name: link", "devices: {requests: [{name: l, exactly: {deviceClassName: link}}]}") +
		object("resource.k8s.io/v1", "ResourceClaim", "name: other, namespace: elsewhere", "") +
		pod("p", "", "resourceClaims: [{name: a, resourceClaimName: link}, {name: b, resourceClaimName: other}], "+containers)
	m, err := workload.ReadManifest("f.yaml", strings.NewReader(text), "team")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, role := range m.Gang.Roles {
		for _, source := range role.Members[0].Spec.ResourceClaimSources {
			got = append(got, source.Name)
			for _, r := range source.Planned.GetRequests() {
				got = append(got, fmt.Sprint(r.Alternatives[0].Count, " ", r.Alternatives[0].DeviceClass))
			}
		}
	}
	if want := "[gpus 4 gpu.nvidia.com imex 1 " + workload.IMEXChannelClass + " a 1 link b]"; fmt.Sprint(got) != want || len(m.NotEvaluated) > 0 {
		t.Errorf("got %v and %v, want %s", got, m.NotEvaluated, want)
	}
}

func TestFaultsInClaims(t *testing.T) {
	claim := func(devices string) string {
		return object("resource.k8s.io/v1", "ResourceClaimTemplate", "name: t", "spec: {devices: {"+devices+"}}")
	}
	exactly := func(fields string) string { return claim("requests: [{name: r, exactly: {" + fields + "}}]") }
	for text, want := range map[string]string{
		exactly("count: 1"):                              "field spec.spec.devices.requests[0].exactly.deviceClassName is missing",
		exactly("deviceClassName: c, count: -1"):         "count: -1 is negative",
		exactly("deviceClassName: c, selector: []"):      "exactly.selector is unknown",
		exactly("deviceClassName: c, allocationMode: x"): `"x" is not ExactCount or All`,
		claim("requests: [{name: r}]"):                   "needs either exactly or firstAvailable",
		claim("constraints: [{}]"):                       "needs either matchAttribute or distinctAttribute",

		claim("constraints: [{requests: [gpu], matchAttribute: a/b}]"):        `there is no request "gpu"`,
		object("resource.k8s.io/v1beta1", "ResourceClaim", "name: c", ""):     "only resource.k8s.io/v1 is read",
		object("resource.nvidia.com/v1beta1", "ComputeDomain", "name: d", ""): "field spec.channel.resourceClaimTemplate.name is missing",
		pod("q", "", "resourceClaims: [{name: a}], "+containers):              "field spec.resourceClaims[0] needs resourceClaimName or resourceClaimTemplateName",
	} {
		if _, err := workload.ReadManifest("f.yaml", strings.NewReader(text+annotated("p", "")), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
