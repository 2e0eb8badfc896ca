package gangs_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/evictions"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// The tests of package evictions are here, as it works only together with the queue.

const gracePeriod = 30 * time.Second

// evictingWorld adds the Eviction API, and the controllers that answer an eviction.
type evictingWorld struct {
	*world
	jobs map[string]recipe
	// budgets has, by job, how many pods its PodDisruptionBudget lets be unavailable.
	budgets map[string]int
	// slowKubelet keeps terminating pods from ending.
	slowKubelet bool
	// evicted has the job of each pod that was evicted, in order.
	evicted []string
	// controllers run after the scheduler and the kubelets.
	controllers []func()
}

type recipe struct {
	size    int
	options []option
}

func newEvictingWorld(t failer, nodes ...string) *evictingWorld {
	w := &evictingWorld{world: newWorld(t, nodes...), jobs: map[string]recipe{}, budgets: map[string]int{}}
	w.evicts, w.main.background = true, true
	return w
}

func ungated(f *pb.Fact) { f.GetPod().SchedulingGates = nil }

var restarts = says("isoline.dev/when-partly-bound", "restart")

// submit makes a Job whose controller replaces the pods that it loses.
func (w *evictingWorld) submit(name string, size int, options ...option) {
	options = append(options, func(f *pb.Fact) { f.Labels["job"] = name })
	w.jobs[name] = recipe{size, options}
	w.addJob(name, size, options...)
}

// start submits a Job, and lets it run.
func (w *evictingWorld) start(name string, size int, options ...option) {
	w.t.Helper()
	w.submit(name, size, options...)
	w.run()
}

func (w *evictingWorld) deleteJob(name string) {
	delete(w.jobs, name)
	w.remove(jobKey(name))
	for _, pod := range w.pods(name + "-") {
		w.remove(fact.KeyOf(pod))
	}
}

func (w *evictingWorld) live(job string) []*pb.Fact {
	return slices.DeleteFunc(w.pods(job+"-"), func(f *pb.Fact) bool { return f.DeleteTime != nil || fact.Finished(f.GetPod()) })
}

// replacePods is the Job controller.
func (w *evictingWorld) replacePods() {
	for _, name := range slices.Sorted(maps.Keys(w.jobs)) {
		for range w.jobs[name].size - len(w.live(name)) {
			w.addPod(fmt.Sprintf("%s-r%03d", name, w.uids), append(slices.Clip(w.jobs[name].options), ofJob(name))...)
		}
	}
}

// runPods is the kubelets, and the scheduler for the pods that have no pin.
func (w *evictingWorld) runPods() {
	for _, f := range w.pods("") {
		switch pod := f.GetPod(); {
		case f.DeleteTime != nil && !w.slowKubelet:
			w.remove(fact.KeyOf(f))
		case pod.NodeName != "" && !pod.Ready:
			w.edit(fact.KeyOf(f), func(f *pb.Fact) { f.GetPod().Ready = true })
		case pod.NodeName == "" && !gate.Closed(f) && gate.PinnedNode(f) == "":
			for _, key := range slices.SortedFunc(maps.Keys(w.objects), fact.Key.Compare) {
				if node := w.objects[key].GetNode(); node != nil && !node.Unschedulable && w.free(key.Name) >= pod.Spec.Requests[gpu] {
					w.edit(fact.KeyOf(f), on(key.Name))
					break
				}
			}
		}
	}
}

// allowed returns how many of a job's pods its budget lets go, and how many are healthy.
func (w *evictingWorld) allowed(job string) (allowed, healthy int) {
	for _, pod := range w.live(job) {
		if pod.GetPod().Ready {
			healthy++
		}
	}
	return max(healthy-(w.jobs[job].size-w.budgets[job]), 0), healthy
}

// updateBudgets is the disruption controller.
func (w *evictingWorld) updateBudgets() {
	for _, job := range slices.Sorted(maps.Keys(w.budgets)) {
		allowed, healthy := w.allowed(job)
		key := fact.Key{Kind: pb.Kind_KIND_POD_DISRUPTION_BUDGET, Namespace: "ns", Name: job}
		f := &pb.Fact{Key: key.Proto(), Body: &pb.Fact_PodDisruptionBudget{PodDisruptionBudget: &pb.PodDisruptionBudget{
			Selector:           &pb.LabelSelector{MatchLabels: map[string]string{"job": job}},
			DisruptionsAllowed: int32(allowed), CurrentHealthy: int32(healthy), DesiredHealthy: int32(max(w.jobs[job].size-w.budgets[job], 0)),
		}}}
		if !proto.Equal(f, w.objects[key]) {
			w.put(f)
		}
	}
}

// evictionIntents returns the evictions and cordons that a replica would send.
func (r *replica) evictionIntents() (intents []*pb.Intent) {
	p := r.Plan(pb.Feature_FEATURE_EVICTIONS)
	for step := range p.Steps() {
		if !step.Announces() && r.WaitsFor(p, step) == "" {
			intents = append(intents, step.Intent)
		}
	}
	return intents
}

// send does as the writer and the API server do. An eviction is conditional on the UID alone.
func (w *evictingWorld) send(intent *pb.Intent) {
	key := fact.FromProto(intent.Target)
	switch f := w.objects[key]; {
	case intent.GetCordon() != nil:
		w.edit(key, func(f *pb.Fact) { f.GetNode().Unschedulable = true })
	case intent.GetEvict() == nil:
		w.write(intent)
	case f.GetUid() != intent.Observed.Uid || f.DeleteTime != nil:
	default:
		job := f.Labels["job"]
		if _, has := w.budgets[job]; has && f.GetPod().Ready {
			if allowed, _ := w.allowed(job); allowed == 0 {
				w.t.Fatalf("the budget of %s refuses the eviction of %s", job, key.Name)
			}
		}
		if w.evicted = append(w.evicted, job); f.GetPod().NodeName == "" {
			w.remove(key)
		} else {
			w.edit(key, func(f *pb.Fact) { f.DeleteTime = timestamppb.New(w.now.Add(gracePeriod)) })
		}
	}
}

// think lets the main replica search and decide, and writes nothing.
func (w *evictingWorld) think() {
	for range 3 { // past the pause between two searches for one gang
		w.hold()
	}
}

// run has everything go on until nothing changes for a few seconds.
func (w *evictingWorld) run() {
	w.t.Helper()
	for range 50 {
		w.think()
		before := len(w.log)
		for _, intent := range slices.Concat(w.main.intents(), w.main.evictionIntents()) {
			w.send(intent)
		}
		w.replacePods()
		w.schedule()
		w.runPods()
		w.updateBudgets()
		for _, controller := range w.controllers {
			controller()
		}
		if w.sync(); len(w.log) == before {
			return
		}
	}
	w.t.Fatalf("never settles: %v", w.plans())
}

// wait lets time pass, a minute at a time.
func (w *evictingWorld) wait(d time.Duration) {
	w.t.Helper()
	for end := w.now.Add(d); w.now.Before(end); w.run() {
		w.now = w.now.Add(min(d, time.Minute))
	}
}

// expectOn compares where a job's live pods are, in the order of their nodes. "-" is gated, and "?" not bound.
func (w *evictingWorld) expectOn(job, want string) {
	w.t.Helper()
	var got []string
	for _, f := range w.live(job) {
		switch node := f.GetPod().NodeName; {
		case gate.Closed(f):
			got = append(got, "-")
		case node == "":
			got = append(got, "?")
		default:
			got = append(got, node)
		}
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		w.t.Fatalf("%s is on %v, want %s\ngangs: %v\nplans: %v", job, got, want, w.main.list(""), w.plans())
	}
}

func (w *evictingWorld) expectEvicted(want string) {
	w.t.Helper()
	if got := strings.Join(w.evicted, " "); got != want {
		w.t.Fatalf("evicted pods of %q, want %q\ngangs: %v\nplans: %v", got, want, w.main.list(""), w.plans())
	}
}

func (w *evictingWorld) cluster() evictions.Cluster {
	return evictions.Cluster{State: w.main.State, Tree: w.main.Tree, Gangs: w.main.Gangs, Now: w.now}
}

func (w *evictingWorld) plans() []*pb.PlanStatus {
	p := w.main.Plan(pb.Feature_FEATURE_EVICTIONS)
	return w.cluster().List("", p.Page, func(step plan.Step) string { return w.main.WaitsFor(p, step) })
}

// expectPlan compares the first plan that is listed.
func (w *evictingWorld) expectPlan(state pb.PlanState, words string) *pb.PlanStatus {
	w.t.Helper()
	all := w.plans()
	if len(all) == 0 || all[0].State != state || !strings.Contains(all[0].Message, words) {
		w.t.Fatalf("got %v, want a plan that is %s and says %q", all, state, words)
	}
	return all[0]
}

func (w *evictingWorld) expectProblems(want string) {
	w.t.Helper()
	var got []string
	for problem := range w.main.Problems() {
		got = append(got, problem.Reason)
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		w.t.Fatalf("got the problems %v, want %q", slices.Collect(w.main.Problems()), want)
	}
}

func (w *evictingWorld) expectNoHolds() {
	w.t.Helper()
	for key := range w.records {
		if key.Kind == pb.Kind_KIND_HOLD {
			w.t.Fatalf("%s is still recorded", key)
		}
	}
}

func (w *evictingWorld) snapshot() *placement.Snapshot {
	return placement.NewSnapshot(w.main.State, placement.SnapshotOptions{Tree: w.main.Tree, Now: w.now})
}

// draft prepares a plan as ApplyPlan does.
func (w *evictingWorld) draft(request evictions.Request, p *disruption.Plan, err error) *evictions.Draft {
	w.t.Helper()
	if err != nil || !p.Feasible() {
		w.t.Fatalf("no plan: %v, %v", p, err)
	}
	request.Plan = p
	d, err := w.cluster().Prepare(request)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	return d
}

func (w *evictingWorld) planDrain(cordon bool, names ...string) *evictions.Draft {
	w.t.Helper()
	nodes := roaring.New()
	for _, name := range names {
		nodes.Add(w.main.Node(name).ID)
	}
	p, err := disruption.Drain(context.Background(), w.snapshot(), nodes, disruption.Options{Now: w.now})
	return w.draft(evictions.Request{Cause: pb.EvictionCause_EVICTION_CAUSE_DRAIN, Cordon: cordon}, p, err)
}

func (w *evictingWorld) apply(d *evictions.Draft) {
	w.t.Helper()
	records, err := w.cluster().Start(d)
	if err != nil || !w.commit(w.main, records) {
		w.t.Fatalf("not applied: %v", err)
	}
}
