package follow

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

// maxOffered bounds the entries that wait for a busy follower. It reads any more from the log.
const maxOffered = 32

// Cluster is one cluster as this replica follows it.
type Cluster struct {
	replica *Replica
	name    string
	stop    context.CancelFunc
	done    <-chan struct{}

	latest     atomic.Pointer[published]
	readsPeers atomic.Bool
	// failing is set while the cluster cannot be followed though the database answers. The
	// replica then does not wait for its first view.
	failing atomic.Bool

	wake  chan struct{}
	mu    sync.Mutex
	inbox inbox
}

type published struct {
	view       *view.View
	loaded     bool
	superseded chan struct{}
}

// inbox is what other goroutines have left for the follower.
type inbox struct {
	head store.Head
	// asked is when the head was asked for, on this process's clock.
	asked  time.Time
	writer *Writer

	// These are cleared when the follower takes them.
	newHead      bool
	entries      []store.Entry
	peersChanged bool
}

// Writer is a writer session that this replica serves.
type Writer struct {
	Lease    *store.Lease
	Features []pb.Feature
}

func (w *Writer) allows(feature pb.Feature) bool {
	return w != nil && slices.Contains(w.Features, feature)
}

func newCluster(r *Replica, name string) *Cluster {
	c := &Cluster{replica: r, name: name, wake: make(chan struct{}, 1)}
	c.latest.Store(&published{view: view.NewDeriver(name).Derive(view.DeriveInput{}), superseded: make(chan struct{})})
	return c
}

// View returns the latest view, and a channel that closes when there is a newer one.
func (c *Cluster) View() (*view.View, <-chan struct{}) {
	latest := c.latest.Load()
	return latest.view, latest.superseded
}

// fault says why this replica has no current view of the cluster, or returns "".
func (c *Cluster) fault() string {
	switch {
	case c.failing.Load():
		return "the service fails to load or follow this cluster; see its log"
	case !c.latest.Load().loaded:
		return "the service is still loading this cluster"
	}
	return ""
}

// Done closes when the cluster is forgotten or the replica stops.
func (c *Cluster) Done() <-chan struct{} { return c.done }

// Serve lets this replica record the decisions that a writer's features call for,
// under its lease, until the returned function is called.
func (c *Cluster) Serve(w *Writer) (leave func()) {
	c.update(func(in *inbox) { in.writer = w })
	return func() {
		c.update(func(in *inbox) {
			if in.writer == w {
				in.writer = nil
			}
		})
	}
}

func (c *Cluster) offerEntry(entry store.Entry) {
	c.update(func(in *inbox) {
		if len(in.entries) < maxOffered {
			in.entries = append(in.entries, entry)
		}
	})
}

func (c *Cluster) offerHead(head store.Head, asked time.Time) {
	c.mu.Lock()
	old := c.inbox.head
	c.mu.Unlock()
	if old.Cluster == "" || head.Entry != old.Entry || !head.Earliest.Equal(old.Earliest) ||
		!head.Watcher.Expiry.Equal(old.Watcher.Expiry) || !head.Writer.Expiry.Equal(old.Writer.Expiry) {
		c.update(func(in *inbox) { in.head, in.asked, in.newHead = head, asked, true })
	}
}

func (c *Cluster) update(change func(*inbox)) {
	c.mu.Lock()
	change(&c.inbox)
	c.mu.Unlock()
	c.signal()
}

// signal makes the follower take another step. It never blocks.
func (c *Cluster) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Cluster) take() inbox {
	c.mu.Lock()
	defer c.mu.Unlock()
	in := c.inbox
	c.inbox.newHead, c.inbox.entries, c.inbox.peersChanged = false, nil, false
	return in
}

func (c *Cluster) publish(v *view.View) {
	old := c.latest.Swap(&published{view: v, loaded: true, superseded: make(chan struct{})})
	close(old.superseded)

	// A view that only reflects its peers must not wake them in turn.
	if now := time.Now(); v.Entry != old.view.Entry || (v.Watcher == nil) != (old.view.Watcher == nil) || v.Watched(now) != old.view.Watched(now) {
		c.replica.mu.Lock()
		defer c.replica.mu.Unlock()
		c.replica.wakeReaders(c.name)
	}
}
