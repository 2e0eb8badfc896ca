package placement

import (
	"slices"
	"sync"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/services/topology/model"
)

// slot is one node with what is left on it.
type slot struct {
	*model.Node
	free []int64
	// held is nil until a pod with ports or volumes asks.
	held *holdings
	// spot is its first place in the layout; nil if no pod has room on it.
	spot *spot
	// home is the memory for that spot.
	home spot
	// usable is true if the layout is to have a place for it.
	usable bool
}

// page holds the slots of a range of node ids, so that a question about a few
// nodes does not pay for all.
type page struct {
	slots [pageSize]slot
	free  []int64
}

const pageSize = 64

// sparePages saves the garbage collector half of its work for a large question.
var sparePages = sync.Pool{New: func() any { return new(page) }}

// release ends a question. No slot or spot of it may be used afterwards.
func (b *board) release() {
	for _, p := range b.pages {
		if p != nil {
			clear(p.slots[:])
			sparePages.Put(p)
		}
	}
	b.pages = nil
}

// read returns a node's slot, or nil if nothing has asked about the node.
func (b *board) read(id uint32) *slot {
	if p := b.pages[id/pageSize]; p != nil && p.slots[id%pageSize].Node != nil {
		return &p.slots[id%pageSize]
	}
	return nil
}

func (b *board) slot(id uint32) *slot {
	width, p := len(b.resources), b.pages[id/pageSize]
	if p == nil {
		p = sparePages.Get().(*page)
		p.free = slices.Grow(p.free[:0], pageSize*width)[:pageSize*width]
		b.pages[id/pageSize] = p
	}
	s := &p.slots[id%pageSize]
	if s.Node != nil {
		return s
	}
	s.Node, s.free = b.state.NodeByID(id), p.free[int(id%pageSize)*width:][:width]
	for i, resource := range b.resources {
		s.free[i] = s.Free[resource]
	}
	for _, guest := range b.guestsOn[id] {
		s.free[0]--
		for i, resource := range b.resources[1:] {
			s.free[i+1] -= guest.Spec.GetRequests()[resource]
		}
	}
	if b.gone != nil {
		b.vacate(s)
	}
	return s
}

// vacate gives a node back the resources of the pods that are taken as gone.
func (b *board) vacate(s *slot) {
	for f := range b.state.Lookup(model.PodsByNode, s.Name) {
		if !fact.Finished(f.GetPod()) && b.gone(f) {
			s.free[0]++
			for i, resource := range b.resources[1:] {
				s.free[i+1] += f.GetPod().GetSpec().GetRequests()[resource]
			}
		}
	}
}
