package simulation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Policy is a way to schedule jobs.
type Policy struct {
	Name, Description string

	new func(*Cluster, Options) scheduler
}

// Policies lists them all. Those that begin with "isoline" run the product's own code.
var Policies = []Policy{
	{"isoline", "Isoline's queue and placement, as with --write gangs", isolineWith(features{})},
	{"isoline-preempt", "The same as isoline, with preemption, as with --write gangs,evictions", isolineWith(features{preempts: true})},
	{"isoline-defrag", "The same as isoline, and `plan defrag` is carried out at intervals", isolineWith(features{defragments: true})},
	{"isoline-short-first", "The same as isoline, with --gang-short-first", isolineWith(features{shortFirst: true})},
	{"isoline-no-limits", "The same as isoline, but jobs do not tell it their time limits, so nothing is backfilled", isolineWith(features{hidesLimits: true})},
	{"blind", "A model of topology-blind packing: best-effort FIFO, fullest nodes first, and levels ignored", modelOf(packBlindly, bestEffortFIFO)},
	{"kueue-strict", "A model of Kueue's topology-aware scheduling: best fit, with StrictFIFO", modelOf(bestFit, strictFIFO)},
	{"kueue-best-effort", "A model of Kueue's topology-aware scheduling: best fit, with BestEffortFIFO", modelOf(bestFit, bestEffortFIFO)},
}

// PolicyNames lists the names of [Policies].
func PolicyNames() (names []string) {
	for _, p := range Policies {
		names = append(names, p.Name)
	}
	return names
}

// PolicyNamed finds one of [Policies].
func PolicyNamed(name string) (Policy, error) {
	if i := slices.Index(PolicyNames(), name); i >= 0 {
		return Policies[i], nil
	}
	return Policy{}, fmt.Errorf("%.64q is not a policy; choose from %s", name, strings.Join(PolicyNames(), ", "))
}

// scheduler is one policy at work on one cluster. Nodes are given by their position in [Cluster.nodes].
type scheduler interface {
	// enqueue adds a job that is new, or that was interrupted and starts again.
	enqueue(j *job, now time.Duration)
	// stop frees the nodes of a running job.
	stop(j *job)
	setReady(node int, ready bool)
	// decide has already counted the jobs that it starts or moves on their new nodes. Those that it evicts still run.
	decide(ctx context.Context, now time.Duration) (decisions, error)
}

// decisions is what a scheduler does at one time.
type decisions struct {
	started, moved []assignment
	evicted        []*job
	// defragmented is true if a defragmentation was planned, even one that moves nothing.
	defragmented bool
	// wake is when to decide again though nothing happens, which may be at once, or else never.
	wake time.Duration
}

// assignment is a job with a node for each of its pods, by rank.
type assignment struct {
	job   *job
	nodes []int
}
