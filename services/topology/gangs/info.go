package gangs

import (
	"context"
	"math"
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Info is what a plan of evictions needs to know of one gang in a [Roster]. It never changes.
type Info struct {
	workload.Identity
	Priority int32

	entry        *entry
	reservations []*nodeReservation
}

func (r Roster) info(e *entry) *Info { return &Info{e.Identity, e.priority, e, r.reservations} }

// Find returns nil unless a gang has a live pod that Isoline manages.
func (r Roster) Find(id workload.Identity) *Info {
	if e, ok := r.entries.Get(&entry{gang: &gang{key: holdKey(id)}}); ok {
		return r.info(e)
	}
	return nil
}

// Stuck returns the gangs that are refused or may restart, in the order of the queue.
func (r Roster) Stuck() (stuck []*Info) {
	for e := range r.entries.Scan {
		if e.refusedWhole() || e.mayRestart() {
			stuck = append(stuck, r.info(e))
		}
	}
	slices.SortFunc(stuck, func(a, b *Info) int { return compareInQueue(a.entry.gang, b.entry.gang) })
	return stuck
}

// LowestPriority returns that of the gangs that have been given nodes, or the highest there can be.
func (r Roster) LowestPriority() int32 {
	lowest := int32(math.MaxInt32)
	for e := range r.entries.Scan {
		if e.priority < lowest && e.has(isReleased) {
			lowest = e.priority
		}
	}
	return lowest
}

func isReleased(m *member) bool { return !m.gated && m.node != "" }

func (e *entry) releasing() bool {
	return e.has((*member).held) || e.attempt != nil && len(e.attempt.pins) > 0
}

// wantsCapacity is true whether or not a plan keeps the gang out of the queue.
func (e *entry) wantsCapacity() bool {
	return e.invalid() == "" && e.missing == "" && !e.atMinimum && e.has((*member).unplaced) && !e.releasing()
}

func (e *entry) refusedWhole() bool {
	return e.attempt != nil && e.attempt.refused && e.wantsCapacity()
}

// mayRestart leaves a gang alone if its stranded pods are about to be deleted.
func (e *entry) mayRestart() bool {
	if !e.restarts || !e.partlyBound || e.invalidReason != "" || e.missing != "" || e.releasing() || e.has((*member).hasOtherGate) {
		return false
	}
	if e.has(isStranded) {
		return !e.deleteStranded
	}
	return e.refusedWhole()
}

// Refused reports whether the queue has found no capacity for pods that the gang needs.
func (i *Info) Refused() bool { return i.entry.refusedWhole() }

// WantsCapacity reports whether the gang needs nodes, and nothing else.
func (i *Info) WantsCapacity() bool { return i.entry.wantsCapacity() }

// Releasing reports whether some gated pods have been given nodes, or are being offered some.
func (i *Info) Releasing() bool { return i.entry.releasing() }

// AwaitsNextStage reports whether capacity is held for pods that the gang's controller has yet to create.
func (i *Info) AwaitsNextStage() bool { return i.entry.countHeldExpected() > 0 }

// PartlyBound reports whether the gang has bound pods and cannot be completed.
func (i *Info) PartlyBound() bool { return i.entry.isPartlyBound() }

// MayRestart reports whether it is partly bound, and has asked to be restarted then.
func (i *Info) MayRestart() bool { return i.entry.mayRestart() }

// Gated returns the pods that have the gate, oldest first.
func (i *Info) Gated() []*pb.Fact { return i.pods(isGated) }

// Released returns the pods that are pinned or bound, oldest first.
func (i *Info) Released() []*pb.Fact { return i.pods(isReleased) }

// Stranded returns the pinned pods that the scheduler refuses, oldest first.
func (i *Info) Stranded() []*pb.Fact { return i.pods(isStranded) }

func (i *Info) pods(test func(*member) bool) (pods []*pb.Fact) {
	for _, m := range i.entry.members {
		if test(m) {
			pods = append(pods, m.Fact)
		}
	}
	return pods
}

// ReservedAhead returns the nodes that are reserved for the gangs before it in the queue.
func (i *Info) ReservedAhead() []*placement.ReservedNodes {
	return reservedNodes(ahead(i.reservations, i.entry.gang))
}

// ForgetOwnCapacity frees, in a snapshot, what is held for the gang's next stage and by the reservation that it names.
func (i *Info) ForgetOwnCapacity(snapshot *placement.Snapshot) { i.entry.forgetOwnCapacity(snapshot) }

// ToPlace returns what the queue would place, and prepares a snapshot for that question. The gang must want capacity.
func (i *Info) ToPlace(snapshot *placement.Snapshot) *workload.Gang {
	i.ForgetOwnCapacity(snapshot)
	return i.entry.toPlace()
}

// Whole returns all the members, with the released ones as survivors, and prepares a snapshot
// for a question about them. The state must be the roster's.
func (i *Info) Whole(snapshot *placement.Snapshot) (*workload.Gang, error) {
	i.ForgetOwnCapacity(snapshot)
	return i.entry.arrangeIn(snapshot.State())
}

// arrangeIn is [gang.arrange] for any goroutine. A group is for only one.
func (g *gang) arrangeIn(state *model.State) (*workload.Gang, error) {
	own := *g
	own.Group = workload.ObjectsOf(state).Group(g.Identity, g.Pods())
	return own.arrange()
}

// CanTakeOver reports whether the queue would find nodes for the gang in a hold. The gang must want capacity.
func (i *Info) CanTakeOver(snapshot *placement.Snapshot, hold *pb.Fact) bool {
	defer snapshot.Checkpoint()()
	answer, err := placeOnHold(context.Background(), snapshot, i.ToPlace(snapshot), hold)
	return err == nil && answer.Fits() && len(answer.Report.NotEvaluated) == 0
}

// Version rises whenever the roster may have changed.
func (r *Result) Version() uint64 { return r.version }
