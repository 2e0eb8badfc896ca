package hypernodes_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

func TestANodeDeletedInAGapLeavesItsHyperNode(t *testing.T) {
	c := newCluster(t, withCRD, "a b1 r1", "b b1 r1", "c b1 r1", "d b1 r1", "e b1 r1")
	s := harness.NewStack(t, c.Sandbox, harness.StackOptions{Write: "hypernodes"})
	c.expect("b1 t2 [r1] 1", "r1 t1 [a b c d e] 5")
	name := c.name("r1")

	step(t, "while the watch is broken and its history is gone", func() {
		s.WatcherAPI.Cut()
		shows(t, s, "status", "STALE", "retrying")
		c.remove("e")
		harness.Must(t, c.Compact(t.Context()))
		s.WatcherAPI.Restore()
		c.expect("b1 t2 [r1] 1", "r1 t1 [a b c d] 4")
	})

	step(t, "while the watcher is dead", func() {
		s.Watcher.Kill()
		shows(t, s, "tree", "STALE: no watcher is connected")
		c.remove("d")
		s.Watcher.Restart()
		c.expect("b1 t2 [r1] 1", "r1 t1 [a b c] 3")
	})

	step(t, "while the service is dead", func() {
		s.Topology.Kill()
		c.remove("c")
		s.Topology.Restart()
		c.expect("b1 t2 [r1] 1", "r1 t1 [a b] 2")
	})

	proxy := newWatchEnder(t, c)
	step(t, "while a watch that ended cleanly is refused with 410", func() {
		s.Watcher.Args = append(s.Watcher.Args, "--kubeconfig", proxy.kubeconfig)
		s.Watcher.Restart()
		s.Watcher.WaitReady()
		proxy.interrupt(func() {
			c.remove("b")
			harness.Must(t, c.Compact(t.Context()))
		})
		c.expect("b1 t2 [r1] 1", "r1 t1 [a] 1")
		s.Watcher.WaitLog("too old resource version")
	})

	step(t, "while a proxy closes each watch at once, though lists work", func() {
		proxy.interrupt(func() { proxy.closeAtOnce = true })
		shows(t, s, "tree", "STALE", "closed at once")
		c.add("f b1 r1")
		c.remove("a")
		proxy.interrupt(func() { proxy.closeAtOnce = false })
		c.expect("b1 t2 [r1] 1", "r1 t1 [f] 1")
	})

	if got := c.name("r1"); got != name {
		t.Errorf("the rack was renamed from %s to %s", name, got)
	}
}

func TestPartialKnowledgeDeletesNothing(t *testing.T) {
	c := newCluster(t, nil, "a b1 r1", "b b1 r2")
	s := harness.NewStack(t, c.Sandbox, harness.StackOptions{Write: "hypernodes"})
	whole := []string{"b1 t2 [r1 r2] 2", "r1 t1 [a] 1", "r2 t1 [b] 1"}

	step(t, "a CRD that is installed later is picked up, and may go and come again", func() {
		shows(t, s, "diff", "the hypernode CRD to be installed")
		quiet(t, s, start)
		harness.Must(t, c.InstallCRDs(t.Context(), "hypernodes"))
		c.expect(whole...)
		harness.Must(t, c.RemoveCRDs(t.Context(), "hypernodes"))
		shows(t, s, "diff", "the hypernode CRD to be installed")
		harness.Must(t, c.InstallCRDs(t.Context(), "hypernodes"))
		c.expect(whole...)
	})

	step(t, "a forbidden kind is not an empty one", func() {
		since := mark(t, s)
		_, err := c.Grant(t.Context(), harness.WatcherUser, sandbox.Rule(sandbox.Read, "namespaces", "hypernodes", "configmaps"))
		harness.Must(t, err)
		s.Watcher.Restart()
		shows(t, s, "tree", "STALE: the watch on node is failing", "forbidden", "r1", "r2")
		harness.Must(t, c.Dynamic.Resource(sandbox.HyperNodes).Delete(t.Context(), c.name("r2"), metav1.DeleteOptions{}))
		shows(t, s, "diff", "create for r2", "fresh facts")
		quiet(t, s, since)
		_, err = c.Grant(t.Context(), harness.WatcherUser, sandbox.Rule(sandbox.Read, "*"))
		harness.Must(t, err)
		c.expect(whole...)
	})

	step(t, "another cluster behind the name is refused until the name is forgotten", func() {
		since, other := mark(t, s), newCluster(t, withCRD, "z b9 r9")
		s.Watcher.Stop()
		for _, role := range []string{"watcher", "writer"} {
			impostor := harness.Start(t, harness.Command{Args: []string{role, "--server", s.Topology.Address, "--cluster", s.Cluster, "--kubeconfig", other.Kubeconfig}})
			if code := impostor.Wait(); code != 2 || !strings.Contains(impostor.Log(), "isoline cluster forget "+s.Cluster) {
				t.Errorf("the %s exited with %d:\n%s", role, code, impostor.Log())
			}
		}
		shows(t, s, "nodes", "b1/r1", "b1/r2", "2 nodes")
		quiet(t, s, since)

		if refused := s.Query("cluster", "forget", s.Cluster); refused.ExitCode != 2 || !strings.Contains(refused.Stderr, "stop its writer") {
			t.Errorf("forgetting a cluster in use gave %+v", refused)
		}
		s.Writer.Stop()
		harness.Must(t, s.Query("cluster", "forget", s.Cluster).Err())
		s.Watcher.Args = append(s.Watcher.Args, "--kubeconfig", other.Kubeconfig)
		s.Watcher.Restart()
		shows(t, s, "nodes", "b9/r9", "1 node")
		c.expect(whole...)
	})
}

func TestRefusedWritesAreRetriedAndTheBrakeHolds(t *testing.T) {
	c := newCluster(t, withCRD)
	var racks, all []string
	for i := range 30 {
		c.add(fmt.Sprintf("n%02d b1 r%02d", i, i))
		racks, all = append(racks, fmt.Sprintf("r%02d", i)), append(all, fmt.Sprintf("r%02d t1 [n%02d] 1", i, i))
	}
	// With nothing behind the webhook, the API server answers creates with 500.
	c.apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: down}
webhooks:
- name: down.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {url: "https://` + deadAddress(t, c) + `"}
  rules: [{apiGroups: [topology.volcano.sh], apiVersions: ["*"], resources: [hypernodes], operations: [CREATE]}]`)
	harness.Eventually(t, func() error {
		probe := &unstructured.Unstructured{}
		harness.Must(t, yaml.Unmarshal([]byte(discovered("probe", 1, "key", "value", "Node", "a")), probe))
		_, err := c.Dynamic.Resource(sandbox.HyperNodes).Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if !apierrors.IsInternalError(err) {
			return errors.Join(errors.New("the webhook is not in force"), err)
		}
		return nil
	})
	s := harness.NewStack(t, c.Sandbox, harness.StackOptions{Write: "hypernodes"})

	step(t, "the tree appears unprompted once creates work", func() {
		shows(t, s, "status", "FAILING WRITE", "create for r00", "failed calling webhook")
		if !slices.ContainsFunc(s.Writes(), func(r sandbox.Request) bool { return r.Code == 500 }) {
			t.Errorf("no write got a 500: %v", s.Writes())
		}
		harness.Must(t, c.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Delete(t.Context(), "down", metav1.DeleteOptions{}))
		c.expect(append(all, fmt.Sprintf("b1 t2 %v 30", racks))...)
		shows(t, s, "status", "No problems.")
	})

	step(t, "labels stripped node by node engage the brake, also across a restart", func() {
		for i := range 25 {
			c.label(fmt.Sprintf("n%02d", i), sandbox.RackLabel, "")
		}
		shows(t, s, "status", "BrakeEngaged", "25 of 31 objects")
		s.Topology.Restart()
		s.WaitReady()
		shows(t, s, "diff", "isoline cluster approve")
		left, err := c.hyperNodes()
		if harness.Must(t, err); len(left) < 31-20 {
			t.Errorf("%d HyperNodes are left; at most 20 may go unapproved", len(left))
		}
		// It is refused until the watcher has found the restarted service.
		harness.Eventually(t, func() error { return s.Query("cluster", "approve", s.Cluster).Err() })
		c.expect(append(all[25:], fmt.Sprintf("b1 t2 %v 5", racks[25:]))...)
	})
}
