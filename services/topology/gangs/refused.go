package gangs

import (
	"github.com/tidwall/btree"

	"github.com/isoline-project/isoline/services/topology/placement"
)

// refusedGangs is the gangs that one snapshot has refused, and that wait for a change which could help them.
//
// Of the gangs with one signature that were refused by a count of resources, only the first in the queue
// waits for such a change. The others have no more nodes open to them, so each waits for the one before
// it to leave. One free node thus wakes a few gangs, though a thousand could use it.
type refusedGangs struct {
	*placement.Refused[*queuedGang]
	// alike is by signature, in the order of the queue. The first of each is in Refused, or has been woken.
	alike map[string]*btree.BTreeG[*queuedGang]
	// woken is the list that a gang joins when it is to be tried again.
	woken *btree.BTreeG[*queuedGang]
}

func newRefusedGangs(snapshot *placement.Snapshot, keptFrom func(*queuedGang) placement.Reservations, woken *btree.BTreeG[*queuedGang]) *refusedGangs {
	r := &refusedGangs{placement.NewRefused[*queuedGang](snapshot), map[string]*btree.BTreeG[*queuedGang]{}, woken}
	r.Reservations = keptFrom
	return r
}

// add takes in the answers that refused a gang which is not in the set.
func (r *refusedGangs) add(g *queuedGang, answers ...*placement.Placement) {
	if !answers[0].RefusedByCount() || g.signature() == "" {
		r.Add(g, answers...)
		return
	}
	alike := r.alike[g.signature()]
	if alike == nil {
		alike = inQueueOrder()
		r.alike[g.signature()] = alike
	}
	if first, ok := alike.Min(); !ok || compareInQueue(g.gang, first.gang) < 0 {
		r.Remove(first)
		r.Add(g, answers...)
	}
	alike.Set(g)
}

// remove takes a gang out, if it is there. It must be called before a woken gang is tried.
func (r *refusedGangs) remove(g *queuedGang) {
	r.Remove(g)
	alike := r.alikeOf(g)
	if alike == nil {
		return
	}
	first, _ := alike.Min()
	alike.Delete(g)
	if next, ok := alike.Min(); !ok {
		delete(r.alike, g.signature())
	} else if first == g {
		r.woken.Set(next)
	}
}

// alikeOf returns the list that a gang is in, or nil.
func (r *refusedGangs) alikeOf(g *queuedGang) *btree.BTreeG[*queuedGang] {
	if len(r.alike) == 0 {
		return nil
	}
	if alike := r.alike[g.signature()]; alike != nil {
		if _, in := alike.Get(g); in {
			return alike
		}
	}
	return nil
}

// has is false for a gang that has been woken.
func (r *refusedGangs) has(g *queuedGang) bool {
	if alike := r.alikeOf(g); alike != nil {
		if first, _ := alike.Min(); first != g {
			return true
		}
	}
	return r.Has(g)
}

// wake has the gangs that a change could help tried again. It must be given every Diff of the snapshot.
func (r *refusedGangs) wake(diff *placement.Diff) {
	for _, g := range r.TakeHelped(diff) {
		r.woken.Set(g)
	}
}
