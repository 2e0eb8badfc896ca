package rpc

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/internal/access"
)

// Limits on one server.
const (
	maxHeaderBytes        = 64 << 10
	maxCallsPerConnection = 256
	maxQueries            = 1024 // running or waiting
	maxQueryStreams       = 256
	runningQueriesPerCPU  = 8
	queryTimeout          = time.Minute
	unreadTimeout         = time.Minute // for one message of a reader's stream
)

// limiter bounds read-only calls, so that no number of them holds up an agent's
// heartbeat or an operator's pause.
type limiter struct{ queries, running, streams *semaphore.Weighted }

func newLimiter() limiter {
	return limiter{
		queries: semaphore.NewWeighted(maxQueries),
		running: semaphore.NewWeighted(int64(runningQueriesPerCPU * runtime.GOMAXPROCS(0))),
		streams: semaphore.NewWeighted(maxQueryStreams),
	}
}

func (l limiter) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !access.ReadOnly(info.FullMethod) {
		return handler(ctx, req)
	}
	if !l.queries.TryAcquire(1) {
		return nil, status.Errorf(codes.ResourceExhausted, "this replica already has %d queries to answer; try again later", maxQueries)
	}
	defer l.queries.Release(1)
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := l.running.Acquire(ctx, 1); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	defer l.running.Release(1)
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
