package gangs

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/btree"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Roster is a cluster's gangs after one Update. It never changes.
type Roster struct {
	entries *btree.BTreeG[*entry]
	// Reserved lists the nodes that are kept for gangs that have waited long, in the order of the queue.
	Reserved []*placement.ReservedNodes
	// Closed names all of those nodes.
	//
	// Deprecated: Use Reserved, which says for whom.
	Closed []string

	reservations []*nodeReservation
}

// Roster returns the gangs as of the last Update.
func (r *Result) Roster() Roster {
	roster := r.roster
	roster.entries = r.entries.Copy()
	return roster
}

func newRoster(reservations []*nodeReservation) Roster {
	r := Roster{reservations: reservations, Reserved: reservedNodes(reservations)}
	for _, reserved := range r.Reserved {
		r.Closed = append(r.Closed, reserved.Nodes...)
	}
	return r
}

// queue returns the queued gangs in their order.
func (r Roster) queue() (queue []*entry) {
	for e := range r.entries.Scan {
		if e.queued() {
			queue = append(queue, e)
		}
	}
	slices.SortFunc(queue, func(a, b *entry) int { return compareInQueue(a.gang, b.gang) })
	return queue
}

// Explain says afresh why a gang that List described is refused. In a long queue the
// explanation that List gives can be from some time ago.
func (r Roster) Explain(ctx context.Context, state *model.State, tree func() *domains.Tree, now time.Time, key fact.Key, described *pb.Gang) error {
	e, _ := r.entries.Get(&entry{gang: &gang{key: key}})
	if e.attempt == nil || !e.attempt.refused || e.attempt.revision == state.Revision {
		return nil
	}
	snapshot := placement.NewSnapshot(state, placement.SnapshotOptions{Tree: tree})
	snapshot.Now = now
	for ahead := range r.entries.Scan {
		if ahead.attempt != nil && compareInQueue(ahead.gang, e.gang) < 0 {
			assumePins(snapshot, ahead.gang, ahead.attempt.pins)
		}
	}
	fresh, _ := evaluate(ctx, snapshot, e.gang, r.reservations, true)
	if fresh.refused {
		described.Message, described.Shortfalls = fresh.message+reservationNote(r.reservations, e.gang), fresh.shortfalls
	}
	return ctx.Err()
}

// Stranded counts the pinned pods that the scheduler refuses.
func (r Roster) Stranded() (pods int) {
	for e := range r.entries.Scan {
		pods += e.count(isStranded)
	}
	return pods
}

// Filter matches gangs. Its zero value matches all.
type Filter struct {
	// With a name, each gang is described with its pods.
	Namespace, Name string
	// Selector, if not nil, must match one of a gang's pods.
	Selector labels.Selector
	// After is the key of the last gang to leave out.
	After fact.Key
}

func matches(wanted, value string) bool { return wanted == "" || wanted == value }

// List describes gangs with their keys, in the order of those. The state and the tree
// must be those that the roster came with.
func (r Roster) List(state *model.State, tree func() *domains.Tree, f Filter) iter.Seq2[fact.Key, *pb.Gang] {
	return func(yield func(fact.Key, *pb.Gang) bool) {
		queue := sync.OnceValue(r.queue)
		r.entries.Ascend(&entry{gang: &gang{key: f.After}}, func(e *entry) bool {
			if e.key == f.After || !matches(f.Namespace, e.Namespace) || !matches(f.Name, e.Name) {
				return true
			}
			if f.Selector != nil && !e.has(func(m *member) bool { return f.Selector.Matches(labels.Set(m.Labels)) }) {
				return true
			}
			g := e.describe(state, tree)
			if e.queued() && e.invalid() == "" {
				position, _ := slices.BinarySearchFunc(queue(), e, func(a, b *entry) int { return compareInQueue(a.gang, b.gang) })
				g.Position = uint32(position + 1)
			}
			if f.Name != "" {
				g.Pods = e.describePods(state)
			}
			return yield(e.key, g)
		})
	}
}

func (e *entry) describe(state *model.State, tree func() *domains.Tree) *pb.Gang {
	g := &pb.Gang{
		Cluster: state.Cluster, Namespace: e.Namespace, Name: e.Name, Kind: e.Kind,
		Priority: e.priority, CreateTime: e.members[0].CreateTime, Size: uint32(e.Size),
		Gated: uint32(e.count(isGated)), Bound: uint32(e.count((*member).bound)), Stranded: uint32(e.count(isStranded)),
		Expected: uint32(e.countHeldExpected()),
	}
	if e.Minimum < e.Size {
		g.MinSize = uint32(e.Minimum)
	}
	g.State, g.Message = e.status()
	if e.attempt != nil {
		g.Shortfalls = e.attempt.shortfalls
	}
	for _, m := range e.members {
		if m.node != "" {
			g.Nodes = append(g.Nodes, m.node)
		}
	}
	slices.Sort(g.Nodes)
	g.Nodes = slices.Compact(g.Nodes)
	g.Domain = placement.NarrowestDomain(state, tree, g.Nodes)
	return g
}

func (e *entry) describePods(state *model.State) (pods []*pb.GangPod) {
	layout, err := e.arrangeIn(state)
	if err != nil { // roles and ranks cannot be read, so the pods go by age
		layout = &workload.Gang{Roles: make([]workload.Role, 1)}
		for i, m := range e.members {
			layout.Roles[0].Members = append(layout.Roles[0].Members, workload.Member{Pod: workload.PodOf(m.Fact), Rank: i})
		}
	}
	byName := e.byName()
	for _, role := range layout.Roles {
		for _, each := range role.Members {
			if each.UID == "" {
				continue
			}
			m := byName[each.Name]
			pods = append(pods, &pb.GangPod{
				Name: each.Name, Role: role.Name, Rank: new(uint32(each.Rank)), Node: m.node, Gated: m.gated, Bound: m.bound(), Stranded: m.stranded,
			})
		}
	}
	return pods
}
