package access

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/access"
)

// fetch sends a request with the given credentials, and returns the status and body.
func fetch(t *testing.T, files access.Files, method, url string, body io.Reader, edit ...func(*http.Request)) (int, string) {
	t.Helper()
	keys, err := access.Load(files, slog.Default())
	harness.Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), method, url, body)
	harness.Must(t, err)
	request.Header.Set("Content-Type", "application/json")
	if keys.Token() != "" {
		request.Header.Set("Authorization", "Bearer "+keys.Token())
	}
	for _, edit := range edit {
		edit(request)
	}
	client := http.Client{Timeout: harness.Patience, Transport: &http.Transport{TLSClientConfig: keys.ClientConfig(""), ForceAttemptHTTP2: true}}
	defer client.CloseIdleConnections()
	response, err := client.Do(request)
	harness.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	return response.StatusCode, string(text)
}

func TestHTTPPortIsOpenOnlyForProbesAndMetrics(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	tokens := writeFile(t, ca.issue("token"))
	service := startService(t, "--tls-dir", ca.issue("server"), "--reader-tokens", tokens, "--pprof")
	nobody, token, operator := access.Files{CA: ca.cert()}, access.Files{CA: ca.cert(), Token: tokens}, access.Files{Dir: ca.issue("operator", "alice")}

	silent, err := net.Dial("tcp", service.HTTP) // which holds up no other connection
	harness.Must(t, err)
	defer silent.Close()

	for _, c := range []struct {
		scheme, path string
		files        access.Files
		want         int
	}{
		{"http", "/healthz", nobody, http.StatusOK},
		{"http", "/readyz", nobody, http.StatusOK},
		{"http", "/metrics", nobody, http.StatusOK},
		{"https", "/metrics", nobody, http.StatusOK},
		{"http", "/", token, http.StatusForbidden},
		{"http", "/debug/pprof/", nobody, http.StatusForbidden},
		{"https", "/debug/pprof/", nobody, http.StatusUnauthorized},
		{"https", "/debug/pprof/", token, http.StatusForbidden},
		{"https", "/debug/pprof/", operator, http.StatusOK},
		{"https", "/debug/pprof/cmdline", operator, http.StatusNotFound}, // it may hold the database's URL
	} {
		if got, body := fetch(t, c.files, http.MethodGet, c.scheme+"://"+service.HTTP+c.path, nil); got != c.want {
			t.Errorf("%s %s with %+v: got %d, want %d: %.200s", c.scheme, c.path, c.files, got, c.want, body)
		}
	}
}

func TestPlaintextServesNoOtherSite(t *testing.T) {
	t.Parallel()
	url := "http://" + startService(t).HTTP + "/isoline.v1.ClusterService/PauseCluster"
	for name, edit := range map[string]func(*http.Request){
		"a name that points at loopback": func(r *http.Request) { r.Host = "example.com" },
		"a form on another site":         func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") },
	} {
		if got, body := fetch(t, access.Files{}, http.MethodPost, url, nil, edit); got != http.StatusForbidden {
			t.Errorf("%s: got %d: %s", name, got, body)
		}
	}
}
