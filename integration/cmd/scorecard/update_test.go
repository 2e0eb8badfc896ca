package main

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestUpdateReplacesOnlyTheMeasuredRows(t *testing.T) {
	const page = `# Speed

| Work | Result |
|---|---|
| Fit | 2 ms |
| Place | 9 ms |

| Work | Cause |
|---|---|
| Fit | Sorting |
`
	got, err := update(page, "| Work | Result |\n|---|---|\n| Fit | 1 ms |\n")
	if diff := cmp.Diff(strings.Replace(page, "2 ms", "1 ms", 1), got); err != nil || diff != "" {
		t.Errorf("error %v (-want +got)\n%s", err, diff)
	}
	if _, err := update(page, "| Work | Result |\n|---|---|\n| Drain | 1 ms |\n"); err == nil || !strings.Contains(err.Error(), `"Drain"`) {
		t.Errorf("a row that the page lacks gives the error %v", err)
	}
}

func TestTheManualHasARowForEveryTarget(t *testing.T) {
	page, err := os.ReadFile("../../../docs/performance.md")
	if err != nil {
		t.Fatal(err)
	}
	var scores []score
	for _, target := range targets {
		scores = append(scores, score{target: target, value: 1})
	}
	if _, err := update(string(page), table(scores)); err != nil {
		t.Error(err)
	}
}
