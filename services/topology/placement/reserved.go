package placement

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// ReservedNodes is the nodes that are kept for a waiting gang. Gangs whose priority is above
// Priority may still use them. It must not be modified.
type ReservedNodes struct {
	Namespace, Name string
	Priority        int32
	// WaitsBecause says why the gang does not fit yet.
	WaitsBecause string
	Nodes        []string
	// EstimatedStart is when the gang is expected to start, or the zero time. A gang whose time
	// limit ends by then may use the nodes, which is called backfill.
	EstimatedStart time.Time
	// Turn is set if short gangs go first. A new gang of Priority whose [Turn] is earlier is ahead in the queue, and may use the nodes.
	Turn time.Time
}

// Turn returns the time by which a gang is ordered in its priority if short gangs go first. It is later than
// the gang's creation by twice its time limit, up to four days, or by one day if it has none. As that is
// bounded, no gang waits for ever. The figures were chosen with the simulator.
func Turn(created time.Time, timeLimit time.Duration) time.Time {
	return created.Add(2 * min(cmp.Or(timeLimit, 12*time.Hour), 48*time.Hour))
}

var (
	reasonReserved = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_RESERVED, Text: "reserved for the waiting gang %s", Temporary: true}
	reasonRuledOut = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_AVOIDED, Text: "ruled out by the caller"}
)

// ruledOut returns the cause for nodes that the caller excludes, in the caller's words if it has any.
func ruledOut(why string) framework.Cause {
	if why == "" {
		return reasonRuledOut.For("")
	}
	return (&framework.Reason{Type: reasonRuledOut.Type, Text: why}).For("")
}

func (r *ReservedNodes) cause() framework.Cause {
	if r.Name == "" {
		return reasonRuledOut.For("")
	}
	return reasonReserved.For(r.Namespace + "/" + r.Name)
}

// Reservations is the nodes that are reserved ahead of a gang, with what may let it use them all the same.
type Reservations struct {
	Ahead    []*ReservedNodes
	Priority int32
	// TimeLimit is 0 for none.
	TimeLimit time.Duration
}

// admits reports whether a gang that starts now may use the nodes.
func (r *ReservedNodes) admits(gang Reservations, now time.Time) bool {
	if r.Priority < gang.Priority || now.IsZero() {
		return r.Priority < gang.Priority
	}
	backfills := gang.TimeLimit > 0 && !now.Add(gang.TimeLimit).After(r.EstimatedStart)
	return backfills || r.Priority == gang.Priority && Turn(now, gang.TimeLimit).Before(r.Turn)
}

// restrictions keeps pods of a priority and a time limit off the snapshot's reserved nodes.
func (s *Snapshot) restrictions(priority int32, timeLimit time.Duration) []*framework.NodeRestriction {
	return s.restrictionsOf(Reservations{s.Reserved, priority, timeLimit})
}

func (s *Snapshot) restrictionsOf(gang Reservations) (list []*framework.NodeRestriction) {
	const maxRemembered = 64
	for _, r := range gang.Ahead {
		if r.admits(gang, s.Now) {
			continue
		}
		if s.unreserved[r] == nil {
			if s.unreserved == nil || len(s.unreserved) == maxRemembered {
				s.unreserved = map[*ReservedNodes]*framework.NodeRestriction{}
			}
			others := roaring.AndNot(s.State().AllNodes(), filters.NodesNamed(s.State(), r.Nodes...))
			s.unreserved[r] = &framework.NodeRestriction{Cause: r.cause(), Nodes: others}
		}
		list = append(list, s.unreserved[r])
	}
	return list
}

// Unreserved returns the nodes that no reservation keeps from a gang's priority, whatever its time limit.
func (s *Snapshot) Unreserved(gang *workload.Gang) *roaring.Bitmap {
	return s.nodesWithin(s.restrictions(Priority(gang), math.MaxInt64))
}

func (s *Snapshot) nodesWithin(restrictions []*framework.NodeRestriction) *roaring.Bitmap {
	nodes := s.State().AllNodes().Clone()
	for _, r := range restrictions {
		nodes.And(r.Nodes)
	}
	return nodes
}

// openNodes returns a function that gives the nodes which reservations leave to a gang, or nil for all.
// Gangs with the same restrictions get the same bitmap. It is good until the snapshot is updated.
func (s *Snapshot) openNodes() func(Reservations) *roaring.Bitmap {
	var seen [][]*framework.NodeRestriction
	var open []*roaring.Bitmap
	return func(gang Reservations) *roaring.Bitmap {
		restrictions := s.restrictionsOf(gang)
		if len(restrictions) == 0 {
			return nil
		}
		i := slices.IndexFunc(seen, func(other []*framework.NodeRestriction) bool { return slices.Equal(other, restrictions) })
		if i < 0 {
			i, seen, open = len(seen), append(seen, restrictions), append(open, s.nodesWithin(restrictions))
		}
		return open[i]
	}
}
