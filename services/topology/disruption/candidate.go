package disruption

import (
	"cmp"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/running"
)

// candidate is pods that can be evicted only together: a whole workload, or one pod that it can spare.
type candidate struct {
	workload *running.Workload
	pods     []running.Pod
	cost     cost
	charges  []charge
	// refusal says why it must not be evicted, or is nil.
	refusal *pb.Blocker

	// The search fills in the rest.

	// rank is the first part of its cost. A plan costs the highest rank among its candidates.
	rank   int32
	status status
	// nodes is those on which it has something that the gang lacks, and span counts the ones in the current scope.
	nodes []*nodeSupply
	span  int
	// remote is true if it may keep the gang off other nodes than its own.
	remote bool
}

type status uint8

const (
	undecided status = iota
	chosen
	spared
)

// candidatesOf returns the ways to disturb a workload. If there is one for all its pods, that is the last.
func (p *planner) candidatesOf(w *running.Workload) (candidates []*candidate) {
	// This budget is the workload's spare pods. The whole workload spends all of it, so it is never chosen along with one of its pods.
	spare := &budget{left: w.Spare}
	add := func(pods []running.Pod, spends int) {
		c := &candidate{workload: w, pods: pods, cost: costOf(pods, p.options.Now), rank: w.Priority}
		c.charges, c.refusal = p.budgets.charges(pods)
		c.refusal = cmp.Or(unmovable(pods), c.refusal)
		if p.options.Allowed != nil && !p.options.Allowed(w) {
			c.refusal = newBlocker(pb.BlockerType_BLOCKER_TYPE_UNMOVABLE, w.String(), "is not among the workloads that may be disturbed")
		}
		if w.Spare > 0 && !w.Independent {
			c.charges = append(c.charges, charge{spare, spends})
		}
		for _, one := range c.charges {
			one.budget.candidates = append(one.budget.candidates, c)
		}
		candidates = append(candidates, c)
	}
	for i, pod := range w.Pods {
		if w.Spare > 0 && !pod.Essential {
			add(w.Pods[i:i+1], 1)
		}
	}
	if !w.Independent {
		add(w.Pods, w.Spare)
	}
	return candidates
}

func (p *planner) allCandidates() (candidates []*candidate) {
	for _, w := range p.cluster.Workloads {
		candidates = append(candidates, p.candidatesOf(w)...)
	}
	p.work += len(candidates)
	return candidates
}

func unmovable(pods []running.Pod) *pb.Blocker {
	for _, pod := range pods {
		if annotation := pod.Fact.GetPod().DoNotDisrupt; annotation != "" {
			return newBlocker(pb.BlockerType_BLOCKER_TYPE_UNMOVABLE, fact.KeyOf(pod.Fact).String(), "has the annotation %s", annotation)
		}
		if fact.Controller(pod.Fact) == nil {
			return newBlocker(pb.BlockerType_BLOCKER_TYPE_UNMOVABLE, fact.KeyOf(pod.Fact).String(), "has no controller to recreate it")
		}
	}
	return nil
}

// victimsOf joins the pods that one elastic workload loses. The victims that are the hardest to place come first.
func victimsOf(candidates []*candidate) (victims []*Victim) {
	byWorkload := map[*running.Workload]*Victim{}
	for _, c := range candidates {
		v := byWorkload[c.workload]
		if v == nil || c.workload.Independent {
			v = &Victim{Workload: c.workload}
			byWorkload[c.workload], victims = v, append(victims, v)
		}
		v.Pods, v.cost, v.candidates = append(v.Pods, c.pods...), v.cost.plus(c.cost), append(v.candidates, c)
	}
	for _, v := range victims {
		slices.SortFunc(v.Pods, byName)
	}
	slices.SortFunc(victims, hardestFirst)
	return victims
}

func hardestFirst(a, b *Victim) int {
	return cmp.Or(cmp.Compare(largestPod(b.Pods), largestPod(a.Pods)), cmp.Compare(b.cost.gpus, a.cost.gpus), byName(a.Pods[0], b.Pods[0]))
}

func byName(a, b running.Pod) int { return fact.KeyOf(a.Fact).Compare(fact.KeyOf(b.Fact)) }

func largestPod(pods []running.Pod) (gpus uint32) {
	for _, pod := range pods {
		gpus = max(gpus, pod.GPUs)
	}
	return gpus
}
