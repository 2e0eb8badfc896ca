// Package await lets tests wait for other goroutines without sleeping. Its time limit only
// turns a hang into a failure.
package await

import (
	"context"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const limit = time.Minute

// True returns once a condition holds.
func True(t testing.TB, what string, condition func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(context.Background(), 5*time.Millisecond, limit, true, func(context.Context) (bool, error) {
		return condition(), nil
	})
	if err != nil {
		t.Fatalf("timed out waiting for %s", what)
	}
}

// Receive returns the next value from a channel, or the zero value once that is closed.
func Receive[T any](t testing.TB, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(limit):
		t.Fatalf("timed out waiting for %s", what)
	}
	return value
}
