package devices

import (
	"cmp"
	"slices"
	"strings"
)

// maxBranches is how many states a search over orders may visit, besides one for each pod.
const maxBranches = 4096

// item is a demand on an inventory. An [Evaluator] has one for each pair.
type item struct {
	id        uint64
	inventory *inventory
	demand    *Demand
	matching  *matching
}

func (e *Evaluator) item(inv *inventory, d *Demand) *item {
	id := mix(inv.id, d.id)
	if e.items[id] == nil {
		e.items[id] = &item{id, inv, d, match(inv, d)}
	}
	return e.items[id]
}

// competes reports whether two items may want the same device or counter.
func (it *item) competes(other *item) bool {
	if it == other {
		return true
	}
	for i, pool := range it.inventory.pools {
		if j := slices.Index(other.inventory.pools, pool); j >= 0 && it.matching.footprints[i].meets(&other.matching.footprints[j]) {
			return true
		}
	}
	return false
}

// hasOneOrder reports whether one order of slices settles how many pods of this item alone fit.
func (it *item) hasOneOrder() bool { return len(it.matching.orders) == 1 || it.demand.simple() }

// expected is some pods with one item that will be allocated.
type expected struct {
	*item
	pods int
}

// with returns a copy of a list with more pods of an item, or fewer.
func with(list []expected, it *item, pods int) []expected {
	list = slices.Clone(list)
	i := slices.IndexFunc(list, func(x expected) bool { return x.item == it })
	switch {
	case i < 0:
		return append(list, expected{it, pods})
	case list[i].pods+pods == 0:
		return slices.Delete(list, i, i+1)
	}
	list[i].pods += pods
	return list
}

// digestOf does not depend on the list's order.
func digestOf(list []expected) (digest uint64) {
	for _, x := range list {
		digest += x.id * uint64(x.pods)
	}
	return digest
}

// rivals returns those in a list that compete with an item, directly or through each other.
func rivals(list []expected, it *item) (found []expected) {
	rest := slices.Clone(list)
	for next := 0; ; next++ {
		rest = slices.DeleteFunc(rest, func(x expected) bool {
			competes := it.competes(x.item)
			if competes {
				found = append(found, x)
			}
			return competes
		})
		if next == len(found) || len(rest) == 0 {
			return found
		}
		it = found[next].item
	}
}

// orderSearch allocates pods one after another, as the scheduler does, in every order in which
// they could reach it. Orders that come to the same devices are followed once.
type orderSearch struct {
	usage usage
	left  []expected
	pods  int
	// oneOrder is set if the order of slices does not matter.
	oneOrder bool
	passed   map[uint64]struct{}
	limit    int
	// refusal is the outcome that ended the search.
	refusal *outcome
}

// everyOrder returns nil if all pods are allocated in every order, and otherwise an outcome that refuses one.
func (e *Evaluator) everyOrder(list []expected) *outcome {
	s := &orderSearch{usage: usage{evaluator: e}, left: slices.Clone(list), oneOrder: len(list) == 1 && list[0].hasOneOrder(), passed: map[uint64]struct{}{}}
	for _, x := range list {
		s.pods += x.pods
	}
	s.limit = maxBranches + s.pods
	s.run()
	return s.refusal
}

func (s *orderSearch) run() bool {
	key := mix(digestOf(s.left), s.usage.digestAdded())
	if _, passed := s.passed[key]; passed || s.pods == 0 {
		return true
	}
	e := s.usage.evaluator
	if e.cycle.Work += 2 * len(s.left); len(s.passed) > s.limit || e.cycle.Work > maxWork {
		s.refusal = exhaustedOutcome
		return false
	}
	// Pods whose claims are all allocated change nothing, whenever they come.
	if i := slices.IndexFunc(s.left, func(x expected) bool { return x.pods > 0 && s.usage.outstanding(x.demand) == nil }); i >= 0 {
		return s.without(i, s.left[i].pods)
	}
	for i, x := range s.left {
		if x.pods > 0 && !s.next(i) {
			return false
		}
	}
	s.passed[key] = struct{}{}
	return true
}

// without goes on with fewer pods of one item.
func (s *orderSearch) without(i, pods int) bool {
	s.left[i].pods, s.pods = s.left[i].pods-pods, s.pods-pods
	ok := s.run()
	s.left[i].pods, s.pods = s.left[i].pods+pods, s.pods+pods
	return ok
}

// next lets a pod of one item come next.
func (s *orderSearch) next(i int) bool {
	e, it := s.usage.evaluator, s.left[i].item
	if d := s.usage.outstanding(it.demand); d != it.demand {
		it = e.item(it.inventory, d)
	}
	orders := len(it.matching.orders)
	if s.oneOrder || s.pods == 1 { // the allocator backtracks, so the last pod fits in all orders or none
		orders = 1
	}
	for order := range orders {
		o := e.allocate(it, &s.usage, order)
		if len(o.problems) > 0 {
			s.refusal = o
			return false
		}
		s.usage.add(it, o.grants)
		ok := s.without(i, 1)
		s.usage.remove(it, o.grants)
		if !ok {
			return false
		}
	}
	return true
}

// inTurn allocates pods in the order of a list. It returns how many fit, and the item and outcome
// that refuse the next. Those are nil if all fit.
func (e *Evaluator) inTurn(list ...expected) (fit int, refused *item, refusal *outcome) {
	u := usage{evaluator: e}
	for i, x := range list {
		for n := range x.pods {
			d := u.outstanding(x.demand)
			if d == nil {
				fit += x.pods - n
				break
			}
			it := x.item
			if d != it.demand {
				it = e.item(it.inventory, d)
			}
			o := e.allocate(it, &u, 0)
			if len(o.problems) > 0 {
				return fit, it, o
			}
			if len(o.grants) == 0 && !d.Shares() { // the rest fare the same
				fit += x.pods - n
				break
			}
			if last := i == len(list)-1 && n == x.pods-1; !last {
				u.add(it, o.grants)
			}
			fit++
		}
	}
	return fit, nil, nil
}

// judge says whether a pod with an item can be expected beside some others.
func (e *Evaluator) judge(others []expected, it *item) *verdict {
	pod := expected{it, 1}
	if _, _, alone := e.inTurn(pod); alone != nil {
		return e.refuse(it.demand, alone, true)
	}
	if others = rivals(others, it); len(others) == 0 {
		return accepted
	}
	// The order in which they were met depends on how facts arrived, and must not show in an answer.
	slices.SortStableFunc(others, func(a, b expected) int {
		return cmp.Or(strings.Compare(a.demand.text, b.demand.text), a.pods-b.pods)
	})
	all := with(others, it, 1)
	key := mix(digestOf(all), it.id)
	if e.verdicts[key] == nil {
		e.verdicts[key] = accepted
		if refusal := e.everyOrder(all); refusal != nil {
			e.verdicts[key] = e.explain(others, it, refusal)
		}
	}
	return e.verdicts[key]
}

// explain is for a pod that fits by itself, but not in every order with some others.
func (e *Evaluator) explain(others []expected, it *item, refusal *outcome) *verdict {
	if refusal.is(gaveUp) && e.snapshot.Emptied() {
		return accepted
	} else if refusal.is(gaveUp) {
		return e.refuse(it.demand, refusal, false)
	}
	pod := []expected{{it, 1}}
	_, refused, last := e.inTurn(slices.Concat(others, pod)...)
	_, _, first := e.inTurn(slices.Concat(pod, others)...)
	switch {
	case last == nil || first == nil:
		e.searchRefused = true
		return e.refuse(it.demand, &outcome{problems: []problem{{kind: unsafeOrder}}}, false)
	case refused == it:
		return e.refuse(it.demand, last, false)
	}
	return e.refuse(it.demand, &outcome{problems: []problem{{taken, 0}}}, false)
}
