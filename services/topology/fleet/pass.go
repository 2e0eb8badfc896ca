package fleet

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
	"github.com/isoline-project/isoline/services/topology/fleet/schedule"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// pass is one update's picture of the capacity in the fleet. It works out only what
// it is asked for, and is not kept.
type pass struct {
	*Result
	state    *model.State
	settings *pb.FleetSettings
	now      time.Time

	pools map[string]*room.Pool
	// shortfalls says, by cluster and shape, for how many allotted replicas there is no capacity any more.
	shortfalls map[string]map[room.ShapeID]int64
	// allotted is what the records keep in each cluster, by shape; nil until it is needed.
	allotted map[string]map[room.Shape]int64
	// proposals is what this pass has proposed in each cluster, and not yet taken from its pool.
	proposals map[string][]proposal
	census    map[namespace]room.Census
}

type proposal struct {
	shape    room.Shape
	replicas int64
}

type namespace struct{ cluster, name string }

func newPass(r *Result, in *plan.Input) *pass {
	return &pass{
		Result: r, state: in.State, settings: in.State.Settings().GetFleet(), now: in.Now,
		pools: map[string]*room.Pool{}, shortfalls: map[string]map[room.ShapeID]int64{},
		proposals: map[string][]proposal{}, census: map[namespace]room.Census{},
	}
}

// awaited yields, by cluster, how many of an allotment's pods are still to appear.
func (p *pass) awaited(a *allotment) iter.Seq2[string, int32] {
	return func(yield func(string, int32) bool) {
		if !p.now.Before(a.expiry) {
			return
		}
		for _, r := range a.reserved {
			n := min(r.Replicas, a.expected(r.Cluster)-p.appeared(a.binding.GetBinding(), r))
			if n > 0 && !yield(r.Cluster, n) {
				return
			}
		}
	}
}

// unwritten returns, by cluster, the part of an allotment's capacity that the binding does not
// have yet. It counts as used for all others, but the binding itself may choose it again.
func (p *pass) unwritten(a *allotment) map[string]int32 {
	own := map[string]int32{}
	for cluster, n := range p.awaited(a) {
		if growth := a.expected(cluster) - replicasIn(a.binding.GetBinding().Clusters, cluster); growth > 0 {
			own[cluster] = min(n, growth)
		}
	}
	return own
}

func (p *pass) reservesCapacity(a *allotment) bool {
	for range p.awaited(a) {
		return true
	}
	return false
}

// appeared counts the binding's pods that the cluster's capacity already accounts for.
func (p *pass) appeared(b *pb.Binding, r *pb.AllottedRoom) int32 {
	peer, watched := p.peers[r.Cluster]
	if !watched {
		if p.summaries[r.Cluster]["pods"] == r.SummaryPods {
			return 0
		}
		return b.ReadyReplicas[r.Cluster]
	}
	where := namespace{r.Cluster, b.Resource.GetNamespace()}
	if p.census[where] == nil {
		p.census[where] = room.TakeCensus(peer.State, where.name)
	}
	return p.census[where].Bound(b.Resource.GetKind(), b.Resource.GetName())
}

// capacity returns how many more replicas fit in a cluster beside all that is allotted or proposed.
func (p *pass) capacity(shape room.Shape, cluster string) int64 {
	if p.stale.Has(cluster) {
		return schedule.Stale
	}
	peer, watched := p.peers[cluster]
	pool := p.pools[cluster]
	if pool == nil {
		if watched {
			pool = room.OnNodes(peer.State, p.now)
		} else {
			pool = room.InSummary(p.summaries[cluster])
		}
		p.pools[cluster] = pool
		allotted, shortfalls := p.allottedIn(cluster), map[room.ShapeID]int64{}
		for _, s := range slices.SortedFunc(maps.Keys(allotted), func(a, b room.Shape) int { return cmp.Compare(a.ID, b.ID) }) {
			if short := allotted[s] - pool.Take(s, allotted[s]); short > 0 {
				shortfalls[s.ID] = short
			}
		}
		p.shortfalls[cluster] = shortfalls
	}
	for _, c := range p.proposals[cluster] {
		pool.Take(c.shape, c.replicas)
	}
	delete(p.proposals, cluster)
	return pool.Count(shape)
}

// stillThere returns for how many of a binding's own allotted replicas a cluster has capacity, once all
// other allotments have theirs. It must follow a call of capacity for that cluster.
func (p *pass) stillThere(shape room.Shape, cluster string, own int64) int64 {
	for id, short := range p.shortfalls[cluster] {
		if id != shape.ID { // it is not known how much of the binding's capacity those replicas need
			return 0
		}
		own -= short
	}
	return max(own, 0)
}

func (p *pass) allottedIn(cluster string) map[room.Shape]int64 {
	if p.allotted == nil {
		p.allotted = map[string]map[room.Shape]int64{}
		shapes := map[room.ShapeID]room.Shape{}
		for _, a := range p.allotments {
			if _, ok := shapes[a.shape.ID]; !ok {
				shapes[a.shape.ID] = a.shape
			}
			for cluster, n := range p.awaited(a) {
				if p.allotted[cluster] == nil {
					p.allotted[cluster] = map[room.Shape]int64{}
				}
				p.allotted[cluster][shapes[a.shape.ID]] += int64(n)
			}
		}
	}
	return p.allotted[cluster]
}

// propose asks to record a verdict, and counts its capacity as used from now on. Capacity
// that the verdict gives up is free only once the binding says so.
func (p *pass) propose(a *allotment, verdict schedule.Verdict) plan.Decision {
	b := a.binding.GetBinding()
	awaited, own := maps.Collect(p.awaited(a)), p.unwritten(a)
	for _, share := range verdict.Clusters {
		if growth := share.Replicas - replicasIn(b.Clusters, share.Cluster) - own[share.Cluster]; growth > 0 {
			p.proposals[share.Cluster] = append(p.proposals[share.Cluster], proposal{a.shape, int64(growth)})
			awaited[share.Cluster] += growth
		}
	}
	choice := &pb.Allotment{Clusters: verdict.Clusters, Term: verdict.Term, RescheduleTime: b.RescheduleTime, FleetDigest: p.digest}
	for _, cluster := range slices.Sorted(maps.Keys(awaited)) {
		choice.Rooms = append(choice.Rooms, &pb.AllottedRoom{Cluster: cluster, Replicas: awaited[cluster], SummaryPods: p.summaries[cluster]["pods"]})
		if most := a.expected(cluster); own[cluster] > 0 && most > replicasIn(verdict.Clusters, cluster) {
			choice.Overtaken = append(choice.Overtaken, &pb.ClusterShare{Cluster: cluster, Replicas: most})
		}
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
