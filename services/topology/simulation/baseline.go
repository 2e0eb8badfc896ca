package simulation

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

// queueing is what a baseline does when the first job in its queue does not fit.
type queueing bool

const (
	// strictFIFO makes all others wait, and bestEffortFIFO goes on to the next.
	strictFIFO     queueing = true
	bestEffortFIFO queueing = false
)

// baseline is a model of another scheduler, written from its documented rules. It takes jobs by priority
// and then by age, and counts only GPUs, CPUs and pods. It neither reserves nodes nor preempts.
type baseline struct {
	cluster  *Cluster
	choose   nodeChooser
	queueing queueing

	queue []*job
	free  []resources
	down  []bool
	// refused is the shapes that have not fitted since capacity last came free.
	refused map[shape]bool
	levels  map[string]level
	// tieBreak orders the nodes at random, once and for all.
	tieBreak []int
}

// nodeChooser returns a node for each pod of a shape, or nil. The candidates have capacity for all of them together.
type nodeChooser func(b *baseline, s shape, candidates []candidate) []int

// candidate is a node with the number of pods that fit on it.
type candidate struct{ node, pods int }

func modelOf(choose nodeChooser, q queueing) func(*Cluster, Options) scheduler {
	return func(c *Cluster, _ Options) scheduler {
		b := &baseline{
			cluster: c, choose: choose, queueing: q, down: make([]bool, len(c.nodes)), refused: map[shape]bool{}, levels: map[string]level{},
			tieBreak: rand.New(rand.NewPCG(1, 1)).Perm(len(c.nodes)),
		}
		for _, n := range c.nodes {
			b.free = append(b.free, n.free)
		}
		return b
	}
}

func (b *baseline) enqueue(j *job, _ time.Duration) {
	behind := len(b.queue)
	for behind > 0 && b.queue[behind-1].Priority < j.Priority {
		behind--
	}
	b.queue = slices.Insert(b.queue, behind, j)
}

func (b *baseline) stop(j *job) {
	for _, node := range j.lastRun().nodes {
		b.free[node].add(j.shape.request, +1)
	}
	clear(b.refused)
}

func (b *baseline) setReady(node int, ready bool) {
	b.down[node] = !ready
	clear(b.refused)
}

func (b *baseline) decide(context.Context, time.Duration) (decisions, error) {
	d, waiting := decisions{wake: never}, b.queue[:0]
	for i, j := range b.queue {
		if nodes := b.place(j.shape); nodes != nil {
			d.started = append(d.started, assignment{j, nodes})
		} else if b.queueing == strictFIFO {
			b.queue = b.queue[i:]
			return d, nil
		} else {
			waiting = append(waiting, j)
		}
	}
	b.queue = waiting
	return d, nil
}

func (b *baseline) place(s shape) (nodes []int) {
	if b.refused[s] {
		return nil
	}
	var candidates []candidate
	for node, free := range b.free {
		if pods := free.copies(s.request); pods > 0 && !b.down[node] {
			candidates = append(candidates, candidate{node, pods})
		}
	}
	if capacity(candidates) >= s.pods {
		nodes = b.choose(b, s, candidates)
	}
	for _, node := range nodes {
		b.free[node].add(s.request, -1)
	}
	b.refused[s] = nodes == nil
	return nodes
}

func capacity(candidates []candidate) (pods int) {
	for _, c := range candidates {
		pods += c.pods
	}
	return pods
}

// fill gives pods to the candidates in their order, as many to each as fit.
func fill(candidates []candidate, pods int) (nodes []int) {
	for _, c := range candidates {
		for range min(c.pods, pods-len(nodes)) {
			nodes = append(nodes, c.node)
		}
	}
	return nodes
}

// packBlindly takes the nodes with the fewest free GPUs, as kube-scheduler's MostAllocated would.
// Like that, it knows no levels, and chooses among equal nodes at random.
func packBlindly(b *baseline, s shape, candidates []candidate) []int {
	slices.SortFunc(candidates, func(x, y candidate) int {
		return cmp.Or(cmp.Compare(b.free[x.node].gpus, b.free[y.node].gpus), b.tieBreak[x.node]-b.tieBreak[y.node])
	})
	return fill(candidates, s.pods)
}
