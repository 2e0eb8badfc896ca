package rpc

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestSlowQueriesAreBoundedAndHoldUpNoOperator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter()
		call := func(method string, handler grpc.UnaryHandler) codes.Code {
			_, err := l.unary(t.Context(), nil, &grpc.UnaryServerInfo{FullMethod: method}, handler)
			return status.Code(err)
		}
		quick := func(context.Context, any) (any, error) { return nil, nil }
		endless := func(ctx context.Context, _ any) (any, error) {
			<-ctx.Done()
			return nil, status.FromContextError(ctx.Err()).Err()
		}

		start := time.Now()
		var queries sync.WaitGroup
		for range maxQueries {
			queries.Go(func() {
				if got := call(pb.PlacementService_Place_FullMethodName, endless); got != codes.DeadlineExceeded || time.Since(start) != queryTimeout {
					t.Errorf("an endless query ended with %s after %s", got, time.Since(start))
				}
			})
		}
		synctest.Wait()
		if got := call(pb.PlacementService_Place_FullMethodName, quick); got != codes.ResourceExhausted {
			t.Errorf("a query past the limit: got %s", got)
		}
		for _, method := range []string{
			pb.ClusterService_PauseCluster_FullMethodName, pb.TopologyService_GetStatus_FullMethodName, pb.TopologyService_GetTree_FullMethodName,
		} {
			if got := call(method, quick); got != codes.OK || time.Since(start) != 0 {
				t.Errorf("%s: got %s after %s", method, got, time.Since(start))
			}
		}
		queries.Wait()
		if got := call(pb.PlacementService_Place_FullMethodName, quick); got != codes.OK {
			t.Errorf("a query afterwards: got %s", got)
		}
	})
}

// unread is a stream whose client reads nothing.
type unread struct {
	grpc.ServerStream
	closed <-chan struct{}
}

func (s unread) SendMsg(any) error {
	<-s.closed
	return nil
}

func TestAReaderThatStopsReadingLosesItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter()
		watch := func(handler grpc.StreamHandler) error {
			return l.stream(nil, unread{closed: t.Context().Done()}, &grpc.StreamServerInfo{FullMethod: pb.TopologyService_Watch_FullMethodName}, handler)
		}
		var readers sync.WaitGroup
		for range maxQueryStreams {
			readers.Go(func() {
				start := time.Now()
				err := watch(func(_ any, stream grpc.ServerStream) error { return stream.SendMsg(nil) })
				if status.Code(err) != codes.ResourceExhausted || time.Since(start) != unreadTimeout {
					t.Errorf("ended after %s with %v", time.Since(start), err)
				}
			})
		}
		readers.Wait()
		if err := watch(func(any, grpc.ServerStream) error { return nil }); err != nil {
			t.Errorf("the next reader: %v", err)
		}
	})
}
