package fleet

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/fleettest"
)

// BenchmarkBindings compares scheduling a backlog with sending its spec and status
// patches from a bare client. Each is timed until a watch has seen every binding scheduled.
func BenchmarkBindings(b *testing.B) {
	const count, parallel = 1000, 16
	b.Run(fmt.Sprint("bindings=", count), func(b *testing.B) {
		h := newHub(b)
		h.apply(b, fleettest.Cluster{Name: "east", GPUs: 1e6}.YAML(), fleettest.Cluster{Name: "west", GPUs: 1e6}.YAML())
		each := func(do func(name string) error) {
			var group errgroup.Group
			group.SetLimit(parallel)
			for i := range count {
				group.Go(func() error { return do(fmt.Sprint("web-", i)) })
			}
			harness.Must(b, group.Wait())
		}
		// backlog creates the bindings, and times schedule.
		backlog := func(side string, prepare, schedule func()) time.Duration {
			harness.Must(b, h.bindings.DeleteCollection(b.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
			each(func(name string) error {
				return h.Sandbox.Apply(b.Context(), fleettest.Binding{Name: name, Replicas: 2, Placement: fleettest.Dynamic}.YAML())
			})
			prepare()
			list, err := h.bindings.List(b.Context(), metav1.ListOptions{Limit: 1})
			harness.Must(b, err)
			watch, err := h.bindings.Watch(b.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion(), TimeoutSeconds: new(int64(120))})
			harness.Must(b, err)
			defer watch.Stop()
			scheduled := make(chan int)
			go func() {
				done := map[string]bool{}
				for event := range watch.ResultChan() {
					if object, ok := event.Object.(*unstructured.Unstructured); ok {
						if got, err := decode(object); err == nil && got.String() == "Success east:1 west:1" {
							done[got.Name] = true
						}
					}
					if len(done) == count {
						break
					}
				}
				scheduled <- len(done)
			}()
			used := harness.MeterCPU(b)
			defer func() { used().Report(b, side) }()
			start := time.Now()
			schedule()
			if n := <-scheduled; n != count {
				b.Fatalf("%d of %d bindings were scheduled", n, count)
			}
			return time.Since(start)
		}
		bareWrites := func(name string) error {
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

		var bare, isoline time.Duration
		for b.Loop() {
			harness.Must(b, h.Query("cluster", "pause", "karmada").Err())
			h.Watcher.Stop()
			bare += backlog("bare-", func() {}, func() { each(bareWrites) })
			isoline += backlog("", func() {
				h.Watcher.Restart()
				h.WaitReady()
			}, func() { harness.Must(b, h.Query("cluster", "resume", "karmada").Err()) })
		}
		b.ReportMetric(isoline.Seconds()/float64(b.N), "s/backlog")
		b.ReportMetric(isoline.Seconds()/bare.Seconds(), "x-bare")
	})
}
