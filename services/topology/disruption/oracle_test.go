package disruption_test

import (
	"cmp"
	"math"
	"slices"
)

// This file works out the best plans by trying everything. It uses none of Isoline's code.

// ref is one pod of a world: its job and its index there.
type ref struct{ job, pod int }

// score is the highest priority, the GPUs, the GPU-seconds and the pods.
type score [4]int

var nothing = score{math.MinInt32}

func (w world) score(evicted []ref) score {
	s := nothing
	for _, r := range evicted {
		j := w.jobs[r.job]
		gpus := j.pods[r.pod].gpus
		s = score{max(s[0], j.priority), s[1] + gpus, s[2] + max(gpus, 1)*j.age, s[3] + 1}
	}
	return s
}

// units returns the sets of pods that can be evicted together.
func (w world) units(may func(job) bool) (units [][]ref) {
	for i, j := range w.jobs {
		var all []ref
		for p := range j.pods {
			all = append(all, ref{i, p})
		}
		switch {
		case j.protected || !may(j):
		case j.service:
			units = slices.AppendSeq(units, slices.Chunk(all, 1))
		default:
			units = append(units, all)
		}
	}
	return units
}

func (w world) withinBudgets(evicted []ref) bool {
	spent := make([]int, len(w.allowed)+1)
	for _, r := range evicted {
		b := w.jobs[r.job].budget
		if spent[b]++; b > 0 && spent[b] > w.allowed[b-1] {
			return false
		}
	}
	return true
}

// evictions returns every set of pods that may be evicted, the cheapest first.
func (w world) evictions(may func(job) bool) [][]ref {
	sets := [][]ref{nil}
	for _, unit := range w.units(may) {
		for _, set := range sets {
			if larger := slices.Concat(set, unit); w.withinBudgets(larger) {
				sets = append(sets, larger)
			}
		}
	}
	slices.SortStableFunc(sets, func(a, b []ref) int {
		x, y := w.score(a), w.score(b)
		return slices.Compare(x[:], y[:])
	})
	return sets
}

const nowhere = -1

// without returns a copy in which some pods have no node.
func (w world) without(evicted []ref) world {
	w.jobs = slices.Clone(w.jobs)
	for i := range w.jobs {
		w.jobs[i].pods = slices.Clone(w.jobs[i].pods)
	}
	for _, r := range evicted {
		w.jobs[r.job].pods[r.pod].node = nowhere
	}
	return w
}

// with adds a job whose pods have no node, and returns them.
func (w world) with(j job) (world, []ref) {
	w.jobs = append(slices.Clip(w.jobs), j)
	var added []ref
	for i := range j.pods {
		added = append(added, ref{len(w.jobs) - 1, i})
	}
	return w.without(added), added
}

// accepts reports whether a pod that has no node can go on one.
func (w world) accepts(r ref, n int) bool {
	j, target := w.jobs[r.job], w.nodes[n]
	gpus, cpu := target.gpus-j.pods[r.pod].gpus, target.cpu-j.pods[r.pod].cpu
	for _, other := range w.jobs {
		for _, p := range other.pods {
			if p.node == n {
				gpus, cpu = gpus-p.gpus, cpu-p.cpu
			}
		}
	}
	return gpus >= 0 && cpu >= 0 && !target.cordoned && !slices.ContainsFunc(j.pods, func(p pod) bool {
		return p.node != nowhere && (j.apart && p.node == n || j.level == "rack" && w.nodes[p.node].rack != target.rack || j.level == "block" && w.nodes[p.node].block != target.block)
	})
}

// anyLayout gives some pods nodes in every way, until a test passes.
func (w world) anyLayout(waiting []ref, closed []int, test func() bool) bool {
	if len(waiting) == 0 {
		return test()
	}
	p := &w.jobs[waiting[0].job].pods[waiting[0].pod]
	for n := range w.nodes {
		if !slices.Contains(closed, n) && w.accepts(waiting[0], n) {
			p.node = n
			found := w.anyLayout(waiting[1:], closed, test)
			if p.node = nowhere; found {
				return true
			}
		}
	}
	return false
}

func always() bool { return true }

// cheapest returns the cost of making way for a job, or false if there is no way.
func (w world) cheapest(j job, relocating bool) (score, bool) {
	for _, evicted := range w.evictions(func(victim job) bool { return relocating || victim.priority < j.priority }) {
		after, waiting := w.without(evicted).with(j)
		if relocating {
			waiting = append(waiting, evicted...)
		}
		if after.anyLayout(waiting, nil, always) {
			return w.score(evicted), true
		}
	}
	return nothing, false
}

// drain returns the cost of a drain, or false if it is not feasible.
func (w world) drain(nodes []int) (score, bool) {
	var evicted []ref
	for _, j := range w.jobs {
		if j.protected && slices.ContainsFunc(j.pods, func(p pod) bool { return slices.Contains(nodes, p.node) }) {
			return nothing, false
		}
	}
	for _, unit := range w.units(func(job) bool { return true }) {
		if slices.ContainsFunc(unit, func(r ref) bool { return slices.Contains(nodes, w.jobs[r.job].pods[r.pod].node) }) {
			evicted = append(evicted, unit...)
		}
	}
	return w.score(evicted), w.withinBudgets(evicted) && w.without(evicted).anyLayout(evicted, nodes, always)
}

// free counts the free nodes and racks.
func (w world) free() (counts [2]int) {
	busy := make([]bool, len(w.nodes))
	for _, j := range w.jobs {
		for _, p := range j.pods {
			busy[p.node] = busy[p.node] || p.gpus > 0
		}
	}
	racks := map[int]bool{}
	for i, n := range w.nodes {
		if n.cordoned {
			continue
		}
		if wasFree, seen := racks[n.rack]; !seen || wasFree {
			racks[n.rack] = !busy[i]
		}
		if !busy[i] {
			counts[0]++
		}
	}
	for _, free := range racks {
		if free {
			counts[1]++
		}
	}
	return counts
}

// consolidate returns the most free nodes and racks that moves can leave, and the least that this costs.
func (w world) consolidate() (most [2]int, cost score) {
	most, cost = w.free(), nothing
	for _, evicted := range w.evictions(func(job) bool { return true }) {
		after := w.without(evicted)
		after.anyLayout(evicted, nil, func() bool {
			if free := after.free(); cmp.Or(free[0]-most[0], free[1]-most[1]) > 0 {
				most, cost = free, w.score(evicted)
			}
			return false
		})
	}
	return most, cost
}

// spareGPUs is those of the nodes that take pods, less those of all pods that are or must go there.
func (w world) spareGPUs() (spare int) {
	for _, n := range w.nodes {
		if !n.cordoned {
			spare += n.gpus
		}
	}
	for _, j := range w.jobs {
		for _, p := range j.pods {
			if p.node == nowhere || !w.nodes[p.node].cordoned {
				spare -= p.gpus
			}
		}
	}
	return spare
}

// grow returns the fewest nodes, and then GPUs, to add for a job. Each is a copy of a node. It returns false if none would do.
func (w world) grow(j job) (least [2]int, found bool) {
	var add func(w world, from int, added [2]int)
	originals := len(w.nodes)
	add = func(w world, from int, added [2]int) {
		if after, waiting := w.with(j); after.anyLayout(waiting, nil, always) {
			if !found || slices.Compare(added[:], least[:]) < 0 {
				least, found = added, true
			}
			return
		}
		for i := from; i < originals && added[0] < len(j.pods); i++ {
			larger, copied := w, w.nodes[i]
			copied.cordoned = false
			larger.nodes = append(slices.Clip(w.nodes), copied)
			add(larger, i, [2]int{added[0] + 1, added[1] + copied.gpus})
		}
	}
	add(w, 0, [2]int{})
	return least, found
}
