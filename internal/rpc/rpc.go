// Package rpc sets up gRPC servers and clients the same way everywhere.
package rpc

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// Limits on one message.
const (
	MaxRequestBytes  = 8 << 20
	MaxResponseBytes = 64 << 20
)

const keepaliveInterval = 10 * time.Second // the least that gRPC allows

// Transport says how connections are protected.
type Transport struct {
	// Insecure allows plaintext beyond loopback.
	Insecure bool
}

// Dial prepares a connection, which is made on first use.
func (t Transport) Dial(address string) (*grpc.ClientConn, error) {
	if err := t.check(address); err != nil {
		return nil, err
	}
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxResponseBytes)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveInterval, Timeout: keepaliveInterval}))
}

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
	if ip, _ := netip.ParseAddr(host); !t.Insecure && !ip.IsLoopback() && host != "localhost" {
		return fmt.Errorf("%s is not a loopback address; plaintext beyond loopback needs --insecure", address)
	}
	return nil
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
