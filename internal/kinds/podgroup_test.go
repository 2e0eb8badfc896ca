package kinds

import (
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const storedPodGroup = `{
"metadata": {"name": "g", "namespace": "ns", "generation": 1,
  "annotations": {"volcano.sh/made": "1", "volcano.sh/by-hand": "2", "example.com/private": "3"},
  "managedFields": [
    {"manager": "vc-controller-manager", "fieldsV1": {
      "f:metadata": {"f:annotations": {".": {}, "f:volcano.sh/made": {}}, "f:ownerReferences": {".": {}}},
      "f:spec": {"f:minResources": {".": {}}, "f:networkTopology": {"f:mode": {}}}}},
    {"manager": "isoline", "fieldsV1": {"f:spec": {"f:priorityClassName": {}}}},
    {"manager": "kubectl-edit", "fieldsV1": {
      "f:metadata": {"f:annotations": {"f:volcano.sh/by-hand": {}}},
      "f:spec": {"f:minResources": {"f:cpu": {}}, "f:networkTopology": {"f:highestTierAllowed": {}}}}}]},
"spec": {"minMember": 2, "queue": "q", "priorityClassName": "high", "networkTopology": {"mode": "hard", "highestTierAllowed": 0},
  "minResources": {"cpu": "1500m", "limits.cpu": 3, "memory": "1.1Gi", "limits.memory": "1e30", "pods": "0"}},
"status": {"phase": "Pending"}}`

func TestPodGroupFact(t *testing.T) {
	kind := ByID(pb.Kind_KIND_POD_GROUP)
	got, err := kind.Decode([]byte(storedPodGroup))
	if err != nil {
		t.Fatal(err)
	}
	want := &pb.Fact{
		Key:         &pb.Key{Kind: kind.ID, Namespace: "ns", Name: "g"},
		Annotations: map[string]string{"volcano.sh/made": "1", "volcano.sh/by-hand": "2"},
		Body: &pb.Fact_PodGroup{PodGroup: &pb.PodGroup{
			Derived: &pb.PodGroupFields{Annotations: []string{"volcano.sh/made"}, PriorityClassName: true, TopologyMode: true},
			Spec: &pb.PodGroupSpec{
				MinMember: 2, Queue: "q", PriorityClassName: "high",
				NetworkTopology: &pb.NetworkTopology{Mode: "hard", HighestTierAllowed: new(int64(0))},
				MinResources:    map[string]int64{"cpu": 1500, "limits.cpu": 3000, "memory": 1181116007, "limits.memory": math.MaxInt64, "pods": 0},
			},
		}},
	}
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	running := strings.NewReplacer("Pending", "Running", `"generation": 1`, `"generation": 2`).Replace(storedPodGroup)
	if later, err := kind.Decode([]byte(running)); err != nil || !fact.Same(got, later) {
		t.Errorf("a status write changed the fact to %v (%v)", later, err)
	}
}
