package simulation

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/tidwall/btree"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	never = time.Duration(math.MaxInt64)
	// maxTime ends a simulation well before its times could overflow.
	maxTime = 200 * 365 * 24 * time.Hour
)

// job is a job of the trace under one policy.
type job struct {
	*pb.TraceJob
	shape shape
	// index is its position in the trace.
	index int
	// left is the run time that it still needs, as of the start of its last run.
	left time.Duration
	runs []run
	// running is true until its last run ends, and done once no other follows.
	running, done bool
	// refusal is why it was not given to the policy, if that is so.
	refusal string
}

// run is a time during which a job is on some nodes. While it lasts, end and cause are as expected.
type run struct {
	start, end time.Duration
	nodes      []int
	cause      pb.RunEnd
}

func (j *job) lastRun() *run { return &j.runs[len(j.runs)-1] }

func (j *job) gpus() int64 { return int64(j.Pods) * int64(j.Gpus) }

// eventType orders the events of one time.
type eventType uint8

const (
	runEnds eventType = iota
	faultStarts
	faultEnds
	jobArrives
)

type event struct {
	time time.Duration
	kind eventType
	// index is that of the job or the fault.
	index int
}

// replay takes one scheduler through a trace.
type replay struct {
	cluster   *Cluster
	scheduler scheduler
	options   Options

	now    time.Duration
	events *btree.BTreeG[event]
	jobs   []*job
	// unfinished counts the jobs that the scheduler has or will get.
	unfinished int
	// faults counts, for each node, those that it has now. JobsOn has a job once for each of its pods there.
	faults []int
	jobsOn [][]*job

	lost             float64 // in GPU-seconds
	defragmentations []*pb.Defragmentation
}

func newReplay(c *Cluster, s scheduler, options Options, refusals map[shape]string) *replay {
	r := &replay{cluster: c, scheduler: s, options: options, faults: make([]int, len(c.nodes)), jobsOn: make([][]*job, len(c.nodes))}
	r.events = btree.NewBTreeGOptions(func(a, b event) bool {
		return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.kind, b.kind), a.index-b.index) < 0
	}, btree.Options{NoLocks: true})
	for i, traced := range options.Jobs {
		j := &job{TraceJob: traced, shape: shapeOf(traced), index: i, left: seconds(traced.DurationSeconds)}
		if j.refusal = refusals[j.shape]; j.refusal == "" {
			r.events.Set(event{seconds(j.SubmitSeconds), jobArrives, i})
			r.unfinished++
		}
		r.jobs = append(r.jobs, j)
	}
	for i, f := range options.Faults {
		if _, usable := c.byName[f.Node]; usable {
			r.events.Set(event{seconds(f.StartSeconds), faultStarts, i})
			r.events.Set(event{seconds(f.StartSeconds) + seconds(f.DurationSeconds), faultEnds, i})
		}
	}
	return r
}

// run goes on until every job is done, or nothing more can happen.
func (r *replay) run(ctx context.Context) error {
	for wake := never; r.unfinished > 0; {
		next := wake
		if first, ok := r.events.Min(); ok {
			next = min(next, first.time)
		}
		if next == never {
			return nil
		} else if next > maxTime {
			return errors.New("the jobs would take more than the limit of 200 years")
		}
		r.now = max(r.now, next)
		for e, ok := r.events.Min(); ok && e.time <= r.now; e, ok = r.events.Min() {
			r.events.Delete(e)
			r.handle(e)
		}
		d, err := r.scheduler.decide(ctx, r.now)
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		r.carryOut(d)
		wake = d.wake
	}
	return nil
}

func (r *replay) handle(e event) {
	switch e.kind {
	case jobArrives:
		r.scheduler.enqueue(r.jobs[e.index], r.now)
	case runEnds:
		j := r.jobs[e.index]
		r.scheduler.stop(j)
		r.leaveNodes(j)
		j.done = true
		r.unfinished--
		if r.options.Progress != nil {
			r.options.Progress()
		}
	case faultStarts:
		node := r.cluster.byName[r.options.Faults[e.index].Node]
		r.faults[node]++
		r.scheduler.setReady(node, false)
		for len(r.jobsOn[node]) > 0 {
			r.restart(r.jobsOn[node][0], pb.RunEnd_RUN_END_NODE_FAULT)
		}
	case faultEnds:
		node := r.cluster.byName[r.options.Faults[e.index].Node]
		r.faults[node]--
		r.scheduler.setReady(node, r.faults[node] == 0)
	}
}

func (r *replay) carryOut(d decisions) {
	for _, a := range d.started {
		r.start(a)
	}
	for _, j := range d.evicted {
		r.restart(j, pb.RunEnd_RUN_END_PREEMPTED)
	}
	if !d.defragmented {
		return
	}
	record := &pb.Defragmentation{TimeSeconds: r.now.Seconds(), MovedJobs: uint32(len(d.moved)), PartlyUsedNodesBefore: r.partlyUsedNodes()}
	for _, a := range d.moved {
		r.interrupt(a.job, pb.RunEnd_RUN_END_MOVED)
		r.start(a)
	}
	record.PartlyUsedNodesAfter = r.partlyUsedNodes()
	r.defragmentations = append(r.defragmentations, record)
}

func (r *replay) start(a assignment) {
	j := a.job
	next := run{start: r.now, end: r.now + j.left, nodes: a.nodes, cause: pb.RunEnd_RUN_END_FINISHED}
	if limit := seconds(j.TimeLimitSeconds); limit > 0 && limit < j.left {
		next.end, next.cause = r.now+limit, pb.RunEnd_RUN_END_TIME_LIMIT
	}
	j.runs, j.running = append(j.runs, next), true
	r.events.Set(event{next.end, runEnds, j.index})
	for _, node := range a.nodes {
		r.jobsOn[node] = append(r.jobsOn[node], j)
	}
}

// restart interrupts a job, and queues it again.
func (r *replay) restart(j *job, cause pb.RunEnd) {
	r.scheduler.stop(j)
	r.interrupt(j, cause)
	r.scheduler.enqueue(j, r.now)
}

// interrupt cuts a job's run short. It keeps the work up to its last checkpoint.
func (r *replay) interrupt(j *job, cause pb.RunEnd) {
	last := j.lastRun()
	r.events.Delete(event{last.end, runEnds, j.index})
	last.end, last.cause = r.now, cause
	ran, saved := last.end-last.start, time.Duration(0)
	if r.options.Checkpoint > 0 {
		saved = ran.Truncate(r.options.Checkpoint)
	}
	j.left -= saved
	r.lost += (ran - saved).Seconds() * float64(j.gpus())
	r.leaveNodes(j)
}

func (r *replay) leaveNodes(j *job) {
	for _, node := range j.lastRun().nodes {
		r.jobsOn[node] = slices.DeleteFunc(r.jobsOn[node], func(other *job) bool { return other == j })
	}
	j.running = false
}

func (r *replay) partlyUsedNodes() (count uint32) {
	for i, n := range r.cluster.nodes {
		free := n.free.gpus
		for _, j := range r.jobsOn[i] {
			free -= int64(j.Gpus)
		}
		if r.faults[i] == 0 && free > 0 && free < n.gpus {
			count++
		}
	}
	return count
}

func (r *replay) describeJobs() (all []*pb.SimulatedJob) {
	for _, j := range r.jobs {
		described := &pb.SimulatedJob{Name: j.Name, SubmitSeconds: j.SubmitSeconds}
		for _, each := range j.runs {
			names := make([]string, len(each.nodes))
			for rank, node := range each.nodes {
				names[rank] = r.cluster.nodes[node].Name
			}
			described.Runs = append(described.Runs, &pb.SimulatedRun{StartSeconds: each.start.Seconds(), EndSeconds: each.end.Seconds(), Nodes: names, End: each.cause})
		}
		if len(j.runs) > 0 {
			described.StartSeconds = new(j.runs[0].start.Seconds())
		}
		if j.done {
			described.EndSeconds = new(j.lastRun().end.Seconds())
		} else {
			described.Message = cmp.Or(j.refusal, "it was still waiting when nothing else could happen")
		}
		all = append(all, described)
	}
	return all
}
