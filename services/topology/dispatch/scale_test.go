package dispatch_test

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/dispatch"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestMain(m *testing.M) {
	proptest.Seed(300)
	m.Run()
}

// cluster keeps one result's outputs from view to view, as a Deriver does.
type cluster struct {
	*dispatch.Dispatcher
	builder *model.Builder
	outputs *plan.Outputs
	latest  *view.View
	now     time.Time
}

func newCluster(window int) *cluster {
	return &cluster{
		Dispatcher: dispatch.New([]pb.Feature{feature}, window),
		builder:    model.NewBuilder("c"), outputs: plan.NewOutputs(feature), now: time.Unix(1e9, 0),
	}
}

func (c *cluster) publish() {
	state, _ := c.builder.Publish(model.Position{})
	c.latest = &view.View{State: state, Plans: []view.Plan{{Feature: feature, Page: c.outputs.Snapshot()}}}
	c.latest.Detached = true
}

func (c *cluster) next() []dispatch.Order {
	pass := c.Next(c.latest, c.now)
	c.builder.Apply(pass.Records...)
	return pass.Orders
}

func (c *cluster) report(order dispatch.Order, result pb.OutcomeResult) {
	if receipt, _ := c.Report(c.latest, order.ID, &pb.Outcome{Result: result}, c.now); receipt.Record != nil {
		c.builder.Apply(receipt.Record)
	}
}

// drain answers every order with one result until there are no more, and counts them.
func (c *cluster) drain(result pb.OutcomeResult) (sent int) {
	c.publish()
	for orders := c.next(); len(orders) > 0; orders = c.next() {
		for _, order := range orders {
			c.report(order, result)
			sent++
		}
	}
	return sent
}

func announcements(names ...string) (out plan.Output) {
	for _, name := range names {
		out.Announce(&pb.Fact{Key: key(name).Proto()}, &pb.Event{Reason: "Waiting"})
	}
	return out
}

// addWaiting sets subjects that each have two announcements, and a write that must wait.
func (c *cluster) addWaiting(subjects int) {
	for i := range subjects {
		name := fmt.Sprint("waiting", i)
		out, later := announcements(name, name+"-owner"), write(name+".spec")
		later.WaitsFor = "capacity"
		out.Steps = append(out.Steps, later)
		c.outputs.Set(name, out)
	}
}

func TestAPassDoesNotReadSubjectsThatWait(t *testing.T) {
	for _, result := range []pb.OutcomeResult{applied, failed} {
		t.Run(fact.ResultName(result), func(t *testing.T) {
			c := newCluster(8)
			c.addWaiting(500)
			if sent := c.drain(result); sent != 1000 {
				t.Fatalf("sent %d announcements, want 1000", sent)
			}
			for entry := range c.latest.Plans[0].Subjects() {
				for i := range entry.Steps {
					entry.Steps[i].Intent = nil // reading it now panics
				}
			}
			c.outputs.Set("x", plan.Output{Steps: []plan.Step{write("x.spec"), write("y.status"), announcements("z").Steps[0]}})
			if sent := c.drain(applied); sent != 3 {
				t.Errorf("sent %d of the 3 new steps", sent)
			}
		})
	}
}

func TestManyFailureRecordsGoOnceTheirStepsAreNotWanted(t *testing.T) {
	c := newCluster(8)
	c.addWaiting(200)
	c.drain(failed)
	c.drain(failed)
	if got := c.latest.Count(pb.Kind_KIND_FAILURE); got != 400 {
		t.Fatalf("%d failures are recorded, want 400", got)
	}
	for i := range 200 {
		c.outputs.Set(fmt.Sprint("waiting", i), plan.Output{})
	}
	c.publish()
	for range 3 {
		pass := c.Next(c.latest, c.now)
		c.builder.Apply(pass.Records...)
		if pass.Wake.IsZero() {
			break
		}
		c.now = pass.Wake
	}
	c.publish()
	if got := c.latest.Count(pb.Kind_KIND_FAILURE); got != 0 {
		t.Errorf("%d failures are left", got)
	}
}

func TestAWriteThatIsObservedBeforeItsReportFreesItsTarget(t *testing.T) {
	c := newCluster(8)
	c.outputs.Set("a", plan.Output{Steps: []plan.Step{write("a.spec")}})
	c.publish()
	first := c.next()[0]

	written, more := &pb.Fact{Key: key("a").Proto()}, write("a.more")
	more.Intent.Observed = written
	c.builder.Apply(fact.Put(written))
	c.outputs.Set("a", plan.Output{Steps: []plan.Step{more}})
	c.publish()
	if orders := c.next(); len(orders) > 0 {
		t.Fatal("a second write to the target was sent while the first was in flight")
	}
	c.report(first, applied)
	if orders := c.next(); len(orders) != 1 {
		t.Errorf("sent %d writes, want 1", len(orders))
	}
}

// The oracle is a set of the announcements that succeeded and were wanted ever since.
func TestEachAnnouncementSucceedsOnceWhileItIsWanted(t *testing.T) {
	names, total := []string{"a", "b", "c", "d", "e"}, 0
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(rapid.IntRange(1, 6).Draw(t, "window"))
		subjectOf, succeeded, paused := map[string]string{}, map[string]bool{}, false
		set := func(subject string) {
			own := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return subjectOf[name] != subject })
			c.outputs.Set(subject, announcements(own...))
		}
		answer := func(result func() pb.OutcomeResult) (sent int) {
			c.publish()
			maps.DeleteFunc(succeeded, func(name string, _ bool) bool { return subjectOf[name] == "" })
			for _, order := range c.next() {
				name, result := order.Target().Name, result()
				if paused || succeeded[name] || subjectOf[name] == "" {
					t.Fatalf("sent %s: paused %t, succeeded before %t, subject %q", name, paused, succeeded[name], subjectOf[name])
				}
				c.report(order, result)
				succeeded[name] = result != failed
				sent++
			}
			return sent
		}
		anyResult := func() pb.OutcomeResult {
			return rapid.SampledFrom([]pb.OutcomeResult{applied, superseded, failed}).Draw(t, "result")
		}
		settle := func() {
			paused = false
			c.builder.Apply(fact.Remove(fact.PauseKey))
			c.now = c.now.Add(time.Minute)
			for answer(func() pb.OutcomeResult { return applied }) > 0 {
				total++
			}
			for name, subject := range subjectOf {
				if subject != "" && !succeeded[name] {
					t.Fatalf("%s was never sent", name)
				}
			}
			c.publish()
			if left := c.latest.Count(pb.Kind_KIND_FAILURE); left > 0 {
				t.Fatalf("%d failure records are left", left)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"move": func(t *rapid.T) {
				subjectOf[rapid.SampledFrom(names).Draw(t, "name")] = rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "subject")
				for _, subject := range rapid.Permutation([]string{"x", "y"}).Draw(t, "order") {
					set(subject)
				}
				answer(anyResult)
			},
			"reload": func(*rapid.T) {
				if paused { // What went and came back during a pause would be taken to have stayed.
					settle()
				}
				c.outputs = plan.NewOutputs(feature)
				set("y")
				set("x")
				answer(anyResult)
			},
			"pause": func(*rapid.T) {
				paused = true
				c.builder.Apply(fact.Put(&pb.Fact{Key: fact.PauseKey.Proto()}))
			},
			"wait": func(*rapid.T) {
				c.now = c.now.Add(time.Second)
				answer(anyResult)
			},
			"settle": func(*rapid.T) { settle() },
		})
		settle()
	})
	if total == 0 {
		t.Error("nothing was ever sent")
	}
}

// writeBacklog gives gangs of four pods their writes at once, and answers one order in each pass.
// A view shows the writes that were applied after every eighth. It returns how many were sent.
func (c *cluster) writeBacklog(gangs int) (sent int) {
	left, subjectOf := map[string][]plan.Step{}, map[fact.Key]string{}
	for g := range gangs {
		subject := fmt.Sprint("gang", g)
		for p := range 4 {
			step := write(fmt.Sprint(subject, "-", p, ".pin"))
			left[subject], subjectOf[step.Target()] = append(left[subject], step), subject
		}
		c.outputs.Set(subject, plan.Output{Steps: left[subject]})
	}
	c.publish()
	var unobserved []fact.Key
	for inFlight := c.next(); len(inFlight) > 0; inFlight = append(inFlight[1:], c.next()...) {
		c.report(inFlight[0], applied)
		sent++
		unobserved = append(unobserved, inFlight[0].Target())
		if len(unobserved) < 8 {
			continue
		}
		for _, target := range unobserved {
			subject := subjectOf[target]
			left[subject] = slices.DeleteFunc(slices.Clone(left[subject]), func(s plan.Step) bool { return s.Target() == target })
			c.builder.Apply(fact.Put(&pb.Fact{Key: target.Proto()}))
			c.outputs.Set(subject, plan.Output{Steps: left[subject]})
		}
		unobserved = nil
		c.publish()
	}
	return sent
}

func TestABacklogAllocatesAboutTheSameForEachGang(t *testing.T) {
	perGang := func(gangs int) float64 {
		return testing.AllocsPerRun(1, func() {
			if sent := newCluster(32).writeBacklog(gangs); sent != 4*gangs {
				t.Fatalf("sent %d writes for %d gangs", sent, gangs)
			}
		}) / float64(gangs)
	}
	if few, many := perGang(200), perGang(2000); many > 1.5*few {
		t.Errorf("%.0f allocations for each of 200 gangs, and %.0f for each of 2,000", few, many)
	}
}

// failBacklog has every write refused, one in each millisecond, until each was tried twice.
func (c *cluster) failBacklog(t testing.TB, writes int) {
	for i := range writes {
		c.outputs.Set(fmt.Sprint(i), plan.Output{Steps: []plan.Step{write(fmt.Sprint(i, ".pin"), fmt.Sprint("lock", i))}})
	}
	c.publish()
	tries, retried := map[fact.Key]int{}, 0
	for inFlight, end := c.next(), c.now.Add(time.Hour); retried < writes; inFlight = append(inFlight, c.next()...) {
		c.now = c.now.Add(time.Millisecond)
		if c.now.After(end) {
			t.Fatalf("only %d of %d writes were tried again", retried, writes)
		}
		if len(inFlight) == 0 {
			continue
		}
		target := inFlight[0].Target()
		c.report(inFlight[0], failed)
		inFlight = inFlight[1:]
		tries[target]++
		if tries[target] == 2 {
			retried++
		}
	}
}

func TestRefusedWritesDoNotEachCostAScanOfTheOthers(t *testing.T) {
	bytesPerWrite := func(writes int) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		newCluster(32).failBacklog(t, writes)
		runtime.ReadMemStats(&after)
		return (after.TotalAlloc - before.TotalAlloc) / uint64(writes)
	}
	// A scan for each report would make that ten times as much. Retries of the first writes
	// come ahead of the last ones, so a longer backlog does take more tries for each write.
	if few, many := bytesPerWrite(200), bytesPerWrite(2000); many > 4*few {
		t.Errorf("%d bytes for each of 200 writes, and %d for each of 2,000", few, many)
	}
}

func TestAFailedWriteFreesItsTargetWithinOneView(t *testing.T) {
	c := newCluster(8)
	c.outputs.Set("a", plan.Output{Steps: []plan.Step{write("a.spec"), write("a.more")}})
	if sent := c.drain(failed); sent != 2 {
		t.Errorf("sent %d of the target's 2 writes", sent)
	}
}

func BenchmarkBacklog(b *testing.B) {
	for _, gangs := range []int{200, 2000} {
		b.Run(fmt.Sprint("gangs=", gangs), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if sent := newCluster(32).writeBacklog(gangs); sent != 4*gangs {
					b.Fatalf("sent %d writes", sent)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*gangs), "ns/gang")
		})
	}
}

// BenchmarkViewAndPass times one new announcement, from Set to its report, beside subjects that wait.
func BenchmarkViewAndPass(b *testing.B) {
	for _, waiting := range []int{0, 10_000} {
		b.Run(fmt.Sprint("waiting=", waiting), func(b *testing.B) {
			c := newCluster(32)
			c.addWaiting(waiting)
			c.drain(applied)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				c.outputs.Set("x", announcements(fmt.Sprint("x", i)))
				if sent := c.drain(applied); sent != 1 {
					b.Fatalf("sent %d steps", sent)
				}
			}
		})
	}
}
