package estimator

import (
	"context"
	"time"

	estimatorpb "github.com/isoline-project/isoline/proto/karmada/estimator"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Replicas counts how many more copies of a pod fit.
//
// Deprecated: Use [CountReplicas].
func Replicas(state *model.State, request *estimatorpb.MaxAvailableReplicasRequest, now time.Time) (int32, error) {
	return CountReplicas(context.Background(), state, request, now)
}

// Sets counts how many whole sets of components fit.
//
// Deprecated: Use [CountSets].
func Sets(state *model.State, request *estimatorpb.MaxAvailableComponentSetsRequest, now time.Time) (int32, error) {
	return CountSets(context.Background(), state, request, now)
}
