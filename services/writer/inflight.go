package writer

import (
	"context"
	"sync"
)

// inflight counts the writes under way. The zero value has none.
type inflight struct {
	mu     sync.Mutex
	writes int
	// next closes when writes returns to zero.
	next chan struct{}
}

// begin counts a write until the returned function is called.
func (f *inflight) begin() (done func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.writes++; f.writes == 1 {
		f.next = make(chan struct{})
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.writes--; f.writes == 0 {
			close(f.next)
		}
	}
}

// wait returns once no write is under way, or when ctx ends.
func (f *inflight) wait(ctx context.Context) {
	f.mu.Lock()
	busy, next := f.writes > 0, f.next
	f.mu.Unlock()
	if busy {
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}
