package hypernodes_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/isoline-project/isoline/integration/harness"
)

// watchEnder stands before the API server. It can end every watch as a timeout would,
// with no error, and hold new requests meanwhile. The answers are the server's own.
type watchEnder struct {
	kubeconfig string
	gate       sync.RWMutex
	watches    context.Context
	end        context.CancelFunc
	// closeAtOnce answers each watch with an empty stream. Set it inside interrupt.
	closeAtOnce bool
}

func newWatchEnder(t *testing.T, c cluster) *watchEnder {
	t.Helper()
	client, err := rest.HTTPClientFor(c.Config)
	harness.Must(t, err)
	p := &watchEnder{kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	p.watches, p.end = context.WithCancel(t.Context())

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.gate.RLock()
		if p.closeAtOnce && r.URL.Query().Has("watch") {
			p.gate.RUnlock()
			w.Header().Set("Content-Type", "application/json")
			return
		}
		ctx := r.Context()
		if r.URL.Query().Has("watch") {
			ctx = p.watches
		}
		forward, _ := http.NewRequestWithContext(ctx, r.Method, c.Config.Host+r.URL.RequestURI(), nil)
		forward.Header.Set("Accept", r.Header.Get("Accept"))
		response, err := client.Do(forward)
		p.gate.RUnlock()
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer response.Body.Close()
		w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
		w.WriteHeader(response.StatusCode)
		_, _ = flushing{w}.Write(nil)
		_, _ = io.Copy(flushing{w}, response.Body)
	}))
	t.Cleanup(func() {
		p.end()
		server.CloseClientConnections()
		server.Close()
	})
	harness.Must(t, os.WriteFile(p.kubeconfig, []byte(`{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "`+server.URL+`"}}]}`), 0o600))
	return p
}

func (p *watchEnder) interrupt(meanwhile func()) {
	p.gate.Lock()
	defer p.gate.Unlock()
	p.end()
	meanwhile()
	p.watches, p.end = context.WithCancel(context.WithoutCancel(p.watches))
}

type flushing struct{ http.ResponseWriter }

func (f flushing) Write(data []byte) (int, error) {
	n, err := f.ResponseWriter.Write(data)
	if err == nil {
		err = http.NewResponseController(f.ResponseWriter).Flush()
	}
	return n, err
}

// deadAddress returns a loopback address of this test's that hangs up on everyone.
func deadAddress(t *testing.T, c cluster) string {
	t.Helper()
	proxy := harness.NewProxy(t, c.Address())
	proxy.Cut()
	return proxy.Address()
}
