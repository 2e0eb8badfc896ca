package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/bits-and-blooms/bitset"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

const gaveUpSummary = "the search gave up, though there may be a way"

// Placement is the answer for one gang in one cluster.
type Placement struct {
	// Report has the verdict, and no basis. Pods should not be released on an answer that
	// lists something as not evaluated.
	Report *pb.ClusterPlacement
	// Pins has a node for each member that is not a survivor, by role and rank. It is empty
	// unless the gang fits.
	Pins []Pin

	// tier and spare are those of the narrowest domain that holds the gang.
	tier, spare int
	// refusal is set unless the gang fits.
	refusal *refusal
	byCount bool
}

// Pin is a member with the node chosen for it.
type Pin struct {
	Role   string
	Member *workload.Member
	Node   string
}

// Fits reports whether every member has a node.
func (p *Placement) Fits() bool { return p.Report.Verdict == pb.Verdict_VERDICT_FITS }

// RefusedByCount reports whether the gang was refused, with no explanation, because too few nodes have the resources for
// it. That rests only on its levels, its pods' specs and the nodes. With fewer resources or nodes it is refused too.
func (p *Placement) RefusedByCount() bool { return p.byCount }

// Better reports whether p, which fits, is to be chosen over q from another cluster: it
// meets the gang's preferences, lies in a lower tier, or leaves less to spare.
func (p *Placement) Better(q *Placement) bool {
	return cmp.Or(trueFirst(!p.Report.PreferenceMissed, !q.Report.PreferenceMissed), cmp.Compare(p.tier, q.tier), p.spare-q.spare) < 0
}

// PlaceOptions adjusts one question. The zero value asks for the full answer.
type PlaceOptions struct {
	// Within, if set, is the only nodes that the gang may get.
	Within *roaring.Bitmap
	// WhyNotOthers, if set, is what an explanation says of the nodes that Within leaves out.
	WhyNotOthers string
	// Unexplained leaves out why a gang is refused, which makes a refusal much cheaper.
	Unexplained bool
	// AnyNodes takes the first nodes that meet the required levels, without seeking the best.
	AnyNodes bool
}

// Place chooses a node for every member of a gang that has none, or for none of them. It
// seeks the fewest domains at each level, the widest level first. The levels that roles and
// slices prefer are first tried as if required. Optional members that do not fit are left out.
//
// It returns an error if the gang is malformed or too large, or the context ends.
func (s *Snapshot) Place(ctx context.Context, gang *workload.Gang, options PlaceOptions) (*Placement, error) {
	if hasOptional(gang) {
		return s.placeElastic(ctx, gang, options)
	}
	return s.placeAll(ctx, gang, options)
}

// placeAll takes every member as required.
func (s *Snapshot) placeAll(ctx context.Context, gang *workload.Gang, options PlaceOptions) (*Placement, error) {
	g, err := s.rank(gang)
	if err != nil {
		return nil, err
	}
	var answer *Placement
	if options.Unexplained && !options.AnyNodes {
		answer, err = s.refuseByCount(ctx, g, options)
	}
	if answer == nil && err == nil {
		answer, err = s.place(ctx, g, options)
	}
	if err == nil && answer.refusal != nil && g.unknown == "" && !options.Unexplained {
		err = s.explain(ctx, g, options, answer.Report)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	return answer, nil
}

// newAnswer returns a refusal with no reason yet, unless the gang needs no search.
func (gs *gangSearch) newAnswer() (answer *Placement, settled bool) {
	cycle := gs.question.cycle
	report := &pb.ClusterPlacement{
		Verdict: pb.Verdict_VERDICT_CANNOT_FIT, Summary: "no domain has capacity for it",
		NotEvaluated: cycle.NotEvaluated, Warnings: slices.Concat(cycle.Warnings, gs.gang.warnings),
	}
	answer = &Placement{Report: report}
	switch {
	case gs.gang.unknown != "":
		report.Verdict, report.Summary = pb.Verdict_VERDICT_UNKNOWN_LEVEL, gs.gang.unknown
		answer.refusal = &refusal{events: []framework.Event{domainsChanged}}
	case len(gs.gang.pods) == 0:
		report.Verdict, report.Summary = pb.Verdict_VERDICT_FITS, "no pod needs a node"
	default:
		return answer, false
	}
	return answer, true
}

// refuseByCount returns nil unless counting shows that some of the gang's pods have too
// little capacity. It applies only the filters that read nothing but the node.
func (s *Snapshot) refuseByCount(ctx context.Context, g *rankedGang, options PlaceOptions) (*Placement, error) {
	gs, err := s.newGangSearch(ctx, g, searchOptions{filters: filtersThatAre[framework.NodeLocal](), within: options.Within})
	if err != nil {
		return nil, err
	}
	defer gs.close()
	answer, settled := gs.newAnswer()
	if settled {
		return answer, nil
	}
	root, _ := gs.groups(preferences{})
	if lacking, found := gs.search.shortage(root); found {
		lacking.survivors = len(g.survivors) > 0
		answer.byCount = true
		answer.refusal = &refusal{demands: []demand{lacking}, events: s.deviceBackingEvents(lacking.requests)}
		return answer, nil
	}
	return nil, nil
}

// shortage looks in a group, and then in its inner ones, for a class of which no domain of
// the group's level holds enough.
func (s *search) shortage(g *group) (demand, bool) {
	candidates := s.tree.root.domainsOf(g.level, nil)
	for _, c := range g.counts {
		if !slices.ContainsFunc(candidates, func(p *treeNode) bool { return c.class.capacity[p.index] >= c.pods }) {
			return demand{level: g.level, requests: c.class.requests, pods: c.pods}, true
		}
	}
	for _, inner := range g.inner {
		if d, found := s.shortage(inner[0]); found {
			return d, true
		}
	}
	return demand{}, false
}

func (s *Snapshot) place(ctx context.Context, g *rankedGang, options PlaceOptions) (*Placement, error) {
	gs, err := s.newGangSearch(ctx, g, searchOptions{filters: filters.All, within: options.Within})
	if err != nil {
		return nil, err
	}
	defer gs.close()
	answer, settled := gs.newAnswer()
	if settled {
		return answer, nil
	}
	// The search may come upon more that it cannot evaluate.
	defer func() { answer.Report.NotEvaluated = gs.question.cycle.NotEvaluated }()

	tries := g.preferencesToTry()
	if options.AnyNodes {
		tries = []preferences{{}}
	}
	var root *group
	var certain bool
	for _, with := range tries {
		root, _ = gs.groups(with)
		narrowing := newNarrowing(gs.search, root)
		var placed bool
		if placed, certain = narrowing.place(!options.AnyNodes); !placed {
			continue
		}
		gs.search.arrange(root)
		gs.accept(answer, root, narrowing)
		answer.Report.PreferenceMissed = answer.Report.PreferenceMissed || g.innerPreference && !with.inner
		if answer.Report.PreferenceMissed {
			answer.Report.Summary += ", wider than preferred"
		}
		return answer, nil
	}
	if !certain || gs.question.cycle.GaveUp && !options.AnyNodes {
		answer.Report.Verdict, answer.Report.Summary = pb.Verdict_VERDICT_GAVE_UP, gaveUpSummary
	}
	answer.refusal = gs.refusal(root)
	return answer, nil
}

// accept fills in the answer for a gang whose pods all have a place.
func (gs *gangSearch) accept(answer *Placement, root *group, n *narrowing) {
	g, s, at := gs.gang, gs.question.snapshot, gs.search.at
	answer.Pins = make([]Pin, len(g.pending))
	ids := bitset.New(uint(len(gs.search.tree.first)))
	for i, m := range g.pending {
		answer.Pins[i] = Pin{m.role, m.Member, at[i].node.Name}
		ids.Set(uint(at[i].node.ID))
	}
	nodes := roaring.Or(roaring.FromBitSet(ids), g.survivorNodes)
	holdsAll := func(domain *roaring.Bitmap) bool { return domain.AndCardinality(nodes) == nodes.GetCardinality() }

	narrowest := gs.search.tree.root
	for place := gs.search.tree.first[at[0].node.ID]; place != nil; place = place.next {
		p := place
		for !holdsAll(p.nodeIDs()) {
			p = p.parent
		}
		if p.tier() < narrowest.tier() {
			narrowest = p
		}
	}
	answer.tier = narrowest.tier()
	for i := range root.counts {
		answer.spare += int(n.supplyOf(narrowest)[i])
	}

	report, preposition := answer.Report, "in"
	if narrowest.node != nil {
		preposition = "on"
	}
	report.Verdict, report.Domain = pb.Verdict_VERDICT_FITS, narrowest.reference()
	report.Summary = fmt.Sprintf("%s %s %s", plural(len(g.pods), "pod"), preposition, narrowest)
	// The value of a label that the gang names may be narrower than any domain of the tree.
	for _, l := range g.levels {
		value, ok := l.labelValue(at[0].node.Node)
		if domain := s.State().WithLabel(l.Name, value); ok && l.kind == byLabel && holdsAll(domain) && domain.GetCardinality() < s.NodesOf(report.Domain).GetCardinality() {
			report.Domain = labelReference(l.Name, value)
			report.Summary = fmt.Sprintf("%s in %s %s", plural(len(g.pods), "pod"), l.Name, value)
		}
	}
	if preferred := g.resolved[g.Preferred]; preferred.known() {
		report.PreferenceMissed = !slices.ContainsFunc(s.domainsAround(preferred, at[0].node.Node), holdsAll)
	}
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
