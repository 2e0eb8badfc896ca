package gangs

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// A change on a held node has its gangs checked at once. Any other change can only matter
// through affinity, spread or volumes, and has all held gangs checked, a few at a time.
const (
	sweepSize     = 16
	sweepInterval = 50 * time.Millisecond
	// maxPendingChanges is the point at which a new snapshot is cheaper than an update.
	maxPendingChanges = 10_000
)

// rechecker checks chosen nodes against the latest state: before they are held, and until
// the pods are released to them.
type rechecker struct {
	// snapshot is nil until it is needed, and changes is what it lacks.
	snapshot *placement.Snapshot
	changes  pendingChanges

	// held is the gangs that have a held member.
	held sets.Set[fact.Key]
	// unswept is what is left of the present sweep. If changed is set, another must follow.
	unswept   []fact.Key
	changed   bool
	nextSweep time.Time
}

func (r *rechecker) observe(c model.Change) {
	r.changed = len(r.held) > 0
	if r.snapshot != nil {
		r.changes.add(c)
	}
	if len(r.changes) > maxPendingChanges {
		r.snapshot, r.changes = nil, nil
	}
}

func (r *rechecker) current(in *plan.Input) *placement.Snapshot {
	if r.snapshot == nil {
		r.snapshot, r.changes = placement.NewSnapshot(in.State, placement.SnapshotOptions{Tree: in.Tree}), pendingChanges{}
	} else if r.snapshot.State() != in.State {
		r.snapshot.Update(in.State, in.Tree, r.changes.take())
	}
	return r.snapshot
}

// fitsOn reports whether members fit on the given nodes, beside the gang's other members that
// have one. If the search gives up, they are taken to fit, as they did when they were chosen.
func fitsOn(snapshot *placement.Snapshot, g *gang, nodes map[string]string) (bool, error) {
	defer snapshot.Checkpoint()()
	g.forgetExpected(snapshot)
	gang := g.layout.Excerpt(func(_ *workload.Role, m *workload.Member) bool {
		if node, chosen := nodes[m.Name]; chosen {
			m.OnlyNode, m.Node, m.Optional = node, "", false
			return true
		}
		return m.Node != ""
	})
	answer, err := snapshot.Place(context.Background(), gang, placement.PlaceOptions{Unexplained: true, AnyNodes: true})
	return err == nil && (answer.Fits() || answer.Report.Verdict == pb.Verdict_VERDICT_GAVE_UP), err
}

// noNodes reports whether the list of nodes is empty, which is taken for a fault of the API
// server. Pins then wait, and are neither written nor withdrawn.
func noNodes(state *model.State) bool { return state.Count(pb.Kind_KIND_NODE) == 0 }

// withdrawReason says why the held members must not be released to their nodes, or returns "".
func (u *update) withdrawReason(g *gang) string {
	switch {
	case !g.has((*member).held):
		return ""
	case g.invalidReason != "":
		return g.invalidReason
	case g.outdated():
		return "some of its pins are withdrawn already"
	case !g.Started && g.missing != "":
		return g.missing
	case !g.Started && g.has(func(m *member) bool { return m.unplaced() && !m.optional }):
		return "it has new pods"
	case !g.Started && g.count(hasNode)+g.countHeldExpected() < g.Minimum && g.has((*member).unplaced):
		return "too few of the pods that capacity was held for are left"
	case g.noNodes:
		return ""
	}
	nodes := map[string]string{}
	for _, m := range slices.Concat(g.members, g.expected) {
		// Until the first pod is released, the capacity for the later ones must be there too.
		if m.held() || m.Uid == "" && m.pin != nil && !g.Started {
			nodes[m.Key.Name] = m.node
		}
	}
	switch fits, err := fitsOn(u.result.recheck.current(u.in), g, nodes); {
	case err != nil:
		return err.Error()
	case !fits:
		return "the capacity that was held for it is gone"
	}
	return ""
}

// recheckHeld goes on with the sweep. It returns when to go on again, or the zero time.
func (u *update) recheckHeld() time.Time {
	r := &u.result.recheck
	if len(r.held) == 0 {
		r.unswept, r.changed = nil, false
	}
	if len(r.unswept) == 0 && !r.changed {
		return time.Time{}
	}
	if u.in.Now.Before(r.nextSweep) {
		return r.nextSweep
	}
	if len(r.unswept) == 0 {
		r.unswept, r.changed = r.held.UnsortedList(), false
	}
	n := min(len(r.unswept), sweepSize)
	for _, key := range r.unswept[:n] {
		if e := u.result.entry(key); e != nil && !u.dirty.Has(key) && (e.noNodes != noNodes(u.in.State) || u.withdrawReason(e.gang) != e.withdrawReason) {
			u.refresh(key)
		}
	}
	r.unswept, r.nextSweep = r.unswept[n:], u.in.Now.Add(sweepInterval)
	if len(r.unswept) == 0 && !r.changed {
		return time.Time{}
	}
	return r.nextSweep
}

// stillFits checks an offer from an earlier state, and assumes it in the snapshot if it passes.
func stillFits(snapshot *placement.Snapshot, g *gang, a *attempt) bool {
	if slices.ContainsFunc(a.takesOver, func(hold *pb.Fact) bool { return snapshot.State().Get(fact.KeyOf(hold)) != hold }) {
		return false
	}
	nodes := map[string]string{}
	for _, pin := range a.pins {
		nodes[pin.Name] = pin.Node
	}
	undo := snapshot.Checkpoint()
	for _, hold := range a.takesOver {
		snapshot.ForgetHold(hold)
	}
	fits, _ := fitsOn(snapshot, g, nodes) // the next attempt reports any error
	undo()
	if fits {
		assumePins(snapshot, g, a.pins)
	}
	return fits
}
