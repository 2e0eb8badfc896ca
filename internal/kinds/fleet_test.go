package kinds_test

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/fleettest"
)

func TestAppliedPlacementIsComparedByMeaning(t *testing.T) {
	binding := fleettest.Binding{Name: "web", Placement: "spreadConstraints: [{maxGroups: 2}], " + fleettest.Even}.YAML()
	for annotation, want := range map[string]string{
		`{"replicaScheduling": {"replicaDivisionPreference": "Weighted"}, "spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 2}]}`: "same",
		`{"spreadConstraints": [{"maxGroups": 2}]}`: "different",
		`{"spreadConstraints": `:                    "unreadable",
	} {
		annotated := strings.Replace(binding, "metadata: {", "metadata: {annotations: {policy.karmada.io/applied-placement: '"+annotation+"'}, ", 1)
		b, got := fleettest.Facts(t, annotated)[0].GetBinding(), "different"
		if b.AppliedPlacementUnreadable {
			got = "unreadable"
		} else if proto.Equal(b.AppliedPlacement, b.Placement) {
			got = "same"
		}
		if got != want {
			t.Errorf("%s is %s, want %s", annotation, got, want)
		}
	}
}

func TestBindingKeepsOnlyReadyReplicasOfItsMembersStatus(t *testing.T) {
	withStatus := func(status string) string {
		return fleettest.Binding{Name: "web"}.YAML() + "status: {aggregatedStatus: [{clusterName: a, status: {" + status + "}}, {clusterName: b, status: {readyReplicas: many}}]}\n"
	}
	before := fleettest.Facts(t, withStatus("readyReplicas: 2, updatedReplicas: 1"))[0]
	after := fleettest.Facts(t, withStatus("readyReplicas: 2, updatedReplicas: 2"))[0]
	if ready := after.GetBinding().GetReadyReplicas(); !fact.Same(before, after) || len(ready) != 1 || ready["a"] != 2 {
		t.Errorf("before: %v\nafter: %v", before, after)
	}
}
