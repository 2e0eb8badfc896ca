package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// lacksNodes reports whether a plan rests on a list of nodes that is empty. That is no
// ground to delete anything: it costs nothing to wait for the first node.
func (v *View) lacksNodes(p *Plan) bool {
	return v.Count(pb.Kind_KIND_NODE) == 0 && slices.Contains(p.Needs, pb.Kind_KIND_NODE)
}

// sourceProblems names the kinds that are forbidden, no longer served, or empty where that holds up a write.
func (v *View) sourceProblems() (problems []*pb.Problem) {
	report := func(feature pb.Feature, reason, format string, args ...any) {
		problems = append(problems, &pb.Problem{Feature: feature, Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
	for record := range v.All(pb.Kind_KIND_FRESHNESS) {
		f := record.GetFreshness()
		name := fact.KindName(f.GetKind())
		switch {
		case v.Absent(f.GetKind()) && v.Count(f.Kind) > 0:
			report(pb.Feature_FEATURE_UNSPECIFIED, "KindNotServed",
				"the API server no longer serves %s at a version that Isoline reads; its %d objects are kept as last seen", name, v.Count(f.Kind))
		case v.Forbidden(f.GetKind()):
			report(pb.Feature_FEATURE_UNSPECIFIED, "KindForbidden", "RBAC forbids the watcher to list and watch %s; %s", name, v.waitingFor(f.Kind))
		}
	}
	for i := range v.Plans {
		if p := &v.Plans[i]; v.lacksNodes(p) && v.Complete(pb.Kind_KIND_NODE) {
			for range p.Risks() {
				report(p.Feature, "NoNodes", "the API server lists no nodes at all, so the feature %s deletes nothing for now", fact.FeatureName(p.Feature))
				break
			}
		}
	}
	return problems
}

// waitingFor says which features cannot go on without a kind.
func (v *View) waitingFor(kind pb.Kind) string {
	var features []string
	for _, p := range v.Plans {
		if slices.Contains(p.Needs, kind) {
			features = append(features, fact.FeatureName(p.Feature))
		}
	}
	if len(features) == 0 {
		return "no feature waits for it"
	}
	return "these features wait for it: " + strings.Join(features, ", ")
}
