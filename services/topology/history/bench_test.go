package history_test

import (
	"fmt"
	"testing"

	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/history"
	"github.com/isoline-project/isoline/services/topology/past"
	"github.com/isoline-project/isoline/services/topology/store"
)

// BenchmarkThePast asks about a log in which each of 5,000 nodes has had 4 versions,
// with a pod on it, and the database has no statistics yet.
func BenchmarkThePast(b *testing.B) {
	const nodes, versions, batch = 5000, 4, 100
	f := open(b)
	for version := range versions {
		for first := 0; first < nodes; first += batch {
			var facts []*pb.Fact
			for i := first; i < first+batch; i++ {
				n := node(fmt.Sprint("n", i), fmt.Sprint("r", i/20))
				n.Labels["version"] = fmt.Sprint(version)
				facts = append(facts, n, pod(fmt.Sprint("p", i), fmt.Sprint("g", i/250), n.Key.Name))
			}
			f.put(facts...)
		}
	}

	for name, subject := range map[string]resolver{
		"node": object(node("n7", "").Key), "domain/nodes=20": f.domain("r7"),
		"gang/pods=250": func(log *store.Log) (*history.Subject, error) { return history.Gang(b.Context(), log, "ml/g7") },
	} {
		b.Run("history/nodes=5000/"+name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if page, _, err := f.page(subject, history.Query{Size: 50}); err != nil || len(page.Entries) < versions {
					b.Fatalf("%d entries, %v", len(page.Entries), err)
				}
			}
		})
	}
	for _, revision := range []uint64{60, 190} {
		b.Run(fmt.Sprintf("state/nodes=5000/pods=5000/revision=%d", revision), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				for v, err := range past.New(f.store, 1, telemetry.Discard()).At(b.Context(), []string{"c"}, f.times[revision].AsTime()) {
					if err != nil || v.Count(pb.Kind_KIND_NODE) != nodes {
						b.Fatal("not all nodes were rebuilt: ", err)
					}
				}
			}
		})
	}
}
