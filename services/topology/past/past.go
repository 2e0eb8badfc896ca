// Package past rebuilds views of clusters as they were, within a bounded memory.
//
// A past view is made from the log by the code that makes live ones. Only so many
// exist at once, whether they are being built, in use or kept for the next question.
package past

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

// DefaultLimit is how many past states a replica holds unless it is told otherwise.
const DefaultLimit = 4

// States is safe for concurrent use.
type States struct {
	store        *store.Store
	cache        *viewCache
	buildSeconds prometheus.Histogram
}

// New returns a source of past views that holds at most limit of them.
func New(s *store.Store, limit int, tel telemetry.Telemetry) *States {
	cache := newViewCache(limit)
	tel.Factory().NewGaugeFunc(prometheus.GaugeOpts{
		Name: "isoline_past_states", Help: "Past states of clusters that are in memory.",
	}, func() float64 { return float64(cache.len()) })
	return &States{store: s, cache: cache, buildSeconds: tel.Factory().NewHistogram(prometheus.HistogramOpts{
		Name: "isoline_past_state_build_duration_seconds", Help: "Time to rebuild a past state of a cluster.",
		Buckets: prometheus.ExponentialBuckets(0.005, 4, 8),
	})}
}

// DropIdle frees the states that nobody has asked for lately.
func (s *States) DropIdle(now time.Time) { s.cache.dropIdle(now) }

// At yields each cluster's view as of a time, or an error and then no more. A view
// counts toward the limit until the next is asked for, and must not be kept longer.
//
// Clusters that had not connected by then are left out, unless that is all of them.
func (s *States) At(ctx context.Context, clusters []string, t time.Time) iter.Seq2[*view.View, error] {
	return func(yield func(*view.View, error) bool) {
		points, err := s.locate(ctx, clusters, t)
		for more := true; err == nil && more && len(points) > 0; points = points[1:] {
			p := points[0]
			err = s.cache.withView(ctx, p.stateID, func() (*view.View, error) { return s.build(ctx, p) }, func(shared *view.View) {
				v := *shared
				v.Detached = p.watched // no lease can run out in the past
				more = yield(&v, nil)
			})
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// point is where one cluster's log stood at some time.
type point struct {
	stateID
	model.Position
	watched bool
}

// locate fails with a time that would have done, if the one given is too early.
func (s *States) locate(ctx context.Context, clusters []string, t time.Time) (points []point, _ error) {
	var trimmed, notYetKnown *store.TooEarlyError
	for _, cluster := range clusters {
		var p point
		err := s.store.Browse(ctx, cluster, func(log *store.Log) (err error) {
			if p.Position, err = log.At(ctx, t); err == nil {
				p.watched, err = log.Watched(ctx, t)
			}
			return err
		})
		switch early, ok := errors.AsType[*store.TooEarlyError](err); {
		case err == nil:
			p.stateID = stateID{cluster, p.Entry}
			points = append(points, p)
		case !ok:
			return nil, err
		case early.Trimmed:
			if trimmed == nil || early.Earliest.After(trimmed.Earliest) {
				trimmed = early
			}
		case notYetKnown == nil || notYetKnown.Earliest.IsZero() || !early.Earliest.IsZero() && early.Earliest.Before(notYetKnown.Earliest):
			notYetKnown = early
		}
	}
	switch {
	case trimmed != nil:
		return nil, trimmed
	case notYetKnown != nil && len(points) == 0:
		return nil, notYetKnown
	}
	return points, nil
}

func (s *States) build(ctx context.Context, p point) (*view.View, error) {
	start, deriver := time.Now(), view.NewDeriver(p.cluster)
	err := s.store.Browse(ctx, p.cluster, func(log *store.Log) error {
		if _, err := log.At(ctx, p.Time); err != nil { // trimmed since it was located
			return err
		}
		return log.Load(ctx, p.Position, func(f *pb.Fact) { deriver.Apply(fact.Put(f)) })
	})
	if err != nil {
		return nil, fmt.Errorf("rebuild revision %d of cluster %s: %w", p.Revision, p.cluster, err)
	}
	v, err := derive(ctx, deriver, p.Position)
	if err == nil {
		s.buildSeconds.Observe(time.Since(start).Seconds())
	}
	return v, err
}

// derive runs the results' background tasks itself, under ctx, until none is left.
func derive(ctx context.Context, deriver *view.Deriver, at model.Position) (*view.View, error) {
	for ctx.Err() == nil {
		var tasks []func(context.Context)
		v := deriver.Derive(view.DeriveInput{Position: at, Now: at.Time, Background: func(task func(context.Context)) { tasks = append(tasks, task) }})
		if len(tasks) == 0 {
			return v, nil
		}
		for _, task := range tasks {
			task(ctx)
		}
	}
	return nil, ctx.Err()
}
