package disruption

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
)

// maxListed is the length at which a report's lists of blockers and remarks are cut.
const maxListed = 20

// outcome is what a plan's search found.
type outcome struct {
	feasible, proven bool
	// summary is set if it is feasible.
	summary string
	steps   []step
	// placement is the last answer about the plan's own gang, if it has one.
	placement *placement.Placement
	blockers  []*pb.Blocker

	freedNodes   *roaring.Bitmap
	freedDomains []*pb.DomainReference
	warnings     []string
}

func (p *planner) finish(o outcome) (*Plan, error) {
	if err := cmp.Or(p.ctx.Err(), p.err); err != nil {
		return nil, err
	}
	r := &pb.Plan{Feasible: &o.feasible, Proven: o.proven, Summary: o.summary, FreedDomains: o.freedDomains, Warnings: o.warnings}
	plan := &Plan{Report: r}
	if !p.state.Complete(pb.Kind_KIND_POD_DISRUPTION_BUDGET) {
		r.NotEvaluated = append(r.NotEvaluated, p.unknownBudgets())
	}
	if o.placement != nil {
		addRemarks(r, "", o.placement.Report)
		if o.feasible {
			plan.Placement, r.Pods = o.placement, o.placement.Pods()
		}
	}
	p.addSteps(plan, o.steps)
	r.Cost = totalCost(plan.Victims)
	if o.freedNodes != nil {
		for _, node := range p.state.SortedNodes(o.freedNodes) {
			r.FreedNodes = append(r.FreedNodes, node.Name)
		}
	}
	for _, b := range o.blockers {
		if len(r.Blockers) < maxListed && !slices.ContainsFunc(r.Blockers, func(old *pb.Blocker) bool { return old.Message == b.Message }) {
			r.Blockers = append(r.Blockers, b)
		}
	}
	switch {
	case o.feasible:
		p.warnOfTerminating(r)
		r.Id = ID(p.state, r)
	case len(r.Blockers) > 0:
		r.Summary = r.Blockers[0].Message
	case o.proven:
		r.Summary = "no choice of workloads makes enough capacity"
	default:
		r.Summary = "the search gave up, though there may be a way"
	}
	return plan, nil
}

func (p *planner) unknownBudgets() string {
	if f := p.state.Freshness(pb.Kind_KIND_POD_DISRUPTION_BUDGET); f != nil {
		return "PodDisruptionBudgets, which the watcher cannot list at present: " + cmp.Or(f.Error, "it has not finished")
	}
	return "PodDisruptionBudgets and the annotations that forbid disruption, which the watcher is too old to report"
}

// addSteps lists the steps, and the victims in the order of their evictions.
func (p *planner) addSteps(plan *Plan, steps []step) {
	r, indexes := plan.Report, map[*Victim]*uint32{}
	for _, s := range steps {
		if v := s.victim; s.action == evict {
			indexes[v], plan.Victims = new(uint32(len(plan.Victims))), append(plan.Victims, v)
			w := v.Workload
			r.Victims = append(r.Victims, &pb.Victim{
				Namespace: w.Namespace, Kind: w.Kind, Name: w.Name, Pods: uint32(len(v.Pods)), AllPods: uint32(len(w.Pods)),
				Cost: totalCost([]*Victim{v}), RunsAgain: v.To != nil, Summary: v.report.GetSummary(),
			})
			for i, pod := range v.Pods {
				e := &pb.Eviction{Namespace: w.Namespace, Name: pod.Fact.Key.Name, Uid: pod.Fact.Uid, Node: pod.Node.Name, Victim: indexes[v]}
				if v.To != nil {
					e.ToNode = v.To[i]
				}
				r.Evictions = append(r.Evictions, e)
			}
			if v.To != nil {
				addRemarks(r, "for "+w.String()+", ", v.report)
				if missing := w.Missing(); missing > 0 {
					addLines(&r.NotEvaluated, "for "+w.String()+", ", plural(missing, "more pod")+" with no node yet, which it needs to run again")
				}
			}
		}
		r.Steps = append(r.Steps, &pb.PlanStep{Action: s.action, Victim: indexes[s.victim]})
	}
}

func addRemarks(r *pb.Plan, prefix string, from *pb.ClusterPlacement) {
	addLines(&r.NotEvaluated, prefix, from.NotEvaluated...)
	addLines(&r.Warnings, prefix, from.Warnings...)
}

// addLines skips repeats, and stops at [maxListed].
func addLines(to *[]string, prefix string, lines ...string) {
	for _, line := range lines {
		if len(*to) < maxListed && !slices.Contains(*to, prefix+line) {
			*to = append(*to, prefix+line)
		}
	}
}

// warnOfTerminating says if the plan counts on terminating pods to leave its destinations.
func (p *planner) warnOfTerminating(r *pb.Plan) {
	destinations := map[string]bool{}
	for _, pod := range r.Pods {
		destinations[pod.Node] = true
	}
	for _, e := range r.Evictions {
		destinations[e.ToNode] = true
	}
	terminating := slices.DeleteFunc(slices.Clone(p.cluster.Terminating), func(pod running.Pod) bool { return !destinations[pod.Node.Name] })
	if n := len(terminating); n > 0 {
		first := terminating[0].Fact.Key
		r.Warnings = append(r.Warnings, fmt.Sprintf("it counts %s as gone, such as %s/%s", plural(n, "terminating pod"), first.Namespace, first.Name))
	}
}

// ID returns the digest of what a feasible plan does, with the UIDs of the pods and nodes that it touches. It is
// empty for a plan that changes nothing. Costs and the revision are left out, so the ID lasts as long as the plan does.
func ID(state *model.State, plan *pb.Plan) string {
	if len(plan.Evictions)+len(plan.NewNodes)+len(plan.FreedNodes) == 0 {
		return ""
	}
	digest := sha256.New()
	write := func(words ...string) { _, _ = fmt.Fprintf(digest, "%q\n", words) } // a hash never fails
	node := func(name string) string {
		if n := state.Node(name); n != nil {
			return name + " " + n.Fact.Uid
		}
		return name
	}
	write(state.Cluster)
	for _, s := range plan.Steps {
		write(s.Action.String(), fmt.Sprint(s.Victim != nil, s.GetVictim()))
	}
	for _, e := range plan.Evictions {
		write("evict", e.Namespace, e.Name, e.Uid, node(e.Node), node(e.ToNode))
	}
	for _, pod := range plan.Pods {
		write("place", pod.Namespace, pod.Name, node(pod.Node))
	}
	for _, name := range plan.FreedNodes {
		write("free", node(name))
	}
	for _, added := range plan.NewNodes {
		write(append([]string{"add", node(added.Like)}, added.Names...)...)
	}
	return fmt.Sprintf("%x", digest.Sum(nil)[:8])
}

// describe gives "6 pods of 2 workloads".
func describe(victims []*Victim) string {
	workloads, pods := map[*running.Workload]bool{}, 0
	for _, v := range victims {
		workloads[v.Workload], pods = true, pods+len(v.Pods)
	}
	return plural(pods, "pod") + " of " + plural(len(workloads), "workload")
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
