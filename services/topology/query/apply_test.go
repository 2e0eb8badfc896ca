package query

import (
	"strings"
	"testing"
	"time"

	"k8s.io/utils/lru"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestAPlanIsAppliedOnlyInTheClusterThatIsNamed(t *testing.T) {
	server := NewDetached([]*view.View{view.Of("east", gpuNodes(2), time.Now()), view.Of("west", gpuNodes(2), time.Now())})
	questions := lru.New(1)
	planner, applier := rememberingPlanServer{planServer{Server: server}, questions}, evictionServer{Server: server, questions: questions}
	drain, err := planner.PlanDrain(t.Context(), &pb.PlanDrainRequest{Cluster: "east", Nodes: []string{"gpu-00000"}})
	if err != nil {
		t.Fatal(err)
	}

	for _, cluster := range []string{"", "east"} {
		if planned, _, err := applier.planAgain(t.Context(), &pb.ApplyPlanRequest{Id: drain.Id, Cluster: cluster}); err != nil || planned.Cluster != "east" {
			t.Errorf("with the cluster %q: %v", cluster, err)
		}
	}
	_, _, err = applier.planAgain(t.Context(), &pb.ApplyPlanRequest{Id: drain.Id, Cluster: "west"})
	if err == nil || !strings.Contains(err.Error(), "it is for the cluster east, not west") {
		t.Errorf("with the cluster west: %v", err)
	}
}
