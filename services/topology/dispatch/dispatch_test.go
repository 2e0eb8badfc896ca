package dispatch_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/dispatch"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

const (
	feature    = pb.Feature_FEATURE_HYPERNODES
	applied    = pb.OutcomeResult_OUTCOME_RESULT_APPLIED
	superseded = pb.OutcomeResult_OUTCOME_RESULT_SUPERSEDED
	failed     = pb.OutcomeResult_OUTCOME_RESULT_FAILED
)

// bench runs a dispatcher against steps that the test sets by hand.
type bench struct {
	*dispatch.Dispatcher
	t       *testing.T
	builder *model.Builder
	steps   []plan.Step
	now     time.Time
	watched bool
	out     map[string]uint64
}

func newBench(t *testing.T, window int, steps ...plan.Step) *bench {
	return &bench{dispatch.New([]pb.Feature{feature}, window), t, model.NewBuilder("c"), steps, time.Unix(1e9, 0), true, map[string]uint64{}}
}

func key(name string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: name} }

// write is a step named "target.part".
func write(name string, locks ...string) plan.Step {
	target, part, _ := strings.Cut(name, ".")
	return plan.Step{Locks: locks, Background: part == "status", Intent: &pb.Intent{
		Target: key(target).Proto(), Part: part, Summary: name, Action: &pb.Intent_Delete{},
	}}
}

func (b *bench) view() *view.View {
	state, _ := b.builder.Publish(model.Position{})
	outputs := plan.NewOutputs(feature)
	for i, step := range b.steps {
		step.Intent = &pb.Intent{
			Target: step.Intent.Target, Part: step.Intent.Part, Summary: step.Intent.Summary, Action: step.Intent.Action,
			Observed: state.Get(step.Target()),
		}
		outputs.Set(fmt.Sprint(i), plan.Output{Steps: []plan.Step{step}})
	}
	return &view.View{State: state, Presence: view.AgentStatus{Detached: b.watched}, Plans: []view.Plan{{Feature: feature, Page: outputs.Snapshot()}}}
}

// sends checks what is sent once some time has passed.
func (b *bench) sends(after time.Duration, want string) {
	b.t.Helper()
	b.now = b.now.Add(after)
	pass := b.Next(b.view(), b.now)
	b.builder.Apply(pass.Records...)
	var got []string
	for _, order := range pass.Orders {
		got, b.out[order.Intent.Summary] = append(got, order.Intent.Summary), order.ID
	}
	if strings.Join(got, " ") != want {
		b.t.Fatalf("sent %q, want %q", got, want)
	}
}

func (b *bench) report(name string, result pb.OutcomeResult) dispatch.Receipt {
	b.t.Helper()
	receipt, ok := b.Report(b.view(), b.out[name], &pb.Outcome{Result: result}, b.now)
	if !ok {
		b.t.Fatalf("%s is not out", name)
	}
	if receipt.Record != nil {
		b.builder.Apply(receipt.Record)
	}
	return receipt
}

func (b *bench) observe(name string) {
	b.builder.Apply(fact.Put(&pb.Fact{Key: key(name).Proto(), Uid: b.now.String()}))
}

func TestATargetGetsNoWriteUntilTheLastIsObserved(t *testing.T) {
	b := newBench(t, 8, write("a.spec"), write("a.more"))
	b.sends(0, "a.spec")
	b.sends(time.Hour, "") // still out
	b.report("a.spec", applied)
	b.sends(4*time.Second, "")
	b.sends(time.Second, "a.spec") // never observed, so it is tried again
	b.report("a.spec", applied)
	b.sends(9*time.Second, "") // after twice the wait
	b.steps = b.steps[1:]
	b.observe("a")
	b.sends(0, "a.more")
	b.report("a.more", superseded)
	b.sends(time.Second, "a.more")
}

func TestALockHoldsUntilTheWriteIsObserved(t *testing.T) {
	b := newBench(t, 8, write("row1.spec", "rack"))
	b.sends(0, "row1.spec")
	b.steps = []plan.Step{write("row2.spec", "rack")} // the rack moved again meanwhile
	b.sends(0, "")
	b.report("row1.spec", applied)
	b.sends(0, "")
	b.observe("row1")
	b.sends(0, "row2.spec")
}

func TestAFailingWriteBacksOffDelaysNoOtherAndIsRecordedOnce(t *testing.T) {
	b := newBench(t, 1, write("a.spec"), write("a.more"), write("b.spec"))
	b.sends(0, "a.spec")
	if !b.report("a.spec", failed).Notable {
		t.Error("the first failure is not notable")
	}
	since := b.view().Failure(key("a"), "spec").CreateTime.AsTime()
	b.sends(0, "a.more")
	b.report("a.more", failed)
	b.sends(0, "b.spec")
	b.report("b.spec", applied)

	b.steps = b.steps[:1]
	for _, wait := range []int{250, 500, 1000, 2000, 4000, 8000, 15000, 15000} {
		b.sends(time.Duration(wait-1)*time.Millisecond, "")
		b.sends(time.Millisecond, "a.spec")
		if b.report("a.spec", failed).Notable {
			t.Error("a repeated failure is notable")
		}
	}
	if v := b.view(); v.Failure(key("a"), "more") != nil || !v.Failure(key("a"), "spec").CreateTime.AsTime().Equal(since) {
		t.Error("want only the failure that is still wanted, from when it began")
	}
	b.sends(time.Minute, "a.spec")
	if b.report("a.spec", applied); b.view().Count(pb.Kind_KIND_FAILURE) > 0 {
		t.Error("the failure outlived a success")
	}
}

func TestAWriteThatIsAlwaysSupersededShowsAsFailing(t *testing.T) {
	b := newBench(t, 1, write("a.spec"))
	for try := 1; try <= 5; try++ {
		b.sends(time.Minute, "a.spec")
		b.report("a.spec", pb.OutcomeResult_OUTCOME_RESULT_SUPERSEDED)
		if failing := b.view().Failure(key("a"), "spec") != nil; failing != (try > 3) {
			t.Errorf("after try %d, failing is %t", try, failing)
		}
	}
	b.sends(time.Minute, "a.spec")
	if b.report("a.spec", applied); b.view().Count(pb.Kind_KIND_FAILURE) > 0 {
		t.Error("the failure outlived a success")
	}
}

func TestBackgroundStepsComeLastAndLeaveHalfTheWindow(t *testing.T) {
	b := newBench(t, 4, write("a.status"), write("b.status"), write("c.status"), write("d.spec"))
	b.sends(0, "d.spec a.status b.status")
	b.steps = append(b.steps, write("e.spec"), write("f.spec"))
	b.sends(0, "e.spec")
}

func TestNothingIsSentWhileStalePausedOrWaiting(t *testing.T) {
	later := write("b.spec")
	later.WaitsFor = "something"
	b := newBench(t, 8, write("a.spec"), later)
	b.watched = false
	b.sends(0, "")
	b.watched = true
	b.builder.Apply(fact.Put(&pb.Fact{Key: fact.PauseKey.Proto()}))
	b.sends(0, "")
	b.builder.Apply(fact.Remove(fact.PauseKey))
	b.sends(0, "a.spec")
}

func TestAPassDoesNotPayForWritesThatAreDone(t *testing.T) {
	allocations := func(done int) float64 {
		b := newBench(t, 2)
		for i := range done {
			name := fmt.Sprint("done", i)
			b.observe(name)
			b.steps = []plan.Step{write(name + ".spec"), write("stuck.status"), write("waiting.status")}
			if i == 0 {
				b.sends(time.Second, name+".spec stuck.status")
			} else {
				b.sends(time.Second, name+".spec")
			}
			b.report(name+".spec", applied)
			b.observe(name)
		}
		b.steps = b.steps[1:]
		v := b.view()
		return testing.AllocsPerRun(5, func() { b.Next(v, b.now) })
	}
	if few, many := allocations(2), allocations(200); many > few {
		t.Errorf("%v allocations after 2 writes, and %v after 200", few, many)
	}
}

func TestAnEventIsAnnouncedOnce(t *testing.T) {
	event := write("a.event")
	event.Intent.Action = nil
	b := newBench(t, 8, event)
	b.sends(0, "a.event")
	b.report("a.event", failed)
	b.sends(time.Second, "a.event")
	b.report("a.event", applied)
	b.observe("a")
	b.sends(time.Hour, "")
}
