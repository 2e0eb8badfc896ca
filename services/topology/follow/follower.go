package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/panics"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

const (
	// callTimeout ends a read or a decision on a connection that has gone silent.
	callTimeout = 15 * time.Second
	loadTimeout = 5 * time.Minute
	maxLinks    = 32
	// maxFailures is how many steps in a row must fail for the cluster to count as failing.
	maxFailures  = 3
	maxLoadDelay = 10 * time.Second
)

// follower is the state of the one goroutine that makes a cluster's views.
type follower struct {
	*Cluster
	// running counts the background tasks of this Deriver and of earlier ones.
	running *sync.WaitGroup
	// deriver and tasks are nil until the cluster is loaded.
	deriver *view.Deriver
	tasks   *tasks
	at      model.Position
	nodes   nodeSharer
	// unsure is set when the log may hold more than was applied, or something else.
	unsure bool
	// underived is set when the deriver has deltas that no view reflects, and causes
	// holds the traceparents of their entries, the one to continue first.
	underived bool
	causes    []string
	factCause bool
	// cause is the traceparent of the latest derivation.
	cause string
	// writer is the one that this replica serves, or nil.
	writer *Writer
	// diverged is when the log was last found not to hold what was applied.
	diverged time.Time
}

func (c *Cluster) run(ctx context.Context) {
	f := &follower{Cluster: c, running: &sync.WaitGroup{}}
	defer f.running.Wait()
	timer := time.NewTimer(0)
	defer timer.Stop()
	wake := c.wake
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-timer.C:
		}
		err := panics.Catch(func() error { return f.step(ctx) })
		if panics.Is(err) {
			// A bug that one cluster's facts bring out must not stop the others. This one
			// goes stale, as its view is no longer renewed, and is loaded again.
			f.unload()
		}
		if err == nil || errors.Is(err, store.ErrConflict) {
			failures = 0
		} else {
			failures++
		}
		c.failing.Store(panics.Is(err) || failures >= maxFailures)
		wake = c.wake
		v, _ := c.View()
		switch {
		case errors.Is(err, store.ErrConflict):
			f.unsure = true
			timer.Reset(pollInterval)
		case err != nil:
			if ctx.Err() == nil && !errors.Is(err, store.ErrNoCluster) {
				c.replica.tel.Log.Warn("cannot follow the cluster; retrying", "cluster", c.name, "error", err)
			}
			f.unsure = true
			timer.Reset(retryDelay)
			if f.deriver == nil && failures > 1 {
				// Loads are costly, so one that keeps failing is not repeated for each change.
				wake = nil
				timer.Reset(min(time.Duration(failures-1)*retryDelay, maxLoadDelay))
			}
		case v.Wake.IsZero():
			timer.Stop()
		default:
			timer.Reset(max(time.Until(v.Wake), time.Millisecond))
		}
	}
}

func (f *follower) step(ctx context.Context) error {
	if f.tasks != nil {
		if err := f.tasks.panicked.Load(); err != nil {
			return *err
		}
	}

	in := f.take()
	f.underived = f.underived || in.peersChanged
	if err := f.catchUp(ctx, in); err != nil {
		return err
	}
	f.underived = f.underived || in.writer != f.writer
	f.writer = in.writer

	now := time.Now()
	latest, _ := f.View()
	v := *latest
	if f.tasks.returned.Swap(false) || f.underived || !v.Wake.IsZero() && !now.Before(v.Wake) {
		v = *f.derive(ctx, now)
	}
	// The head is no newer than the view, so a new watcher's lease never makes an
	// earlier watcher's facts look fresh.
	v.Presence = view.AgentStatus{UID: in.head.UID, Watcher: in.head.Watcher.Agent, Writer: in.head.Writer.Agent, Earliest: in.head.Earliest}
	// A restored database may hold a lease that is still running, beside facts that its
	// watcher has long replaced. So only a renewal since then counts.
	if until := in.asked.Add(in.head.Watcher.Remaining); v.Watcher != nil && until.After(f.diverged.Add(store.LeaseTerm)) {
		v.WatchedUntil = until
	}
	f.publish(&v)
	return f.decide(ctx, &v, in.writer)
}

func (f *follower) catchUp(ctx context.Context, in inbox) error {
	for _, entry := range in.entries {
		if f.deriver != nil && entry.Parent == f.at.Entry {
			f.apply(entry)
		} else if entry.Entry != f.at.Entry {
			f.unsure = true
		}
	}
	if in.newHead && in.head.Entry != f.at.Entry {
		f.unsure = true
	}
	for f.unsure && f.deriver != nil {
		limited, cancel := context.WithTimeout(ctx, callTimeout)
		entries, err := f.replica.store.Read(limited, f.name, f.at)
		cancel()
		if errors.Is(err, store.ErrDiverged) {
			f.replica.tel.Log.Warn("the log was trimmed or restored; loading the cluster again", "cluster", f.name, "error", err)
			f.unload()
			f.diverged = time.Now()
		} else if err != nil {
			return err
		}
		for _, entry := range entries {
			f.apply(entry)
		}
		f.unsure = len(entries) == store.ReadLimit
	}
	if f.deriver == nil {
		return f.load(ctx)
	}
	return nil
}

// unload drops the Deriver and cancels its tasks, without waiting for them.
func (f *follower) unload() {
	if f.tasks != nil {
		f.tasks.cancel()
	}
	f.deriver, f.tasks = nil, nil
}

func (f *follower) load(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	deriver := f.replica.NewDeriver(f.name)
	at, err := f.replica.store.Load(limited, f.name, func(stored *pb.Fact) {
		f.nodes.share(stored)
		deriver.Apply(fact.Put(stored))
	})
	if err != nil {
		return err
	}
	f.replica.loads.Inc()
	*f = follower{
		Cluster: f.Cluster, running: f.running, diverged: f.diverged,
		deriver: deriver, tasks: newTasks(ctx, f.Cluster, f.running), at: at, underived: true,
	}
	return nil
}

func (f *follower) apply(entry store.Entry) {
	for _, delta := range entry.Deltas {
		f.nodes.share(delta.GetPut())
	}
	f.deriver.Apply(entry.Deltas...)
	f.at, f.underived = entry.Position, true
	if entry.Traceparent == "" || len(entry.Deltas) == 0 {
		return
	}
	// A change in the cluster is a likelier cause of what follows than a record is.
	if !f.factCause && fact.Watched(fact.Target(entry.Deltas[0]).Kind) {
		f.causes, f.factCause = slices.Insert(f.causes, 0, entry.Traceparent), true
	} else if len(f.causes) < maxLinks {
		f.causes = append(f.causes, entry.Traceparent)
	}
}

func (f *follower) derive(ctx context.Context, now time.Time) *view.View {
	// A task's trace is continued unless the cluster has changed too, and is linked otherwise.
	if returned := f.deriver.ReturnedTasks(); f.factCause {
		f.causes = append(f.causes, returned...)
	} else {
		f.causes = append(returned, f.causes...)
	}
	f.cause = ""
	if len(f.causes) > 0 {
		var links []trace.Link
		for _, other := range f.causes[1:] {
			links = append(links, trace.Link{SpanContext: telemetry.SpanContext(other)})
		}
		ctx, span := f.replica.tel.Tracer().Start(telemetry.Continue(ctx, f.causes[0]), "derive", trace.WithLinks(links...),
			trace.WithAttributes(telemetry.Cluster(f.name), attribute.Int64("isoline.revision", int64(f.at.Revision))))
		defer span.End()
		f.cause = telemetry.Traceparent(ctx)
	}
	v := f.deriver.Derive(view.DeriveInput{Position: f.at, Now: now, Traceparent: f.cause, Writable: f.writer.allows, Background: f.tasks.start, Peers: func() []plan.Peer {
		f.readsPeers.Store(true) // first, so that no change to a peer goes unnoticed
		return f.replica.peers(f.name, now)
	}})
	f.readsPeers.Store(v.ReadsPeers())
	f.underived, f.causes, f.factCause = false, nil, false
	f.replica.deriveSeconds.Observe(time.Since(now).Seconds())
	return v
}

// decide records what the view's results ask for, in one transaction.
func (f *follower) decide(ctx context.Context, v *view.View, writer *Writer) error {
	decisions := v.Decisions(time.Now(), writer.allows)
	if len(decisions) == 0 {
		return nil
	}
	own := store.Commit{Cluster: f.name, DecidedAt: &v.Position, Traceparent: f.cause}
	commits := []store.Commit{own}
	for _, d := range decisions {
		if !d.ReadOnly {
			commits[0].Lease = writer.Lease
		}
		i := slices.IndexFunc(commits, func(c store.Commit) bool { return d.Cluster == "" || c.Cluster == d.Cluster })
		if i < 0 {
			peer := slices.IndexFunc(v.Peers, func(p plan.Peer) bool { return p.State.Cluster == d.Cluster })
			if peer < 0 {
				return fmt.Errorf("a decision names the unknown cluster %s", d.Cluster)
			}
			i, commits = len(commits), append(commits, store.Commit{Cluster: d.Cluster, DecidedAt: &v.Peers[peer].State.Position, Traceparent: f.cause})
		}
		commits[i].Deltas = append(commits[i].Deltas, d.Delta)
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ctx, span := f.replica.tel.Tracer().Start(telemetry.Continue(ctx, f.cause), "decide",
		trace.WithAttributes(telemetry.Cluster(f.name), attribute.Int("isoline.decisions", len(decisions))))
	_, err := f.replica.Commit(ctx, commits...)
	telemetry.End(span, err)
	return err
}
