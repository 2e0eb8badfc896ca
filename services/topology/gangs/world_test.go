package gangs_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

func TestMain(m *testing.M) {
	proptest.Seed(100)
	os.Exit(m.Run())
}

const (
	gpu      = "nvidia.com/gpu"
	nodeGPUs = 8
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world is a cluster, its log and the replicas that follow that. Nothing moves from
// one to the next unless a test moves it, so any of them can lag.
type world struct {
	t   failer
	now time.Time
	// objects is the API server, and unseen its changes that are not in the log yet, by kind.
	objects map[fact.Key]*pb.Fact
	unseen  map[pb.Kind][]*pb.Delta
	log     []logEntry
	// records is what the log holds.
	records map[fact.Key]*pb.Fact
	// main is the replica that settle uses.
	main *replica
	uids int
	// evicts is true if the writer may write evictions as well as gangs.
	evicts bool
}

func (w *world) writes(f pb.Feature) bool {
	return f == pb.Feature_FEATURE_GANGS || w.evicts && f == pb.Feature_FEATURE_EVICTIONS
}

type logEntry struct {
	deltas   []*pb.Delta
	decision bool
}

type replica struct {
	*view.View
	deriver *view.Deriver
	at      int
	// If background is set, the scheduler's steps wait in tasks until a test runs them.
	background bool
	tasks      []func(context.Context)
}

// busy reports whether a step is waiting to run, or will be after a short pause.
func (r *replica) busy(now time.Time) bool {
	return len(r.tasks) > 0 || !r.Wake.IsZero() && r.Wake.Sub(now) < time.Second
}

// work runs the steps that are waiting.
func (r *replica) work() {
	tasks := r.tasks
	r.tasks = nil
	for _, task := range tasks {
		task(context.Background())
	}
}

func newReplica() *replica { return &replica{deriver: view.NewDeriver("test")} }

// newWorld makes nodes, each in the rack that its first letter names.
func newWorld(t failer, nodes ...string) *world {
	w := &world{
		t: t, now: time.Unix(1_800_000_000, 0), main: newReplica(),
		objects: map[fact.Key]*pb.Fact{}, unseen: map[pb.Kind][]*pb.Delta{}, records: map[fact.Key]*pb.Fact{},
	}
	for _, kind := range fact.Kinds() {
		if fact.Watched(kind) {
			w.append(false, fact.Put(fact.Freshness(kind, pb.FreshnessState_FRESHNESS_STATE_FRESH, "")))
		}
	}
	w.append(false, fact.Put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Levels: []string{"rack"}}}}))
	w.addNodes(nodes...)
	return w
}

func (w *world) append(decision bool, deltas ...*pb.Delta) {
	w.log = append(w.log, logEntry{deltas, decision})
	for _, d := range deltas {
		if w.records[fact.Target(d)] = d.GetPut(); d.GetPut() == nil {
			delete(w.records, fact.Target(d))
		}
	}
}

func (w *world) put(f *pb.Fact) {
	w.objects[fact.KeyOf(f)], w.unseen[f.Key.Kind] = f, append(w.unseen[f.Key.Kind], fact.Put(f))
}

func (w *world) remove(key fact.Key) {
	delete(w.objects, key)
	w.unseen[key.Kind] = append(w.unseen[key.Kind], fact.Remove(key))
}

func (w *world) edit(key fact.Key, change func(*pb.Fact)) {
	f := proto.CloneOf(w.objects[key])
	change(f)
	w.put(f)
}

func nodeKey(name string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_NODE, Name: name} }
func jobKey(name string) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_JOB, Namespace: "ns", Name: name}
}
func podKey(name string) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_POD, Namespace: "ns", Name: name}
}

func (w *world) addNodes(names ...string) {
	for _, name := range names {
		w.put(&pb.Fact{
			Key: nodeKey(name).Proto(), Labels: map[string]string{"rack": name[:1], "kubernetes.io/hostname": name},
			Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: map[string]int64{gpu: nodeGPUs, "pods": 110}}},
		})
	}
}

type option func(*pb.Fact)

func says(key, value string) option { return func(f *pb.Fact) { f.Annotations[key] = value } }
func gpus(n int64) option           { return func(f *pb.Fact) { f.GetPod().Spec.Requests[gpu] = n } }
func priority(p int32) option       { return func(f *pb.Fact) { f.GetPod().Spec.Priority = p } }
func succeeded(f *pb.Fact)          { f.GetPod().Phase = pb.PodPhase_POD_PHASE_SUCCEEDED }

var inOneRack = says("isoline.dev/required-level", "rack")

// on makes a pod that the scheduler placed by itself.
func on(node string) option {
	return func(f *pb.Fact) { f.GetPod().NodeName, f.GetPod().SchedulingGates = node, nil }
}

func ownedBy(apiVersion, kind, name string) option {
	return func(f *pb.Fact) {
		f.Owners = []*pb.Owner{{ApiVersion: apiVersion, Kind: kind, Name: name, Uid: name, Controller: new(true)}}
	}
}

func ofJob(name string) option { return ownedBy("batch/v1", "Job", name) }

func inGang(name string, size int) option {
	return func(f *pb.Fact) {
		f.Annotations["isoline.dev/gang"], f.Annotations["isoline.dev/gang-size"] = name, fmt.Sprint(size)
	}
}

// addPod makes a gated pod that takes a whole node.
func (w *world) addPod(name string, options ...option) {
	w.uids++
	f := &pb.Fact{
		Key: podKey(name).Proto(), Uid: fmt.Sprint("uid-", w.uids), CreateTime: timestamppb.New(w.now),
		Labels: map[string]string{}, Annotations: map[string]string{},
		Body: &pb.Fact_Pod{Pod: &pb.Pod{SchedulingGates: []string{gate.Name}, Spec: &pb.PodSpec{Requests: map[string]int64{gpu: nodeGPUs}}}},
	}
	for _, o := range options {
		o(f)
	}
	w.put(f)
}

func (w *world) addOwner(name string, size int) {
	w.put(&pb.Fact{Key: jobKey(name).Proto(), Uid: name, Body: &pb.Fact_Workload{Workload: &pb.Workload{Replicas: new(int32(size))}}})
}

// addJob makes a Job with the pods NAME-0 and so on, a second after all before it.
func (w *world) addJob(name string, size int, options ...option) {
	w.now = w.now.Add(time.Second)
	w.addOwner(name, size)
	for i := range size {
		w.addPod(fmt.Sprint(name, "-", i), append(slices.Clip(options), ofJob(name))...)
	}
}

// pods returns those whose names have a prefix, by name.
func (w *world) pods(prefix string) (pods []*pb.Fact) {
	for key, f := range w.objects {
		if key.Kind == pb.Kind_KIND_POD && strings.HasPrefix(key.Name, prefix) {
			pods = append(pods, f)
		}
	}
	slices.SortFunc(pods, func(a, b *pb.Fact) int { return strings.Compare(a.Key.Name, b.Key.Name) })
	return pods
}

func (w *world) finish(prefix string) {
	for _, pod := range w.pods(prefix) {
		w.edit(fact.KeyOf(pod), succeeded)
	}
}

// watch logs the oldest n unseen changes of a kind.
func (w *world) watch(kind pb.Kind, n int) {
	if n = min(n, len(w.unseen[kind])); n > 0 {
		w.append(false, w.unseen[kind][:n:n]...)
		w.unseen[kind] = w.unseen[kind][n:]
	}
}

// follow brings a replica up to n entries further.
func (w *world) follow(r *replica, n int) {
	for end := min(r.at+n, len(w.log)); r.at < end; r.at++ {
		r.deriver.Apply(w.log[r.at].deltas...)
	}
	input := view.DeriveInput{Position: model.Position{Revision: uint64(r.at)}, Now: w.now, Writable: w.writes}
	if r.background {
		input.Background = func(task func(context.Context)) { r.tasks = append(r.tasks, task) }
	}
	r.View = r.deriver.Derive(input)
	r.Detached = true
}

// sync shows the main replica everything.
func (w *world) sync() {
	for _, kind := range slices.Sorted(maps.Keys(w.unseen)) {
		w.watch(kind, len(w.unseen[kind]))
	}
	w.follow(w.main, len(w.log))
}

// commit records a decision, unless another has come since the replica's view.
func (w *world) commit(r *replica, deltas []*pb.Delta) bool {
	if len(deltas) == 0 || slices.ContainsFunc(w.log[r.at:], func(e logEntry) bool { return e.decision }) {
		return false
	}
	w.append(true, deltas...)
	return true
}

func (w *world) decide(r *replica) bool {
	var deltas []*pb.Delta
	for _, d := range r.Decisions(w.now, w.writes) {
		deltas = append(deltas, d.Delta)
	}
	return w.commit(r, deltas)
}

func (r *replica) steps() []plan.Step {
	return slices.Collect(r.Plan(pb.Feature_FEATURE_GANGS).Steps())
}

// intents returns the writes that a replica would send.
func (r *replica) intents() (intents []*pb.Intent) {
	for _, step := range r.steps() {
		if !step.Announces() && r.WaitsFor(r.Plan(pb.Feature_FEATURE_GANGS), step) == "" {
			intents = append(intents, step.Intent)
		}
	}
	return intents
}

func (w *world) wouldLand(intent *pb.Intent) bool {
	return w.objects[fact.FromProto(intent.Target)] == intent.Observed
}

// write does as the writer and the API server do.
func (w *world) write(intent *pb.Intent) {
	switch key, pin := fact.FromProto(intent.Target), intent.GetGang().GetPin(); {
	case !w.wouldLand(intent):
	case intent.GetDelete() != nil:
		w.remove(key)
	default:
		w.edit(key, func(f *pb.Fact) {
			if f.Annotations == nil {
				f.Annotations = map[string]string{}
			}
			if pin == nil {
				f.Annotations[gate.WithdrawalsKey] = fmt.Sprint(intent.GetGang().GetWithdrawals())
				return
			}
			f.Annotations[gate.NodeKey], f.Annotations[gate.RankKey], f.Annotations[gate.TimeKey] = pin.Node, fmt.Sprint(pin.Rank), w.now.Format(time.RFC3339)
			f.GetPod().SchedulingGates = nil
			f.GetPod().Spec.NodeAffinity = &pb.NodeSelector{Terms: []*pb.NodeSelectorTerm{{
				MatchFields: []*pb.Requirement{{Key: "metadata.name", Operator: "In", Values: []string{pin.Node}}},
			}}}
		})
	}
}

func (w *world) free(node string) int64 {
	free := w.objects[nodeKey(node)].GetNode().GetAllocatable()[gpu]
	for _, f := range w.objects {
		if pod := f.GetPod(); pod.GetNodeName() == node && !fact.Finished(pod) {
			free -= pod.Spec.Requests[gpu]
		}
	}
	return free
}

// schedule binds or refuses each pinned pod, and reports whether that changed any.
func (w *world) schedule() (changed bool) {
	for _, f := range w.pods("") {
		switch node, pod := gate.PinnedNode(f), f.GetPod(); {
		case node == "" || pod.NodeName != "" || fact.Finished(pod):
			continue
		case w.free(node) >= pod.Spec.Requests[gpu]:
			w.edit(fact.KeyOf(f), on(node))
		case pod.UnschedulableTime == nil:
			w.edit(fact.KeyOf(f), func(f *pb.Fact) { f.GetPod().UnschedulableTime = f.CreateTime })
		default:
			continue
		}
		changed = true
	}
	return changed
}

// hold records what the main replica decides, and writes nothing.
func (w *world) hold() {
	for again := true; again; again = w.decide(w.main) || w.main.busy(w.now) {
		w.now = w.now.Add(time.Second) // past any pause between cycles
		w.main.work()
		w.sync()
	}
}

// settle runs everything until nothing changes.
func (w *world) settle() {
	w.t.Helper()
	for range 50 {
		w.hold()
		intents := w.main.intents()
		for _, intent := range intents {
			w.write(intent)
		}
		if !w.schedule() && len(intents) == 0 {
			return
		}
	}
	w.t.Fatalf("never settles; it still wants %v", w.main.intents())
}

// expect settles, and compares where the pods with a prefix are: "-" is gated, and
// a node in brackets is pinned.
func (w *world) expect(prefix, want string) {
	w.t.Helper()
	w.settle()
	var got []string
	for _, f := range w.pods(prefix) {
		switch {
		case gate.Closed(f):
			got = append(got, "-")
		case f.GetPod().NodeName == "":
			got = append(got, "("+gate.PinnedNode(f)+")")
		default:
			got = append(got, f.GetPod().NodeName)
		}
	}
	if strings.Join(got, " ") != want {
		w.t.Fatalf("%s is on %v, want %s; gangs: %v", prefix, got, want, w.main.list(""))
	}
}

func (r *replica) list(name string) (all []*pb.Gang) {
	for _, g := range r.Gangs.List(r.State, r.Tree, gangs.Filter{Name: name}) {
		all = append(all, g)
	}
	return all
}

func (w *world) expectGang(name string, state pb.GangState, words string) *pb.Gang {
	w.t.Helper()
	all := w.main.list(name)
	if len(all) != 1 || all[0].State != state || !strings.Contains(all[0].Message, words) {
		w.t.Fatalf("got %v, want one gang %s that is %s and says %q", all, name, state, words)
	}
	return all[0]
}

// events returns the reason and target of each event that is filed.
func (w *world) events() string {
	var all []string
	for _, step := range w.main.steps() {
		if step.Announces() {
			all = append(all, step.Intent.Events[0].Reason+" "+step.Intent.Target.Name)
		}
	}
	return strings.Join(all, ", ")
}

// reserve asks a replica, whose clock reads now, for whole nodes.
func (w *world) reserve(r *replica, now time.Time, name string, size int, ttl time.Duration) (*pb.ReserveResponse, error) {
	role := workload.Role{Name: "main"}
	for i := range size {
		role.Members = append(role.Members, workload.Member{Rank: i, Pod: workload.Pod{
			Namespace: "ns", Name: fmt.Sprint(name, i), Spec: &pb.PodSpec{Requests: map[string]int64{gpu: nodeGPUs}},
		}})
	}
	snapshot := placement.NewSnapshot(r.State, placement.SnapshotOptions{Tree: r.Tree, Now: now, Reserved: r.Gangs.Reserved})
	request := gangs.Request{Namespace: "ns", Name: name, Holder: "tool", Now: now}
	records, reply, err := request.ReserveIn(context.Background(), snapshot, &workload.Gang{Roles: []workload.Role{role}}, []byte{byte(size)}, ttl)
	w.commit(r, records)
	return reply, err
}
