package store_test

import (
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/store"
)

func TestDeviceViews(t *testing.T) {
	f := newFixture(t)
	f.acquire("c", "watcher", nil)
	file, err := os.Open("../model/testdata/accelerators.yaml")
	must(t, err)
	defer file.Close()
	var (
		cluster dump.Cluster
		all     store.Commit
	)
	must(t, cluster.Read(file.Name(), file))
	for _, each := range cluster.Facts() {
		all.Deltas = append(all.Deltas, fact.Put(each))
	}
	f.commit(all)
	expect := func(query string, want ...string) {
		t.Helper()
		if diff := cmp.Diff(want, f.strings(query)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", query, diff)
		}
	}

	expect(`SELECT name FROM default_accelerators ORDER BY name COLLATE "C"`, slices.Sorted(slices.Values(model.DefaultAccelerators()))...)
	expect(`SELECT concat(node, ' ', free_gpus, '-of-', gpus) FROM node_gpus ORDER BY node COLLATE "C"`,
		f.strings(`SELECT concat(name, ' ', labels ->> 'gpus') FROM nodes ORDER BY name`)...)
	expect(`SELECT concat_ws(' ', name, gpu, is_partition, in_use, attributes ->> 'type') FROM devices WHERE node = 'dynamic-mig' ORDER BY name`,
		"gpu-0 gpu-0 f f gpu", "gpu-1 gpu-1 f f gpu", "slice-0 gpu-0 t f mig", "slice-1 gpu-1 t t mig")
	expect(`SELECT concat_ws(' ', device, claim, consumers, admin_access) FROM device_claims WHERE pool = 'plain' ORDER BY device`,
		"gpu-0 pair {pair-0,pair-1} f", "gpu-1 pair {pair-0,pair-1} f", "gpu-2 idle {} f", "gpu-3 monitor {monitor} t")

	for total, names := range map[string][]string{"24/40": nil, "26/42": {"default", "npu.example.com"}, "3/3": {"npu.example.com", "example.com/npu"}} {
		f.commit(store.Commit{Deltas: []*pb.Delta{fact.Put(&pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Accelerators: names}}})}})
		expect(`SELECT concat(sum(free_gpus), '/', sum(gpus)) FROM node_gpus`, total)
	}
}
