package watchers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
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

	snapshotInterval = time.Hour
	watchTimeout     = 5 * time.Minute
	// absentInterval is how often a kind that is not served is asked for again.
	absentInterval   = 3 * time.Second
	retryStep        = 500 * time.Millisecond
	maxRetryDelay    = 5 * time.Second
	progressInterval = 3 * time.Second
)

// listWatch follows one kind: a consistent list, page by page, then a watch from its
// version. After any break it lists again, since only a list reveals what was
// deleted meanwhile.
type listWatch struct {
	*Watcher
	resource  *kube.Resource
	feed      *feed
	log       *slog.Logger
	namespace string
	options   metav1.ListOptions
	// version is the newest resource version seen.
	version  string
	rechecks *rechecks
	// sole, if set, is shown each version of the kind's only object, and nil when there is none.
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
	for failures := 0; ctx.Err() == nil; {
		started := time.Now()
		err := lw.follow(ctx)
		switch {
		case errors.Is(err, errOtherCluster):
			return err
		case err == nil || ctx.Err() != nil:
			continue
		case time.Since(started) > 2*maxRetryDelay:
			failures = 0
		}
		if lw.feed.interrupt(ctx, err) {
			lw.log.Warn("lost track of the kind; listing it again", "error", err)
		}
		sleep(ctx, wait.Jitter(min(retryStep*time.Duration(failures), maxRetryDelay), 0.2))
		failures++
	}
	return nil
}

// follow sends one snapshot and what comes after it. It returns nil when the next snapshot is due.
func (lw *listWatch) follow(ctx context.Context) error {
	if err := lw.verify(ctx); err != nil {
		return err
	}
	err := lw.list(ctx)
	if apierrors.IsNotFound(err) { // Only this means absent: a forbidden kind may well have objects.
		return lw.awaitServed(ctx)
	}
	if err != nil {
		return fmt.Errorf("list: %w", err)
	}
	for due := time.Now().Add(wait.Jitter(snapshotInterval, 0.1)); time.Now().Before(due); {
		started := time.Now()
		if err := lw.watch(ctx); err != nil {
			return fmt.Errorf("watch: %w", err)
		}
		// A watch ends the same way when it times out, when its CRD is deleted, and when
		// the API server stops for etcd to be restored.
		if err := lw.checkVersion(ctx); apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return fmt.Errorf("resume the watch: %w", err)
		}
		sleep(ctx, retryStep-time.Since(started))
	}
	return nil
}

func (lw *listWatch) list(ctx context.Context) error {
	options := lw.options
	if options.Limit = pageSize; lw.resource.ID == pb.Kind_KIND_POD {
		options.Limit = podPageSize
	}
	started := time.Now()
	for count, reported := 0, started; ; {
		page, err := lw.resource.List(ctx, lw.namespace, options)
		if err != nil {
			return err
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return err
		}
		if options.Continue == "" {
			lw.feed.begin(ctx)
			lw.rechecks.reset()
		}
		err = meta.EachListItem(page, func(object runtime.Object) error {
			count++
			_, err := lw.put(ctx, object)
			return err
		})
		if err != nil {
			return err
		}
		if options.Continue = list.GetContinue(); options.Continue == "" {
			lw.version = list.GetResourceVersion()
			lw.feed.end(ctx, false)
			if count == 0 {
				lw.show(nil)
			}
			lw.snapshots.WithLabelValues(fact.KindName(lw.resource.ID)).Inc()
			lw.log.Debug("listed", "objects", count, "took", time.Since(started))
			return nil
		}
		if time.Since(reported) > progressInterval {
			reported = time.Now()
			lw.log.Info("listing", "objects", count)
		}
	}
}

func (lw *listWatch) normalize(object runtime.Object) (*pb.Fact, error) {
	if f := lw.resource.Normalize(object); f != nil {
		return f, nil
	}
	return nil, fmt.Errorf("the API server sent a %T", object)
}

func (lw *listWatch) put(ctx context.Context, object runtime.Object) (sent bool, err error) {
	f, err := lw.normalize(object)
	if err != nil {
		return false, err
	}
	lw.rechecks.check(object, f)
	lw.show(object)
	return lw.feed.put(ctx, f), nil
}

func (lw *listWatch) show(object runtime.Object) {
	if lw.onSingleton != nil {
		lw.onSingleton(object)
	}
}

// watch returns nil when the server ends the stream.
func (lw *listWatch) watch(ctx context.Context) error {
	timeout := wait.Jitter(watchTimeout, 1)
	ctx, cancel := context.WithTimeout(ctx, timeout+time.Minute)
	defer cancel()
	options := lw.options
	options.ResourceVersion, options.AllowWatchBookmarks, options.TimeoutSeconds = lw.version, true, new(int64(timeout.Seconds()))
	stream, err := lw.resource.Watch(ctx, lw.namespace, options)
	if err != nil {
		return err
	}
	defer stream.Stop()

	ticks := lw.rechecks.ticks()
	for {
		select {
		case <-ticks:
			err = lw.recheckDue(ctx)
		case event, open := <-stream.ResultChan():
			if !open {
				return ctx.Err()
			}
			err = lw.handle(ctx, event)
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
		lw.rechecks.forget(key)
		lw.show(nil)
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
	page, err := lw.resource.List(ctx, lw.namespace, options)
	if err != nil {
		return "", err
	}
	return meta.NewAccessor().ResourceVersion(page)
}

// checkVersion fails if the API server is behind what was seen. It would accept a
// watch from a future version, and say nothing until it got there.
func (lw *listWatch) checkVersion(ctx context.Context) error {
	current, err := lw.currentVersion(ctx)
	if err != nil {
		return err
	}
	now, errNow := strconv.ParseUint(current, 10, 64)
	seen, errSeen := strconv.ParseUint(lw.version, 10, 64)
	if errNow == nil && errSeen == nil && now < seen {
		return fmt.Errorf("the resource version went back from %d to %d, as after a restore of etcd", seen, now)
	}
	return nil
}

// awaitServed reports the kind as absent, and returns when it no longer is.
func (lw *listWatch) awaitServed(ctx context.Context) error {
	lw.feed.begin(ctx)
	lw.feed.end(ctx, true)
	for {
		sleep(ctx, absentInterval)
		if _, err := lw.currentVersion(ctx); !apierrors.IsNotFound(err) {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
