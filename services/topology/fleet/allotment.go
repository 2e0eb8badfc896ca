package fleet

import (
	"cmp"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
	"github.com/isoline-project/isoline/services/topology/fleet/schedule"
	"github.com/isoline-project/isoline/services/topology/model"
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

// allotment is a binding with its record, either of which may be nil. It is valid
// until one of them changes, or the fleet's digest does.
type allotment struct {
	binding, record *pb.Fact
	shape           room.Shape
	// reserved is kept until expiry, which is zero if there is no record of this
	// binding (by UID) and none can have been lost.
	reserved []*pb.AllottedRoom
	expiry   time.Time
	// sendDeadline is when it becomes too late to send the recorded choice: its write
	// must have ended, one way or the other, while its capacity is still kept.
	sendDeadline time.Time
	// written is true if the binding has the recorded choice, and current if
	// nothing that the choice rests on has changed.
	written, current bool
	// possible is the choices whose writes may yet land. A write that was sent cannot be
	// cancelled, but each is conditional on this generation of the binding, so at most one succeeds.
	possible [][]*pb.ClusterShare
}

func readAllotment(state *model.State, key fact.Key, fleetDigest uint64) *allotment {
	a := &allotment{binding: state.Get(key), record: state.Get(allotmentKey(key))}
	b, choice := a.binding.GetBinding(), a.record.GetAllotment()
	a.shape = room.ShapeOf(b.GetReplica())
	timeout := DefaultAllotmentTimeout
	if set := state.Settings().GetFleet().GetAllotmentTimeout().AsDuration(); set > 0 {
		timeout = set
	}
	if b == nil || choice == nil || a.binding.Uid != a.record.Uid {
		a.assumePlaced(listedAt(state, key.Kind), timeout)
		return a
	}
	a.reserved, a.expiry = choice.Rooms, a.record.CreateTime.AsTime().Add(timeout)
	a.sendDeadline = a.expiry.Add(-timeout / 5)
	unchanged := a.binding.Generation == a.record.Generation
	if unchanged {
		a.possible = [][]*pb.ClusterShare{choice.Clusters, choice.Overtaken}
	}
	a.written = sameShares(b.Clusters, choice.Clusters) && (!unchanged || placementApplied(b))
	a.current = unchanged && choice.FleetDigest == fleetDigest
	return a
}

// listedAt returns when a kind was last listed, or nil while it is not fresh. A list follows
// every restore of the database or of etcd, after which records and bindings may disagree.
func listedAt(state *model.State, kind pb.Kind) *timestamppb.Timestamp {
	return state.Get(fact.FreshnessKey(kind)).GetCreateTime()
}

// reportDelay allows for a status that is written some time after its spec.
const reportDelay = time.Minute

// assumePlaced reserves capacity for a binding that was placed before it was listed. A restore
// may have lost its record, and a dump has none.
func (a *allotment) assumePlaced(listed *timestamppb.Timestamp, timeout time.Duration) {
	b := a.binding.GetBinding()
	if listed == nil || len(b.GetClusters()) == 0 {
		return
	}
	placed := cmp.Or(b.Status.GetScheduleTime(), listed).AsTime()
	if placed.After(listed.AsTime().Add(reportDelay)) {
		return
	}
	a.expiry = placed.Add(timeout)
	for _, share := range b.Clusters {
		// No summary has so many pods, so the replicas that are ready count as having appeared.
		a.reserved = append(a.reserved, &pb.AllottedRoom{Cluster: share.Cluster, Replicas: share.Replicas, SummaryPods: math.MinInt64})
	}
}

// due reports whether the recorded choice is still to be written.
func (a *allotment) due(now time.Time) bool { return !a.written && a.current && now.Before(a.expiry) }

// sendable reports whether the recorded choice may be sent.
func (a *allotment) sendable(now time.Time) bool { return a.due(now) && now.Before(a.sendDeadline) }

// expected returns how many of the binding's pods a cluster may come to run.
func (a *allotment) expected(cluster string) int32 {
	n := replicasIn(a.binding.GetBinding().Clusters, cluster)
	for _, shares := range a.possible {
		n = max(n, replicasIn(shares, cluster))
	}
	return n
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
