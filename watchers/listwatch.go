package watchers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kube"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

const (
	// All kinds are listed at once, so their pages set the watcher's peak memory. Pods
	// are so many that smaller pages would slow their list.
	pageSize, podPageSize = 100, 250

	watchTimeout     = 5 * time.Minute
	progressInterval = 3 * time.Second
	// catchUpQuiet is how long a resumed watch must have no event for its backlog to be over.
	catchUpQuiet = 500 * time.Millisecond
	// maxEmptyWatches is how many watches in a row end with [errEmptyWatch] before that is a failure.
	maxEmptyWatches = 3
)

// errEmptyWatch is for a watch that ended before it could have caught up. client-go also gives
// such a watch, with no error, if the connection breaks before the reply.
var errEmptyWatch = errors.New("each watch is closed at once, with no event; does a proxy refuse to stream?")

// listWatch follows one kind: a consistent list, page by page, then a watch from its
// version. After a failure it goes on from the same page or version if it can.
type listWatch struct {
	*Watcher
	resource  *kube.Resource
	feed      *feed
	log       *slog.Logger
	namespace string
	options   metav1.ListOptions
	// version is the newest resource version seen.
	version string
	// current is the API server's version when it was last asked. A resumed watch that reaches it has caught up.
	current  string
	outage   outage
	relist   relist
	rechecks *rechecks
	// onSingleton, if set, is called with each version of the kind's only object, and with nil when there is none.
	onSingleton func(runtime.Object)
}

func (w *Watcher) newListWatch(resource *kube.Resource, feed *feed) *listWatch {
	lw := &listWatch{Watcher: w, resource: resource, feed: feed, log: w.tel.Log.With("kind", fact.KindName(resource.ID))}
	switch resource.ID {
	case pb.Kind_KIND_VOLCANO_CONFIG:
		lw.namespace = w.config.VolcanoConfig.Namespace
		lw.options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, w.config.VolcanoConfig.Name).String()
	case pb.Kind_KIND_NODE:
		lw.rechecks = newRechecks(newHeartbeatChecker(w.config.Settings))
	}
	return lw
}

// run returns nil when ctx ends.
func (lw *listWatch) run(ctx context.Context) error {
	for restarts := (outage{}); ctx.Err() == nil; {
		started := time.Now()
		err := lw.follow(ctx)
		if time.Since(started) > 2*maxRetryDelay {
			restarts = outage{}
		}
		switch {
		case errors.Is(err, errOtherCluster):
			return err
		case ctx.Err() != nil:
		case errors.Is(err, errAbsent):
			lw.awaitServed(ctx)
		default:
			if lw.feed.interrupt(ctx, err, false) {
				lw.log.Warn("the watch cannot be resumed; listing the kind again", "error", err)
			}
			restarts.wait(ctx, err)
		}
	}
	return nil
}

// follow sends one snapshot and what comes after it, until the kind must be listed again.
func (lw *listWatch) follow(ctx context.Context) error {
	lw.outage = outage{}
	if err := lw.verify(ctx); err != nil {
		return err
	}
	if lw.resource.Version() != lw.resource.GVK.Version {
		_ = lw.resource.Discover(ctx, 0) // The kind's own version may be back. If this fails, the list says why.
	}
	if err := lw.list(ctx); err != nil {
		return err
	}
	lw.relist.due = time.NewTimer(lw.relistInterval())
	defer lw.relist.stop()
	for empty := 0; ; {
		started := time.Now()
		err := lw.watch(ctx)
		if !errors.Is(err, errEmptyWatch) {
			empty = 0
		} else if empty++; empty < maxEmptyWatches {
			err = nil
		}
		if err == nil {
			// A watch ends the same way when it times out, when its CRD changes, and when
			// the API server stops for etcd to be restored.
			err = lw.checkVersion(ctx)
		}
		for ; err != nil; err = lw.checkVersion(ctx) {
			if err := lw.awaitRetry(ctx, fmt.Errorf("watch: %w", lw.explain(ctx, err))); err != nil {
				return err
			}
		}
		sleep(ctx, retryStep-time.Since(started))
	}
}

func (lw *listWatch) pageOptions() metav1.ListOptions {
	options := lw.options
	if options.Limit = pageSize; lw.resource.ID == pb.Kind_KIND_POD {
		options.Limit = podPageSize
	}
	return options
}

// readPage makes one request. It may be called from any goroutine.
func (lw *listWatch) readPage(ctx context.Context, options metav1.ListOptions) (runtime.Object, metav1.ListInterface, error) {
	page, err := lw.resource.List(ctx, lw.namespace, options)
	if err != nil {
		return nil, nil, err
	}
	list, err := meta.ListAccessor(page)
	if err == nil && list.GetResourceVersion() == "" {
		err = errors.New("the reply has no resource version, so it is not the API server's list")
	}
	return page, list, err
}

// awaitPage asks for one page until it comes, or the list must start again.
func (lw *listWatch) awaitPage(ctx context.Context, options metav1.ListOptions) (runtime.Object, metav1.ListInterface, error) {
	for {
		page, list, err := lw.readPage(ctx, options)
		if err == nil && lw.outage.failures > 0 {
			err = lw.verify(ctx)
		}
		if err == nil {
			return page, list, nil
		}
		// A kind that is being listed is not fresh anyway, so a short wait is not reported.
		if apierrors.IsTooManyRequests(err) && (lw.outage.failures < quietThrottles || options.Continue != "" && !lw.acceptsResumption.Load()) {
			lw.outage.wait(ctx, err)
		} else if err := lw.awaitRetry(ctx, fmt.Errorf("list: %w", lw.explain(ctx, err))); err != nil {
			return nil, nil, err
		}
	}
}

func (lw *listWatch) list(ctx context.Context) error {
	options := lw.pageOptions()
	started := time.Now()
	for count, reported := 0, started; ; {
		page, list, err := lw.awaitPage(ctx, options)
		if err != nil {
			return err
		}
		if options.Continue == "" {
			lw.feed.begin(ctx, false)
			lw.rechecks.reset()
		}
		lw.resumed(ctx)
		err = meta.EachListItem(page, func(object runtime.Object) error {
			count++
			_, err := lw.put(ctx, object)
			return err
		})
		if err != nil {
			return fmt.Errorf("list: %w", err)
		}
		if options.Continue = list.GetContinue(); options.Continue == "" {
			lw.version = list.GetResourceVersion()
			lw.endSnapshot(ctx, count)
			lw.log.Debug("listed", "objects", count, "took", time.Since(started))
			return nil
		}
		if time.Since(reported) > progressInterval {
			reported = time.Now()
			lw.log.Info("listing", "objects", count)
		}
	}
}

func (lw *listWatch) endSnapshot(ctx context.Context, objects int) {
	lw.feed.end(ctx, false)
	if objects == 0 {
		lw.notifySingleton(nil)
	}
	lw.snapshots.WithLabelValues(fact.KindName(lw.resource.ID)).Inc()
}

func (lw *listWatch) normalize(object runtime.Object) (*pb.Fact, error) {
	f := lw.resource.Normalize(object)
	if f == nil {
		return nil, fmt.Errorf("the API server sent a %T", object)
	}
	if version := lw.resource.Version(); version != lw.resource.GVK.Version {
		if err := lw.resource.CheckSpec(object); err != nil {
			return nil, fmt.Errorf("%s is not served, and Isoline cannot read %s at %s: %w", lw.resource.GVK.Version, fact.KeyOf(f), version, err)
		}
	}
	return f, nil
}

// put sends the fact of an object that has just been read, unless it is unchanged.
func (lw *listWatch) put(ctx context.Context, object runtime.Object) (sent bool, err error) {
	f, err := lw.normalize(object)
	if err != nil {
		return false, err
	}
	lw.relist.noteWatched(fact.KeyOf(f))
	lw.rechecks.check(object, f, true)
	lw.notifySingleton(object)
	return lw.feed.put(ctx, f), nil
}

func (lw *listWatch) notifySingleton(object runtime.Object) {
	if lw.onSingleton != nil {
		lw.onSingleton(object)
	}
}

// watch returns nil or [errEmptyWatch] when the server ends the stream.
func (lw *listWatch) watch(ctx context.Context) error {
	timeout := wait.Jitter(watchTimeout, 1)
	watching, cancel := context.WithTimeout(ctx, timeout+time.Minute)
	defer cancel()
	options := lw.options
	options.ResourceVersion, options.AllowWatchBookmarks, options.TimeoutSeconds = lw.version, true, new(int64(timeout.Seconds()))
	stream, err := lw.resource.Watch(watching, lw.namespace, options)
	if err != nil {
		return err
	}
	defer stream.Stop()

	// A resumed watch begins with what was missed, and the kind is fresh only after that.
	var quiet <-chan time.Time
	if lw.outage.failures > 0 {
		quiet = time.After(catchUpQuiet)
	}
	ticks, opened, from := lw.rechecks.ticks(), time.Now(), lw.version
	for {
		select {
		case <-quiet:
			lw.resumed(ctx)
			quiet = nil
		case <-lw.relist.due.C:
			lw.beginRelist(ctx)
		case object, open := <-lw.relist.objects:
			if open {
				err = lw.putRelisted(ctx, object)
			} else {
				lw.endRelist(ctx)
			}
		case <-ticks:
			err = lw.recheckDue(ctx)
		case event, open := <-stream.ResultChan():
			if !open {
				if lw.version == from && time.Since(opened) < catchUpQuiet {
					return cmp.Or(watching.Err(), errEmptyWatch)
				}
				return watching.Err()
			}
			err = lw.handle(ctx, event)
			if quiet != nil && before(lw.version, lw.current) {
				quiet = time.After(catchUpQuiet)
			} else if quiet != nil && err == nil {
				lw.resumed(ctx)
				quiet = nil
			}
		}
		if err != nil {
			return err
		}
	}
}

func (lw *listWatch) handle(ctx context.Context, event watch.Event) error {
	if event.Type == watch.Error {
		return apierrors.FromObject(event.Object)
	}
	object, err := meta.Accessor(event.Object)
	if err != nil {
		return err
	}
	lw.version = object.GetResourceVersion()

	fate := "sent"
	switch event.Type {
	case watch.Bookmark:
		return nil
	case watch.Deleted:
		key := &pb.Key{Kind: lw.resource.ID, Namespace: object.GetNamespace(), Name: object.GetName()}
		lw.relist.noteWatched(fact.FromProto(key))
		lw.rechecks.forget(key)
		lw.notifySingleton(nil)
		lw.feed.remove(ctx, key)
	default:
		if sent, err := lw.put(ctx, event.Object); err != nil {
			return err
		} else if !sent {
			fate = "unchanged"
		}
	}
	lw.events.WithLabelValues(fact.KindName(lw.resource.ID), fate).Inc()
	return nil
}

// currentVersion asks for the shortest consistent list.
func (lw *listWatch) currentVersion(ctx context.Context) (string, error) {
	options := lw.options
	options.Limit = 1
	_, list, err := lw.readPage(ctx, options)
	if err != nil {
		return "", err
	}
	return list.GetResourceVersion(), nil
}

// checkVersion fails if the API server is behind what was seen. It would accept a
// watch from a future version, and say nothing until it got there.
func (lw *listWatch) checkVersion(ctx context.Context) (err error) {
	if lw.current, err = lw.currentVersion(ctx); err != nil {
		return err
	}
	if before(lw.current, lw.version) {
		return fmt.Errorf("the resource version went back from %s to %s, as after a restore of etcd", lw.version, lw.current)
	}
	if lw.outage.failures > 0 {
		return lw.verify(ctx)
	}
	return nil
}

// before reports whether a is known to be an earlier resource version than b.
func before(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}
