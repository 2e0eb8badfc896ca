package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const maxShortfalls = 5

// refuse fills in the report on a gang that was not placed.
func (q *question) refuse(report *pb.ClusterPlacement, root *group, certain bool) {
	report.Shortfalls = q.shortfalls(root, q.root)
	report.Verdict, report.Summary = pb.Verdict_VERDICT_CANNOT_FIT, "no node has room for any of the pods"
	switch {
	case !certain:
		report.Verdict, report.Summary = pb.Verdict_VERDICT_GAVE_UP, "the search gave up, though there may be a way"
	case len(report.Shortfalls) > 0:
		report.Summary = report.Shortfalls[0].Message
	}
}

// shortfalls says what the domains under p that come nearest to holding a group lack.
func (q *question) shortfalls(g *group, p *spot) []*pb.Shortfall {
	var all []*pb.Shortfall
	for _, candidate := range q.nearest(g, p) {
		all = append(all, q.lacks(g, candidate)...)
	}
	slices.SortStableFunc(all, func(a, b *pb.Shortfall) int {
		return cmp.Or(cmp.Compare(a.Need-a.Fits, b.Need-b.Fits), cmp.Compare(b.NodesAwaitingReadiness, a.NodesAwaitingReadiness))
	})
	return all[:min(len(all), maxShortfalls)]
}

// nearest returns a few of the widest spots within a group's level. Those that
// hold its survivors and volumes come first and alone, then those with most room.
func (q *question) nearest(g *group, under *spot) []*spot {
	type candidate struct {
		*spot
		visits, room, waiting int
	}
	var candidates []candidate
	under.walk(func(p *spot) bool {
		if !p.within(g.level) || p != under && p.parent.within(g.level) {
			return true
		}
		c := candidate{spot: p}
		for _, nodes := range g.visits {
			if p.meets(nodes) {
				c.visits++
			}
		}
		for _, n := range g.needs {
			c.room += min(n.room[p.index], n.pods)
		}
		for node := range q.state.Nodes(q.nodesOf(p)) {
			if node.Held() {
				c.waiting++
			}
		}
		candidates = append(candidates, c)
		return true
	})
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Or(b.visits-a.visits, b.room-a.room, b.waiting-a.waiting)
	})
	var spots []*spot
	for _, c := range candidates[:min(len(candidates), maxShortfalls)] {
		if c.visits == candidates[0].visits {
			spots = append(spots, c.spot)
		}
	}
	if len(spots) == 0 && g.level == nodeLevel { // no node has room for even one pod
		return []*spot{under}
	}
	return spots
}

func (q *question) nodesOf(p *spot) *roaring.Bitmap {
	switch {
	case p.slot != nil:
		return roaring.BitmapOf(p.slot.ID)
	case p.domain != nil:
		return p.domain.Nodes
	default:
		return q.state.AllNodes()
	}
}

// lacks says why one spot does not hold a group. Where one inner group is to
// blame, it speaks of that group's domains instead.
func (q *question) lacks(g *group, p *spot) []*pb.Shortfall {
	for _, family := range g.families {
		if len(family) == 1 && family[0].across(p) == 0 {
			if inner := q.shortfalls(family[0], p); len(inner) > 0 {
				return inner
			}
		}
	}
	s := q.attempt(g, p)
	what := fmt.Sprintf("%d of %s", s.Fits, plural(len(g.pods), "pod"))
	if g.role != "" && len(g.pods) < len(q.members) {
		what += " of " + g.role
	}
	for _, family := range g.families {
		if fit := family[0].across(p); fit < len(family) {
			size := len(family[0].pods)
			s.Role, s.Fits = family[0].role, min(s.Fits, uint32(len(g.pods)-(len(family)-fit)*size))
			what = fmt.Sprintf("%d of %s of %s, each within one %s", fit, plural(len(family), "set"), plural(size, "pod"), family[0].level)
			break
		}
	}
	s.Message = fmt.Sprintf("%s has room for %s", p, what)
	switch {
	case slices.ContainsFunc(g.visits, func(nodes *roaring.Bitmap) bool { return !p.meets(nodes) }) && s.Fits == s.Need:
		s.Message = fmt.Sprintf("%s does not hold all the pods that already have a node", p)
	case s.Fits == s.Need:
		s.Message = fmt.Sprintf("%s has room for the pods one by one, but not with all their levels and affinities", p)
	}
	var causes []string
	for _, c := range s.Causes[:min(len(s.Causes), 3)] {
		causes = append(causes, fmt.Sprintf("%s (%s)", c.Cause.Message, plural(int(c.Nodes), "node")))
	}
	if s.NodesAwaitingReadiness > 0 {
		causes = append(causes, fmt.Sprintf("only readiness holds back %s", plural(int(s.NodesAwaitingReadiness), "node")))
	}
	if len(causes) > 0 {
		s.Message += ": " + strings.Join(causes, "; ")
	}
	return []*pb.Shortfall{s}
}

// attempt places as many of a group's pods in a spot as it can without a second
// choice, inner levels aside, and says what stops the first that it cannot.
func (q *question) attempt(g *group, p *spot) *pb.Shortfall {
	defer q.rewind(len(q.moves))
	q.prepare(p)
	s := &pb.Shortfall{Domain: p.reference(), Need: uint32(len(g.pods))}
	order, used := slices.Collect(p.nodes()), map[*demand]*roaring.Bitmap{}
	var stuck, last *demand
	from := 0
	for _, pod := range g.pods {
		d := q.demands[pod]
		if d != last {
			last, from = d, 0
			if used[d] == nil {
				used[d] = roaring.New()
			}
		}
		for from < len(order) && !q.admits(d, order[from]) {
			from++
		}
		if from < len(order) {
			q.put(d, order[from].slot)
			used[d].Add(order[from].slot.ID)
			s.Fits++
		} else if stuck == nil {
			stuck, s.Role = d, q.gang.Roles[q.members[pod].role].Name
		}
	}
	if stuck == nil {
		stuck, s.Role = last, g.role
	}

	// Nodes that took such a pod are not what is wrong, unless there are no others.
	nodes := roaring.AndNot(q.nodesOf(p), used[stuck])
	if nodes.IsEmpty() && s.Fits < s.Need {
		nodes = q.nodesOf(p)
	}
	if s.Fits == s.Need {
		q.rewind(len(q.moves) - len(g.pods))
	}
	counts := tally{}
	for id := range roaring.Values(nodes) {
		causes := q.causes(stuck, q.slot(id))
		for _, c := range causes {
			counts[c]++
		}
		if len(causes) > 0 && !slices.ContainsFunc(causes, func(c cause) bool { return c.kind != pb.CauseType_CAUSE_TYPE_READINESS }) {
			s.NodesAwaitingReadiness++
		}
	}
	s.Causes = counts.proto(q.state)
	return s
}
