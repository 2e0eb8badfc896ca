package readiness

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

const (
	gpuKey   = "readiness.k8s.io/gpu"
	gpuTaint = gpuKey + ":NoSchedule"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// cluster runs the result, and carries out its steps on the facts themselves.
type cluster struct {
	t       failer
	builder *model.Builder
	state   *model.State
	result  plan.Result
	outputs *plan.Outputs
	now     time.Time
	wake    time.Time

	// refuse, if set, picks the steps that fail.
	refuse func(plan.Step) bool
	// writes and events are what has been done, as "target: text".
	writes, events []string
}

func newCluster(t failer, facts ...*pb.Fact) *cluster {
	c := &cluster{
		t: t, builder: model.NewBuilder("test"), result: New(),
		outputs: plan.NewOutputs(pb.Feature_FEATURE_READINESS), now: epoch.Add(time.Hour),
	}
	c.put(facts...)
	return c
}

func (c *cluster) apply(deltas ...*pb.Delta) {
	c.builder.Apply(deltas...)
	var changes []model.Change
	c.state, changes = c.builder.Publish(model.Position{})
	c.wake = c.result.Update(&plan.Input{State: c.state, Changes: changes, Now: c.now}, c.outputs)
}

func (c *cluster) put(facts ...*pb.Fact) {
	var deltas []*pb.Delta
	for _, f := range facts {
		deltas = append(deltas, fact.Put(f))
	}
	c.apply(deltas...)
}

func nodeKey(name string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_NODE, Name: name} }
func ruleKey(name string) fact.Key {
	return fact.Key{Kind: pb.Kind_KIND_NODE_READINESS_RULE, Name: name}
}

func (c *cluster) edit(key fact.Key, options ...option) {
	f := proto.CloneOf(c.state.Get(key))
	for _, o := range options {
		o(f)
	}
	c.put(f)
}

// endBatches lets time pass until no status batch is open.
func (c *cluster) endBatches() {
	for !c.wake.IsZero() {
		c.now = c.wake
		c.apply()
	}
}

func (c *cluster) steps() []plan.Step { return slices.Collect(c.outputs.Snapshot().Steps()) }

// sendable returns the writes that may be sent and are not known to fail.
func (c *cluster) sendable() []plan.Step {
	return slices.DeleteFunc(c.steps(), func(s plan.Step) bool {
		return s.WaitsFor != "" || s.Announces() ||
			c.refuse != nil && c.refuse(s) && c.state.Failure(s.Target(), s.Intent.Part) != nil
	})
}

// settle writes until nothing is left to write, and returns the writes to nodes.
func (c *cluster) settle() (toNodes []string) {
	c.t.Helper()
	start := len(c.writes)
	for {
		if steps := c.sendable(); len(steps) > 0 {
			c.send(steps[0])
		} else if !c.wake.IsZero() {
			c.endBatches()
		} else {
			return slices.DeleteFunc(slices.Clone(c.writes[start:]), func(w string) bool { return !strings.HasPrefix(w, "node/") })
		}
		if len(c.writes) > start+200 {
			c.t.Fatalf("the writes do not end: %q", c.writes[len(c.writes)-10:])
		}
	}
}

func (c *cluster) send(s plan.Step) {
	c.t.Helper()
	if s.Intent.Observed != c.state.Get(s.Target()) {
		c.t.Fatalf("%s: step %q rests on an old fact", s.Target(), s.Intent.Part)
	}
	failure := fact.FailureKey(s.Target(), s.Intent.Part)
	if c.refuse != nil && c.refuse(s) {
		c.put(&pb.Fact{Key: failure.Proto(), CreateTime: timestamppb.New(c.now), Body: &pb.Fact_Failure{Failure: &pb.Failure{
			Target: s.Intent.Target, Part: s.Intent.Part, Summary: s.Intent.Summary, Error: "denied",
		}}})
		return
	}
	c.writes = append(c.writes, s.Target().String()+": "+s.Intent.Summary)
	for _, e := range s.Intent.Events {
		c.events = append(c.events, s.Target().String()+": "+e.Note)
	}
	c.apply(written(s.Intent), fact.Remove(failure))
}

func written(intent *pb.Intent) *pb.Delta {
	f := proto.CloneOf(intent.Observed)
	switch w := intent.GetReadiness().Write.(type) {
	case *pb.ReadinessWrite_Status:
		f.GetNodeReadinessRule().Status = w.Status
	case *pb.ReadinessWrite_Finalizer:
		if !w.Finalizer {
			return fact.Remove(fact.KeyOf(f))
		}
		finalized(f)
	case *pb.ReadinessWrite_Node:
		if t := w.Node.GetAddTaint(); t != nil {
			f.GetNode().Taints = append(f.GetNode().Taints, t)
		}
		if t := w.Node.GetRemoveTaint(); t != nil {
			untainted(idOf(t).String())(f)
		}
		for key, value := range w.Node.SetAnnotations {
			annotated(key, value)(f)
		}
		for _, key := range w.Node.RemoveAnnotations {
			delete(f.Annotations, key)
		}
	}
	return fact.Put(f)
}

func (c *cluster) taints(node string) (taints []string) {
	for _, t := range c.state.Get(nodeKey(node)).GetNode().GetTaints() {
		taints = append(taints, idOf(t).String())
	}
	return taints
}

func (c *cluster) annotations(node string) []string {
	return slices.Sorted(maps.Keys(c.state.Get(nodeKey(node)).Annotations))
}

func (c *cluster) status(rule string) *pb.ReadinessRuleStatus {
	return c.state.Get(ruleKey(rule)).GetNodeReadinessRule().GetStatus()
}

func (c *cluster) problems() (problems []string) {
	for p := range c.outputs.Snapshot().Problems() {
		problems = append(problems, p.Object.GetName()+" "+p.Reason)
	}
	return problems
}

func equal[T any](t failer, what string, got, want T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform(), cmpopts.EquateEmpty(), cmp.Options(options)); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// An option changes a node or a rule.
type option func(*pb.Fact)

func build(f *pb.Fact, key fact.Key, options []option) *pb.Fact {
	f.Key, f.Uid, f.CreateTime = key.Proto(), key.Name+"-uid", timestamppb.New(epoch)
	for _, o := range options {
		o(f)
	}
	return f
}

// aNode is in the pool "gpu", and has no conditions.
func aNode(name string, options ...option) *pb.Fact {
	return build(&pb.Fact{Labels: map[string]string{"pool": "gpu"}, Body: &pb.Fact_Node{Node: &pb.Node{}}}, nodeKey(name), options)
}

// aRule keeps gpuTaint on the pool "gpu" whenever Driver is not True.
func aRule(name string, options ...option) *pb.Fact {
	return build(&pb.Fact{Generation: 1, Body: &pb.Fact_NodeReadinessRule{NodeReadinessRule: &pb.NodeReadinessRule{
		Status: &pb.ReadinessRuleStatus{},
		Spec: &pb.ReadinessRuleSpec{
			Conditions:   []*pb.ReadinessCondition{needs("Driver", "True", nrr.Unknown)},
			NodeSelector: &pb.LabelSelector{MatchLabels: map[string]string{"pool": "gpu"}},
			Taint:        parseTaint(gpuTaint),
		},
	}}}, ruleKey(name), options)
}

func needs(conditionType, required, otherwise string) *pb.ReadinessCondition {
	return &pb.ReadinessCondition{Type: conditionType, RequiredStatus: required, DefaultStatus: otherwise}
}

func parseTaint(text string) *pb.Taint {
	key, effect, _ := strings.Cut(text, ":")
	return &pb.Taint{Key: key, Effect: effect}
}

func spec(change func(*pb.ReadinessRuleSpec)) option {
	return func(f *pb.Fact) { change(f.GetNodeReadinessRule().Spec); f.Generation++ }
}

func requiring(conditions ...*pb.ReadinessCondition) option {
	return spec(func(s *pb.ReadinessRuleSpec) { s.Conditions = conditions })
}

func withTaint(taint string) option {
	return spec(func(s *pb.ReadinessRuleSpec) { s.Taint = parseTaint(taint) })
}

func dry(on bool) option { return spec(func(s *pb.ReadinessRuleSpec) { s.DryRun = on }) }

var (
	bootstrapOnly = spec(func(s *pb.ReadinessRuleSpec) { s.BootstrapOnly = true })
	anyOf         = spec(func(s *pb.ReadinessRuleSpec) { s.AnyOf = true })
)

func finalized(f *pb.Fact) { f.Finalizers = []string{nrr.Finalizer} }
func deleted(f *pb.Fact)   { f.DeleteTime = timestamppb.New(epoch); f.Generation++ }

func withStatus(status *pb.ReadinessRuleStatus) option {
	return func(f *pb.Fact) {
		finalized(f)
		status.ObservedGeneration = f.Generation
		f.GetNodeReadinessRule().Status = status
	}
}

func entryOf(node string, at time.Time, tainted bool, statuses ...string) *pb.ReadinessEvaluation {
	return &pb.ReadinessEvaluation{Node: node, Time: &timestamppb.Timestamp{Seconds: at.Unix()}, Tainted: tainted, CurrentStatuses: statuses}
}

func created(at time.Time) option { return func(f *pb.Fact) { f.CreateTime = timestamppb.New(at) } }
func inPool(pool string) option {
	return func(f *pb.Fact) { f.Labels = map[string]string{"pool": pool} }
}

func condition(c *pb.NodeCondition) option {
	return func(f *pb.Fact) {
		n := f.GetNode()
		n.Conditions = append(slices.DeleteFunc(n.Conditions, func(old *pb.NodeCondition) bool { return old.Type == c.Type }), c)
	}
}

func is(conditionType, status string) option {
	return condition(&pb.NodeCondition{Type: conditionType, Status: status})
}

func tainted(taint string) option {
	return func(f *pb.Fact) {
		untainted(taint)(f)
		f.GetNode().Taints = append(f.GetNode().Taints, parseTaint(taint))
	}
}

func untainted(taint string) option {
	return func(f *pb.Fact) {
		f.GetNode().Taints = slices.DeleteFunc(f.GetNode().Taints, func(t *pb.Taint) bool { return idOf(t).String() == taint })
	}
}

func annotated(key, value string) option {
	return func(f *pb.Fact) {
		if f.Annotations == nil {
			f.Annotations = map[string]string{}
		}
		f.Annotations[key] = value
	}
}
