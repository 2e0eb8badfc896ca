package filters

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// maxTerms is how many different terms of each sort the pods of a gang may have.
const maxTerms = 1024

// termRole is how a pod stands to a term of affinity, anti-affinity or spread.
type termRole struct {
	// owner is set if the term is the pod's own, and selected if it selects the pod.
	owner, selected bool
}

func (r termRole) signature(id string) framework.Signature {
	return framework.Signature{Key: joinKey(id, strconv.FormatBool(r.owner), strconv.FormatBool(r.selected))}
}

// termClasses is the classes of the gang that a term selects, and those of them that also own it.
type termClasses struct{ selected, both []*framework.PodClass }

func (t *termClasses) join(r termRole, class *framework.PodClass) {
	if r.selected {
		t.selected = append(t.selected, class)
	}
	if r.selected && r.owner {
		t.both = append(t.both, class)
	}
}

// podsLeft counts the pods of some classes that have no node yet.
func podsLeft(classes []*framework.PodClass) (n int) {
	for _, class := range classes {
		n += class.Left
	}
	return n
}

// termState is what a filter keeps for one term during a question.
type termState interface {
	comparable
	selects(*workload.Pod) bool
	// constraint returns the same value each time for one role.
	constraint(termRole) framework.Constraint
}

// termSet gathers the terms of one filter, and gives each pod its constraints. A pod has
// one for each term that it owns, or that selects it.
type termSet[T termState] struct {
	all   []T
	byID  map[string]T
	owned map[*workload.Pod][]T
}

// intern returns the state of the term with an id, which it creates on first use.
func (s *termSet[T]) intern(id string, create func() T) T {
	t, known := s.byID[id]
	if !known {
		if s.byID == nil {
			s.byID = map[string]T{}
		}
		t = create()
		s.byID[id], s.all = t, append(s.all, t)
	}
	return t
}

// gather asks for the terms that each pod owns, once for neighbours that plainly own the same.
func (s *termSet[T]) gather(c *framework.CycleState, ownedBy func(*workload.Pod) []T) {
	s.owned = make(map[*workload.Pod][]T, len(c.Pods))
	var terms []T
	for i, pod := range c.Pods {
		if i == 0 || pod.Spec != c.Pods[i-1].Spec || pod.Namespace != c.Pods[i-1].Namespace || readsOwnLabels(pod.Spec) {
			terms = ownedBy(pod)
		}
		if s.owned[pod] = terms; len(s.all) > maxTerms {
			c.Err = fmt.Errorf("the pods have more than the limit of %d different rules of affinity, of anti-affinity or of spread", maxTerms)
			return
		}
	}
}

func readsOwnLabels(spec *pb.PodSpec) bool {
	keyed := func(t *pb.PodAffinityTerm) bool { return len(t.MatchLabelKeys)+len(t.MismatchLabelKeys) > 0 }
	return slices.ContainsFunc(spec.GetPodAffinity(), keyed) || slices.ContainsFunc(spec.GetPodAntiAffinity(), keyed) ||
		slices.ContainsFunc(spec.GetSpread(), func(c *pb.SpreadConstraint) bool { return len(c.MatchLabelKeys) > 0 })
}

func (s *termSet[T]) rule() framework.Rule {
	if len(s.all) == 0 {
		return nil
	}
	return func(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
		owned := s.owned[pod]
		for _, t := range s.all {
			if r := (termRole{slices.Contains(owned, t), t.selects(pod)}); r.owner || r.selected {
				list = append(list, t.constraint(r))
			}
		}
		return list
	}
}

// byRole keeps one constraint for each role.
type byRole [4]framework.Constraint

func (b *byRole) get(r termRole, create func() framework.Constraint) framework.Constraint {
	i := 0
	if r.owner {
		i |= 1
	}
	if r.selected {
		i |= 2
	}
	if b[i] == nil {
		b[i] = create()
	}
	return b[i]
}

// The things that can happen to a pod with a given label.
const podLeft, podCame = "left", "came"

// watchesLabels is embedded by the filters that wait for selected pods to come or leave.
type watchesLabels struct{}

func (watchesLabels) PodEvents(before, after *framework.PodInfo) (events []framework.Event) {
	if countsAlike(before, after) {
		return nil
	}
	if before != nil {
		events = labelEvents(podLeft, before)
	}
	if after != nil {
		events = append(events, labelEvents(podCame, after)...)
	}
	return events
}

// labelEvents names a pod's coming or leaving under each of its labels, and under none.
func labelEvents(what string, pod *framework.PodInfo) []framework.Event {
	events := []framework.Event{podEvent(what, "=")}
	for key, value := range pod.Labels {
		events = append(events, podEvent(what, key+"="+value))
	}
	return events
}

// termEvents lists the changes that can alter where a term's selected pods are.
func termEvents(t *framework.Term, whats ...string) []framework.Event {
	events := kindEvents(pb.Kind_KIND_NODE, pb.Kind_KIND_NAMESPACE)
	key, values := t.NeededLabel()
	for _, what := range whats {
		for _, value := range values {
			events = append(events, podEvent(what, key+"="+value))
		}
	}
	return events
}

// countsAlike reports whether no term can tell two versions of a pod apart.
func countsAlike(a, b *framework.PodInfo) bool {
	return a != nil && b != nil && a.NodeName == b.NodeName && a.Terminating == b.Terminating &&
		a.Tentative == b.Tentative && maps.Equal(a.Labels, b.Labels)
}
