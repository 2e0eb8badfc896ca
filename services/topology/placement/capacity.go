package placement

import (
	"cmp"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Capacity counts the copies of a gang that fit at once, in the cluster and wholly inside
// each domain. Copies have the same labels, so they repel and spread against each other.
// They share the claims that are bound, and each gets new ones for the rest. No two share an
// exclusive domain. The report has no basis.
func (s *Snapshot) Capacity(ctx context.Context, gang *workload.Gang) (*pb.ClusterCapacity, error) {
	g, err := s.rank(gang)
	if err != nil {
		return nil, err
	}
	report, err := s.countCopies(ctx, g)
	if err == nil && report.Gangs == 0 && g.unknown == "" && len(g.pods) > 0 {
		refusal := &pb.ClusterPlacement{Verdict: pb.Verdict_VERDICT_CANNOT_FIT}
		if report.AtLeast {
			refusal.Verdict, refusal.Summary = pb.Verdict_VERDICT_GAVE_UP, gaveUpSummary
		}
		err = s.explain(ctx, g, PlaceOptions{}, refusal)
		report.Summary = refusal.Summary
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	return report, nil
}

func (s *Snapshot) countCopies(ctx context.Context, g *rankedGang) (*pb.ClusterCapacity, error) {
	gs, err := s.newGangSearch(ctx, g, searchOptions{filters: filters.All, complete: true, repeated: true})
	if err != nil {
		return nil, err
	}
	defer gs.close()
	answer, settled := gs.newAnswer()
	report := &pb.ClusterCapacity{NotEvaluated: answer.Report.NotEvaluated, Warnings: answer.Report.Warnings, Summary: g.unknown}
	if settled {
		return report, nil
	}

	tree := gs.search.tree
	root, _ := gs.groups(preferences{})
	counts, bound := make([]int, len(tree.all)), min(root.copiesUnder(tree.root), gs.search.copiesBySum(root, tree.root))
	// The sum over hierarchies that overlap is only a bound, and so is one over a label's parts.
	exact := gs.question.countable(root) && !slices.ContainsFunc(g.levels, func(l level) bool { return l.kind == byLabel && l != root.level })
	if exact {
		for _, p := range tree.all {
			counts[p.index] = root.copiesUnder(p)
		}
	}
	if !exact || slices.ContainsFunc(tree.all, func(p *treeNode) bool { return p.domain != nil && p.domain.overlaps && p.domain.label == nil }) {
		stacker := &stacker{search: gs.search, root: root, exclusiveKeys: g.ExclusiveKeys, counts: make([]int, len(tree.all)), certain: true}
		stacker.stack(tree.root)
		if !exact {
			counts = stacker.counts
		}
		counts[0] = stacker.counts[0]
		report.AtLeast = counts[0] < bound && (counts[0] > 0 || !stacker.certain)
	}
	report.AtLeast = report.AtLeast || gs.question.cycle.GaveUp
	report.Gangs, report.Domains = uint32(counts[0]), domainCapacities(nil, tree.root, root.level, counts)
	return report, nil
}

// domainCapacities appends the domains under p, each followed by its descendants.
func domainCapacities(list []*pb.DomainCapacity, p *treeNode, l level, counts []int) []*pb.DomainCapacity {
	for _, child := range p.childrenFor(l) {
		if child.domain != nil {
			list = append(list, &pb.DomainCapacity{Domain: child.reference(), Parent: p.reference().GetName(), Gangs: uint32(counts[child.index])})
			if child.domain.label == nil { // a domain of the tree may lie under several values, and is not repeated
				list = domainCapacities(list, child, l, counts)
			}
		}
	}
	return list
}

// countable reports whether a group's bounds are exact: its pods are all alike, depend on no
// other node, and are cut into equal slices or none.
func (q *question) countable(g *group) bool {
	if len(g.counts) > 1 || len(g.mustReach) > 0 || len(g.inner)+len(g.own) > 1 {
		return false
	}
	if len(g.inner) == 1 {
		return q.countable(g.inner[0][0])
	}
	return g.own[0].interchangeable && q.pods[g.pods[0]].countable()
}

// stacker places copies of a gang until no more fit, in the narrowest domains first.
type stacker struct {
	search *search
	root   *group
	// exclusiveKeys is as in [workload.Gang].
	exclusiveKeys []string
	// counts is by tree node.
	counts []int
	// certain stays true while every search runs to its end.
	certain bool
}

func (t *stacker) stack(p *treeNode) {
	s, g := t.search, t.root
	for _, child := range p.childrenFor(g.level) {
		t.stack(child)
		t.counts[p.index] += t.counts[child.index]
	}
	if !p.within(g.level) {
		return
	}
	if len(g.inner) == 0 && slices.ContainsFunc(s.question.classes, func(c *podClass) bool { return len(c.balancers) > 0 }) {
		t.deal(p)
	}
	for g.copiesIn(p) > 0 {
		if !s.try(g, p, s.patience()) {
			t.certain = t.certain && !s.attempt.gaveUp
			return
		}
		t.keep(p)
	}
}

// deal places copies of a gang that spreads. A search would read every node under p for each
// copy, and so reach its limit of work sooner the larger the cluster is.
func (t *stacker) deal(p *treeNode) {
	s, g := t.search, t.root
	if g.copiesIn(p) == 0 || !s.prepare(p) {
		return
	}
	rotations := map[*podClass]*rotation{}
	for _, own := range g.own {
		rotations[own.class] = s.newRotation(own.class, len(own.pods), p)
	}
	for work := s.work; ; s.work = work { // the nodes' capacity bounds this, so it need not count
		start := len(s.question.assignments)
		s.attempt = attempt{top: p}
		placed := !slices.ContainsFunc(g.pods, func(pod int) bool { return !s.deal(rotations[s.question.pods[pod].class], pod) })
		if placed && s.ordered {
			placed, _ = bindable(s.question.assignments[start:])
		}
		if !placed || s.ctx.Err() != nil {
			s.tree.rewind(start)
			return
		}
		t.keep(p)
	}
}

// keep counts the copy that was just placed, and makes way for the next.
func (t *stacker) keep(p *treeNode) {
	t.counts[p.index]++
	if len(t.exclusiveKeys) > 0 {
		t.blockExclusiveDomains()
	}
	for _, class := range t.search.question.classes {
		class.Left = class.count
	}
}

// blockExclusiveDomains takes the last copy's pods out, and blocks their nodes and exclusive domains
// instead. A real copy would have another name in its labels, so these pods would repel it, not attract it.
func (t *stacker) blockExclusiveDomains() {
	q, tree, nodes := t.search.question, t.search.tree, roaring.New()
	for _, a := range q.assignments {
		nodes.Add(a.node.ID)
		for _, key := range t.exclusiveKeys {
			if value, ok := a.node.Fact.Labels[key]; ok {
				nodes.Or(q.snapshot.State().WithLabel(key, value))
			}
		}
	}
	tree.rewind(0)
	if tree.blocked == nil {
		tree.blocked = make([]bool, len(tree.first))
	}
	for id := range roaring.Values(nodes) {
		tree.blocked[id] = true
		tree.refresh(tree.first[id])
	}
}
