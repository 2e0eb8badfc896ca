package trace_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
)

func TestJobsAsPeopleSaveThem(t *testing.T) {
	want := []*pb.TraceJob{
		{Name: "a, b", DurationSeconds: 1500.5, Pods: 2, Gpus: 8, RequiredLevel: "rack"},
		{Name: "c", SubmitSeconds: 7, DurationSeconds: 60, Pods: 1, Gpus: 1},
	}
	for name, text := range map[string]string{
		"plain":                 "name,submit,duration,pods,gpus,required_level\n\"a, b\",0,1500.5,2,8,rack\nc,7,60,1,1,\n",
		"BOM and CRLF":          "\ufeffname,submit,duration,pods,gpus,required_level\r\n\"a, b\",0,1500.5,2,8,rack\r\nc,7,60,1,1",
		"semicolons":            "sep=;\nname;submit;duration;pods;gpus;required_level\na, b;0;1500.5;2;8;rack\nc;7;60;1;1;\n;;;;;\n",
		"tabs":                  "name\tsubmit\tduration\tpods\trequired_level\tgpus\na, b\t0\t1500.5\t2\track\t8\nc\t7\t60\t1\t\t1\n",
		"a title, and capitals": "Last week's \"jobs\",,\n\n Name , Submit,Duration,Pods,GPUs,Required Level,,\n \"a, b\", 0, 1500.50 ,2.0,8,rack,,\n\nc,7,6e1,1,1\n",
	} {
		got, ignored, err := trace.ReadJobs("jobs.csv", strings.NewReader(text))
		if diff := cmp.Diff(want, got, protocmp.Transform()); err != nil || diff != "" || len(ignored) > 0 {
			t.Errorf("%s: error %v, ignored %v, and (-want +got):\n%s", name, err, ignored, diff)
		}
	}
}

func TestBadJobsAreRefusedWithTheirLine(t *testing.T) {
	const header = "name,submit,duration,pods,gpus\n"
	for text, want := range map[string]string{
		"":                                    "the header lacks the column name",
		"name,submit,duration,pods,gpu\n":     "the header lacks the column gpus",
		"name,submit,duration,pods,gpus,pods": "the column pods twice",
		header:                                "no jobs",
		header + "a,0,1h,1,1":                 `line 2: duration: "1h" is not a plain number`,
		header + "a,0,NaN,1,1":                `line 2: duration: "NaN" is not a plain number`,
		header + "a,-1,1,1,1":                 "line 2: submit: -1 is not from 0 to 315360000",
		header + "a,0,1,0,1":                  "line 2: pods: 0 is not from 1 to 20000",
		header + "a,0,1,1,0.5":                "line 2: gpus: 0.5 is not a whole number",
		header + "a,0,1,2,1\nTotal,0,1,2,1":   "line 3: it looks like a row of totals",
		header + "a,0,1,1":                    "line 2: the column gpus is empty",
		header + "a,0,1,500,1,1":              "line 2: it has 6 values, and the header has 5 columns",
		header + "a,0,1,1,1\n\na,0,1,1,1":     `line 4: the name "a" is also on line 2`,
		"title\n" + header + "\"a,0,1,1,1\n":  "line 3: extraneous or missing",

		"name;submit;duration;pods;gpus\na;0;1.500;1;1": "could be a fraction or thousands",
	} {
		if _, _, err := trace.ReadJobs("jobs.csv", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "jobs.csv: ") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

var hardware = trace.Hardware{GPUs: 6776, NodeGPUs: 8, NodeCPUs: 128, Levels: []trace.Level{{Name: "block", Nodes: 362}, {Name: "rack", Nodes: 8}}}

func TestWrittenJobsReadTheSame(t *testing.T) {
	jobs, err := trace.Generator{Span: time.Hour, Load: 0.2, CPULoad: 0.01, Closeness: trace.Preferred}.Jobs(hardware)
	if err != nil {
		t.Fatal(err)
	}
	jobs[0].Name, jobs[0].Priority, jobs[0].DoNotDisrupt = `"quoted", name`, -3, true
	var text strings.Builder
	if err := trace.WriteJobs(&text, jobs); err != nil {
		t.Fatal(err)
	}
	got, _, err := trace.ReadJobs("jobs.csv", strings.NewReader(text.String()))
	if diff := cmp.Diff(jobs, got, protocmp.Transform()); err != nil || diff != "" {
		t.Errorf("error %v, and (-want +got):\n%s", err, diff)
	}
}

func TestGeneratedJobsMatchTheStatisticsOfKalos(t *testing.T) {
	const span = 300 * 24 * time.Hour
	jobs, err := trace.Generator{Seed: 1, Span: span, Load: 0.9, Closeness: trace.Required}.Jobs(hardware)
	if err != nil {
		t.Fatal(err)
	}
	var gpus, durations, gpuSeconds []float64
	offered := 0.0
	for _, job := range jobs {
		size := float64(job.Pods * job.Gpus)
		gpus, durations, gpuSeconds = append(gpus, size), append(durations, job.DurationSeconds), append(gpuSeconds, size*job.DurationSeconds)
		offered += size * min(job.DurationSeconds, span.Seconds()-job.SubmitSeconds)
		level := "block"
		if job.Pods <= 8 {
			level = "rack"
		}
		if job.Pods > 1 && job.RequiredLevel != level || job.TimeLimitSeconds > 0 && job.TimeLimitSeconds < job.DurationSeconds {
			t.Fatalf("got the job %v", job)
		}
	}
	mean := func(all []float64) (sum float64) {
		for _, n := range all {
			sum += n
		}
		return sum / float64(len(all))
	}
	median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
	for _, c := range []struct {
		what                 string
		got, want, tolerance float64
	}{
		{"mean GPUs", mean(gpus), 26.77, 0.03},
		{"median GPUs", median(gpus), 1, 0},
		{"most GPUs", slices.Max(gpus), 1024, 0},
		{"mean run time", mean(durations), 1259.7, 0.05},
		{"median run time", median(durations), 124, 0.05},
		{"longest run time", slices.Max(durations), 625_740, 0},
		{"mean GPU time", mean(gpuSeconds), 267_905, 0.1},
		{"load", offered / 6776 / span.Seconds(), 0.9, 0.0001},
	} {
		if math.Abs(c.got/c.want-1) > c.tolerance {
			t.Errorf("%s: got %.4g, want %.4g", c.what, c.got, c.want)
		}
	}
}
