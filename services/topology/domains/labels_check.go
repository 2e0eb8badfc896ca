package domains

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
)

// checkNodeLabels reports the labels that give no clear tree, or look mistaken.
func (s *labelSource) checkNodeLabels() (out Findings) {
	for _, secondParent := range slices.Sorted(maps.Keys(s.secondParents)) {
		out.report("TwoParents", nil, "%s on the same nodes; the first is used as its parent level", secondParent)
	}
	if len(s.ambiguous) > 0 {
		out.report("AmbiguousLabels", nil, "these nodes are in no domain, because they lack the label of an upper level and their other labels match several domains: %s",
			fact.List(nodesOf(s.ambiguous)))
	}
	if nodes := s.likelyMislabelled(); len(nodes) > 0 {
		out.report("DoubtfulLabels", nil, "these nodes may have a wrong label at an upper level; each is alone in its domain, while a domain of the same name elsewhere has several nodes: %s",
			fact.List(nodes))
	}
	return out
}

// likelyMislabelled describes each node that is alone in a domain whose value also
// names a larger one. It skips a level at which two domains of several nodes share a
// value, because names repeat there by design.
func (s *labelSource) likelyMislabelled() (nodes []string) {
	byKey, repeatsByDesign := map[string][]string{}, sets.New[string]()
	for l := range s.repeated {
		if repeatsByDesign.Has(l.key) {
			continue
		}
		var alone []string
		larger := 0
		for d := range s.byLabel[l] {
			if members := d.spec.GetMembers(); len(d.children) == 0 && len(members) > 1 {
				larger++
			} else if len(d.children) == 0 {
				alone = append(alone, fmt.Sprintf("%s (%s)", members[0].GetName(), d.values()))
			}
		}
		if larger == 1 {
			byKey[l.key] = append(byKey[l.key], alone...)
		} else if larger > 1 {
			repeatsByDesign.Insert(l.key)
			delete(byKey, l.key)
		}
	}
	for _, alone := range byKey {
		nodes = append(nodes, alone...)
	}
	slices.Sort(nodes)
	return nodes
}

// values returns the label values of a domain's path, such as "b1/r1".
func (d *labelDomain) values() string {
	if d.parent == nil {
		return d.label.value
	}
	return d.parent.values() + "/" + d.label.value
}
