package placement

import (
	"context"
	"iter"
	"maps"
	"slices"
	"unique"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Demand is a condition that every placement of a gang meets, whichever other pods are
// removed: some of its pods each take at least these requests. Searches for capacity use it as a bound.
type Demand struct {
	Pods int
	// Resources begins with "pods". Amounts has each one's request, which is positive.
	Resources []string
	Amounts   []int64
	// MaxPods has, by node id, at most how many of the pods the node could take if it were empty.
	MaxPods []int32
}

// Demand returns that of the pods that take most of the gang's GPUs, or else of its CPU. It counts optional members too; see [Smallest].
func (s *Snapshot) Demand(ctx context.Context, gang *workload.Gang) (*Demand, error) {
	g, err := s.rank(gang)
	if err != nil {
		return nil, err
	}
	apply := filters.All
	if slices.ContainsFunc(g.pods, func(p *workload.Pod) bool { return len(p.Spec.GetPodAffinity())+len(p.Spec.GetSpread()) > 0 }) {
		// These rules can need other pods, which an empty cluster lacks.
		apply = slices.DeleteFunc(slices.Clone(apply), func(f framework.Filter) bool {
			_, local := f.(framework.NodeLocal)
			_, permanent := f.(framework.Permanent)
			return !local && !permanent
		})
	}
	within := s.nodesWithin(s.restrictions(Priority(gang), gang.TimeLimit))
	return s.demand(ctx, g, searchOptions{filters: apply, within: within})
}

// LastingDemand is [Snapshot.Demand] with no regard for what nodes get over, such as cordons and taints.
func (s *Snapshot) LastingDemand(ctx context.Context, gang *workload.Gang) (*Demand, error) {
	g, err := s.rank(gang)
	if err != nil {
		return nil, err
	}
	return s.demand(ctx, g, searchOptions{filters: filtersThatAre[framework.Permanent]()})
}

func (s *Snapshot) demand(ctx context.Context, g *rankedGang, options searchOptions) (*Demand, error) {
	gs, err := s.emptied().newGangSearch(ctx, g, options)
	if err != nil {
		return nil, err
	}
	defer gs.close()
	s.work += len(gs.search.tree.first)

	d := &Demand{MaxPods: make([]int32, len(gs.search.tree.first))}
	var least []request
	for i, class := range heaviest(gs.question.classes) {
		d.Pods += class.count
		for id, most := range class.maxPods {
			d.MaxPods[id] += min(most, int32(class.count))
		}
		if i == 0 {
			least = slices.Clone(class.requests)
		}
		for j, r := range least {
			least[j].amount = min(r.amount, class.amounts()[r.name])
		}
	}
	for _, r := range least {
		if r.amount > 0 {
			d.Resources, d.Amounts = append(d.Resources, r.name), append(d.Amounts, r.amount)
		}
	}
	return d, nil
}

func (c *podClass) amounts() map[string]int64 {
	amounts := make(map[string]int64, len(c.requests))
	for _, r := range c.requests {
		amounts[r.name] = r.amount
	}
	return amounts
}

// heaviest returns the classes of some size or more, for the size that covers the most.
func heaviest(classes []*podClass) (best []*podClass) {
	gpus, cpu := map[*podClass]float64{}, map[*podClass]float64{}
	for _, c := range classes {
		gpus[c], cpu[c] = float64(model.GPUs(c.amounts())), float64(c.amounts()["cpu"])
	}
	size := cpu
	if slices.ContainsFunc(classes, func(c *podClass) bool { return gpus[c] > 0 }) {
		size = gpus
	}
	most := -1.0
	for _, least := range slices.Compact(slices.Sorted(maps.Values(size))) {
		large, total := slices.DeleteFunc(slices.Clone(classes), func(c *podClass) bool { return size[c] < least }), 0.0
		for _, c := range large {
			total += least * float64(c.count)
		}
		if total > most {
			best, most = large, total
		}
	}
	return best
}

// Smallest returns the least of a gang that would do, with no member optional. For a gang that
// has none it returns the gang itself.
func Smallest(gang *workload.Gang) *workload.Gang {
	if !hasOptional(gang) {
		return gang
	}
	e := &elasticSearch{gang: gang}
	e.addBatches()
	e.takeEnough()
	return e.chosen().Excerpt(func(_ *workload.Role, m *workload.Member) bool {
		m.Optional = false
		return true
	})
}

// Priority returns the highest among a gang's pods.
func Priority(gang *workload.Gang) (highest int32) {
	first := true
	for _, role := range gang.Roles {
		for i := range role.Members {
			if priority := role.Members[i].Spec.GetPriority(); first || priority > highest {
				highest, first = priority, false
			}
		}
	}
	return highest
}

// Available returns a function that gives what a node has left of some resources, which is
// negative where it is overcommitted. The function is good until the next question.
func (s *Snapshot) Available(resources []string) func(node uint32) []int64 {
	s.pods.BeginQuestion()
	indexes := make([]int, len(resources))
	for i, name := range resources {
		indexes[i] = s.pods.Resource(unique.Make(name))
	}
	return func(id uint32) []int64 {
		node, amounts := s.pods.Node(id), make([]int64, len(indexes))
		for i, index := range indexes {
			amounts[i] = node.Available[index]
		}
		return amounts
	}
}

// PodsOn yields the pods that the snapshot counts on a node, bound or expected, in no order.
func (s *Snapshot) PodsOn(node *model.Node) iter.Seq[*workload.Pod] {
	return func(yield func(*workload.Pod) bool) {
		for pod := range s.pods.PodsOn(&framework.NodeInfo{Node: node}) {
			if !yield(&pod.Pod) {
				return
			}
		}
	}
}

// Expected yields the pods that are pinned, held or assumed, each with its node.
func (s *Snapshot) Expected() iter.Seq2[*workload.Pod, string] {
	return func(yield func(*workload.Pod, string) bool) {
		for _, pod := range s.pods.Assumed(func(*framework.PodInfo) bool { return true }) {
			if !yield(&pod.Pod, pod.NodeName) {
				return
			}
		}
	}
}

// Tree returns the domains of the snapshot's state.
func (s *Snapshot) Tree() *domains.Tree { return s.tree() }

// Scopes returns the sets of nodes of which one must hold a whole gang: the domains of the level
// that confines it, or else the cluster. Their order is fixed. They must not be modified.
func (s *Snapshot) Scopes(gang *workload.Gang) (scopes []*roaring.Bitmap) {
	state := s.State()
	gang, _ = s.withClique(gang)
	switch l := s.resolve(confinement(gang)); l.kind {
	case wholeCluster:
		scopes = append(scopes, state.AllNodes())
	case oneNode:
		for _, id := range domains.SortNodes(state, state.AllNodes()) {
			scopes = append(scopes, roaring.BitmapOf(id))
		}
	case byLabel:
		values := maps.Collect(state.Values(l.Name))
		for _, value := range slices.Sorted(maps.Keys(values)) {
			if !domains.IsPlaceholder(value) {
				scopes = append(scopes, values[value])
			}
		}
	case inTree:
		for d := range s.tree().All() {
			if l.covers(d) && !slices.ContainsFunc(d.Parent.Path(), l.covers) {
				scopes = append(scopes, d.Nodes)
			}
		}
	}
	for _, role := range gang.Roles {
		for i := range role.Members {
			if survivor := state.Node(role.Members[i].Node); survivor != nil {
				scopes = slices.DeleteFunc(scopes, func(nodes *roaring.Bitmap) bool { return !nodes.Contains(survivor.ID) })
			}
		}
	}
	return scopes
}

// ConfinedToNode reports whether all of a gang's pods must share a node.
func ConfinedToNode(gang *workload.Gang) bool { return confinement(gang) == workload.NodeLevel }

// confinement returns a level of which one domain must hold all of a gang's pods.
func confinement(gang *workload.Gang) workload.Level {
	if len(gang.Roles) == 0 || len(gang.Roles[0].Members) == 0 || !gang.Roles[0].Required.IsSet() {
		return gang.Required
	}
	first := &gang.Roles[0]
	for i, role := range gang.Roles {
		otherReplica := func(m workload.Member) bool { return m.Replica != first.Members[0].Replica }
		if i > 0 && (role.Group == "" || role.Group != first.Group) || slices.ContainsFunc(role.Members, otherReplica) {
			return gang.Required
		}
	}
	return first.Required
}

// Pods lists the pins as an answer gives them.
func (p *Placement) Pods() []*pb.PlacedPod {
	// There may be thousands, so the messages share one allocation.
	list, pods, ranks := make([]*pb.PlacedPod, len(p.Pins)), make([]pb.PlacedPod, len(p.Pins)), make([]uint32, len(p.Pins))
	for i, pin := range p.Pins {
		ranks[i] = uint32(pin.Member.Rank)
		pods[i] = pb.PlacedPod{Role: pin.Role, Rank: &ranks[i], Node: pin.Node, Namespace: pin.Member.Namespace, Name: pin.Member.Name}
		list[i] = &pods[i]
	}
	return list
}
