package watchers

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/isoline-project/isoline/internal/kube"
)

const (
	retryStep     = 500 * time.Millisecond
	maxRetryDelay = 5 * time.Second
	// maxGatewayOutage is less than it takes to restore etcd behind a load balancer.
	maxGatewayOutage = 10 * time.Second
	// quietThrottles is how often in a row a page is throttled before that is reported.
	quietThrottles = 2
)

// outage counts the failures since a kind was last read successfully. The zero value is none.
type outage struct {
	failures int
	since    time.Time
}

// wait counts a failure, and sleeps for as long as the server asks or the count calls for.
func (o *outage) wait(ctx context.Context, err error) {
	if o.failures == 0 {
		o.since = time.Now()
	}
	sleep(ctx, wait.Jitter(max(min(retryStep*time.Duration(o.failures), maxRetryDelay), kube.RetryAfter(err)), 0.2))
	o.failures++
}

// resumable reports whether a list or watch can go on from where it failed. It cannot
// if the server has lost that version. Nor can it if the server has been down: etcd may
// have been restored, and its versions may have passed the last one seen since.
func (o *outage) resumable(err error) bool {
	if errors.Is(err, errEmptyWatch) {
		return true
	}
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		_, unreachable := errors.AsType[*url.Error](err)
		return unreachable && o.failures == 0
	}
	if apierrors.HasStatusCause(err, "ClientWatchDecoding") { // the stream broke, or an event cannot be read
		return o.failures == 0 && !utilnet.IsHTTP2ConnectionLost(err)
	}
	switch refusal.ErrStatus.Code {
	case http.StatusGone, http.StatusBadRequest:
		return false
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		if o.failures > 0 && time.Since(o.since) > maxGatewayOutage {
			return false
		}
	}
	return !apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
}

// awaitRetry reports a failure, and returns nil when it is time to try the same page or
// version again. It returns the failure if the kind must be listed again instead.
func (lw *listWatch) awaitRetry(ctx context.Context, err error) error {
	if ctx.Err() != nil || !lw.outage.resumable(err) || !lw.acceptsResumption.Load() {
		return err
	}
	if lw.feed.interrupt(ctx, err, true) {
		lw.log.Warn("cannot read the kind; trying again", "error", err)
	}
	lw.outage.wait(ctx, err)
	return ctx.Err()
}

// resumed ends an outage.
func (lw *listWatch) resumed(ctx context.Context) {
	lw.outage = outage{}
	lw.feed.resume(ctx)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
