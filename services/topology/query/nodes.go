package query

import (
	"cmp"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/view"
)

const maxPageWithDevices = 200

func (s topologyServer) ListNodes(ctx context.Context, req *pb.ListNodesRequest) (*pb.ListNodesResponse, error) {
	selector, err := labels.Parse(req.Selector)
	if err != nil {
		return nil, invalid("selector: ", err)
	}
	// A token is the cluster and name of the last node returned.
	lastCluster, lastNode, ok := readPageToken(req.PageToken)
	if !ok {
		return nil, badPageToken("ListNodes")
	}
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}

	reply, domainFound := &pb.ListNodesResponse{}, req.Domain == ""
	views = slices.DeleteFunc(slices.Clone(views), func(v *view.View) bool { return v.Cluster < lastCluster })
	for v, err := range s.asOf(ctx, views, req.At) {
		if err != nil {
			return nil, err
		}
		reply.Bases = append(reply.Bases, treeBasis(v))
		ids := v.Select(selector)
		if req.Domain != "" {
			under, found := nodesUnder(v, req.Domain)
			ids.And(under)
			domainFound = domainFound || found
		}
		for _, node := range v.SortedNodes(ids) {
			if v.Cluster == lastCluster && node.Name <= lastNode {
				continue
			}
			if n := len(reply.Nodes); n == int(cmp.Or(req.PageSize, defaultPageSize)) || req.WithDevices && n == maxPageWithDevices {
				reply.NextPageToken = pageToken(reply.Nodes[n-1].Cluster, reply.Nodes[n-1].Name)
				return reply, nil
			}
			summary := summarize(v, node)
			if req.WithDevices {
				summary.Devices = nodeDevices(v.State, node)
			}
			reply.Nodes = append(reply.Nodes, summary)
		}
	}
	if !domainFound {
		return nil, status.Errorf(codes.NotFound, "no domain has the path, name or value %q; `isoline tree` lists them", req.Domain)
	}
	return reply, nil
}

func nodesUnder(v *view.View, domain string) (ids *roaring.Bitmap, found bool) {
	ids = roaring.New()
	for _, d := range v.Tree().Find(domain) {
		ids.Or(d.Nodes)
		found = true
	}
	return ids, found
}

func summarize(v *view.View, node *model.Node) *pb.NodeSummary {
	summary := &pb.NodeSummary{
		Cluster: v.Cluster, Name: node.Name, Labels: node.Fact.Labels,
		Ready: node.Ready(), Unschedulable: node.Cordoned, Taints: node.Taints,
		Usage: v.NodeUsage(node), Pods: uint32(node.Pods),
	}
	summary.Domains, summary.Overlays = domainsOf(v.Tree(), node), domainsOf(v.Tree().Overlay(), node)
	return summary
}

func domainsOf(tree *domains.Tree, node *model.Node) (list []*pb.DomainReference) {
	for _, leaf := range tree.Leaves(node.ID) {
		for _, d := range leaf.Path() {
			if !slices.ContainsFunc(list, func(r *pb.DomainReference) bool { return r.Name == d.Name }) {
				list = append(list, d.Reference())
			}
		}
	}
	return list
}
