// Package schedule chooses the clusters for one Karmada binding, and divides its
// replicas among them.
//
// Deciding again on a binding that has the last verdict gives that verdict,
// however the capacity in the clusters has changed. That is what keeps a fleet at rest.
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

// job is a checked request.
type job struct {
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
	j := &job{Request: r, rules: rules, replicas: int64(r.Binding.Replicas), placed: map[string]int64{}}
	for _, share := range r.Binding.Clusters {
		j.placed[share.Cluster] += int64(max(share.Replicas, 0))
	}

	start := slices.IndexFunc(j.terms, func(t term) bool { return t.name == r.Term })
	if len(r.Binding.Placement.Terms) == 0 {
		start = 0
	}
	if start >= 0 && j.upToDate() {
		if !j.displaced(j.terms[start]) {
			return Verdict{Reason: Success, Clusters: Sorted(r.Binding.Clusters), Term: j.terms[start].name, Kept: true}
		}
		j.onlyMoving = true
	}
	if start < 0 || r.Fresh {
		start = 0
	}

	verdict := j.tryTerms(j.terms[start:])
	// Earlier terms are not gone back to, unless the workload would be nowhere.
	if start > 0 && verdict.Reason != Success && (verdict.Reason == NoClusterFit || len(j.placed) == 0) {
		if earlier := j.tryTerms(j.terms[:start]); earlier.Reason == Success || verdict.Reason == NoClusterFit && earlier.Reason != NoClusterFit {
			return earlier
		}
	}
	return verdict
}

// tryTerms returns the first success that spares the first term's irreplaceable clusters,
// or else the first failure. That is NoClusterFit, which withdraws, only if all are.
func (j *job) tryTerms(terms []term) Verdict {
	first := j.try(terms[0])
	if first.Reason == Success {
		return first
	}
	for _, t := range terms[1:] {
		switch verdict := j.try(t); {
		case verdict.Reason == Success && j.spares(terms[0], verdict):
			return verdict
		case first.Reason == NoClusterFit && verdict.Reason != Success && verdict.Reason != NoClusterFit:
			first = verdict
		}
	}
	return first
}

// spares reports whether a verdict keeps each tainted or stale cluster of a term that has replicas.
func (j *job) spares(t term, verdict Verdict) bool {
	candidates, _ := j.filter(t)
	j.rank(candidates) // which may find more of them stale
	return !slices.ContainsFunc(candidates, func(c *candidate) bool {
		return isIrreplaceable(c) && c.placed > 0 &&
			!slices.ContainsFunc(verdict.Clusters, func(s *pb.ClusterShare) bool { return s.Cluster == c.name })
	})
}

func (j *job) try(t term) Verdict {
	candidates, causes := j.filter(t)
	if causes[stale] > 0 && (len(candidates) == 0 || j.onlyStaleHaveWeight(t, candidates)) {
		return j.lackOfCapacity()
	}
	if len(candidates) == 0 {
		return failure(NoClusterFit, "0/%d clusters are available: %s.", len(j.Clusters), causes)
	}
	j.rank(candidates)
	selected, verdict := j.spread(candidates)
	if selected == nil {
		return verdict
	}
	if !j.divide(selected) {
		return j.lackOfCapacity()
	}

	verdict = Verdict{Reason: Success, Term: t.name}
	for _, c := range selected {
		if c.share > 0 || !j.counted || j.Settings.GetPropagateEmpty() {
			verdict.Clusters = append(verdict.Clusters, &pb.ClusterShare{Cluster: c.name, Replicas: int32(c.share)})
		}
	}
	verdict.Clusters = Sorted(verdict.Clusters)
	return verdict
}

// onlyStaleHaveWeight reports whether the static weights match a stale cluster and no candidate.
// The candidates must not get the even split that stands in for weights which match nothing.
func (j *job) onlyStaleHaveWeight(t term, candidates []*candidate) bool {
	if !j.divided() || slices.ContainsFunc(candidates, func(c *candidate) bool { return j.weightOf(c.fact) > 0 }) {
		return false
	}
	return slices.ContainsFunc(j.Clusters, func(cluster *pb.Fact) bool {
		_, why := j.admit(t, cluster)
		return why == stale && j.weightOf(cluster) > 0
	})
}

func (j *job) lackOfCapacity() Verdict {
	what := "the workload"
	if j.counted {
		what = fmt.Sprintf("%d replicas", j.replicas)
	}
	return failure(Unschedulable, "the clusters that fit cannot take %s: they are full, tainted or stale", what)
}

// upToDate reports whether the binding's replicas are divided as it last asked.
// One that is not divided never is: it follows the clusters that match.
func (j *job) upToDate() bool {
	var sum int64
	for _, n := range j.placed {
		sum += n
	}
	return j.divided() && !j.Fresh && len(j.placed) > 0 && sum == j.replicas && !j.placementChanged()
}

// placementChanged leaves out the ordered affinities that are not in use.
func (j *job) placementChanged() bool {
	b := j.Binding
	if b.AppliedPlacement == nil {
		return !b.AppliedPlacementUnreadable
	}
	inUse := func(p *pb.BindingPlacement) *pb.BindingPlacement {
		p = proto.CloneOf(p)
		p.Terms = slices.DeleteFunc(p.Terms, func(t *pb.ClusterAffinityTerm) bool { return t.Name != j.Term })
		return p
	}
	return !proto.Equal(inUse(b.AppliedPlacement), inUse(b.Placement))
}

// displaced reports whether a placed cluster must give up its replicas.
func (j *job) displaced(t term) bool {
	for name := range j.placed {
		i, found := slices.BinarySearchFunc(j.Clusters, name, func(f *pb.Fact, name string) int { return cmp.Compare(f.Key.Name, name) })
		if !found {
			return true
		}
		switch _, why := j.admit(t, j.Clusters[i]); why {
		case admitted:
		case unmatched, ungrouped:
			if !j.Settings.GetKeepUnmatched() {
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
