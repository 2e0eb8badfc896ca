package hypernodes

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// countSteps returns the write that corrects status.nodeCount, if it is wrong.
func (p *Publisher) countSteps(object *pb.Fact) []plan.Step {
	count := nodeCount(p.state, specOf(object))
	if count == object.GetHyperNode().GetNodeCount() {
		return nil
	}
	return []plan.Step{{
		Background: true,
		Intent: &pb.Intent{
			Target: object.Key, Part: "status", Summary: fmt.Sprintf("set nodeCount to %d", count), Observed: object,
			Action: &pb.Intent_SetNodeCount{SetNodeCount: &pb.SetNodeCount{NodeCount: count}},
		},
	}}
}

// nodeCount is Volcano's figure: how many distinct names the selectors yield. A
// child counts as one, and an exact name counts whether or not it exists.
func nodeCount(state *model.State, spec *pb.HyperNodeSpec) int64 {
	names, selected := sets.New[string](), roaring.New()
	for _, m := range spec.GetMembers() {
		if m.GetName() != "" {
			names.Insert(m.GetName())
		} else {
			selected.Or(domains.Match(state, m))
		}
	}
	for n := range state.Nodes(selected) {
		names.Insert(n.Name)
	}
	return int64(names.Len())
}

func selectsNodes(spec *pb.HyperNodeSpec) bool {
	return slices.ContainsFunc(spec.GetMembers(), func(m *pb.Member) bool { return m.GetName() == "" })
}

// nodeTest returns a test of whether a spec's regex and label members yield a node, which may be nil.
func nodeTest(spec *pb.HyperNodeSpec) func(*pb.Fact) bool {
	var patterns []*regexp.Regexp
	var selectors []labels.Selector
	for _, m := range spec.GetMembers() {
		switch s := m.Selector.(type) {
		case *pb.Member_Pattern:
			if pattern, err := regexp.Compile(s.Pattern); err == nil {
				patterns = append(patterns, pattern)
			}
		case *pb.Member_Labels:
			if selector, err := model.Selector(s.Labels); err == nil && !selector.Empty() {
				selectors = append(selectors, selector)
			}
		}
	}
	return func(n *pb.Fact) bool {
		return n != nil &&
			(slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(n.Key.Name) }) ||
				slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(labels.Set(n.Labels)) }))
	}
}
