package fleet

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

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

// allotment is a binding with its record, either of which may be nil. It holds
// until one of them changes, or the fleet's digest does.
type allotment struct {
	binding, record *pb.Fact
	shape           room.Shape
	// expiry is zero if there is no record of this very binding.
	expiry time.Time
	// written is true if the binding holds the recorded choice, and current if
	// nothing that the choice rests on has changed.
	written, current bool
}

func readAllotment(state *model.State, key fact.Key, fleetDigest uint64) *allotment {
	a := &allotment{binding: state.Get(key), record: state.Get(allotmentKey(key))}
	b, choice := a.binding.GetBinding(), a.record.GetAllotment()
	a.shape = room.ShapeOf(b.GetReplica())
	if b == nil || choice == nil || a.binding.Uid != a.record.Uid {
		return a
	}
	timeout := DefaultAllotmentTimeout
	if set := state.Settings().GetFleet().GetAllotmentTimeout().AsDuration(); set > 0 {
		timeout = set
	}
	a.expiry = a.record.CreateTime.AsTime().Add(timeout)
	unchanged := a.binding.Generation == a.record.Generation
	a.written = sameShares(b.Clusters, choice.Clusters) && (!unchanged || placementApplied(b))
	a.current = unchanged && choice.FleetDigest == fleetDigest
	return a
}

// due reports whether the recorded choice is still to be written.
func (a *allotment) due(now time.Time) bool { return !a.written && a.current && now.Before(a.expiry) }

// expected returns how many of the binding's pods a cluster may come to run. A
// choice that is due may be written, or may yet be overtaken.
func (a *allotment) expected(cluster string, now time.Time) int32 {
	n := replicasIn(a.binding.GetBinding().Clusters, cluster)
	if a.due(now) {
		return max(n, replicasIn(a.record.GetAllotment().Clusters, cluster))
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
