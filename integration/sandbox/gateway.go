package sandbox

import (
	"context"
	"crypto/rand"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// GatewayRetryAfter is the wait that a [Gateway] asks for with each 429.
const GatewayRetryAfter = time.Second

// Gateway is an HTTP proxy before a sandbox's API server, which answers chosen requests itself.
type Gateway struct {
	// Kubeconfig is the path of a file that leads through the gateway.
	Kubeconfig string

	server  *httptest.Server
	forward http.Handler

	mu        sync.Mutex
	token     string
	refuse    func(*http.Request) int
	exchanges []Exchange
	// watches ends when the watches that are open must.
	watches    context.Context
	endWatches context.CancelFunc
}

// Exchange is one request that a [Gateway] has received.
type Exchange struct {
	Method string
	URL    *url.URL
	Time   time.Time
	// Refusal is the status code that the gateway answered with, or 0 if it forwarded the request.
	Refusal int
}

// NewGateway listens on loopback until Close, and forwards requests as the named user.
func (s *Sandbox) NewGateway(name string) (*Gateway, error) {
	user, err := s.identity(name, s.Address())
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(user.Config)
	if err != nil {
		return nil, err
	}
	g := &Gateway{Kubeconfig: user.Kubeconfig, token: rand.Text(), forward: &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "https", Host: s.Address()})
			r.Out.Header.Del("Authorization")
		},
	}}
	g.watches, g.endWatches = context.WithCancel(context.Background())
	g.server = httptest.NewTLSServer(http.HandlerFunc(g.serve))
	if err := g.Admit(g.token, &api.AuthInfo{Token: g.token}); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// Admit makes the gateway accept only this bearer token, and writes its kubeconfig with a login that sends it.
func (g *Gateway) Admit(token string, login *api.AuthInfo) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.token = token
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: g.server.Certificate().Raw})
	return clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"gateway": {Server: g.server.URL, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*api.AuthInfo{"gateway": login},
		Contexts:       map[string]*api.Context{"gateway": {Cluster: "gateway", AuthInfo: "gateway"}},
		CurrentContext: "gateway",
	}, g.Kubeconfig)
}

// Refuse answers each request with the status code that choose returns for it, or forwards
// it for 0. A nil choose forwards all. Calls of choose do not overlap.
func (g *Gateway) Refuse(choose func(*http.Request) int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refuse = choose
}

// EndWatches cuts the watches that are open, so that their clients must ask again.
func (g *Gateway) EndWatches() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.endWatches()
	g.watches, g.endWatches = context.WithCancel(context.Background())
}

// Exchanges returns the requests so far. The list only grows.
func (g *Gateway) Exchanges() []Exchange {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.exchanges)
}

// Close ends the gateway for good.
func (g *Gateway) Close() {
	g.mu.Lock()
	g.endWatches()
	g.mu.Unlock()
	g.server.Close()
}

func (g *Gateway) serve(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	code, watches := 0, g.watches
	if r.Header.Get("Authorization") != "Bearer "+g.token {
		code = http.StatusUnauthorized
	} else if g.refuse != nil {
		code = g.refuse(r)
	}
	g.exchanges = append(g.exchanges, Exchange{r.Method, r.URL, time.Now(), code})
	g.mu.Unlock()

	if code != 0 {
		if code == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", strconv.Itoa(int(GatewayRetryAfter.Seconds())))
		}
		http.Error(w, http.StatusText(code), code)
		return
	}
	if r.URL.Query().Has("watch") {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(watches, cancel)()
		r = r.WithContext(ctx)
	}
	g.forward.ServeHTTP(w, r)
}
