package history

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/store"
)

// A summary has the latest of a gang's runs, with some nodes of each, and the latest changes to its nodes.
const (
	maxRuns            = 10
	maxRunNodes        = 1000
	maxNodeChanges     = 10
	maxNodeChangeBytes = 64 << 10
)

// stay is the revisions for which one version of a gang's pod was on a node.
type stay struct {
	store.Range
	pod       fact.Key
	uid, node string
}

// addStay joins the versions of one pod, which come in order.
func (s *Subject) addStay(next stay) {
	if n := len(s.stays); n > 0 && s.stays[n-1].pod == next.pod && s.stays[n-1].uid == next.uid && s.stays[n-1].Last == next.First {
		s.stays[n-1].Last = next.Last
		return
	}
	s.stays, s.size = append(s.stays, next), s.size+1
}

// Summarize says where a gang ran and what changed on those nodes meanwhile. The state is the
// cluster's latest. It returns nil for another subject, or a gang that did not run in that time.
func Summarize(ctx context.Context, log *store.Log, subject *Subject, q Query, state *model.State) (*pb.GangSummary, error) {
	if len(subject.stays) == 0 {
		return nil, nil
	}
	wanted, err := within(ctx, log, q)
	if err != nil {
		return nil, err
	}
	summary, nodes := &pb.GangSummary{}, newSubject()
	for _, run := range slices.Backward(overlapping(subject.stays, func(s stay) store.Range { return s.Range })) {
		last := slices.MaxFunc(run, func(a, b stay) int { return cmp.Compare(a.Last, b.Last) }).Last
		if run[0].First > wanted.Last || last < wanted.First && last < log.Range().Last || len(summary.Runs) == maxRuns {
			continue
		}
		described, err := describeRun(ctx, log, run, last, state)
		if err != nil {
			return nil, err
		}
		summary.Runs = append(summary.Runs, described)
		for _, s := range run {
			nodes.add(fact.Key{Kind: pb.Kind_KIND_NODE, Name: s.node}, s.Range)
		}
	}
	if len(summary.Runs) == 0 {
		return nil, nil
	}

	page, err := Read(ctx, log, nodes, Query{Since: q.Since, At: q.At, Size: maxNodeChanges})
	summary.MoreNodeChanges = page.Next > 0
	bytes := 0
	for _, entry := range page.Entries {
		for _, change := range entry.Changes {
			if !happenedToNode(change) {
				continue
			}
			if bytes += proto.Size(change); len(summary.NodeChanges) == maxNodeChanges || bytes > maxNodeChangeBytes {
				summary.MoreNodeChanges = true
				break
			}
			summary.NodeChanges = append(summary.NodeChanges, &pb.TimedChange{Time: entry.Time, Change: change})
		}
	}
	return summary, err
}

// happenedToNode is false for a change in what Isoline knows of a node, and not in the node. A first
// list may have pods before their nodes, and only watchers of later releases report nodeInfo.
func happenedToNode(change *pb.Change) bool {
	onlyNodeInfo := len(change.Fields) == 1 && change.Fields[0].Path == "nodeInfo" // a change inside it has a longer path
	return change.Type != pb.ChangeType_CHANGE_TYPE_ADDED && !onlyNodeInfo
}

// overlapping sorts some pods, and groups them into the times during which at least one was on a node, oldest first.
func overlapping[Pod any](pods []Pod, during func(Pod) store.Range) (runs [][]Pod) {
	slices.SortFunc(pods, func(a, b Pod) int { return cmp.Compare(during(a).First, during(b).First) })
	var end uint64
	for _, pod := range pods {
		if len(runs) == 0 || during(pod).First > end {
			runs = append(runs, nil)
		}
		runs[len(runs)-1], end = append(runs[len(runs)-1], pod), max(end, during(pod).Last)
	}
	return runs
}

func describeRun(ctx context.Context, log *store.Log, run []stay, last uint64, state *model.State) (*pb.GangRun, error) {
	described, running := &pb.GangRun{}, false
	for _, s := range run {
		described.Nodes = append(described.Nodes, s.node)
		if pod := state.Get(s.pod); s.Last == log.Range().Last && pod != nil && pod.Uid == s.uid && !fact.Finished(pod.GetPod()) {
			running = true
		}
	}
	slices.Sort(described.Nodes)
	described.Nodes = slices.Compact(described.Nodes)
	described.NodeCount, described.Nodes = uint32(len(described.Nodes)), described.Nodes[:min(len(described.Nodes), maxRunNodes)]

	start, err := log.Time(ctx, run[0].First)
	if described.StartTime = timestamppb.New(start); err != nil || running {
		return described, err
	}
	end, err := log.Time(ctx, last)
	described.EndTime = timestamppb.New(end)
	return described, err
}
