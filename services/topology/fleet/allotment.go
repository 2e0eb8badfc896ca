package fleet

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
	"github.com/isoline-project/isoline/services/topology/fleet/schedule"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

func allotmentKey(binding fact.Key) fact.Key {
	binding.Kind = pb.Kind_KIND_ALLOTMENT
	return binding
}

func bindingKey(allotment fact.Key) fact.Key {
	if allotment.Kind = pb.Kind_KIND_RESOURCE_BINDING; allotment.Namespace == "" {
		allotment.Kind = pb.Kind_KIND_CLUSTER_RESOURCE_BINDING
	}
	return allotment
}

// pass is one update's picture of the room in the fleet. It works out only what
// it is asked for, and is not kept.
type pass struct {
	*Result
	state    *model.State
	settings *pb.FleetSettings
	now      time.Time

	// claims is, by cluster, the room that is spent but not yet taken from its pool.
	// The recorded allotments are added in front on first use.
	claims      map[string][]claim
	hasRecorded bool
	pools       map[string]*room.Pool
	census      map[[2]string]room.Census
}

type claim struct {
	shape    room.Shape
	replicas int64
}

func newPass(r *Result, in *plan.Input) *pass {
	return &pass{
		Result: r, state: in.State, settings: in.State.Settings().GetFleet(), now: in.Now,
		claims: map[string][]claim{}, pools: map[string]*room.Pool{}, census: map[[2]string]room.Census{},
	}
}

// allotment is a binding with its record, either of which may be nil.
type allotment struct {
	binding, record *pb.Fact
	expired         bool
	// written is true if the binding holds the recorded choice, and due if it is still to be given it.
	written, due bool
}

func (p *pass) allotment(key fact.Key) allotment {
	a := allotment{binding: p.state.Get(key), record: p.state.Get(allotmentKey(key))}
	if a.record == nil {
		return a
	}
	b, choice := a.binding.GetBinding(), a.record.GetAllotment()
	// The record of a binding that is gone, or of another of the same name, holds nothing.
	orphan := b == nil || a.binding.Uid != a.record.Uid
	a.expired = orphan || !p.now.Before(p.expiry(a.record))
	if !orphan {
		unchanged := a.binding.Generation == a.record.Generation
		a.written = sameShares(b.Clusters, choice.GetClusters()) && (!unchanged || placementApplied(b))
		a.due = !a.written && unchanged && !a.expired && choice.GetFleetDigest() == p.digest
	}
	return a
}

func (p *pass) expiry(record *pb.Fact) time.Time {
	timeout := DefaultAllotmentTimeout
	if set := p.settings.GetAllotmentTimeout().AsDuration(); set > 0 {
		timeout = set
	}
	return record.CreateTime.AsTime().Add(timeout)
}

// outstanding returns the part of an allotment's room whose pods are still to appear.
func (p *pass) outstanding(a allotment) (rooms []*pb.AllottedRoom) {
	if a.record == nil || a.expired {
		return nil
	}
	b, choice := a.binding.GetBinding(), a.record.GetAllotment()
	for _, r := range choice.GetRooms() {
		expected := replicasIn(b.Clusters, r.Cluster)
		if a.due { // It may be written, or it may yet be overtaken.
			expected = max(expected, replicasIn(choice.Clusters, r.Cluster))
		}
		if n := min(r.Replicas, expected-p.appeared(b, r)); n > 0 {
			rooms = append(rooms, &pb.AllottedRoom{Cluster: r.Cluster, Replicas: n, SummaryPods: r.SummaryPods})
		}
	}
	return rooms
}

// appeared counts the binding's pods that the cluster's room already accounts for.
func (p *pass) appeared(b *pb.Binding, r *pb.AllottedRoom) int32 {
	peer, watched := p.peers[r.Cluster]
	if !watched {
		if p.summary(r.Cluster)["pods"] == r.SummaryPods {
			return 0
		}
		return b.ReadyReplicas[r.Cluster]
	}
	where := [2]string{r.Cluster, b.Resource.GetNamespace()}
	if p.census[where] == nil {
		p.census[where] = room.TakeCensus(peer.State, b.Resource.GetNamespace())
	}
	return p.census[where].Bound(b.Resource.GetKind(), b.Resource.GetName())
}

func (p *pass) summary(cluster string) map[string]int64 {
	return p.state.Get(memberKey(cluster)).GetMemberCluster().GetFree()
}

// room returns how many more replicas fit in a cluster beside all that is allotted or proposed.
func (p *pass) room(shape room.Shape, cluster string) int64 {
	peer, watched := p.peers[cluster]
	if watched && (!peer.Watched || slices.ContainsFunc(room.Needs, func(k pb.Kind) bool { return !peer.State.Complete(k) })) {
		return schedule.Stale
	}
	p.claimRecorded()
	pool := p.pools[cluster]
	if pool == nil {
		if watched {
			pool = room.OnNodes(peer.State, p.now)
		} else {
			pool = room.InSummary(p.summary(cluster))
		}
		p.pools[cluster] = pool
	}
	for _, c := range p.claims[cluster] {
		pool.Take(c.shape, c.replicas)
	}
	delete(p.claims, cluster)
	return pool.Count(shape)
}

func (p *pass) claimRecorded() {
	if p.hasRecorded {
		return
	}
	proposed := p.claims
	p.claims, p.hasRecorded = map[string][]claim{}, true
	for record := range p.state.All(pb.Kind_KIND_ALLOTMENT) {
		a := p.allotment(bindingKey(fact.KeyOf(record)))
		for _, r := range p.outstanding(a) {
			p.claims[r.Cluster] = append(p.claims[r.Cluster], claim{room.ShapeOf(a.binding.GetBinding().Replica), int64(r.Replicas)})
		}
	}
	for cluster, claims := range proposed {
		p.claims[cluster] = append(p.claims[cluster], claims...)
	}
}

// propose asks to record a verdict, and counts its room as spent from now on. Room
// that the verdict gives up is free only once the binding says so.
func (p *pass) propose(a allotment, shape room.Shape, verdict schedule.Verdict) plan.Decision {
	b := a.binding.GetBinding()
	choice := &pb.Allotment{Clusters: verdict.Clusters, Term: verdict.Term, RescheduleTime: b.RescheduleTime, FleetDigest: p.digest}
	awaited := map[string]int32{}
	for _, r := range p.outstanding(a) {
		awaited[r.Cluster] = r.Replicas
	}
	for _, share := range verdict.Clusters {
		if growth := int64(share.Replicas - replicasIn(b.Clusters, share.Cluster)); growth > 0 {
			p.claims[share.Cluster] = append(p.claims[share.Cluster], claim{shape, growth})
			awaited[share.Cluster] += int32(growth)
		}
	}
	for _, cluster := range slices.Sorted(maps.Keys(awaited)) {
		choice.Rooms = append(choice.Rooms, &pb.AllottedRoom{Cluster: cluster, Replicas: awaited[cluster], SummaryPods: p.summary(cluster)["pods"]})
	}

	key := fact.KeyOf(a.binding)
	p.proposed.Insert(key)
	return plan.Decision{Delta: fact.Put(&pb.Fact{
		Key:        allotmentKey(key).Proto(),
		Uid:        a.binding.Uid,
		Generation: a.binding.Generation,
		CreateTime: timestamppb.New(p.now),
		Body:       &pb.Fact_Allotment{Allotment: choice},
	})}
}

func replicasIn(shares []*pb.ClusterShare, cluster string) (n int32) {
	for _, share := range shares {
		if share.Cluster == cluster {
			n += max(share.Replicas, 0)
		}
	}
	return n
}

func sameShares(a, b []*pb.ClusterShare) bool {
	return slices.EqualFunc(schedule.Sorted(a), schedule.Sorted(b), func(x, y *pb.ClusterShare) bool {
		return x.Cluster == y.Cluster && x.Replicas == y.Replicas
	})
}

func placementApplied(b *pb.Binding) bool { return proto.Equal(b.AppliedPlacement, b.Placement) }
