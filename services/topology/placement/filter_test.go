package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// evenNodes is a rule that says no more about itself than it must. It lets a pod go only on
// a node whose name ends in a digit that is even, or odd for a pod with an odd rank.
type evenNodes struct{}

func (evenNodes) Needs() []pb.Kind { return []pb.Kind{pb.Kind_KIND_DAEMON_SET} }

func (evenNodes) PreFilter(*framework.CycleState) framework.Rule {
	return func(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
		return append(list, &parity{pod.Name[len(pod.Name)-1] % 2})
	}
}

type parity struct{ remainder byte }

var reasonParity = &framework.Reason{Text: "the wrong parity"}

func (p *parity) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	return node.Name[len(node.Name)-1]%2 == p.remainder || causes.Add(reasonParity.For(""))
}

func TestAFilterThatSaysNothingGetsNoShortcut(t *testing.T) {
	defer func(all []framework.Filter) { filters.All = all }(filters.All)
	filters.All = append(slices.Clip(filters.All), evenNodes{})

	builder := model.NewBuilder("test")
	for _, name := range []string{"n1", "n2", "n3", "n5"} {
		builder.Apply(fact.Put(&pb.Fact{
			Key:  &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name},
			Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: map[string]int64{"pods": 1}}},
		}))
	}
	state, _ := builder.Publish(model.Position{})
	tree := domains.Build(state, nil)
	snapshot := NewSnapshot(state, SnapshotOptions{Tree: func() *domains.Tree { return tree }})
	gangOf := func(pods int) *workload.Gang {
		role := workload.Role{Name: "main"}
		for rank := range pods {
			role.Members = append(role.Members, workload.Member{Rank: rank, Pod: workload.Pod{Name: fmt.Sprint("p", rank)}})
		}
		return &workload.Gang{Roles: []workload.Role{role}}
	}

	if !slices.Contains(Needs(), pb.Kind_KIND_DAEMON_SET) {
		t.Error("its kind is not among the needs")
	}
	if answer, err := snapshot.Place(t.Context(), gangOf(2), PlaceOptions{}); err != nil || len(answer.Pins) != 2 || answer.Pins[0].Node != "n2" {
		t.Errorf("pods were taken as interchangeable: %v, %v", answer, err)
	}
	if report, err := snapshot.Capacity(t.Context(), gangOf(2)); err != nil || report.Gangs != 1 {
		t.Errorf("copies were counted without the rule: %v, %v", report, err)
	}
	answer, err := snapshot.Place(t.Context(), gangOf(3), PlaceOptions{})
	if err != nil || answer.Fits() || answer.Report.TooSmall || !strings.Contains(answer.Report.Summary, "the wrong parity") {
		t.Fatalf("got %v, %v", answer, err)
	}
	refused := NewRefused[string](snapshot)
	refused.Add("gang", answer)
	builder.Apply(fact.Put(&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_DAEMON_SET, Name: "any"}}))
	state, changes := builder.Publish(model.Position{})
	if helped := refused.TakeHelped(snapshot.Update(state, snapshot.tree, changes)); len(helped) != 1 {
		t.Error("its refusal outlived a change")
	}
}
