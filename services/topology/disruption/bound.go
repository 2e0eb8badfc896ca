package disruption

import (
	"container/heap"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/internal/amount"
	"github.com/isoline-project/isoline/services/topology/placement"
)

// supply gives a lower bound on the cost of the evictions that a gang's [placement.Demand] needs.
// It counts resources only. It divides a candidate's cost among its nodes, and pretends that a
// fraction of a candidate can be evicted. Room for each further pod on a node then has a price,
// called an offer, and the bound is the sum of the lowest offers.
type supply struct {
	demand *placement.Demand
	// nodes is by id. It is nil for a node that could take no pod.
	nodes []*nodeSupply
	// open reports whether a candidate may yet be chosen.
	open func(*candidate) bool

	offers offerHeap
	// parts is reused for each node.
	parts []part
}

// nodeSupply is what one node has for the demand, and could have.
type nodeSupply struct {
	id uint32
	// position is in the tree's order, and settles ties.
	position int
	maxPods  int
	// free is by resource, with the chosen candidates gone.
	free      []int64
	occupants []occupant

	// stale is true if pods and offers must be worked out again.
	stale bool
	// pods is how many fit in what is free.
	pods int
	// offers is for pricedFor missing pods. Past reach, more missing pods do not change the prices.
	offers           []offer
	reach, pricedFor int
}

// occupant is what a candidate takes of a node.
type occupant struct {
	*candidate
	amounts []int64
}

// offer is the price of one more pod on a node, with a candidate to evict for it.
type offer struct {
	price     price
	position  int
	candidate *candidate
}

func (a offer) compare(b offer) int {
	if order := a.price.compare(b.price); order != 0 {
		return order
	}
	return a.position - b.position
}

// scope is a set of nodes that could hold the whole gang.
type scope struct {
	ids   *roaring.Bitmap
	nodes []*nodeSupply
	// least is what any plan for it costs at least.
	least cost
}

func (p *planner) newSupply(demand *placement.Demand, candidates []*candidate) *supply {
	s := &supply{demand: demand, nodes: make([]*nodeSupply, len(demand.MaxPods))}
	available := p.snapshot.Available(demand.Resources)
	for position, id := range p.nodeOrder() {
		if most := int(demand.MaxPods[id]); most > 0 {
			s.nodes[id] = &nodeSupply{id: id, position: position, maxPods: min(most, demand.Pods), free: available(id)}
		}
	}
	p.work += len(s.nodes)
	for _, c := range candidates {
		c.nodes, c.status = nil, undecided
		for _, pod := range c.pods {
			if n := s.nodes[pod.Node.ID]; n != nil {
				s.occupy(n, c, pod.Fact.GetPod().GetSpec().GetRequests())
			}
		}
	}
	return s
}

// occupy adds one of a candidate's pods to a node, unless it takes nothing that the node is short of.
func (s *supply) occupy(n *nodeSupply, c *candidate, requests map[string]int64) {
	for r, name := range s.demand.Resources {
		takes := requests[name]
		if r == 0 {
			takes = 1
		}
		if takes <= 0 || s.deficit(n, r, n.maxPods) <= 0 {
			continue
		}
		if len(n.occupants) == 0 || n.occupants[len(n.occupants)-1].candidate != c {
			n.occupants, c.nodes = append(n.occupants, occupant{c, make([]int64, len(n.free))}), append(c.nodes, n)
		}
		amounts := n.occupants[len(n.occupants)-1].amounts
		amounts[r] = amount.Add(amounts[r], takes)
	}
}

// deficit returns what a node lacks of a resource to hold some pods.
func (s *supply) deficit(n *nodeSupply, resource, pods int) int64 {
	return amount.Add(amount.Times(s.demand.Amounts[resource], int64(pods)), -n.free[resource])
}

func (s *supply) newScope(ids *roaring.Bitmap) *scope {
	sc := &scope{ids: ids}
	for id := range roaring.Values(ids) {
		if s.nodes[id] != nil {
			sc.nodes = append(sc.nodes, s.nodes[id])
		}
	}
	slices.SortFunc(sc.nodes, func(a, b *nodeSupply) int { return a.position - b.position })
	return sc
}

// enter prepares the supply for questions about one scope.
func (s *supply) enter(sc *scope) {
	for _, n := range sc.nodes {
		for _, o := range n.occupants {
			o.span = 0
		}
	}
	for _, n := range sc.nodes {
		for _, o := range n.occupants {
			o.span++
		}
	}
	for _, n := range sc.nodes {
		n.stale, n.reach = true, n.maxPods
		for _, o := range n.occupants {
			n.reach = max(n.reach, o.span)
		}
	}
}

// release gives a candidate's resources to its nodes (sign +1), or takes them back (-1).
func (s *supply) release(c *candidate, sign int64) {
	for _, n := range c.nodes {
		o := n.occupants[slices.IndexFunc(n.occupants, func(o occupant) bool { return o.candidate == c })]
		for r, takes := range o.amounts {
			n.free[r] += sign * takes
		}
	}
	c.touch()
}

// touch marks the prices of a candidate's nodes as stale.
func (c *candidate) touch() {
	for _, n := range c.nodes {
		n.stale = true
	}
}

// missing returns for how many of the pods a scope has no resources.
func (s *supply) missing(sc *scope) int {
	missing := s.demand.Pods
	for _, n := range sc.nodes {
		if n.stale {
			n.stale, n.pricedFor, n.pods = false, 0, n.maxPods
			for r, each := range s.demand.Amounts {
				n.pods = int(min(int64(n.pods), max(n.free[r], 0)/each))
			}
		}
		missing -= n.pods
	}
	return max(missing, 0)
}

// cheapest returns the lowest offers for the missing pods, in order, or false if there are too
// few. The next call overwrites them. Work counts what it cost.
func (s *supply) cheapest(sc *scope) (offers []offer, ok bool, work int) {
	missing := s.missing(sc)
	if missing == 0 {
		return nil, true, len(sc.nodes) / 8
	}
	s.offers = s.offers[:0]
	for _, n := range sc.nodes {
		if n.pricedFor != min(missing, n.reach) {
			n.pricedFor = min(missing, n.reach)
			s.price(n)
			work += (1 + len(n.offers)) * (1 + len(n.occupants)) / 4
		}
		for _, o := range n.offers {
			if len(s.offers) < missing {
				if s.offers = append(s.offers, o); len(s.offers) == missing {
					heap.Init(&s.offers)
				}
			} else if o.compare(s.offers[0]) < 0 {
				s.offers[0] = o
				heap.Fix(&s.offers, 0)
			}
		}
	}
	slices.SortFunc(s.offers, offer.compare)
	return s.offers, len(s.offers) == missing, 1 + work + len(s.offers) + len(sc.nodes)/8
}

// part is the share of a candidate that falls on one node, for one resource.
type part struct {
	candidate *candidate
	amount    int64
	each      price
}

// price works out a node's offers. For each number of pods, the costliest resource sets the total.
func (s *supply) price(n *nodeSupply) {
	more := min(n.maxPods-n.pods, n.pricedFor)
	n.offers = append(n.offers[:0], make([]offer, more)...)
	for r := range s.demand.Resources {
		useful := s.deficit(n, r, n.pods+more)
		if useful <= 0 || more == 0 {
			continue
		}
		s.parts = s.parts[:0]
		for _, o := range n.occupants {
			if takes := min(o.amounts[r], useful); takes > 0 && s.open(o.candidate) {
				// No more of its nodes can be of use than there are pods missing.
				s.parts = append(s.parts, part{o.candidate, takes, price{}.plus(o.cost.price(), 1/float64(min(o.span, n.pricedFor))/float64(takes))})
			}
		}
		slices.SortStableFunc(s.parts, func(a, b part) int { return a.each.compare(b.each) })
		for k := range n.offers {
			lacks, total := s.deficit(n, r, n.pods+k+1), price{}
			if lacks <= 0 {
				continue
			}
			for _, p := range s.parts {
				taken := min(p.amount, lacks)
				total, lacks = total.plus(p.each, float64(taken)), lacks-taken
			}
			if lacks > 0 {
				n.offers = n.offers[:k]
				break
			}
			if o := &n.offers[k]; o.candidate == nil || total.compare(o.price) > 0 {
				*o = offer{total, n.position, s.parts[0].candidate}
			}
		}
	}
	for k := len(n.offers) - 1; k > 0; k-- {
		n.offers[k].price = n.offers[k].price.plus(n.offers[k-1].price, -1)
	}
}

func sum(offers []offer) cost {
	var total price
	for _, o := range offers {
		total = total.plus(o.price, 1)
	}
	return total.ceiling()
}

// offerHeap has the costliest offer on top.
type offerHeap []offer

func (h offerHeap) Len() int           { return len(h) }
func (h offerHeap) Less(i, j int) bool { return h[i].compare(h[j]) > 0 }
func (h offerHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *offerHeap) Push(any)          { panic("an offerHeap keeps its size") }
func (h *offerHeap) Pop() any          { panic("an offerHeap keeps its size") }
