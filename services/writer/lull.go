package writer

import (
	"context"
	"sync"
)

// lull tells when no write is under way. The zero value has none.
type lull struct {
	mu     sync.Mutex
	writes int
	// next closes when writes returns to zero.
	next chan struct{}
}

// interrupt counts a write until the returned function is called.
func (l *lull) interrupt() (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writes++; l.writes == 1 {
		l.next = make(chan struct{})
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.writes--; l.writes == 0 {
			close(l.next)
		}
	}
}

// wait returns in the next lull, or when ctx ends.
func (l *lull) wait(ctx context.Context) {
	l.mu.Lock()
	busy, next := l.writes > 0, l.next
	l.mu.Unlock()
	if busy {
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}
