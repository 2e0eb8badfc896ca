package placement

import (
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Fit returns the nodes on which a pod can run, by name, and why it cannot on the
// others. Only the nodes that the label index leaves are read, unless explain is set.
// The report has no basis.
func Fit(c Cluster, pod Pod, explain bool) (nodes []string, report *pb.ClusterFit) {
	b, d := oneBoard(c, &pod, false)
	defer b.release()
	all := c.State.AllNodes()
	report = &pb.ClusterFit{NodeCount: uint32(all.GetCardinality()), NotEvaluated: b.notEvaluated, Warnings: b.warnings}

	counts, candidates := tally{}, all
	if !explain {
		candidates = d.candidates()
		for _, l := range slices.Concat(d.limits, d.own) {
			if out := all.GetCardinality() - l.nodes.GetCardinality(); out > 0 {
				counts[l.cause] = int(out)
			}
		}
	}
	worded := map[cause]*pb.Cause{}
	for id := range roaring.Values(candidates) {
		s := b.slot(id)
		causes := b.causes(d, s)
		if len(causes) == 0 {
			nodes = append(nodes, s.Name)
			continue
		}
		for _, cause := range causes {
			counts[cause]++
		}
		if explain {
			excluded := &pb.ExcludedNode{Name: s.Name}
			for _, cause := range slices.SortedFunc(slices.Values(causes), cause.compare) {
				if worded[cause] == nil {
					worded[cause] = cause.proto(c.State)
				}
				excluded.Causes = append(excluded.Causes, worded[cause])
			}
			report.Excluded = append(report.Excluded, excluded)
		}
	}
	slices.Sort(nodes)
	slices.SortFunc(report.Excluded, func(a, b *pb.ExcludedNode) int { return strings.Compare(a.Name, b.Name) })
	report.FitCount, report.Causes = uint32(len(nodes)), counts.proto(c.State)
	return nodes, report
}

// Room is a node with the number of copies of a pod that fit on it.
type Room struct {
	Node   string
	Copies int
}

// Copies returns the nodes on which a pod can run, by name, and how many like it
// each could take, up to [MaxPods]. Each node is judged by itself: where the
// copies share volumes, repel or spread across nodes, [Capacity] has the total.
func Copies(c Cluster, pod Pod) []Room {
	b, d := oneBoard(c, &pod, true)
	defer b.release()
	var rooms []Room
	for id := range roaring.Values(d.candidates()) {
		if s := b.slot(id); d.copies(s) > 0 && checkNode(d.base, s.Node, nil) && checkTies(d, s, nil) {
			if n := min(d.copies(s), b.most(d, s)); n > 0 {
				rooms = append(rooms, Room{s.Name, n})
			}
		}
	}
	slices.SortFunc(rooms, func(a, b Room) int { return strings.Compare(a.Node, b.Node) })
	return rooms
}

func oneBoard(c Cluster, pod *Pod, gang bool) (*board, *demand) {
	b, _ := newBoard(c, []*Pod{pod}, gang) // one pod is within every limit
	return b, b.demands[0]
}

func (d *demand) candidates() *roaring.Bitmap {
	if d.within == nil {
		return d.allowed
	}
	return roaring.And(d.within, d.allowed)
}

// most returns at most how many more pods with one demand a node can ever take,
// for reasons other than resources. It finds out by trying.
func (b *board) most(d *demand, s *slot) int {
	limit := MaxPods
	for _, t := range d.ties {
		switch tie := t.tie.(type) {
		case *repulsion:
			if !tie.check(t.role, s, nil) {
				return 0
			}
			if _, ok := s.Fact.Labels[tie.key]; ok && t.role.carries && t.role.picked {
				limit = 1
			}
		case *attraction:
			if !tie.check(t.role, s, nil) {
				return 0
			}
		case *spread:
			if t.role.carries && !tie.nodes.Contains(s.ID) {
				return 0
			}
		}
	}
	if !d.holds() {
		return limit
	}
	const mostTries = 256
	tries, n := min(limit, d.copies(s), mostTries), 0
	for ; n < tries && b.checkHoldings(d, s, nil); n++ {
		b.add(d, s)
	}
	for range n {
		b.remove()
	}
	if n < tries {
		return n
	}
	return limit
}
