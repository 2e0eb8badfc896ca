package view

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

func TestMain(m *testing.M) {
	proptest.Seed(200)
	m.Run()
}

// braking is a cluster of HyperNodes, some of which a result wants to delete.
type braking struct {
	builder  *model.Builder
	now      time.Time
	objects  []*pb.Fact
	unwanted int // the first so many
}

func newBraking(objects int) *braking {
	b := &braking{builder: model.NewBuilder("c"), now: time.Unix(1e9, 0)}
	for i := range objects {
		b.objects = append(b.objects, &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: fmt.Sprint(i)}})
		b.builder.Apply(fact.Put(b.objects[i]))
	}
	return b
}

func (b *braking) view() *View {
	state, _ := b.builder.Publish(model.Position{})
	const feature = pb.Feature_FEATURE_HYPERNODES
	outputs := plan.NewOutputs(feature)
	for _, object := range b.objects[:b.unwanted] {
		if state.Get(fact.KeyOf(object)) != nil {
			outputs.Set(object.Key.Name, plan.Output{Steps: []plan.Step{{Intent: &pb.Intent{Target: object.Key}, Risks: []*pb.Fact{object}}}})
		}
	}
	p := Plan{Feature: feature, Page: outputs.Snapshot(), brake: applyBrake(state, feature, outputs.Snapshot(), b.now)}
	return &View{State: state, Presence: AgentStatus{Detached: true}, Plans: []Plan{p}}
}

// deleteMore wants more objects deleted, deletes what the brake lets through, and returns how many that was.
func (b *braking) deleteMore(more int) (deleted int) {
	b.unwanted += more
	for _, d := range b.view().Decisions(b.now, func(pb.Feature) bool { return true }) {
		b.builder.Apply(d.Delta)
	}
	v := b.view()
	for step := range v.Plans[0].Steps() {
		if v.WaitsFor(&v.Plans[0], step) == "" {
			b.builder.Apply(fact.Remove(step.Target()))
			deleted++
		}
	}
	return deleted
}

func TestTheBrakeNeedsBothLimitsPassed(t *testing.T) {
	for _, c := range []struct{ objects, unwanted, want int }{{20, 20, 20}, {21, 21, 0}, {100, 30, 30}, {100, 31, 0}} {
		if got := newBraking(c.objects).deleteMore(c.unwanted); got != c.want {
			t.Errorf("%d of %d: deleted %d, want %d", c.unwanted, c.objects, got, c.want)
		}
	}
}

func TestTheBrakeCountsAChangeThatComesBitByBit(t *testing.T) {
	b := newBraking(100)
	expect := func(what string, got, want int) {
		t.Helper()
		if got != want {
			t.Fatalf("%s: deleted %d, want %d", what, got, want)
		}
	}
	expect("at first", b.deleteMore(10)+b.deleteMore(10)+b.deleteMore(10), 30)
	expect("past the limit", b.deleteMore(5), 0)
	b.now = b.now.Add(time.Hour)
	expect("however long it waits", b.deleteMore(0)+b.deleteMore(0), 0)

	records, approved := b.view().Approval(b.now)
	b.builder.Apply(records...)
	expect("released", len(approved), 5)
	expect("after approval, which starts the count again", b.deleteMore(20), 25)
	expect("past the limit again", b.deleteMore(1), 0)

	b.unwanted-- // the change is taken back
	b.now = b.now.Add(brakeWindow)
	if b.deleteMore(0); b.view().Count(pb.Kind_KIND_PERMIT) > 0 {
		t.Error("permits outlived the window")
	}
	expect("later", b.deleteMore(20), 20)
}

// deleter is a result that wants every HyperNode with the label "unwanted" deleted.
type deleter struct{}

func (deleter) Needs() []pb.Kind { return nil }

func (deleter) Update(in *plan.Input, out *plan.Outputs) time.Time {
	for _, c := range in.Changes {
		var output plan.Output
		if c.New.GetLabels()["unwanted"] != "" {
			output.Steps = []plan.Step{{Intent: &pb.Intent{Target: c.New.Key}, Risks: []*pb.Fact{c.New}}}
		}
		out.Set(c.Key.String(), output)
	}
	return time.Time{}
}

func TestAReusedBrakeEqualsOneWorkedOutAgain(t *testing.T) {
	const feature = pb.Feature_FEATURE_PODGROUPS
	describe := func(b brake) string {
		return fmt.Sprint(b.engaged, len(b.pending), b.recent, b.total, b.wake, b.decisions)
	}
	engaged := 0
	rapid.Check(t, func(t *rapid.T) {
		d, now := NewDeriver("c"), time.Unix(1e9, 0)
		d.Replace(feature, deleter{})
		limit := func(objects uint32) {
			d.Apply(fact.Put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Brake: &pb.BrakeSettings{Objects: objects, Percent: 50}}}}))
		}
		limit(1)
		var got brake
		key := func(t *rapid.T) fact.Key {
			return fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: rapid.StringMatching(`[a-e]`).Draw(t, "name")}
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				d.Apply(fact.Put(&pb.Fact{Key: key(t).Proto(), Uid: rapid.StringMatching(`[12]`).Draw(t, "uid"), Labels: map[string]string{"unwanted": rapid.StringMatching(`y?`).Draw(t, "unwanted")}}))
			},
			"remove": func(t *rapid.T) { d.Apply(fact.Remove(key(t))) },
			"limit":  func(t *rapid.T) { limit(rapid.Uint32Range(1, 3).Draw(t, "objects")) },
			"wait":   func(*rapid.T) { now = now.Add(brakeWindow / 2) },
			"record": func(*rapid.T) {
				for _, decision := range got.decisions {
					d.Apply(decision.Delta)
				}
			},
			"": func(t *rapid.T) {
				v := d.Derive(DeriveInput{Now: now})
				got = v.Plan(feature).brake
				if want := applyBrake(v.State, feature, v.Plan(feature).Page, now); describe(got) != describe(want) {
					t.Fatalf("got %s, want %s", describe(got), describe(want))
				}
				if got.engaged {
					engaged++
				}
			},
		})
	})
	if engaged == 0 {
		t.Error("the brake never engaged")
	}
}

func TestObjectsThatWereMadeAgainCountOnBothSides(t *testing.T) {
	b := newBraking(13)
	if deleted := b.deleteMore(13); deleted != 13 {
		t.Fatalf("deleted %d", deleted)
	}
	for i, object := range b.objects {
		b.objects[i] = &pb.Fact{Key: object.Key, Uid: "second"}
		b.builder.Apply(fact.Put(b.objects[i]))
	}
	p := b.view().Plans[0]
	if got := p.brake.problem(p.Feature).Message; !p.Braked() || !strings.HasPrefix(got, "26 of 26 objects would be deleted or drained, 13 of them already") {
		t.Errorf("braked is %t, with: %s", p.Braked(), got)
	}
}
