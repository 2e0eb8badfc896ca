package fleet_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

const gpu = "nvidia.com/gpu"

// fataler is a test or a property.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world feeds a result its own decisions and writes, as the service and a writer would.
type world struct {
	tb      testing.TB
	t       fataler
	hub     *model.Builder
	state   *model.State
	members []*member
	result  *fleet.Result
	outputs *plan.Outputs
	now     time.Time
	wake    time.Time
	// writes lists what was written, such as "web spec", and events the reasons emitted.
	writes, events []string
	// underWay is the writes that have been sent and have not landed.
	underWay []*pb.Intent
}

type member struct {
	*model.Builder
	plan.Peer
}

func (m *member) apply(deltas ...*pb.Delta) {
	m.Apply(deltas...)
	m.State, _ = m.Publish(model.Position{})
}

func newWorld(t testing.TB, clusters ...fleettest.Cluster) *world {
	w := &world{tb: t, t: t, hub: model.NewBuilder("hub"), result: fleet.New(), outputs: plan.NewOutputs(pb.Feature_FEATURE_BINDINGS), now: time.Unix(1e9, 0)}
	for _, c := range clusters {
		w.put(c.YAML())
	}
	w.update()
	return w
}

// watch gives a cluster a watcher, and a node for each number of GPUs.
func (w *world) watch(cluster string, gpus ...int64) *member {
	m := &member{model.NewBuilder(cluster), plan.Peer{Watched: true}}
	for _, kind := range fact.Kinds() {
		m.Apply(fact.Put(fact.Freshness(kind, pb.FreshnessState_FRESHNESS_STATE_FRESH, "")))
	}
	for i, n := range gpus {
		m.Apply(fact.Put(&pb.Fact{
			Key:  &pb.Key{Kind: pb.Kind_KIND_NODE, Name: fmt.Sprint("n", i)},
			Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: map[string]int64{gpu: n, "pods": 110}}},
		}))
	}
	m.apply()
	w.members = append(w.members, m)
	return m
}

func podKey(deployment string, i int) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_POD, Namespace: "default", Name: fmt.Sprint(deployment, "-", i)}
}

// run makes a Deployment's i-th pod, with one GPU, appear on a node; or on none, if that is empty.
func (m *member) run(deployment string, i int, node string) {
	owner := func(kind, name string) []*pb.Owner {
		return []*pb.Owner{{ApiVersion: "apps/v1", Kind: kind, Name: name, Controller: new(true)}}
	}
	m.apply(
		fact.Put(&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_REPLICA_SET, Namespace: "default", Name: deployment + "-v1"}, Owners: owner("Deployment", deployment)}),
		fact.Put(&pb.Fact{
			Key: podKey(deployment, i).Proto(), Owners: owner("ReplicaSet", deployment+"-v1"),
			Body: &pb.Fact_Pod{Pod: &pb.Pod{NodeName: node, Spec: &pb.PodSpec{Requests: map[string]int64{gpu: 1}}}},
		}),
	)
}

func (w *world) put(documents ...string) {
	for _, f := range fleettest.Facts(w.tb, documents...) {
		f.Uid, f.Generation = "uid-"+f.Key.Name, 1
		w.hub.Apply(fact.Put(f))
	}
}

func (w *world) bind(name string, replicas int, placement string) {
	w.put(fleettest.Binding{Name: name, Replicas: replicas, Placement: placement}.YAML())
}

func keyOf(name string) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_RESOURCE_BINDING, Namespace: "default", Name: name}
}

// edit changes a fact as of the last update.
func (w *world) edit(key fact.Key, change func(*pb.Fact)) {
	f := proto.CloneOf(w.state.Get(key))
	change(f)
	w.hub.Apply(fact.Put(f))
}

func (w *world) editSpec(name string, change func(*pb.Binding)) {
	w.edit(keyOf(name), func(f *pb.Fact) { f.Generation++; change(f.GetBinding()) })
}

func (w *world) input(changes []model.Change) *plan.Input {
	in := &plan.Input{State: w.state, Changes: changes, Now: w.now}
	for _, m := range w.members {
		in.Peers = append(in.Peers, m.Peer)
	}
	return in
}

func (w *world) update() {
	var changes []model.Change
	w.state, changes = w.hub.Publish(model.Position{})
	w.wake = w.result.Update(w.input(changes), w.outputs)
}

// fromScratch returns what a replica that starts now would file.
func (w *world) fromScratch() plan.Snapshot {
	var changes []model.Change
	for _, kind := range fact.Kinds() {
		for f := range w.state.All(kind) {
			changes = append(changes, model.Change{Key: fact.KeyOf(f), New: f})
		}
	}
	outputs := plan.NewOutputs(pb.Feature_FEATURE_BINDINGS)
	fleet.New().Update(w.input(changes), outputs)
	return outputs.Snapshot()
}

// step updates, then records the decisions and makes the writes that are ready.
// It reports whether there were any.
func (w *world) step() (acted bool) {
	return w.act(w.write)
}

// send is a step whose writes are slow. They land, if they still can, when land is called.
func (w *world) send() {
	w.act(func(intent *pb.Intent) { w.underWay = append(w.underWay, intent) })
}

func (w *world) land() {
	for _, intent := range w.underWay {
		if w.update(); fact.Same(intent.Observed, w.state.Get(fact.FromProto(intent.Target))) {
			w.write(intent)
		}
	}
	w.underWay = nil
}

func (w *world) act(carryOut func(*pb.Intent)) (acted bool) {
	w.update()
	page := w.outputs.Snapshot()
	for d := range page.Decisions() {
		w.hub.Apply(d.Delta)
		acted = true
	}
	for s := range page.Steps() {
		if s.WaitsFor != "" || s.Announces() || w.state.Failure(s.Target(), s.Intent.Part) != nil {
			continue
		}
		if s.Intent.Observed != w.state.Get(s.Target()) {
			w.t.Fatalf("%s rests on an old fact", s.Intent.Summary)
		}
		carryOut(s.Intent)
		acted = true
	}
	return acted
}

func (w *world) write(intent *pb.Intent) {
	w.edit(fact.FromProto(intent.Target), func(f *pb.Fact) { write(f, intent.GetBinding()) })
	w.writes = append(w.writes, intent.Target.Name+" "+intent.Part)
	for _, e := range intent.Events {
		w.events = append(w.events, e.Reason)
	}
}

func write(f *pb.Fact, w *pb.BindingWrite) {
	b, spec := f.GetBinding(), w.GetSpec()
	if spec == nil {
		b.Status = w.GetStatus()
		return
	}
	if fleettest.Text(b.Clusters) != fleettest.Text(spec.Clusters) {
		f.Generation++
	}
	b.Clusters, b.AppliedPlacement, b.AppliedPlacementUnreadable = spec.Clusters, b.Placement, false
}

// settle steps until nothing is left to do within a second, and returns the writes since it last did.
func (w *world) settle() []string {
	w.t.Helper()
	for range 50 {
		if w.step() {
			continue
		}
		if w.wake.IsZero() || w.wake.Sub(w.now) > time.Second {
			writes := w.writes
			w.writes = nil
			return writes
		}
		w.now = w.wake
	}
	w.t.Fatalf("never settles: %v", w.writes)
	return nil
}

func (w *world) expectWrites(want ...string) {
	w.t.Helper()
	if got := w.settle(); !slices.Equal(got, want) {
		w.t.Fatalf("wrote %q, want %q", got, want)
	}
}

// expect settles, and checks a binding's reason and clusters, such as "Success a:1".
func (w *world) expect(name, want string) {
	w.t.Helper()
	w.settle()
	f := w.state.Get(keyOf(name))
	b := f.GetBinding()
	got := reason(b)
	if got == "Success" && b.Status.ObservedGeneration != f.Generation {
		w.t.Fatalf("%s has generation %d, and its status %d", name, f.Generation, b.Status.ObservedGeneration)
	}
	if len(b.Clusters) > 0 {
		got += " " + fleettest.Text(b.Clusters)
	}
	if got != want {
		w.t.Fatalf("%s is %q, want %q", name, got, want)
	}
}

func reason(b *pb.Binding) string {
	for _, c := range b.Status.Conditions {
		if c.Type == "Scheduled" {
			return c.Reason
		}
	}
	return ""
}

func (w *world) expectAllotments(want int) {
	w.t.Helper()
	w.settle()
	if got := w.state.Count(pb.Kind_KIND_ALLOTMENT); got != want {
		w.t.Fatalf("%d allotments, want %d", got, want)
	}
}
