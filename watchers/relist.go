package watchers

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/internal/fact"
)

const (
	// DefaultRelistInterval is what a zero [Config.RelistInterval] stands for.
	DefaultRelistInterval = time.Hour
	// A list beside the watch is given up after maxRelistFailures in a row, and begun again after relistRetry.
	maxRelistFailures = 5
	relistRetry       = time.Minute
)

// relist is a list that runs beside the watch, to fix whatever the watch may have missed.
// It asks for the resource version that the watch has reached. So an object that the watch
// delivers meanwhile is newer than the listed one, which is skipped.
type relist struct {
	due *time.Timer
	// objects is nil between lists. It is closed at the end of one, once err is set.
	objects chan runtime.Object
	err     error
	cancel  context.CancelFunc
	// watched is the objects that the watch has delivered since the list began.
	watched sets.Set[fact.Key]
	listed  int
}

func (lw *listWatch) relistInterval() time.Duration {
	return wait.Jitter(cmp.Or(lw.config.RelistInterval, DefaultRelistInterval), 0.1)
}

func (r *relist) noteWatched(key fact.Key) {
	if r.objects != nil {
		r.watched.Insert(key)
	}
}

// stop abandons the list under way, if any, and waits for its goroutine.
func (r *relist) stop() {
	if r.objects != nil {
		r.cancel()
		for open := true; open; {
			_, open = <-r.objects
		}
	}
	r.objects, r.watched, r.listed = nil, nil, 0
}

func (lw *listWatch) beginRelist(ctx context.Context) {
	lw.feed.begin(ctx, true)
	r, version, objects := &lw.relist, lw.version, make(chan runtime.Object)
	ctx, r.cancel = context.WithCancel(ctx)
	r.objects, r.watched = objects, sets.New[fact.Key]()
	go func() {
		defer close(objects)
		r.err = lw.fetchAll(ctx, version, objects)
	}()
}

// fetchAll sends the objects one by one, so that a watch event never waits behind a whole page.
func (lw *listWatch) fetchAll(ctx context.Context, version string, objects chan<- runtime.Object) error {
	options := lw.pageOptions()
	options.ResourceVersion, options.ResourceVersionMatch = version, metav1.ResourceVersionMatchExact
	for failed := (outage{}); ctx.Err() == nil; {
		page, list, err := lw.readPage(ctx, options)
		switch {
		case options.ResourceVersion != "" && (apierrors.IsResourceExpired(err) || apierrors.IsBadRequest(err)):
			// A watch without bookmarks stays at an old version while nothing changes.
			options = lw.pageOptions()
			continue
		case err != nil && failed.resumable(err) && failed.failures < maxRelistFailures:
			failed.wait(ctx, err)
			continue
		case err != nil:
			return err
		}
		err = meta.EachListItem(page, func(object runtime.Object) error {
			select {
			case objects <- object:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		if err != nil || list.GetContinue() == "" {
			return err
		}
		options, failed = lw.pageOptions(), outage{}
		options.Continue = list.GetContinue()
	}
	return ctx.Err()
}

func (lw *listWatch) putRelisted(ctx context.Context, object runtime.Object) error {
	f, err := lw.normalize(object)
	if err != nil || lw.relist.watched.Has(fact.KeyOf(f)) {
		return err
	}
	lw.relist.listed++
	lw.rechecks.check(object, f, false)
	lw.notifySingleton(object)
	lw.feed.put(ctx, f)
	return nil
}

func (lw *listWatch) endRelist(ctx context.Context) {
	r := &lw.relist
	defer r.stop()
	if r.err != nil {
		lw.log.Warn("the periodic list failed; trying again later", "error", r.err)
		r.due.Reset(min(relistRetry, lw.relistInterval()))
		return
	}
	lw.endSnapshot(ctx, r.listed+len(r.watched))
	r.due.Reset(lw.relistInterval())
}
