package simulation_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/simulation"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
)

var someNodes = []string{"xa1", "xa2", "xa3", "xa4", "xb1", "xb2", "ya1", "ya2", "ya3"}

func drawJobs(t *rapid.T, edit func(*pb.TraceJob)) (jobs []*pb.TraceJob) {
	for i := range rapid.IntRange(10, 30).Draw(t, "jobs") {
		job := &pb.TraceJob{
			Name: fmt.Sprint("j", i), SubmitSeconds: float64(rapid.IntRange(0, 300).Draw(t, "submit")), DurationSeconds: float64(rapid.IntRange(1, 200).Draw(t, "duration")),
			Pods: rapid.Uint32Range(1, 4).Draw(t, "pods"), Gpus: rapid.SampledFrom([]uint32{8, 8, 8, 4, 1}).Draw(t, "gpus"),
			RequiredLevel: rapid.SampledFrom([]string{"", "rack", "block"}).Draw(t, "level"),
		}
		edit(job)
		jobs = append(jobs, job)
	}
	return jobs
}

// checkRuns knows only the trace, and how the nodes are named.
func checkRuns(t *rapid.T, options simulation.Options, result *pb.Simulation) {
	for i, job := range result.Jobs {
		traced, done, since := options.Jobs[i], 0.0, job.SubmitSeconds
		if job.EndSeconds == nil {
			t.Fatalf("%s never finished: %s", job.Name, job.Message)
		}
		for _, run := range job.Runs {
			prefix := map[string]int{"block": 1, "rack": 2}[traced.RequiredLevel]
			apart := slices.ContainsFunc(run.Nodes, func(node string) bool { return node[:prefix] != run.Nodes[0][:prefix] })
			if run.StartSeconds < since || len(run.Nodes) != int(traced.Pods) || apart && result.Policies[0].Name != "blind" {
				t.Fatalf("%v has the run %v", traced, run)
			}
			for _, f := range options.Faults {
				if slices.Contains(run.Nodes, f.Node) && run.StartSeconds < f.StartSeconds+f.DurationSeconds && f.StartSeconds < run.EndSeconds {
					t.Fatalf("%s runs through the fault %v: %v", job.Name, f, run)
				}
			}
			checkCapacity(t, options, result, run.StartSeconds)
			ran := math.Round(1000*(run.EndSeconds-run.StartSeconds)) / 1000
			if since = run.EndSeconds; run.End != pb.RunEnd_RUN_END_FINISHED {
				ran -= math.Mod(ran, options.Checkpoint.Seconds())
			}
			done += ran
		}
		if math.Abs(done-traced.DurationSeconds) > 0.01 {
			t.Fatalf("%v did %v s of work: %v", traced, done, job.Runs)
		}
	}
}

func checkCapacity(t *rapid.T, options simulation.Options, result *pb.Simulation, at float64) {
	gpus, cpus := map[string]uint32{}, map[string]float64{}
	for i, job := range result.Jobs {
		for _, run := range job.Runs {
			for _, node := range run.Nodes {
				if run.StartSeconds <= at && at < run.EndSeconds {
					gpus[node], cpus[node] = gpus[node]+options.Jobs[i].Gpus, cpus[node]+options.Jobs[i].Cpus
				}
				if gpus[node] > nodeGPUs || cpus[node] > nodeCPUs {
					t.Fatalf("%s is overcommitted at %v s:%s", node, at, runsOf(result))
				}
			}
		}
	}
}

func TestEveryPolicyRunsEveryJobWithinTheRulesAndRepeats(t *testing.T) {
	c, ends := newCluster(t, someNodes...), map[pb.RunEnd]int{}
	rapid.Check(t, func(r *rapid.T) {
		options := simulation.Options{Checkpoint: 20 * time.Second, DefragInterval: time.Minute, Jobs: drawJobs(r, func(job *pb.TraceJob) {
			job.Priority, job.Cpus = rapid.Int32Range(0, 1).Draw(r, "priority"), rapid.SampledFrom([]float64{0, 16, 60}).Draw(r, "cpus")
			job.TimeLimitSeconds = job.DurationSeconds * rapid.SampledFrom([]float64{0, 1, 3}).Draw(r, "limit")
		})}
		for range rapid.IntRange(0, 4).Draw(r, "faults") {
			options.Faults = append(options.Faults, trace.Fault{
				Node: rapid.SampledFrom(someNodes).Draw(r, "node"), StartSeconds: float64(rapid.IntRange(0, 400).Draw(r, "start")), DurationSeconds: 90,
			})
		}
		for _, policy := range simulation.PolicyNames() {
			result := simulate(t, c, policy, options)
			checkRuns(r, options, result)
			if again := simulate(t, c, policy, options); !proto.Equal(result, again) {
				r.Fatalf("%s gives%s\nand then%s", policy, runsOf(result), runsOf(again))
			}
			for _, job := range result.Jobs {
				ends[job.Runs[0].End]++
			}
		}
	})
	if ends[pb.RunEnd_RUN_END_NODE_FAULT] == 0 || ends[pb.RunEnd_RUN_END_PREEMPTED] == 0 || ends[pb.RunEnd_RUN_END_MOVED] == 0 {
		t.Errorf("some kind of interruption never happened: %v", ends)
	}
}

// With exact limits, a job that has become the oldest in the queue and has waited out its patience starts
// as soon as the jobs that ran by then allow, so nothing that is backfilled afterwards holds it up.
func TestBackfillNeverDelaysTheFirstJobInTheQueue(t *testing.T) {
	c, backfilled := newCluster(t, someNodes...), 0
	rapid.Check(t, func(r *rapid.T) {
		jobs := drawJobs(r, func(job *pb.TraceJob) { job.TimeLimitSeconds = job.DurationSeconds })
		slices.SortStableFunc(jobs, func(a, b *pb.TraceJob) int { return int(a.SubmitSeconds - b.SubmitSeconds) })
		result := simulate(t, c, "isoline", simulation.Options{Jobs: jobs})
		allAheadStarted := 0.0
		for i, job := range result.Jobs {
			first := max(job.SubmitSeconds+10, allAheadStarted)
			allAheadStarted = max(allAheadStarted, job.GetStartSeconds())
			inTheWay := func(other int) bool { return other < i || other > i && result.Jobs[other].GetStartSeconds() < first }
			for at := first; at < job.GetStartSeconds(); at++ {
				if fitsAt(jobs, result, i, at, inTheWay) {
					r.Fatalf("%v is first from %v s and could start at %v s:%s", jobs[i], first, at, runsOf(result))
				}
			}
			for _, later := range result.Jobs[i+1:] {
				if later.GetStartSeconds() >= first && later.GetStartSeconds() < job.GetStartSeconds() {
					backfilled++
				}
			}
		}
	})
	if backfilled == 0 {
		t.Error("no job ever passed the first")
	}
}

// fitsAt reports whether a job would fit at a time, if only some of the others had run.
func fitsAt(jobs []*pb.TraceJob, result *pb.Simulation, job int, at float64, counts func(other int) bool) bool {
	used := map[string]uint32{}
	for i, other := range result.Jobs {
		for _, node := range other.Runs[0].Nodes {
			if counts(i) && at < other.GetEndSeconds() {
				used[node] += jobs[i].Gpus
			}
		}
	}
	pods := map[string]uint32{}
	for _, node := range someNodes {
		domain := node[:map[string]int{"block": 1, "rack": 2}[jobs[job].RequiredLevel]]
		if pods[domain] += (nodeGPUs - min(used[node], nodeGPUs)) / jobs[job].Gpus; pods[domain] >= jobs[job].Pods {
			return true
		}
	}
	return false
}
