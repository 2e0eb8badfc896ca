// Package simulation replays jobs and node faults on a cluster in virtual time, and measures how well
// a scheduling policy does. It runs Isoline's own queue, placement and plans, or simple models of other
// schedulers. It does no I/O and reads no clock, so the same input gives the same output.
//
// Binding, starting and stopping pods take no time. A job that loses a pod loses them all, and queues again.
package simulation

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// namespace is that of the simulated jobs. No real one has such a name.
const namespace = "(simulated)"

// Options is a simulation's input, besides the cluster. Jobs and faults must be within the limits of package trace.
type Options struct {
	Jobs     []*pb.TraceJob
	Faults   []trace.Fault
	Policies []Policy
	// Checkpoint is how often a job saves its work. With 0, an interrupted job starts from the beginning.
	Checkpoint time.Duration
	// DefragInterval is the time between two plans of the policy that defragments. It must be positive for that one.
	DefragInterval time.Duration
	// Measure is the time, from the start, that averages are taken over. With 0, it is until the last job ends.
	Measure time.Duration
	// Progress, if set, is called whenever a policy is done with a job. It may be called from several goroutines.
	Progress func()
}

// Run simulates each policy. It returns an error for a level or a node that the cluster lacks.
func (c *Cluster) Run(ctx context.Context, options Options) (*pb.Simulation, error) {
	refusals, notes, err := c.checkJobs(ctx, options.Jobs)
	if err != nil {
		return nil, err
	}
	for _, f := range options.Faults {
		if c.state.Node(f.Node) == nil {
			return nil, fmt.Errorf("a fault is of the node %.253q, which the cluster lacks", f.Node)
		}
	}
	report := &pb.Simulation{Nodes: uint32(len(c.nodes)), Notes: slices.Concat(c.notes, notes), Policies: make([]*pb.PolicyResult, len(options.Policies))}
	for _, n := range c.nodes {
		report.Gpus += uint32(n.gpus)
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, policy := range options.Policies {
		group.Go(func() error {
			r := newReplay(c, policy.new(c, options), options, refusals)
			if err := r.run(ctx); err != nil {
				return err
			}
			result := r.measure()
			result.Name, result.Description, report.Policies[i] = policy.Name, policy.Description, result
			if i == 0 {
				report.Jobs = r.describeJobs()
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return report, nil
}

// shape is all that decides where a job fits.
type shape struct {
	pods                int
	request             resources
	required, preferred string
}

func shapeOf(j *pb.TraceJob) shape {
	return shape{int(j.Pods), resources{int64(j.Gpus), int64(math.Ceil(j.Cpus * 1000)), 1}, j.RequiredLevel, j.PreferredLevel}
}

func (c *Cluster) podSpec(s shape) *pb.PodSpec {
	spec := &pb.PodSpec{Requests: map[string]int64{}, Tolerations: c.tolerations}
	if s.request.gpus > 0 {
		spec.Requests[c.gpuResource] = s.request.gpus
	}
	if s.request.milliCPUs > 0 {
		spec.Requests["cpu"] = s.request.milliCPUs
	}
	return spec
}

// checkJobs says, by shape, why jobs would not fit even if they were alone. No policy is given
// those, so that all have the same work, and none is held up for ever.
func (c *Cluster) checkJobs(ctx context.Context, jobs []*pb.TraceJob) (refusals map[shape]string, notes []string, err error) {
	refusals, snapshot := map[shape]string{}, c.snapshot()
	for _, j := range jobs {
		s := shapeOf(j)
		if _, checked := refusals[s]; checked {
			continue
		}
		if j.Gpus > 0 && c.gpuResource == "" {
			return nil, nil, fmt.Errorf("job %.64q asks for GPUs, but no node has any as an extended resource such as nvidia.com/gpu; see --accelerators", j.Name)
		}
		answer, err := c.placeAlone(ctx, snapshot, &job{TraceJob: j, shape: s})
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("job %.64q: %w", j.Name, err)
		case answer.Report.Verdict == pb.Verdict_VERDICT_UNKNOWN_LEVEL:
			return nil, nil, fmt.Errorf("job %.64q: %s", j.Name, answer.Report.Summary)
		case answer.Fits():
			refusals[s] = ""
		default:
			refusals[s] = "it would not fit even alone: " + answer.Report.Summary
		}
		for _, warning := range answer.Report.Warnings {
			if note := "For some jobs, " + warning + "."; !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
		}
	}
	return refusals, notes, nil
}

// placeAlone reads a job's objects as the queue would, and places them.
func (c *Cluster) placeAlone(ctx context.Context, snapshot *placement.Snapshot, j *job) (*placement.Placement, error) {
	o := &jobObjects{job: j, owner: newOwner(j, 0)}
	o.createPods(c.podSpec(j.shape), 0, epoch)
	gang, err := workload.FromPods(o.pods, o.owner)
	if err != nil {
		return nil, err
	}
	return snapshot.Place(ctx, gang, placement.PlaceOptions{AnyNodes: true})
}

func seconds(n float64) time.Duration { return time.Duration(math.Round(n*1000)) * time.Millisecond }
