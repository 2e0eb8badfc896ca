// Package web serves the API as JSON over HTTP, and the map that is drawn from it.
//
// It decides nothing about access. Each call goes through the gRPC server, with the
// caller's TLS state and headers, and the map's files hold nothing secret.
package web

import (
	"net/http"

	"google.golang.org/grpc"
)

// policy lets a page load only its own files and call only its own origin, and makes
// the browser refuse any attempt to turn a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// New returns the site for a server whose services are all registered.
func New(server *grpc.Server) (http.Handler, error) {
	mux := http.NewServeMux()
	if err := handleFiles(mux); err != nil {
		return nil, err
	}
	if err := handleAPI(mux, server); err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		mux.ServeHTTP(w, r)
	}), nil
}
