package fleet

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/test/fleettest"
)

const (
	backlogSize = 1000
	// Every field is spelled out, as Karmada's webhook would leave it.
	backlogPlacement = "replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Weighted, weightPreference: {dynamicWeight: AvailableReplicas}}"
)

// BenchmarkBindings compares scheduling a backlog with sending its spec and status
// patches from a bare client. Each is timed until a watch has seen every binding scheduled.
func BenchmarkBindings(b *testing.B) {
	h := newHub(b)
	h.apply(b, fleettest.Cluster{Name: "east", GPUs: 1e6}.YAML(), fleettest.Cluster{Name: "west", GPUs: 1e6}.YAML())

	var bare time.Duration
	side := func(name string, prepare, schedule func(*testing.B)) {
		harness.Once(b, fmt.Sprintf("bindings=%d/%s", backlogSize, name), func(b *testing.B) {
			harness.Must(b, h.Query("cluster", "pause", "karmada").Err())
			h.Watcher.Stop()
			h.fillBacklog(b)
			prepare(b)
			took := h.timeBacklog(b, schedule)
			if name == "bare" {
				bare = took
			} else if bare > 0 {
				b.ReportMetric(took.Seconds()/bare.Seconds(), "x-bare")
			}
			b.ReportMetric(took.Seconds(), "s")
		})
	}
	side("bare", func(*testing.B) {}, func(b *testing.B) {
		eachBinding(b, func(name string) error { return h.bareWrites(b, name) })
	})
	side("isoline", func(*testing.B) {
		h.Watcher.Restart()
		h.WaitReady()
	}, func(b *testing.B) { harness.Must(b, h.Query("cluster", "resume", "karmada").Err()) })
	if command := os.Getenv("PEER_BINDINGS"); command != "" {
		side("peer", func(*testing.B) {}, func(b *testing.B) { harness.StartPeer(b, h.Sandbox, command) })
	}
}

func eachBinding(b *testing.B, do func(name string) error) {
	b.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for i := range backlogSize {
		group.Go(func() error { return do(fmt.Sprint("web-", i)) })
	}
	harness.Must(b, group.Wait())
}

func (h hub) fillBacklog(b *testing.B) {
	b.Helper()
	harness.Must(b, h.bindings.DeleteCollection(b.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	eachBinding(b, func(name string) error {
		return h.Sandbox.Apply(b.Context(), fleettest.Binding{Name: name, Replicas: 2, Placement: backlogPlacement}.YAML())
	})
}

func (h hub) timeBacklog(b *testing.B, schedule func(*testing.B)) time.Duration {
	b.Helper()
	list, err := h.bindings.List(b.Context(), metav1.ListOptions{Limit: 1})
	harness.Must(b, err)
	watch, err := h.bindings.Watch(b.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion(), TimeoutSeconds: new(int64(300))})
	harness.Must(b, err)
	defer watch.Stop()
	scheduled := make(chan int, 1)
	go func() {
		done := map[string]bool{}
		for event := range watch.ResultChan() {
			if object, ok := event.Object.(*unstructured.Unstructured); ok {
				if got, err := decode(object); err == nil && got.String() == "Success east:1 west:1" {
					done[got.Name] = true
				}
			}
			if len(done) == backlogSize {
				break
			}
		}
		scheduled <- len(done)
	}()

	used, start := harness.MeterCPU(b), time.Now()
	schedule(b)
	if n := <-scheduled; n != backlogSize {
		b.Fatalf("%d of %d bindings were scheduled", n, backlogSize)
	}
	took := time.Since(start)
	used().Report(b)
	return took
}

func (h hub) bareWrites(b *testing.B, name string) error {
	_, err := h.bindings.Patch(b.Context(), name, types.MergePatchType, []byte(`{
		"metadata": {"annotations": {"policy.karmada.io/applied-placement": "{}"}},
		"spec": {"clusters": [{"name": "east", "replicas": 1}, {"name": "west", "replicas": 1}]}}`), metav1.PatchOptions{})
	if err != nil {
		return err
	}
	_, err = h.bindings.Patch(b.Context(), name, types.MergePatchType, []byte(`{"status": {
		"schedulerObservedGeneration": 2, "lastScheduledTime": "2020-01-01T00:00:00Z", "conditions": [
		{"type": "Scheduled", "status": "True", "reason": "Success", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}`),
		metav1.PatchOptions{}, "status")
	return err
}
