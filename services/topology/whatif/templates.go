package whatif

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// scope is a set of nodes that could hold the whole gang once it has grown.
type scope struct {
	// missing is how many of the pods of the gang's [placement.Demand] have no resources there.
	missing int
	// templates has a node of each kind in each narrowest domain. Those of the domains with the most capacity come first.
	templates []template
	// mostPods and fewestGPUs are the extremes among the templates that can take a missing pod.
	mostPods, fewestGPUs int
}

// template is a node to copy.
type template struct {
	node *model.Node
	// kind is equal for nodes that the gang cannot tell apart, but for their domains.
	kind string
	leaf *domains.Domain
	// pods is at most how many of the missing pods a copy takes.
	pods int
	gpus int
}

func newScopes(ctx context.Context, snapshot *placement.Snapshot, gang *workload.Gang) (scopes []*scope, err error) {
	demand, err := snapshot.Demand(ctx, gang)
	if err != nil {
		return nil, err
	}
	whenNew, err := snapshot.LastingDemand(ctx, gang)
	if err != nil {
		return nil, err
	}
	state, keys, available := snapshot.State(), labelsReadBy(gang), snapshot.Available(demand.Resources)
	for _, nodes := range snapshot.Scopes(gang) {
		sc, capacity, seen := &scope{missing: demand.Pods}, map[*domains.Domain]int{}, map[template]bool{}
		for _, id := range domains.SortNodes(state, nodes) {
			t := template{kind: kindOf(state, state.NodeByID(id), keys), pods: int(whenNew.MaxPods[id])}
			if leaves := snapshot.Tree().Leaves(id); len(leaves) > 0 {
				t.leaf = leaves[0]
			}
			pods := int64(demand.MaxPods[id])
			for r, free := range available(id) {
				pods = min(pods, max(free, 0)/demand.Amounts[r])
			}
			sc.missing, capacity[t.leaf] = sc.missing-int(pods), capacity[t.leaf]+int(pods)
			if !seen[t] {
				seen[t], t.node = true, state.NodeByID(id)
				t.gpus = int(state.NodeUsage(t.node).Gpus)
				sc.add(t)
			}
		}
		slices.SortStableFunc(sc.templates, func(a, b template) int { return capacity[b.leaf] - capacity[a.leaf] })
		scopes = append(scopes, sc)
	}
	if len(scopes) > 0 && placement.ConfinedToNode(gang) { // a new node is then a scope of its own
		all := &scope{missing: demand.Pods}
		for _, sc := range scopes {
			if !slices.ContainsFunc(all.templates, func(t template) bool { return t.kind == sc.templates[0].kind }) {
				all.add(sc.templates[0])
			}
		}
		scopes = []*scope{all}
	}
	return scopes, nil
}

func (sc *scope) add(t template) {
	sc.templates = append(sc.templates, t)
	if t.pods > 0 {
		if sc.mostPods == 0 || t.gpus < sc.fewestGPUs {
			sc.fewestGPUs = t.gpus
		}
		sc.mostPods = max(sc.mostPods, t.pods)
	}
}

func (sc *scope) oneOfEachKind() []template {
	seen := sets.New[string]()
	return slices.DeleteFunc(slices.Clone(sc.templates), func(t template) bool {
		defer seen.Insert(t.kind)
		return seen.Has(t.kind)
	})
}

// leastOf returns how many copies of a template it takes at least, or false if no number would do.
func (sc *scope) leastOf(t template) (int, bool) {
	if sc.missing <= 0 {
		return 1, true
	}
	return (sc.missing + t.pods - 1) / max(t.pods, 1), t.pods > 0
}

// leastFor returns what it takes at least to hold some of the missing pods.
func (sc *scope) leastFor(pods int) size {
	switch {
	case pods <= 0:
		return size{}
	case sc.mostPods == 0:
		return size{nodes: MaxNewNodes + 1}
	}
	nodes := (pods + sc.mostPods - 1) / sc.mostPods
	return size{nodes, nodes * sc.fewestGPUs}
}

// least returns what any plan for the scope takes at least.
func (sc *scope) least() size {
	if sc.missing <= 0 {
		return size{nodes: 1}
	}
	return sc.leastFor(sc.missing)
}

// labelsReadBy returns the keys of the node labels that a gang's rules name.
func labelsReadBy(gang *workload.Gang) sets.Set[string] {
	keys := sets.New(corev1.LabelInstanceTypeStable, corev1.LabelTopologyZone)
	var last *pb.PodSpec
	for _, role := range gang.Roles {
		for _, m := range role.Members {
			for _, subgroup := range m.Subgroups {
				keys.Insert(subgroup.Required.Name)
			}
			if m.Spec == last {
				continue
			}
			last = m.Spec
			keys.Insert(slices.Collect(maps.Keys(m.Spec.GetNodeSelector()))...)
			for _, term := range m.Spec.GetNodeAffinity().GetTerms() {
				for _, r := range term.MatchExpressions {
					keys.Insert(r.Key)
				}
			}
			for _, term := range slices.Concat(m.Spec.GetPodAffinity(), m.Spec.GetPodAntiAffinity()) {
				keys.Insert(term.TopologyKey)
			}
			for _, spread := range m.Spec.GetSpread() {
				keys.Insert(spread.TopologyKey)
			}
		}
		keys.Insert(role.Required.Name)
		for _, slice := range role.Slices {
			keys.Insert(slice.Required.Name)
		}
	}
	return keys.Insert(gang.Required.Name).Delete(corev1.LabelHostname)
}

func kindOf(state *model.State, node *model.Node, keys sets.Set[string]) string {
	var kind strings.Builder
	fmt.Fprint(&kind, node.Fact.GetNode().GetAllocatable(), state.NodeUsage(node).Gpus)
	for _, key := range sets.List(keys) {
		if value, ok := node.Fact.Labels[key]; ok {
			fmt.Fprintf(&kind, " %s=%s", key, value)
		}
	}
	for _, t := range lastingTaints(node) {
		fmt.Fprintf(&kind, " %s=%s:%s", t.Key, t.Value, t.Effect)
	}
	for f := range state.Lookup(model.SlicesByNode, node.Name) {
		fmt.Fprintf(&kind, " %s:%d", f.GetResourceSlice().Driver, len(f.GetResourceSlice().Devices))
	}
	return kind.String()
}
