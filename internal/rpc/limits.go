package rpc

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/internal/access"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	estimatorpb "github.com/isoline-project/isoline/proto/karmada/estimator"
)

// Limits on one server.
const (
	maxHeaderBytes        = 64 << 10
	maxCallsPerConnection = 256
	maxQueries            = 1024 // of one class, running or waiting
	maxQueryStreams       = 256
	runningQueriesPerCPU  = 8
	queryTimeout          = time.Minute
	unreadTimeout         = time.Minute // for one message of a reader's stream
)

// limiter bounds read-only calls, so that no number of them holds up an agent's
// heartbeat or an operator's pause. Each class of query waits only behind its own.
type limiter struct {
	status, searches, reads queryClass
	streams                 *semaphore.Weighted
}

type queryClass struct {
	name             string
	queries, running *semaphore.Weighted
}

func newLimiter() limiter {
	class := func(name string) queryClass {
		return queryClass{name, semaphore.NewWeighted(maxQueries), semaphore.NewWeighted(int64(runningQueriesPerCPU * runtime.GOMAXPROCS(0)))}
	}
	return limiter{class("status queries"), class("searches"), class("queries"), semaphore.NewWeighted(maxQueryStreams)}
}

// searchServices is the services whose calls look for a placement, or read the log.
var searchServices = []string{
	pb.PlacementService_ServiceDesc.ServiceName, estimatorpb.Estimator_ServiceDesc.ServiceName, pb.HistoryService_ServiceDesc.ServiceName,
	pb.PlanService_ServiceDesc.ServiceName, pb.AuditService_ServiceDesc.ServiceName, pb.SimulationService_ServiceDesc.ServiceName,
}

func (l limiter) classOf(method string, req any) queryClass {
	service, _, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	timed, _ := req.(interface{ GetAt() *timestamppb.Timestamp })
	switch {
	case slices.Contains(searchServices, service), timed != nil && timed.GetAt() != nil:
		return l.searches
	case method == pb.TopologyService_GetStatus_FullMethodName:
		return l.status
	}
	return l.reads
}

func (l limiter) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !access.ReadOnly(info.FullMethod) {
		return handler(ctx, req)
	}
	class := l.classOf(info.FullMethod, req)
	if !class.queries.TryAcquire(1) {
		return nil, status.Errorf(codes.ResourceExhausted, "this replica already has %d %s to answer; try again later", maxQueries, class.name)
	}
	defer class.queries.Release(1)
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := class.running.Acquire(ctx, 1); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	defer class.running.Release(1)
	return handler(ctx, req)
}

func (l limiter) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if access.ReadOnly(info.FullMethod) {
		if !l.streams.TryAcquire(1) {
			return status.Errorf(codes.ResourceExhausted, "this replica already has %d streams open to readers; close one or try again later", maxQueryStreams)
		}
		defer l.streams.Release(1)
		stream = impatientStream{stream}
	}
	return handler(srv, stream)
}

// impatientStream gives up on a reader that has stopped reading, which frees its place.
type impatientStream struct{ grpc.ServerStream }

func (s impatientStream) SendMsg(message any) error {
	sent := make(chan error, 1)
	go func() { sent <- s.ServerStream.SendMsg(message) }() // at the latest, the handler's return ends it
	select {
	case err := <-sent:
		return err
	case <-time.After(unreadTimeout):
		return status.Errorf(codes.ResourceExhausted, "the stream was not read for %s", unreadTimeout)
	}
}
