// Package rpc sets up gRPC servers and clients the same way everywhere.
package rpc

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/isoline-project/isoline/internal/access"
)

// Limits on one message.
const (
	MaxRequestBytes  = 8 << 20
	MaxResponseBytes = 64 << 20
)

const keepaliveInterval = 10 * time.Second // the least that gRPC allows

// Transport says how connections are protected. The zero value is plaintext on loopback,
// where every caller may do everything.
type Transport struct {
	// Insecure allows plaintext beyond loopback.
	Insecure bool
	// Files, if any is named, turn TLS on. A server must call [Transport.Load] first.
	Files access.Files
	// ServerName replaces the dialled host as the name to expect in a certificate.
	ServerName string

	keys *access.Keyring
	pipe *bufconn.Listener
}

// Load reads the transport's files. It returns nil for plaintext.
func (t *Transport) Load(log *slog.Logger) (_ *access.Keyring, err error) {
	if t.keys == nil && (t.Files != access.Files{} || t.ServerName != "") {
		t.keys, err = access.Load(t.Files, log)
	}
	return t.keys, err
}

// InProcess returns a further listener for a server, and a transport that dials it
// whatever the address. Its connections need no credentials.
func InProcess() (net.Listener, Transport) {
	pipe := bufconn.Listen(1 << 20)
	return pipe, Transport{Insecure: true, pipe: pipe}
}

// Dial prepares a connection, which is made on first use.
func (t Transport) Dial(address string) (*grpc.ClientConn, error) {
	keys, err := t.Load(slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	if err := t.check(address); err != nil {
		return nil, err
	}
	options := []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxResponseBytes)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveInterval, Timeout: keepaliveInterval}),
	}
	if keys == nil {
		options = append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(suggestTLS))
	} else {
		options = append(options, grpc.WithTransportCredentials(credentials.NewTLS(keys.ClientConfig(t.ServerName))))
		if keys.Token() != "" {
			options = append(options, grpc.WithPerRPCCredentials(bearer(keys.Token())))
		}
	}
	if t.pipe != nil {
		options = append(options, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return t.pipe.DialContext(ctx) }))
	}
	return grpc.NewClient("passthrough:///"+address, options...)
}

// suggestTLS explains a server that accepts a plaintext connection and hangs up.
func suggestTLS(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, req, reply, conn, options...)
	if s := status.Convert(err); s.Code() == codes.Unavailable && (strings.Contains(s.Message(), "server preface") || strings.Contains(s.Message(), "broken pipe")) {
		return status.Error(s.Code(), s.Message()+"; if it uses TLS, give --tls-dir")
	}
	return err
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return true }

// Listen opens a port.
func (t Transport) Listen(address string) (net.Listener, error) {
	if err := t.check(address); err != nil {
		return nil, err
	}
	return net.Listen("tcp", address)
}

func (t Transport) check(address string) error {
	host, _, err := net.SplitHostPort(address)
	if err != nil || strings.Contains(address, "/") {
		return fmt.Errorf("%q is not an address of the form HOST:PORT", address)
	}
	if t.keys == nil && !t.Insecure && !isLoopback(host) {
		return fmt.Errorf("%s is not a loopback address; plaintext beyond loopback needs --insecure, and TLS needs --tls-dir", address)
	}
	return nil
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// Serialized makes a stream's Send safe to call from several goroutines.
func Serialized[M any](send func(M) error) func(M) error {
	var mu sync.Mutex
	return func(message M) error {
		mu.Lock()
		defer mu.Unlock()
		return send(message)
	}
}
