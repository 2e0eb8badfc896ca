package past

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/isoline-project/isoline/services/topology/view"
)

const (
	// maxWait is how long a question waits while the cache is full.
	maxWait  = 10 * time.Second
	keepIdle = 5 * time.Minute
)

// ErrFull means that every past state that may be in memory is in use.
var ErrFull = errors.New("too many queries about the past are running")

// stateID names a state by its entry's id, which a restored database does not reuse.
type stateID struct {
	cluster string
	entry   int64
}

// viewCache holds a limited number of views. One that is not in use is evicted for a new
// one, the longest idle first.
type viewCache struct {
	limit int

	mu    sync.Mutex
	views map[stateID]*cachedView
	// changed is closed and replaced when a view is built or a user is done.
	changed chan struct{}
}

type cachedView struct {
	view     *view.View // nil while its first user builds it
	users    int
	lastUsed time.Time
}

func newViewCache(limit int) *viewCache {
	return &viewCache{limit: limit, views: map[stateID]*cachedView{}, changed: make(chan struct{})}
}

// withView passes a view to use, and builds it first if the cache lacks it. Those who
// want the same view share one build; if that fails, the next of them tries.
func (s *viewCache) withView(ctx context.Context, id stateID, build func() (*view.View, error), use func(*view.View)) error {
	p, err := s.await(ctx, id)
	if err != nil {
		return err
	}
	defer s.update(func() {
		if p.users, p.lastUsed = p.users-1, time.Now(); p.view == nil {
			delete(s.views, id)
		}
	})
	if p.view == nil {
		v, err := build()
		if err != nil {
			return err
		}
		s.update(func() { p.view = v })
	}
	use(p.view)
	return nil
}

func (s *viewCache) await(ctx context.Context, id stateID) (*cachedView, error) {
	deadline := time.Now().Add(maxWait)
	for {
		p, full, changed := s.take(id)
		if p != nil {
			return p, nil
		}
		var timeout <-chan time.Time
		if full {
			timeout = time.After(time.Until(deadline))
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timeout:
			return nil, fmt.Errorf("%w: all %d past states stayed in use for %s; try again, or raise --past-states", ErrFull, s.limit, maxWait)
		}
	}
}

// take returns nil if the cache is full, or if another is building the view.
func (s *viewCache) take(id stateID) (p *cachedView, full bool, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch p = s.views[id]; {
	case p == nil && len(s.views) == s.limit && !s.evict():
		return nil, true, s.changed
	case p == nil:
		p = &cachedView{}
		s.views[id] = p
	case p.view == nil:
		return nil, false, s.changed
	}
	p.users++
	return p, false, nil
}

// evict needs s.mu.
func (s *viewCache) evict() bool {
	var (
		oldest *cachedView
		victim stateID
	)
	for id, p := range s.views {
		if p.users == 0 && (oldest == nil || p.lastUsed.Before(oldest.lastUsed)) {
			oldest, victim = p, id
		}
	}
	delete(s.views, victim)
	return oldest != nil
}

func (s *viewCache) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *viewCache) dropIdle(now time.Time) {
	s.update(func() {
		maps.DeleteFunc(s.views, func(_ stateID, p *cachedView) bool { return p.users == 0 && now.Sub(p.lastUsed) >= keepIdle })
	})
}

func (s *viewCache) len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.views)
}
