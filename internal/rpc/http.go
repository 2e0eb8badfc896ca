package rpc

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/isoline-project/isoline/internal/access"
)

const greetingTimeout = 10 * time.Second

// ServeHTTP runs an HTTP server until ctx ends. With credentials the port takes both TLS
// and plaintext, so that probes and scrapers need none. Put all that is not meant for
// them behind [Transport.Private].
func (t Transport) ServeHTTP(ctx context.Context, handler http.Handler, listener net.Listener, log *slog.Logger) error {
	if t.keys != nil {
		listener = listenForBoth(listener, t.keys.ServerConfig("h2", "http/1.1"))
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: greetingTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug), // failed handshakes, which anyone can cause
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP: %w", err)
	}
	return nil
}

// Private keeps other sites' pages away from a handler, and plaintext too if there are
// credentials. It does not ask who calls: the gRPC server does that for each call that
// the handler passes on.
func (t Transport) Private(handler http.Handler) http.Handler {
	handler = http.NewCrossOriginProtection().Handler(handler)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case t.keys != nil && r.TLS == nil:
			http.Error(w, "only probes and metrics are served in plaintext; use https://", http.StatusForbidden)
		case t.keys == nil && !t.Insecure && !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			// Any site can point its own name at 127.0.0.1, and is then the same origin.
			http.Error(w, "without TLS or --insecure, only localhost and loopback addresses are served", http.StatusForbidden)
		default:
			handler.ServeHTTP(w, r)
		}
	})
}

// ForOperators is [Transport.Private] for a handler that has no check of its own.
func (t Transport) ForOperators(handler http.Handler) http.Handler {
	if t.keys == nil {
		return t.Private(handler)
	}
	return t.Private(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch id, err := t.keys.Identify(r.TLS, r.Header.Get("Authorization")); {
		case err != nil:
			http.Error(w, err.Error(), http.StatusUnauthorized)
		case id.Role != access.Operator:
			http.Error(w, "this needs the role operator", http.StatusForbidden)
		default:
			handler.ServeHTTP(w, r)
		}
	}))
}

// bothListener tells TLS from plaintext by a connection's first byte.
type bothListener struct {
	net.Listener
	accepted chan accepted
	open     context.Context
	stop     context.CancelFunc
}

type accepted struct {
	conn net.Conn
	err  error
}

func listenForBoth(inner net.Listener, config *tls.Config) net.Listener {
	l := &bothListener{Listener: inner, accepted: make(chan accepted)}
	l.open, l.stop = context.WithCancel(context.Background())
	go func() {
		for l.open.Err() == nil {
			if conn, err := inner.Accept(); err != nil {
				l.deliver(accepted{err: err}) // the server decides whether to go on
			} else {
				go l.sort(conn, config)
			}
		}
	}()
	return l
}

func (l *bothListener) sort(conn net.Conn, config *tls.Config) {
	const handshakeRecord = 0x16
	first := make([]byte, 1)
	_ = conn.SetReadDeadline(time.Now().Add(greetingTimeout))
	_, err := io.ReadFull(conn, first)
	_ = conn.SetReadDeadline(time.Time{})
	conn = &rewoundConn{conn, io.MultiReader(bytes.NewReader(first), conn)}
	if first[0] == handshakeRecord {
		conn = tls.Server(conn, config)
	}
	if err != nil || !l.deliver(accepted{conn: conn}) {
		_ = conn.Close()
	}
}

func (l *bothListener) deliver(a accepted) bool {
	select {
	case l.accepted <- a:
		return true
	case <-l.open.Done():
		return false
	}
}

func (l *bothListener) Accept() (net.Conn, error) {
	select {
	case a := <-l.accepted:
		return a.conn, a.err
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *bothListener) Close() error {
	l.stop()
	return l.Listener.Close()
}

type rewoundConn struct {
	net.Conn
	reader io.Reader
}

func (c *rewoundConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
