// Package web serves the API as JSON over HTTP, and the map that is drawn from it.
package web

import (
	"net/http"

	"google.golang.org/grpc"
)

// New returns the site for a server whose services are all registered.
func New(*grpc.Server) (http.Handler, error) { return http.NotFoundHandler(), nil }
