package forecast

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// count is the earliest time, in Unix seconds, at which one domain has the resources for a gang's
// demand, and the ids of the nodes that have them. Nodes is nil if there is no such time.
type count struct {
	time  int64
	nodes []uint32
}

// slot says that a node has resources for some more pods from a time on. That is 0 if it has them now.
type slot struct {
	time int64
	pods int32
}

// nodeSlots is the slots of one node, the earliest first.
type nodeSlots struct {
	slots []slot
	// edition is that of the node's pods in the timetable, and firstEnd the earliest of their ends.
	edition, firstEnd int64
}

// counter counts for one gang. It reads again only the nodes whose pods have changed.
type counter struct {
	demand *placement.Demand
	// scopes has each domain that could hold the gang, as the ids of the nodes that its pods can run on, in the order of their names.
	scopes [][]uint32
	byNode []nodeSlots

	// last is the latest answer, which was for the nodes of open.
	last count
	open *roaring.Bitmap
	// nearest is the scope that had the most free then, among those that are large enough. SameNearest
	// is true if the answer before had the same one, and the same open nodes.
	nearest     int
	sameNearest bool
}

// newCounter returns nil if the gang is malformed, or the context has ended.
func newCounter(ctx context.Context, snapshot *placement.Snapshot, gang *workload.Gang) *counter {
	reserved := snapshot.Reserved
	snapshot.Reserved = nil // they change more often than the demand
	demand, err := snapshot.Demand(ctx, placement.Smallest(gang))
	snapshot.Reserved = reserved
	if err != nil {
		return nil
	}
	c := &counter{demand: demand, byNode: make([]nodeSlots, len(demand.MaxPods))}
	for _, scope := range snapshot.Scopes(gang) {
		ids := slices.DeleteFunc(domains.SortNodes(snapshot.State(), scope), func(id uint32) bool { return demand.MaxPods[id] == 0 })
		c.scopes = append(c.scopes, ids)
	}
	return c
}

// count uses only the open nodes.
func (c *counter) count(snapshot *placement.Snapshot, pods *timetable, open *roaring.Bitmap) count {
	same := c.open != nil && c.open.Equals(open)
	c.open, c.sameNearest = open, same
	available := snapshot.Available(c.demand.Resources)
	for _, scope := range c.scopes {
		for _, id := range scope {
			old := &c.byNode[id]
			if edition := pods.edition(id); edition != unsettled && edition == old.edition && old.firstEnd > pods.overdue {
				continue
			}
			next := c.read(id, available(id), pods)
			same = same && slices.Equal(upTo(old.slots, c.last.time), upTo(next.slots, c.last.time))
			*old = next
		}
	}
	if !same {
		isOpen := make([]bool, len(c.byNode))
		for id := range roaring.Values(open) {
			isOpen[id] = true
		}
		nearest := c.findNearest(isOpen)
		c.last, c.nearest, c.sameNearest = c.earliest(isOpen), nearest, c.sameNearest && nearest == c.nearest
	}
	return c.last
}

func upTo(slots []slot, time int64) []slot {
	for len(slots) > 0 && slots[len(slots)-1].time > time {
		slots = slots[:len(slots)-1]
	}
	return slots
}

// read changes available, which has what the node has left of the demand's resources.
func (c *counter) read(id uint32, available []int64, pods *timetable) nodeSlots {
	n, ends, had := nodeSlots{edition: pods.edition(id), firstEnd: math.MaxInt64}, pods.on(id), int64(0)
	add := func(time int64) {
		fits := int64(c.demand.MaxPods[id])
		for i, request := range c.demand.Amounts {
			fits = min(fits, available[i]/request)
		}
		if fits > had {
			n.slots, had = append(n.slots, slot{time, int32(fits - had)}), fits
		}
	}
	add(0)
	for _, end := range ends {
		n.firstEnd = min(n.firstEnd, end.time)
		available[0]++ // the resource "pods"
		for i, resource := range c.demand.Resources[1:] {
			available[i+1] = amount.Add(available[i+1], end.pod.GetPod().GetSpec().GetRequests()[resource])
		}
		add(end.time)
	}
	return n
}

// findNearest returns -1 if no scope is large enough.
func (c *counter) findNearest(isOpen []bool) int {
	nearest, mostFree := -1, int32(-1)
	for i, scope := range c.scopes {
		var size int
		var free int32
		for _, id := range scope {
			if !isOpen[id] {
				continue
			}
			size += int(c.demand.MaxPods[id])
			for _, s := range upTo(c.byNode[id].slots, 0) {
				free += s.pods
			}
		}
		if size >= c.demand.Pods && free > mostFree {
			nearest, mostFree = i, free
		}
	}
	return nearest
}

// earliest takes the domain that is ready first, or among equals the one that has the most free now.
func (c *counter) earliest(isOpen []bool) count {
	type choice struct {
		slot
		// order is the node's position in its scope.
		order int32
	}
	var choices []choice
	best, mostFree := count{time: math.MaxInt64}, 0
	for _, scope := range c.scopes {
		choices = choices[:0]
		all, free := 0, 0
		for order, id := range scope {
			if !isOpen[id] {
				continue
			}
			for _, s := range upTo(c.byNode[id].slots, best.time) {
				choices, all = append(choices, choice{s, int32(order)}), all+int(s.pods)
				if s.time == 0 {
					free += int(s.pods)
				}
			}
		}
		if all < c.demand.Pods {
			continue
		}
		slices.SortFunc(choices, func(a, b choice) int { return cmp.Or(cmp.Compare(a.time, b.time), int(a.order-b.order)) })
		taken := 0
		for needed := c.demand.Pods; needed > 0; taken++ {
			needed -= int(choices[taken].pods)
		}
		if taken == 0 || choices[taken-1].time == best.time && free <= mostFree {
			continue
		}
		best, mostFree = count{time: choices[taken-1].time}, free
		for _, each := range choices[:taken] {
			best.nodes = append(best.nodes, scope[each.order])
		}
	}
	slices.Sort(best.nodes)
	best.nodes = slices.Compact(best.nodes)
	return best
}
