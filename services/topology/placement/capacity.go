package placement

import (
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Capacity counts the copies of a gang that fit at once, in the cluster and
// wholly inside each domain. Copies have the same labels, so they repel and
// spread against each other; they share the claims that are bound, and each gets
// new ones for the rest. The report has no basis.
func Capacity(c Cluster, g *Gang) (*pb.ClusterCapacity, error) {
	g = withTiers(g, c.Tree)
	q, err := newQuestion(c, g)
	if err != nil {
		return nil, err
	}
	defer q.release()
	report := &pb.ClusterCapacity{NotEvaluated: q.notEvaluated, Warnings: q.warnings, Summary: q.unknown}
	if q.unknown != "" || len(q.members) == 0 {
		return report, nil
	}

	root := q.groups(false)
	counts, bound := make([]int, len(q.spots)), min(root.across(q.root), q.inSum(root, q.root))
	countable := q.countable(root)
	if countable {
		for _, p := range q.spots {
			counts[p.index] = root.across(p)
		}
	}
	// Where hierarchies overlap, the sum over them is only a bound.
	if !countable || slices.ContainsFunc(q.spots, func(p *spot) bool { return p.also != nil }) {
		stacked := make([]int, len(q.spots))
		certain := q.stack(root, q.root, stacked)
		if counts[0] = stacked[0]; !countable {
			counts = stacked
		}
		report.AtLeast = counts[0] < bound && (counts[0] > 0 || !certain)
	}
	report.Gangs = uint32(counts[0])
	for _, p := range q.spots {
		if p.domain != nil {
			report.Domains = append(report.Domains, &pb.DomainCapacity{
				Domain: p.reference(), Parent: p.parent.reference().GetName(), Gangs: uint32(counts[p.index]),
			})
		}
	}
	if report.Gangs == 0 {
		refusal := &pb.ClusterPlacement{}
		q.refuse(refusal, root, !report.AtLeast)
		report.Summary = refusal.Summary
	}
	return report, nil
}

// countable reports whether a group's bounds are exact: its pods are all alike,
// depend on no other node, and are cut into equal slices or none.
func (q *question) countable(g *group) bool {
	if len(g.needs) > 1 || len(g.visits) > 0 || len(q.ties.all) > 0 || len(g.families)+len(g.runs) > 1 {
		return false
	}
	if len(g.families) == 1 {
		return q.countable(g.families[0][0])
	}
	d := q.demands[g.pods[0]]
	return g.runs[0].uniform && len(d.uses)+len(d.pending)+len(d.disks)+len(d.attachments) == 0
}

// stack places copies of a group until no more fit, in the narrowest spots
// first. It reports whether every search ran to its end.
func (q *question) stack(g *group, p *spot, counts []int) (certain bool) {
	certain = true
	for _, child := range p.children {
		certain = q.stack(g, child, counts) && certain
		counts[p.index] += counts[child.index]
	}
	for p.within(g.level) && g.inside(p) > 0 {
		if !q.try(g, p) {
			return !q.gaveUp
		}
		counts[p.index]++
		q.moves, q.undo = q.moves[:0], q.undo[:0]
		for _, sh := range q.shapes {
			sh.left = sh.count
		}
		if q.work > questionWork {
			q.work = workLimit + 1
		}
	}
	return certain
}
