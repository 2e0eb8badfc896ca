package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestScorecard(t *testing.T) {
	const input = `goos: linux
BenchmarkControllers/nodes=5000/pods=20000/isoline/burst-2  1  3.25 s  2.5 x-bare  1.5 x-ideal  2.17 ideal-s  4 kube-apiserver-cpu-s  1 load-cpu-s  0.5 writer-cpu-s
BenchmarkControllers/nodes=5000/pods=20000/peer-readiness/burst-2  1  65 s  50 x-bare  400 unfinished
BenchmarkPlace/nodes=2500/pods=2304/full=70%-2  800  1500000 ns/op
BenchmarkIngest/nodes=5000/pods=150000  1  72 %-of-sql  14400 rows/s  20000 sql-rows/s
PASS
`
	const want = `| Work | Result | Target | Met |
|---|---|---|---|
| 500 flips at once | 1.5× a controller that costs nothing (3.25 s against 2.17 s) | ≤ 1.2× | **no** |
| Place them on nodes that are 70% full | 1.5 ms | ≤ 2 | yes |
| Durable ingest over gRPC | 72% of plain SQL (14400 against 20000 rows/s) | ≥ 60% | yes |

| Seconds | Elapsed | API server | etcd and load | Postgres | Service | Watcher | Writer |
|---|---|---|---|---|---|---|---|
| 500 flips, tainted by Isoline | 3.25 | 4.00 | 1.00 | 0.00 | 0.00 | 0.00 | 0.50 |

| Work | Isoline | Peer | Peer ÷ Isoline |
|---|---|---|---|
| 500 flips at once, in s | 3.25 | > 65 (400 unfinished) | > 20 |
`
	var out strings.Builder
	chart := filepath.Join(t.TempDir(), "chart.svg")
	if err := run(strings.NewReader(input), &out, chart, ""); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}

	text, err := os.ReadFile(chart)
	if err != nil {
		t.Fatal(err)
	}
	type bar struct {
		Width string `xml:"width,attr"`
	}
	var svg struct {
		Bars []bar `xml:"rect"`
	}
	if err := xml.Unmarshal(text, &svg); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]bar{{"100%"}, {"275"}, {"165"}, {"183"}}, svg.Bars); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func TestNothingToScoreIsAnError(t *testing.T) {
	if err := run(strings.NewReader("FAIL\n"), &strings.Builder{}, "", ""); err == nil {
		t.Error("no error")
	}
}
