package evictions

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

const (
	// progressTimeout is how long a plan may go without a move being done, besides its pods' grace periods.
	progressTimeout = 15 * time.Minute
	// maxDuration ends any plan. Its holds expire a little later, whatever else happens.
	maxDuration = 24 * time.Hour
	// blockedTimeout is how long a plan may fail its check. Watches lag behind each other, so brief failures are normal.
	blockedTimeout = time.Minute
	// settleTime is how long an eviction may still be in flight after its plan has ended. A writer gives up after half of it.
	settleTime = time.Minute
	// retention is how long a plan is kept after its end.
	retention = time.Hour
	// maxPlansInARow is how many plans may evict pods for one gang, unless the retention passes between two.
	maxPlansInARow = 3
)

// appliedPlan is a plan's records, with what one state says of its pods and holds.
type appliedPlan struct {
	*pb.AppliedPlan
	key      fact.Key
	created  time.Time
	progress *pb.PlanProgress
	moves    []*move
	// stage is the first with a move that is not done.
	stage uint32
}

// move is one workload of a plan: a victim, or the workload that the plan frees capacity for.
type move struct {
	*pb.Move
	index uint32
	// hold is nil once it has been taken over or removed.
	hold *pb.Fact
	// live is the pods that are still to be evicted, and terminating those that still take capacity.
	live, terminating []*pb.Fact
	// ended is the pods that have finished or are gone.
	ended []*pb.PodReference
	// evicted counts the pods that are deleted or gone. It leaves out those that have finished by themselves.
	evicted int
	// done and begun are from the recorded progress. A move has begun once it has lost a pod.
	done, begun bool
}

func planKey(of fact.Key) fact.Key {
	of.Kind = pb.Kind_KIND_APPLIED_PLAN
	return of
}

func progressKey(of fact.Key) fact.Key {
	of.Kind = pb.Kind_KIND_PLAN_PROGRESS
	return of
}

// keyFor returns the key of the plan that is made for a gang. A gang has one at most.
func keyFor(id workload.Identity) fact.Key { return planKey(gangs.PlannedHoldKey(id)) }

func podKey(ref *pb.PodReference) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_POD, Namespace: ref.Namespace, Name: ref.Name}
}

func nodeKey(name string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_NODE, Name: name} }

// readPlan returns nil if there is no such plan.
func readPlan(state *model.State, key fact.Key) *appliedPlan {
	record, progress := state.Get(key), state.Get(progressKey(key)).GetPlanProgress()
	if record.GetAppliedPlan() == nil || progress == nil {
		return nil
	}
	p := &appliedPlan{AppliedPlan: record.GetAppliedPlan(), key: key, created: record.CreateTime.AsTime(), progress: progress}
	done, begun := sets.New(progress.Done...), sets.New(progress.Begun...)
	for i, recorded := range p.Moves {
		m := &move{Move: recorded, index: uint32(i), done: done.Has(uint32(i)), begun: begun.Has(uint32(i))}
		// A gang's next plan gives its hold the same name.
		if hold := state.Get(m.holdKey()); hold.GetHold().GetHolder() == holder(p.Id) {
			m.hold = hold
		}
		for _, ref := range m.Pods {
			pod := state.Get(podKey(ref))
			if pod.GetUid() != ref.Uid || pod.DeleteTime != nil {
				m.evicted++
			}
			switch {
			case pod.GetUid() != ref.Uid || fact.Finished(pod.GetPod()):
				m.ended = append(m.ended, ref)
			case pod.DeleteTime != nil:
				m.terminating = append(m.terminating, pod)
			default:
				m.live = append(m.live, pod)
			}
		}
		p.moves = append(p.moves, m)
	}
	if i := slices.IndexFunc(p.moves, func(m *move) bool { return !m.done }); i >= 0 {
		p.stage = p.moves[i].Stage
	}
	return p
}

func holder(id string) string { return "plan " + id }

func (p *appliedPlan) running() bool { return p.progress.State == pb.PlanState_PLAN_STATE_RUNNING }

// settled reports whether the plan has ended, and none of its evictions can still arrive.
func (p *appliedPlan) settled(now time.Time) bool {
	return !p.running() && !now.Before(p.progress.EndTime.AsTime().Add(settleTime))
}

// automatic is false for an operator's plan.
func (p *appliedPlan) automatic() bool {
	return p.Cause == pb.EvictionCause_EVICTION_CAUSE_PREEMPTION || p.Cause == pb.EvictionCause_EVICTION_CAUSE_RESTART
}

// last returns the move of the gang that an automatic plan is for.
func (p *appliedPlan) last() *move { return p.moves[len(p.moves)-1] }

// target returns the move of the workload that the plan makes capacity for, or nil.
func (p *appliedPlan) target() *move {
	if len(p.moves) > 0 && p.last().isTarget() {
		return p.last()
	}
	return nil
}

// current returns the moves of the present stage that are not done.
func (p *appliedPlan) current() []*move {
	return slices.DeleteFunc(slices.Clone(p.moves), func(m *move) bool { return m.done || m.Stage != p.stage })
}

func livePods(moves []*move) (pods []*pb.Fact) {
	for _, m := range moves {
		pods = append(pods, m.live...)
	}
	return pods
}

// counts reports whether an ended plan counts toward its gang's limits: it has evicted a pod, or an operator has stopped it.
func (p *appliedPlan) counts() bool {
	return len(p.progress.Begun) > 0 || p.progress.State == pb.PlanState_PLAN_STATE_STOPPED
}

// inARow returns how many plans count toward the gang's limits, up to and including this one.
func (p *appliedPlan) inARow() uint32 {
	if p.counts() {
		return p.EarlierPlans + 1
	}
	return p.EarlierPlans
}

// stillWaits reports whether a gang, which may be nil, has one of the waiting pods that the plan was made for.
func (p *appliedPlan) stillWaits(gang *gangs.Info) bool {
	if gang == nil {
		return false
	}
	pods, uids := gang.Gated(), sets.New(p.WaitingUids...)
	if p.Cause == pb.EvictionCause_EVICTION_CAUSE_RESTART {
		pods = append(pods, gang.Stranded()...)
	}
	return slices.ContainsFunc(pods, func(pod *pb.Fact) bool { return uids.Has(pod.Uid) })
}

// limitReached says why an ended plan's gang, which may be nil, gets no further one, or returns "".
func (p *appliedPlan) limitReached(gang *gangs.Info) string {
	switch {
	case p.counts() && p.stillWaits(gang):
		return "nothing more is evicted for the same pods"
	case p.inARow() >= maxPlansInARow && gang != nil && gang.UID == p.last().Uid:
		return fmt.Sprintf("nothing more is evicted for it after %d plans in a row", maxPlansInARow)
	}
	return ""
}

func (m *move) isTarget() bool { return len(m.Pods) == 0 }

func (m *move) holdKey() fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_HOLD, Namespace: m.Namespace, Name: m.Hold}
}

func (m *move) identity() workload.Identity {
	return workload.Identity{Namespace: m.Namespace, Kind: m.Kind, Name: m.Name, UID: m.Uid}
}

func (m *move) String() string { return running.Name(m.identity()) }
