// Package fleet schedules Karmada's bindings, as a result of the cluster that is
// Karmada's API server.
//
// A choice of clusters takes three steps, each derived once the one before is
// observed: it is recorded as an allotment, written to the binding's spec, and
// reported in its status. The status comes last so that it can name the
// generation that the spec write raised. The allotment stays until the pods
// appear, and its capacity counts as used for every other binding.
package fleet

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// What empty settings stand for.
const (
	DefaultSchedulerName    = "isoline"
	DefaultAllotmentTimeout = 5 * time.Minute
)

// recheckInterval is the least time between two checks of the capacity in the
// members, whose pods may change many times a second.
const recheckInterval = 500 * time.Millisecond

var bindingKinds = []pb.Kind{pb.Kind_KIND_RESOURCE_BINDING, pb.Kind_KIND_CLUSTER_RESOURCE_BINDING}

// Result is the [plan.Result] for bindings. A binding that is placed is looked at
// again only if it changes, a Cluster does in more than its summary, or a member
// turns stale or fresh.
type Result struct {
	// clusters is the member clusters by name, and digest covers all of them but their capacity.
	clusters  []*pb.Fact
	digest    uint64
	summaries map[string]map[string]int64
	// peers is the watched members as last seen, and stale those whose capacity is not known.
	peers map[string]plan.Peer
	stale sets.Set[string]

	// allotments is the bindings that have a recorded allotment, or are assumed to have lost one.
	allotments map[fact.Key]*allotment
	// proposed is the bindings whose allotment is asked for but not recorded.
	proposed sets.Set[fact.Key]
	waiting  waitingList

	// capacityChanged is true if capacity may have changed since the last recheck.
	capacityChanged bool
	lastRecheck     time.Time
	// expiry is when the next allotment times out or reaches its send deadline, or earlier; zero if none will.
	expiry time.Time
}

// New returns the result for a cluster with no facts.
func New() *Result {
	return &Result{allotments: map[fact.Key]*allotment{}, proposed: sets.New[fact.Key](), waiting: newWaitingList()}
}

// Needs implements [plan.Result]. A stale member holds up nothing: it has no capacity.
func (*Result) Needs() []pb.Kind {
	return append([]pb.Kind{pb.Kind_KIND_SETTINGS, pb.Kind_KIND_MEMBER_CLUSTER}, bindingKinds...)
}

// ReadsPeers implements [plan.PeerReader]. Only Karmada's API server has bindings or allotments.
func (*Result) ReadsPeers(state *model.State) bool {
	return state.Count(pb.Kind_KIND_RESOURCE_BINDING)+state.Count(pb.Kind_KIND_CLUSTER_RESOURCE_BINDING)+state.Count(pb.Kind_KIND_ALLOTMENT) > 0
}

// ListTimeKinds implements [plan.ListTimeReader]. A restore is followed by a list, and may
// have lost allotments that were made before it.
func (*Result) ListTimeKinds() []pb.Kind { return slices.Clone(bindingKinds) }

// Update implements [plan.Result].
func (r *Result) Update(in *plan.Input, out *plan.Outputs) time.Time {
	dirty, needsCapacity := r.noteChanges(in)
	for key := range dirty {
		delete(r.allotments, key)
		if a := readAllotment(in.State, key, r.digest); a.record != nil || in.Now.Before(a.expiry) {
			r.allotments[key], r.capacityChanged = a, r.capacityChanged || a.record == nil
		}
	}

	p := newPass(r, in)
	expired := !r.expiry.IsZero() && !in.Now.Before(r.expiry)
	recheck := expired || r.capacityChanged && !in.Now.Before(r.lastRecheck.Add(recheckInterval))
	// A binding that may want capacity must not get it ahead of those that wait.
	if recheck || needsCapacity && r.capacityChanged {
		r.waiting.wake(p.capacity, dirty)
	}
	if recheck {
		r.recheckAllotments(p, dirty)
	}
	// Proposals depend on one another, so they are made again together.
	if recheck || len(dirty) > 0 {
		maps.Copy(dirty, r.proposed)
	}
	for _, key := range byPriority(in.State, dirty) {
		r.waiting.remove(key)
		r.proposed.Delete(key)
		out.Set(key.String(), p.derive(key))
	}

	if r.capacityChanged && len(r.proposed)+len(r.waiting.shapes)+len(r.allotments) > 0 {
		return plan.Earliest(r.expiry, r.lastRecheck.Add(recheckInterval))
	}
	return r.expiry
}

// noteChanges takes note of what has changed, and returns the bindings that it
// affects directly. needsCapacity is true if one of them may now want capacity.
func (r *Result) noteChanges(in *plan.Input) (dirty sets.Set[fact.Key], needsCapacity bool) {
	dirty = sets.New[fact.Key]()
	fleetChanged, affectsAll := false, false
	for _, change := range in.Changes {
		switch key := change.Key; key.Kind {
		case pb.Kind_KIND_MEMBER_CLUSTER, pb.Kind_KIND_SETTINGS:
			fleetChanged = true
		case pb.Kind_KIND_FRESHNESS:
			fleetChanged = fleetChanged || slices.Contains(r.Needs(), cmp.Or(change.New, change.Old).GetFreshness().GetKind())
		case pb.Kind_KIND_RESOURCE_BINDING, pb.Kind_KIND_CLUSTER_RESOURCE_BINDING:
			dirty.Insert(key)
			needsCapacity = needsCapacity || change.New.GetGeneration() != change.Old.GetGeneration()
			r.capacityChanged = r.capacityChanged || r.proposed.Has(key) || r.allotments[key] != nil
		case pb.Kind_KIND_ALLOTMENT:
			dirty.Insert(bindingKey(key))
			r.capacityChanged = true
		case pb.Kind_KIND_FAILURE:
			if target := fact.FromProto(cmp.Or(change.New, change.Old).GetFailure().GetTarget()); slices.Contains(bindingKinds, target.Kind) {
				dirty.Insert(target)
			}
		}
	}

	if fleetChanged {
		r.clusters, r.capacityChanged = slices.Collect(in.State.All(pb.Kind_KIND_MEMBER_CLUSTER)), true
		r.summaries = make(map[string]map[string]int64, len(r.clusters))
		for _, c := range r.clusters {
			r.summaries[c.Key.Name] = c.GetMemberCluster().GetFree()
		}
		if digest := fleetDigest(in.State); digest != r.digest {
			r.digest, affectsAll = digest, true
		}
	}

	peers, stale := map[string]plan.Peer{}, sets.New[string]()
	for _, peer := range in.Peers {
		if _, member := r.summaries[peer.State.Cluster]; member {
			peers[peer.State.Cluster] = peer
			if !peer.Watched || slices.ContainsFunc(room.Needs, func(k pb.Kind) bool { return !peer.State.Complete(k) }) {
				stale.Insert(peer.State.Cluster)
			}
		}
	}
	same := func(a, b plan.Peer) bool { return a.State == b.State && a.Watched == b.Watched }
	r.capacityChanged = r.capacityChanged || !maps.EqualFunc(peers, r.peers, same)
	affectsAll = affectsAll || !stale.Equal(r.stale)
	r.peers, r.stale = peers, stale

	if affectsAll {
		for _, kind := range bindingKinds {
			for binding := range in.State.All(kind) {
				dirty.Insert(fact.KeyOf(binding))
			}
		}
	}
	return dirty, needsCapacity || affectsAll
}

// recheckAllotments adds the bindings whose allotments keep no more capacity, or keep it
// for a choice that is no longer to be sent.
func (r *Result) recheckAllotments(p *pass, dirty sets.Set[fact.Key]) {
	r.capacityChanged, r.lastRecheck, r.expiry = false, p.now, time.Time{}
	for key, a := range r.allotments {
		if a.record == nil && !p.now.Before(a.expiry) {
			delete(r.allotments, key)
		} else if a.record != nil && (!p.reservesCapacity(a) || !a.sendable(p.now) && len(p.unwritten(a)) > 0) {
			dirty.Insert(key)
		}
		if a.sendable(p.now) {
			r.expiry = plan.Earliest(r.expiry, a.sendDeadline)
		} else if a.expiry.After(p.now) {
			r.expiry = plan.Earliest(r.expiry, a.expiry)
		}
	}
}

// fleetDigest covers all that affects every binding.
func fleetDigest(state *model.State) uint64 {
	hash := xxhash.New()
	add := func(f *pb.Fact) {
		_, digest, _ := fact.Encode(f)                                // a fact that was decoded can be encoded
		_, _ = hash.Write(binary.BigEndian.AppendUint64(nil, digest)) // never fails
	}
	add(&pb.Fact{Body: &pb.Fact_Settings{Settings: &pb.Settings{Fleet: state.Settings().GetFleet()}}})
	for _, kind := range bindingKinds {
		add(&pb.Fact{CreateTime: listedAt(state, kind)})
	}
	if state.Absent(pb.Kind_KIND_MEMBER_CLUSTER) {
		return ^hash.Sum64()
	}
	for f := range state.All(pb.Kind_KIND_MEMBER_CLUSTER) {
		c := f.GetMemberCluster()
		add(&pb.Fact{
			Key: f.Key, Labels: f.Labels, DeleteTime: f.DeleteTime, Malformed: f.Malformed,
			Body: &pb.Fact_MemberCluster{MemberCluster: &pb.MemberCluster{
				Provider: c.GetProvider(), Region: c.GetRegion(), Zones: c.GetZones(), Taints: c.GetTaints(), Apis: c.GetApis(),
			}},
		})
	}
	return hash.Sum64()
}

// byPriority orders bindings by priority, then by age.
func byPriority(state *model.State, keys sets.Set[fact.Key]) []fact.Key {
	bindings := make(map[fact.Key]*pb.Fact, len(keys))
	for key := range keys {
		bindings[key] = state.Get(key)
	}
	return slices.SortedFunc(maps.Keys(keys), func(a, b fact.Key) int {
		x, y := bindings[a], bindings[b]
		return cmp.Or(
			cmp.Compare(y.GetBinding().GetPriority(), x.GetBinding().GetPriority()),
			cmp.Compare(x.GetCreateTime().GetSeconds(), y.GetCreateTime().GetSeconds()),
			a.Compare(b),
		)
	})
}
