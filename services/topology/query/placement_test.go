package query

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/view"
)

func TestPlacementCountsHeldRoomAsUsed(t *testing.T) {
	var facts []*pb.Fact
	for node, expiry := range map[string]time.Duration{"held": time.Hour, "expired": -time.Hour} {
		room := map[string]int64{"pods": 1}
		facts = append(facts,
			&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: node}, Body: &pb.Fact_Node{Node: &pb.Node{Allocatable: room}}},
			&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_HOLD, Name: node}, Body: &pb.Fact_Hold{Hold: &pb.Hold{
				Pins: []*pb.Pin{{Node: node}}, Templates: []*pb.HeldPod{{}}, ExpireTime: timestamppb.New(time.Now().Add(expiry)),
			}}})
	}
	s := placementServer{Server: NewDetached([]*view.View{view.Of("test", facts, time.Now())})}
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c}]}}"

	if fit, err := s.Fit(t.Context(), &pb.FitRequest{Manifest: pod}); err != nil || len(fit.Nodes) != 1 || fit.Nodes[0].Name != "expired" {
		t.Errorf("Fit: %v, %v", fit, err)
	}
	if place, err := s.Place(t.Context(), &pb.PlaceRequest{Manifest: pod}); err != nil || len(place.Pods) != 1 || place.Pods[0].Node != "expired" {
		t.Errorf("Place: %v, %v", place, err)
	}
	if capacity, err := s.Capacity(t.Context(), &pb.CapacityRequest{Manifest: pod}); err != nil || capacity.GetGangs() != 1 {
		t.Errorf("Capacity: %v, %v", capacity, err)
	}
}
