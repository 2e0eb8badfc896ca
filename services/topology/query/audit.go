package query

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/audit"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/view"
)

// maxWorkloads is the length at which a reply's list of workloads is cut.
const maxWorkloads = 50_000

type auditServer struct {
	pb.UnimplementedAuditServiceServer
	*Server
}

func auditBasis(v *view.View, now time.Time) *pb.Basis {
	return v.Basis(now, slices.Concat(domains.Needs(), []pb.Kind{pb.Kind_KIND_POD})...)
}

func auditSnapshot(v *view.View, now time.Time) *placement.Snapshot {
	return placement.NewSnapshot(v.State, placement.SnapshotOptions{Tree: v.Tree, Now: now, Reserved: v.Gangs.Reserved})
}

func (s auditServer) ListWorkloads(ctx context.Context, req *pb.ListWorkloadsRequest) (*pb.ListWorkloadsResponse, error) {
	selector, err := labels.Parse(req.Selector)
	if err != nil {
		return nil, invalid("selector: ", err)
	}
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}
	reply, now := &pb.ListWorkloadsResponse{}, timeOf(req.At)
	for v, err := range s.asOf(ctx, views, req.At) {
		if err != nil {
			return nil, err
		}
		list, err := audit.Workloads(ctx, auditSnapshot(v, now), req.Namespace, selector)
		if err != nil {
			return nil, err
		}
		for _, w := range list {
			if !req.WithNodeNames {
				w.NodeNames = nil
			}
		}
		reply.Clusters, reply.WorkloadCount = append(reply.Clusters, auditBasis(v, now)), reply.WorkloadCount+uint32(len(list))
		reply.Workloads = append(reply.Workloads, list[:min(len(list), maxWorkloads-len(reply.Workloads))]...)
		reply.Namespaces = append(reply.Namespaces, audit.ByNamespace(list)...)
	}
	return reply, nil
}

func (s auditServer) GetFragmentation(ctx context.Context, req *pb.GetFragmentationRequest) (*pb.GetFragmentationResponse, error) {
	views, err := s.selected(ctx, req)
	if err != nil {
		return nil, err
	}
	reply, now := &pb.GetFragmentationResponse{}, timeOf(req.At)
	for v, err := range withChanges(views, req.WhatIf, "") {
		if err != nil {
			return nil, err
		}
		report := audit.Fragmentation(auditSnapshot(v, now))
		report.Basis, reply.Clusters = auditBasis(v, now), append(reply.Clusters, report)
	}
	return reply, nil
}
