// Package forecast works out when a waiting gang can start, from the time limits of the pods in its way.
//
// It first counts resources, which gives the earliest time that could do and the nodes that come free by
// then. Only [placement.Snapshot.Place] says that the gang fits, so every filter has its say.
package forecast

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Start is when and where a gang can start, if every pod runs until its time limit. It never changes.
type Start struct {
	Time time.Time
	// Nodes is those that must be kept for it until then, sorted.
	Nodes []string
	// Domain is the narrowest that would hold it. It is nil for the cluster.
	Domain *pb.DomainReference
}

// Gang is a waiting gang, with what is kept from one forecast to the next. It is for one goroutine.
type Gang struct {
	gang *workload.Gang

	// counter is nil until it is needed.
	counter *counter
	// last is the latest answer, and counted what counting gave then.
	last    *Start
	counted count
}

// For returns the forecaster of a gang, which it does not modify.
func For(gang *workload.Gang) *Gang { return &Gang{gang: gang} }

// Reset must be called when the domains change, or an object for which [NeedsReset] is true.
func (g *Gang) Reset() { *g = Gang{gang: g.gang} }

// NeedsReset reports whether a change could alter on which nodes a gang could run if they were empty.
func NeedsReset(c model.Change) bool {
	switch c.Key.Kind {
	case pb.Kind_KIND_POD, pb.Kind_KIND_HOLD, pb.Kind_KIND_JOB, pb.Kind_KIND_RESOURCE_CLAIM:
		return false
	default:
		return true
	}
}

// Recheck has the next forecast ask placement again. Otherwise the last one is trusted for as
// long as the same resources come free at the same time.
func (g *Gang) Recheck() { g.counted = count{} }

// Start returns nil if the gang would not fit even after every pod with a time limit has ended.
// It keeps off the snapshot's reserved nodes, takes the snapshot's Now as the present, and
// leaves the snapshot as it was. Ends must be at the snapshot's state.
func (g *Gang) Start(ctx context.Context, snapshot *placement.Snapshot, ends *Ends) *Start {
	if g.counter == nil {
		g.counter = newCounter(ctx, snapshot, g.gang)
	}
	if g.counter == nil {
		return nil
	}
	pods := ends.timetable(snapshot)
	counted := g.counter.count(snapshot, pods, snapshot.Unreserved(g.gang))
	if counted.time != g.counted.time || !slices.Equal(counted.nodes, g.counted.nodes) {
		g.last, g.counted = nil, counted
		if counted.nodes != nil {
			g.last = g.check(ctx, snapshot, pods)
		}
	}
	if g.last != nil && g.last.Time.Unix() <= pods.overdue {
		g.last = g.search(ctx, snapshot, pods)
	}
	return g.last
}

// Expires returns when the last forecast must be made again though nothing changes, as a pod that
// it may count on is overdue by then. It is the zero time if that forecast gave no start.
func (g *Gang) Expires() time.Time {
	if g.last == nil {
		return time.Time{}
	}
	first := g.last.Time.Unix()
	for _, node := range g.counter.byNode {
		if node.edition != 0 {
			first = min(first, node.firstEnd)
		}
	}
	return time.Unix(first, 0).Add(overdueAfter)
}

// SameNearest reports whether the last two forecasts found the most free capacity in the same domain, with the same nodes reserved.
func (g *Gang) SameNearest() bool { return g.counter != nil && g.counter.sameNearest }

// check tries what counting gave, and searches if the gang needs more than those resources.
func (g *Gang) check(ctx context.Context, snapshot *placement.Snapshot, pods *timetable) *Start {
	if g.counted.time > 0 {
		if start := g.fitsAt(ctx, snapshot, pods, g.counted.time, roaring.BitmapOf(g.counted.nodes...)); start != nil {
			return start
		}
	}
	return g.search(ctx, snapshot, pods)
}

// search bisects the times at which pods end, from the counted one on.
func (g *Gang) search(ctx context.Context, snapshot *placement.Snapshot, pods *timetable) *Start {
	all, distinct := snapshot.State().AllNodes(), map[int64]bool{}
	for id := range roaring.Values(all) {
		for _, end := range pods.on(id) {
			if end.time >= g.counted.time {
				distinct[end.time] = true
			}
		}
	}
	times := slices.Sorted(maps.Keys(distinct))
	if len(times) == 0 {
		return nil
	}
	earliest := g.fitsAt(ctx, snapshot, pods, times[len(times)-1], all)
	if earliest == nil {
		return nil
	}
	sort.Search(len(times)-1, func(i int) bool {
		start := g.fitsAt(ctx, snapshot, pods, times[i], all)
		earliest = cmp.Or(start, earliest)
		return start != nil
	})
	return earliest
}

// fitsAt returns nil unless the gang fits on some nodes once their pods have ended up to a time.
func (g *Gang) fitsAt(ctx context.Context, snapshot *placement.Snapshot, pods *timetable, at int64, within *roaring.Bitmap) *Start {
	defer snapshot.Checkpoint()()
	for id := range roaring.Values(within) {
		for _, end := range pods.on(id) {
			switch {
			case end.time > at:
			case end.pod.GetPod().GetNodeName() != "":
				snapshot.RemovePod(end.pod)
			default:
				snapshot.Forget(new(workload.PodOf(end.pod)))
			}
		}
	}
	within = roaring.And(within, snapshot.Unreserved(g.gang))
	answer, err := snapshot.Place(ctx, placement.Smallest(g.gang), placement.PlaceOptions{Within: within, Unexplained: true, AnyNodes: true})
	if err != nil || !answer.Fits() {
		return nil
	}
	start := &Start{Time: time.Unix(at, 0), Domain: answer.Report.Domain}
	for _, pin := range answer.Pins {
		start.Nodes = append(start.Nodes, pin.Node)
	}
	slices.Sort(start.Nodes)
	start.Nodes = slices.Compact(start.Nodes)
	return start
}
