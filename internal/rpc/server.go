package rpc

import (
	"context"
	"fmt"
	"net"
	"runtime/debug"
	"time"

	"buf.build/go/protovalidate"
	validation "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/protovalidate"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc/filters"
	"go.opentelemetry.io/otel/propagation"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// gracePeriod is how long running calls get once a server is told to stop.
const gracePeriod = 500 * time.Millisecond

// NewServer returns a server that admits, limits, traces, measures and validates calls, survives a
// handler's panic, and offers reflection. toStatus turns handlers' errors into
// gRPC statuses.
func (t Transport) NewServer(tel telemetry.Telemetry, toStatus func(error) error) *grpc.Server {
	durations := tel.Factory().NewHistogramVec(prometheus.HistogramOpts{
		Name: "isoline_rpc_duration_seconds", Help: "Time to answer a unary call.", Buckets: prometheus.ExponentialBuckets(0.0005, 4, 9),
	}, []string{"method", "code"})
	recovering := recovery.WithRecoveryHandlerContext(func(ctx context.Context, p any) error {
		tel.Log.ErrorContext(ctx, "a call panicked", "panic", p, "stack", string(debug.Stack()))
		return status.Error(codes.Internal, "internal error; see the service's log")
	})

	guard, limiter := &guard{keys: t.keys, log: tel.Log, refusals: rate.Sometimes{First: 10, Interval: time.Second}}, newLimiter()
	security, pings := insecure.NewCredentials(), keepalive.ServerParameters{Time: 3 * keepaliveInterval, Timeout: keepaliveInterval}
	if t.keys != nil {
		security = serverCredentials{credentials.NewTLS(t.keys.ServerConfig("h2"))}
		// A connection keeps the certificate it began with, so new calls move on to a new one. Streams stay.
		pings.MaxConnectionAge = time.Hour
	}

	server := grpc.NewServer(
		grpc.Creds(security),
		grpc.ConnectionTimeout(greetingTimeout),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(maxCallsPerConnection),
		grpc.MaxRecvMsgSize(MaxRequestBytes),
		grpc.MaxSendMsgSize(MaxResponseBytes),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: keepaliveInterval / 2, PermitWithoutStream: true}),
		grpc.KeepaliveParams(pings),
		// Agents' streams last for days; their batches and intents are traced one by one.
		grpc.StatsHandler(otelgrpc.NewServerHandler(
			otelgrpc.WithTracerProvider(tel.Tracing),
			otelgrpc.WithPropagators(propagation.TraceContext{}),
			otelgrpc.WithFilter(filters.None(filters.HealthCheck(), filters.ServiceName(pb.AgentService_ServiceDesc.ServiceName))))),
		grpc.ChainUnaryInterceptor(
			func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				start := time.Now()
				reply, err := handler(ctx, req)
				err = toStatus(err)
				durations.WithLabelValues(info.FullMethod, status.Code(err).String()).Observe(time.Since(start).Seconds())
				return reply, err
			},
			recovery.UnaryServerInterceptor(recovering),
			guard.unary,
			limiter.unary,
			validation.UnaryServerInterceptor(protovalidate.GlobalValidator)),
		grpc.ChainStreamInterceptor(
			func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
				return toStatus(handler(srv, stream))
			},
			recovery.StreamServerInterceptor(recovering),
			guard.stream,
			limiter.stream,
			validation.StreamServerInterceptor(streamValidator{})),
	)
	reflection.Register(server)
	return server
}

// Serve runs a gRPC server until ctx ends or a listener fails.
func Serve(ctx context.Context, server *grpc.Server, listeners ...net.Listener) error {
	failed := make(chan error, len(listeners))
	for _, listener := range listeners {
		go func() { failed <- server.Serve(listener) }()
	}
	select {
	case err := <-failed:
		server.Stop()
		return fmt.Errorf("serve gRPC: %w", err)
	case <-ctx.Done():
		defer time.AfterFunc(gracePeriod, server.Stop).Stop() // GracefulStop alone waits for streams
		server.GracefulStop()
		return nil
	}
}
