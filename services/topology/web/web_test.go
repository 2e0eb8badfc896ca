package web

import (
	"bytes"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/internal/test/fleettest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/query"
	"github.com/isoline-project/isoline/services/topology/view"
)

func startSite(t *testing.T) *httptest.Server {
	server := rpc.Transport{}.NewServer(telemetry.Discard(), query.Status)
	facts := fleettest.Facts(t, "{apiVersion: v1, kind: Node, metadata: {name: a}}")
	query.NewDetached([]*view.View{view.Of("east", facts, time.Now())}).Register(server)
	pb.RegisterAgentServiceServer(server, pb.UnimplementedAgentServiceServer{})
	handler, err := New(server)
	if err != nil {
		t.Fatal(err)
	}
	site := httptest.NewServer(handler)
	t.Cleanup(site.Close)
	return site
}

type reply struct {
	status int
	header http.Header
	body   string
	packed bool
}

// send takes headers as pairs of name and value.
func send(t *testing.T, method, url, body string, headers ...string) reply {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	var compact bytes.Buffer // protojson's spacing varies on purpose
	if json.Compact(&compact, text) == nil {
		text = compact.Bytes()
	}
	return reply{response.StatusCode, response.Header, string(text), response.Uncompressed}
}

func TestCallsOverHTTP(t *testing.T) {
	site := startSite(t)
	const plain = "application/json"
	for name, c := range map[string]struct {
		method, contentType, body string
		status                    int
		want                      string
	}{
		"a call":                {"TopologyService/GetNode", plain, `{"name": "a"}`, 200, `"cluster":"east"`},
		"zeros are spelled out": {"TopologyService/GetMap", plain, `{}`, 200, `"freeGpus":0`},
		"no body":               {"TopologyService/GetMap", plain, "", 200, `"name":"a"`},
		"BOM, CRLF and charset": {"TopologyService/ListNodes", plain + "; charset=UTF-8", "\ufeff{\r\n\"page_size\": 1}\r\n", 200, `"name":"a"`},
		"a handler's error":     {"TopologyService/GetNode", plain, `{"name": "b"}`, 404, `{"code":"not_found","message":"there is no node \"b\""`},
		"a field's rule":        {"TopologyService/ListNodes", plain, `{"pageSize": 2001}`, 400, "page_size"},
		"a misspelt field":      {"TopologyService/GetTree", plain, `{"clustr": "east"}`, 400, `unknown field \"clustr\"`},
		"broken JSON":           {"TopologyService/GetTree", plain, `{"cluster"`, 400, "not a valid GetTreeRequest"},
		"a malformed time":      {"TopologyService/GetTree", plain, `{"at": "yesterday"}`, 400, `"at: \"yesterday\" is not a time in RFC 3339, such as`},
		"a number as a time":    {"TopologyService/GetTree", plain, "{\n\"cluster\": \"at\",\n\"at\": 5}", 400, `"line 3: at: 5 is not a time`},
		"a malformed duration":  {"GangService/Reserve", plain, `{"ttl": "5m"}`, 400, `"ttl: \"5m\" is not a duration in seconds, such as`},
		"a form":                {"ClusterService/PauseCluster", "text/plain", `{"cluster": "east"}`, 415, "Content-Type: application/json"},
		"too large":             {"PlacementService/Place", plain, strings.Repeat(" ", rpc.MaxRequestBytes+1), 413, "at most"},
		"a stream that fails":   {"TopologyService/Watch", plain, `{}`, 200, `{"error":{"code":"failed_precondition"`},
		"an agent's stream":     {"AgentService/Ingest", plain, `{}`, 404, "not found"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, encoding := range []string{"", "identity"} { // Go asks for gzip if nothing is said
				got := send(t, http.MethodPost, site.URL+"/isoline.v1."+c.method, c.body, "Content-Type", c.contentType, "Accept-Encoding", encoding)
				if got.status != c.status || !strings.Contains(got.body, c.want) {
					t.Errorf("encoding %q: got %d %s, want %d with %s", encoding, got.status, got.body, c.status, c.want)
				}
				if got.status == http.StatusOK && got.packed != (encoding == "" && c.method != "TopologyService/Watch") {
					t.Errorf("encoding %q: compressed = %t", encoding, got.packed)
				}
			}
		})
	}
}

func TestLinesDoNotDependOnHowAStreamIsCut(t *testing.T) {
	end := envelop([]byte(`{"metadata": {}}`))
	end[0] = endOfStream
	stream := bytes.Join([][]byte{envelop([]byte("{\"a\":\n 1}")), envelop([]byte(`{}`)), end}, nil)
	for size := 1; size <= len(stream); size++ {
		recorder := httptest.NewRecorder()
		w := &lineWriter{ResponseWriter: recorder}
		for rest := stream; len(rest) > 0; rest = rest[min(size, len(rest)):] {
			if _, err := w.Write(rest[:min(size, len(rest))]); err != nil {
				t.Fatal(err)
			}
		}
		if got := recorder.Body.String(); got != "{\"a\":1}\n{}\n" {
			t.Errorf("in pieces of %d: %q", size, got)
		}
	}
}

func TestFilesAreServedWithThePolicyAndNameNoOtherSite(t *testing.T) {
	site := startSite(t)
	names, err := fs.Glob(static, "static/*")
	if err != nil || len(names) == 0 {
		t.Fatal(names, err)
	}
	address := regexp.MustCompile(`\w+://[^\s"']+`)
	for _, name := range names {
		url := site.URL + "/" + strings.TrimSuffix(name, "static/index.html")
		got := send(t, http.MethodGet, url, "")
		if got.status != http.StatusOK || got.header.Get("Content-Security-Policy") != policy {
			t.Errorf("%s: got %d with %v", name, got.status, got.header)
		}
		if again := send(t, http.MethodGet, url, "", "If-None-Match", got.header.Get("Etag")); again.status != http.StatusNotModified {
			t.Errorf("%s, unchanged: got %d", name, again.status)
		}
		for _, found := range address.FindAllString(got.body, -1) {
			if found != "http://www.w3.org/2000/svg" { // a namespace, which is not fetched
				t.Errorf("%s names %s", name, found)
			}
		}
	}
}
