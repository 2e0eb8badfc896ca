package disruption_test

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/disruption"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

const gpu = "nvidia.com/gpu"

var (
	now     = time.Unix(1_000_000, 0)
	options = disruption.Options{Now: now}
)

// world is a small cluster in plain terms, which the oracle reads without any of Isoline's code.
type world struct {
	nodes []node
	jobs  []job
	// allowed is the evictions that each budget allows.
	allowed []int
}

type node struct {
	block, rack, gpus, cpu int
	cordoned               bool
}

type job struct {
	name string
	pods []pod
	// level is "", "rack" or "block".
	level         string
	priority, age int
	// service makes it a ReplicaSet, and apart keeps its pods on different nodes.
	service, protected, apart bool
	// budget counts from 1.
	budget int
}

type pod struct{ gpus, cpu, node int }

func nodeName(i int) string { return fmt.Sprintf("n%d", i) }

func (j job) podName(i int) string { return fmt.Sprintf("%s-%d", j.name, i) }

func (w world) facts() []*pb.Fact {
	facts := []*pb.Fact{{
		Key:  &pb.Key{Kind: pb.Kind_KIND_VOLCANO_CONFIG, Name: "config"},
		Body: &pb.Fact_VolcanoConfig{VolcanoConfig: &pb.VolcanoConfig{ListsSources: true, Hierarchies: []*pb.Hierarchy{{Name: "network", Levels: []string{"block", "rack"}}}}},
	}}
	for i, n := range w.nodes {
		facts = append(facts, &pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: nodeName(i)}, Uid: "uid-" + nodeName(i),
			Labels: map[string]string{"block": fmt.Sprint("b", n.block), "rack": fmt.Sprint("r", n.rack), "kubernetes.io/hostname": nodeName(i)},
			Body:   &pb.Fact_Node{Node: &pb.Node{Unschedulable: n.cordoned, Allocatable: map[string]int64{"pods": 110, gpu: int64(n.gpus), "cpu": int64(n.cpu)}}},
		})
	}
	for _, j := range w.jobs {
		facts = append(facts, j.facts(true)...)
	}
	for i, allowed := range w.allowed {
		facts = append(facts, &pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_POD_DISRUPTION_BUDGET, Namespace: "default", Name: fmt.Sprint("budget-", i+1)},
			Body: &pb.Fact_PodDisruptionBudget{PodDisruptionBudget: &pb.PodDisruptionBudget{
				Selector: &pb.LabelSelector{MatchLabels: map[string]string{"budget": fmt.Sprint(i + 1)}}, DisruptionsAllowed: int32(allowed),
			}},
		})
	}
	return facts
}

func (j job) facts(running bool) (facts []*pb.Fact) {
	for i, p := range j.pods {
		body := &pb.Pod{Spec: &pb.PodSpec{Priority: int32(j.priority), Requests: map[string]int64{gpu: int64(p.gpus), "cpu": int64(p.cpu)}}}
		owner := &pb.Owner{ApiVersion: "batch/v1", Kind: "Job", Name: j.name, Uid: "uid-" + j.name, Controller: new(true)}
		f := &pb.Fact{
			Key: &pb.Key{Kind: pb.Kind_KIND_POD, Namespace: "default", Name: j.podName(i)}, Owners: []*pb.Owner{owner}, Body: &pb.Fact_Pod{Pod: body},
			Labels: map[string]string{"job": j.name, "budget": fmt.Sprint(j.budget)},
		}
		if j.service {
			owner.ApiVersion, owner.Kind = "apps/v1", "ReplicaSet"
		}
		if j.level != "" {
			f.Annotations = map[string]string{"isoline.dev/required-level": j.level}
		}
		if j.protected {
			body.DoNotDisrupt = "isoline.dev/do-not-disrupt=true"
		}
		if j.apart {
			body.Spec.PodAntiAffinity = []*pb.PodAffinityTerm{{Selector: &pb.LabelSelector{MatchLabels: map[string]string{"job": j.name}}, TopologyKey: "kubernetes.io/hostname"}}
		}
		if running {
			f.Uid, body.NodeName, body.Phase, body.Ready = "uid-"+j.podName(i), nodeName(p.node), pb.PodPhase_POD_PHASE_RUNNING, true
			body.StartTime = timestamppb.New(now.Add(-time.Duration(j.age) * time.Second))
		}
		facts = append(facts, f)
	}
	return facts
}

// gang returns a job that has yet to be created.
func (j job) gang() *workload.Gang {
	gang, err := workload.FromPods(j.facts(false))
	if err != nil {
		panic(err)
	}
	return gang
}

func snapshotOf(facts []*pb.Fact) *placement.Snapshot {
	v := view.Of("test", facts, now)
	return placement.NewSnapshot(v.State, placement.SnapshotOptions{Tree: v.Tree, Now: now})
}

// racks returns nodes of 8 GPUs, with two racks to a block.
func racks(count, nodesEach int) (nodes []node) {
	for i := range count * nodesEach {
		nodes = append(nodes, node{block: i / nodesEach / 2, rack: i / nodesEach, gpus: 8, cpu: 64})
	}
	return nodes
}

// on returns a pod on each of some nodes.
func on(gpus int, nodes ...int) (pods []pod) {
	for _, n := range nodes {
		pods = append(pods, pod{gpus: gpus, cpu: 1, node: n})
	}
	return pods
}

func pods(count, gpus int) []pod { return slices.Repeat(on(gpus, 0), count) }
