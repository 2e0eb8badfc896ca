package disruption

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// step evicts a victim or starts it. With no victim it starts the plan's own gang.
type step struct {
	action pb.PlanAction
	victim *Victim
}

const (
	evict = pb.PlanAction_PLAN_ACTION_EVICT
	start = pb.PlanAction_PLAN_ACTION_START
)

// move is a victim, or the plan's own gang, on its way to nodes that have been chosen.
type move struct {
	victim *Victim
	// pinned is the gang with each pod confined to its node.
	pinned   *workload.Gang
	from, to *roaring.Bitmap
	evicted  bool
	// due is false while nothing has left its nodes since it was last tried.
	due bool
}

// sequencer orders moves. Each start is checked against the cluster as the steps before it leave it.
type sequencer struct {
	*planner
	waiting []*move
	steps   []step
	// placement is the last answer about the plan's own gang.
	placement *placement.Placement
}

// order returns the steps of a relocation. A workload starts again before the next is evicted, wherever
// that is possible. It reports false if no order works.
func (p *planner) order(r relocation, gang *workload.Gang) ([]step, bool) {
	if steps, ok := p.sequence(r.victims, r.placement, gang, false); ok {
		return steps, true
	}
	return p.sequence(r.victims, r.placement, gang, true)
}

// sequence is one try at an order. Placed is nil without a gang. Where it or a victim lacks a report, it gets one.
func (p *planner) sequence(victims []*Victim, placed *placement.Placement, gang *workload.Gang, evictFirst bool) ([]step, bool) {
	defer p.snapshot.Checkpoint()()
	s := &sequencer{planner: p}
	for _, v := range victims {
		m := &move{victim: v, from: running.Nodes(v.Pods), to: roaring.New(), due: true}
		m.pinned = editMembers(v.gang, func(member *workload.Member) {
			if member.Node == "" {
				m.pin(p, member, v.To[v.index[member.Name]])
			}
		})
		s.waiting = append(s.waiting, m)
	}
	if gang != nil {
		m, nodes := &move{from: roaring.New(), to: roaring.New(), evicted: true, due: true}, map[[2]string]string{}
		for _, pin := range placed.Pins {
			nodes[[2]string{pin.Member.Namespace, pin.Member.Name}] = pin.Node
		}
		m.pinned = editMembers(gang, func(member *workload.Member) {
			if member.Node == "" {
				m.pin(p, member, nodes[[2]string{member.Namespace, member.Name}])
			}
		})
		if s.waiting = append(s.waiting, m); evictFirst { // as they were placed
			s.waiting = slices.Concat([]*move{m}, s.waiting[:len(victims)])
		}
	}
	if evictFirst {
		s.evictAll(s.waiting)
	}
	if !s.run() {
		return nil, false
	}
	if gang != nil && placed.Report == nil {
		*placed = *s.placement
	}
	return s.steps, true
}

func (m *move) pin(p *planner, member *workload.Member, node string) {
	member.OnlyNode = node
	m.to.Add(p.state.Node(node).ID)
}

func (s *sequencer) run() bool {
	for retried := false; len(s.waiting) > 0 && s.ctx.Err() == nil; {
		before := len(s.waiting)
		for _, m := range slices.Clone(s.waiting) {
			if m.due {
				s.try(m)
			}
		}
		if len(s.waiting) < before {
			retried = false
			continue
		}
		// Moves that wait for each other's nodes: some must be down at the same time.
		first := s.waiting[0]
		if s.evictAll(slices.DeleteFunc(slices.Clone(s.waiting), func(m *move) bool { return m == first || !m.from.Intersects(first.to) })) {
			continue
		}
		// What is in the way is not on the nodes themselves, as with pod affinity.
		if retried && !s.evictAll(s.waiting) {
			return false
		}
		for _, m := range s.waiting {
			m.due = true
		}
		retried = true
	}
	return len(s.waiting) == 0
}

// try evicts and starts a move, or does neither.
func (s *sequencer) try(m *move) {
	undo := s.snapshot.Checkpoint()
	if m.due = false; !m.evicted {
		s.remove(m.victim.Pods)
	}
	answer, _ := s.place(m.pinned, placement.PlaceOptions{Unexplained: true, AnyNodes: true})
	if !answer.Fits() {
		undo()
		return
	}
	s.evictAll([]*move{m})
	s.assume(answer.Pins)
	s.steps = append(s.steps, step{start, m.victim})
	s.waiting = slices.DeleteFunc(s.waiting, func(other *move) bool { return other == m })
	if m.victim == nil {
		s.placement = answer
	} else if m.victim.report == nil {
		m.victim.report = answer.Report
	}
}

// evictAll reports whether any of some moves had yet to be evicted.
func (s *sequencer) evictAll(moves []*move) (evicted bool) {
	for _, m := range moves {
		if m.evicted {
			continue
		}
		m.evicted, evicted = true, true
		s.remove(m.victim.Pods)
		s.steps = append(s.steps, step{evict, m.victim})
		for _, other := range s.waiting {
			other.due = other.due || other.to.Intersects(m.from)
		}
	}
	return evicted
}
