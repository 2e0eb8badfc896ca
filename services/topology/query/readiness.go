package query

import (
	"cmp"
	"context"
	"iter"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/readiness"
	"github.com/isoline-project/isoline/services/topology/view"
)

type readinessServer struct {
	pb.UnimplementedReadinessServiceServer
	*Server
}

func (s readinessServer) GetReadiness(ctx context.Context, req *pb.GetReadinessRequest) (*pb.GetReadinessResponse, error) {
	// A token is the cluster and name of the last node returned.
	lastCluster, lastNode, ok := readPageToken(req.PageToken)
	if !ok {
		return nil, badPageToken("GetReadiness")
	}
	selector, err := labels.Parse(req.Selector)
	if err != nil {
		return nil, invalid("selector: ", err)
	}
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}
	if req.Node != "" {
		return readinessOfNode(s.asOf(ctx, views, req.At), req.Node)
	}

	reply, bytes := &pb.GetReadinessResponse{}, 0
	for v, err := range s.asOf(ctx, views, req.At) {
		if err != nil {
			return nil, err
		}
		reply.Bases = append(reply.Bases, v.Basis(time.Now(), readiness.Kinds...))
		report := readiness.NewReport(v.State)
		if req.PageToken == "" {
			reply.Rules = append(reply.Rules, report.Rules()...)
		}
		if v.Cluster < lastCluster || reply.NextPageToken != "" {
			continue
		}
		for f := range v.All(pb.Kind_KIND_NODE) {
			if v.Cluster == lastCluster && f.Key.Name <= lastNode || !selector.Matches(labels.Set(f.Labels)) {
				continue
			}
			node, settled := report.Node(f)
			if settled && !req.AllNodes {
				continue
			}
			if n := len(reply.Nodes); n == int(cmp.Or(req.PageSize, defaultPageSize)) || bytes > maxPageBytes {
				reply.NextPageToken = pageToken(reply.Nodes[n-1].Cluster, reply.Nodes[n-1].Name)
				break
			}
			reply.Nodes, bytes = append(reply.Nodes, node), bytes+proto.Size(node)
		}
	}
	return reply, nil
}

func readinessOfNode(views iter.Seq2[*view.View, error], name string) (*pb.GetReadinessResponse, error) {
	reply := &pb.GetReadinessResponse{}
	for v, err := range views {
		if err != nil {
			return nil, err
		}
		if node := v.Node(name); node != nil {
			report, _ := readiness.NewReport(v.State).Node(node.Fact)
			reply.Bases, reply.Nodes = append(reply.Bases, v.Basis(time.Now(), readiness.Kinds...)), append(reply.Nodes, report)
		}
	}
	if len(reply.Nodes) == 0 {
		return nil, status.Errorf(codes.NotFound, "there is no node %q; `isoline nodes` lists them", name)
	}
	return reply, nil
}
