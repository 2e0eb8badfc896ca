package bench

import (
	"context"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	retry "k8s.io/client-go/tools/watch"

	"github.com/isoline-project/isoline/integration/harness"
)

// sightings records when a watch first showed each effect.
type sightings struct {
	mu   sync.Mutex
	at   map[string]time.Time
	last time.Time // of any event
	// stop ends the watch before the benchmark does.
	stop func()
}

type collection[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// sight watches a collection from now on. effect names what an event shows, or returns "".
func sight[L runtime.Object](b *testing.B, objects collection[L], effect func(watch.Event) string) *sightings {
	b.Helper()
	list, err := objects.List(b.Context(), metav1.ListOptions{Limit: 1})
	harness.Must(b, err)
	version, err := meta.NewAccessor().ResourceVersion(list)
	harness.Must(b, err)
	// The API server ends a watch that falls behind in a burst.
	stream, err := retry.NewRetryWatcherWithContext(b.Context(), version, &cache.ListWatch{WatchFuncWithContext: objects.Watch})
	harness.Must(b, err)

	s := &sightings{at: map[string]time.Time{}, last: time.Now()}
	s.stop = background(b, func(ctx context.Context) {
		defer context.AfterFunc(ctx, stream.Stop)()
		for event := range stream.ResultChan() {
			if event.Type == watch.Error {
				break
			}
			s.mu.Lock()
			s.last = time.Now()
			if name := effect(event); name != "" && s.at[name].IsZero() {
				s.at[name] = s.last
			}
			s.mu.Unlock()
		}
		if ctx.Err() == nil {
			b.Error("the watch ended early")
		}
	})
	return s
}

// wait returns when an effect was seen, or the deadline and false.
func (s *sightings) wait(effect string, deadline time.Time) (time.Time, bool) {
	for ; ; time.Sleep(25 * time.Millisecond) {
		s.mu.Lock()
		at := s.at[effect]
		s.mu.Unlock()
		if !at.IsZero() {
			return at, true
		}
		if time.Now().After(deadline) {
			return deadline, false
		}
	}
}

// settle returns once the watch has been silent for a while.
func (s *sightings) settle(quiet time.Duration) {
	for {
		s.mu.Lock()
		left := quiet - time.Since(s.last)
		s.mu.Unlock()
		if left <= 0 {
			return
		}
		time.Sleep(left)
	}
}

// pace is the time between the causes of one experiment, the floor's included: an idle
// machine answers more slowly than a warm one.
const pace = 200 * time.Millisecond

// latencies brings about n causes at a steady pace, whether or not the effects keep up. It
// times each from just before the cause until its effect is seen.
func (s *sightings) latencies(b *testing.B, who subject, n int, cause func(i int) (effect string)) (took samples) {
	b.Helper()
	effects, starts := make([]string, n), make([]time.Time, n)
	ticks := time.NewTicker(pace)
	defer ticks.Stop()
	for i := range n {
		<-ticks.C
		starts[i] = time.Now()
		effects[i] = cause(i)
	}
	for i, at := range s.waitAll(b, who, effects) {
		took = append(took, at.Sub(starts[i]))
	}
	return took
}

func (s *sightings) waitAll(b *testing.B, who subject, effects []string) (times []time.Time) {
	b.Helper()
	deadline, missing := time.Now().Add(harness.Patience), 0
	for _, effect := range effects {
		at, seen := s.wait(effect, deadline)
		if times = append(times, at); !seen {
			missing++
		}
	}
	if missing > 0 && !who.mayLag {
		b.Fatalf("%d of %d effects never came", missing, len(effects))
	} else if missing > 0 {
		b.ReportMetric(float64(missing), "unfinished")
	}
	return times
}
