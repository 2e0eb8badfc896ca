package web

import (
	"compress/gzip"
	"net/http"
	"slices"
	"strings"
)

// acceptsGzip takes gzip with a weight for a no, which is always allowed.
func acceptsGzip(r *http.Request) bool {
	accepted := strings.Join(r.Header.Values("Accept-Encoding"), ",")
	return slices.Contains(strings.Split(strings.ReplaceAll(accepted, " ", ""), ","), "gzip")
}

// gzipWriter compresses the reply to a unary call. The transcoder only passes on what the
// gRPC server has compressed.
type gzipWriter struct {
	http.ResponseWriter
	packer *gzip.Writer
}

func newGzipWriter(w http.ResponseWriter) *gzipWriter {
	packer, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	return &gzipWriter{w, packer}
}

func (w *gzipWriter) WriteHeader(code int) {
	w.Header().Set("Content-Encoding", "gzip")
	w.Header().Del("Content-Length")
	w.ResponseWriter.WriteHeader(code)
}

func (w *gzipWriter) Write(data []byte) (int, error) { return w.packer.Write(data) }

// Flush does nothing, as the reply is complete only once it is closed.
func (w *gzipWriter) Flush() {}

func (w *gzipWriter) close() { _ = w.packer.Close() } // the caller may have gone
