package query

import (
	"context"
	"slices"
	"strings"
	"sync"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// nameList is the nodes of one cluster that fit. There may be thousands, so lists are reused.
type nameList struct{ names []string }

var nameLists = sync.Pool{New: func() any { return new(nameList) }}

func (l *nameList) add(name string) { l.names = append(l.names, name) }

func (l *nameList) release() {
	clear(l.names)
	l.names = l.names[:0]
	nameLists.Put(l)
}

// clusterFit is one cluster's answer to Fit.
type clusterFit struct {
	nodes  *nameList
	report *pb.ClusterFit
}

func (s placementServer) Fit(ctx context.Context, req *pb.FitRequest) (*pb.FitResponse, error) {
	fits, err := askEach(ctx, s.Server, req, inParallel, func(q *inquiry, v *view.View) (clusterFit, error) { return q.fit(ctx, v, req.Explain) })
	if err != nil {
		return nil, err
	}
	reply := &pb.FitResponse{}
	for _, fit := range fits {
		reply.Clusters = append(reply.Clusters, fit.report)
		addNotEvaluated(&reply.NotEvaluated, fit.report.NotEvaluated)
		if req.Compact {
			fit.report.NodeNames = strings.Join(fit.nodes.names, ",")
		} else {
			reply.Nodes = appendFitting(reply.Nodes, fit.report.Basis.Cluster, fit.nodes.names)
		}
		fit.nodes.release()
	}
	return reply, nil
}

func (q *inquiry) fit(ctx context.Context, v *view.View, explain bool) (clusterFit, error) {
	pod, err := q.Pod()
	if err != nil {
		return clusterFit{}, invalid("manifest: ", err)
	}
	nodes := nameLists.Get().(*nameList)
	basis, report := v.Basis(q.now, placement.Needs()...), &pb.ClusterFit{NodeCount: uint32(v.Count(pb.Kind_KIND_NODE))}
	if !basis.Stale {
		if report, err = q.snapshot(v).VisitFitting(ctx, pod, explain, nodes.add); err != nil {
			return clusterFit{}, placementError(ctx, err)
		}
	}
	report.Basis = basis
	q.remark(&report.NotEvaluated, &report.Warnings)
	report.NotEvaluated = slices.DeleteFunc(report.NotEvaluated, func(line string) bool { return line == workload.SoftRules })
	return clusterFit{nodes, report}, nil
}

// appendFitting makes all the messages in one allocation.
func appendFitting(list []*pb.FittingNode, cluster string, names []string) []*pb.FittingNode {
	list, nodes := slices.Grow(list, len(names)), make([]pb.FittingNode, len(names))
	for i, name := range names {
		nodes[i].Name, nodes[i].Cluster = name, cluster
		list = append(list, &nodes[i])
	}
	return list
}
