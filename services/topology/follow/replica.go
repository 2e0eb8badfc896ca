// Package follow keeps a view of every cluster up to date with the log, and
// records the decisions that results ask for.
//
// Every replica follows every cluster; there is no leader. A replica learns of its
// own commits at once, and of the others' by polling the heads of the logs.
package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/isoline-project/isoline/internal/telemetry"
	"github.com/isoline-project/isoline/services/topology/plan"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

const (
	pollInterval = 50 * time.Millisecond
	pollTimeout  = 3 * time.Second
	retryDelay   = 500 * time.Millisecond
	// defaultLoadWait is how long a cluster that is slow to load keeps the others from being served.
	defaultLoadWait = time.Minute
)

// ErrLoading means that the replica has not yet read the database once.
var ErrLoading = errors.New("the service is still loading")

// Replica is this process's picture of all clusters.
type Replica struct {
	// NewDeriver is called for each load of a cluster. It is [view.NewDeriver] unless
	// replaced before Run.
	NewDeriver func(cluster string) *view.Deriver

	store *store.Store
	tel   telemetry.Telemetry

	deriveSeconds prometheus.Histogram
	loads         prometheus.Counter

	mu       sync.Mutex
	clusters map[string]*Cluster
	// loaded is set for good once every cluster has a view or is failing, or loadWait after firstPolled.
	loaded      bool
	loadWait    time.Duration
	firstPolled time.Time
	polled      time.Time
	pollErr     error
}

// NewReplica returns a replica that knows nothing until it runs.
func NewReplica(s *store.Store, tel telemetry.Telemetry) *Replica {
	return &Replica{
		NewDeriver: view.NewDeriver, store: s, tel: tel, clusters: map[string]*Cluster{}, loadWait: defaultLoadWait,
		deriveSeconds: tel.Factory().NewHistogram(prometheus.HistogramOpts{
			Name: "isoline_derive_duration_seconds", Help: "Time to bring a cluster's results up to date.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
		}),
		loads: tel.Factory().NewCounter(prometheus.CounterOpts{
			Name: "isoline_cluster_loads_total", Help: "Times that a cluster was read whole from the database.",
		}),
	}
}

// Run follows the database until ctx ends, through any outage. It applies the
// migrations first, and again if it finds the database wiped. It returns once every
// cluster's follower and background tasks have returned.
func (r *Replica) Run(ctx context.Context) {
	var followers sync.WaitGroup
	defer followers.Wait()
	for migrated := false; ; {
		var err error
		if !migrated {
			err = r.store.Migrate(ctx)
			migrated = err == nil
		}
		if migrated {
			err = r.poll(ctx, &followers)
			migrated = !store.Unmigrated(err)
		}
		if ctx.Err() != nil {
			return
		}
		r.notePoll(err)

		delay := pollInterval
		if err != nil {
			delay = retryDelay
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (r *Replica) poll(ctx context.Context, followers *sync.WaitGroup) error {
	asked := time.Now()
	limited, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	heads, err := r.store.Heads(limited)
	if err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	forgotten, loaded := maps.Clone(r.clusters), true
	for _, head := range heads {
		c := r.clusters[head.Cluster]
		if c == nil {
			c = newCluster(r, head.Cluster)
			following, stop := context.WithCancel(ctx)
			r.clusters[head.Cluster], c.stop, c.done = c, stop, following.Done()
			followers.Go(func() { c.run(following) })
		}
		delete(forgotten, head.Cluster)
		c.offerHead(head, asked)
		loaded = loaded && (c.latest.Load().loaded || c.failing.Load())
	}
	for name, c := range forgotten {
		c.stop()
		delete(r.clusters, name)
		r.wakeReaders(name)
	}
	if r.firstPolled.IsZero() {
		r.firstPolled = asked
	}
	r.loaded = r.loaded || loaded || time.Since(r.firstPolled) > r.loadWait
	return nil
}

func (r *Replica) notePoll(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err != nil && (r.pollErr == nil || r.pollErr.Error() != err.Error()):
		r.tel.Log.Error("the database is out of reach; retrying", "error", err)
	case err == nil && r.pollErr != nil:
		r.tel.Log.Info("the database is back")
	}
	if r.pollErr = err; err == nil {
		r.polled = time.Now()
	}
}

// Ready returns nil if every cluster is loaded and the database answered lately. A cluster that
// fails to load, panics or takes over a minute is not waited for: its view is empty and stale until it loads.
func (r *Replica) Ready() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.pollErr != nil && time.Since(r.polled) > pollTimeout:
		return errors.New("the database is out of reach; see the log")
	case !r.loaded:
		return ErrLoading
	}
	return nil
}

// Cluster returns a cluster, or nil if the replica does not know it (yet).
func (r *Replica) Cluster(name string) *Cluster {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clusters[name]
}

// Views returns the latest view of every cluster, by name. One that is not watched says
// whether the database or this replica is at fault.
func (r *Replica) Views() ([]*view.View, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.loaded {
		if fault := r.databaseFault(); fault != "" {
			return nil, fmt.Errorf("%w: %s", ErrLoading, fault)
		}
		return nil, ErrLoading
	}
	views, now := r.views(), time.Now()
	for i, v := range views {
		if v.Watched(now) {
			continue
		}
		if fault := cmp.Or(r.databaseFault(), r.clusters[v.Cluster].fault()); fault != "" {
			explained := *v
			explained.Fault = fault
			views[i] = &explained
		}
	}
	return views, nil
}

// databaseFault says what is wrong with the database, or returns "". It needs r.mu.
func (r *Replica) databaseFault() string {
	if fault := r.store.Fault(); fault != "" || r.pollErr == nil {
		return fault
	}
	return "Postgres is out of reach"
}

func (r *Replica) views() (views []*view.View) {
	for _, name := range slices.Sorted(maps.Keys(r.clusters)) {
		v, _ := r.clusters[name].View()
		views = append(views, v)
	}
	return views
}

// Await returns a cluster once its view has reached a revision.
func (r *Replica) Await(ctx context.Context, name string, revision uint64) (*Cluster, error) {
	for {
		var changed <-chan struct{}
		if c := r.Cluster(name); c != nil {
			latest := c.latest.Load()
			if latest.loaded && latest.view.Revision >= revision {
				return c, nil
			}
			changed = latest.superseded
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for revision %d of cluster %s: %w", revision, name, context.Cause(ctx))
		case <-changed:
		case <-time.After(pollInterval):
		}
	}
}

// Commit is [store.Store.Commit], and spares the views a read of the log.
func (r *Replica) Commit(ctx context.Context, commits ...store.Commit) ([]store.Entry, error) {
	entries, err := r.store.Commit(ctx, commits...)
	for _, entry := range entries {
		if c := r.Cluster(entry.Cluster); c != nil && entry.Appended() {
			c.offerEntry(entry)
		}
	}
	return entries, err
}

// peers returns the other clusters. One that is not loaded yet is empty and unwatched.
func (r *Replica) peers(self string, now time.Time) (peers []plan.Peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range r.views() {
		if v.Cluster != self {
			peers = append(peers, v.Peer(now))
		}
	}
	return peers
}

// wakeReaders tells the clusters whose results read their peers that one changed. It needs r.mu.
func (r *Replica) wakeReaders(changed string) {
	for name, c := range r.clusters {
		if name != changed && c.readsPeers.Load() {
			c.update(func(in *inbox) { in.peersChanged = true })
		}
	}
}
