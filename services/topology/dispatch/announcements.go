package dispatch

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

// blockedInterval is how often an announcement that may not be sent yet is checked.
const blockedInterval = time.Second

// announcer sends each of one feature's announcements until it succeeds or is no longer
// wanted. It follows their serial numbers, so it keeps nothing about those that succeeded.
type announcer struct {
	// outputs is the snapshot last read, or nil. Every announcement in it up to the serial
	// number cursor has succeeded or is in attempts.
	outputs *plan.Snapshot
	cursor  uint64
	// carried has the announcements that the cursor had passed before the cluster was loaded
	// again, which numbered them anew. It is dropped once the cursor reaches the end.
	carried sets.Set[plan.StepID]

	// attempts is the announcements in flight or in retries, which is ordered by time.
	attempts map[plan.StepID]*attempt
	retries  *btree.BTreeG[*attempt]
}

func newAnnouncer() *announcer {
	return &announcer{
		attempts: map[plan.StepID]*attempt{},
		retries: btree.NewBTreeGOptions(func(a, b *attempt) bool {
			return cmp.Or(a.until.Compare(b.until), a.step.Target.Compare(b.step.Target), cmp.Compare(a.step.Part, b.step.Part)) < 0
		}, btree.Options{NoLocks: true}),
	}
}

// sendAnnouncements reports whether it got through all that are new or due for a retry.
func (p *pass) sendAnnouncements() bool {
	for _, wanted := range p.plans {
		n := p.announcers[wanted.Feature]
		n.follow(wanted.Page)
		if !n.sendNew(p, wanted) {
			return false
		}
	}
	// Retries come last, so that Events which always fail cannot keep others from being sent.
	for _, wanted := range p.plans {
		if !p.announcers[wanted.Feature].sendRetries(p, wanted) {
			return false
		}
	}
	return true
}

func (n *announcer) follow(outputs plan.Snapshot) {
	if n.outputs != nil && !outputs.SameOrigin(*n.outputs) {
		if n.carried == nil {
			n.carried = sets.New[plan.StepID]()
		}
		for ref := range n.outputs.Announcements(0) {
			if ref.Serial > n.cursor {
				break
			}
			n.carried.Insert(ref.ID)
		}
		n.cursor = 0
	}
	n.outputs = &outputs
}

func (n *announcer) sendNew(p *pass, wanted *view.Plan) bool {
	for ref := range wanted.Announcements(n.cursor) {
		if n.attempts[ref.ID] == nil && !n.carried.Has(ref.ID) {
			if p.full(true) {
				return false
			}
			a := &attempt{step: ref.ID, announcer: n}
			n.attempts[ref.ID] = a
			n.offer(p, wanted, a, ref)
		}
		n.cursor = ref.Serial
	}
	n.carried = nil
	return true
}

func (n *announcer) sendRetries(p *pass, wanted *view.Plan) bool {
	for a, ok := n.retries.Min(); ok; a, ok = n.retries.Min() {
		if a.until.After(p.now) {
			p.wakeAt(a.until)
			break
		}
		ref := wanted.Find(a.step)
		if ref != nil && p.full(true) {
			return false
		}
		n.retries.Delete(a)
		if ref == nil {
			delete(n.attempts, a.step)
		} else {
			n.offer(p, wanted, a, ref)
		}
	}
	return true
}

func (n *announcer) offer(p *pass, wanted *view.Plan, a *attempt, ref *plan.StepRef) {
	if p.view.WaitsFor(wanted, ref.Step()) == "" {
		p.send(a, ref)
		return
	}
	a.until = p.now.Add(blockedInterval)
	n.retries.Set(a)
}

func (n *announcer) report(a *attempt) {
	if a.failed() {
		n.retries.Set(a)
	} else {
		delete(n.attempts, a.step)
	}
}
