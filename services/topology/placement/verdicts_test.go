package placement_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Each line of verdicts.jsonl is a pod and the nodes on which kube-scheduler 1.34
// lets it run, less those that a bound volume's matchFields rules out.
func TestFitAgreesWithRecordedVerdicts(t *testing.T) {
	total := 0
	for _, dir := range []string{"testdata/fit-1", "testdata/fit-2"} {
		var facts dump.Cluster
		if err := facts.Read(dir, bytes.NewReader(readFile(t, filepath.Join(dir, "cluster.yaml")))); err != nil {
			t.Fatal(err)
		}
		snapshots := (&world{facts: facts.Facts()}).snapshots()
		reused := snapshots()
		for line := range bytes.Lines(readFile(t, filepath.Join(dir, "verdicts.jsonl"))) {
			total++
			var verdict struct {
				Pod   json.RawMessage
				Nodes []string
			}
			if err := json.Unmarshal(line, &verdict); err != nil {
				t.Fatal(err)
			}
			m, err := workload.ReadManifest(dir, bytes.NewReader(verdict.Pod), "")
			if err != nil {
				t.Fatal(err)
			}
			pod, err := m.Pod()
			if err != nil {
				t.Fatal(err)
			}
			quick, _, _ := snapshots().Fit(t.Context(), pod, false)
			full, report, _ := reused.Fit(t.Context(), pod, true)
			if !slices.Equal(quick, verdict.Nodes) || !slices.Equal(full, verdict.Nodes) {
				t.Errorf("%s: %s fits %v, and %v when explained; want %v", dir, pod.Name, quick, full, verdict.Nodes)
			}
			if len(report.Excluded)+len(full) != int(report.NodeCount) {
				t.Errorf("%s: %s: some nodes neither fit nor have a cause", dir, pod.Name)
			}
			placed, err := reused.Place(t.Context(), m.Gang, placement.PlaceOptions{})
			if err != nil {
				t.Fatal(err)
			}
			if placed.Fits() != (len(full) > 0) || placed.Fits() && !slices.Contains(full, placed.Pins[0].Node) {
				t.Errorf("%s: %s is placed at %v, but fits %v", dir, pod.Name, placed.Pins, full)
			}
		}
	}
	if total != 400 {
		t.Errorf("read %d verdicts, want 400", total)
	}
}

func readFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
