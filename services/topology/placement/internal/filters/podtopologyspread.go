package filters

import (
	"math"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var (
	reasonSpread       = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_SPREAD, Text: "would break the spread over %s"}
	reasonPinnedSpread = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_SPREAD, Text: "once pinned, minDomains over %s allows no more than maxSkew pods on a node"}
)

// podTopologySpread applies the spread constraints that say DoNotSchedule. Once every pod is
// placed, no domain that got an owner of the constraint may hold more than maxSkew selected
// pods above the emptiest domain. For one pod that is the scheduler's rule.
//
// Pinning changes what the scheduler checks. With nodeAffinityPolicy Honor, the pinned node
// is the only one that counts. The constraint then always passes, unless minDomains is above
// 1: the emptiest domain then counts as 0, and the node may hold only maxSkew selected pods.
type podTopologySpread struct{ watchesLabels }

func (podTopologySpread) Needs() []pb.Kind { return nil }

func (podTopologySpread) PreFilter(c *framework.CycleState) framework.Rule {
	if !c.AnySpec(func(spec *pb.PodSpec) bool { return len(spec.GetSpread()) > 0 }) {
		return nil
	}
	var terms termSet[*spreadTerm]
	terms.gather(c, func(pod *workload.Pod) (owned []*spreadTerm) {
		spec := pod.Spec
		if len(spec.GetSpread()) == 0 {
			return nil
		}
		// These fields decide which nodes count.
		scope := contentKey(&pb.PodSpec{Spread: spec.Spread, NodeSelector: spec.NodeSelector, NodeAffinity: spec.NodeAffinity, Tolerations: spec.Tolerations})
		for i, constraint := range spec.Spread {
			term := framework.SpreadTerm(constraint, pod)
			id := joinKey(scope, strconv.Itoa(i), term.ID)
			owned = append(owned, terms.intern(id, func() *spreadTerm { return newSpreadTerm(c, id, term, constraint, spec) }))
		}
		return owned
	})
	return terms.rule()
}

type spreadTerm struct {
	id       string
	term     *framework.Term
	state    *model.State
	topology *framework.Topology
	classes  termClasses
	maxSkew  int
	// nodes is those whose pods count.
	nodes *roaring.Bitmap
	// tooFewDomains is set if there are fewer than minDomains, so that the emptiest counts as 0.
	tooFewDomains bool
	// checkedAtBind is set if the scheduler still applies the constraint to a pinned pod.
	checkedAtBind bool

	// selected and owners count pods by domain.
	selected, owners map[int32]int
	// domainsWith says how many domains have each count of selected pods. Lowest is the least such count.
	domainsWith []int
	lowest      int
	// peaks is, after each Reserve, the highest count of a domain that has an owner.
	peaks []int
	// ceiling is the highest count that the emptiest domain can reach.
	ceiling int
	// onNode is nil unless pinning limits the pods on each node.
	onNode map[uint32]nodeCounts

	constraints byRole
}

type nodeCounts struct{ selected, owners int }

func newSpreadTerm(c *framework.CycleState, id string, term *framework.Term, constraint *pb.SpreadConstraint, spec *pb.PodSpec) *spreadTerm {
	snapshot, state := c.Snapshot, c.Snapshot.State
	t := &spreadTerm{
		id: id, term: term, state: state, topology: snapshot.Topology(term.TopologyKey), maxSkew: int(constraint.MaxSkew),
		nodes: state.AllNodes().Clone(), checkedAtBind: constraint.IgnoreNodeAffinity,
		selected: map[int32]int{}, owners: map[int32]int{}, peaks: []int{0}, ceiling: math.MaxInt32,
	}
	if !constraint.IgnoreNodeAffinity {
		for _, restriction := range nodeAffinityRestrictions(state, spec) {
			t.nodes.And(restriction.Nodes)
		}
		if c.Strict && constraint.MinDomains > 1 {
			t.onNode = map[uint32]nodeCounts{}
		}
	}
	for _, other := range spec.Spread {
		t.nodes.And(state.WithKey(other.TopologyKey))
	}
	tolerations, domains := tolerationsOf(spec), roaring.New()
	for node := range state.Nodes(t.nodes.Clone()) {
		if constraint.HonorTaints && slices.ContainsFunc(node.Taints, tolerations.repelledBy) {
			t.nodes.Remove(node.ID)
		} else {
			domains.Add(uint32(t.topology.Domain(node)))
		}
	}
	t.domainsWith = []int{int(domains.GetCardinality())}
	t.tooFewDomains = t.domainsWith[0] < int(constraint.MinDomains)
	for _, pod := range c.Matching(term) {
		if !pod.Terminating {
			t.count(snapshot.NodeOf(pod), +1)
			t.countOnNode(snapshot.NodeOf(pod), termRole{selected: true}, +1)
		}
	}
	return t
}

func (t *spreadTerm) selects(pod *workload.Pod) bool { return t.term.Matches(t.state, pod) }

func (t *spreadTerm) constraint(r termRole) framework.Constraint {
	return t.constraints.get(r, func() framework.Constraint { return &spread{t, r} })
}

// count adds a selected pod, or takes one away.
func (t *spreadTerm) count(node *model.Node, sign int) {
	if !t.nodes.Contains(node.ID) {
		return
	}
	domain := t.topology.Domain(node)
	before := t.selected[domain]
	after := before + sign
	if t.selected[domain] = after; after == len(t.domainsWith) {
		t.domainsWith = append(t.domainsWith, 0)
	}
	t.domainsWith[before]--
	t.domainsWith[after]++
	if after < t.lowest || t.domainsWith[t.lowest] == 0 {
		t.lowest = after
	}
}

func (t *spreadTerm) countOnNode(node *model.Node, r termRole, sign int) {
	if t.onNode != nil {
		t.onNode[node.ID] = t.onNode[node.ID].plus(r, sign)
	}
}

func (n nodeCounts) plus(r termRole, sign int) nodeCounts {
	if r.selected {
		n.selected += sign
	}
	if r.owner {
		n.owners += sign
	}
	return n
}

// spread is a constraint as it applies to the pods of one role.
type spread struct {
	term *spreadTerm
	role termRole
}

func (s *spread) Reserve(node *framework.NodeInfo) {
	t := s.term
	if s.role.selected {
		t.count(node.Node, +1)
	}
	t.countOnNode(node.Node, s.role, +1)
	peak := t.peaks[len(t.peaks)-1]
	if domain := t.topology.Domain(node.Node); domain != framework.NoDomain {
		if s.role.owner {
			t.owners[domain]++
		}
		if s.role.owner || t.owners[domain] > 0 {
			peak = max(peak, t.selected[domain])
		}
	}
	t.peaks = append(t.peaks, peak)
}

func (s *spread) Unreserve(node *framework.NodeInfo) {
	t := s.term
	t.peaks = t.peaks[:len(t.peaks)-1]
	if domain := t.topology.Domain(node.Node); domain != framework.NoDomain && s.role.owner {
		t.owners[domain]--
	}
	t.countOnNode(node.Node, s.role, -1)
	if s.role.selected {
		t.count(node.Node, -1)
	}
}

func (s *spread) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	t, ok := s.term, true
	if t.onNode != nil {
		if n := t.onNode[node.ID].plus(s.role, +1); n.owners > 0 && n.selected > t.maxSkew {
			ok = causes.Add(reasonPinnedSpread.For(t.term.TopologyKey))
		}
	}
	if s.role.owner && t.topology.Domain(node.Node) == framework.NoDomain || !s.canStillBalance(node) {
		ok = causes.Add(reasonSpread.For(t.term.TopologyKey))
	}
	return ok
}

// canStillBalance reports whether, with one more pod on a node, the pods that are left are
// enough to bring every domain within maxSkew of the peak.
func (s *spread) canStillBalance(node *framework.NodeInfo) bool {
	t := s.term
	domain := t.topology.Domain(node.Node)
	peak, here, spare, added := t.peaks[len(t.peaks)-1], t.selected[domain], podsLeft(t.classes.selected), 0
	if s.role.selected {
		if spare--; t.nodes.Contains(node.ID) {
			added = 1
		}
	}
	if domain != framework.NoDomain && (s.role.owner || t.owners[domain] > 0) {
		peak = max(peak, here+added)
	}
	floor := peak - t.maxSkew
	if floor <= 0 {
		return true
	}
	if here < floor {
		spare += added
	}
	for count := t.lowest; count < floor; count++ {
		spare -= t.domainsWith[count] * (floor - count)
	}
	return !t.tooFewDomains && floor <= t.ceiling && spare >= 0
}

// Balanced is the scheduler's own check.
func (s *spread) Balanced(node *framework.NodeInfo) bool {
	t := s.term
	skew := t.selected[t.topology.Domain(node.Node)]
	if s.role.selected {
		skew++
	}
	if !t.tooFewDomains {
		skew -= t.lowest
	}
	return !s.role.owner || skew <= t.maxSkew
}

func (s *spread) MaxPods(node *framework.NodeInfo, limit int) int {
	switch t := s.term; {
	case s.role.owner && !t.nodes.Contains(node.ID):
		return 0
	case s.role.owner && s.role.selected && t.onNode != nil:
		return min(limit, max(t.maxSkew-t.onNode[node.ID].selected, 0))
	}
	return limit
}

// Prepare relies on an owner never fitting on a node whose pods do not count.
func (s *spread) Prepare(scope framework.Scope) bool {
	if !s.role.owner {
		return true
	}
	t, capacities := s.term, map[int32]int{}
	for node, capacity := range scope(t.classes.selected) {
		if t.nodes.Contains(node.ID) {
			capacities[t.topology.Domain(node.Node)] += capacity
		}
	}
	outsideWith := slices.Clone(t.domainsWith)
	t.ceiling = math.MaxInt32
	for domain, capacity := range capacities {
		outsideWith[t.selected[domain]]--
		t.ceiling = min(t.ceiling, t.selected[domain]+capacity)
	}
	if lowest := slices.IndexFunc(outsideWith, func(n int) bool { return n > 0 }); lowest >= 0 {
		t.ceiling = min(t.ceiling, lowest)
	}
	if t.tooFewDomains {
		t.ceiling = 0
	}
	need := podsLeft(t.classes.both)
	for domain, capacity := range capacities {
		need -= max(0, min(capacity, t.ceiling+t.maxSkew-t.selected[domain]))
	}
	return need <= 0
}

func (s *spread) SetBound(node *framework.NodeInfo, bound bool) {
	if s.role.selected {
		s.term.count(node.Node, signOf(bound))
	}
}

func (s *spread) CanBind(node *framework.NodeInfo, _ bool) bool {
	return !s.term.checkedAtBind || s.Balanced(node)
}

func (s *spread) Waits() bool                    { return s.role.owner && s.term.checkedAtBind }
func (s *spread) Signature() framework.Signature { return s.role.signature(s.term.id) }
func (s *spread) Join(class *framework.PodClass) { s.term.classes.join(s.role, class) }
func (s *spread) WaitsFor() []framework.Event    { return termEvents(s.term.term, podCame, podLeft) }
