package simulation

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/evictions"
	"github.com/isoline-project/isoline/services/topology/gangs"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

// features is what the policies that run Isoline differ in.
type features struct{ preempts, defragments, shortFirst, hidesLimits bool }

// isoline feeds the product's own results with the objects that a watcher would send, and carries out
// what they ask for. No brake applies: it is as if an operator approved every eviction at once.
type isoline struct {
	features
	cluster *Cluster
	builder *model.Builder
	// state is the last that the results have seen.
	state *model.State

	gangs                        *gangs.Result
	evictions                    *evictions.Result
	gangOutputs, evictionOutputs *plan.Outputs

	// byJob and byName have the jobs that wait or run. The name is that of the Job.
	byJob  map[*job]*jobObjects
	byName map[string]*jobObjects
	// order has each job's place in the order of submission, from 1, and generations counts the sets of pods made.
	order       map[*job]int
	generations int

	defragInterval, nextDefrag time.Duration
}

func isolineWith(f features) func(*Cluster, Options) scheduler {
	return func(c *Cluster, options Options) scheduler {
		s := &isoline{
			features: f, cluster: c, builder: c.state.Fork(), state: c.state, gangs: gangs.NewSimulated(),
			gangOutputs: plan.NewOutputs(pb.Feature_FEATURE_GANGS), evictionOutputs: plan.NewOutputs(pb.Feature_FEATURE_EVICTIONS),
			byJob: map[*job]*jobObjects{}, byName: map[string]*jobObjects{}, order: map[*job]int{},
			defragInterval: options.DefragInterval, nextDefrag: options.DefragInterval,
		}
		s.evictions = evictions.New(s.gangs)
		for _, kind := range fact.Kinds() {
			if fact.Watched(kind) && !c.state.Complete(kind) { // the jobs need none that a dump can leave out
				s.builder.Apply(fact.Put(view.Listed(kind, epoch)))
			}
		}
		if f.shortFirst {
			settings := &pb.Settings{Gangs: &pb.GangSettings{ShortFirst: true}}
			proto.Merge(settings, c.state.Settings())
			s.builder.Apply(fact.Put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: settings}}))
		}
		return s
	}
}

func (s *isoline) enqueue(j *job, now time.Duration) {
	if s.order[j] == 0 {
		s.order[j] = len(s.order) + 1
	}
	o := &jobObjects{job: j, owner: newOwner(j, s.order[j])}
	s.generations++
	o.createPods(s.cluster.specOf(j, !s.hidesLimits), s.generations, epoch.Add(now))
	s.byJob[j], s.byName[o.owner.Key.Name] = o, o
	s.builder.Apply(fact.Put(o.owner))
	for _, pod := range o.pods {
		s.builder.Apply(fact.Put(pod))
	}
}

func (s *isoline) stop(j *job) {
	o := s.byJob[j]
	delete(s.byJob, j)
	delete(s.byName, o.owner.Key.Name)
	s.builder.Apply(fact.Remove(fact.KeyOf(o.owner)))
	for _, pod := range o.pods {
		s.builder.Apply(fact.Remove(fact.KeyOf(pod)))
	}
}

func (s *isoline) setReady(node int, ready bool) {
	f := s.cluster.nodes[node].Fact
	if !ready {
		f = notReady(f)
	}
	s.builder.Apply(fact.Put(f))
}

func (s *isoline) decide(ctx context.Context, now time.Duration) (d decisions, err error) {
	in := &plan.Input{Now: epoch.Add(now), Tree: s.cluster.getTree, Writable: func(pb.Feature) bool { return true }}
	in.State, in.Changes = s.builder.Publish(model.Position{Revision: s.state.Revision})
	if len(in.Changes) > 0 {
		in.State.Revision++
	}
	s.state = in.State

	wake := s.gangs.Update(in, s.gangOutputs)
	if s.preempts {
		wake = plan.Earliest(wake, s.preempt(ctx, in, &d))
	}
	for decision := range s.gangOutputs.Snapshot().Decisions() {
		// A hold lasts until its pods are bound, which here is at once. So it need not be recorded.
		if pins := decision.Delta.GetPut().GetHold().GetPins(); len(pins) > 0 {
			d.started = append(d.started, s.bindPinned(pins, in.Now))
		} else {
			s.builder.Apply(decision.Delta)
		}
	}
	// The queue learns of the bound pods with the next event, as they help no other job. Plans must know sooner.
	if len(d.started) > 0 && (s.preempts || s.defragments && now >= s.nextDefrag) {
		wake = in.Now
	}

	if d.wake = never; !wake.IsZero() {
		d.wake = wake.Sub(epoch)
	}
	if s.defragments && len(d.started) == 0 && now >= s.nextDefrag {
		err = s.defragment(ctx, now, &d)
	}
	if s.defragments && len(s.byJob) > 0 {
		d.wake = min(d.wake, s.nextDefrag)
	}
	return d, err
}

func (s *isoline) objectsOf(pod string) *jobObjects {
	return s.byName[fact.Controller(s.state.Get(fact.Key{Kind: pb.Kind_KIND_POD, Namespace: namespace, Name: pod})).Name]
}

func (s *isoline) bindPinned(pins []*pb.Pin, now time.Time) assignment {
	nodes := make([]string, len(pins))
	for _, pin := range pins {
		nodes[pin.Rank] = pin.Node
	}
	return s.bind(s.objectsOf(pins[0].Name), nodes, now)
}

// bind puts a job's gated pods on some nodes, by rank.
func (s *isoline) bind(o *jobObjects, nodes []string, now time.Time) assignment {
	a := assignment{job: o.job}
	for rank, node := range nodes {
		o.bind(rank, node, now)
		s.builder.Apply(fact.Put(o.pods[rank]))
		a.nodes = append(a.nodes, s.cluster.byName[node])
	}
	return a
}

// preempt runs the result for evictions, and returns when to run it again.
func (s *isoline) preempt(ctx context.Context, in *plan.Input, d *decisions) time.Time {
	busy, own := false, *in
	own.Background = func(search func(context.Context)) {
		search(ctx)
		busy = true
	}
	wake := s.evictions.Update(&own, s.evictionOutputs)
	outputs := s.evictionOutputs.Snapshot()
	for decision := range outputs.Decisions() {
		s.builder.Apply(decision.Delta)
		busy = true
	}
	for step := range outputs.Steps() {
		if step.WaitsFor != "" || step.Intent.GetEvict() == nil {
			continue
		}
		if victim := s.objectsOf(step.Intent.Target.Name).job; !slices.Contains(d.evicted, victim) {
			d.evicted, busy = append(d.evicted, victim), true
		}
	}
	if busy {
		return in.Now
	}
	return wake
}

// defragment makes the plan of `isoline plan defrag`, and moves its jobs at once.
func (s *isoline) defragment(ctx context.Context, now time.Duration, d *decisions) error {
	s.nextDefrag = now.Truncate(s.defragInterval) + s.defragInterval
	at := epoch.Add(now)
	snapshot := placement.NewSnapshot(s.state, placement.SnapshotOptions{Tree: s.cluster.getTree, Now: at, Reserved: s.gangs.Roster().Reserved})
	p, err := disruption.Consolidate(ctx, snapshot, disruption.Options{Now: at})
	if err != nil {
		return err
	}
	d.defragmented = true
	for _, victim := range p.Victims {
		old := s.byName[victim.Workload.Name]
		nodes := make([]string, len(old.pods))
		for i, pod := range victim.Pods {
			nodes[slices.Index(old.pods, pod.Fact)] = victim.To[i]
		}
		s.stop(old.job)
		s.enqueue(old.job, now)
		d.moved, d.wake = append(d.moved, s.bind(s.byJob[old.job], nodes, at)), now
	}
	return nil
}
