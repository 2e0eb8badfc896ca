// Package schedule chooses the clusters for one Karmada binding, and divides its
// replicas among them.
//
// Once a verdict is written to its binding, deciding again gives the same verdict, however the
// capacity in the clusters has changed. So replicas never move merely because pods come and go.
package schedule

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Reason is the reason of a binding's Scheduled condition.
type Reason string

const (
	// Success means that the verdict's clusters are the placement.
	Success Reason = "Success"
	// NoClusterFit means that no cluster passes the filters: the workload is withdrawn.
	NoClusterFit Reason = "NoClusterFit"
	// Unschedulable means that the clusters lack capacity: the placement stays as it is.
	Unschedulable Reason = "Unschedulable"
	// SchedulerError covers a spread that cannot be met and a faulty binding: the placement stays as it is.
	SchedulerError Reason = "SchedulerError"
)

// Stale is the capacity in a cluster whose nodes are not known well enough to say.
const Stale = -1

// Request is one binding with all that bears on it.
type Request struct {
	Binding *pb.Binding
	// Term names the ordered affinity in use, if any.
	Term string
	// Fresh asks to divide the replicas as if none were placed.
	Fresh bool
	// Clusters is the facts of the member clusters, by name.
	Clusters []*pb.Fact
	// Room returns how many more replicas fit in a cluster, or Stale. It is called
	// only if the answer can matter.
	Room func(cluster string) int64
	// Stale is the clusters for which Room would say so. They gain no replica, whatever the strategy.
	Stale    sets.Set[string]
	Settings *pb.FleetSettings
}

// Verdict is where a binding's replicas belong, or why that cannot be said.
type Verdict struct {
	Reason Reason
	// Message explains a failure. It gives no amount of capacity, so that it does not
	// change with every pod.
	Message string
	// Clusters is in order of name.
	Clusters []*pb.ClusterShare
	Term     string
	// Kept is true if there was no cause to schedule, so Clusters is what the binding has.
	Kept bool
}

func failure(reason Reason, format string, args ...any) Verdict {
	return Verdict{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// decider has a request whose placement has been checked, and decides it.
type decider struct {
	Request
	*rules
	replicas int64
	placed   map[string]int64
	// onlyMoving is true if the one cause to schedule is that placed clusters no longer fit.
	onlyMoving bool
}

// Decide schedules a binding that has a placement.
func Decide(r Request) Verdict {
	rules, err := compile(r.Binding)
	if err != nil {
		return failure(SchedulerError, "the binding is malformed: %v", err)
	}
	d := &decider{Request: r, rules: rules, replicas: int64(r.Binding.Replicas), placed: map[string]int64{}}
	for _, share := range r.Binding.Clusters {
		d.placed[share.Cluster] += int64(max(share.Replicas, 0))
	}

	start := slices.IndexFunc(d.terms, func(t term) bool { return t.name == r.Term })
	if len(r.Binding.Placement.Terms) == 0 {
		start = 0
	}
	if start >= 0 && d.upToDate() {
		if !d.displaced(d.terms[start]) {
			return Verdict{Reason: Success, Clusters: Sorted(r.Binding.Clusters), Term: d.terms[start].name, Kept: true}
		}
		d.onlyMoving = true
	}
	if start < 0 || r.Fresh {
		start = 0
	}

	verdict := d.tryTerms(d.terms[start:])
	// Earlier terms are not gone back to, unless the workload would be nowhere.
	if start > 0 && verdict.Reason != Success && (verdict.Reason == NoClusterFit || len(d.placed) == 0) {
		if earlier := d.tryTerms(d.terms[:start]); earlier.Reason == Success || verdict.Reason == NoClusterFit && earlier.Reason != NoClusterFit {
			return earlier
		}
	}
	return verdict
}

// tryTerms returns the first success that keeps the first term's irreplaceable clusters, or else
// the first failure. NoClusterFit withdraws the workload, so it is returned only if every term gives it.
func (d *decider) tryTerms(terms []term) Verdict {
	first := d.try(terms[0])
	if first.Reason == Success {
		return first
	}
	for _, t := range terms[1:] {
		switch verdict := d.try(t); {
		case verdict.Reason == Success && d.keepsIrreplaceable(terms[0], verdict):
			return verdict
		case first.Reason == NoClusterFit && verdict.Reason != Success && verdict.Reason != NoClusterFit:
			first = verdict
		}
	}
	return first
}

// keepsIrreplaceable reports whether a verdict keeps each tainted or stale cluster of a term that has replicas.
func (d *decider) keepsIrreplaceable(t term, verdict Verdict) bool {
	candidates, _ := d.filter(t)
	d.rank(candidates) // which may find more of them stale
	return !slices.ContainsFunc(candidates, func(c *candidate) bool {
		return isIrreplaceable(c) && c.placed > 0 &&
			!slices.ContainsFunc(verdict.Clusters, func(s *pb.ClusterShare) bool { return s.Cluster == c.name })
	})
}

func (d *decider) try(t term) Verdict {
	candidates, causes := d.filter(t)
	if causes[stale] > 0 && (len(candidates) == 0 || d.onlyStaleHaveWeight(t, candidates)) {
		return d.lackOfCapacity()
	}
	if len(candidates) == 0 {
		return failure(NoClusterFit, "0/%d clusters are available: %s.", len(d.Clusters), causes)
	}
	d.rank(candidates)
	selected, verdict := d.spread(candidates)
	if selected == nil {
		return verdict
	}
	if !d.divide(selected) {
		return d.lackOfCapacity()
	}

	verdict = Verdict{Reason: Success, Term: t.name}
	for _, c := range selected {
		if c.share > 0 || !d.counted || d.Settings.GetPropagateEmpty() {
			verdict.Clusters = append(verdict.Clusters, &pb.ClusterShare{Cluster: c.name, Replicas: int32(c.share)})
		}
	}
	verdict.Clusters = Sorted(verdict.Clusters)
	return verdict
}

// onlyStaleHaveWeight reports whether the static weights match a stale cluster and no candidate.
// The candidates must not get the even split that stands in for weights which match nothing.
func (d *decider) onlyStaleHaveWeight(t term, candidates []*candidate) bool {
	if !d.divided() || slices.ContainsFunc(candidates, func(c *candidate) bool { return d.weightOf(c.fact) > 0 }) {
		return false
	}
	return slices.ContainsFunc(d.Clusters, func(cluster *pb.Fact) bool {
		_, why := d.admit(t, cluster)
		return why == stale && d.weightOf(cluster) > 0
	})
}

func (d *decider) lackOfCapacity() Verdict {
	what := "the workload"
	if d.counted {
		what = fmt.Sprintf("%d replicas", d.replicas)
	}
	return failure(Unschedulable, "the clusters that fit cannot take %s: they are full, tainted or stale", what)
}

// upToDate reports whether the binding's replicas are divided as it last asked.
// It is always false for a binding that is not divided, which follows the clusters that match.
func (d *decider) upToDate() bool {
	var sum int64
	for _, n := range d.placed {
		sum += n
	}
	return d.divided() && !d.Fresh && len(d.placed) > 0 && sum == d.replicas && !d.placementChanged()
}

// placementChanged leaves out the ordered affinities that are not in use.
func (d *decider) placementChanged() bool {
	b := d.Binding
	if b.AppliedPlacement == nil {
		return !b.AppliedPlacementUnreadable
	}
	inUse := func(p *pb.BindingPlacement) *pb.BindingPlacement {
		p = proto.CloneOf(p)
		p.Terms = slices.DeleteFunc(p.Terms, func(t *pb.ClusterAffinityTerm) bool { return t.Name != d.Term })
		return p
	}
	return !proto.Equal(inUse(b.AppliedPlacement), inUse(b.Placement))
}

// displaced reports whether a placed cluster must give up its replicas.
func (d *decider) displaced(t term) bool {
	for name := range d.placed {
		i, found := slices.BinarySearchFunc(d.Clusters, name, func(f *pb.Fact, name string) int { return cmp.Compare(f.Key.Name, name) })
		if !found {
			return true
		}
		switch _, why := d.admit(t, d.Clusters[i]); why {
		case admitted:
		case unmatched, ungrouped:
			if !d.Settings.GetKeepUnmatched() {
				return true
			}
		default:
			return true
		}
	}
	return false
}

// Sorted returns a copy of shares in order of cluster name.
func Sorted(shares []*pb.ClusterShare) []*pb.ClusterShare {
	return slices.SortedFunc(slices.Values(shares), func(a, b *pb.ClusterShare) int { return cmp.Compare(a.Cluster, b.Cluster) })
}
