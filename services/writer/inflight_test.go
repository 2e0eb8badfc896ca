package writer

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitReturnsWhenTheLastWriteEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l inflight
		waited := func() time.Duration {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			start := time.Now()
			l.wait(ctx)
			return time.Since(start)
		}
		if got := waited(); got != 0 {
			t.Errorf("waited %v with no write", got)
		}

		time.AfterFunc(time.Second, l.begin())
		time.AfterFunc(3*time.Second, l.begin())
		if got := waited(); got != 3*time.Second {
			t.Errorf("waited %v for writes of 1 s and 3 s", got)
		}

		defer l.begin()()
		if got := waited(); got != time.Minute {
			t.Errorf("waited %v for a write that hangs", got)
		}
	})
}
