// Package faults breaks each part of Isoline in turn, on real processes and while the
// cluster keeps changing, and checks after each fault that the cluster came to no harm.
package faults

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
)

func TestMain(m *testing.M) { harness.Main(m) }

const clusterName = "test"

// settings turn the brake off, so that it hides no wrong deletion, and keep allotments for
// longer than any binding lives, since the bindings' pods never appear.
var settings = []string{"--brake-percent", "100", "--karmada-allotment-timeout", "24h"}

// rig is a cluster under churn, and two of each of Isoline's processes, with a proxy in every connection.
type rig struct {
	t        testing.TB
	sandbox  *sandbox.Sandbox
	postgres *pgtest.Server
	replicas []*replica
	watchers *agents
	writers  *agents
	churn    *churn
	// outage says how long to keep up a fault that nothing can get around.
	outage func() time.Duration

	// audited is the revision of etcd up to which the history has been checked.
	audited int64
	seen    tally
}

type replica struct {
	*harness.Process
	database *sandbox.Proxy
	client   pb.TopologyServiceClient
}

// agents are the two processes of one role.
type agents struct {
	processes []*harness.Process
	api       *sandbox.Proxy
	// service has a proxy for each replica.
	service []*sandbox.Proxy
}

func newRig(t testing.TB, random *rand.Rand) *rig {
	r := &rig{
		t: t, postgres: pgtest.NewServer(t), seen: tally{},
		sandbox: harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes", "podgroups", "nodereadinessrules", "clusters", "resourcebindings"}}),
		outage:  func() time.Duration { return store.LeaseTerm + time.Second },
	}
	furnish(t, r.sandbox)
	r.audited = r.sandbox.Revision()

	for range 2 {
		database, err := url.Parse(r.postgres.URL())
		harness.Must(t, err)
		proxy := harness.NewProxy(t, database.Host)
		database.Host = proxy.Address()
		// A frozen replica falls off the end of so short a log.
		p := harness.Start(t, harness.Command{Args: []string{"topology", "--database-url", database.String(), "--retention", "5s", "--pprof"}})
		conn, err := rpc.Transport{}.Dial(p.Address)
		harness.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		r.replicas = append(r.replicas, &replica{p, proxy, pb.NewTopologyServiceClient(conn)})
	}
	// The roles start on different replicas, so that intents rest on facts that came through the log.
	r.watchers = r.startAgents("watcher", harness.WatcherUser, sandbox.Read, 0, settings...)
	r.writers = r.startAgents("writer", harness.WriterUser, sandbox.ReadWrite, 1, "--write", "all")
	r.churn = &churn{Sandbox: r.sandbox, random: random}
	t.Cleanup(r.churn.stop)
	r.check()
	return r
}

func (r *rig) startAgents(role, user string, verbs []string, first int, args ...string) *agents {
	_, err := r.sandbox.Grant(r.t.Context(), user, sandbox.Rule(verbs, "*"))
	harness.Must(r.t, err)
	a := &agents{api: harness.NewProxy(r.t, r.sandbox.Address())}
	credentials, err := r.sandbox.Via(a.api, user)
	harness.Must(r.t, err)
	for _, replica := range r.replicas {
		replica.WaitReady()
		a.service = append(a.service, harness.NewProxy(r.t, replica.Address))
	}
	servers := a.service[first].Address() + "," + a.service[1-first].Address()
	for range 2 {
		a.processes = append(a.processes, harness.Start(r.t, harness.Command{
			Args: append([]string{role, "--server", servers, "--cluster", clusterName, "--kubeconfig", credentials.Kubeconfig, "--pprof"}, args...),
		}))
	}
	return a
}

func (r *rig) processes() []*harness.Process {
	return slices.Concat([]*harness.Process{r.replicas[0].Process, r.replicas[1].Process}, r.watchers.processes, r.writers.processes)
}

// active returns the agent that holds its role's lease, and the replica that serves it.
func (r *rig) active(a *agents) (holder *harness.Process, serving *replica) {
	harness.Eventually(r.t, func() error {
		for _, p := range a.processes {
			log := p.Log()
			opened := strings.LastIndex(log, "session opened")
			if opened < 0 || strings.Contains(log[opened:], "standing by") || strings.Contains(log[opened:], "no session") {
				continue
			}
			line, _, _ := strings.Cut(log[opened:], "\n")
			for i, proxy := range a.service {
				if slices.Contains(strings.Fields(line), "server="+proxy.Address()) {
					holder, serving = p, r.replicas[i]
					return nil
				}
			}
		}
		return fmt.Errorf("neither %s nor %s has a session", a.processes[0], a.processes[1])
	})
	return holder, serving
}

// probe waits for one change to go all the way from the watcher to the writer.
func (r *rig) probe() {
	r.t.Helper()
	was, err := r.probeTainted()
	harness.Must(r.t, err)
	health := corev1.ConditionFalse
	if was {
		health = corev1.ConditionTrue
	}
	harness.Must(r.t, r.sandbox.SetCondition(r.t.Context(), probeNode, healthCondition, health))
	harness.EventuallyEqual(r.t, !was, r.probeTainted)
}

func (r *rig) probeTainted() (bool, error) {
	node, err := r.sandbox.Client.CoreV1().Nodes().Get(r.t.Context(), probeNode, metav1.GetOptions{})
	return err == nil && len(node.Spec.Taints) > 0, err
}

// suffer brings a fault on under churn, and makes every check after it.
func (r *rig) suffer(f fault) {
	r.t.Helper()
	started := time.Now()
	defer func() { r.t.Logf("%s: %s", f.name, time.Since(started).Round(100*time.Millisecond)) }()
	r.churn.start()
	r.churn.await(10)
	f.cause(r)
	r.churn.await(10)
	r.churn.stop()
	r.check()
}
