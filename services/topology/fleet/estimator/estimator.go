// Package estimator answers the questions that Karmada puts to a scheduler
// estimator, from one cluster's state. An error means a faulty request, or that the context ended.
package estimator

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	estimatorpb "github.com/isoline-project/isoline/proto/karmada/estimator"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Unknown is the answer that makes Karmada use its own summary for one cluster.
// An error would make it discard the answers for all of them.
const Unknown = -1

const (
	// maxComponents bounds the components of one request, assumed ones included.
	maxComponents = 1000
	// maxPlacements bounds the work of counting sets. Past it the count is a lower bound.
	maxPlacements = 100_000

	revisionAnnotation = "deployment.kubernetes.io/revision"
)

// CountReplicas counts how many more copies of a pod fit.
func CountReplicas(ctx context.Context, state *model.State, request *estimatorpb.MaxAvailableReplicasRequest, now time.Time) (int32, error) {
	shape, err := shapeOf(request.GetReplica())
	if err != nil {
		return 0, err
	}
	pool, err := poolAfter(ctx, state, now, request.GetAssumed(), maxComponents)
	if err != nil {
		return 0, err
	}
	return int32(min(pool.Count(shape), math.MaxInt32)), nil
}

// CountSets counts how many whole sets of components fit, placing each component in
// turn on the first nodes that have the capacity.
func CountSets(ctx context.Context, state *model.State, request *estimatorpb.MaxAvailableComponentSetsRequest, now time.Time) (int32, error) {
	set, err := components(request.GetComponents(), maxComponents)
	if err != nil {
		return 0, err
	}
	pool, err := poolAfter(ctx, state, now, request.GetAssumed(), maxComponents-len(request.GetComponents()))
	if err != nil {
		return 0, err
	}
	if len(set) == 0 {
		return math.MaxInt32, nil
	}
	var sets int32
	for placements := 0; placements < maxPlacements; placements += len(set) {
		for _, c := range set {
			if err := ctx.Err(); err != nil {
				return 0, err
			}
			if pool.Take(c.shape, c.replicas) < c.replicas {
				return sets, nil
			}
		}
		sets++
	}
	return sets, nil
}

func poolAfter(ctx context.Context, state *model.State, now time.Time, assumed []*estimatorpb.AssumedWorkload, limit int) (*room.Pool, error) {
	var all []*estimatorpb.Component
	for _, workload := range assumed {
		all = append(all, workload.Components...)
	}
	assumedComponents, err := components(all, limit)
	if err != nil {
		return nil, fmt.Errorf("assumed workloads: %w", err)
	}
	pool := room.OnNodes(state, now)
	for _, c := range assumedComponents {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		pool.Take(c.shape, c.replicas)
	}
	return pool, nil
}

// Unschedulable counts the pods of a Deployment's current ReplicaSet for which the
// scheduler has found no node for longer than the request's threshold. It is
// [Unknown] if the Deployment has no ReplicaSet.
func Unschedulable(state *model.State, request *estimatorpb.GetUnschedulableReplicasRequest, now time.Time) (int32, error) {
	workload := request.GetWorkload()
	if workload.GetKind() != "Deployment" {
		return 0, fmt.Errorf("the workload's kind is %q, and only Deployment is supported", workload.GetKind())
	}
	current := currentReplicaSet(state, workload.Namespace, workload.Name)
	if current == nil {
		return Unknown, nil
	}
	var n int32
	for pod := range state.Lookup(model.PodsByController, current.Uid) {
		p := pod.GetPod()
		if since := p.GetUnschedulableTime(); since != nil && p.NodeName == "" && pod.DeleteTime == nil &&
			now.Sub(since.AsTime()) > time.Duration(request.ThresholdNanos) {
			n++
		}
	}
	return n, nil
}

// currentReplicaSet is the one with the highest revision. A rollback raises the
// revision of the ReplicaSet that it goes back to.
func currentReplicaSet(state *model.State, namespace, deployment string) (current *pb.Fact) {
	highest := int64(-1)
	for set := range state.InNamespace(pb.Kind_KIND_REPLICA_SET, namespace) {
		if owner := fact.Controller(set); owner.GetKind() != "Deployment" || owner.Name != deployment {
			continue
		}
		revision, _ := strconv.ParseInt(set.Annotations[revisionAnnotation], 10, 64) // without one it is the oldest
		if revision > highest {
			current, highest = set, revision
		}
	}
	return current
}
