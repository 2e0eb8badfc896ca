package hypernodes_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/proptest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestMain(m *testing.M) {
	proptest.Seed(200)
	m.Run()
}

const sourceLabel = "volcano.sh/network-topology-source"

// world is a cluster's facts, and a deriver that is told of each change.
type world struct {
	facts   map[fact.Key]*pb.Fact
	deriver *view.Deriver
	uids    int
}

func newWorld(facts ...*pb.Fact) *world {
	w := &world{facts: map[fact.Key]*pb.Fact{}, deriver: view.NewDeriver("test")}
	w.put(facts...)
	return w
}

func (w *world) put(facts ...*pb.Fact) {
	for _, f := range facts {
		w.apply(fact.Put(f))
	}
}

func (w *world) apply(delta *pb.Delta) {
	if delete(w.facts, fact.Target(delta)); delta.GetPut() != nil {
		w.facts[fact.Target(delta)] = delta.GetPut()
	}
	w.deriver.Apply(delta)
}

func (w *world) view() *view.View { return w.deriver.Derive(view.DeriveInput{}) }

func (w *world) fromScratch() *view.View {
	return view.Of("test", slices.Collect(maps.Values(w.facts)), time.Time{})
}

func page(v *view.View) plan.Snapshot { return v.Plan(pb.Feature_FEATURE_HYPERNODES).Page }

// ready records the result's decisions, and returns the writes that wait for nothing.
func (w *world) ready() (steps []plan.Step) {
	for d := range page(w.view()).Decisions() {
		w.apply(d.Delta)
	}
	for step := range page(w.view()).Steps() {
		if step.WaitsFor == "" && !step.Announces() {
			steps = append(steps, step)
		}
	}
	return steps
}

// write does what the API server would.
func (w *world) write(intent *pb.Intent) {
	if intent.GetDelete() != nil {
		w.apply(fact.Remove(fact.FromProto(intent.Target)))
		return
	}
	object := proto.CloneOf(intent.Observed)
	if object == nil {
		w.uids++
		object = hyperNode(intent.Target.Name, nil, 0, "")
		object.Uid = fmt.Sprint(w.uids)
	}
	if put := intent.GetPutHyperNode(); put != nil {
		object.Labels = maps.Collect(maps.All(object.Labels))
		maps.Copy(object.Labels, put.Labels)
		object.GetHyperNode().Spec = put.Spec
	} else {
		object.GetHyperNode().NodeCount = intent.GetSetNodeCount().NodeCount
	}
	w.put(object)
}

// settle makes writes until none is left, and returns them as "title: summary".
func (w *world) settle(t testing.TB) (log []string) {
	t.Helper()
	for steps := w.ready(); len(steps) > 0; steps = w.ready() {
		if len(log) > 1000 {
			t.Fatalf("the writes do not stop: %v", log[len(log)-10:])
		}
		for _, step := range steps {
			name := title(step.Intent.Observed)
			w.write(step.Intent)
			if name == "" {
				name = title(w.facts[step.Target()])
			}
			if step.Intent.Part != "status" {
				log = append(log, name+": "+strings.Fields(step.Intent.Summary)[0])
			}
		}
	}
	return log
}

func (w *world) objects() (objects []*pb.Fact) {
	for _, key := range slices.SortedFunc(maps.Keys(w.facts), fact.Key.Compare) {
		if key.Kind == pb.Kind_KIND_HYPER_NODE {
			objects = append(objects, w.facts[key])
		}
	}
	return objects
}

// title is a discovered HyperNode's label value, and any other's name.
func title(object *pb.Fact) string {
	if value, ok := object.GetLabels()[object.GetHyperNode().GetSpec().GetTierName()]; ok {
		return value
	}
	return object.GetKey().GetName()
}

// published gives each HyperNode as "title tTIER [members]", sorted.
func (w *world) published() (lines []string) {
	for _, object := range w.objects() {
		spec := object.GetHyperNode().Spec
		var members []string
		for _, m := range spec.Members {
			if below := w.facts[fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: m.GetName()}]; below != nil {
				members = append(members, title(below))
			} else {
				members = append(members, m.GetName())
			}
		}
		slices.Sort(members)
		lines = append(lines, fmt.Sprintf("%s t%d %v", title(object), spec.Tier, members))
	}
	slices.Sort(lines)
	return lines
}

func problems(v *view.View) (lines []string) {
	for p := range page(v).Problems() {
		lines = append(lines, p.Reason+": "+p.Message)
	}
	return lines
}

// node takes labels as "key=value".
func node(name string, labels ...string) *pb.Fact {
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: name}, Labels: pairs(labels), Body: &pb.Fact_Node{Node: &pb.Node{}}}
}

func pairs(labels []string) map[string]string {
	m := map[string]string{}
	for _, pair := range labels {
		key, value, _ := strings.Cut(pair, "=")
		m[key] = value
	}
	return m
}

func hyperNode(name string, labels []string, tier int64, tierName string, members ...*pb.Member) *pb.Fact {
	return &pb.Fact{
		Key: &pb.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: name}, Uid: name, Labels: pairs(labels),
		Body: &pb.Fact_HyperNode{HyperNode: &pb.HyperNode{Spec: &pb.HyperNodeSpec{Tier: tier, TierName: tierName, Members: members}}},
	}
}

func nodeNamed(name string) *pb.Member {
	return &pb.Member{Type: pb.MemberType_MEMBER_TYPE_NODE, Selector: &pb.Member_Name{Name: name}}
}

func childNamed(name string) *pb.Member {
	return &pb.Member{Type: pb.MemberType_MEMBER_TYPE_HYPER_NODE, Selector: &pb.Member_Name{Name: name}}
}

func nodesMatching(pattern string) *pb.Member {
	return &pb.Member{Type: pb.MemberType_MEMBER_TYPE_NODE, Selector: &pb.Member_Pattern{Pattern: pattern}}
}

func nodesLabelled(labels ...string) *pb.Member {
	return &pb.Member{Type: pb.MemberType_MEMBER_TYPE_NODE, Selector: &pb.Member_Labels{Labels: &pb.LabelSelector{MatchLabels: pairs(labels)}}}
}

func levelsFlag(keys ...string) *pb.Fact {
	return &pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Levels: keys}}}
}

// volcanoTypes takes each type as "name key key...".
func volcanoTypes(types ...string) *pb.Fact {
	config := &pb.VolcanoConfig{ListsSources: true}
	for _, each := range types {
		words := strings.Fields(each)
		config.Hierarchies = append(config.Hierarchies, &pb.Hierarchy{Name: words[0], Levels: words[1:]})
	}
	return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_VOLCANO_CONFIG, Name: "config"}, Body: &pb.Fact_VolcanoConfig{VolcanoConfig: config}}
}
