package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

const (
	maxShortfalls = 5
	// maxCausesInMessage is how many causes a shortfall's message names.
	maxCausesInMessage = 3
)

// explainer says why a gang was refused. It lays the gang out twice: against the cluster as
// it is, and against the same cluster with no pods, to tell a domain that is full from one
// that is too small. The two trees have the same indexes, and the groups the same ids.
type explainer struct {
	now, empty  *gangSearch
	emptyGroups []*group
	root        *group
}

// explain fills in the report on a gang that was not placed.
func (s *Snapshot) explain(ctx context.Context, g *rankedGang, options PlaceOptions, report *pb.ClusterPlacement) error {
	now, err := s.newGangSearch(ctx, g, searchOptions{filters: filters.All, within: options.Within, whyNotOthers: options.WhyNotOthers, complete: true})
	if err != nil {
		return err
	}
	defer now.close()
	empty, err := s.emptied().newGangSearch(ctx, g, searchOptions{filters: filtersThatAre[framework.Permanent](), complete: true})
	if err != nil {
		return err
	}
	defer empty.close()
	s.work += len(empty.search.tree.all)

	e := &explainer{now: now, empty: empty}
	e.root, _ = now.groups(preferences{})
	_, e.emptyGroups = empty.groups(preferences{})
	empty.search.work = questionWork + 1 // so that each domain gets only a short search
	top, certain := empty.search.place(e.emptyGroups[e.root.id])
	empty.search.tree.rewind(0)
	report.TooSmall = top == nil && certain
	report.Shortfalls = e.shortfalls(e.root, now.search.tree.root)
	report.GangsAhead = s.gangsAhead(report.Shortfalls)
	empty.search.work = 0
	if spec := g.pods[0].Spec; len(report.GangsAhead) > 0 && g.pods[0].UID == "" && spec.GetPriorityClassName() != "" && spec.GetPriority() == 0 {
		report.NotEvaluated = append(report.NotEvaluated, fmt.Sprintf("the priority class %q, which may put the gang ahead of those that wait", spec.GetPriorityClassName()))
	}

	switch {
	case report.TooSmall:
		report.Verdict = pb.Verdict_VERDICT_CANNOT_FIT
	case report.Verdict == pb.Verdict_VERDICT_GAVE_UP:
		return nil
	}
	report.Summary = "no node is in a domain of the required level"
	if len(report.Shortfalls) > 0 {
		report.Summary = report.Shortfalls[0].Message
	}
	if report.TooSmall {
		report.Summary += "; waiting will not help"
	}
	for _, ahead := range report.GangsAhead {
		report.Summary += fmt.Sprintf("; the gang ahead, %s/%s, waits because %s", ahead.Namespace, ahead.Name, ahead.WaitsBecause)
	}
	return nil
}

// gangsAhead returns the gangs whose reserved nodes are among the causes.
func (s *Snapshot) gangsAhead(shortfalls []*pb.Shortfall) (gangs []*pb.GangAhead) {
	for _, r := range s.Reserved {
		named := func(c *pb.CauseCount) bool {
			return c.Cause.Type == pb.CauseType_CAUSE_TYPE_RESERVED && c.Cause.Subject == r.cause().Subject
		}
		if slices.ContainsFunc(shortfalls, func(s *pb.Shortfall) bool { return slices.ContainsFunc(s.Causes, named) }) {
			ahead := &pb.GangAhead{Namespace: r.Namespace, Name: r.Name, Nodes: uint32(len(r.Nodes)), WaitsBecause: r.WaitsBecause}
			if !r.EstimatedStart.IsZero() {
				ahead.EstimatedStartTime = timestamppb.New(r.EstimatedStart)
			}
			gangs = append(gangs, ahead)
		}
	}
	return gangs
}

// shortfalls says what the domains under p that come nearest to holding a group lack.
func (e *explainer) shortfalls(g *group, p *treeNode) []*pb.Shortfall {
	var all []*pb.Shortfall
	for _, candidate := range e.nearest(g, p) {
		all = append(all, e.lacks(g, candidate)...)
	}
	slices.SortStableFunc(all, func(a, b *pb.Shortfall) int {
		return cmp.Or(trueFirst(!a.TooSmall, !b.TooSmall), cmp.Compare(a.Need-a.Fits, b.Need-b.Fits),
			cmp.Compare(b.NodesAwaitingReadiness, a.NodesAwaitingReadiness))
	})
	return all[:min(len(all), maxShortfalls)]
}

// nearest returns a few domains of a group's level. It takes only those that reach the most of
// the group's survivors and volumes, and that the most of its classes could use. Of those it
// prefers the ones that are large enough, and then the ones with the most capacity.
func (e *explainer) nearest(g *group, under *treeNode) []*treeNode {
	type candidate struct {
		*treeNode
		reached, usable, capacity, whenEmpty, awaitingReadiness int
		largeEnough                                             bool
	}
	var candidates []candidate
	emptyGroup, anyCapacity := e.emptyGroups[g.id], false
	for _, p := range under.domainsOf(g.level, nil) {
		emptied := e.empty.search.tree.all[p.index]
		c := candidate{treeNode: p, largeEnough: emptyGroup.copiesIn(emptied) > 0}
		for _, nodes := range g.mustReach {
			if p.intersects(nodes) {
				c.reached++
			}
		}
		for _, count := range g.counts {
			c.capacity += min(count.class.capacity[p.index], count.pods)
			if e.couldUse(count.class, p) {
				c.usable++
			}
		}
		for _, count := range emptyGroup.counts {
			c.whenEmpty += min(count.class.capacity[p.index], count.pods)
		}
		for node := range e.now.question.snapshot.State().Nodes(p.nodeIDs()) {
			if node.Held() {
				c.awaitingReadiness++
			}
		}
		candidates, anyCapacity = append(candidates, c), anyCapacity || c.capacity > 0
	}
	if g.level.kind == oneNode && !anyCapacity { // one line says more than five full nodes would
		return []*treeNode{under}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Or(b.reached-a.reached, b.usable-a.usable, trueFirst(a.largeEnough, b.largeEnough),
			b.capacity-a.capacity, b.awaitingReadiness-a.awaitingReadiness, b.whenEmpty-a.whenEmpty)
	})
	var places []*treeNode
	for _, c := range candidates[:min(len(candidates), maxShortfalls)] {
		if c.reached == candidates[0].reached && c.usable == candidates[0].usable {
			places = append(places, c.treeNode)
		}
	}
	return places
}

// couldUse reports whether p has a node of the kind that a class asks for: one that only other
// pods, or a temporary condition, keep its pods off.
func (e *explainer) couldUse(class *podClass, p *treeNode) bool {
	if class.capacity[p.index] > 0 {
		return true
	}
	state := e.now.question.snapshot.pods
	var causes framework.Causes
	for id := range roaring.Values(p.nodeIDs()) {
		node := state.Node(id)
		causes = causes[:0]
		for _, r := range class.restrictions {
			r.Check(node, &causes)
		}
		for _, c := range class.static {
			c.Check(node, &causes)
		}
		allocatable := node.Fact.GetNode().GetAllocatable()
		if !slices.ContainsFunc(causes, func(c framework.Cause) bool { return !c.Reason.Temporary }) &&
			!slices.ContainsFunc(class.requests, func(r request) bool { return allocatable[r.name] == 0 && node.Available[r.resource] <= 0 }) {
			return true
		}
	}
	return false
}

// lacks says why one domain does not hold a group. Where one inner group is to blame, it
// speaks of that group's domains instead.
func (e *explainer) lacks(g *group, p *treeNode) []*pb.Shortfall {
	for _, inner := range g.inner {
		if len(inner) == 1 && inner[0].copiesUnder(p) == 0 {
			if found := e.shortfalls(inner[0], p); len(found) > 0 {
				return found
			}
		}
	}
	shortfall, amount := e.now.shortfall(g, p)
	emptyGroup, emptied := e.emptyGroups[g.id], e.empty.search.tree.all[p.index]
	switch {
	case slices.ContainsFunc(g.mustReach, func(nodes *roaring.Bitmap) bool { return !p.intersects(nodes) }) && shortfall.Fits == shortfall.Need:
		shortfall.Message = fmt.Sprintf("%s does not hold all the pods that already have a node", p)
	case e.tooSmall(emptyGroup, emptied):
		whenEmpty, amount := e.empty.shortfall(emptyGroup, emptied)
		shortfall.TooSmall, shortfall.Causes = true, emptyCauses(whenEmpty)
		shortfall.Message = fmt.Sprintf("%s is too small: even when empty, it has capacity for %s", p, amount)
		shortfall.Message += describeCauses(shortfall.Causes, 0)
		return []*pb.Shortfall{shortfall}
	default:
		shortfall.Message = fmt.Sprintf("%s now has capacity for %s", p, amount)
	}
	shortfall.Message += describeCauses(shortfall.Causes, shortfall.NodesAwaitingReadiness)
	return []*pb.Shortfall{shortfall}
}

// tooSmall reports whether a domain of the empty cluster is sure not to hold a group.
func (e *explainer) tooSmall(g *group, p *treeNode) bool {
	s := e.empty.search
	if g.copiesIn(p) == 0 || s.copiesBySum(g, p) == 0 {
		return true
	}
	if len(g.pods) < len(s.at) { // a search places the whole gang
		return false
	}
	defer s.tree.rewind(0)
	return !s.try(g, p, shortPatience) && !s.attempt.gaveUp
}

// emptyCauses rewords the causes found in an empty domain, where nothing is merely in use.
func emptyCauses(whenEmpty *pb.Shortfall) (causes []*pb.CauseCount) {
	for _, c := range whenEmpty.Causes {
		if c.Cause.Type == pb.CauseType_CAUSE_TYPE_RESOURCE {
			c.Cause.Message = "too little allocatable " + c.Cause.Subject
		}
		causes = append(causes, c)
	}
	return causes
}

func describeCauses(causes []*pb.CauseCount, awaitingReadiness uint32) string {
	var parts []string
	for _, c := range causes[:min(len(causes), maxCausesInMessage)] {
		parts = append(parts, fmt.Sprintf("%s (%s)", c.Cause.Message, plural(int(c.Nodes), "node")))
	}
	if awaitingReadiness > 0 {
		parts = append(parts, fmt.Sprintf("only readiness holds back %s", plural(int(awaitingReadiness), "node")))
	}
	if len(parts) == 0 {
		return ""
	}
	return ": " + strings.Join(parts, "; ")
}

// shortfall measures what p lacks for a group. It also returns how much fits, in words.
func (gs *gangSearch) shortfall(g *group, p *treeNode) (s *pb.Shortfall, amount string) {
	s = gs.placeWhatFits(g, p)
	amount = fmt.Sprintf("%d of %s", s.Fits, plural(len(g.pods), "pod"))
	if g.role != "" && len(g.pods) < len(gs.gang.pods) {
		amount += " of " + g.role
	}
	for _, inner := range g.inner {
		if fit := inner[0].copiesUnder(p); fit < len(inner) {
			size := len(inner[0].pods)
			s.Role, s.Fits = inner[0].role, min(s.Fits, uint32(len(g.pods)-(len(inner)-fit)*size))
			amount = fmt.Sprintf("%d of %s of %s, each within one %s", fit, plural(len(inner), "set"), plural(size, "pod"), inner[0].level)
			break
		}
	}
	if short, lacking := gs.search.lacksExclusiveDomains(g, p); lacking {
		s.Role, s.Fits = short.sample.role, min(s.Fits, uint32(max(len(g.pods)-(short.groups-short.domains)*len(short.sample.pods), 0)))
		amount = fmt.Sprintf("%d of %s of pods, each with a %s to itself", short.domains, plural(short.groups, "set"), short.sample.level)
	}
	if s.Fits == s.Need {
		amount = "the pods one by one, but not with all their levels and affinities"
	}
	return s, amount
}

// placeWhatFits places as many of a group's pods under p as it can with no second choice,
// inner levels aside, and says what stops the first that it cannot.
func (gs *gangSearch) placeWhatFits(g *group, p *treeNode) *pb.Shortfall {
	q, tree := gs.question, gs.search.tree
	defer tree.rewind(0)
	gs.search.prepare(p)
	s := &pb.Shortfall{Domain: p.reference(), Need: uint32(len(g.pods))}
	order, used := slices.Collect(p.leaves(q.classes)), map[*podRequirements]*roaring.Bitmap{}
	var stuck, last *podRequirements
	from := 0
	for _, i := range g.pods {
		pod := q.pods[i]
		if pod != last {
			last, from = pod, 0
			if used[pod] == nil {
				used[pod] = roaring.New()
			}
		}
		for from < len(order) && !tree.accepts(pod, order[from]) {
			from++
		}
		if from < len(order) {
			tree.assign(pod, order[from].node)
			used[pod].Add(order[from].node.ID)
			s.Fits++
		} else if stuck == nil {
			stuck, s.Role = pod, gs.gang.pending[i].role
		}
	}
	if stuck == nil {
		stuck, s.Role = last, g.role
		tree.rewind(0)
	}

	// Nodes that took such a pod are not what is wrong, unless there are no others.
	nodes := roaring.AndNot(p.nodeIDs(), used[stuck])
	if nodes.IsEmpty() && s.Fits < s.Need {
		nodes = p.nodeIDs()
	}
	counts := causeCounts{}
	for id := range roaring.Values(nodes) {
		causes := q.causesOn(stuck, q.snapshot.pods.Node(id))
		counts.add(causes)
		if len(causes) > 0 && !slices.ContainsFunc(causes, func(c framework.Cause) bool { return c.Reason.Type != pb.CauseType_CAUSE_TYPE_READINESS }) {
			s.NodesAwaitingReadiness++
		}
	}
	q.snapshot.work += int(nodes.GetCardinality())
	s.Causes = counts.proto(q.snapshot.State())
	return s
}
