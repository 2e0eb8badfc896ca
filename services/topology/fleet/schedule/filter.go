package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// candidate is a cluster that passes the filters.
type candidate struct {
	name string
	fact *pb.Fact
	tier int
	// listed is true if the binding names the cluster now, with placed replicas.
	listed bool
	placed int64
	// free is how many more replicas it can take.
	free int64
	// cannotGrow is true if it may keep its replicas but get no more.
	cannotGrow bool
	// share is the result.
	share int64
}

func (c *candidate) total() int64 { return c.free + c.placed }

// score favours the clusters that the binding is in.
func (c *candidate) score() int64 {
	if c.listed {
		return 100
	}
	return 0
}

// cause is why a cluster is not a candidate, worded to follow a count.
type cause string

const (
	admitted  cause = ""
	deleting  cause = "being deleted"
	evicted   cause = "evicting the workload"
	malformed cause = "that cannot be read"
	unmatched cause = "not matching the cluster affinity"
	ungrouped cause = "without the field or label to spread by"
	tainted   cause = "with an untolerated taint"
	stale     cause = "whose nodes are not known"
	unserved  cause = "not serving the resource's API"
)

type causes map[cause]int

func (c causes) String() string {
	var parts []string
	for _, why := range slices.Sorted(maps.Keys(c)) {
		parts = append(parts, fmt.Sprintf("%d %s", c[why], why))
	}
	return cmp.Or(strings.Join(parts, ", "), "no cluster has joined")
}

func (d *decider) filter(t term) ([]*candidate, causes) {
	var candidates []*candidate
	refused := causes{}
	for _, cluster := range d.Clusters {
		if c, why := d.admit(t, cluster); why == admitted {
			candidates = append(candidates, c)
		} else {
			refused[why]++
		}
	}
	return candidates, refused
}

// admit applies the filters. A cluster that the binding is in need not tolerate
// taints or serve the API: whether to evict from it is Karmada's decision.
func (d *decider) admit(t term, cluster *pb.Fact) (*candidate, cause) {
	name := cluster.Key.Name
	placed, listed := d.placed[name]
	tier := slices.IndexFunc(t.tiers, func(a affinity) bool { return a.matches(cluster) })
	switch {
	case cluster.DeleteTime != nil:
		return nil, deleting
	case slices.Contains(d.Binding.EvictedClusters, name):
		return nil, evicted
	case cluster.Malformed != "" && listed:
		return &candidate{name: name, fact: cluster, listed: true, placed: placed, cannotGrow: true}, admitted
	case cluster.Malformed != "":
		return nil, malformed
	case tier < 0:
		return nil, unmatched
	case slices.ContainsFunc(d.groupings, func(g grouping) bool { return len(g.groups(cluster)) == 0 }):
		return nil, ungrouped
	}

	member := cluster.GetMemberCluster()
	cannotGrow := slices.ContainsFunc(member.GetTaints(), d.untolerated)
	if !listed {
		resource := d.Binding.Resource
		if cannotGrow {
			return nil, tainted
		}
		if _, served := slices.BinarySearch(member.GetApis(), resource.GetApiVersion()+"/"+resource.GetKind()); !served {
			return nil, unserved
		}
	}
	hasPods := d.replicas > 0 || !d.counted && d.Binding.Components > 0
	if d.Stale.Has(name) && hasPods && !d.byCapacity() { // the other strategies learn this in rank
		if !listed {
			return nil, stale
		}
		cannotGrow = true
	}
	return &candidate{name: name, fact: cluster, tier: tier, listed: listed, placed: placed, cannotGrow: cannotGrow}, admitted
}

// untolerated reports whether a taint keeps new replicas out of its cluster.
func (d *decider) untolerated(taint *pb.Taint) bool {
	core := &corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)}
	if core.Effect != corev1.TaintEffectNoSchedule && core.Effect != corev1.TaintEffectNoExecute {
		return false
	}
	return !slices.ContainsFunc(d.Binding.Placement.Tolerations, func(t *pb.Toleration) bool {
		toleration := corev1.Toleration{Key: t.Key, Operator: corev1.TolerationOperator(t.Operator), Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
		return toleration.ToleratesTaint(klog.Logger{}, core, false) // Karmada has no Gt or Lt
	})
}

// rank learns the candidates' capacity, if it matters, and sorts them best first.
func (d *decider) rank(candidates []*candidate) {
	for _, c := range candidates {
		switch {
		case c.cannotGrow:
		case d.replicas == 0 || !d.byCapacity() && !d.spreads():
			c.free = math.MaxInt32
		default:
			capacity := d.Room(c.name)
			c.free, c.cannotGrow = min(max(capacity, 0), math.MaxInt32), capacity == Stale && d.byCapacity()
		}
	}
	slices.SortFunc(candidates, byRank)
}

func byRank(a, b *candidate) int {
	return cmp.Or(
		cmp.Compare(a.tier, b.tier),
		cmp.Compare(b.score(), a.score()),
		cmp.Compare(b.total(), a.total()),
		cmp.Compare(a.name, b.name),
	)
}

func sum(candidates []*candidate, of func(*candidate) int64) (n int64) {
	for _, c := range candidates {
		n += of(c)
	}
	return n
}

// partition keeps the order within each part.
func partition(candidates []*candidate, test func(*candidate) bool) (yes, no []*candidate) {
	for _, c := range candidates {
		if test(c) {
			yes = append(yes, c)
		} else {
			no = append(no, c)
		}
	}
	return yes, no
}

func placedOn(c *candidate) int64 { return c.placed }
func freeOn(c *candidate) int64   { return c.free }
func isListed(c *candidate) bool  { return c.listed }

// isIrreplaceable reports whether a cluster has replicas that could not come back if it lost them.
func isIrreplaceable(c *candidate) bool { return c.cannotGrow && c.listed }
