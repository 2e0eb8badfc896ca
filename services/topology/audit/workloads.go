package audit

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/running"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Workloads lists those with a pod that the selector matches, in one namespace or in all if that is empty. Those that span
// the most domains beyond what they need come first, judged by the widest level.
//
// It returns an error only if the context ends.
func Workloads(ctx context.Context, snapshot *placement.Snapshot, namespace string, selector labels.Selector) (list []*pb.RunningWorkload, err error) {
	a := &spanner{ctx: ctx, snapshot: snapshot, levels: levelsOf(snapshot.Tree()), fewest: map[shape][]int{}}
	excess := map[*pb.RunningWorkload][]int{}
	for _, w := range running.Read(snapshot.State()).Workloads {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		selected := slices.ContainsFunc(w.Pods, func(p running.Pod) bool { return selector.Matches(labels.Set(p.Fact.Labels)) })
		if selected && (namespace == "" || w.Namespace == namespace) {
			described := describe(w)
			described.Cluster = snapshot.State().Cluster
			for _, node := range snapshot.State().SortedNodes(running.Nodes(w.Pods)) {
				described.NodeNames = append(described.NodeNames, node.Name)
			}
			described.Spans, excess[described] = a.spans(w)
			list = append(list, described)
		}
	}
	slices.SortFunc(list, func(a, b *pb.RunningWorkload) int {
		return cmp.Or(slices.Compare(excess[b], excess[a]), cmp.Compare(b.Gpus, a.Gpus),
			strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name), strings.Compare(a.Kind, b.Kind))
	})
	return list, ctx.Err()
}

func describe(w *running.Workload) *pb.RunningWorkload {
	d := &pb.RunningWorkload{
		Namespace: w.Namespace, Kind: w.Kind, Name: w.Name, Pods: uint32(len(w.Pods)), Nodes: uint32(running.Nodes(w.Pods).GetCardinality()), Gpus: w.GPUs(),
		Priority: w.Priority, SchedulerName: w.Pods[0].Fact.GetPod().GetSpec().GetSchedulerName(), Independent: w.Independent,
	}
	var first time.Time
	for _, pod := range w.Pods {
		if start := pod.Started(); !start.IsZero() && (first.IsZero() || start.Before(first)) {
			first, d.StartTime = start, timestamppb.New(start)
		}
	}
	return d
}

// ByNamespace sums up some workloads of one cluster, the most GPUs first.
func ByNamespace(workloads []*pb.RunningWorkload) []*pb.NamespaceUsage {
	sums := map[string]*pb.NamespaceUsage{}
	for _, w := range workloads {
		sum := cmp.Or(sums[w.Namespace], &pb.NamespaceUsage{Cluster: w.Cluster, Namespace: w.Namespace})
		sum.Workloads, sum.Pods, sum.Gpus, sums[w.Namespace] = sum.Workloads+1, sum.Pods+w.Pods, sum.Gpus+w.Gpus, sum
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b *pb.NamespaceUsage) int {
		return cmp.Or(cmp.Compare(b.Gpus, a.Gpus), strings.Compare(a.Namespace, b.Namespace))
	})
}

// spanner measures workloads against the levels of one cluster.
type spanner struct {
	ctx      context.Context
	snapshot *placement.Snapshot
	levels   []*level
	// fewest has, for workloads whose pods are all alike, the answer for each level.
	fewest map[shape][]int
}

type shape struct {
	namespace, spec string
	pods            int
}

// spans also returns the needless domains at each of the cluster's levels.
func (a *spanner) spans(w *running.Workload) (spans []*pb.Span, excess []int) {
	nodes, excess := running.Nodes(w.Pods), make([]int, len(a.levels))
	var fewest []int
	for i, l := range a.levels {
		inside, outside := roaring.New(), 0
		for id := range roaring.Values(nodes) {
			if domain := l.domainOf[id]; domain > 0 {
				inside.Add(uint32(domain))
			} else {
				outside++
			}
		}
		if inside.IsEmpty() {
			continue
		}
		domains, least := int(inside.GetCardinality())+outside, 1
		if domains > 1 {
			if fewest == nil {
				fewest = a.fewestFor(w)
			}
			least = min(fewest[i], domains)
		}
		if spans = append(spans, &pb.Span{Level: l.name, Domains: uint32(domains), Fewest: uint32(least)}); !w.Independent {
			excess[i] = domains - least
		}
	}
	return spans, excess
}

// fewestFor returns, for each level, the fewest empty domains that could hold a workload. It is exact
// for pods that are alike, and otherwise a lower bound.
func (a *spanner) fewestFor(w *running.Workload) []int {
	role, alike := unplaced(w)
	var key shape
	if alike {
		wire, _ := proto.MarshalOptions{Deterministic: true}.Marshal(role.Members[0].Spec) // it was read from the wire, so it marshals
		if key = (shape{spec: string(wire), pods: len(w.Pods)}); len(role.Members[0].Spec.GetPodAntiAffinity()) > 0 {
			key.namespace = w.Namespace
		}
		if known := a.fewest[key]; known != nil {
			return known
		}
	}
	fewest := slices.Repeat([]int{math.MaxInt}, len(a.levels))
	demand, err := a.snapshot.LastingDemand(a.ctx, &workload.Gang{Roles: []workload.Role{role}})
	if err != nil { // it is too large to judge, so its present spread counts as the best
		return fewest
	}
	gpus := make([]int32, len(demand.MaxPods))
	if !alike {
		for node := range a.snapshot.State().Nodes(a.snapshot.State().AllNodes()) {
			gpus[node.ID] = int32(min(a.snapshot.State().NodeUsage(node).Gpus, math.MaxInt32))
		}
	}
	for i, l := range a.levels {
		if fewest[i] = l.fewestWith(demand.MaxPods, demand.Pods); !alike {
			fewest[i] = max(fewest[i], l.fewestWith(gpus, int(w.GPUs())))
		}
	}
	if alike {
		a.fewest[key] = fewest
	}
	return fewest
}

// fewestWith returns how many domains it takes for amounts, given by node id, to reach a total.
func (l *level) fewestWith(amounts []int32, total int) (count int) {
	sums := slices.Concat(l.sums(amounts))
	slices.Sort(sums)
	for _, sum := range slices.Backward(sums) {
		if count, total = count+1, total-sum; total <= 0 {
			return count
		}
	}
	return math.MaxInt
}

// unplaced returns a workload's pods without what ties each to where it is: its volumes, Isoline's pin, and
// the selectors that differ from pod to pod, as those that Kueue adds do.
func unplaced(w *running.Workload) (role workload.Role, alike bool) {
	selector := maps.Clone(w.Pods[0].Fact.GetPod().GetSpec().GetNodeSelector())
	for _, pod := range w.Pods {
		maps.DeleteFunc(selector, func(key, value string) bool { return pod.Fact.GetPod().GetSpec().GetNodeSelector()[key] != value })
	}
	alike = true
	var from, spec *pb.PodSpec
	for i, pod := range w.Pods {
		m := workload.Member{Pod: pod.Replacement(), Rank: i}
		if m.Spec != from && m.Spec != nil {
			next := proto.CloneOf(m.Spec)
			next.NodeSelector, next.Volumes, from = selector, nil, m.Spec
			if !proto.Equal(next, spec) {
				alike, spec = spec == nil, next
			}
		}
		m.Spec = spec
		role.Members = append(role.Members, m)
	}
	return role, alike
}
