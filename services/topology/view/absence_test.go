package view

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func reasons(v *View) (lines []string) {
	for problem := range v.Problems() {
		lines = append(lines, problem.Reason+": "+problem.Message)
	}
	return lines
}

func TestAForbiddenKindHoldsUpOnlyTheFeaturesThatNeedIt(t *testing.T) {
	now := time.Now()
	for want, replace := range map[string]bool{"these features wait for it: gangs, evictions": false, "no feature waits for it": true} {
		d := NewDeriver("c")
		if replace {
			d.Replace(pb.Feature_FEATURE_GANGS, deleter{})
			d.Replace(pb.Feature_FEATURE_EVICTIONS, deleter{})
		}
		for _, kind := range fact.Kinds() {
			if fact.Watched(kind) {
				d.Apply(fact.Put(Listed(kind, now)))
			}
		}
		d.Apply(fact.Put(fact.Freshness(pb.Kind_KIND_CSI_NODE, pb.FreshnessState_FRESHNESS_STATE_RETRYING, "list: csinodes.storage.k8s.io is forbidden")))
		v := d.Derive(DeriveInput{Now: now})
		v.Detached = true
		for i, p := range v.Plans {
			if halted := v.Halted(&v.Plans[i], now); (halted != "") != (!replace && (p.Feature == pb.Feature_FEATURE_GANGS || p.Feature == pb.Feature_FEATURE_EVICTIONS)) {
				t.Errorf("%s: %s is halted by %q", want, p.Feature, halted)
			}
		}
		if got := reasons(v); !slices.Equal(got, []string{"KindForbidden: RBAC forbids the watcher to list and watch csinode; " + want}) {
			t.Errorf("problems: %q", got)
		}
	}
}

func TestAnEmptyListOfNodesDeletesNoHyperNode(t *testing.T) {
	now := time.Now()
	settings := &pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Levels: []string{"rack"}}}}
	node := func(rack string) *pb.Fact {
		return &pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: "a"}, Labels: map[string]string{"rack": rack}, Body: &pb.Fact_Node{Node: &pb.Node{}}}
	}
	var rack *pb.Fact
	for step := range Of("c", []*pb.Fact{settings, node("r1")}, now).Plan(pb.Feature_FEATURE_HYPERNODES).Steps() {
		if put := step.Intent.GetPutHyperNode(); put != nil {
			rack = &pb.Fact{Key: step.Intent.Target, Uid: "u", Labels: put.Labels, Body: &pb.Fact_HyperNode{HyperNode: &pb.HyperNode{Spec: put.Spec}}}
		}
	}
	deletion := func(v *View) string {
		p := v.Plan(pb.Feature_FEATURE_HYPERNODES)
		for step := range p.Steps() {
			if step.Intent.GetDelete() != nil {
				return v.WaitsFor(p, step)
			}
		}
		return "no deletion"
	}
	empty := Of("c", []*pb.Fact{settings, rack}, now)
	if got := deletion(empty); got != "the API server to list a node" || !strings.Contains(strings.Join(reasons(empty), "\n"), "NoNodes") {
		t.Errorf("with no node, the deletion waits for %q, and the problems are %q", got, reasons(empty))
	}
	if got := deletion(Of("c", []*pb.Fact{settings, rack, node("r2")}, now)); got != AwaitingPermit {
		t.Errorf("with a node, the deletion waits for %q", got)
	}
}
