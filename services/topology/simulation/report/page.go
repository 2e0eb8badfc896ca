package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

//go:embed page.html
var pageText string

var pageTemplate = template.Must(template.New("page").Parse(pageText))

// The plot's size in a line chart, in the units of its SVG.
const plotWidth, plotHeight = 480, 160

type page struct {
	*pb.Simulation
	Summary string
	Rows    []Row
	Lines   []lineChart
	Bars    []barChart
}

// lineChart has a line over time for each policy.
type lineChart struct {
	Title  string
	X, Y   []tick
	Points []string
}

type tick struct {
	At    float64
	Label string
}

// barChart has a bar for each policy.
type barChart struct {
	Title string
	Bars  []bar
}

type bar struct {
	Policy, Label string
	// Percent is of the longest bar.
	Percent float64
}

// WritePage writes one HTML file, which has no script and loads nothing.
func WritePage(w io.Writer, s *pb.Simulation) error {
	p := page{Simulation: s, Summary: Summary(s), Rows: Table(s), Lines: []lineChart{
		overTime(s, "GPUs allocated, %", (*pb.SimulationSample).GetAllocatedPercent),
		overTime(s, "GPUs that waiting jobs ask for", (*pb.SimulationSample).GetWaitingGpus),
		overTime(s, "Partly used nodes", (*pb.SimulationSample).GetPartlyUsedNodes),
	}}
	for _, size := range sizes(s) {
		p95 := func(p *pb.PolicyResult) float64 { return waitsOf(p, size).GetP95Seconds() }
		p.Bars = append(p.Bars, byPolicy(s, "p95 wait of jobs of "+sizeName(size), p95, Duration))
	}
	decimals := func(n float64) string { return fmt.Sprintf("%.2f", n) }
	for _, level := range levels(s) {
		p.Bars = append(p.Bars, byPolicy(s, "Domains per gang: "+level, func(p *pb.PolicyResult) float64 { return spanOf(p, level) }, decimals))
	}
	p.Bars = append(p.Bars, byPolicy(s, "Work lost, GPU-hours", (*pb.PolicyResult).GetLostGpuHours, func(n float64) string { return fmt.Sprintf("%.1f", n) }))
	return pageTemplate.Execute(w, p)
}

func overTime(s *pb.Simulation, title string, value func(*pb.SimulationSample) float64) lineChart {
	const intervals = 4
	longest, highest := 1.0, 1.0
	for _, p := range s.Policies {
		longest = max(longest, p.MeasuredSeconds)
		for _, sample := range p.Samples {
			highest = max(highest, value(sample))
		}
	}
	highest = intervals * roundStep(highest/intervals)

	chart := lineChart{Title: title}
	for i := range intervals + 1 {
		share := float64(i) / intervals
		chart.X = append(chart.X, tick{share * plotWidth, Duration(share * longest)})
		chart.Y = append(chart.Y, tick{(1 - share) * plotHeight, fmt.Sprintf("%.7g", share*highest)})
	}
	for _, p := range s.Policies {
		var points strings.Builder
		for _, sample := range p.Samples {
			fmt.Fprintf(&points, "%.1f,%.1f ", sample.EndSeconds/longest*plotWidth, (1-value(sample)/highest)*plotHeight)
		}
		chart.Points = append(chart.Points, points.String())
	}
	return chart
}

// roundStep rounds up to 1, 2, 2.5 or 5 times a power of ten.
func roundStep(step float64) float64 {
	const margin = 1e-9 // so that 100.0000000001% does not double the scale
	power := math.Pow(10, math.Floor(math.Log10(step)))
	for _, factor := range []float64{1, 2, 2.5, 5} {
		if step <= factor*power*(1+margin) {
			return factor * power
		}
	}
	return 10 * power
}

func byPolicy(s *pb.Simulation, title string, value func(*pb.PolicyResult) float64, label func(float64) string) barChart {
	chart, longest := barChart{Title: title}, math.SmallestNonzeroFloat64
	for _, p := range s.Policies {
		longest = max(longest, value(p))
	}
	for _, p := range s.Policies {
		chart.Bars = append(chart.Bars, bar{p.Name, label(value(p)), math.Round(1000*value(p)/longest) / 10})
	}
	return chart
}
