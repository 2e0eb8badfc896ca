package query

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/readiness"
)

func (s topologyServer) GetMap(ctx context.Context, req *pb.GetMapRequest) (*pb.GetMapResponse, error) {
	selector, err := labels.Parse(req.Selector)
	if err != nil {
		return nil, invalid("selector: ", err)
	}
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}
	reply := &pb.GetMapResponse{}
	for v, err := range s.asOf(ctx, views, req.At) {
		if err != nil {
			return nil, err
		}
		cluster, rules := &pb.ClusterMap{Tree: tree(v)}, readiness.NewReport(v.State)
		for _, node := range v.SortedNodes(v.Select(selector)) {
			gpus, free := v.NodeGPUs(node)
			shown := &pb.MapNode{Name: node.Name, State: pb.NodeState_NODE_STATE_READY, Gpus: gpus, FreeGpus: free, Causes: stateCauses(node, rules)}
			if len(shown.Causes) > 0 {
				shown.State = shown.Causes[0].State
			}
			cluster.Nodes = append(cluster.Nodes, shown)
		}
		reply.Clusters = append(reply.Clusters, cluster)
	}
	return reply, nil
}

// stateCauses lists every reason why a node takes no new pods, the gravest first.
func stateCauses(node *model.Node, rules *readiness.Report) (causes []*pb.NodeStateCause) {
	if !node.Ready() {
		causes = append(causes, &pb.NodeStateCause{State: pb.NodeState_NODE_STATE_NOT_READY})
	}
	if node.Held() {
		report, _ := rules.Node(node.Fact)
		for _, taint := range report.Taints {
			cause := &pb.NodeStateCause{State: pb.NodeState_NODE_STATE_HELD, Taint: taint.Key}
			for _, verdict := range report.Rules {
				if !verdict.DryRun && verdict.Taint.Key == taint.Key && verdict.Taint.Effect == taint.Effect {
					cause.Rules = append(cause.Rules, verdict.Rule)
				}
			}
			causes = append(causes, cause)
		}
	}
	if node.Cordoned {
		causes = append(causes, &pb.NodeStateCause{State: pb.NodeState_NODE_STATE_CORDONED})
	}
	return causes
}
