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
	*nodeSet
}

// nodeSet is shared by the pods that have the same restrictions.
type nodeSet struct {
	nodes []int
	// full counts the leading nodes that the matching has filled.
	full int
	seen int
}

// match gives each pod that has node restrictions of its own a node within them,
// with no node over its capacity, by augmenting paths. It returns those pods first,
// then the rest, or nil if there is no such matching.
func (s *search) match(r *podsOfClass, order []*treeNode) []*choice {
	position := make(map[uint32]int, len(order))
	everywhere := &nodeSet{}
	for i, p := range order {
		if _, repeated := position[p.node.ID]; !repeated {
			position[p.node.ID] = i
			everywhere.nodes = append(everywhere.nodes, i)
		}
	}
	m := matching{assigned: make([][]*choice, len(order)), capacity: func(i int) int { return r.class.capacity[order[i].index] }}
	sets := make(map[*roaring.Bitmap]*nodeSet, len(r.pods))
	var restricted, free []*choice
	for _, pod := range r.pods {
		within := s.question.pods[pod].within
		if within == nil {
			free = append(free, &choice{pod: pod, nodeSet: everywhere})
			continue
		}
		if sets[within] == nil {
			sets[within] = &nodeSet{}
			within.Iterate(func(id uint32) bool {
				if i, ok := position[id]; ok {
					sets[within].nodes = append(sets[within].nodes, i)
				}
				return true
			})
			slices.Sort(sets[within].nodes)
		}
		c := &choice{pod: pod, nodeSet: sets[within]}
		if m.round++; !m.augment(c) {
			return nil
		}
		restricted = append(restricted, c)
	}
	s.work += len(r.pods)
	return append(restricted, free...)
}

type matching struct {
	assigned [][]*choice // by position
	capacity func(position int) int
	round    int
}

// augment finds c a node, moving other pods if it must. A node that is full stays full.
func (m *matching) augment(c *choice) bool {
	if c.seen == m.round {
		return false
	}
	c.seen = m.round
	for ; c.full < len(c.nodes); c.full++ {
		if node := c.nodes[c.full]; len(m.assigned[node]) < m.capacity(node) {
			c.first, m.assigned[node] = c.full, append(m.assigned[node], c)
			return true
		}
	}
	for i, node := range c.nodes {
		for j, other := range m.assigned[node] {
			if m.augment(other) {
				c.first, m.assigned[node][j] = i, c
				return true
			}
		}
	}
	return false
}
