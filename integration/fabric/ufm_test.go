package fabric_test

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/kinds"
)

const username, firstPassword, secondPassword = "fabric-admin", "correct-horse", "battery-staple"

// ufmServer is a UFM whose password and reply can be changed.
type ufmServer struct {
	*httptest.Server
	password atomic.Pointer[string]
	reply    atomic.Pointer[http.HandlerFunc]
}

func newUFM(t *testing.T) *ufmServer {
	u := &ufmServer{}
	u.password.Store(new(firstPassword))
	u.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, password, _ := r.BasicAuth(); name != username || password != *u.password.Load() {
			http.Error(w, "no such login: "+name+" "+password, http.StatusUnauthorized)
			return
		}
		(*u.reply.Load())(w, r)
	}))
	t.Cleanup(u.Close)
	return u
}

func (u *ufmServer) answer(reply http.HandlerFunc) { u.reply.Store(&reply) }

// wire takes each port as "host leaf".
func (u *ufmServer) wire(links ...string) {
	var ports []string
	for _, link := range links {
		host, leaf, _ := strings.Cut(link, " ")
		ports = append(ports, fmt.Sprintf(`{"description":"Computer IB Port","system_name":%q,"peer_node_name":%q,"node_description":"mlx5_0","tier":1}`, host, leaf))
	}
	u.answer(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "["+strings.Join(ports, ",")+"]")
	})
}

func (u *ufmServer) secret(password string) string {
	return fmt.Sprintf(`
---
apiVersion: v1
kind: Secret
metadata: {namespace: default, name: fabric-login}
stringData: {username: %s, password: %s, ca.crt: %q}`, username, password, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: u.Certificate().Raw}))
}

func volcanoConfig(config string) string {
	return fmt.Sprintf(`
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: default, name: volcano}
data:
  volcano-controller.conf: |
    networkTopologyDiscovery:
    - source: ufm
      enabled: true
      interval: 1s
      credentials: {secretRef: {name: fabric-login, namespace: default}}
      config: %s`, config)
}

// discovered is a HyperNode as Volcano's UFM source leaves it.
func discovered(name string, tier int, memberType, first, second string) string {
	return fmt.Sprintf(`
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: %s, labels: {volcano.sh/network-topology-source: ufm}}
spec: {tier: %d, members: [{type: %s, selector: {exactMatch: {name: %s}}}, {type: %[3]s, selector: {exactMatch: {name: %[5]s}}}]}
status: {nodeCount: 2}`, name, tier, memberType, first, second)
}

// watcherRules lets the watcher list and watch its kinds, and get only the named objects.
func watcherRules(resource, name string) []rbacv1.PolicyRule {
	named := sandbox.Rule([]string{"get"}, resource, "namespaces")
	named.ResourceNames = []string{name, metav1.NamespaceSystem}
	rules := []rbacv1.PolicyRule{named}
	for _, kind := range kinds.All {
		rules = append(rules, sandbox.Rule([]string{"list", "watch"}, kind.Resource))
	}
	return rules
}

func TestUFM(t *testing.T) {
	t.Parallel()
	u, sb, traces := newUFM(t), newSandbox(t), harness.NewTraces(t)
	wiring := []string{"n1 sw-b", "n1 sw-c", "n2 sw-c", "n3 sw-d", "n4 sw-d"}
	u.wire(wiring...)
	config := volcanoConfig(fmt.Sprintf("{endpoint: %q}", strings.TrimPrefix(u.URL, "https://")+"/"))
	harness.Must(t, sb.Apply(t.Context(), config+u.secret(firstPassword)+
		discovered("leaf-hn-0", 1, "Node", "n1", "n2")+discovered("leaf-hn-1", 1, "Node", "n3", "n4")+
		discovered("spine-hn", 2, "HyperNode", "leaf-hn-0", "leaf-hn-1")))
	c := cluster{harness.NewStack(t, sb, harness.StackOptions{
		Write: "hypernodes", WatcherRules: watcherRules("secrets", "fabric-login"),
		Env:         slices.Concat(traces.GRPCEnv, []string{"ISOLINE_LOG_LEVEL=debug"}),
		WatcherArgs: []string{"--volcano-configmap", "default/volcano", "--ufm-timeout", "2s"},
	}), t}

	c.step("an empty reply, an error and a stall keep the tree that was taken over, and nothing is written")
	c.Watcher.WaitLog("read the fabric")
	u.wire()
	c.settled("the reply has 0 ports, and none joins a computer to a switch; the last good tree is still in use")
	u.answer(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.Header.Get("Authorization"), http.StatusInternalServerError)
	})
	c.settled("status 500")
	u.answer(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	c.settled("the reply did not finish within 2s")
	c.noWritesSince(time.Time{})

	c.step("the last good tree outlives a restart, and is still enforced")
	c.restart()
	c.settled("the last good tree is still in use")
	c.noWritesSince(time.Time{})
	harness.Must(t, sb.Dynamic.Resource(sandbox.HyperNodes).Delete(t.Context(), "leaf-hn-1", metav1.DeleteOptions{}))
	c.expect("leaf-hn-0 t1 [n1 n2] 2", "leaf-hn-1 t1 [n3 n4] 2", "spine-hn t2 [leaf-hn-0 leaf-hn-1] 2")
	c.places(3, "tier-1")
	c.places(4, "tier-2", "n1", "n2", "n3", "n4")

	c.step("a new password is picked up, and a new group renames no other")
	u.password.Store(new(secondPassword))
	c.settled("status 401")
	u.wire(append(wiring, "N5 sw-a")...)
	c.apply(u.secret(secondPassword))
	grown := []string{"leaf-hn-0 t1 [n1 n2] 2", "leaf-hn-1 t1 [n3 n4] 2", "leaf-hn-2 t1 [n5] 1", "spine-hn t2 [leaf-hn-0 leaf-hn-1 leaf-hn-2] 3"}
	c.expect(grown...)
	c.settled()

	c.step("bad settings are named, and turning the source off keeps its HyperNodes")
	since := time.Now()
	c.apply(volcanoConfig("{}"))
	c.settled("config.endpoint is missing; the last good tree is still in use")
	c.apply(volcanoConfig("[unclosed"))
	c.settled("config.endpoint is missing", "Volcano's ConfigMap: yaml", "yaml")
	c.apply(strings.Replace(config, "enabled: true", "enabled: false", 1))
	c.settled()
	c.expect(grown...)
	c.noWritesSince(since)

	c.step("the login has gone nowhere else")
	harness.Eventually(t, func() error {
		if !strings.Contains(traces.Raw(), "fabric/ufm-fault") {
			return errors.New("no trace of a fault has arrived")
		}
		return nil
	})
	metrics, err := c.Watcher.Get("/metrics")
	harness.Must(t, err)
	database := databaseText(t, c.DatabaseURL)
	if !strings.Contains(database, hex.EncodeToString([]byte("status 401"))) {
		t.Error("the faults are not in what was read from the database")
	}
	for where, text := range map[string]string{
		"logs": c.Watcher.Log() + c.Topology.Log() + c.Writer.Log(), "traces": traces.Raw(), "metrics": metrics, "database": database,
	} {
		for _, password := range []string{firstPassword, secondPassword} {
			for _, secret := range []string{username, password, base64.StdEncoding.EncodeToString([]byte(username + ":" + password))} {
				if strings.Contains(text, secret) || strings.Contains(text, hex.EncodeToString([]byte(secret))) {
					t.Errorf("%s is in the %s", secret, where)
				}
			}
		}
	}
}

// databaseText returns every row of every table, with bytes in hex.
func databaseText(t *testing.T, url string) string {
	conn, err := pgx.Connect(t.Context(), url)
	harness.Must(t, err)
	defer func() { _ = conn.Close(t.Context()) }()
	column := func(query string) []string {
		rows, _ := conn.Query(t.Context(), query) // CollectRows returns the error
		values, err := pgx.CollectRows(rows, pgx.RowTo[string])
		harness.Must(t, err)
		return values
	}
	var all []string
	for _, table := range column(`SELECT relid::regclass::text FROM pg_stat_user_tables`) {
		all = append(all, column(`SELECT t::text FROM `+table+` t`)...)
	}
	return strings.Join(all, "\n")
}
