package query

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/view"
)

func (s topologyServer) GetNode(ctx context.Context, req *pb.GetNodeRequest) (*pb.GetNodeResponse, error) {
	views, err := s.views(req.Cluster)
	if err != nil {
		return nil, err
	}
	var reply *pb.GetNodeResponse
	var clusters []string
	for v, err := range s.asOf(ctx, views, req.At) {
		if err != nil {
			return nil, err
		}
		if node := v.Node(req.Name); node != nil {
			reply, clusters = describeNode(v, node), append(clusters, v.Cluster)
		}
	}
	switch len(clusters) {
	case 0:
		return nil, status.Errorf(codes.NotFound, "there is no node %q", req.Name)
	case 1:
		return reply, nil
	default:
		return nil, status.Errorf(codes.InvalidArgument, "name a cluster: there is a node %q in %s", req.Name, plan.List(clusters))
	}
}

func describeNode(v *view.View, node *model.Node) *pb.GetNodeResponse {
	reply := &pb.GetNodeResponse{Basis: treeBasis(v), Node: summarize(v, node), Conditions: node.Fact.GetNode().GetConditions()}
	reply.Node.Devices = nodeDevices(v.State, node)
	used, attached := map[string]bool{}, map[string]bool{}
	for f := range v.Lookup(model.PodsByNode, node.Name) {
		pod := f.GetPod()
		if fact.Finished(pod) {
			continue
		}
		requests := pod.GetSpec().GetRequests()
		reply.Pods = append(reply.Pods, &pb.NodePod{
			Namespace: f.Key.Namespace, Name: f.Key.Name, Phase: pod.Phase,
			Gpus: v.PodGPUs(f.Key.Namespace, pod.Spec, f), CpuMillis: requests["cpu"], MemoryBytes: requests["memory"],
		})
		for _, volume := range pod.GetSpec().GetVolumes() {
			if volume.GetEphemeral() != nil {
				used[f.Key.Namespace+"/"+f.Key.Name+"-"+volume.Name] = true
			} else if claim := volume.GetClaim(); claim != "" {
				used[f.Key.Namespace+"/"+claim] = true
			}
		}
	}
	for f := range v.Lookup(model.AttachmentsByNode, node.Name) {
		attached[f.GetVolumeAttachment().GetVolumeName()] = true
	}
	for f := range v.All(pb.Kind_KIND_PERSISTENT_VOLUME) {
		pv := f.GetPersistentVolume()
		volume := &pb.NodeVolume{
			Name: f.Key.Name, StorageClass: pv.GetStorageClass(), CapacityBytes: pv.GetCapacityBytes(), Phase: pv.GetPhase(),
			Local: placement.LocalTo(v.State, pv, node), Attached: attached[f.Key.Name],
		}
		if claim := pv.GetClaim(); claim != nil {
			volume.Claim = claim.Namespace + "/" + claim.Name
			// A released volume still names a claim, whose successor may be bound to another.
			volume.InUse = used[volume.Claim] && pv.Phase == "Bound"
		}
		if volume.Local || volume.Attached || volume.InUse {
			reply.Volumes = append(reply.Volumes, volume)
		}
	}
	return reply
}
