package gangs

import (
	"context"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/forecast"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
)

// EstimatedStarts returns, by key, when waiting gangs will start if the pods in their way run until their
// time limits. It covers the gangs that have nodes reserved, and the first few in the queue that have none
// yet. The state and the tree must be those that the roster came with.
func (r Roster) EstimatedStarts(ctx context.Context, state *model.State, tree func() *domains.Tree, now time.Time) map[fact.Key]time.Time {
	starts := map[fact.Key]time.Time{}
	for _, reservation := range r.reservations {
		if start := reservation.nodes.EstimatedStart; !start.IsZero() {
			starts[reservation.gang.key] = start
		}
	}
	queue := r.queue()
	if len(queue) == 0 {
		return starts
	}

	snapshot, ends := placement.NewSnapshot(state, placement.SnapshotOptions{Tree: tree, Now: now}), &forecast.Ends{}
	for _, e := range queue[:min(len(queue), maxNodeReservations)] {
		switch reservation := reservationOfGang(r.reservations, e.gang); {
		case reservation != nil:
			snapshot.Reserved = append(snapshot.Reserved, reservation.nodes)
		case e.attempt == nil:
			return starts // it may yet take the capacity that those behind it would count on
		case !e.refusedWhole():
			assumePins(snapshot, e.gang, e.attempt.pins)
		default:
			if start := e.estimateStart(ctx, forecast.For(e.toPlace()), snapshot, ends); start != nil {
				starts[e.key] = start.Time
				snapshot.Reserved = append(snapshot.Reserved, &placement.ReservedNodes{Priority: e.priority, Nodes: start.Nodes})
			}
		}
	}
	return starts
}

// estimateStart returns nil unless time limits show when the gang can start, away from the snapshot's reserved nodes.
func (g *gang) estimateStart(ctx context.Context, f *forecast.Gang, snapshot *placement.Snapshot, ends *forecast.Ends) *forecast.Start {
	defer snapshot.Checkpoint()()
	g.forgetOwnCapacity(snapshot)
	return f.Start(ctx, snapshot, ends)
}
