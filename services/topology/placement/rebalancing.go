package placement

import (
	"math/rand/v2"
	"slices"
)

const (
	// rebalancePatience multiplies an attempt's patience, as a step here is cheaper than one of packing.
	rebalancePatience = 20
	// rebalancePartners is how many other nodes are considered for one move.
	rebalancePartners = 32
)

// rebalance places pods of several classes that together need nearly all the capacity under p.
//
// It is a local search. It deals the pods to the nodes, whatever their resources. Then it
// moves a pod off an overfull node, or swaps it for another, wherever that lowers the weighted
// excess. Where nothing does, that node's weight rises, which pushes its excess elsewhere.
func (s *search) rebalance(all []*podsOfClass, p *treeNode, next func() bool) bool {
	b := newBins(all, p, len(s.question.snapshot.pods.Resources()))
	if !b.deal() {
		return false
	}
	for budget := s.attempt.patience * rebalancePatience; len(b.overfull) > 0; {
		work := b.step()
		budget -= work
		if budget < 0 || !s.spend(work) {
			s.attempt.gaveUp = true
			return false
		}
	}

	// The other constraints have their say only now.
	start := len(s.question.assignments)
	if s.assignBins(b, all) && next() {
		return true
	}
	s.tree.rewind(start)
	return false
}

func (s *search) assignBins(b *bins, all []*podsOfClass) bool {
	for class, own := range all {
		pods := own.pods
		for _, bin := range b.bins {
			for range bin.pods[class] {
				if !s.tryNode(pods[0], bin.place) {
					return false
				}
				pods = pods[1:]
			}
		}
	}
	return true
}

// bins is the state of one rebalancing. Classes are numbered as in its list of pods, and
// amounts are in units of an average node.
type bins struct {
	bins     []*bin
	overfull []*bin
	counts   []int
	// requests is by class and resource. Its last row is all zeros, and stands for no pod.
	requests [][]float64
	random   *rand.Rand
}

// bin is one node.
type bin struct {
	place *treeNode
	// pods and maxPods are by class.
	pods, maxPods []int
	// spare is by resource, and is negative where the node is overfull.
	spare  []float64
	weight float64
}

func newBins(all []*podsOfClass, p *treeNode, resources int) *bins {
	b := &bins{random: newRandom()}
	var classes []*podClass
	for _, own := range all {
		classes, b.counts = append(classes, own.class), append(b.counts, len(own.pods))
	}
	units := make([]float64, resources)
	for leaf := range p.leaves(classes) {
		node := &bin{place: leaf, pods: make([]int, len(classes)), weight: 1}
		for _, class := range classes {
			node.maxPods = append(node.maxPods, class.capacity[leaf.index])
		}
		for i, amount := range leaf.node.Available {
			node.spare = append(node.spare, float64(max(amount, 0)))
			units[i] += node.spare[i]
		}
		b.bins = append(b.bins, node)
	}
	for i := range units {
		units[i] = max(units[i], 1) / float64(max(len(b.bins), 1))
		for _, node := range b.bins {
			node.spare[i] /= units[i]
		}
	}
	for _, class := range classes {
		row := make([]float64, resources)
		for _, r := range class.requests {
			row[r.resource] = float64(r.amount) / units[r.resource]
		}
		b.requests = append(b.requests, row)
	}
	b.requests = append(b.requests, make([]float64, resources))
	return b
}

func (b *bins) noPod() int { return len(b.counts) }

// deal gives the pods to the nodes in turn. It fails if a class has too little capacity.
func (b *bins) deal() bool {
	next := 0
	for class, count := range b.counts {
		for skipped := 0; count > 0; next = (next + 1) % len(b.bins) {
			if skipped == len(b.bins) {
				return false
			}
			if node := b.bins[next]; node.pods[class] < node.maxPods[class] {
				b.exchange(node, b.noPod(), class)
				count, skipped = count-1, 0
			} else {
				skipped++
			}
		}
	}
	return true
}

// excess returns how overfull a node would be with one pod out and another in.
func (b *bins) excess(node *bin, out, in int) (sum float64) {
	for i, spare := range node.spare {
		if over := b.requests[in][i] - b.requests[out][i] - spare; over > roundingMargin {
			sum += over
		}
	}
	// Any excess at all has a cost, or the search would spread it thinly over every node.
	const overfullCost = 0.05
	if sum > 0 {
		sum += overfullCost
	}
	return sum
}

func (b *bins) exchange(node *bin, out, in int) {
	wasOverfull := b.excess(node, b.noPod(), b.noPod()) > 0
	for i := range node.spare {
		node.spare[i] += b.requests[out][i] - b.requests[in][i]
	}
	if out != b.noPod() {
		node.pods[out]--
	}
	if in != b.noPod() {
		node.pods[in]++
	}
	switch overfull := b.excess(node, b.noPod(), b.noPod()) > 0; {
	case overfull && !wasOverfull:
		b.overfull = append(b.overfull, node)
	case wasOverfull && !overfull:
		b.overfull = slices.DeleteFunc(b.overfull, func(other *bin) bool { return other == node })
	}
}

// step makes the best exchange between one overfull node and some others, and returns its work.
func (b *bins) step() (work int) {
	from, none := b.overfull[b.random.IntN(len(b.overfull))], b.noPod()
	var (
		best            *bin
		bestOut, bestIn int
		bestChange      = -roundingMargin
		before          = b.excess(from, none, none)
		offset          = b.random.IntN(len(b.bins))
	)
	for out, count := range from.pods {
		for in := 0; in <= none && count > 0; in++ {
			if in == out || in != none && from.pods[in] == from.maxPods[in] {
				continue
			}
			gain := from.weight * (b.excess(from, out, in) - before)
			for i := 0; i < min(len(b.bins), rebalancePartners) && gain < 0; i++ {
				to := b.bins[(offset+i)%len(b.bins)]
				work++
				if to == from || to.pods[out] == to.maxPods[out] || in != none && to.pods[in] == 0 {
					continue
				}
				if change := gain + to.weight*(b.excess(to, in, out)-b.excess(to, none, none)); change < bestChange {
					best, bestOut, bestIn, bestChange = to, out, in, change
				}
			}
		}
	}
	if best == nil {
		from.weight *= 1.3
		if from.weight > 1e6 {
			for _, node := range b.bins {
				node.weight = max(node.weight/1e3, 1)
			}
		}
	} else {
		b.exchange(from, bestOut, bestIn)
		b.exchange(best, bestIn, bestOut)
	}
	return work + 1
}
