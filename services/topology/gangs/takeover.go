package gangs

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// A gang takes over the capacity that was held for it in advance: by a plan, or by a reservation that it
// names. Those holds end in the same decision that records the gang's own.

// namedReservationIn returns the reservation that the gang names, or nil if there is none.
func (g *gang) namedReservationIn(state *model.State) *pb.Fact {
	if key := reservationKeyOf(g.Namespace, g.reservation); g.reservation != "" && isReservation(key) && !isPlanned(key) {
		return state.Get(key)
	}
	return nil
}

// holdsToTakeOver returns the gang's planned hold and then its named reservation, as far as they exist.
func (g *gang) holdsToTakeOver(state *model.State) (holds []*pb.Fact) {
	if planned := state.Get(g.plannedKey); len(planned.GetHold().GetPins()) > 0 {
		holds = append(holds, planned)
	}
	if named := g.namedReservationIn(state); named != nil {
		holds = append(holds, named)
	}
	return holds
}

// forgetOwnCapacity prepares a snapshot for a question about the whole gang. It frees what is
// held for the gang's expected pods, and the reservation that the gang names.
func (g *gang) forgetOwnCapacity(snapshot *placement.Snapshot) {
	g.forgetExpected(snapshot)
	snapshot.ForgetHold(g.namedReservationIn(snapshot.State()))
}

// placeOnHold frees a hold's capacity in the snapshot, and tries its nodes. They
// are the gang's even if they are also reserved for a gang ahead.
func placeOnHold(ctx context.Context, snapshot *placement.Snapshot, gang *workload.Gang, hold *pb.Fact) (*placement.Placement, error) {
	snapshot.ForgetHold(hold)
	nodes := heldNodes(snapshot.State(), hold)
	reserved := snapshot.Reserved
	snapshot.Reserved = nil
	defer func() { snapshot.Reserved = reserved }()
	return snapshot.Place(ctx, gang, placement.PlaceOptions{Within: nodes, Unexplained: true})
}

// takeOver returns the record that ends a hold, as the gang gets some pins in its place. The hold of a move
// keeps the capacity of the replacements that are yet to come, unless the gang's own hold does that.
func (g *gang) takeOver(hold *pb.Fact, pins []*pb.Pin) *pb.Delta {
	if !hold.GetHold().Confines || g.countHeldExpected() > 0 || len(pins) >= len(hold.GetHold().Pins) {
		return fact.Remove(fact.KeyOf(hold))
	}
	rest := proto.CloneOf(hold)
	held := rest.GetHold().Pins
	for _, pin := range pins {
		if i := slices.IndexFunc(held, func(h *pb.Pin) bool { return h.Node == pin.Node }); i >= 0 {
			held = slices.Delete(held, i, i+1)
		}
	}
	rest.GetHold().Pins = held
	return fact.Put(rest)
}
