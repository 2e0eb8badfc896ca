package hypernodes_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

func TestMainJob(t *testing.T) {
	traces := harness.NewTraces(t)
	c := newCluster(t, withCRD, "a b1 r1", "b b1 r1", "c b1 r2", "d b2 r3")
	harness.Must(t, c.CreatePods(t.Context(), sandbox.Pod("train", "a", 6)))
	s := harness.NewStack(t, c.Sandbox, harness.StackOptions{Env: traces.GRPCEnv})

	step(t, "without --write nothing is written, and diff shows what would be", func() {
		shows(t, s, "diff", "create for r1 with a, b", "a writer with --write hypernodes", "create for b2")
		if code := s.Query("diff").ExitCode; code != 1 {
			t.Errorf("diff exited with %d, want 1", code)
		}
		shows(t, s, "tree", "well-known labels", "├─ r1", "10/16", "26/32")
		quiet(t, s, start)
	})

	step(t, "the tree is published", func() {
		s.Writer.Args, s.Writer.Env = append(s.Writer.Args, "--write", "hypernodes"), traces.HTTPEnv
		s.Writer.Restart()
		c.expect("b1 t2 [r1 r2] 2", "b2 t2 [r3] 1", "r1 t1 [a b] 2", "r2 t1 [c] 1", "r3 t1 [d] 1")
		settled(t, s)
		harness.Must(t, s.Query("diff").Err())
	})

	step(t, "a node that moves rack writes only the two racks, in one trace", func() {
		watch := harness.Start(t, harness.Command{Args: []string{"watch", "--server", s.Topology.Address}})
		watch.WaitLog("Watching")
		r1, r2, since := c.name("r1"), c.name("r2"), mark(t, s)
		c.label("b", sandbox.RackLabel, "r2")
		c.expect("b1 t2 [r1 r2] 2", "b2 t2 [r3] 1", "r1 t1 [a] 1", "r2 t1 [b c] 2", "r3 t1 [d] 1")
		expectWrites(t, s, since, "patch hypernodes/"+r1+" 200", "patch hypernodes/"+r1+"/status 200", "patch hypernodes/"+r2+" 200", "patch hypernodes/"+r2+"/status 200")
		if first := s.WritesSince(since)[0]; first.Name != r1 {
			t.Errorf("the node joined its new rack before it left the old one: %s came first", first)
		}
		watch.WaitLog("node/b  labels[" + sandbox.RackLabel + "]: r1 -> r2")
		watch.WaitLog("hypernode/" + r2 + "  write applied: add b")
		watch.Stop()
		harness.Eventually(t, func() error { return oneTrace(traces, "hypernode/"+r1+" remove b", "hypernode/"+r2+" add b") })
	})

	step(t, "a node that joins a rack costs one spec write and one status write", func() {
		r3, since := c.name("r3"), mark(t, s)
		c.add("e b2 r3")
		c.expect("b1 t2 [r1 r2] 2", "b2 t2 [r3] 1", "r1 t1 [a] 1", "r2 t1 [b c] 2", "r3 t1 [d e] 2")
		expectWrites(t, s, since, "patch hypernodes/"+r3+" 200", "patch hypernodes/"+r3+"/status 200")
	})

	step(t, "two nodes that get a new rack while the watch lags make one HyperNode", func() {
		since := mark(t, s)
		s.WatcherAPI.Stall()
		var labelling sync.WaitGroup
		labelling.Go(func() { c.label("d", sandbox.RackLabel, "r4") })
		labelling.Go(func() { c.label("e", sandbox.RackLabel, "r4") })
		labelling.Wait()
		s.WatcherAPI.Restore()
		c.expect("b1 t2 [r1 r2] 2", "b2 t2 [r4] 1", "r1 t1 [a] 1", "r2 t1 [b c] 2", "r4 t1 [d e] 2")
		settled(t, s)
		if creates := slices.DeleteFunc(writes(s, since), func(w string) bool { return !strings.HasPrefix(w, "create") }); len(creates) != 1 {
			t.Errorf("got the creates %v, want one", creates)
		}
	})

	step(t, "drift is repaired under the same name, and foreign fields survive", func() {
		r1, r2 := c.name("r1"), c.name("r2")
		objects := c.Dynamic.Resource(sandbox.HyperNodes)
		harness.Must(t, objects.Delete(t.Context(), r1, metav1.DeleteOptions{}))
		_, err := objects.Patch(t.Context(), r2, types.MergePatchType,
			[]byte(`{"metadata":{"labels":{"team":"x"},"annotations":{"note":"y"}},"spec":{"members":[{"type":"Node","selector":{"regexMatch":{"pattern":"."}}}]}}`), metav1.PatchOptions{})
		harness.Must(t, err)
		c.expect("b1 t2 [r1 r2] 2", "b2 t2 [r4] 1", "r1 t1 [a] 1", "r2 t1 [b c] 2", "r4 t1 [d e] 2")
		edited, err := objects.Get(t.Context(), r2, metav1.GetOptions{})
		harness.Must(t, err)
		if c.name("r1") != r1 || edited.GetLabels()["team"] != "x" || edited.GetAnnotations()["note"] != "y" {
			t.Errorf("got %s for %s, and %v", c.name("r1"), r1, edited)
		}
	})

	step(t, "a write whose version is old, though its fact is not, goes through", func() {
		r4, since := c.name("r4"), mark(t, s)
		_, err := c.Dynamic.Resource(sandbox.HyperNodes).Patch(t.Context(), r4, types.MergePatchType, []byte(`{"metadata":{"annotations":{"note":"z"}}}`), metav1.PatchOptions{})
		harness.Must(t, err)
		c.remove("e")
		c.expect("b1 t2 [r1 r2] 2", "b2 t2 [r4] 1", "r1 t1 [a] 1", "r2 t1 [b c] 2", "r4 t1 [d] 1")
		expectWrites(t, s, since, "patch hypernodes/"+r4+" 409", "patch hypernodes/"+r4+" 200", "patch hypernodes/"+r4+"/status 200")
	})

	step(t, "heartbeats and restarts write nothing", func() {
		since := mark(t, s)
		db, err := pgx.Connect(t.Context(), s.DatabaseURL)
		harness.Must(t, err)
		defer db.Close(t.Context())
		rows := func() []string {
			r, _ := db.Query(t.Context(), `SELECT concat_ws(' ', name, labels ->> $1, revision) FROM nodes UNION ALL SELECT concat_ws(' ', name, node, revision) FROM pods ORDER BY 1`, sandbox.RackLabel)
			lines, err := pgx.CollectRows(r, pgx.RowTo[string])
			harness.Must(t, err)
			return lines
		}
		before := rows()
		if len(before) != 5 || !strings.HasPrefix(before[1], "b r2 ") || !strings.HasPrefix(before[4], "train a ") {
			t.Errorf("plain SQL gives %q", before)
		}

		dropped := func() (float64, error) {
			return s.Watcher.Metrics().Sum("isoline_watcher_events_total", "kind=node", "fate=unchanged"), nil
		}
		base, _ := dropped()
		for i := range 3 {
			patch := fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":"2030-01-01T00:00:0%dZ"}]}}`, i)
			_, err := c.Client.CoreV1().Nodes().PatchStatus(t.Context(), "a", []byte(patch))
			harness.Must(t, err)
		}
		harness.EventuallyEqual(t, base+3, dropped)

		for _, p := range []*harness.Process{s.Watcher, s.Writer, s.Topology} {
			p.Restart()
			s.WaitReady()
			settled(t, s)
		}
		quiet(t, s, since)
		if diff := cmp.Diff(before, rows()); diff != "" {
			t.Errorf("stored facts were written again: %s", diff)
		}
		if lists := s.Watcher.Metrics().Sum("isoline_watcher_snapshots_total", "kind=node"); lists != 1 {
			t.Errorf("the watcher listed nodes %v times; it should have resumed when the service came back", lists)
		}
	})

	step(t, "a paused cluster is queried and not written", func() {
		harness.Must(t, s.Query("cluster", "pause", s.Cluster).Err())
		since := time.Now()
		harness.Must(t, c.SetCondition(t.Context(), "c", "Ready", corev1.ConditionFalse))
		c.remove("b")
		shows(t, s, "diff", "remove b", "isoline cluster resume")
		shows(t, s, "nodes --domain r2", "NotReady", "b1/r2", "1 node")
		quiet(t, s, since)
		harness.Must(t, s.Query("cluster", "resume", s.Cluster).Err())
		c.expect("b1 t2 [r1 r2] 2", "b2 t2 [r4] 1", "r1 t1 [a] 1", "r2 t1 [c] 1", "r4 t1 [d] 1")
	})
}

// step runs one part of a story. Unlike subtests, steps cannot be run apart, and a fatal error ends them all.
func step(t *testing.T, name string, run func()) {
	t.Helper()
	t.Log(name)
	run()
}

// oneTrace looks for an unbroken trace that runs from the watcher through Postgres to the given writes.
func oneTrace(traces *harness.Traces, wantWrites ...string) error {
	err := errors.New("no trace holds the first write")
	for _, spans := range traces.ByTrace() {
		var found []string
		ids := map[string]bool{"": true}
		for _, span := range spans {
			ids[span.SpanID] = true
			found = append(found, span.Service+" "+span.Name)
			if strings.Contains(span.Scope, "otelpgx") {
				found = append(found, "postgres")
			}
			if span.Name == "write" {
				found = append(found, span.Attributes["isoline.target"]+" "+span.Attributes["isoline.summary"])
			}
		}
		if !slices.Contains(found, wantWrites[0]) {
			continue
		}
		want := append([]string{"isoline-watcher watch", "isoline-topology ingest", "isoline-topology commit", "postgres", "isoline-topology derive", "isoline-writer write"}, wantWrites...)
		missing := slices.DeleteFunc(want, func(w string) bool { return slices.Contains(found, w) })
		orphan := slices.IndexFunc(spans, func(s harness.Span) bool { return !ids[s.ParentID] })
		if len(missing) == 0 && orphan < 0 {
			return nil
		}
		err = fmt.Errorf("the trace lacks %q, or a parent (span %d), among %q", missing, orphan, found)
	}
	return err
}
