package evictions

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Limits on the plans of one cluster.
const (
	maxRunning = 16
	maxMoves   = 2000
	maxPods    = workload.MaxPods
)

// Draft is a plan that is not recorded yet. It does not change once it is made.
type Draft struct {
	key  fact.Key
	plan *pb.AppliedPlan
	// holds has one for each move.
	holds []*pb.Hold
	// released has the UIDs of each victim gang's released pods. If it gains any, the plan would leave them behind.
	released map[workload.Identity][]string
}

func newDraft(key fact.Key, p *pb.AppliedPlan) *Draft {
	return &Draft{key: key, plan: p, released: map[workload.Identity][]string{}}
}

func uidsOf(pods []*pb.Fact) (uids []string) {
	for _, pod := range pods {
		uids = append(uids, pod.Uid)
	}
	return uids
}

// joinGatedReplicas makes one victim of the independent replicas of a workload that Isoline places. They are one gang
// to the queue, and a gang has only one planned hold.
func (c Cluster) joinGatedReplicas(victims []*disruption.Victim) (joined []*disruption.Victim) {
	byWorkload := map[*running.Workload]*disruption.Victim{}
	for _, v := range victims {
		if !v.Workload.Independent || !c.replacementIsGated(v.Pods[0].Fact) {
			joined = append(joined, v)
			continue
		}
		all := byWorkload[v.Workload]
		if all == nil {
			all = &disruption.Victim{Workload: v.Workload}
			byWorkload[v.Workload], joined = all, append(joined, all)
		}
		all.Pods, all.To = append(all.Pods, v.Pods...), append(all.To, v.To...)
	}
	return joined
}

// addVictim adds a workload that loses pods. To, which may be empty, has nodes for their replacements.
// Size is how many pods the workload has once it runs again.
func (d *Draft) addVictim(c Cluster, id workload.Identity, pods []*pb.Fact, to []placement.Pin, size int) {
	m, hold := d.add(c, id, to)
	m.Size, m.Gated = uint32(size), c.replacementsAreGated(pods)
	for _, pod := range pods {
		m.Pods = append(m.Pods, &pb.PodReference{Namespace: pod.Key.Namespace, Name: pod.Key.Name, Uid: pod.Uid})
		if ref := fact.Controller(pod); ref != nil && !slices.Contains(m.ControllerUids, ref.Uid) {
			m.ControllerUids = append(m.ControllerUids, ref.Uid)
			if kind := workload.OwnerKind(ref); kind != pb.Kind_KIND_UNSPECIFIED {
				m.Controllers = append(m.Controllers, &pb.Key{Kind: kind, Namespace: id.Namespace, Name: ref.Name})
			}
		}
	}
	if !m.Gated {
		m.Hold += ":" + pods[0].Uid // no gang takes it over, and each pod of a Deployment has its own
		return
	}
	hold.Awaited, hold.Confines = m.Pods, len(to) > 0
	if gang := c.Gangs.Find(id); gang != nil {
		d.released[id] = uidsOf(gang.Released())
	}
}

// addTarget adds the workload that the victims make capacity for. It comes last.
func (d *Draft) addTarget(c Cluster, id workload.Identity, to []placement.Pin) {
	m, hold := d.add(c, id, to)
	m.Gated = true
	for _, victim := range d.plan.Moves {
		hold.Awaited = append(hold.Awaited, victim.Pods...)
	}
}

func (d *Draft) add(c Cluster, id workload.Identity, to []placement.Pin) (*pb.Move, *pb.Hold) {
	m := &pb.Move{Namespace: id.Namespace, Kind: id.Kind, Name: id.Name, Uid: id.UID, Hold: gangs.PlannedHoldKey(id).Name}
	nodes := sets.New[string]()
	for _, pin := range to {
		nodes.Insert(pin.Node)
	}
	m.ToNodes = sets.List(nodes)
	m.ToDomain = c.domainOf(m.ToNodes)
	hold := gangs.HoldFor(to)
	d.plan.Moves, d.holds = append(d.plan.Moves, m), append(d.holds, hold)
	return m, hold
}

// assignID gives an automatic plan an id. The revision tells it from an earlier one with the same steps.
func (d *Draft) assignID(state *model.State) {
	digest := sha256.Sum256(fmt.Appendln(nil, state.Cluster, d.key, state.Revision, d.plan.WaitingUids))
	d.plan.Id = fmt.Sprintf("%x", digest[:8])
}

// records returns the decision to start the plan.
func (d *Draft) records(now time.Time) []*pb.Delta {
	created := timestamppb.New(now)
	deltas := []*pb.Delta{
		fact.Put(&pb.Fact{Key: d.key.Proto(), CreateTime: created, Body: &pb.Fact_AppliedPlan{AppliedPlan: d.plan}}),
		(&appliedPlan{key: d.key}).putProgress(&pb.PlanProgress{State: pb.PlanState_PLAN_STATE_RUNNING, Deadline: timestamppb.New(now.Add(progressTimeout))}),
	}
	for i, m := range d.plan.Moves {
		hold := &pb.Hold{
			Pins: d.holds[i].Pins, Templates: d.holds[i].Templates, Awaited: d.holds[i].Awaited, Confines: d.holds[i].Confines,
			Holder: holder(d.plan.Id), ExpireTime: timestamppb.New(now.Add(maxDuration + settleTime)),
		}
		deltas = append(deltas, fact.Put(&pb.Fact{Key: (&move{Move: m}).holdKey().Proto(), CreateTime: created, Body: &pb.Fact_Hold{Hold: hold}}))
	}
	return deltas
}

// asIfRecorded returns a checker for the cluster as it would be with the plan's records, and the plan there.
func (c *checker) asIfRecorded(d *Draft) (*checker, *appliedPlan) {
	fork := c.State.Fork()
	for _, delta := range d.records(c.Now) {
		fork.Apply(proto.CloneOf(delta)) // it takes ownership
	}
	with := &checker{Cluster: c.Cluster, assumeOffers: c.assumeOffers, evicting: c.evicting}
	with.State, _ = fork.Publish(c.State.Position)
	return with, readPlan(with.State, d.key)
}

// joinsQueueWhole reports whether a move's pods have never had the gate, and their replacements will be one gang of the move's name.
func (c Cluster) joinsQueueWhole(m *move) bool {
	objects := workload.ObjectsOf(c.State)
	return !slices.ContainsFunc(m.live, func(pod *pb.Fact) bool { return isPinned(pod) || objects.Identify(pod) != m.identity() })
}

// validate says why a draft, which may come from an earlier state, must not be recorded in this one, or returns nil.
func (c *checker) validate(d *Draft) error {
	if len(c.running) >= maxRunning {
		return fmt.Errorf("%d plans are running already", len(c.running))
	}
	taken, holds := sets.New[string](), sets.New[fact.Key]()
	for _, other := range c.running {
		taken.Insert(uidsOf(livePods(other.moves))...)
	}
	with, p := c.asIfRecorded(d)
	for _, m := range p.moves {
		switch gang := c.Gangs.Find(m.identity()); {
		case c.State.Get(m.holdKey()) != nil || holds.Has(m.holdKey()) || taken.HasAny(uidsOf(m.live)...):
			return fmt.Errorf("%s is part of another plan", m)
		case len(m.live) < len(m.Pods):
			return fmt.Errorf("%s has lost a pod", m)
		case m.isTarget() || !m.Gated:
		case gang == nil && c.joinsQueueWhole(m):
		case gang == nil:
			return fmt.Errorf("%s is not one whole gang in Isoline's queue", m)
		case gang.Releasing() || !slices.Equal(uidsOf(gang.Released()), d.released[m.identity()]):
			return fmt.Errorf("the pods of %s have changed", m)
		}
		holds.Insert(m.holdKey())
	}
	var refusal string
	if pods := livePods(p.moves); len(pods) > 0 {
		refusal = disruption.Refusal(c.State, slices.Concat(c.evicting, pods))
	}
	if why := cmp.Or(refusal, with.obstacle(p, nil)); why != "" {
		return errors.New(why)
	}
	// The later stages are checked in their turn, but a plan should not begin if it cannot end.
	removeVictims(with.snapshot(), p.moves)
	for _, m := range p.moves {
		if m.Stage > p.stage && len(m.ToNodes) > 0 && !with.fits(m) {
			return errors.New(noLongerFits(m))
		}
	}
	return nil
}
