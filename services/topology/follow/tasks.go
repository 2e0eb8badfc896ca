package follow

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/isoline-project/isoline/internal/panics"
)

// tasks runs the background tasks of one Deriver's results.
type tasks struct {
	cluster *Cluster
	// running belongs to the follower, which also waits for the tasks of earlier Derivers.
	running *sync.WaitGroup
	ctx     context.Context
	cancel  context.CancelFunc

	// returned is set when a task has returned, and cleared by the follower before it derives.
	returned atomic.Bool
	panicked atomic.Pointer[error]
}

func newTasks(ctx context.Context, c *Cluster, running *sync.WaitGroup) *tasks {
	t := &tasks{cluster: c, running: running}
	t.ctx, t.cancel = context.WithCancel(ctx)
	return t
}

// start implements [plan.Input.Background].
func (t *tasks) start(task func(context.Context)) {
	t.running.Go(func() {
		defer t.cluster.signal()
		err := panics.Catch(func() error {
			task(t.ctx)
			t.returned.Store(true)
			return nil
		})
		if err != nil {
			t.panicked.CompareAndSwap(nil, &err)
		}
	})
}
