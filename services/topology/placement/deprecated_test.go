package placement_test

import (
	"slices"
	"testing"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
)

func TestTheReleasedFunctionsStillAnswer(t *testing.T) {
	w := newWorld("node a1..4 block=x rack=a\npod old node=a2 gpu=8\nhold gang node=a1 gpu=8\nrole web pods=2 gpu=8")
	v, pod := derive(w.facts), w.gang.Roles[0].Members[0].Pod
	c := placement.Cluster{State: v.State, Tree: v.Tree(), Assumed: placement.Held(v.State, now), Avoid: []string{"a3"}}
	nodes, report := placement.Fit(c, pod, false)
	if !slices.Equal(nodes, []string{"a4"}) || report.Causes[1].Cause.Type != pb.CauseType_CAUSE_TYPE_AVOIDED {
		t.Errorf("fits %v: %v", nodes, report)
	}

	c.Gone = func(*pb.Fact) bool { return true }
	if got := placement.Copies(c, pod); !slices.Equal(got, []placement.Room{{Node: "a2", Copies: 1}, {Node: "a4", Copies: 1}}) {
		t.Errorf("copies: %v", got)
	}
	if answer, err := placement.Place(c, &w.gang); err != nil || !answer.Fits() || answer.Pins[0].Node != "a2" {
		t.Errorf("place: %v, %v", answer, err)
	}
	if report, err := placement.Capacity(c, &w.gang); err != nil || report.Gangs != 1 {
		t.Errorf("capacity: %v, %v", report, err)
	}
}
