package disruption

import (
	"cmp"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// The largest cluster for which a consolidation tries every set of nodes to free and of candidates to move.
const (
	maxExhaustiveNodes      = 12
	maxExhaustiveCandidates = 14
)

// moveSet is some candidates, as bits, with their cost.
type moveSet struct {
	members  uint
	priority int32
	cost     cost
}

func (a moveSet) compare(b moveSet) int {
	return cmp.Or(cmp.Compare(a.priority, b.priority), a.cost.compare(b.cost))
}

func (a moveSet) with(priority int32, c cost) moveSet {
	return moveSet{a.members, max(a.priority, priority), a.cost.plus(c)}
}

var noMoves = moveSet{priority: math.MinInt32}

func pick[T any](all []T, members uint) (picked []T) {
	for i, one := range all {
		if members&(1<<i) != 0 {
			picked = append(picked, one)
		}
	}
	return picked
}

// exhaustive improves on an arrangement for a small cluster, and reports whether there is certainly none better.
func (c *consolidation) exhaustive(best arrangement, freeNow *roaring.Bitmap) (_ arrangement, proven bool) {
	if len(c.candidates) == 0 || len(c.counted) == 0 {
		return best, true
	}
	if len(c.counted) > maxExhaustiveNodes || len(c.candidates) > maxExhaustiveCandidates {
		return best, false
	}
	bestBenefit, bestMoves := c.benefitOf(best.free), noMoves
	for _, v := range best.victims {
		bestMoves = bestMoves.with(v.Workload.Priority, v.cost)
	}
	sets, limit, proven := c.moveSets(), c.workDone()+c.proofWork(), true

	for _, target := range c.targets(freeNow) {
		gain := c.benefitOf(target).compare(bestBenefit)
		if gain < 0 {
			break
		}
		within := roaring.AndNot(c.state.AllNodes(), target)
		for _, set := range sets {
			if gain == 0 && set.compare(bestMoves) >= 0 {
				break
			}
			if c.work++; c.exhausted(limit) {
				return best, false
			}
			moving := pick(c.candidates, set.members)
			if !c.clears(moving, target) {
				continue
			}
			r := c.relocate(victimsOf(moving), nil, nil, within)
			if len(r.stuck) == 0 {
				if steps, ok := c.order(r, nil); ok {
					best, bestBenefit, bestMoves = arrangement{r.victims, steps, target}, c.benefitOf(target), set
					break
				}
			}
			proven = proven && r.certain
		}
	}
	return best, proven
}

// moveSets returns the sets of candidates that the budgets allow, the cheapest first.
func (c *consolidation) moveSets() []moveSet {
	var sets []moveSet
	var extend func(set moveSet, from int)
	extend = func(set moveSet, from int) {
		sets = append(sets, set)
		for i := from; i < len(c.candidates); i++ {
			if one := c.candidates[i]; affordable(one.charges) {
				spend(one.charges, +1)
				larger := set.with(one.workload.Priority, one.cost)
				larger.members |= 1 << i
				extend(larger, i+1)
				spend(one.charges, -1)
			}
		}
	}
	extend(noMoves, 0)
	slices.SortStableFunc(sets, moveSet.compare)
	return sets
}

// targets returns the sets of nodes that might all be free, the best first.
func (c *consolidation) targets(freeNow *roaring.Bitmap) []*roaring.Bitmap {
	unused := 0
	for _, use := range c.counted {
		unused += max(use.gpus-use.usedAtFirst, 0)
	}
	type target struct {
		nodes *roaring.Bitmap
		benefit
	}
	var all []target
	for members := range uint(1) << len(c.counted) {
		nodes, gpus := roaring.New(), 0
		for _, use := range pick(c.counted, members) {
			nodes.Add(use.node.ID)
			gpus += use.gpus
		}
		if b := c.benefitOf(nodes); gpus <= unused && b.compare(c.benefitOf(freeNow)) > 0 {
			all = append(all, target{nodes, b})
		}
	}
	slices.SortStableFunc(all, func(a, b target) int { return b.compare(a.benefit) })
	targets := make([]*roaring.Bitmap, len(all))
	for i, t := range all {
		targets[i] = t.nodes
	}
	return targets
}

// clears reports whether some candidates are all that uses some nodes.
func (c *consolidation) clears(moving []*candidate, nodes *roaring.Bitmap) bool {
	left := 0
	for id := range roaring.Values(nodes) {
		left += c.byID[id].usedAtFirst
	}
	for _, one := range moving {
		for _, pod := range one.pods {
			if nodes.Contains(pod.Node.ID) {
				left -= c.weight(pod.GPUs, false)
			}
		}
	}
	return left == 0
}
