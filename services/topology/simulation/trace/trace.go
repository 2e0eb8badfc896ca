// Package trace reads, writes and generates the jobs and node faults that a simulation replays.
package trace

import (
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// The limits of one trace.
const (
	MaxJobs = 1_000_000
	// MaxSeconds bounds every time and duration. It is ten years.
	MaxSeconds = 10 * 365 * 24 * 3600

	maxGPUs = 1024
	maxCPUs = 1_000_000
)

var (
	requiredJobColumns = []string{"name", "submit", "duration", "pods", "gpus"}
	optionalJobColumns = []string{"cpus", "priority", "required_level", "preferred_level", "time_limit", "do_not_disrupt"}
	faultColumns       = []string{"node", "start", "duration"}
)

// ReadJobs reads a CSV file of jobs. It also returns the names of the columns that it does not know.
func ReadJobs(file string, r io.Reader) (jobs []*pb.TraceJob, ignored []string, err error) {
	t, err := openTable(file, r, requiredJobColumns, optionalJobColumns)
	if err != nil {
		return nil, nil, err
	}
	lineOf, pods := map[string]int{}, uint32(0)
	err = t.each(func(r *row) {
		r.require(requiredJobColumns)
		job := &pb.TraceJob{
			Name: r.text("name"), SubmitSeconds: r.number("submit", 0, MaxSeconds), DurationSeconds: r.number("duration", 0, MaxSeconds),
			Pods: uint32(r.integer("pods", 1, workload.MaxPods)), Gpus: uint32(r.integer("gpus", 0, maxGPUs)), Cpus: r.number("cpus", 0, maxCPUs),
			Priority: int32(r.integer("priority", math.MinInt32, math.MaxInt32)), RequiredLevel: r.text("required_level"), PreferredLevel: r.text("preferred_level"),
			TimeLimitSeconds: r.number("time_limit", 0, MaxSeconds), DoNotDisrupt: r.boolean("do_not_disrupt"),
		}
		if line, taken := lineOf[job.Name]; taken {
			r.fail("the name %.64q is also on line %d; give each job its own", job.Name, line)
		} else if strings.EqualFold(job.Name, "total") && len(jobs) > 0 && job.Pods == pods {
			r.fail("it looks like a row of totals; remove it")
		} else if len(jobs) == MaxJobs {
			r.fail("there are more than the limit of %d jobs", MaxJobs)
		}
		jobs, lineOf[job.Name], pods = append(jobs, job), r.line, pods+job.Pods
	})
	if err == nil && len(jobs) == 0 {
		err = fmt.Errorf("%s: it has a header, and no jobs", file)
	}
	return jobs, t.ignored, err
}

// WriteJobs writes what [ReadJobs] reads.
func WriteJobs(w io.Writer, jobs []*pb.TraceJob) error {
	unlessZero := func(n float64) string {
		if n == 0 {
			return ""
		}
		return formatNumber(n)
	}
	rows := [][]string{slices.Concat(requiredJobColumns, optionalJobColumns)}
	for _, j := range jobs {
		rows = append(rows, []string{
			j.Name, formatNumber(j.SubmitSeconds), formatNumber(j.DurationSeconds), fmt.Sprint(j.Pods), fmt.Sprint(j.Gpus),
			unlessZero(j.Cpus), fmt.Sprint(j.Priority), j.RequiredLevel, j.PreferredLevel, unlessZero(j.TimeLimitSeconds), strconv.FormatBool(j.DoNotDisrupt),
		})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// Fault is a time during which a node is not Ready. The pods on it are lost when it starts.
type Fault struct {
	Node                          string
	StartSeconds, DurationSeconds float64
}

// ReadFaults reads a CSV file of faults. Other columns, such as a cause, change nothing.
func ReadFaults(file string, r io.Reader) (faults []Fault, err error) {
	t, err := openTable(file, r, faultColumns, nil)
	if err != nil {
		return nil, err
	}
	err = t.each(func(r *row) {
		r.require(faultColumns)
		if len(faults) == MaxJobs {
			r.fail("there are more than the limit of %d faults", MaxJobs)
		}
		faults = append(faults, Fault{r.text("node"), r.number("start", 0, MaxSeconds), r.number("duration", 0, MaxSeconds)})
	})
	return faults, err
}
