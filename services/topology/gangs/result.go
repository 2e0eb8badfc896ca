// Package gangs puts gated pods where placement says they fit.
//
// Room is given in two steps, the second derived once the first is observed: a hold
// is recorded, and then each pod is pinned and ungated in one write. The hold stays
// until the pods are bound, and every other choice counts its room as used.
//
// A pin can be on its way to the API server at any moment, so it is never simply
// dropped. It is withdrawn by another write to the same pod, on the same condition.
// Only one of the two can succeed, and the room stays held until the pod shows which.
package gangs

import (
	"cmp"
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
)

// Result is the [plan.Result] for gangs. A gang is read again only when its own pods,
// owners or hold change. Any other change at most calls for a review of the queue,
// and reviews are spaced by how much work the last one was.
type Result struct {
	needs []pb.Kind

	// listed has, by gang, the names of the live pods that are enrolled or name their gang.
	listed  multimap.Map[fact.Key, string]
	entries *btree.BTreeG[*entry]
	// byOwner has the gangs by the UIDs of their members' controllers, and byHeldNode by
	// the nodes that their gated members are about to be released to.
	byOwner, byHeldNode multimap.Map[string, fact.Key]
	// queue is the gangs that ask for room, and unbound those with room that a pod has yet to take.
	queue, unbound sets.Set[fact.Key]
	// offers is the gangs whose filed decisions ask for new room.
	offers sets.Set[fact.Key]
	alarms alarms

	// outdated is true if the last review may no longer hold.
	outdated   bool
	nextReview time.Time
	// closed is the nodes that the last review keeps for gangs that have waited long.
	closed []string
}

// New returns the result for a cluster with no facts. It is told which kinds the tree rests on.
func New(treeNeeds ...pb.Kind) *Result {
	needs := slices.Concat(placement.Needs(), treeNeeds, workload.SizedOwnerKinds(), []pb.Kind{pb.Kind_KIND_SETTINGS})
	slices.Sort(needs)
	return &Result{
		needs:   slices.Compact(needs),
		entries: btree.NewBTreeGOptions(func(a, b *entry) bool { return a.key.Compare(b.key) < 0 }, btree.Options{NoLocks: true}),
		listed:  multimap.Map[fact.Key, string]{}, byOwner: multimap.Map[string, fact.Key]{}, byHeldNode: multimap.Map[string, fact.Key]{},
		queue: sets.New[fact.Key](), unbound: sets.New[fact.Key](), offers: sets.New[fact.Key](),
		alarms: newAlarms(),
	}
}

// Needs implements [plan.Result].
func (r *Result) Needs() []pb.Kind { return r.needs }

// pass is the working state of one Update.
type pass struct {
	*Result
	*plan.Input
	out   *plan.Outputs
	dirty sets.Set[fact.Key]
	// holds is nil until held is called.
	holds []placement.Assumed
	// work is the nodes and pods that searches have been asked about.
	work int
}

// Update implements [plan.Result].
func (r *Result) Update(in *plan.Input, out *plan.Outputs) time.Time {
	p := &pass{Result: r, Input: in, out: out, dirty: sets.New[fact.Key]()}
	for _, change := range in.Changes {
		p.absorb(change)
	}
	r.alarms.ring(in.Now, p.dirty)
	for key := range p.dirty {
		p.refresh(key)
	}

	if len(r.queue)+len(r.byHeldNode) == 0 {
		r.outdated, r.closed = false, nil
	}
	if !r.outdated {
		return r.alarms.next()
	}
	// An offer stands on the state that it was made in, and must not be recorded in a later one.
	for key := range r.offers {
		out.Set(key.String(), r.entry(key).output(false))
	}
	clear(r.offers)
	switch {
	case slices.ContainsFunc(r.needs, func(kind pb.Kind) bool { return !in.State.Complete(kind) }):
	case in.Now.Before(r.nextReview):
		return plan.Earliest(r.alarms.next(), r.nextReview)
	default:
		p.review()
	}
	return r.alarms.next()
}

// absorb notes the gangs that a change bears on, and whether it may have altered room.
func (p *pass) absorb(c model.Change) {
	switch c.Key.Kind {
	case pb.Kind_KIND_POD:
		p.absorbPod(c.Old, p.listed.Remove)
		p.absorbPod(c.New, p.listed.Add)
	case pb.Kind_KIND_JOB, pb.Kind_KIND_REPLICA_SET, pb.Kind_KIND_STATEFUL_SET:
		p.touch(p.byOwner[c.Old.GetUid()])
		p.touch(p.byOwner[c.New.GetUid()])
	case pb.Kind_KIND_HOLD:
		p.outdated = true
		p.dirty.Insert(c.Key)
	case pb.Kind_KIND_NODE:
		p.outdated = true
		p.touch(p.byHeldNode[c.Key.Name])
	case pb.Kind_KIND_SETTINGS:
		for e := range p.entries.Scan {
			p.dirty.Insert(e.key)
		}
	case pb.Kind_KIND_FAILURE:
		if f := cmp.Or(c.New, c.Old).GetFailure(); f.GetFeature() == pb.Feature_FEATURE_GANGS {
			if pod := p.State.Get(fact.FromProto(f.Target)); pod.GetPod() != nil {
				p.dirty.Insert(holdKey(workload.Identify(pod)))
			}
		}
	case pb.Kind_KIND_FRESHNESS, pb.Kind_KIND_LEVELS, pb.Kind_KIND_FABRIC, pb.Kind_KIND_NODE_READINESS_RULE:
		p.outdated = true
	default:
		p.outdated = p.outdated || slices.Contains(p.needs, c.Key.Kind)
	}
}

// absorbPod takes note of a pod as it was, or as it is. The pod may be nil.
func (p *pass) absorbPod(pod *pb.Fact, list func(fact.Key, string)) {
	if pod == nil {
		return
	}
	if node := cmp.Or(pod.GetPod().GetNodeName(), pod.GetPod().GetNominatedNodeName()); node != "" {
		p.outdated = true
		p.touch(p.byHeldNode[node])
	}
	if live(pod) && (enrolled(pod) || workload.GangName(pod) != "") {
		key := holdKey(workload.Identify(pod))
		list(key, pod.Key.Name)
		p.dirty.Insert(key)
	} else if owner := fact.Controller(pod); owner != nil {
		p.touch(p.byOwner[owner.Uid])
	}
}

func (p *pass) touch(gangs sets.Set[fact.Key]) {
	for key := range gangs {
		p.dirty.Insert(key)
	}
}

func (r *Result) entry(key fact.Key) *entry {
	e, _ := r.entries.Get(&entry{gang: &gang{key: key}})
	return e
}

// refresh reads one gang or reservation again, and files it.
func (p *pass) refresh(key fact.Key) {
	if isReservation(key) {
		p.refreshReservation(key)
		return
	}
	g := read(p.State, key, p.listed[key])
	after := p.State.Settings().GetGangs().GetStrandedAfter()
	for _, m := range g.members {
		at := m.strandedAt(duration(after, DefaultStrandedAfter))
		if m.stranded = !at.IsZero() && !p.Now.Before(at); !m.stranded {
			g.wake = plan.Earliest(g.wake, at)
		}
		if m.held() && g.refusal == "" {
			g.refusal = p.State.Failure(fact.KeyOf(m.Fact), partPin).GetFailure().GetError()
		}
	}
	g.doubt = p.recheck(g)
	if g.queued() && !p.starving(g) {
		g.wake = plan.Earliest(g.wake, p.starvesAt(g))
	}

	p.outdated = p.outdated || p.queue.Has(key) || p.unbound.Has(key)
	if old := p.entry(key); old != nil {
		p.unindex(old.gang)
	}
	p.index(g)
	p.outdated = p.outdated || p.queue.Has(key) || p.unbound.Has(key)
	p.file(g, nil)
}

func (r *Result) index(g *gang) {
	for _, uid := range g.ownerUIDs {
		r.byOwner.Add(uid, g.key)
	}
	for _, m := range g.members {
		if m.held() {
			r.byHeldNode.Add(m.node, g.key)
		}
		if m.node != "" && !m.bound() {
			r.unbound.Insert(g.key)
		}
	}
	if g.queued() {
		r.queue.Insert(g.key)
	}
}

func (r *Result) unindex(g *gang) {
	for _, uid := range g.ownerUIDs {
		r.byOwner.Remove(uid, g.key)
	}
	for _, m := range g.members {
		r.byHeldNode.Remove(m.node, g.key)
	}
	r.queue.Delete(g.key)
	r.unbound.Delete(g.key)
}

// file stores a gang with its turn, which may be nil, and files its output.
func (p *pass) file(g *gang, t *turn) {
	e := &entry{gang: g, turn: t}
	p.alarms.set(g.key, plan.Earliest(g.wake, e.renotice(p.entry(g.key), p.Now)))
	if len(g.members) > 0 {
		p.entries.Set(e)
	} else {
		p.entries.Delete(e)
	}
	if p.offers.Delete(g.key); t != nil && len(t.pins) > 0 {
		p.offers.Insert(g.key)
	}
	p.out.Set(g.key.String(), e.output(true))
}

// held returns the pods for which recorded holds keep room.
func (p *pass) held() []placement.Assumed {
	if p.holds == nil {
		p.holds = append([]placement.Assumed{}, placement.Held(p.State, p.Now)...)
	}
	return p.holds
}

func (p *pass) cluster(assumed []placement.Assumed) placement.Cluster {
	return placement.Cluster{State: p.State, Tree: p.Tree(), Assumed: assumed}
}

func (p *pass) search(c placement.Cluster, question *workload.Gang) (*placement.Placement, error) {
	p.work += p.State.Count(pb.Kind_KIND_NODE) + len(c.Assumed)
	for _, role := range question.Roles {
		p.work += len(role.Members)
	}
	return placement.Place(c, question)
}
