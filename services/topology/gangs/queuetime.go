package gangs

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
)

func queueTimeKey(gang fact.Key) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_QUEUE_TIME, Namespace: gang.Namespace, Name: gang.Name}
}

// waitsAtOtherGate reports whether another scheduling gate keeps the gang out of the queue. The pods of a gang
// that has started do not wait for each other, and neither do independent replicas.
func (g *gang) waitsAtOtherGate() bool {
	switch {
	case !g.has((*member).hasOtherGate):
		return false
	case g.Started:
		return !g.has((*member).unplaced)
	case g.Independent():
		return !g.has((*member).unplaced) && !g.has((*member).held)
	}
	return true
}

// trackQueueTime works out whether the gang is starving, or when it will be.
//
// A gang joins the queue when its last pod is created, or when its other gates are removed.
// A pod does not show the second, so it is recorded: first that the gang has another gate,
// and then the time at which that was seen to be gone.
func (g *gang) trackQueueTime(now time.Time, patience time.Duration) {
	put := func(record *pb.QueueTime) *pb.Delta {
		return fact.Put(&pb.Fact{Key: queueTimeKey(g.key).Proto(), Body: &pb.Fact_QueueTime{QueueTime: record}})
	}
	switch recorded := g.queueTime != nil; {
	case !g.has(isGated):
		if recorded {
			g.queueTimeUpdate = fact.Remove(queueTimeKey(g.key))
		}
	case g.waitsAtOtherGate():
		if !recorded || g.queueTime.Time != nil {
			g.queueTimeUpdate = put(&pb.QueueTime{})
		}
	case recorded && g.queueTime.Time == nil:
		g.queueTimeUpdate = put(&pb.QueueTime{Time: timestamppb.New(now)})
	case g.queued() && !g.atMinimum:
		starvesAt := g.queuedSince().Add(patience)
		g.starving = !now.Before(starvesAt)
		if !g.starving {
			g.wake = plan.Earliest(g.wake, starvesAt)
		}
	}
}

// queuedSince returns when a queued gang joined the queue. A gang that has started needs no
// further pod to do so.
func (g *gang) queuedSince() time.Time {
	completing := g.members[len(g.members)-1]
	if g.Started {
		completing = g.first((*member).unplaced)
	}
	since := completing.CreateTime.AsTime()
	if ungated := g.queueTime.GetTime(); ungated != nil && ungated.AsTime().After(since) {
		return ungated.AsTime()
	}
	return since
}
