package placement_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/isoline-project/isoline/services/topology/placement"
)

// fleet describes nodes of 8 GPUs, 16 to a rack and 16 racks to a block, each with a few small pods.
func fleet(nodes, podsEach int, busy func(node int) bool) *strings.Builder {
	b := &strings.Builder{}
	for i := range nodes {
		fmt.Fprintf(b, "node n%d host=h%d block=b%d rack=r%d zone=z%d\n", i, i, i/256, i/16, i%3)
		for j := range podsEach {
			gpus := 0
			if j == 0 && busy(i) {
				gpus = 8
			}
			fmt.Fprintf(b, "pod p%d-%d node=n%d app=other cpu=1 gpu=%d\n", i, j, i, gpus)
		}
	}
	return b
}

func idle(int) bool { return false }

func BenchmarkFit(b *testing.B) {
	text := fleet(15000, 4, idle)
	for i := range 15000 {
		fmt.Fprintf(text, "volume data-%d host=h%d\n", i, i)
	}
	w := newWorld(text.String() + "role local gpu=1 cpu=1 claim=data-7777\nrole anywhere gpu=1 cpu=1")
	snapshot := w.snapshots()
	for i, want := range []int{1, 15000} {
		role := w.gang.Roles[i]
		b.Run("nodes=15000/pods=60000/"+role.Name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if nodes, _, _ := snapshot().Fit(b.Context(), role.Members[0].Pod, false); len(nodes) != want || want == 1 && nodes[0] != "n7777" {
					b.Fatalf("%d nodes fit, want %d", len(nodes), want)
				}
			}
		})
	}
}

func BenchmarkPlace(b *testing.B) {
	var volumes strings.Builder
	for i := range 2304 {
		fmt.Fprintf(&volumes, "volume data-%d host=h%d\n", i, i)
	}
	for _, bench := range []struct {
		name, gang string
		busy       func(int) bool
		perNode    int
	}{
		{"empty", "role w pods=2304 gpu=8 cpu=4 memory=1000", idle, 1},
		{"full=70%", "role w pods=2304 gpu=2 cpu=4 memory=1000", func(i int) bool { return i*7919%10 < 7 }, 4},
		{"gatedPods", "role w pods=2304 gpu=8 cpu=4 memory=1000 exists", idle, 1},
		{"slices=144", "role w pods=2304 gpu=8 cpu=4 slice=16 slice-require=rack", idle, 1},
		{"roles=2", "role l gpu=8 cpu=8\nrole w pods=2303 gpu=8 cpu=4", idle, 1},
		{"spread", "role w pods=2304 gpu=8 spread=w/zone anti=w/host", idle, 1},
		{"localVolumes", volumes.String() + "role w pods=2304 gpu=8 claims=data", idle, 1},
	} {
		b.Run("nodes=2500/pods=2304/"+bench.name, func(b *testing.B) {
			w := newWorld(fleet(2500, 4, bench.busy).String() + bench.gang)
			snapshot := w.snapshots()
			b.ReportAllocs()
			var placed *placement.Placement
			fastest := time.Hour
			for b.Loop() {
				start := time.Now()
				if placed, _ = snapshot().Place(b.Context(), &w.gang, placement.PlaceOptions{}); len(placed.Pins) != 2304 {
					b.Fatal(placed.Report.Summary)
				}
				fastest = min(fastest, time.Since(start))
			}
			b.ReportMetric(fastest.Seconds()*1000, "fastest-ms") // holds on a busy machine too
			counts := map[string]int{}
			for _, pin := range placed.Pins {
				if counts[pin.Node]++; counts[pin.Node] > bench.perNode || snapshot().State().Node(pin.Node).Free["gpu"] != 8 {
					b.Fatalf("node %s is overfilled", pin.Node)
				}
			}
		})
	}
}
