package gangs

import (
	"maps"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/services/topology/model"
)

// pendingChanges sums up the changes that a snapshot has yet to be given. It has one for each
// object, however often that has changed.
type pendingChanges map[fact.Key]model.Change

func (p pendingChanges) add(c model.Change) {
	if earlier, ok := p[c.Key]; ok {
		c.Old = earlier.Old
	}
	if c.Old == nil && c.New == nil {
		delete(p, c.Key)
	} else {
		p[c.Key] = c
	}
}

// take empties p, and returns the changes in no order.
func (p pendingChanges) take() []model.Change {
	changes := slices.Collect(maps.Values(p))
	clear(p)
	return changes
}
