package placement

import (
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/internal/amount"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// gain is a node that may take more pods than before.
type gain struct {
	node *model.Node
	// freed is how much more of each resource it has. It is nil if the node itself has changed,
	// so that all of its resources count as new.
	freed map[string]int64
}

// gains returns the nodes that a diff has given resources, changed, opened or moved to another domain.
func (s *Snapshot) gains(diff *Diff, before, after *domains.Tree) (gains []gain) {
	state := s.State()
	renewed := filters.NodesNamed(state, diff.opened...)
	for _, c := range diff.objects {
		if c.Key.Kind == pb.Kind_KIND_NODE && c.New != nil {
			renewed.Add(state.Node(c.Key.Name).ID)
		}
	}
	if before != after {
		for d := range after.All() {
			if old := before.Get(d.Name); old != nil && old.Level == d.Level && old.Tier == d.Tier {
				renewed.Or(roaring.AndNot(d.Nodes, old.Nodes))
			} else {
				renewed.Or(d.Nodes)
			}
		}
	}
	for node := range state.Nodes(renewed) {
		gains = append(gains, gain{node: node})
	}

	freed := map[string]map[string]int64{}
	add := func(pod *framework.PodInfo, sign int64) {
		if pod == nil {
			return
		}
		if freed[pod.NodeName] == nil {
			freed[pod.NodeName] = map[string]int64{}
		}
		for _, r := range requestsOf(pod.Spec) {
			freed[pod.NodeName][r.name] = amount.Add(freed[pod.NodeName][r.name], sign*r.amount)
		}
	}
	for _, c := range diff.pods {
		add(c.Before, +1)
		add(c.After, -1)
	}
	nominated := sets.New[string]()
	for pod := range state.Lookup(model.NominatedPods, model.Any) {
		nominated.Insert(pod.GetPod().NominatedNodeName)
	}
	for name, amounts := range freed {
		maps.DeleteFunc(amounts, func(_ string, amount int64) bool { return amount <= 0 })
		if node := state.Node(name); node != nil && len(amounts) > 0 && !renewed.Contains(node.ID) {
			if nominated.Has(name) { // only questions count those pods, so the node may have been fuller than it looks
				amounts = nil
			}
			gains = append(gains, gain{node, amounts})
		}
	}
	return gains
}

// findHelped adds the gangs for which a gain matters, and lies in a domain with enough resources. Open
// gives the nodes that a gang may use, or nil for all.
func (b *bucket[K]) findHelped(s *Snapshot, l level, gains []gain, open func(K) *roaring.Bitmap, helped sets.Set[K]) {
	if len(gains) == 0 {
		return
	}
	s.pods.BeginQuestion()
	smallest := &podClass{requests: slices.Clone(b.smallest)}
	smallest.locateResources(s.pods)
	capacities := map[[2]*roaring.Bitmap]int{}
	// capacityOf returns the most that one of some domains has on some nodes, or on all for nil.
	capacityOf := func(domains []*roaring.Bitmap, within *roaring.Bitmap) (most int) {
		for _, domain := range domains {
			key := [2]*roaring.Bitmap{domain, within}
			sum, known := capacities[key]
			if !known {
				if within != nil {
					domain = roaring.And(domain, within)
				}
				for id := range roaring.Values(domain) {
					sum += smallest.copies(s.pods.Node(id), workload.MaxPods)
				}
				capacities[key] = sum
				s.work += int(domain.GetCardinality())
			}
			most = max(most, sum)
		}
		return most
	}

	// candidates is the demands that no gain has helped yet. It is filled in on first use.
	var candidates []*demand
	for _, g := range gains {
		s.work++
		node := s.pods.Node(g.node.ID)
		copies := smallest.copies(node, workload.MaxPods)
		if copies == 0 || !b.mixed && !g.relieves(node, smallest.requests, func(i int) float64 { return float64(copies) * float64(b.largest[i].amount) }) {
			continue
		}
		around := s.domainsAround(l, g.node)
		capacity := capacityOf(around, nil)
		if capacity < b.fewest {
			continue
		}
		if candidates == nil {
			candidates = slices.Collect(maps.Keys(b.demands))
		}
		s.work += len(candidates)
		candidates = slices.DeleteFunc(candidates, func(d *demand) bool {
			if capacity < d.pods || !d.helpedBy(g, node, smallest.requests) {
				return false
			}
			if within := open(b.demands[d]); within != nil && (!within.Contains(g.node.ID) || capacityOf(around, within) < d.pods) {
				return false
			}
			helped.Insert(b.demands[d])
			return true
		})
	}
}

// relieves reports whether a freed resource was scarce before: the node had less of it than
// the pods could use there. That amount is given by position in requests.
func (g gain) relieves(node *framework.NodeInfo, requests []request, usable func(i int) float64) bool {
	if g.freed == nil {
		return true
	}
	for i, r := range requests {
		if freed := g.freed[r.name]; freed > 0 && float64(amount.Add(node.Available[r.resource], -freed)) < usable(i) {
			return true
		}
	}
	return false
}

// helpedBy is the test for one demand. Resources has the snapshot's index for each of its requests.
func (d *demand) helpedBy(g gain, node *framework.NodeInfo, resources []request) bool {
	copies := int64(d.pods)
	for i, r := range d.requests {
		copies = min(copies, node.Available[resources[i].resource]/r.amount)
	}
	return copies > 0 && g.relieves(node, resources, func(i int) float64 {
		if d.survivors {
			return math.Inf(+1)
		}
		usable := float64(copies) * float64(d.requests[i].amount)
		for _, other := range d.others {
			usable += other.usable(d.requests[i].name, node, resources)
		}
		return usable
	})
}

// usable returns at most how much of one resource the demand's pods could use on a node, as far
// as the given resources tell.
func (d *demand) usable(name string, node *framework.NodeInfo, resources []request) float64 {
	copies, amount := int64(d.pods), int64(0)
	for _, r := range d.requests {
		if i := slices.IndexFunc(resources, func(known request) bool { return known.name == r.name }); i >= 0 {
			copies = min(copies, max(node.Available[resources[i].resource], 0)/r.amount)
		}
		if r.name == name {
			amount = r.amount
		}
	}
	return float64(copies) * float64(amount)
}
