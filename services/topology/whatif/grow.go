package whatif

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

const (
	// maxGrowthWork limits one plan. Each trial costs its cluster's nodes, and trialWork besides.
	maxGrowthWork = 1_000_000
	trialWork     = 500
	// maxMixedNodes is the most nodes in a trial that adds some of every kind.
	maxMixedNodes = 5000
)

// Grow returns the fewest nodes to add so that a gang fits, and among those the fewest GPUs. Each is
// like an existing node, and joins its domains. The caller adds the plan's Basis.
//
// It returns an error if the gang is malformed or too large, or the context ends.
func Grow(ctx context.Context, state *model.State, options placement.SnapshotOptions, gang *workload.Gang) (*pb.Plan, error) {
	// New nodes disturb no workload, so an elastic gang gets them for all its pods.
	gang = gang.Excerpt(func(_ *workload.Role, m *workload.Member) bool {
		m.Optional = false
		return true
	})
	g := &grower{ctx: ctx, cluster: Cluster{state, options.Tree}, options: options, gang: gang, pods: gang.Size(), proven: true}
	snapshot := placement.NewSnapshot(state, options)
	unchanged, err := snapshot.Place(ctx, gang, placement.PlaceOptions{Unexplained: true})
	if err != nil {
		return nil, err
	}
	if unchanged.Fits() {
		return g.report(&trial{answer: unchanged}), nil
	}
	scopes, err := newScopes(ctx, snapshot, gang)
	if err != nil {
		return nil, err
	}
	g.last = &trial{answer: unchanged}
	if g.addOneKind(scopes); g.best == nil {
		g.addEveryKind(scopes)
	}
	if g.best != nil {
		g.prove(scopes)
	} else if explained, err := cmp.Or(g.last.forked, snapshot).Place(ctx, gang, placement.PlaceOptions{}); err == nil {
		g.last.answer = explained
	}
	if err := cmp.Or(ctx.Err(), g.err); err != nil {
		return nil, err
	}
	return g.report(cmp.Or(g.best, g.last)), nil
}

type grower struct {
	ctx     context.Context
	cluster Cluster
	options placement.SnapshotOptions
	gang    *workload.Gang
	pods    int

	work int
	err  error
	// best is the cheapest trial in which the gang fits, and last the latest in which it does not.
	best, last *trial
	proven     bool
}

// size is the cost of some new nodes. Sizes compare in the order of the fields.
type size struct{ nodes, gpus int }

func (a size) compare(b size) int { return cmp.Or(a.nodes-b.nodes, a.gpus-b.gpus) }

func (g *grower) sizeOf(copies ...Copies) (s size) {
	for _, c := range copies {
		s = size{s.nodes + c.Count, s.gpus + c.Count*int(g.cluster.State.NodeUsage(c.Like).Gpus)}
	}
	return s
}

// trial is the answer for a cluster with some more nodes.
type trial struct {
	copies []Copies
	names  [][]string
	forked *placement.Snapshot
	answer *placement.Placement
}

func (g *grower) beatsBest(s size) bool {
	return g.best == nil || s.compare(g.sizeOf(g.best.copies...)) < 0
}

func (g *grower) exhausted() bool {
	exhausted := g.work > maxGrowthWork || g.err != nil
	g.proven = g.proven && !exhausted
	return exhausted
}

// try returns nil unless the gang fits with some more nodes.
func (g *grower) try(copies ...Copies) *trial {
	if g.exhausted() {
		return nil
	}
	t, options := &trial{copies: slices.DeleteFunc(slices.Clone(copies), func(c Copies) bool { return c.Count == 0 })}, g.options
	fork, names := g.cluster.Apply(Changes{WithNodes: t.copies})
	options.Tree = fork.Tree
	t.names, t.forked = names, placement.NewSnapshot(fork.State, options)
	t.answer, g.err = t.forked.Place(g.ctx, g.gang, placement.PlaceOptions{Unexplained: true})
	g.work += trialWork + fork.State.Count(pb.Kind_KIND_NODE) + t.forked.Work()/10
	switch {
	case g.err != nil:
		return nil
	case !t.answer.Fits():
		g.last, g.proven = t, g.proven && t.answer.Report.Verdict != pb.Verdict_VERDICT_GAVE_UP
		return nil
	case g.beatsBest(g.sizeOf(t.copies...)):
		g.best = t
	}
	return t
}

// shrink lowers the count of one of some copies with which the gang fits, to no less than least.
func (g *grower) shrink(copies []Copies, i, least int) {
	for enough := copies[i].Count; least < enough; copies[i].Count = enough {
		if copies[i].Count = (least + enough) / 2; g.try(copies...) != nil {
			enough = copies[i].Count
		} else {
			least = copies[i].Count + 1
		}
	}
}

// addOneKind tries copies of one node, the most promising first.
func (g *grower) addOneKind(scopes []*scope) {
	var options []Copies
	for _, sc := range scopes {
		for _, t := range sc.oneOfEachKind() {
			if count, ok := sc.leastOf(t); ok {
				options = append(options, Copies{t.node, count})
			}
		}
	}
	slices.SortStableFunc(options, func(a, b Copies) int { return g.sizeOf(a).compare(g.sizeOf(b)) })
	for _, least := range options {
		if !g.beatsBest(g.sizeOf(least)) || g.try(least) != nil {
			return
		}
		most := []Copies{{least.Like, g.pods}}
		if g.best != nil {
			most[0].Count = min(g.pods, g.sizeOf(g.best.copies...).nodes)
		}
		if most[0].Count > least.Count && g.try(most...) != nil {
			g.shrink(most, 0, least.Count+1)
		}
	}
}

// addEveryKind is for a gang that needs several kinds of nodes, or nodes in several places. It
// offers plenty of all, and keeps those that the gang takes.
func (g *grower) addEveryKind(scopes []*scope) {
	for _, sc := range scopes {
		if sc.missing > 0 && sc.mostPods == 0 { // no new node there could take a missing pod
			continue
		}
		templates := sc.templates
		if len(templates)*g.pods > maxMixedNodes {
			templates, g.proven = sc.oneOfEachKind(), false
		}
		var copies []Copies
		for _, t := range templates {
			copies = append(copies, Copies{t.node, max(min(g.pods, maxMixedNodes/len(templates)), 1)})
		}
		if len(copies) == 0 || !g.beatsBest(sc.least()) {
			continue
		}
		plenty := g.try(copies...)
		if plenty == nil {
			continue
		}
		used, taken := map[string]bool{}, slices.Clone(copies)
		for _, pin := range plenty.answer.Pins {
			used[pin.Node] = true
		}
		for i, names := range plenty.names {
			taken[i].Count = len(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !used[name] }))
		}
		if g.try(taken...) != nil {
			copies = taken
		}
		for i := range copies {
			g.shrink(copies, i, 0)
		}
	}
}

// prove tries every smaller choice of nodes that counting does not rule out, while the work lasts.
func (g *grower) prove(scopes []*scope) {
	for _, sc := range scopes {
		var chosen []Copies
		// extend adds copies of the templates from one on, for the pods that are still missing.
		var extend func(from, missing int)
		extend = func(from, missing int) {
			if g.work++; missing <= 0 && len(chosen) > 0 && g.try(chosen...) != nil {
				return
			}
			for i := from; i < len(sc.templates) && !g.exhausted(); i++ {
				t := sc.templates[i]
				for count := 1; count <= g.pods && !g.exhausted(); count++ {
					chosen = append(chosen, Copies{t.node, count})
					sum, left := g.sizeOf(chosen...), missing-count*t.pods
					if g.work++; g.beatsBest(sum.plus(sc.leastFor(left))) {
						extend(i+1, left)
					}
					if chosen = chosen[:len(chosen)-1]; !g.beatsBest(sum) {
						break
					}
				}
			}
		}
		if g.beatsBest(sc.least()) {
			extend(0, sc.missing)
		}
	}
}

func (a size) plus(b size) size { return size{a.nodes + b.nodes, a.gpus + b.gpus} }

func (g *grower) report(t *trial) *pb.Plan {
	answer := t.answer.Report
	plan := &pb.Plan{
		Feasible: new(t.answer.Fits()), Proven: g.proven, Cost: &pb.PlanCost{}, Pods: t.answer.Pods(),
		NotEvaluated: answer.NotEvaluated, Warnings: answer.Warnings,
	}
	if !t.answer.Fits() {
		plan.Summary = "adding nodes of the existing kinds would not help: " + answer.Summary
		if !g.proven {
			plan.Summary = "the search for nodes to add gave up, though there may be a way: " + answer.Summary
		}
		plan.Blockers = []*pb.Blocker{{Type: pb.BlockerType_BLOCKER_TYPE_CAPACITY, Message: plan.Summary}}
		return plan
	}
	plan.Steps, plan.Summary = []*pb.PlanStep{{Action: pb.PlanAction_PLAN_ACTION_START}}, "it fits as it is: "+answer.Summary
	for i, c := range t.copies {
		added := &pb.NewNodes{Like: c.Like.Name, Names: t.names[i], InstanceType: c.Like.Fact.Labels[corev1.LabelInstanceTypeStable], Gpus: g.cluster.State.NodeUsage(c.Like).Gpus}
		if leaves := g.cluster.Tree().Leaves(c.Like.ID); len(leaves) > 0 {
			added.Domain = leaves[0].Reference()
			if warning := outgrown(g.cluster.Tree(), t.forked.Tree().Get(leaves[0].Name)); warning != "" && !slices.Contains(plan.Warnings, warning) {
				plan.Warnings = append(plan.Warnings, warning)
			}
		}
		plan.NewNodes = append(plan.NewNodes, added)
	}
	if nodes := g.sizeOf(t.copies...).nodes; nodes == 1 {
		plan.Summary = "add 1 node, for " + answer.Summary
	} else if nodes > 1 {
		plan.Summary = fmt.Sprintf("add %d nodes, for %s", nodes, answer.Summary)
	}
	plan.Id = disruption.ID(g.cluster.State, plan)
	return plan
}

// outgrown warns of a domain that would be larger than any of its level is, since it may have no space.
func outgrown(tree *domains.Tree, grown *domains.Domain) string {
	var largest uint64
	for d := range tree.All() {
		if d.Level == grown.Level && d.Tier == grown.Tier {
			largest = max(largest, d.Nodes.GetCardinality())
		}
	}
	if grown.Nodes.GetCardinality() <= largest {
		return ""
	}
	return fmt.Sprintf("%s would have %d nodes, while the largest domain of that level has %d today", grown.PathName(), grown.Nodes.GetCardinality(), largest)
}
