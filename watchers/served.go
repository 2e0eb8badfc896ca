package watchers

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/isoline-project/isoline/internal/kube"
)

// Discovery is read this often while custom kinds are absent, once for all of them.
const discoveryInterval = 10 * time.Second

var (
	errAbsent = errors.New("the kind is not served")
	errMoved  = errors.New("the kind is served at another version")
)

// explain turns a 404 for a custom kind into errAbsent or errMoved, if discovery confirms
// that. It returns any other error as it is: a forbidden kind may well have objects, and a
// built-in kind is always there.
func (lw *listWatch) explain(ctx context.Context, err error) error {
	if !lw.resource.Custom || !apierrors.IsNotFound(err) {
		return err
	}
	was := lw.resource.Version()
	switch found := lw.resource.Discover(ctx, 0); {
	case errors.Is(found, kube.ErrNotServed), errors.Is(found, kube.ErrNoDiscovery):
		return errAbsent
	case found != nil:
		return found
	case lw.resource.Version() != was:
		lw.log.Info("following the kind to another version", "version", lw.resource.Version())
		return errMoved
	}
	return err
}

// awaitServed reports the kind as absent, and returns when it may no longer be.
func (lw *listWatch) awaitServed(ctx context.Context) {
	lw.feed.begin(ctx, false)
	lw.feed.end(ctx, true)
	for ctx.Err() == nil {
		sleep(ctx, retryStep)
		err := lw.resource.Discover(ctx, discoveryInterval)
		if errors.Is(err, kube.ErrNoDiscovery) {
			sleep(ctx, discoveryInterval)
			if _, err = lw.currentVersion(ctx); apierrors.IsForbidden(err) {
				return
			}
		}
		if err == nil {
			return
		}
	}
}
