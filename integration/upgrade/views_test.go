package upgrade

import (
	"testing"

	"go.opentelemetry.io/otel/trace/noop"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
)

func TestTheReleasedDatabaseKeepsItsViewsAndGainsThoseOfDevices(t *testing.T) {
	url, released := restore(t), []string{"nodes", "pods", "volumes", "change_log", "write_log"}
	for _, view := range released {
		pgtest.Execute(t, url, "CREATE TABLE old_"+view+" AS SELECT * FROM "+view)
	}
	db, err := store.Open(t.Context(), url, noop.NewTracerProvider())
	harness.Must(t, err)
	defer db.Close()
	harness.Must(t, db.Migrate(t.Context()))
	for _, view := range released {
		if n := count(t, url, "((TABLE "+view+" EXCEPT TABLE old_"+view+") UNION (TABLE old_"+view+" EXCEPT TABLE "+view+")) d"); n > 0 {
			t.Errorf("%d rows of %s have changed", n, view)
		}
	}

	// The released watcher's settings name no accelerators, so the defaults apply.
	withGPUs := count(t, url, `nodes WHERE allocatable ->> 'nvidia.com/gpu' = '8'`)
	if got := count(t, url, "node_gpus WHERE gpus = 8"); got != withGPUs || got == 0 {
		t.Errorf("%d nodes have 8 GPUs, want %d", got, withGPUs)
	}
	_, err = db.Commit(t.Context(), store.Commit{Cluster: "test", Deltas: []*pb.Delta{
		fact.Put(&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_NODE, Name: "tpu"}, Body: &pb.Fact_Node{Node: &pb.Node{}}}),
		fact.Put(&pb.Fact{Key: &pb.Key{Kind: pb.Kind_KIND_RESOURCE_SLICE, Name: "tpu"}, Body: &pb.Fact_ResourceSlice{ResourceSlice: &pb.ResourceSlice{
			Driver: "tpu.google.com", Pool: "tpu", Nodes: &pb.NodeSelection{Name: "tpu"}, Devices: []*pb.Device{{Name: "accel0"}, {Name: "accel1"}},
		}}}),
	}})
	if harness.Must(t, err); count(t, url, "node_gpus WHERE (node, gpus, free_gpus) = ('tpu', 2, 2)") != 1 {
		t.Error("the new node does not have 2 free TPUs")
	}
}
