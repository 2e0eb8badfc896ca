package placement

import (
	"maps"
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// repulsion is one term of required anti-affinity. No domain may hold both a pod
// that carries it and another that it picks, whichever came first.
type repulsion struct {
	*term
	members
	carriers, targets map[string]int // by value of the topology key
}

func newRepulsion(t *term) *repulsion {
	return &repulsion{term: t, carriers: map[string]int{}, targets: map[string]int{}}
}

func (t *repulsion) mark(r role, node *model.Node, sign int) {
	value, ok := node.Fact.Labels[t.key]
	if ok && r.carries {
		t.carriers[value] += sign
	}
	if ok && r.picked {
		t.targets[value] += sign
	}
}

func (t *repulsion) observe(r *resident)    { t.mark(role{picked: true}, r.node, +1) }
func (t *repulsion) add(r role, s *slot)    { t.mark(r, s.Node, +1) }
func (t *repulsion) remove(r role, s *slot) { t.mark(r, s.Node, -1) }

func (t *repulsion) check(r role, s *slot, v *verdict) bool {
	value, ok := s.Fact.Labels[t.key]
	clash := ok && (r.carries && t.targets[value] > 0 || r.picked && t.carriers[value] > 0)
	return !clash || !v.fail(pb.CauseType_CAUSE_TYPE_POD_ANTI_AFFINITY, t.key)
}

// prepare counts domains: each takes one of the pods that repel each other.
func (t *repulsion) prepare(top *spot) bool {
	need, values := left(t.mutual), map[string]bool{}
	for node := range top.nodes() {
		if need <= len(values) {
			break
		}
		room := node.roomFor(t.mutual)
		if value, ok := node.slot.Fact.Labels[t.key]; !ok {
			need -= room
		} else if room > 0 {
			values[value] = true
		}
	}
	return need <= len(values)
}

// attraction is all of a pod's terms of required affinity. Each term's domain
// must hold a pod that every term picks, unless there is none anywhere and the
// terms pick the pod itself.
type attraction struct {
	members
	terms []*term
	// near counts picked pods by term and value, and total sums it. Doubtful counts
	// those that may never come.
	near            []map[string]int
	total, doubtful int
	// roomy is, by term, the domains that the first pod may open; nil for any.
	roomy []map[string]int
}

func newAttraction(terms []*term) *attraction {
	t := &attraction{terms: terms}
	for range terms {
		t.near = append(t.near, map[string]int{})
	}
	return t
}

func (t *attraction) picks(pod *Pod) bool {
	return !slices.ContainsFunc(t.terms, func(term *term) bool { return !term.picks(pod) })
}

func (t *attraction) mark(r role, node *model.Node, sign int) {
	for i, term := range t.terms {
		if value, ok := node.Fact.Labels[term.key]; ok && r.picked {
			t.near[i][value] += sign
			t.total += sign
		}
	}
}

func (t *attraction) observe(r *resident) {
	if r.certain {
		t.mark(role{picked: true}, r.node, +1)
	} else {
		t.doubtful++
	}
}

func (t *attraction) add(r role, s *slot)    { t.mark(r, s.Node, +1) }
func (t *attraction) remove(r role, s *slot) { t.mark(r, s.Node, -1) }

// prepare finds the domains with room for all of the pods, if they can only follow
// the first of them.
func (t *attraction) prepare(top *spot) bool {
	need := left(t.mutual)
	if t.roomy = nil; t.total > 0 || need == 0 || left(t.picked) > need {
		return true
	}
	roomy := make([]map[string]int, len(t.terms))
	for i, term := range t.terms {
		roomy[i] = map[string]int{}
		for node := range top.nodes() {
			if value, ok := node.slot.Fact.Labels[term.key]; ok {
				roomy[i][value] += node.roomFor(t.mutual)
			}
		}
		if maps.DeleteFunc(roomy[i], func(_ string, room int) bool { return room < need }); len(roomy[i]) == 0 {
			return false
		}
	}
	t.roomy = roomy
	return true
}

// first reports whether a pod may go where no picked pod is, as the first of its kind.
func (t *attraction) first(r role) bool { return r.picked && t.total+t.doubtful == 0 }

func (t *attraction) check(r role, s *slot, v *verdict) bool {
	if !r.carries {
		return true
	}
	// Pods that carry the same terms wait for the same, so they help only by going first.
	excused := left(t.picked) > left(t.mutual) || left(t.mutual) > 0 && t.first(role{picked: true})
	for i, term := range t.terms {
		value, ok := s.Fact.Labels[term.key]
		cramped := t.roomy != nil && t.roomy[i][value] == 0
		if (!ok || t.near[i][value] == 0 && (!excused || cramped)) && v.fail(pb.CauseType_CAUSE_TYPE_POD_AFFINITY, term.key) {
			return false
		}
	}
	return true
}

func (t *attraction) met(s *slot) bool {
	for i, term := range t.terms {
		if t.near[i][s.Fact.Labels[term.key]] == 0 {
			return false
		}
	}
	return true
}

// bindable reports whether the scheduler, which tries a pod again when another
// binds, would get through all of these moves' affinities.
func bindable(moves []move) bool {
	each := func(m move, visit func(*attraction, role)) {
		for _, t := range m.ties {
			if a, ok := t.tie.(*attraction); ok {
				visit(a, t.role)
			}
		}
	}
	bind := func(m move, sign int) { each(m, func(a *attraction, r role) { a.mark(r, m.slot.Node, sign) }) }
	ready := func(m move, asFirst bool) bool {
		ok := true
		each(m, func(a *attraction, r role) { ok = ok && (!r.carries || a.met(m.slot) || asFirst && a.first(r)) })
		if ok {
			bind(m, +1)
		}
		return ok
	}

	for _, m := range moves {
		bind(m, -1)
	}
	waiting := slices.Clone(moves)
	for len(waiting) > 0 {
		before := len(waiting)
		if waiting = slices.DeleteFunc(waiting, func(m move) bool { return ready(m, false) }); len(waiting) < before {
			continue
		}
		i := slices.IndexFunc(waiting, func(m move) bool { return ready(m, true) })
		if i < 0 {
			break
		}
		waiting = slices.Delete(waiting, i, i+1)
	}
	for _, m := range waiting {
		bind(m, +1)
	}
	return len(waiting) == 0
}
