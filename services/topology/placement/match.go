package placement

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// choice is the nodes that one pod may take, as positions in an order, and the
// one of them to try first.
type choice struct {
	pod   int
	first int
	*reach
}

// reach is shared by the pods that have the same limits.
type reach struct {
	nodes []int
	// full counts the leading nodes that the matching has filled.
	full int
	seen int
}

// match gives each pod of a run that has limits of its own a node within them,
// with no node over its room, by augmenting paths. It returns those pods first,
// then the rest, or nil if there is no such matching.
func (s *search) match(r *run, order []*spot) []*choice {
	position := make(map[uint32]int, len(order))
	everywhere := &reach{}
	for i, p := range order {
		if _, repeated := position[p.slot.ID]; !repeated {
			position[p.slot.ID] = i
			everywhere.nodes = append(everywhere.nodes, i)
		}
	}
	m := matching{holders: make([][]*choice, len(order)), room: func(i int) int { return r.room[order[i].index] }}
	reaches := map[*roaring.Bitmap]*reach{}
	var limited, free []*choice
	for _, pod := range r.pods {
		within := s.demands[pod].within
		if within == nil {
			free = append(free, &choice{pod: pod, reach: everywhere})
			continue
		}
		if reaches[within] == nil {
			reaches[within] = &reach{}
			for id := range roaring.Values(within) {
				if i, ok := position[id]; ok {
					reaches[within].nodes = append(reaches[within].nodes, i)
				}
			}
			slices.Sort(reaches[within].nodes)
		}
		c := &choice{pod: pod, reach: reaches[within]}
		if m.round++; !m.augment(c) {
			return nil
		}
		limited = append(limited, c)
	}
	s.work += len(r.pods)
	return append(limited, free...)
}

type matching struct {
	holders [][]*choice // by position
	room    func(position int) int
	round   int
}

// augment finds c a node, moving other pods if it must. A node that is full stays full.
func (m *matching) augment(c *choice) bool {
	if c.seen == m.round {
		return false
	}
	c.seen = m.round
	for ; c.full < len(c.nodes); c.full++ {
		if node := c.nodes[c.full]; len(m.holders[node]) < m.room(node) {
			c.first, m.holders[node] = c.full, append(m.holders[node], c)
			return true
		}
	}
	for i, node := range c.nodes {
		for j, holder := range m.holders[node] {
			if m.augment(holder) {
				c.first, m.holders[node][j] = i, c
				return true
			}
		}
	}
	return false
}
