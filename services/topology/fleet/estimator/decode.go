package estimator

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/amount"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	estimatorpb "github.com/isoline-project/isoline/proto/karmada/estimator"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
)

// replica is a pod's requirements, in a request or in a component.
type replica interface {
	GetNodeClaim() *estimatorpb.NodeClaim
	GetRequests() map[string]*estimatorpb.Quantity
	GetOldRequests() map[string]*estimatorpb.Quantity
}

// shapeOf reads each part from its new field, or else from its old one. Isoline's
// node selectors and tolerations have the field numbers of Kubernetes' own.
func shapeOf(r replica) (room.Shape, error) {
	claim := r.GetNodeClaim()
	spec := &pb.PodSpec{Requests: map[string]int64{}, NodeSelector: claim.GetNodeSelector()}
	decoder := proto.UnmarshalOptions{DiscardUnknown: true}

	requests := r.GetRequests()
	if len(requests) == 0 {
		requests = r.GetOldRequests()
	}
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		n, err := amount.Parse(name, requests[name].GetText())
		if err != nil {
			return room.Shape{}, fmt.Errorf("request for %w", err)
		}
		spec.Requests[name] = n
	}
	if affinity := newOrOld(claim.GetNodeAffinity(), claim.GetOldNodeAffinity()); len(affinity) > 0 {
		spec.NodeAffinity = &pb.NodeSelector{}
		if err := decoder.Unmarshal(affinity, spec.NodeAffinity); err != nil {
			return room.Shape{}, fmt.Errorf("node affinity: %w", err)
		}
	}
	for i, encoded := range newOrOld(claim.GetTolerations(), claim.GetOldTolerations()) {
		spec.Tolerations = append(spec.Tolerations, &pb.Toleration{})
		if err := decoder.Unmarshal(encoded, spec.Tolerations[i]); err != nil {
			return room.Shape{}, fmt.Errorf("toleration %d: %w", i, err)
		}
	}
	return room.ShapeOf(spec), nil
}

func newOrOld[T any](current, old []T) []T {
	if len(current) > 0 {
		return current
	}
	return old
}

type component struct {
	shape    room.Shape
	replicas int64
}

// components leaves out those with no replicas.
func components(list []*estimatorpb.Component, limit int) (out []component, err error) {
	if len(list) > limit {
		return nil, fmt.Errorf("the request has more than the limit of %d components", maxComponents)
	}
	for _, c := range list {
		shape, err := shapeOf(c.GetReplica())
		if err != nil {
			return nil, fmt.Errorf("component %q: %w", c.GetName(), err)
		}
		if c.GetReplicas() > 0 {
			out = append(out, component{shape, int64(c.Replicas)})
		}
	}
	return out, nil
}
