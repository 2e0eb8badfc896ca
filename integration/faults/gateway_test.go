package faults

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	corev1 "k8s.io/api/core/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// gated is a rig whose agents reach the API server through HTTP proxies.
type gated struct {
	*rig
	reads, writes *sandbox.Gateway
}

func newGateway(t testing.TB, sb *sandbox.Sandbox, user string) *sandbox.Gateway {
	g, err := sb.NewGateway(user)
	harness.Must(t, err)
	t.Cleanup(g.Close)
	return g
}

func (r *rig) reroute(a *agents, user string, args ...string) *sandbox.Gateway {
	g := newGateway(r.t, r.sandbox, user)
	for _, p := range a.processes {
		p.Stop()
	}
	for _, p := range a.processes {
		p.Args = slices.Concat(p.Args, args, []string{"--kubeconfig", g.Kubeconfig})
		p.Restart()
	}
	return g
}

func TestAMisbehavingAPIServerDoesNoHarm(t *testing.T) {
	t.Parallel()
	r := newRig(t, rand.New(rand.NewPCG(max(*seed, 1), 404)))
	// Lists run beside the watches all the while, so every check covers them too.
	g := gated{r, r.reroute(r.watchers, harness.WatcherUser, "--relist-interval", "3s"), r.reroute(r.writers, harness.WriterUser)}
	r.check()

	r.suffer(fault{name: "list beside the watches", cause: func(*rig) { g.relist() }})
	r.suffer(fault{name: "refuse the watcher's requests", cause: func(*rig) {
		for _, code := range []int{http.StatusNotFound, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable} {
			g.refuseReads(code)
		}
	}})
	r.suffer(fault{name: "refuse the writer's requests", cause: func(*rig) {
		for _, code := range []int{http.StatusNotFound, http.StatusInternalServerError, http.StatusServiceUnavailable} {
			g.refuseWrites(code)
		}
		g.throttleWrites()
	}})
	r.suffer(fault{name: "hide the custom kinds, from discovery too", cause: func(*rig) { g.hideCustomKinds() }})
	r.suffer(fault{name: "serve the rules at no version, then at a later one", cause: func(*rig) { g.moveRules() }})
	r.checkExercised()
}

// untilStatus waits until a replica's status passes a check.
func (r *rig) untilStatus(check func(*pb.ClusterStatus) bool) {
	r.t.Helper()
	harness.Eventually(r.t, func() error {
		reply, err := r.replicas[0].client.GetStatus(r.t.Context(), &pb.GetStatusRequest{Cluster: clusterName})
		if err == nil && !check(reply.Clusters[0]) {
			return fmt.Errorf("the status is %s", prototext.Format(reply))
		}
		return err
	})
}

func fresh(s *pb.ClusterStatus) bool { return !s.Basis.Stale }

func notServed(kinds int) func(*pb.ClusterStatus) bool {
	return func(s *pb.ClusterStatus) bool {
		return len(slices.DeleteFunc(s.Problems, func(p *pb.Problem) bool { return p.Reason != "KindNotServed" })) == kinds
	}
}

// startsList reports whether a request is for the first page of a list that no watch runs beside.
func startsList(e sandbox.Exchange) bool {
	q := e.URL.Query()
	return q.Has("limit") && q.Get("limit") != "1" && !q.Has("continue") && !q.Has("resourceVersion")
}

func (g gated) relist() {
	watcher := g.holder(g.watchers)
	lists := func() float64 { return watcher.Metrics().Sum("isoline_watcher_snapshots_total", "kind=pod") }
	marked := func() []int64 {
		return query[int64](g.rig, `SELECT max(revision) FROM facts WHERE kind = 'freshness'`)
	}
	listed, before := lists(), marked()
	harness.EventuallyEqual(g.t, true, func() (bool, error) { return lists() >= listed+2, nil })
	g.probe()
	if after := marked(); !slices.Equal(before, after) {
		g.t.Errorf("a kind's freshness changed at revision %v", after)
	}
}

func (g gated) refuseReads(code int) {
	paths := []string{"/pods", "/nodes", "/replicasets", "/nodereadinessrules", "/hypernodes", "/podgroups", "/clusters", "/resourcebindings"}
	start := len(g.reads.Exchanges())
	g.reads.Refuse(func(r *http.Request) int {
		if slices.ContainsFunc(paths, func(p string) bool { return strings.HasSuffix(r.URL.Path, p) }) {
			return code
		}
		return 0
	})
	g.reads.EndWatches()
	g.untilStatus(func(s *pb.ClusterStatus) bool {
		failing := slices.DeleteFunc(s.Kinds, func(k *pb.KindStatus) bool { return k.Error == "" })
		return s.Basis.Stale && len(failing) == len(paths)
	})
	g.churn.await(5)
	g.reads.Refuse(nil)
	g.untilStatus(fresh)
	for _, e := range g.reads.Exchanges()[start:] {
		if startsList(e) {
			g.t.Errorf("after %d, the watcher listed again: %s", code, e.URL)
		}
	}
}

// refuseProbe answers the writer's requests for the probe node with a code, and calls for a
// write to it. The function that it returns ends that, and waits for the write.
func (g gated) refuseProbe(code int) (end func()) {
	heal := func() {
		harness.Must(g.t, g.sandbox.SetCondition(g.t.Context(), probeNode, healthCondition, corev1.ConditionTrue))
		harness.EventuallyEqual(g.t, false, g.probeTainted)
	}
	heal()
	g.writes.Refuse(func(r *http.Request) int {
		if strings.HasSuffix(r.URL.Path, "/nodes/"+probeNode) {
			return code
		}
		return 0
	})
	harness.Must(g.t, g.sandbox.SetCondition(g.t.Context(), probeNode, healthCondition, corev1.ConditionFalse))
	return func() {
		g.writes.Refuse(nil)
		harness.EventuallyEqual(g.t, true, g.probeTainted)
	}
}

func (g gated) refuseWrites(code int) {
	defer g.refuseProbe(code)()
	g.untilStatus(func(s *pb.ClusterStatus) bool {
		return slices.ContainsFunc(s.FailingWrites, func(w *pb.FailingWrite) bool { return w.Failure.Target.Name == probeNode })
	})
}

func (g gated) throttleWrites() {
	defer g.refuseProbe(http.StatusTooManyRequests)()
	var throttled []sandbox.Exchange
	harness.EventuallyEqual(g.t, true, func() (bool, error) {
		throttled = slices.DeleteFunc(g.writes.Exchanges(), func(e sandbox.Exchange) bool { return e.Refusal != http.StatusTooManyRequests })
		return len(throttled) >= 3, nil
	})
	checkRetryAfter(g.t, throttled)
}

// checkRetryAfter takes requests that followed one another.
func checkRetryAfter(t testing.TB, exchanges []sandbox.Exchange) {
	for i, next := range exchanges[1:] {
		if e := exchanges[i]; e.Refusal == http.StatusTooManyRequests && next.Time.Sub(e.Time) < sandbox.GatewayRetryAfter {
			t.Errorf("%s %s came %s after a 429", next.Method, next.URL, next.Time.Sub(e.Time))
		}
	}
}

func (g gated) hideCustomKinds() {
	g.reads.Refuse(func(r *http.Request) int {
		if r.URL.Path == "/apis" || strings.Contains(r.URL.Path, ".volcano.sh") || strings.Contains(r.URL.Path, ".karmada.io") || strings.Contains(r.URL.Path, ".x-k8s.io") {
			return http.StatusNotFound
		}
		return 0
	})
	g.reads.EndWatches()
	g.untilStatus(func(s *pb.ClusterStatus) bool {
		// The churn may have left no PodGroup or binding. The other three kinds always have objects.
		absent := slices.DeleteFunc(s.Kinds, func(k *pb.KindStatus) bool {
			return k.State != pb.FreshnessState_FRESHNESS_STATE_ABSENT || k.Objects == 0
		})
		return len(absent) >= 3 && notServed(len(absent))(s)
	})
	g.churn.await(20)
	g.reads.Refuse(nil)
}

func (g gated) moveRules() {
	serve := func(versions ...string) {
		harness.Must(g.t, g.sandbox.ServeVersions(g.t.Context(), "nodereadinessrules", versions...))
	}
	serve()
	g.untilStatus(notServed(1))
	g.churn.await(20)
	serve("v1beta1")
	g.untilStatus(notServed(0))
	g.probe()
	harness.EventuallyEqual(g.t, true, func() (bool, error) {
		return slices.ContainsFunc(g.writes.Exchanges(), func(e sandbox.Exchange) bool {
			return e.Method == http.MethodPatch && strings.Contains(e.URL.Path, "/v1beta1/nodereadinessrules/")
		}), nil
	})
}
