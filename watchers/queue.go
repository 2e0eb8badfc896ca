package watchers

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// A batch closes once it reaches either limit. The queue holds about two more.
const (
	batchItems = 1000
	batchBytes = 1 << 20
)

// queue carries items from all sources to the stream. When it is full they block,
// and so stop reading from the API server.
type queue struct {
	items     chan queued
	freeBytes *semaphore.Weighted
}

type queued struct {
	item  *pb.Item
	bytes int64
	at    time.Time
}

func newQueue() *queue {
	return &queue{items: make(chan queued, 2*batchItems), freeBytes: semaphore.NewWeighted(2 * batchBytes)}
}

// push drops the item if ctx ends first, as the whole run then does.
func (q *queue) push(ctx context.Context, item *pb.Item, bytes int) {
	waiting := queued{item, int64(min(bytes, batchBytes)), time.Now()}
	if q.freeBytes.Acquire(ctx, waiting.bytes) != nil {
		return
	}
	select {
	case q.items <- waiting:
	case <-ctx.Done():
	}
}

// batch returns an item that was received from q.items, and those waiting behind it.
func (q *queue) batch(first queued) []*pb.Item {
	items, bytes := []*pb.Item{first.item}, first.bytes
	for len(q.items) > 0 && len(items) < batchItems && bytes < batchBytes {
		next := <-q.items
		items, bytes = append(items, next.item), bytes+next.bytes
	}
	q.freeBytes.Release(bytes)
	return items
}
