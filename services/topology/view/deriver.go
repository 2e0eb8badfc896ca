package view

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/evictions"
	"github.com/isoline-project/isoline/services/topology/fleet"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/hypernodes"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/podgroups"
	"github.com/isoline-project/isoline/services/topology/readiness"
)

// Deriver turns one cluster's deltas into views. It is for one goroutine.
type Deriver struct {
	builder *model.Builder
	domains *domains.Builder
	gangs   *gangs.Result
	results []result
	// next is the first revision that no view reflects; zero before the first view.
	next uint64
}

type result struct {
	plan.Result
	feature pb.Feature
	outputs *plan.Outputs
	tasks   *tasks
	// last is the result's plan in the latest view.
	last *Plan
}

func newResult(feature pb.Feature, r plan.Result) result {
	return result{r, feature, plan.NewOutputs(feature), &tasks{}, &Plan{}}
}

// NewDeriver starts from an empty cluster.
func NewDeriver(cluster string) *Deriver {
	tree := domains.NewBuilder()
	g := gangs.New(domains.Needs()...)
	return &Deriver{
		builder: model.NewBuilder(cluster),
		domains: tree,
		gangs:   g,
		results: []result{
			newResult(pb.Feature_FEATURE_HYPERNODES, hypernodes.NewPublisher(tree)),
			newResult(pb.Feature_FEATURE_READINESS, readiness.New()),
			newResult(pb.Feature_FEATURE_PODGROUPS, podgroups.New()),
			newResult(pb.Feature_FEATURE_GANGS, g),
			newResult(pb.Feature_FEATURE_BINDINGS, fleet.New()),
			newResult(pb.Feature_FEATURE_EVICTIONS, evictions.New(g)), // after the gangs, which it reads
		},
	}
}

// Replace puts another result in the place of a feature's own, as tests do to inject
// faults. It must be called before the first Derive.
func (d *Deriver) Replace(feature pb.Feature, r plan.Result) {
	for i := range d.results {
		if d.results[i].feature == feature {
			d.results[i] = newResult(feature, r)
		}
	}
}

// Apply takes ownership of deltas, which the next view will reflect.
func (d *Deriver) Apply(deltas ...*pb.Delta) { d.builder.Apply(deltas...) }

// DeriveInput is what one derivation reads besides the facts.
type DeriveInput struct {
	Position    model.Position
	Now         time.Time
	Traceparent string
	// Peers returns the other clusters, by name. It may be nil.
	Peers func() []plan.Peer
	// Writable is [plan.Input.Writable]. It may be nil.
	Writable func(pb.Feature) bool
	// Background is [plan.Input.Background]. It may be nil.
	Background func(task func(context.Context))
}

// Derive brings every result up to date. The view's AgentStatus is left to the caller.
func (d *Deriver) Derive(m DeriveInput) *View {
	state, changes := d.builder.Publish(m.Position)
	d.domains.Update(state, changes)
	v := &View{State: state, Tree: d.domains.Tree(), Levels: d.domains.Levels()}
	v.readsPeers = slices.ContainsFunc(d.results, func(r result) bool {
		reader, ok := r.Result.(plan.PeerReader)
		return ok && reader.ReadsPeers(state)
	})
	if m.Peers != nil && v.readsPeers {
		v.Peers = m.Peers()
	}
	cause := plan.Cause{Revision: state.Revision, First: cmp.Or(d.next, state.Revision+1), Traceparent: m.Traceparent}
	d.next = state.Revision + 1
	for _, r := range d.results {
		extended, background := r.tasks.begin(cause, m.Background)
		r.outputs.Begin(extended)
		in := &plan.Input{State: state, Changes: changes, Now: m.Now, Tree: v.Tree, Peers: v.Peers, Writable: m.Writable, Background: background}
		v.Wake = plan.Earliest(v.Wake, r.Update(in, r.outputs))

		p := Plan{Feature: r.feature, Needs: r.Needs(), Page: r.outputs.Snapshot(), brake: r.last.brake}
		if !p.SameRisks(r.last.Page) || !p.brake.stillValid(changes, m.Now) {
			p.brake = applyBrake(state, p.Feature, p.Page, m.Now)
		}
		*r.last = p
		v.Wake = plan.Earliest(v.Wake, p.brake.wake)
		v.Plans = append(v.Plans, p)
	}
	v.Gangs = d.gangs.Roster()
	return v
}

// ReadsPeers reports whether the cluster's results depend on other clusters.
func (v *View) ReadsPeers() bool { return v.readsPeers }

// Peer returns v as the results of another cluster see it.
func (v *View) Peer(now time.Time) plan.Peer {
	return plan.Peer{State: v.State, Tree: v.Tree, Watched: v.Watched(now)}
}

// Listed returns the record that a kind is fresh after a list. It has the time only if a
// [plan.ListTimeReader] asks for that, so listing any other kind again changes nothing.
func Listed(kind pb.Kind, at time.Time) *pb.Fact {
	if slices.Contains(listTimeKinds(), kind) {
		return fact.Listed(kind, at)
	}
	return fact.Freshness(kind, pb.FreshnessState_FRESHNESS_STATE_FRESH, "")
}

var listTimeKinds = sync.OnceValue(func() (kinds []pb.Kind) {
	for _, r := range NewDeriver("").results {
		if reader, ok := r.Result.(plan.ListTimeReader); ok {
			kinds = append(kinds, reader.ListTimeKinds()...)
		}
	}
	return kinds
})

// Of returns the view of a cluster that consists of exactly these facts. It takes
// ownership of them, as [model.Builder.Apply] does.
func Of(cluster string, facts []*pb.Fact, now time.Time) *View {
	return detached(cluster, facts, DeriveInput{Now: now})
}

// OfAll is [Of] for several clusters, whose results see each other as those of a live fleet do.
// The views are in order of name.
func OfAll(clusters map[string][]*pb.Fact, now time.Time) []*View {
	names := slices.Sorted(maps.Keys(clusters))
	views := map[string]*View{} // nil while a view is being derived
	var of func(string) *View
	peers := func() (others []plan.Peer) {
		for _, name := range names {
			if v := of(name); v != nil {
				others = append(others, v.Peer(now))
			}
		}
		return others
	}
	of = func(name string) *View {
		if _, begun := views[name]; !begun {
			views[name] = nil
			views[name] = detached(name, clusters[name], DeriveInput{Now: now, Peers: peers})
		}
		return views[name]
	}
	all := make([]*View, len(names))
	for i, name := range names {
		all[i] = of(name)
	}
	return all
}

func detached(cluster string, facts []*pb.Fact, in DeriveInput) *View {
	d := NewDeriver(cluster)
	for _, kind := range fact.Kinds() {
		if fact.Watched(kind) && !leftOut(kind, facts) {
			d.Apply(fact.Put(Listed(kind, in.Now)))
		}
	}
	for _, f := range facts {
		d.Apply(fact.Put(f))
	}
	v := d.Derive(in)
	v.Detached = true
	return v
}

// leftOut reports whether some facts show that a kind was left out of them, rather than empty.
// Devices would otherwise count as missing or as free, and pods would wait for their owners.
func leftOut(kind pb.Kind, facts []*pb.Fact) bool {
	var needs func(*pb.Fact) bool
	switch kind {
	case pb.Kind_KIND_RESOURCE_SLICE:
		needs = func(f *pb.Fact) bool { return f.GetDeviceClass() != nil }
	case pb.Kind_KIND_DEVICE_CLASS:
		needs = func(f *pb.Fact) bool { return f.GetResourceSlice() != nil }
	case pb.Kind_KIND_RESOURCE_CLAIM:
		needs = func(f *pb.Fact) bool {
			pod := f.GetPod()
			return pod.GetNodeName() != "" && !fact.Finished(pod) && len(pod.GetSpec().GetResourceClaims()) > 0
		}
	default:
		if !slices.Contains(kinds.Owners, kinds.ByID(kind)) {
			return false
		}
		needs = func(f *pb.Fact) bool { return f.GetPod() != nil }
	}
	return slices.ContainsFunc(facts, needs) && !slices.ContainsFunc(facts, func(f *pb.Fact) bool { return f.GetKey().GetKind() == kind })
}
