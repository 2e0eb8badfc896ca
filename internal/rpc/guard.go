package rpc

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/isoline-project/isoline/internal/access"
)

// recheckInterval is how soon an open stream ends once its credential has expired or is withdrawn.
const recheckInterval = 2 * time.Second

// guard admits calls by their credentials. Without keys it admits all.
type guard struct {
	keys     *access.Keyring
	log      *slog.Logger
	refusals rate.Sometimes
}

func (g *guard) exempt(ctx context.Context, method string) bool {
	if g.keys == nil || access.Public(method) {
		return true
	}
	from, _ := peer.FromContext(ctx)
	if from == nil {
		return false
	}
	_, own := from.AuthInfo.(inProcess)
	return own
}

func (g *guard) admit(ctx context.Context, method string) (access.Identity, error) {
	var state *tls.ConnectionState
	if from, ok := peer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok {
			state = &info.State
		}
	}
	id, err := g.keys.Identify(state, strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ","))
	if err != nil {
		return id, g.refuse(ctx, method, codes.Unauthenticated, err)
	}
	if err := id.MayCall(method); err != nil {
		return id, g.refuse(ctx, method, codes.PermissionDenied, err)
	}
	return id, nil
}

func (g *guard) refuse(ctx context.Context, method string, code codes.Code, cause error) error {
	g.refusals.Do(func() {
		var address net.Addr
		if from, ok := peer.FromContext(ctx); ok {
			address = from.Addr
		}
		g.log.WarnContext(ctx, "refused a call", "method", method, "from", address, "error", cause)
	})
	return status.Error(code, strings.ToValidUTF8(cause.Error(), "?"))
}

func (g *guard) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if g.exempt(ctx, info.FullMethod) {
		return handler(ctx, req)
	}
	id, err := g.admit(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}
	reply, err := handler(ctx, req)
	if !access.ReadOnly(info.FullMethod) {
		var cluster string
		if r, ok := req.(interface{ GetCluster() string }); ok {
			cluster = r.GetCluster()
		}
		g.log.InfoContext(ctx, "an operator's call", "method", info.FullMethod, "caller", id.String(), "cluster", cluster, "ok", err == nil)
	}
	return reply, err
}

func (g *guard) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if g.exempt(stream.Context(), info.FullMethod) {
		return handler(srv, stream)
	}
	id, err := g.admit(stream.Context(), info.FullMethod)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(recheckInterval):
				if _, err := g.admit(ctx, info.FullMethod); err != nil {
					end(err)
				}
			}
		}
	}()
	err = handler(srv, &guardedStream{ServerStream: stream, ctx: ctx, guard: g, method: info.FullMethod, id: id})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// guardedStream carries no message once its context has ended.
type guardedStream struct {
	grpc.ServerStream
	ctx    context.Context
	guard  *guard
	method string
	id     access.Identity
}

func (s *guardedStream) Context() context.Context { return s.ctx }

func (s *guardedStream) SendMsg(message any) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return s.ServerStream.SendMsg(message)
}

func (s *guardedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	if err := s.id.MaySend(message); err != nil {
		return s.guard.refuse(s.ctx, s.method, codes.PermissionDenied, err)
	}
	return context.Cause(s.ctx)
}

// inProcess marks a connection from [InProcess].
type inProcess struct{}

func (inProcess) AuthType() string { return "in-process" }

// serverCredentials is TLS for every connection that comes over a network.
type serverCredentials struct {
	credentials.TransportCredentials
}

func (c serverCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if conn.LocalAddr().Network() == "bufconn" {
		return conn, inProcess{}, nil
	}
	return c.TransportCredentials.ServerHandshake(conn)
}

func (c serverCredentials) Clone() credentials.TransportCredentials {
	return serverCredentials{c.TransportCredentials.Clone()}
}
