package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"time"
)

//go:embed static
var static embed.FS

// mediaTypes does not depend on the host's tables, as package mime does. A browser
// refuses a module of the wrong type.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// handleFiles serves the page at / and the rest under /static/. Browsers check each file
// on every load, so an upgrade never mixes old modules with new.
func handleFiles(mux *http.ServeMux) error {
	entries, err := static.ReadDir("static")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := "static/" + entry.Name()
		content, err := static.ReadFile(name)
		if err != nil {
			return err
		}
		mediaType, known := mediaTypes[path.Ext(name)]
		if !known {
			continue
		}
		route, tag := name, fmt.Sprintf(`"%.12x"`, sha256.Sum256(content))
		if entry.Name() == "index.html" {
			route = "{$}"
		}
		mux.HandleFunc("GET /"+route, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", mediaType)
			w.Header().Set("Cache-Control", "no-cache")
			w.Header().Set("Etag", tag)
			http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
		})
	}
	return nil
}
