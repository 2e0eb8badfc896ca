// Scorecard reads the output of `make bench` and prints each result beside its target.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strconv"

	"golang.org/x/perf/benchfmt"
)

func main() {
	chart := flag.String("chart", "", "also draw the results in this SVG `file`")
	page := flag.String("update", "", "also put the results in the tables of this Markdown `file`")
	flag.Parse()
	if err := run(os.Stdin, os.Stdout, *chart, *page); err != nil {
		fmt.Fprintln(os.Stderr, "scorecard:", err)
		os.Exit(1)
	}
}

func run(in io.Reader, out io.Writer, chart, page string) error {
	results, err := read(in)
	if err != nil {
		return err
	}
	var scores []score
	for _, t := range targets {
		if value, ok := results.find(t.benchmark, t.unit); ok {
			scores = append(scores, score{t, value, t.details(results)})
		}
	}
	if len(scores) == 0 {
		return errors.New("the input has no benchmark with a target")
	}
	tables := table(scores) + cpuTable(results) + peerTable(results)
	if _, err := io.WriteString(out, tables); err != nil {
		return err
	}
	if chart != "" {
		if err := os.WriteFile(chart, []byte(draw(scores)), 0o644); err != nil {
			return err
		}
	}
	if page == "" {
		return nil
	}
	return updateFile(page, tables)
}

type results []*benchfmt.Result

func read(in io.Reader) (all results, err error) {
	reader := benchfmt.NewReader(in, "input")
	for reader.Scan() {
		if result, ok := reader.Result().(*benchfmt.Result); ok {
			all = append(all, result.Clone())
		}
	}
	return all, reader.Err()
}

// find returns a metric of the first benchmark whose name, less its CPU count, matches
// pattern. The unit "ms/op" stands for the time of one iteration.
func (all results) find(pattern, unit string) (float64, bool) {
	name, scale := regexp.MustCompile("^"+pattern+`(-\d+)?$`), 1.0
	if unit == "ms/op" {
		unit, scale = "sec/op", 1000
	}
	for _, result := range all {
		for _, v := range result.Values {
			if name.Match(result.Name.Full()) && v.Unit == unit {
				return v.Value * scale, true
			}
		}
	}
	return 0, false
}

// figure keeps three significant digits, or all of the whole ones.
func figure(v float64) string {
	if v >= 99.5 {
		return strconv.FormatFloat(math.Round(v), 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
