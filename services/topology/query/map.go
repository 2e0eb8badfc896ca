package query

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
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
		cluster := &pb.ClusterMap{Tree: tree(v)}
		for _, node := range v.SortedNodes(v.Select(selector)) {
			gpus, free := v.NodeGPUs(node)
			cluster.Nodes = append(cluster.Nodes, &pb.MapNode{Name: node.Name, State: nodeState(node), Gpus: gpus, FreeGpus: free})
		}
		reply.Clusters = append(reply.Clusters, cluster)
	}
	return reply, nil
}

func nodeState(node *model.Node) pb.NodeState {
	switch {
	case !node.Ready():
		return pb.NodeState_NODE_STATE_NOT_READY
	case node.Held():
		return pb.NodeState_NODE_STATE_HELD
	case node.Cordoned:
		return pb.NodeState_NODE_STATE_CORDONED
	default:
		return pb.NodeState_NODE_STATE_READY
	}
}
