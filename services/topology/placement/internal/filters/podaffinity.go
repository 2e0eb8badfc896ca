package filters

import (
	"maps"
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var reasonAffinity = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_POD_AFFINITY, Text: "pod affinity by %s is not met"}

// podAffinity is the half of InterPodAffinity that keeps pods together. Each term's domain
// must hold a pod that all of the pod's terms select. The exception is the first pod of its
// kind: there is no such pod anywhere, and the terms select the pod itself.
type podAffinity struct{ watchesLabels }

func (podAffinity) Needs() []pb.Kind { return []pb.Kind{pb.Kind_KIND_NAMESPACE} }

func (podAffinity) PreFilter(c *framework.CycleState) framework.Rule {
	if !c.AnySpec(func(spec *pb.PodSpec) bool { return len(spec.GetPodAffinity()) > 0 }) {
		return nil
	}
	var sets termSet[*affinityTerms]
	sets.gather(c, func(pod *workload.Pod) []*affinityTerms {
		var terms []*framework.Term
		var id string
		for _, spec := range pod.Spec.GetPodAffinity() {
			term := framework.AffinityTerm(spec, pod)
			terms, id = append(terms, term), joinKey(id, term.ID)
		}
		if len(terms) == 0 {
			return nil
		}
		return []*affinityTerms{sets.intern(id, func() *affinityTerms { return newAffinityTerms(c, id, terms) })}
	})
	return sets.rule()
}

// affinityTerms is all of a pod's terms of required affinity.
type affinityTerms struct {
	id      string
	state   *model.State
	terms   []affinityTerm
	classes termClasses
	// total sums the terms' counts. Tentative counts the selected pods that may never come.
	total, tentative int
	constraints      byRole
}

type affinityTerm struct {
	*framework.Term
	topology *framework.Topology
	// selected counts pods by domain.
	selected map[int32]int
	// largeEnough is the domains in which the first pod may go; nil for any.
	largeEnough map[int32]int
}

func newAffinityTerms(c *framework.CycleState, id string, terms []*framework.Term) *affinityTerms {
	snapshot := c.Snapshot
	t := &affinityTerms{id: id, state: snapshot.State}
	for _, term := range terms {
		t.terms = append(t.terms, affinityTerm{Term: term, topology: snapshot.Topology(term.TopologyKey), selected: map[int32]int{}})
	}
	for _, pod := range c.Matching(terms[0]) {
		switch {
		case !t.selects(&pod.Pod):
		case pod.Tentative:
			t.tentative++
		default:
			t.count(snapshot.NodeOf(pod), +1)
		}
	}
	return t
}

func (t *affinityTerms) selects(pod *workload.Pod) bool {
	return !slices.ContainsFunc(t.terms, func(term affinityTerm) bool { return !term.Matches(t.state, pod) })
}

func (t *affinityTerms) constraint(r termRole) framework.Constraint {
	return t.constraints.get(r, func() framework.Constraint { return &affinity{t, r} })
}

func (t *affinityTerms) count(node *model.Node, sign int) {
	for _, term := range t.terms {
		if domain := term.topology.Domain(node); domain != framework.NoDomain {
			term.selected[domain] += sign
			t.total += sign
		}
	}
}

// noneYet reports whether the next selected pod would be the first of its kind.
func (t *affinityTerms) noneYet() bool { return t.total+t.tentative == 0 }

// affinity is the terms as they apply to the pods of one role.
type affinity struct {
	terms *affinityTerms
	role  termRole
}

func (a *affinity) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	if !a.role.owner {
		return true
	}
	t, ok := a.terms, true
	// Pods that own the same terms wait for the same thing, so they help only by going first.
	both := podsLeft(t.classes.both)
	mayYetBeMet := podsLeft(t.classes.selected) > both || both > 0 && t.noneYet()
	for _, term := range t.terms {
		domain := term.topology.Domain(node.Node)
		tooSmall := term.largeEnough != nil && term.largeEnough[domain] == 0
		if domain == framework.NoDomain || term.selected[domain] == 0 && (!mayYetBeMet || tooSmall) {
			ok = causes.Add(reasonAffinity.For(term.TopologyKey))
		}
	}
	return ok
}

func (a *affinity) MaxPods(node *framework.NodeInfo, limit int) int {
	if a.Check(node, nil) {
		return limit
	}
	return 0
}

// Prepare finds the domains with capacity for all of the pods, if they can only follow the
// first of them.
func (a *affinity) Prepare(scope framework.Scope) bool {
	t := a.terms
	for i := range t.terms {
		t.terms[i].largeEnough = nil
	}
	need := podsLeft(t.classes.both)
	if t.total > 0 || need == 0 || podsLeft(t.classes.selected) > need {
		return true
	}
	found := make([]map[int32]int, len(t.terms))
	for i, term := range t.terms {
		found[i] = map[int32]int{}
		for node, capacity := range scope(t.classes.both) {
			found[i][term.topology.Domain(node.Node)] += capacity
		}
		maps.DeleteFunc(found[i], func(domain int32, capacity int) bool { return domain == framework.NoDomain || capacity < need })
		if len(found[i]) == 0 {
			return false
		}
	}
	for i := range t.terms {
		t.terms[i].largeEnough = found[i]
	}
	return true
}

func (a *affinity) SetBound(node *framework.NodeInfo, bound bool) {
	if a.role.selected {
		a.terms.count(node.Node, signOf(bound))
	}
}

func signOf(add bool) int {
	if add {
		return +1
	}
	return -1
}

func (a *affinity) CanBind(node *framework.NodeInfo, first bool) bool {
	unmet := func(term affinityTerm) bool { return term.selected[term.topology.Domain(node.Node)] == 0 }
	return !a.role.owner || !slices.ContainsFunc(a.terms.terms, unmet) || first && a.role.selected && a.terms.noneYet()
}

func (a *affinity) Waits() bool                        { return a.role.owner }
func (a *affinity) Signature() framework.Signature     { return a.role.signature(a.terms.id) }
func (a *affinity) Join(class *framework.PodClass)     { a.terms.classes.join(a.role, class) }
func (a *affinity) Reserve(node *framework.NodeInfo)   { a.SetBound(node, true) }
func (a *affinity) Unreserve(node *framework.NodeInfo) { a.SetBound(node, false) }

// WaitsFor includes pods that leave, as the exception for the first pod may then apply.
func (a *affinity) WaitsFor() []framework.Event {
	return termEvents(a.terms.terms[0].Term, podCame, podLeft)
}
