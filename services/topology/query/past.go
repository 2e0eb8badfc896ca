package query

import (
	"context"
	"iter"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/services/topology/view"
)

// asOf yields the clusters of some live views as they were at a time, or as they are
// if that is nil. An error ends it, as does ctx. A view must not be kept past its turn.
func (s *Server) asOf(ctx context.Context, views []*view.View, at *timestamppb.Timestamp) iter.Seq2[*view.View, error] {
	if at == nil {
		return func(yield func(*view.View, error) bool) {
			for _, v := range views {
				if err := ctx.Err(); !yield(v, err) || err != nil {
					return
				}
			}
		}
	}
	err := checkTime("at", at)
	if err == nil {
		err = s.live()
	}
	if err != nil {
		return func(yield func(*view.View, error) bool) { yield(nil, err) }
	}
	clusters := make([]string, len(views))
	for i, v := range views {
		clusters[i] = v.Cluster
	}
	return s.past.At(ctx, clusters, at.AsTime())
}

// timeOf returns the time that a request is about.
func timeOf(at *timestamppb.Timestamp) time.Time {
	now := time.Now()
	if at == nil || at.AsTime().After(now) {
		return now
	}
	return at.AsTime()
}

func checkTime(field string, t *timestamppb.Timestamp) error {
	if t != nil && !t.IsValid() {
		return status.Errorf(codes.InvalidArgument, "%s: %d s and %d ns since 1970 is not a time in the years 1 to 9999", field, t.Seconds, t.Nanos)
	}
	return nil
}
