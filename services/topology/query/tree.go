package query

import (
	"context"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/view"
)

// treeBasis covers the domains and the capacity in them.
func treeBasis(v *view.View) *pb.Basis {
	kinds := append(needs(v, []pb.Feature{pb.Feature_FEATURE_HYPERNODES}), pb.Kind_KIND_POD)
	for _, kind := range []pb.Kind{pb.Kind_KIND_RESOURCE_SLICE, pb.Kind_KIND_RESOURCE_CLAIM} {
		if v.Count(pb.Kind_KIND_RESOURCE_SLICE) > 0 && v.Freshness(kind) != nil { // an older watcher, or a dump, may lack the kind
			kinds = append(kinds, kind)
		}
	}
	return v.Basis(time.Now(), kinds...)
}

func (s topologyServer) GetTree(ctx context.Context, req *pb.GetTreeRequest) (*pb.GetTreeResponse, error) {
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}
	reply := &pb.GetTreeResponse{}
	for v, err := range s.asOf(ctx, views, req.At) {
		if err != nil {
			return nil, err
		}
		reply.Clusters = append(reply.Clusters, tree(v))
	}
	return reply, nil
}

func tree(v *view.View) *pb.Tree {
	forest, meter := v.Tree(), v.Meter()
	unplaced := roaring.AndNot(v.AllNodes(), forest.Placed)
	t := &pb.Tree{
		Basis: treeBasis(v), Levels: v.Levels,
		Total: meter.Usage(v.AllNodes()), Unplaced: meter.Usage(unplaced), UnplacedNodes: nodeNames(v, unplaced),
		SlurmBlocks: v.Get(fact.Slurm.Key()).GetFabric().GetBlocks(),
	}
	for d := range forest.All() {
		t.Domains = append(t.Domains, describeDomain(v, meter, d))
	}
	for d := range forest.Overlay().All() {
		overlay := describeDomain(v, meter, d)
		overlay.Tier = 0
		if within := forest.Holding(d.Nodes); within != nil {
			overlay.Within = within.Name
		}
		t.Overlays = append(t.Overlays, overlay)
	}
	return t
}

func describeDomain(v *view.View, meter *model.Meter, d *domains.Domain) *pb.Domain {
	domain := &pb.Domain{
		Name: d.Name, Level: d.Level, Value: d.Value, Path: d.PathName(), Tier: uint32(d.Tier), Source: d.Source,
		Nodes: nodeNames(v, d.Direct), Usage: meter.Usage(d.Nodes), Unpublished: d.Unpublished,
	}
	if d.Parent != nil {
		domain.Parent = d.Parent.Name
	}
	return domain
}

func nodeNames(v *view.View, ids *roaring.Bitmap) (names []string) {
	for _, node := range v.SortedNodes(ids) {
		names = append(names, node.Name)
	}
	return names
}
