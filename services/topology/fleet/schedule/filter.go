package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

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
	// closed is true if it may keep its replicas but get no more.
	closed bool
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

func (j *job) filter(t term) ([]*candidate, causes) {
	var candidates []*candidate
	refused := causes{}
	for _, cluster := range j.Clusters {
		if c, why := j.admit(t, cluster); why == admitted {
			candidates = append(candidates, c)
		} else {
			refused[why]++
		}
	}
	return candidates, refused
}

// admit applies the filters. A cluster that the binding is in need not tolerate
// taints or serve the API: whether to evict from it is Karmada's decision.
func (j *job) admit(t term, cluster *pb.Fact) (*candidate, cause) {
	name := cluster.Key.Name
	placed, listed := j.placed[name]
	tier := slices.IndexFunc(t.tiers, func(a affinity) bool { return a.matches(cluster) })
	switch {
	case cluster.DeleteTime != nil:
		return nil, deleting
	case slices.Contains(j.Binding.EvictedClusters, name):
		return nil, evicted
	case cluster.Malformed != "" && listed:
		return &candidate{name: name, fact: cluster, listed: true, placed: placed, closed: true}, admitted
	case cluster.Malformed != "":
		return nil, malformed
	case tier < 0:
		return nil, unmatched
	case slices.ContainsFunc(j.groupings, func(g grouping) bool { return len(g.groups(cluster)) == 0 }):
		return nil, ungrouped
	}

	member := cluster.GetMemberCluster()
	closed := slices.ContainsFunc(member.GetTaints(), j.repelledBy)
	if !listed {
		resource := j.Binding.Resource
		if closed {
			return nil, tainted
		}
		if _, served := slices.BinarySearch(member.GetApis(), resource.GetApiVersion()+"/"+resource.GetKind()); !served {
			return nil, unserved
		}
	}
	hasPods := j.replicas > 0 || !j.counted && j.Binding.Components > 0
	if j.Stale.Has(name) && hasPods && !j.byCapacity() { // which learns it from the capacity
		if !listed {
			return nil, stale
		}
		closed = true
	}
	return &candidate{name: name, fact: cluster, tier: tier, listed: listed, placed: placed, closed: closed}, admitted
}

func (j *job) repelledBy(taint *pb.Taint) bool {
	if taint.Effect != "NoSchedule" && taint.Effect != "NoExecute" {
		return false
	}
	return !slices.ContainsFunc(j.Binding.Placement.Tolerations, func(t *pb.Toleration) bool {
		equal := (t.Operator == "" || t.Operator == "Equal") && t.Value == taint.Value
		return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) && (equal || t.Operator == "Exists")
	})
}

// rank learns the candidates' capacity, if it matters, and sorts them best first.
func (j *job) rank(candidates []*candidate) {
	for _, c := range candidates {
		switch {
		case c.closed:
		case j.replicas == 0 || !j.byCapacity() && !j.spreads():
			c.free = math.MaxInt32
		default:
			capacity := j.Room(c.name)
			c.free, c.closed = min(max(capacity, 0), math.MaxInt32), capacity == Stale && j.byCapacity()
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
func isIrreplaceable(c *candidate) bool { return c.closed && c.listed }
