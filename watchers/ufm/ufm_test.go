package ufm_test

import (
	"cmp"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/internal/kinds"
	"github.com/isoline-project/isoline/watchers/ufm"
)

const username, password = "fabric-admin", "correct-horse"

var login = types.NamespacedName{Namespace: "netops", Name: "login"}

func TestReadConfig(t *testing.T) {
	const on = "{source: ufm, enabled: true, credentials: {secretRef: {name: login, namespace: netops}}, "
	config := func(endpoint string, insecure bool, interval time.Duration) ufm.Config {
		return ufm.Config{Endpoint: endpoint, InsecureSkipVerify: insecure, Interval: interval, Secret: login}
	}
	for _, c := range []struct {
		entries string
		want    ufm.Config
		fault   string
	}{
		{entries: "{source: label, enabled: true}, {source: ufm}"},
		{entries: on + "config: {endpoint: 'ufm.example//'}}", want: config("https://ufm.example", false, time.Hour)},
		{entries: "{source: ufm}, " + on + "interval: 20m, config: {endpoint: 'http://a:80/x', insecureSkipVerify: true}}, " + on + "config: {endpoint: b}}",
			want: config("http://a:80/x", true, 20*time.Minute)},
		{entries: on + "interval: -5s, config: {endpoint: a, insecureSkipVerify: 'true'}}", want: config("https://a", false, time.Hour)},
		{entries: on + "interval: 60000000000, config: {endpoint: a, insecureSkipVerify: 'yes'}}", want: config("https://a", false, time.Minute)},
		{entries: on + "interval: 600, config: {endpoint: 'https://u:" + password + "@a'}}", want: config("https://a", false, time.Second)},
		{entries: on + "interval: soon, config: {endpoint: a}}", fault: "interval is not a duration"},
		{entries: on + "interval: 1h}", fault: "config.endpoint is missing"},
		{entries: on + "config: {endpoint: 'ftp://a'}}", fault: "config.endpoint is not an address"},
		{entries: on + "config: {endpoint: 'https://u:1/" + password + "@a'}}", fault: "config.endpoint is not an address"},
		{entries: "{source: ufm, enabled: true, credentials: " + password + ", config: {endpoint: a}}", fault: "credentials.secretRef needs"},
		{entries: "{source: ufm, enabled: true, credentials: {secretRef: {name: login}}, config: {endpoint: a}}", fault: "credentials.secretRef needs"},
	} {
		sources, err := kinds.VolcanoSources(&corev1.ConfigMap{Data: map[string]string{kinds.VolcanoConfigKey: "networkTopologyDiscovery: [" + c.entries + "]"}})
		if err != nil {
			t.Fatal(err)
		}
		got, err := ufm.ReadConfig(sources)
		if text := fmt.Sprint(err); got != c.want || !strings.HasPrefix(text, cmp.Or(c.fault, "<nil>")) || strings.Contains(text, password[:7]) {
			t.Errorf("%s gives %+v, %v", c.entries, got, err)
		}
	}
}

// serve starts a UFM, and returns the settings and Secret that reach it.
func serve(t *testing.T, reply http.HandlerFunc) (ufm.Config, *corev1.Secret) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/ufmRest/resources/ports" {
			t.Errorf("a request for %s", r.URL)
		} else if u, p, _ := r.BasicAuth(); u != username || p != password {
			http.Error(w, u+":"+p, http.StatusUnauthorized)
		} else {
			reply(w, r)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return ufm.Config{Endpoint: server.URL, Secret: login}, &corev1.Secret{Data: map[string][]byte{
		"username": []byte(username), "password": []byte(password + "\n"),
		"ca.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	}}
}

func text(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

func port(host, leaf string) string {
	return fmt.Sprintf(`{"description":"Computer IB Port","system_name":%q,"peer_node_name":%q,"node_description":"mlx5_0","tier":1}`, host, leaf)
}

func TestLeavesThatShareAHostMerge(t *testing.T) {
	ports := []string{
		port("c", "sw-z"), port("b", "sw-z"), port("x", "sw-b"), port("B", "sw-m"), port("a", "sw-m"), port("a", "sw-a"),
		port("unplugged-1", ""), port("unplugged-2", ""), port("", "sw-q"), "null",
		`{"description":"Switch IB Port","system_name":"sw-a","peer_node_name":"sw-b"}`,
		`{"description":"computer","system_name":"y","peer_node_name":"sw-b"}`,
	}
	want := []string{"leaves of sw-a [a b c]", "leaves of sw-b [x]", "spine [leaves of sw-a leaves of sw-b]"}
	for range 2 {
		config, secret := serve(t, text("\uFEFF["+strings.Join(ports, ",\r\n")+"]\r\n"))
		fabric, err := ufm.Poll(t.Context(), config, secret, time.Minute)
		var got []string
		for _, d := range fabric.GetDomains() {
			got = append(got, fmt.Sprint(d.Name, " ", slices.Concat(d.Hosts, d.Children)))
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v", got, err)
		}
		slices.Reverse(ports)
	}
}

func TestFaultsAreNamedWithoutTheLogin(t *testing.T) {
	good := "[" + port("a", "sw") + "]"
	raw := func(reply string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, reply)
				_ = conn.Close()
			}
		}
	}
	stall := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	for name, c := range map[string]struct {
		reply   http.HandlerFunc
		edit    func(*ufm.Config, map[string][]byte)
		timeout time.Duration
		want    string
	}{
		"no body":        {reply: text(""), want: "the reply is empty"},
		"no ports":       {reply: text("[]"), want: "the reply has 0 ports"},
		"no computers":   {reply: text(`[{"description":"Switch"}]`), want: "none joins a computer"},
		"null":           {reply: text("null"), want: "not a JSON array of ports"},
		"a login page":   {reply: text("<p>" + password), want: "not a JSON array of ports"},
		"other items":    {reply: text(`["` + password + `"]`), want: "not a JSON array of ports"},
		"two arrays":     {reply: text(good + good), want: "not a JSON array of ports"},
		"half a reply":   {reply: text(good[:len(good)-1]), want: "https://127.0.0.1"},
		"not HTTP":       {reply: raw(password + "\r\n\r\n"), want: "not HTTP"},
		"an error":       {reply: raw("HTTP/1.1 503 " + password + "\r\n\r\n" + good), want: "status 503 Service Unavailable"},
		"a redirect":     {reply: http.RedirectHandler("/elsewhere", http.StatusFound).ServeHTTP, want: "status 302"},
		"a stall":        {reply: stall, timeout: 100 * time.Millisecond, want: "the reply did not finish within 100ms"},
		"a wrong login":  {edit: func(_ *ufm.Config, s map[string][]byte) { s["password"] = []byte(password + "2") }, want: "status 401"},
		"no password":    {edit: func(_ *ufm.Config, s map[string][]byte) { delete(s, "password") }, want: "the Secret netops/login needs the keys"},
		"an unknown CA":  {edit: func(_ *ufm.Config, s map[string][]byte) { delete(s, "ca.crt") }, want: "put its CA in the Secret as ca.crt"},
		"a CA of no use": {edit: func(_ *ufm.Config, s map[string][]byte) { s["ca.crt"] = []byte(password) }, want: "holds no PEM certificate"},
		"no check of the CA": {reply: text(good), want: "<nil>", edit: func(c *ufm.Config, s map[string][]byte) {
			c.InsecureSkipVerify = true
			delete(s, "ca.crt")
		}},
		"a stall in the body": {timeout: 300 * time.Millisecond, want: "the reply did not finish within", reply: func(w http.ResponseWriter, r *http.Request) {
			text(good[:len(good)-1])(w, r)
			_ = http.NewResponseController(w).Flush()
			stall(w, r)
		}},
		"too much": {want: "limit of 100 MiB", reply: func(w http.ResponseWriter, r *http.Request) {
			text("[")(w, r)
			item := text(`{"padding":"` + strings.Repeat("x", 1<<20) + `"},`)
			for range 101 {
				item(w, r)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, secret := serve(t, c.reply)
			if c.edit != nil {
				c.edit(&config, secret.Data)
			}
			_, err := ufm.Poll(t.Context(), config, secret, cmp.Or(c.timeout, 5*time.Minute))
			if got := fmt.Sprint(err); !strings.Contains(got, c.want) || strings.Contains(got, password) || strings.Contains(got, username) {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
