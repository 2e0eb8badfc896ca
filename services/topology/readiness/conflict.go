package readiness

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/isoline-project/isoline/services/topology/plan"
)

// reportConflicts finds, among rules with one taint, those that could meet on a node.
func reportConflicts(rules []*rule) {
	for _, r := range rules {
		var conflicting []string
		for _, other := range rules {
			if other != r && r.phase != deleting && other.phase != deleting && overlap(r.selector, other.selector) {
				conflicting = append(conflicting, other.name)
			}
		}
		if len(conflicting) > 0 {
			r.addProblem("ConflictingRules", "taint %s is also managed by %s, on nodes that this rule could match; "+
				"such a node keeps it while any enforced rule is not satisfied", r.taint, plan.List(conflicting))
		}
	}
}

// overlap reports whether some set of labels, on a real node or not, matches both selectors.
func overlap(a, b labels.Selector) bool {
	first, okA := a.Requirements()
	second, okB := b.Requirements()
	if !okA || !okB {
		return false
	}
	byKey := map[string]labels.Requirements{}
	for _, r := range slices.Concat(first, second) {
		byKey[r.Key()] = append(byKey[r.Key()], r)
	}
	for key, requirements := range byKey {
		// If anything meets them all, one of these does: no label, a value that none
		// of them can name, or a value that one of them asks for.
		candidates := []labels.Set{{}, {key: "any other value"}}
		for _, r := range requirements {
			if r.Operator() != selection.NotIn {
				for _, value := range r.ValuesUnsorted() {
					candidates = append(candidates, labels.Set{key: value})
				}
			}
		}
		all := labels.NewSelector().Add(requirements...)
		if !slices.ContainsFunc(candidates, func(set labels.Set) bool { return all.Matches(set) }) {
			return false
		}
	}
	return true
}
