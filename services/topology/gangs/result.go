// Package gangs puts gated pods where placement says they fit.
//
// A gang gets its nodes in two steps, the second derived once the first is observed: a hold
// is recorded, and then each pod is pinned and ungated in one write. The hold stays until the
// pods are bound, and every other choice counts its capacity as used.
//
// A pin can be on its way to the API server at any moment, so it is never simply dropped. It
// is withdrawn by another write to the same pod, on the same condition. Only one of the two
// can succeed, and the capacity stays held until the pod shows which.
//
// [Result.Update] only reads the gangs that a change touches. The search for nodes is done by
// the scheduler, in the background.
package gangs

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tidwall/btree"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/multimap"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// What empty settings stand for.
const (
	DefaultPatience      = 5 * time.Minute
	DefaultStrandedAfter = time.Minute
	DefaultStageTimeout  = 15 * time.Minute
)

// MaxStageTimeout is the longest that capacity is held for pods that do not exist.
const MaxStageTimeout = 24 * time.Hour

// Result is the [plan.Result] for gangs. A gang is read again only when its own pods, owners
// or records change.
type Result struct {
	needs []pb.Kind
	// simulated is set by [NewSimulated].
	simulated bool

	membership membership
	// entries has the gangs with members, and others those that only have something to report or undo.
	entries *btree.BTreeG[*entry]
	others  map[fact.Key]*gang
	// These find gangs by the UIDs of their members' controllers, by the nodes that their gated members
	// are about to be released to, by the objects that describe them, and by the reservation that they name.
	byOwner, byHeldNode         multimap.Map[string, fact.Key]
	byDependency, byReservation multimap.Map[fact.Key, fact.Key]
	// offering is the gangs whose outputs ask for new capacity to be held.
	offering sets.Set[fact.Key]
	timers   timers

	queue   queue
	recheck rechecker
	// roster has all but the entries.
	roster  Roster
	version uint64
}

// New returns the result for a cluster with no facts. It is told which kinds the tree rests on.
func New(treeNeeds ...pb.Kind) *Result {
	needs := slices.Concat(placement.Needs(), treeNeeds, workload.SizedOwnerKinds(), []pb.Kind{pb.Kind_KIND_SETTINGS})
	slices.Sort(needs)
	return &Result{
		needs:      slices.Compact(needs),
		entries:    btree.NewBTreeGOptions(func(a, b *entry) bool { return a.key.Compare(b.key) < 0 }, btree.Options{NoLocks: true}),
		membership: newMembership(), others: map[fact.Key]*gang{},
		byDependency: multimap.Map[fact.Key, fact.Key]{}, byReservation: multimap.Map[fact.Key, fact.Key]{},
		byOwner: multimap.Map[string, fact.Key]{}, byHeldNode: multimap.Map[string, fact.Key]{},
		offering: sets.New[fact.Key](), timers: newTimers(),
		queue: queue{members: sets.New[fact.Key]()}, recheck: rechecker{held: sets.New[fact.Key]()},
	}
}

// NewSimulated returns a result for virtual time. It makes the same decisions, but takes no pause
// between its cycles, and does not explain why gangs wait.
func NewSimulated(treeNeeds ...pb.Kind) *Result {
	r := New(treeNeeds...)
	r.simulated = true
	return r
}

// Needs implements [plan.Result].
func (r *Result) Needs() []pb.Kind { return r.needs }

// update is the working state of one Update.
type update struct {
	result *Result
	in     *plan.Input
	out    *plan.Outputs
	// dirty is the gangs and reservations to read again.
	dirty sets.Set[fact.Key]
}

// Update implements [plan.Result].
func (r *Result) Update(in *plan.Input, out *plan.Outputs) time.Time {
	u := &update{result: r, in: in, out: out, dirty: sets.New[fact.Key]()}
	for _, change := range in.Changes {
		u.markGangs(change)
		if r.bearsOnCapacity(change) {
			r.queue.observe(change)
			r.recheck.observe(change)
			u.retractOffers()
		}
	}
	r.membership.update(in.State, u.dirty)
	r.timers.fire(in.Now, u.dirty)
	for key := range u.dirty {
		u.refresh(key)
	}
	wake := plan.Earliest(u.recheckHeld(), u.schedule())
	if len(r.queue.members)+len(r.recheck.held) == 0 {
		r.recheck.snapshot = nil
	}
	return plan.Earliest(wake, r.timers.next())
}

// bearsOnCapacity reports whether a change could alter an answer of placement.
func (r *Result) bearsOnCapacity(c model.Change) bool {
	if cmp.Or(c.New, c.Old).GetWorkload() != nil && !workload.SameTimeLimit(c.Old, c.New) {
		return true
	}
	switch kind := c.Key.Kind; kind {
	case pb.Kind_KIND_HOLD, pb.Kind_KIND_FRESHNESS, pb.Kind_KIND_LEVELS, pb.Kind_KIND_FABRIC, pb.Kind_KIND_NODE_READINESS_RULE:
		return true
	case pb.Kind_KIND_KUEUE_TOPOLOGY, pb.Kind_KIND_KAI_TOPOLOGY: // they may give the tree
		return true
	case pb.Kind_KIND_RESOURCE_SLICE, pb.Kind_KIND_DEVICE_CLASS, pb.Kind_KIND_RESOURCE_CLAIM, pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE, pb.Kind_KIND_DEVICE_TAINT_RULE:
		return true // placement reads them, though it does not wait for them
	case pb.Kind_KIND_JOB, pb.Kind_KIND_REPLICA_SET, pb.Kind_KIND_STATEFUL_SET:
		return false
	default:
		return slices.Contains(r.needs, kind)
	}
}

// retractOffers stops asking for the offered capacity to be held. An offer was checked against
// one state, and must not be recorded in a later one. The next cycle makes it again.
func (u *update) retractOffers() {
	for key := range u.result.offering {
		u.out.Set(key.String(), u.result.entry(key).output(false))
	}
	clear(u.result.offering)
}

// markGangs notes the gangs that a change bears on.
func (u *update) markGangs(c model.Change) {
	r := u.result
	r.membership.observe(u.in.State, c)
	u.mark(r.byDependency[c.Key])
	u.mark(r.byDependency[fact.Key{Kind: c.Key.Kind, Namespace: c.Key.Namespace}])
	switch c.Key.Kind {
	case pb.Kind_KIND_POD:
		u.markGangsAround(c.Old)
		u.markGangsAround(c.New)
	case pb.Kind_KIND_HOLD:
		u.dirty.Insert(c.Key)
		u.mark(r.byReservation[c.Key])
		for _, pin := range c.New.GetHold().GetPins() {
			u.mark(r.byHeldNode[pin.Node])
		}
	case pb.Kind_KIND_QUEUE_TIME:
		u.dirty.Insert(fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: c.Key.Namespace, Name: c.Key.Name})
	case pb.Kind_KIND_NODE:
		u.mark(r.byHeldNode[c.Key.Name])
	case pb.Kind_KIND_SETTINGS:
		for e := range r.entries.Scan {
			u.dirty.Insert(e.key)
		}
	case pb.Kind_KIND_FAILURE:
		if f := cmp.Or(c.New, c.Old).GetFailure(); f.GetFeature() == pb.Feature_FEATURE_GANGS {
			if pod, listed := r.membership.pods[fact.FromProto(f.Target)]; listed {
				u.dirty.Insert(pod.gang)
			}
		}
	}
}

// markGangsAround notes the gangs that have capacity held on a pod's node, or pods of its controller. The pod may be nil.
func (u *update) markGangsAround(pod *pb.Fact) {
	if pod == nil {
		return
	}
	u.mark(u.result.byHeldNode[cmp.Or(pod.GetPod().GetNodeName(), pod.GetPod().GetNominatedNodeName())])
	if owner := fact.Controller(pod); owner != nil && !u.result.membership.isListed(pod) {
		u.mark(u.result.byOwner[owner.Uid])
	}
}

func (u *update) mark(gangs sets.Set[fact.Key]) { maps.Copy(u.dirty, gangs) }

func (r *Result) entry(key fact.Key) *entry {
	e, _ := r.entries.Get(&entry{gang: &gang{key: key}})
	return e
}

// refresh reads one gang or reservation again, and sets its output.
func (u *update) refresh(key fact.Key) {
	if isReservation(key) {
		u.refreshReservation(key)
		return
	}
	r, state, now := u.result, u.in.State, u.in.Now
	g, settings := read(state, key, r.membership.names[key], now), state.Settings().GetGangs()
	for _, m := range g.members {
		at := m.strandedAt(duration(settings.GetStrandedAfter(), DefaultStrandedAfter))
		m.stranded = !at.IsZero() && !now.Before(at)
		if !m.stranded {
			g.wake = plan.Earliest(g.wake, at)
		}
		if m.held() && g.writeError == "" {
			g.writeError = state.Failure(fact.KeyOf(m.Fact), partPin).GetFailure().GetError()
		}
	}
	g.withdrawReason = u.withdrawReason(g)
	g.readPlanned(state, now)
	g.trackQueueTime(now, duration(settings.GetPatience(), DefaultPatience))
	g.trackPartlyBound(now, duration(settings.GetStrandedAfter(), DefaultStrandedAfter))

	if old := r.entry(key); old != nil {
		r.unindex(old.gang)
	} else if old := r.others[key]; old != nil {
		r.unindex(old)
	}
	delete(r.others, key)
	if len(g.members) == 0 && len(g.dependencies) > 0 {
		r.others[key] = g
	}
	r.index(g)
	r.queue.put(g)
	u.store(g, nil)
}

func (r *Result) index(g *gang) {
	for uid := range g.controllerUIDs {
		r.byOwner.Add(uid, g.key)
	}
	for key := range g.dependencies {
		r.byDependency.Add(key, g.key)
	}
	for _, m := range g.members {
		if m.held() {
			r.byHeldNode.Add(m.node, g.key)
			r.recheck.held.Insert(g.key)
		}
	}
	if g.reservation != "" {
		r.byReservation.Add(reservationKeyOf(g.Namespace, g.reservation), g.key)
	}
}

func (r *Result) unindex(g *gang) {
	for uid := range g.controllerUIDs {
		r.byOwner.Remove(uid, g.key)
	}
	for key := range g.dependencies {
		r.byDependency.Remove(key, g.key)
	}
	for _, m := range g.members {
		r.byHeldNode.Remove(m.node, g.key)
	}
	r.byReservation.Remove(reservationKeyOf(g.Namespace, g.reservation), g.key)
	r.recheck.held.Delete(g.key)
}

// store keeps a gang with its last attempt, which may be nil, and sets its output.
func (u *update) store(g *gang, a *attempt) {
	r, e := u.result, &entry{gang: g, attempt: a}
	r.version++
	r.timers.set(g.key, plan.Earliest(g.wake, e.chooseEvent(r.entry(g.key), u.in.Now)))
	if len(g.members) > 0 {
		r.entries.Set(e)
	} else {
		r.entries.Delete(e)
	}
	r.offering.Delete(g.key)
	if a != nil && len(a.pins) > 0 {
		r.offering.Insert(g.key)
	}
	u.out.Set(g.key.String(), e.output(true))
}
