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
	// patience is how long a question waits for a place on a full shelf.
	patience = 10 * time.Second
	keepIdle = 5 * time.Minute
)

// ErrFull means that every past state that may be in memory is in use.
var ErrFull = errors.New("no room for another past state")

// stateID names a state by its entry's id, which a restored database does not reuse.
type stateID struct {
	cluster string
	entry   int64
}

// shelf holds a limited number of views. One that is not in use gives way to a new
// one, the longest idle first.
type shelf struct {
	limit int

	mu     sync.Mutex
	places map[stateID]*place
	// changed is closed and replaced when a place is filled or left.
	changed chan struct{}
}

type place struct {
	view  *view.View // nil while its first user builds it
	users int
	left  time.Time
}

func newShelf(limit int) *shelf {
	return &shelf{limit: limit, places: map[stateID]*place{}, changed: make(chan struct{})}
}

// lend passes a view to use, and builds it first if the shelf lacks it. Those who
// want the same view share one build; if that fails, the next of them tries.
func (s *shelf) lend(ctx context.Context, id stateID, build func() (*view.View, error), use func(*view.View)) error {
	p, err := s.await(ctx, id)
	if err != nil {
		return err
	}
	defer s.update(func() {
		if p.users, p.left = p.users-1, time.Now(); p.view == nil {
			delete(s.places, id)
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

func (s *shelf) await(ctx context.Context, id stateID) (*place, error) {
	deadline := time.Now().Add(patience)
	for {
		p, full, changed := s.take(id)
		if p != nil {
			return p, nil
		}
		var givenUp <-chan time.Time
		if full {
			givenUp = time.After(time.Until(deadline))
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-givenUp:
			return nil, fmt.Errorf("%w: the limit of %d stayed in use for %s; try again, or raise --past-states", ErrFull, s.limit, patience)
		}
	}
}

// take returns no place if the shelf is full, or if another is building the view.
func (s *shelf) take(id stateID) (p *place, full bool, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch p = s.places[id]; {
	case p == nil && len(s.places) == s.limit && !s.evict():
		return nil, true, s.changed
	case p == nil:
		p = &place{}
		s.places[id] = p
	case p.view == nil:
		return nil, false, s.changed
	}
	p.users++
	return p, false, nil
}

// evict needs s.mu.
func (s *shelf) evict() bool {
	var (
		idlest *place
		victim stateID
	)
	for id, p := range s.places {
		if p.users == 0 && (idlest == nil || p.left.Before(idlest.left)) {
			idlest, victim = p, id
		}
	}
	delete(s.places, victim)
	return idlest != nil
}

func (s *shelf) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *shelf) dropIdle(now time.Time) {
	s.update(func() {
		maps.DeleteFunc(s.places, func(_ stateID, p *place) bool { return p.users == 0 && now.Sub(p.left) >= keepIdle })
	})
}

func (s *shelf) len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.places)
}
