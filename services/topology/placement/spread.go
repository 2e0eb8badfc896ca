package placement

import (
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// spread is one hard spread constraint. Once every pod is placed, no domain that
// got a carrier may hold more than skew picked pods above the emptiest. For one
// pod that is the scheduler's rule.
type spread struct {
	*term
	members
	skew int
	// nodes is those whose pods count.
	nodes *roaring.Bitmap
	// sparse is true if there are too few domains, so that the emptiest counts as 0.
	sparse bool

	counts   map[string]int // picked pods, by value
	domains  []int          // how many domains have each count
	carriers map[string]int
	// peaks is, after each add, the highest count of a domain with a carrier.
	peaks []int
	// ceiling is the highest count that the emptiest domain can reach.
	ceiling int
}

func newSpread(state *model.State, t *term, c *pb.SpreadConstraint, spec *pb.PodSpec, of *base) *spread {
	nodes := state.AllNodes().Clone()
	if !c.IgnoreNodeAffinity {
		nodes.And(of.selected)
	}
	for _, other := range spec.Spread {
		nodes.And(state.WithKey(other.TopologyKey))
	}
	s := &spread{
		term: t, skew: int(c.MaxSkew), nodes: roaring.New(),
		counts: map[string]int{}, carriers: map[string]int{}, peaks: []int{0}, ceiling: math.MaxInt32,
	}
	repelled := func(taint *pb.Taint) bool { return repels(taint, spec.Tolerations) }
	for node := range state.Nodes(nodes) {
		if !c.HonorTaints || !slices.ContainsFunc(node.Taints, repelled) {
			s.nodes.Add(node.ID)
			s.counts[node.Fact.Labels[t.key]] = 0
		}
	}
	s.domains = []int{len(s.counts)}
	s.sparse = len(s.counts) < int(c.MinDomains)
	return s
}

func (t *spread) count(node *model.Node, sign int) {
	if !t.nodes.Contains(node.ID) {
		return
	}
	value := node.Fact.Labels[t.key]
	t.domains[t.counts[value]]--
	if t.counts[value] += sign; t.counts[value] == len(t.domains) {
		t.domains = append(t.domains, 0)
	}
	t.domains[t.counts[value]]++
}

func (t *spread) observe(r *resident) {
	if !r.terminating {
		t.count(r.node, +1)
	}
}

func (t *spread) add(r role, s *slot) {
	if r.picked {
		t.count(s.Node, +1)
	}
	peak := t.peaks[len(t.peaks)-1]
	if value, ok := s.Fact.Labels[t.key]; ok {
		if r.carries {
			t.carriers[value]++
		}
		if t.carriers[value] > 0 {
			peak = max(peak, t.counts[value])
		}
	}
	t.peaks = append(t.peaks, peak)
}

func (t *spread) remove(r role, s *slot) {
	t.peaks = t.peaks[:len(t.peaks)-1]
	if value, ok := s.Fact.Labels[t.key]; ok && r.carries {
		t.carriers[value]--
	}
	if r.picked {
		t.count(s.Node, -1)
	}
}

func (t *spread) check(r role, s *slot, v *verdict) bool {
	if _, ok := s.Fact.Labels[t.key]; ok || !r.carries {
		t.add(r, s)
		mendable := t.mendable(r)
		t.remove(r, s)
		if mendable {
			return true
		}
	}
	return !v.fail(pb.CauseType_CAUSE_TYPE_SPREAD, t.key)
}

// mendable reports whether the pods that are left, but for the one just added,
// are enough to bring every domain within skew of the peak.
func (t *spread) mendable(added role) bool {
	floor := t.peaks[len(t.peaks)-1] - t.skew
	if floor <= 0 {
		return true
	}
	spare := left(t.picked)
	if added.picked {
		spare--
	}
	for count, domains := range t.domains[:floor] {
		spare -= domains * (floor - count)
	}
	return !t.sparse && floor <= t.ceiling && spare >= 0
}

// prepare relies on a carrier never fitting on a node whose pods do not count.
func (t *spread) prepare(top *spot) bool {
	room := map[string]int{}
	for node := range top.nodes() {
		if t.nodes.Contains(node.slot.ID) {
			room[node.slot.Fact.Labels[t.key]] += node.roomFor(t.picked)
		}
	}
	untouched := slices.Clone(t.domains)
	t.ceiling = math.MaxInt32
	for value, n := range room {
		untouched[t.counts[value]]--
		t.ceiling = min(t.ceiling, t.counts[value]+n)
	}
	if lowest := slices.IndexFunc(untouched, func(n int) bool { return n > 0 }); lowest >= 0 {
		t.ceiling = min(t.ceiling, lowest)
	}
	if t.sparse {
		t.ceiling = 0
	}
	need := left(t.mutual)
	for value, n := range room {
		need -= max(0, min(n, t.ceiling+t.skew-t.counts[value]))
	}
	return need <= 0
}
