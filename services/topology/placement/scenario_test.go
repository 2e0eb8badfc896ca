package placement_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/isoline-project/isoline/services/topology/placement"
)

var update = flag.Bool("update", false, "rewrite the answers in testdata; do not combine with -run of a subtest")

// A scenario is a comment that names it, lines that describe a world, a line that
// says what to ask ("---- place", "fit", "copies" or "capacity"), and the answer.
// Blank lines part scenarios.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, file := range files {
		var rewritten []string
		for scenario := range strings.SplitSeq(strings.TrimSpace(string(readFile(t, file))), "\n\n") {
			title, _, _ := strings.Cut(strings.TrimPrefix(scenario, "# "), "\n")
			t.Run(title, func(t *testing.T) {
				setting, rest, _ := strings.Cut(scenario, "\n---- ")
				question, want, _ := strings.Cut(rest, "\n")
				got := strings.TrimSpace(ask(t, newWorld(setting), question))
				rewritten = append(rewritten, setting+"\n---- "+question+"\n"+got+"\n")
				if got != want && !*update {
					t.Errorf("%s\ngot:\n%s\nwant:\n%s", file, got, want)
				}
			})
		}
		if *update {
			if err := os.WriteFile(file, []byte(strings.Join(rewritten, "\n")), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func ask(t *testing.T, w *world, question string) string {
	t.Helper()
	var b strings.Builder
	switch pod := w.gang.Roles[0].Members[0].Pod; question {
	case "place":
		placed, err := w.snapshot().Place(t.Context(), &w.gang, placement.PlaceOptions{})
		if err != nil {
			return err.Error()
		}
		return render(placed)
	case "fit":
		nodes, report, err := w.snapshot().Fit(t.Context(), pod, true)
		if err != nil {
			return "error: " + err.Error()
		}
		fmt.Fprintln(&b, "fits:", nodes)
		for _, node := range report.Excluded {
			for _, cause := range node.Causes {
				fmt.Fprintf(&b, "%s: %s\n", node.Name, cause.Message)
			}
		}
		remarks(&b, report.NotEvaluated, report.Warnings)
	case "copies":
		copies, err := w.snapshot().Copies(pod)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(&b, copies)
	case "capacity":
		report, err := w.snapshot().Capacity(t.Context(), &w.gang)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(&b, "%d, at least: %t\n", report.Gangs, report.AtLeast)
		for _, d := range report.Domains {
			fmt.Fprintf(&b, "%s %d\n", d.Domain.Path, d.Gangs)
		}
		b.WriteString(report.Summary)
	default:
		t.Fatalf("unknown question %q", question)
	}
	return b.String()
}

func remarks(b *strings.Builder, notEvaluated, warnings []string) {
	for _, line := range notEvaluated {
		fmt.Fprintln(b, "not evaluated:", line)
	}
	for _, line := range warnings {
		fmt.Fprintln(b, "warning:", line)
	}
}

// render gives the verdict, and then each role's nodes by rank or the other shortfalls.
func render(p *placement.Placement) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s", strings.ToLower(strings.TrimPrefix(p.Report.Verdict.String(), "VERDICT_")), p.Report.Summary)
	for i, pin := range p.Pins {
		if i == 0 || pin.Role != p.Pins[i-1].Role {
			fmt.Fprintf(&b, "\n%s", pin.Role)
		}
		fmt.Fprintf(&b, " %d:%s", pin.Member.Rank, pin.Node)
	}
	b.WriteString("\n")
	for _, s := range p.Report.Shortfalls {
		if !strings.HasPrefix(p.Report.Summary, s.Message) {
			fmt.Fprintln(&b, s.Message)
		}
	}
	remarks(&b, p.Report.NotEvaluated, p.Report.Warnings)
	return b.String()
}
