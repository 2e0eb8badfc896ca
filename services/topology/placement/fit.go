package placement

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Fit is [Snapshot.VisitFitting] for a caller that wants a list of the names.
func (s *Snapshot) Fit(ctx context.Context, pod workload.Pod, explain bool) (nodes []string, report *pb.ClusterFit, err error) {
	report, err = s.VisitFitting(ctx, pod, explain, func(node string) { nodes = append(nodes, node) })
	if err != nil {
		return nil, nil, err
	}
	return nodes, report, nil
}

// VisitFitting visits, by name, the nodes on which kube-scheduler would let a pod run, and reports why
// it would not on the others. Only the nodes that the label index leaves are read, unless
// explain is set. The report has no basis.
func (s *Snapshot) VisitFitting(ctx context.Context, pod workload.Pod, explain bool, visit func(node string)) (*pb.ClusterFit, error) {
	q, err := newQuestion(ctx, s, []*workload.Pod{&pod}, questionOptions{filters: filters.All})
	if err != nil {
		return nil, err
	}
	defer q.close()
	requirements, all := q.pods[0], s.State().AllNodes()
	report := &pb.ClusterFit{NodeCount: uint32(all.GetCardinality())}

	counts, candidates := causeCounts{}, all
	if !explain {
		candidates = requirements.candidates()
		for _, r := range slices.Concat(requirements.class.restrictions, requirements.restrictions) {
			if excluded := all.GetCardinality() - r.Nodes.GetCardinality(); excluded > 0 {
				counts[r.Cause] = int(excluded)
			}
		}
	}
	worded := map[framework.Cause]*pb.Cause{}
	node := &framework.NodeInfo{Available: make([]int64, s.pods.ResourceCount())}
	for name, id := range s.State().NodeNames(candidates) {
		if id%256 == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		s.pods.ReadNode(id, node)
		causes := q.causesOn(requirements, node)
		if len(causes) == 0 {
			report.FitCount++
			visit(name)
			continue
		}
		counts.add(causes)
		if explain {
			excluded := &pb.ExcludedNode{Name: name}
			for _, cause := range slices.SortedFunc(slices.Values(causes), framework.Cause.Compare) {
				if worded[cause] == nil {
					worded[cause] = cause.Proto(s.State())
				}
				excluded.Causes = append(excluded.Causes, worded[cause])
			}
			report.Excluded = append(report.Excluded, excluded)
		}
	}
	if err := cmp.Or(ctx.Err(), q.cycle.Err); err != nil {
		return nil, err
	}
	report.NotEvaluated, report.Warnings = q.cycle.NotEvaluated, q.cycle.Warnings
	report.Causes = counts.proto(s.State())
	return report, nil
}

// causeCounts counts nodes by cause.
type causeCounts map[framework.Cause]int

func (c causeCounts) add(causes framework.Causes) {
	for _, cause := range causes {
		c[cause]++
	}
}

// proto puts the causes with the most nodes first.
func (c causeCounts) proto(state *model.State) (list []*pb.CauseCount) {
	for _, cause := range slices.SortedFunc(maps.Keys(c), func(a, b framework.Cause) int { return cmp.Or(c[b]-c[a], a.Compare(b)) }) {
		list = append(list, &pb.CauseCount{Cause: cause.Proto(state), Nodes: uint32(c[cause])})
	}
	return list
}

// NodeCopies is a node with the number of copies of a pod that fit on it.
type NodeCopies struct {
	Node   string
	Copies int
}

// Copies returns the nodes on which a pod can run and start, by name, and how many like it
// each could take, up to [workload.MaxPods]. Each node is judged by itself: where the copies
// share volumes, repel each other or spread, [Snapshot.Capacity] has the total.
func (s *Snapshot) Copies(pod workload.Pod) (list []NodeCopies, err error) {
	q, err := newQuestion(context.Background(), s, []*workload.Pod{&pod}, questionOptions{filters: filters.All, strict: true, repeated: true})
	if err != nil {
		return nil, err
	}
	defer q.close()
	requirements := q.pods[0]
	for id := range roaring.Values(requirements.candidates()) {
		s.work++
		node := s.pods.Node(id)
		if n := requirements.class.bound(node); n > 0 && requirements.accepts(node) {
			list = append(list, NodeCopies{node.Name, q.copiesOn(requirements, node, n)})
		}
	}
	if q.cycle.Err != nil {
		return nil, q.cycle.Err
	}
	slices.SortFunc(list, func(a, b NodeCopies) int { return strings.Compare(a.Node, b.Node) })
	return list, nil
}

// ResourceCounter returns a function that says for how many more pods with a spec's requests a
// node has the resources, up to a limit, those that devices serve included. It follows later changes to the snapshot.
func (s *Snapshot) ResourceCounter(spec *pb.PodSpec) func(node *model.Node, limit int) int {
	class := &podClass{requests: requestsOf(spec)}
	s.pods.BeginQuestion()
	return func(node *model.Node, limit int) int {
		class.locateResources(s.pods)
		info := s.pods.Node(node.ID)
		if limit = class.copies(info, limit); limit > 0 && filters.UsesDeviceBacked(s.pods, spec) {
			return filters.DeviceCopies(&framework.CycleState{Context: context.Background(), Snapshot: s.pods, Strict: true}, spec, info, limit)
		}
		return limit
	}
}

// copiesOn lowers a class's bound by the pod's own constraints, which it finds out by trying.
func (q *question) copiesOn(pod *podRequirements, node *framework.NodeInfo, bound int) int {
	const maxTries = 256
	own := pod.checks[len(pod.class.dynamic):]
	if len(own) == 0 {
		return bound
	}
	tries, n := min(bound, maxTries), 0
	for ; n < tries && !slices.ContainsFunc(own, func(c framework.Constraint) bool { return !c.Check(node, nil) }); n++ {
		q.assign(pod, node)
	}
	for range n {
		q.unassign()
	}
	if n < tries {
		return n
	}
	return bound
}
