package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// Hardware is what generated jobs are sized for.
type Hardware struct {
	// GPUs is the free ones of the whole cluster. NodeGPUs and NodeCPUs are those of its most common GPU node.
	GPUs, NodeGPUs int
	NodeCPUs       float64
	// Levels goes from the widest to the narrowest.
	Levels []Level
}

// Level is a level of the network, with the most whole nodes that one of its domains has.
type Level struct {
	Name  string
	Nodes int
}

// Closeness is how generated gangs ask for the narrowest level that could hold them.
type Closeness string

// The values of Closeness.
const (
	Required  Closeness = "required"
	Preferred Closeness = "preferred"
	Anywhere  Closeness = "none"
)

// Generator makes synthetic jobs. Their sizes and run times match the published statistics of the cluster
// Kalos in InternLM/AcmeTrace (CC BY 4.0); docs/quality.md lists those, and what is assumed besides.
type Generator struct {
	Seed uint64
	// Span is the time over which jobs are submitted, at random.
	Span time.Duration
	// Load is the share of the cluster's GPUs that the jobs would use during Span if none had to wait.
	Load      float64
	Closeness Closeness
	// MaxGPUs leaves out larger jobs. With 0, it is half of the cluster's GPUs.
	MaxGPUs int
	// CPULoad is like Load, for jobs that use no GPU and the CPUs of GPU nodes.
	CPULoad float64
}

// sizeShare is the jobs that use some number of GPUs, in hundredths of a percent.
type sizeShare struct{ gpus, share int }

var sizes = []sizeShare{{1, 5870}, {2, 300}, {4, 400}, {8, 1300}, {16, 500}, {32, 500}, {64, 500}, {128, 275}, {256, 200}, {512, 100}, {1024, 55}}

const (
	// Run times are log-normal. Their mean grows with the job's GPUs, which gives Kalos's total of GPU time.
	baseSeconds, secondsPerGPU, gpuJobSigma = 550, 27, 1.92
	cpuJobSeconds, cpuJobSigma              = 118, 1.83
	longestSeconds                          = 625_740

	// limitedShare of the jobs state a time limit: up to twice their run time, rounded up to one of timeLimits.
	limitedShare = 0.9
	// cpuShare is how much of a node's CPUs for each GPU the GPU jobs request.
	cpuShare = 0.75
)

const minute, hour, day = 60, 3600, 24 * 3600

var timeLimits = []float64{5 * minute, 15 * minute, 30 * minute, hour, 2 * hour, 4 * hour, 8 * hour, 12 * hour, day, 2 * day, 4 * day, 7 * day, 14 * day, 28 * day}

// Jobs returns the same jobs for the same generator and hardware, in the order of submission. Closeness changes only their levels.
func (g Generator) Jobs(h Hardware) ([]*pb.TraceJob, error) {
	if h.GPUs == 0 {
		return nil, errors.New("the cluster has no free GPUs to generate jobs for")
	}
	random, span := rand.New(rand.NewPCG(g.Seed, 0)), math.Ceil(g.Span.Seconds())
	allowed := slices.DeleteFunc(slices.Clone(sizes), func(s sizeShare) bool { return s.gpus > cmp.Or(g.MaxGPUs, max(h.GPUs/2, 1)) })
	var jobs []*pb.TraceJob
	// fill adds jobs until they use an amount of a resource's time within the span. The last is cut short to fit.
	fill := func(amount float64, draw func() (job *pb.TraceJob, uses float64)) {
		for amount > 0 && len(jobs) <= MaxJobs {
			job, uses := draw()
			job.SubmitSeconds = math.Floor(random.Float64() * span)
			if uses*min(job.DurationSeconds, span-job.SubmitSeconds) > amount {
				job.DurationSeconds = math.Ceil(amount / uses)
			}
			amount -= uses * min(job.DurationSeconds, span-job.SubmitSeconds)
			if padded := job.DurationSeconds * (1 + random.Float64()); random.Float64() < limitedShare {
				i, _ := slices.BinarySearch(timeLimits, padded)
				job.TimeLimitSeconds = timeLimits[i]
			}
			jobs = append(jobs, job)
		}
	}
	fill(g.Load*float64(h.GPUs)*span, func() (*pb.TraceJob, float64) {
		job := g.gpuJob(random, drawSize(random, allowed), h)
		return job, float64(job.Pods * job.Gpus)
	})
	fill(g.CPULoad*h.NodeCPUs*float64(h.GPUs/h.NodeGPUs)*span, func() (*pb.TraceJob, float64) {
		cpus := math.Ceil(h.NodeCPUs / float64(int(2)<<random.IntN(5))) // from half of a node to a 32nd
		return &pb.TraceJob{Pods: 1, Cpus: cpus, DurationSeconds: drawSeconds(random, cpuJobSeconds, cpuJobSigma)}, cpus
	})
	if len(jobs) > MaxJobs {
		return nil, fmt.Errorf("that would take more than the limit of %d jobs; choose a shorter time or a lower load", MaxJobs)
	}
	slices.SortStableFunc(jobs, func(a, b *pb.TraceJob) int { return cmp.Compare(a.SubmitSeconds, b.SubmitSeconds) })
	for i, job := range jobs {
		job.Name = fmt.Sprint("job-", i+1)
	}
	return jobs, nil
}

func (g Generator) gpuJob(random *rand.Rand, gpus int, h Hardware) *pb.TraceJob {
	pods, each := (gpus+h.NodeGPUs-1)/h.NodeGPUs, min(gpus, h.NodeGPUs)
	job := &pb.TraceJob{
		Pods: uint32(pods), Gpus: uint32(each), Cpus: math.Floor(cpuShare*h.NodeCPUs/float64(h.NodeGPUs)) * float64(each),
		DurationSeconds: drawSeconds(random, float64(baseSeconds+secondsPerGPU*gpus), gpuJobSigma),
	}
	for _, level := range h.Levels {
		switch {
		case pods == 1 || level.Nodes < pods:
		case g.Closeness == Required:
			job.RequiredLevel = level.Name
		case g.Closeness == Preferred:
			job.PreferredLevel = level.Name
		}
	}
	return job
}

func drawSize(random *rand.Rand, from []sizeShare) (gpus int) {
	total := 0
	for _, s := range from {
		total += s.share
	}
	for i, left := 0, random.IntN(total); left >= 0; i++ {
		gpus, left = from[i].gpus, left-from[i].share
	}
	return gpus
}

func drawSeconds(random *rand.Rand, mean, sigma float64) float64 {
	return min(math.Ceil(mean*math.Exp(sigma*random.NormFloat64()-sigma*sigma/2)), longestSeconds)
}
