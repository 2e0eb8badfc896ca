package disruption_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// withRules gives some jobs a host port, a spread over racks, or a volume that only one block reaches.
func withRules(r *rand.Rand, w world, facts []*pb.Fact) []*pb.Fact {
	rules := map[string]int{}
	for _, f := range facts {
		spec, name := f.GetPod().GetSpec(), f.Labels["job"]
		if spec == nil {
			continue
		}
		if _, known := rules[name]; !known {
			rules[name] = r.IntN(10)
		}
		switch rules[name] {
		case 0:
			spec.HostPorts = []*pb.HostPort{{Protocol: "TCP", Port: 80}}
		case 1:
			spec.Spread = []*pb.SpreadConstraint{{Selector: &pb.LabelSelector{MatchLabels: map[string]string{"job": name}}, TopologyKey: "rack", MaxSkew: 2}}
		case 2:
			claim, block := "data-"+f.Key.Name, fmt.Sprint("b", w.nodes[nodeNumber(f.GetPod().NodeName)].block)
			spec.Volumes = []*pb.PodVolume{{Name: "data", Source: &pb.PodVolume_Claim{Claim: claim}}}
			facts = append(facts, &pb.Fact{
				Key:  &pb.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM, Namespace: "default", Name: claim},
				Body: &pb.Fact_PersistentVolumeClaim{PersistentVolumeClaim: &pb.PersistentVolumeClaim{Bound: true, VolumeName: claim, AccessModes: []string{"ReadWriteOncePod"}}},
			}, &pb.Fact{
				Key: &pb.Key{Kind: pb.Kind_KIND_PERSISTENT_VOLUME, Name: claim},
				Body: &pb.Fact_PersistentVolume{PersistentVolume: &pb.PersistentVolume{NodeAffinity: &pb.NodeSelector{Terms: []*pb.NodeSelectorTerm{{
					MatchExpressions: []*pb.Requirement{{Key: "block", Operator: "In", Values: []string{block}}},
				}}}}},
			})
		}
	}
	return facts
}

// applyToFork takes a plan's steps on a fork, with the verdict of Fit on each pod as it binds.
func applyToFork(t *testing.T, state *model.State, plan *pb.Plan, gang []*pb.Fact) {
	fork, now := state.Fork(), state
	bind := func(waiting map[*pb.Fact]string) {
		for len(waiting) > 0 { // kube-scheduler tries a pod again whenever another binds
			before := len(waiting)
			for _, f := range sortedByName(waiting) {
				pod := workload.PodOf(f)
				pod.UID, pod.OnlyNode = "", waiting[f]
				if nodes, _, err := placement.NewSnapshot(now, placement.SnapshotOptions{}).Fit(t.Context(), pod, false); err == nil && len(nodes) == 1 {
					bound := proto.CloneOf(f)
					bound.Uid, bound.GetPod().NodeName = "new-"+f.Key.Name, waiting[f]
					fork.Apply(fact.Put(bound))
					now, _ = fork.Publish(state.Position)
					delete(waiting, f)
				}
			}
			if len(waiting) == before {
				t.Fatalf("%s cannot bind\n%v", sortedByName(waiting)[0].Key.Name, plan)
			}
		}
	}
	for _, step := range plan.Steps {
		waiting := map[*pb.Fact]string{}
		for i, f := range gang {
			if step.Victim == nil {
				waiting[f] = plan.Pods[i].Node
			}
		}
		for _, e := range plan.Evictions {
			switch key := (fact.Key{Kind: pb.Kind_KIND_POD, Namespace: e.Namespace, Name: e.Name}); {
			case step.Victim == nil || e.GetVictim() != *step.Victim:
			case step.Action == pb.PlanAction_PLAN_ACTION_EVICT:
				fork.Apply(fact.Remove(key))
			default:
				waiting[state.Get(key)] = e.ToNode
			}
		}
		now, _ = fork.Publish(state.Position)
		bind(waiting)
	}
}

func sortedByName(pods map[*pb.Fact]string) (sorted []*pb.Fact) {
	for f := range pods {
		sorted = append(sorted, f)
	}
	slices.SortFunc(sorted, func(a, b *pb.Fact) int { return strings.Compare(a.Key.Name, b.Key.Name) })
	return sorted
}

// The clusters are too large for brute force, and the work is cut short, so this covers the greedy plans.
func TestRandomPlansKeepEveryPromise(t *testing.T) {
	kinds := []string{"preempt", "defrag", "drain", "consolidate"}
	forWorlds(t, 140, kinds, func(t *testing.T, r *rand.Rand) string {
		w, j, kind := randomWorld(r, 24, 8+r.IntN(24)), randomJob(r, "new", 4), oneOf(r, kinds...)
		j.priority, j.pods = 3, nil
		for n := range w.nodes { // one pod more than fits
			if probe, added := w.with(job{pods: on(4, 0)}); probe.accepts(added[0], n) || n == len(w.nodes)-1 {
				j.pods = append(j.pods, on(4, 0)...)
			}
		}
		if len(j.pods) > 2 {
			j.level = ""
		}
		var closed []int
		if kind == "drain" {
			closed = []int{oneOf(r, w.jobs...).pods[0].node}
			w.allowed, w.nodes = []int{3, 6}, append(w.nodes, slices.Repeat([]node{{block: 99, rack: 99, gpus: 4, cpu: 8}}, 2)...)
		}
		facts, gangFacts := withRules(r, w, w.facts()), j.facts(false)
		for _, f := range gangFacts {
			f.GetPod().Spec.HostPorts = []*pb.HostPort{{Protocol: "TCP", Port: 80}}
		}
		gang, _ := workload.FromPods(gangFacts)
		ask := func(s *placement.Snapshot) *disruption.Plan {
			options := disruption.Options{Now: now, Work: 10_000}
			plan, err := map[string]func() (*disruption.Plan, error){
				"preempt": func() (*disruption.Plan, error) { return disruption.Preempt(t.Context(), s, gang, 3, options) },
				"defrag":  func() (*disruption.Plan, error) { return disruption.Defragment(t.Context(), s, gang, options) },
				"drain": func() (*disruption.Plan, error) {
					return disruption.Drain(t.Context(), s, idsOf(s, closed...), options)
				},
				"consolidate": func() (*disruption.Plan, error) { return disruption.Consolidate(t.Context(), s, options) },
			}[kind]()
			if err != nil {
				t.Fatal(err)
			}
			return plan
		}

		shuffled := make([]*pb.Fact, len(facts))
		for i, from := range r.Perm(len(facts)) {
			shuffled[i] = proto.CloneOf(facts[from])
		}
		snapshot := snapshotOf(facts)
		plan := ask(snapshot)
		if !proto.Equal(plan.Report, ask(snapshot).Report) || !proto.Equal(plan.Report, ask(snapshotOf(shuffled)).Report) {
			t.Fatal("the plan changes the snapshot, or depends on the order in which facts arrived")
		}
		if !plan.Feasible() || len(plan.Victims) == 0 {
			return "none"
		}
		placed := &j
		if len(plan.Report.Pods) == 0 {
			placed = nil
		}
		applyToFork(t, snapshot.State(), plan.Report, gangFacts)
		after := w.carryOut(t, plan.Report, placed, closed)
		if kind != "preempt" && !after.allRunning() {
			t.Fatal("a victim does not run again")
		}
		for _, j := range after.jobs {
			if slices.ContainsFunc(j.pods, func(p pod) bool { return slices.Contains(plan.Report.FreedNodes, nodeName(p.node)) }) {
				t.Fatalf("%s is on a node that was to be free", j.name)
			}
		}
		if kind == "consolidate" {
			if was, is := w.free(), after.free(); slices.Compare(is[:], was[:]) <= 0 || !strings.Contains(plan.Report.Summary, fmt.Sprintf("%d to %d, and free racks from %d to %d", was[0], is[0], was[1], is[1])) {
				t.Fatalf("free nodes and racks go from %v to %v\n%v", was, is, plan.Report)
			}
		}
		return kind
	})
}
