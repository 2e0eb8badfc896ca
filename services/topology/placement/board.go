package placement

import (
	"iter"
	"math"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// board is a cluster as one question sees it: the state, the assumed pods, and
// the pods that the search has placed so far. It reads a node only when asked
// about it.
type board struct {
	state *model.State
	// gone is [Cluster.Gone].
	gone func(*pb.Fact) bool
	// resources is those that the pods request; it indexes slot.free.
	resources []string
	shapes    []*shape
	// demands has an entry for each pod being placed. Pods that could swap nodes share one.
	demands []*demand

	guests   []*resident
	guestsOn map[uint32][]*resident

	pages []*page

	storage storage
	ties    tieSet

	// verdict is reused by each call of causes.
	verdict verdict

	moves []move
	undo  []func()

	notEvaluated, warnings []string
}

// resident is a pod that is on a node, or assumed to be, before the search begins.
type resident struct {
	Pod
	node        *model.Node
	terminating bool
	// certain is false for a pod that may never come, and so attracts no other.
	certain bool
}

// move is a pod placed.
type move struct {
	*demand
	slot *slot
	undo int
}

// newBoard prepares to place pods, as one gang or each by itself.
func newBoard(c Cluster, pods []*Pod, gang bool) (*board, error) {
	b := &board{state: c.State, gone: c.Gone, resources: []string{"pods"}, guestsOn: map[uint32][]*resident{}}
	if all := c.State.AllNodes(); !all.IsEmpty() {
		b.pages = make([]*page, all.Maximum()/pageSize+1)
	}
	b.seatGuests(c.Assumed, pods)
	b.storage = newStorage(b, pods, c.Claims, gang)
	if err := b.compile(pods, c.Avoid); err != nil {
		return nil, err
	}
	b.ties.count(b)
	b.storage.serveGuests()
	return b, nil
}

// seatGuests lists the assumed pods, and the nominated ones that the scheduler
// would make way for.
func (b *board) seatGuests(assumed []Assumed, pods []*Pod) {
	if len(assumed) == 0 && b.state.Empty(model.NominatedPods) {
		return
	}
	seen := make(map[string]bool, len(assumed))
	priority := int32(math.MaxInt32)
	for _, pod := range pods {
		seen[pod.UID] = true
		priority = min(priority, pod.Spec.GetPriority())
	}
	seat := func(pod Pod, name string, certain bool) {
		node := b.state.Node(name)
		if node == nil || pod.UID != "" && seen[pod.UID] {
			return
		}
		seen[pod.UID] = true
		guest := &resident{Pod: pod, node: node, certain: certain}
		b.guests = append(b.guests, guest)
		b.guestsOn[node.ID] = append(b.guestsOn[node.ID], guest)
	}
	for _, a := range assumed {
		if a.UID == "" {
			seat(a.Pod, a.Node, false)
		} else if f := existing(b.state, a.Namespace, a.Name, a.UID); f == nil || waiting(f) {
			seat(a.Pod, a.Node, true)
		}
	}
	for f := range b.state.Lookup(model.NominatedPods, model.Any) {
		if f.GetPod().GetSpec().GetPriority() >= priority {
			seat(PodOf(f), f.GetPod().NominatedNodeName, false)
		}
	}
}

// residents yields the pods among facts that use room, followed by guests.
func (b *board) residents(facts iter.Seq[*pb.Fact], guests []*resident) iter.Seq[*resident] {
	return func(yield func(*resident) bool) {
		var r resident
		for f := range facts {
			if pod := f.GetPod(); pod.GetNodeName() != "" && !fact.Finished(pod) && (b.gone == nil || !b.gone(f)) {
				r = resident{Pod: PodOf(f), node: b.state.Node(pod.NodeName), terminating: f.DeleteTime != nil, certain: true}
				if r.node != nil && !yield(&r) {
					return
				}
			}
		}
		for _, guest := range guests {
			if !yield(guest) {
				return
			}
		}
	}
}

// add puts a pod on a node whose checks it has passed.
func (b *board) add(d *demand, s *slot) {
	b.moves = append(b.moves, move{d, s, len(b.undo)})
	d.left--
	for _, r := range d.requests {
		s.free[r.resource] -= r.amount
	}
	if d.holds() {
		b.hold(d, s)
	}
	for _, t := range d.ties {
		t.add(t.role, s)
	}
}

// remove takes back the last add, and returns its node.
func (b *board) remove() *slot {
	last := b.moves[len(b.moves)-1]
	b.moves = b.moves[:len(b.moves)-1]
	last.left++
	for _, r := range last.requests {
		last.slot.free[r.resource] += r.amount
	}
	for _, undo := range slices.Backward(b.undo[last.undo:]) {
		undo()
	}
	b.undo = b.undo[:last.undo]
	for _, t := range last.ties {
		t.remove(t.role, last.slot)
	}
	return last.slot
}

// note adds a line to a list of remarks, unless it is there or the list is long.
func note(list *[]string, line string) {
	const most = 20
	if len(*list) < most && !slices.Contains(*list, line) {
		*list = append(*list, line)
	}
}
