package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

// maxRetryAfter keeps one wrong header from stopping a client for good.
const maxRetryAfter = 5 * time.Minute

// RetryAfter returns how long the server has asked its client to wait, or 0 if it has not.
// A 429 that gives no time stands for one second.
func RetryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	if seconds <= 0 && apierrors.IsTooManyRequests(err) {
		return time.Second
	}
	return min(time.Duration(max(seconds, 0))*time.Second, maxRetryAfter)
}

// RetryThrottled repeats a request for as long as the server says to try again later, and
// waits as it is told. When ctx ends it returns the server's last answer.
func RetryThrottled(ctx context.Context, request func() error) error {
	for {
		err := request()
		delay := RetryAfter(err)
		if delay == 0 {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait.Jitter(delay, 0.1)):
		}
	}
}

// IsObjectNotFound reports whether the API server says that it has no object of this name.
// Any other 404 comes from a proxy or is for a path that is not served, and says nothing of the object.
func IsObjectNotFound(err error, name string) bool {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		refusal.ErrStatus.Details != nil && refusal.ErrStatus.Details.Name == name
}
