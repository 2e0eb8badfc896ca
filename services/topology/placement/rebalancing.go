package placement

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

const (
	// rebalancePatience multiplies an attempt's patience, as a step here is cheaper than one of packing.
	rebalancePatience = 20
	// maxMixes bounds the mixes that are kept for one node.
	maxMixes = 4000

	// surplusValue is what a pod beyond the gang's needs is worth, against one that is missing.
	surplusValue = 0.9
	// priceRise is how much dearer a class gets in each step in which it is short.
	priceRise = 0.01
	// costNoise lets a step take a mix that is nearly the best. The average price is 1.
	costNoise = 0.15
)

// rebalance places pods of several classes that together need nearly all the capacity under p.
//
// It is a local search over mixes. A mix says how many pods of each class one node holds, and
// leaves no space for another. Each node has one at all times, and the aim is that they add up
// to the gang. A step gives one node the mix that best meets what the others leave, by a price
// for each class. The price of a class that is still short then rises.
func (s *search) rebalance(all []*podsOfClass, p *treeNode, next func() bool) bool {
	budget := s.attempt.patience * rebalancePatience
	spend := func(work int) bool {
		budget -= work
		s.attempt.gaveUp = s.attempt.gaveUp || budget < 0 || !s.spend(work)
		return !s.attempt.gaveUp
	}
	b := newBalance(all)
	if !b.addNodes(p, spend) {
		return false
	}
	for slices.Max(b.missing) > 0 {
		if !spend(b.step()) {
			return false
		}
	}

	// The other constraints have their say only now.
	start := len(s.question.assignments)
	if s.assignMixes(b, all) && next() {
		return true
	}
	s.tree.rewind(start)
	return false
}

func (s *search) assignMixes(b *balance, all []*podsOfClass) bool {
	for class, own := range all {
		pods := own.pods
		for _, node := range b.nodes {
			for range min(node.mix[class], len(pods)) {
				if !s.tryNode(pods[0], node.place) {
					return false
				}
				pods = pods[1:]
			}
		}
	}
	return true
}

// balance is the state of one rebalancing. Its slices are by position in classes.
type balance struct {
	classes []*podsOfClass
	nodes   []*mixedNode
	// missing is how many pods the nodes' mixes lack. It is negative where they have more than enough.
	missing []int
	prices  []float64
	random  *rand.Rand
}

type mixedNode struct {
	place *treeNode
	mix   []int
	// mixes is shared by the nodes that are alike.
	mixes [][]int
}

func newBalance(classes []*podsOfClass) *balance {
	b := &balance{classes: classes, random: newRandom()}
	for _, own := range classes {
		b.missing, b.prices = append(b.missing, len(own.pods)), append(b.prices, 1)
	}
	return b
}

// addNodes gives each node under p its mixes, and reports whether the work sufficed.
func (b *balance) addNodes(p *treeNode, spend func(int) bool) bool {
	var classes []*podClass
	for _, own := range b.classes {
		classes = append(classes, own.class)
	}
	known := map[string][][]int{}
	for leaf := range p.leaves(classes) {
		limits := make([]int, len(classes))
		for i, own := range b.classes {
			limits[i] = min(own.class.capacity[leaf.index], len(own.pods))
		}
		key := fmt.Sprint(limits, leaf.node.Available)
		if known[key] == nil {
			m := &mixer{classes: classes, node: leaf.node, limits: limits, mix: make([]int, len(classes))}
			known[key] = m.mixes(b.random)
			if !spend(m.work) {
				return false
			}
		}
		node := &mixedNode{place: leaf, mix: make([]int, len(classes)), mixes: known[key]}
		b.nodes = append(b.nodes, node)
		b.give(node, node.mixes[b.random.IntN(len(node.mixes))])
	}
	return len(b.nodes) > 0
}

func (b *balance) give(node *mixedNode, mix []int) {
	for i := range b.missing {
		b.missing[i] += node.mix[i] - mix[i]
	}
	node.mix = mix
}

// step improves one node's mix, and returns its work.
func (b *balance) step() (work int) {
	node := b.nodes[b.random.IntN(len(b.nodes))]
	best, lowest := node.mix, math.Inf(+1)
	for _, mix := range node.mixes {
		cost := 0.0
		for i, price := range b.prices {
			missing := float64(b.missing[i] + node.mix[i] - mix[i])
			if missing < 0 {
				missing *= surplusValue
			}
			cost += price * missing
		}
		cost += costNoise * b.random.Float64()
		if cost < lowest {
			best, lowest = mix, cost
		}
	}
	b.give(node, best)

	sum := 0.0
	for i, missing := range b.missing {
		if missing > 0 {
			b.prices[i] *= 1 + priceRise
		}
		sum += b.prices[i]
	}
	for i := range b.prices {
		b.prices[i] = max(b.prices[i]*float64(len(b.prices))/sum, 1e-3)
	}
	return len(node.mixes)
}

// mixer lists the mixes of one node. It changes the node's resources meanwhile.
type mixer struct {
	classes []*podClass
	node    *framework.NodeInfo
	limits  []int
	mix     []int
	found   [][]int
	work    int
}

// mixes returns all if they are few, and otherwise a random sample.
func (m *mixer) mixes(random *rand.Rand) [][]int {
	if m.enumerate(0) {
		return m.found
	}
	m.found = nil
	for range maxMixes / 4 {
		m.sample(random)
	}
	return m.found
}

func (m *mixer) space(class int) int {
	m.work++
	return m.classes[class].copies(m.node, m.limits[class]-m.mix[class])
}

func (m *mixer) add(class, pods int) {
	m.mix[class] += pods
	m.classes[class].charge(m.node, int64(pods))
}

// enumerate completes the mix in every way from one class on, unless there are too many.
func (m *mixer) enumerate(class int) bool {
	if class == len(m.classes) {
		for other := range m.classes {
			if m.space(other) > 0 {
				return m.work < 20*maxMixes
			}
		}
		m.found = append(m.found, slices.Clone(m.mix))
		return len(m.found) < maxMixes
	}
	most, least := m.space(class), 0
	if class == len(m.classes)-1 {
		least = most
	}
	for pods := most; pods >= least; pods-- {
		m.add(class, pods)
		ok := m.enumerate(class + 1)
		m.add(class, -pods)
		if !ok {
			return false
		}
	}
	return true
}

// sample adds random numbers of random classes until no pod fits.
func (m *mixer) sample(random *rand.Rand) {
	open := random.Perm(len(m.classes))
	for len(open) > 0 {
		i := random.IntN(len(open))
		if space := m.space(open[i]); space > 0 {
			m.add(open[i], 1+random.IntN(1+space/len(open))%space)
		} else {
			open = slices.Delete(open, i, i+1)
		}
	}
	m.found = append(m.found, slices.Clone(m.mix))
	for class, pods := range m.found[len(m.found)-1] {
		m.add(class, -pods)
	}
}
