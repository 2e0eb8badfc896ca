package fleet

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/services/topology/fleet/room"
)

// waitingList holds the bindings that more capacity could help, by the shape of their
// replicas. A recheck costs one count for each shape, however many bindings wait.
type waitingList struct {
	shapes map[room.ShapeID]*queue
	queues map[fact.Key]*queue
}

type queue struct {
	shape    room.Shape
	bindings sets.Set[fact.Key]
	// seen is the least capacity in each cluster that any of the bindings was refused on.
	seen map[string]int64
}

func newWaitingList() waitingList {
	return waitingList{map[room.ShapeID]*queue{}, map[fact.Key]*queue{}}
}

func (w waitingList) add(key fact.Key, shape room.Shape, seen map[string]int64) {
	q := w.shapes[shape.ID]
	if q == nil {
		q = &queue{shape, sets.New[fact.Key](), map[string]int64{}}
		w.shapes[shape.ID] = q
	}
	q.bindings.Insert(key)
	w.queues[key] = q
	for cluster, n := range seen {
		if least, ok := q.seen[cluster]; !ok || n < least {
			q.seen[cluster] = n
		}
	}
}

func (w waitingList) remove(key fact.Key) {
	q := w.queues[key]
	if q == nil {
		return
	}
	delete(w.queues, key)
	if q.bindings.Delete(key).Len() == 0 {
		delete(w.shapes, q.shape.ID)
	}
}

// wake adds to dirty the bindings for which some cluster has gained capacity. The
// caller must remove them, and add again those that still wait.
func (w waitingList) wake(capacityFor func(room.Shape, string) int64, dirty sets.Set[fact.Key]) {
	for _, q := range w.shapes {
		for cluster, least := range q.seen {
			if capacityFor(q.shape, cluster) > least {
				maps.Copy(dirty, q.bindings)
				clear(q.seen)
				break
			}
		}
	}
}
