package disruption

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
)

// maxExplained is how many of a drain's victims get a full account of why they would not run again.
const maxExplained = 3

// Drain says which workloads lose pods with some nodes, and where each would go. It disturbs no
// other workload, and leaves DaemonSets' pods and static pods where they are. It is feasible if all may
// be evicted and run again. Otherwise it still lists those that may be evicted.
func Drain(ctx context.Context, snapshot *placement.Snapshot, nodes *roaring.Bitmap, options Options) (*Plan, error) {
	p := newPlanner(ctx, snapshot, options)
	defer p.close()
	within := roaring.AndNot(p.state.AllNodes(), nodes)
	o := outcome{proven: true, freedNodes: nodes}

	var evicted []*candidate
	// whole has the other choice for each elastic workload that loses only spare pods.
	whole := map[*running.Workload]*candidate{}
	for _, w := range p.cluster.Workloads {
		if !slices.ContainsFunc(w.Pods, func(pod running.Pod) bool { return nodes.Contains(pod.Node.ID) }) {
			continue
		}
		candidates := p.candidatesOf(w)
		needed := leaving(candidates, nodes)
		if last := candidates[len(candidates)-1]; !w.Independent && needed[0] != last && last.refusal == nil {
			whole[w] = last
		}
		for _, c := range needed {
			if c.refusal != nil {
				o.blockers = append(o.blockers, c.refusal)
			} else {
				evicted = append(evicted, c)
			}
		}
	}

	r := p.relocate(victimsOf(evicted), nil, nil, within)
	if len(r.stuck) > 0 && len(whole) > 0 {
		// Pods that cannot join the rest of their workload may fit along with it.
		o.proven = false
		wider := slices.Clone(evicted)
		for _, v := range r.stuck {
			if all := whole[v.Workload]; all != nil {
				wider = append(slices.DeleteFunc(wider, func(c *candidate) bool { return c.workload == v.Workload }), all)
			}
		}
		if other := p.relocate(victimsOf(wider), nil, nil, within); len(other.stuck) == 0 {
			evicted, r = wider, other
		}
	}
	o.blockers = append(o.blockers, overdrawn(evicted)...)
	if len(r.stuck) == 0 {
		var ordered bool
		if o.steps, ordered = p.order(r, nil); ordered {
			o.feasible = len(o.blockers) == 0
			o.summary = fmt.Sprintf("move %s, to free %s", describe(r.victims), plural(int(nodes.GetCardinality()), "node"))
			if count := nodes.GetCardinality(); len(r.victims) == 0 && count == 1 {
				o.summary = "no workload is on the node"
			} else if len(r.victims) == 0 {
				o.summary = fmt.Sprintf("no workload is on the %d nodes", count)
			}
			return p.finish(o)
		}
	}

	hopeless := p.explainStuck(r, within)
	o.proven = len(o.blockers) > 0 || o.proven && (r.certain || hopeless)
	o.blockers = append(o.blockers, stuckBlockers(r.stuck)...)
	for _, v := range r.victims {
		o.steps = append(o.steps, step{evict, v})
	}
	for _, v := range r.victims {
		if v.To != nil {
			o.steps = append(o.steps, step{start, v})
		}
	}
	return p.finish(o)
}

// leaving returns the fewest of one workload's candidates that take its pods off some nodes.
func leaving(candidates []*candidate, nodes *roaring.Bitmap) []*candidate {
	w, last := candidates[0].workload, len(candidates)-1
	there := func(pod running.Pod) bool { return nodes.Contains(pod.Node.ID) }
	single := candidates
	if !w.Independent {
		single = candidates[:last]
	}
	single = slices.DeleteFunc(slices.Clone(single), func(c *candidate) bool { return !there(c.pods[0]) })
	essential := slices.ContainsFunc(w.Pods, func(pod running.Pod) bool { return there(pod) && pod.Essential })
	if len(single) == 0 || len(single) > w.Spare || essential {
		return candidates[last:]
	}
	return single
}

// explainStuck puts into the reports of a few stuck victims what they lack. It reports whether
// no choice of nodes could help: one of them does not fit by itself, or too few GPUs are left.
func (p *planner) explainStuck(r relocation, within *roaring.Bitmap) (hopeless bool) {
	defer p.snapshot.Checkpoint()()
	free, needed := maps.Clone(p.freeGPUs()), int64(0)
	for _, v := range r.victims {
		p.remove(v.Pods)
		free.add(v.Pods)
		for _, pod := range v.Pods {
			needed += requestedGPUs(pod)
		}
	}
	maps.DeleteFunc(free, func(id uint32, _ int64) bool { return !within.Contains(id) })
	for _, v := range r.stuck[:min(len(r.stuck), maxExplained)] {
		if v.gang == nil {
			continue
		}
		alone, _ := p.place(v.gang, placement.PlaceOptions{Within: free.nodesFor(v, within), Unexplained: true, AnyNodes: true})
		if alone.Fits() {
			v.report = &pb.ClusterPlacement{Summary: "the other workloads take the capacity that it could use"}
			continue
		}
		alone, _ = p.place(v.gang, placement.PlaceOptions{Within: within, WhyNotOthers: "being drained"})
		v.report, hopeless = alone.Report, hopeless || !gaveUp(alone)
	}
	return hopeless || needed > free.total()
}
