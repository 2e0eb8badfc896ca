// Package report lays out the results of a simulation for people: as a table, and as a page with charts.
package report

import (
	"fmt"
	"math"
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Row is one measure, with its value under each policy.
type Row struct {
	Measure string
	Values  []string
}

// Summary says in one sentence what was simulated.
func Summary(s *pb.Simulation) string {
	return fmt.Sprintf("Simulated %s on %s with %s.", count(len(s.Jobs), "job"), count(int(s.Nodes), "node"), count(int(s.Gpus), "GPU"))
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Table returns the rows that compare the policies. It leaves out those of things that never happened.
func Table(s *pb.Simulation) (rows []Row) {
	add := func(measure string, value func(*pb.PolicyResult) string) {
		row := Row{Measure: measure}
		for _, p := range s.Policies {
			row.Values = append(row.Values, value(p))
		}
		if slices.ContainsFunc(row.Values, func(value string) bool { return value != none }) {
			rows = append(rows, row)
		}
	}
	add("Measured over", func(p *pb.PolicyResult) string { return Duration(p.MeasuredSeconds) })
	add("GPUs allocated", func(p *pb.PolicyResult) string { return fmt.Sprintf("%.1f%%", p.AllocatedPercent) })
	for _, size := range sizes(s) {
		add("Wait of jobs of "+sizeName(size)+", p50 / p95", func(p *pb.PolicyResult) string {
			if w := waitsOf(p, size); w != nil {
				return Duration(w.P50Seconds) + " / " + Duration(w.P95Seconds)
			}
			return none
		})
	}
	for _, level := range levels(s) {
		add("Domains per gang: "+level, func(p *pb.PolicyResult) string { return unlessZero("%.2f", spanOf(p, level)) })
	}
	add("Partly used nodes", func(p *pb.PolicyResult) string { return fmt.Sprintf("%.1f", p.PartlyUsedNodes) })
	add("Free GPUs on those nodes", func(p *pb.PolicyResult) string { return fmt.Sprintf("%.1f", p.FragmentedGpus) })
	add("Free GPUs that lack CPU", func(p *pb.PolicyResult) string { return unlessZero("%.1f", p.StrandedGpus) })
	add("Partly used nodes before / after defrag", func(p *pb.PolicyResult) string {
		before, after := Defragmented(p)
		if len(p.Defragmentations) == 0 {
			return none
		}
		return fmt.Sprintf("%.1f / %.1f", before, after)
	})
	add("Interruptions", func(p *pb.PolicyResult) string { return unlessZero("%.0f", float64(p.Interruptions)) })
	add("Work lost, GPU-hours", func(p *pb.PolicyResult) string { return fmt.Sprintf("%.1f", p.LostGpuHours) })
	add("Jobs that never finished", func(p *pb.PolicyResult) string { return unlessZero("%.0f", float64(p.UnfinishedJobs)) })
	return rows
}

const none = "-"

func unlessZero(format string, n float64) string {
	if n == 0 {
		return none
	}
	return fmt.Sprintf(format, n)
}

// Defragmented returns the average number of partly used nodes before a policy's plans, and after them.
func Defragmented(p *pb.PolicyResult) (before, after float64) {
	for _, d := range p.Defragmentations {
		before += float64(d.PartlyUsedNodesBefore) / float64(len(p.Defragmentations))
		after += float64(d.PartlyUsedNodesAfter) / float64(len(p.Defragmentations))
	}
	return before, after
}

// Duration gives seconds in the largest unit that leaves two digits or so.
func Duration(seconds float64) string {
	switch {
	case seconds < 120:
		return fmt.Sprintf("%.0fs", seconds)
	case seconds < 2*3600:
		return fmt.Sprintf("%.0fm", seconds/60)
	case seconds < 96*3600:
		return fmt.Sprintf("%gh", math.Round(seconds/360)/10)
	}
	return fmt.Sprintf("%gd", math.Round(seconds/8640)/10)
}

// size is a class of jobs, by the nodes that they fill.
type size struct{ min, max uint32 }

func sizeName(s size) string {
	switch s.max {
	case 0:
		return fmt.Sprintf("%d+ nodes", s.min)
	case 1:
		return "up to 1 node"
	}
	return fmt.Sprintf("%d-%d nodes", s.min, s.max)
}

// sizes returns those of which some policy started a job, the smallest first.
func sizes(s *pb.Simulation) (all []size) {
	for _, p := range s.Policies {
		for _, w := range p.Waits {
			all = append(all, size{w.MinNodes, w.MaxNodes})
		}
	}
	slices.SortFunc(all, func(a, b size) int { return int(a.min) - int(b.min) })
	return slices.Compact(all)
}

func waitsOf(p *pb.PolicyResult, s size) *pb.WaitsOfSize {
	if i := slices.IndexFunc(p.Waits, func(w *pb.WaitsOfSize) bool { return w.MinNodes == s.min }); i >= 0 {
		return p.Waits[i]
	}
	return nil
}

func levels(s *pb.Simulation) (names []string) {
	for _, p := range s.Policies {
		for _, span := range p.Spans {
			if !slices.Contains(names, span.Level) {
				names = append(names, span.Level)
			}
		}
	}
	return names
}

func spanOf(p *pb.PolicyResult, level string) float64 {
	if i := slices.IndexFunc(p.Spans, func(span *pb.MeanSpan) bool { return span.Level == level }); i >= 0 {
		return p.Spans[i].Domains
	}
	return 0
}
