package query

import (
	"iter"
	"runtime"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/isoline-project/isoline/internal/panics"
	"github.com/isoline-project/isoline/services/topology/view"
)

// spareWorkers bounds the goroutines that all calls together may add to their own. A call that gets none works alone.
var spareWorkers = semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0) - 1))

// mapViews returns an answer for each view, in order, or the error of the first that has one. If parallel
// is set, it may ask about several views at once.
func mapViews[T any](views iter.Seq2[*view.View, error], parallel bool, ask func(*view.View) (T, error)) ([]T, error) {
	next, stop := iter.Pull2(views)
	defer stop()
	m := &viewMapper[T]{ask: ask, parallel: parallel, next: next}
	m.work()
	m.workers.Wait()

	answers := make([]T, len(m.results))
	for i, r := range m.results {
		if panics.Is(r.err) {
			panic(r.err) // in the call's own goroutine, where the server recovers from it
		} else if r.err != nil {
			return nil, r.err
		}
		answers[i] = r.answer
	}
	return answers, nil
}

type viewMapper[T any] struct {
	ask      func(*view.View) (T, error)
	parallel bool
	workers  sync.WaitGroup

	mu      sync.Mutex
	next    func() (*view.View, error, bool)
	results []*viewResult[T]
	// done is set after the last view, or after an error.
	done bool
}

type viewResult[T any] struct {
	answer T
	err    error
}

// work answers for one view after another, until none is left.
func (m *viewMapper[T]) work() {
	for v, r := m.take(); r != nil; v, r = m.take() {
		if r.err == nil {
			r.err = panics.Catch(func() (err error) {
				r.answer, err = m.ask(v)
				return err
			})
		}
		if r.err != nil {
			m.mu.Lock()
			m.done = true
			m.mu.Unlock()
		}
	}
}

// take returns the next view with the place for its result, which is nil if no view is left.
func (m *viewMapper[T]) take() (v *view.View, r *viewResult[T]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.done {
		return nil, nil
	}
	r = &viewResult[T]{}
	r.err = panics.Catch(func() (err error) {
		var more bool
		v, err, more = m.next()
		m.done = !more
		return err
	})
	if m.done {
		return nil, nil
	}
	m.results = append(m.results, r)
	// Most calls are about one cluster, and would gain nothing from another goroutine.
	if m.parallel && len(m.results) > 1 && spareWorkers.TryAcquire(1) {
		m.workers.Go(func() {
			defer spareWorkers.Release(1)
			m.work()
		})
	}
	return v, r
}
