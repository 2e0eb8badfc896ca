package past

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/isoline-project/isoline/services/topology/view"
)

// use holds a state until done closes, and reports how that went.
func use(s *viewCache, entry int64, build func() (*view.View, error), done <-chan struct{}) <-chan error {
	result := make(chan error, 1)
	go func() {
		result <- s.withView(context.Background(), stateID{"c", entry}, build, func(*view.View) { <-done })
	}()
	synctest.Wait()
	return result
}

func blank() (*view.View, error) { return &view.View{}, nil }

func TestAFullCacheWaitsAndThenRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, done := newViewCache(2), make(chan struct{})
		used := use(s, 1, blank, done)
		building := use(s, 2, func() (*view.View, error) { <-done; return blank() }, done)
		if err := <-use(s, 3, blank, done); !errors.Is(err, ErrFull) {
			t.Errorf("a third state gave %v", err)
		}
		waiting := use(s, 3, blank, done)
		close(done)
		must(t, errors.Join(<-used, <-building, <-waiting))
		if s.len() != 2 {
			t.Errorf("%d states are kept", s.len())
		}
	})
}

func TestOneBuildIsSharedAndAFailedOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, done, builds := newViewCache(1), make(chan struct{}), 0
		build := func() (*view.View, error) {
			time.Sleep(2 * maxWait)
			if builds++; builds == 1 {
				return nil, context.Canceled
			}
			return blank()
		}
		first, second, third := use(s, 1, build, done), use(s, 1, build, done), use(s, 1, build, done)
		close(done)
		if err := <-first; !errors.Is(err, context.Canceled) {
			t.Errorf("the first build gave %v", err)
		}
		if must(t, errors.Join(<-second, <-third)); builds != 2 {
			t.Errorf("%d builds", builds)
		}
	})
}

func TestIdleStatesGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newViewCache(2)
		var built []int64
		for _, entry := range []int64{1, 2, 1, 3, 1, 2} {
			time.Sleep(time.Second)
			must(t, s.withView(t.Context(), stateID{"c", entry}, func() (*view.View, error) {
				built = append(built, entry)
				return blank()
			}, func(*view.View) {}))
		}
		if want := []int64{1, 2, 3, 2}; !slices.Equal(built, want) {
			t.Errorf("built %v, want %v", built, want)
		}
		if s.dropIdle(time.Now().Add(keepIdle - time.Second)); s.len() != 1 {
			t.Errorf("%d states are kept, want the one used last", s.len())
		}
	})
}
