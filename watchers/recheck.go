package watchers

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kube"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// heartbeatChecker marks the conditions in a fact whose heartbeats are too old. It returns
// when the same object would give another fact, or the zero time. latest is false for an object
// that was read at a past version.
type heartbeatChecker func(object runtime.Object, f *pb.Fact, now time.Time, latest bool) time.Time

// rechecks tracks the objects whose facts will change without an event. If nil, it tracks none.
type rechecks struct {
	checker heartbeatChecker
	due     map[fact.Key]recheck
}

type recheck struct {
	at      time.Time
	version string
}

func newRechecks(checker heartbeatChecker) *rechecks {
	if checker == nil {
		return nil
	}
	return &rechecks{checker, map[fact.Key]recheck{}}
}

func (r *rechecks) check(object runtime.Object, f *pb.Fact, latest bool) {
	if r == nil {
		return
	}
	if at := r.checker(object, f, time.Now(), latest); at.IsZero() {
		r.forget(f.Key)
	} else {
		r.due[fact.KeyOf(f)] = recheck{at, f.ResourceVersion}
	}
}

func (r *rechecks) forget(key *pb.Key) {
	if r != nil {
		delete(r.due, fact.FromProto(key))
	}
}

func (r *rechecks) reset() {
	if r != nil {
		clear(r.due)
	}
}

func (r *rechecks) ticks() <-chan time.Time {
	if r == nil {
		return nil
	}
	return time.Tick(time.Second)
}

// recheckDue reads the objects that are due. One that has changed is left to the watch, to keep the order.
func (lw *listWatch) recheckDue(ctx context.Context) error {
	for key, due := range lw.rechecks.due {
		if time.Now().Before(due.at) {
			continue
		}
		object, err := lw.resource.Get(ctx, key.Namespace, key.Name)
		if err != nil && !kube.IsObjectNotFound(err, key.Name) {
			return err
		}
		if delete(lw.rechecks.due, key); err != nil {
			continue
		}
		if version, _ := meta.NewAccessor().ResourceVersion(object); version == due.version {
			if _, err := lw.put(ctx, object); err != nil {
				return err
			}
		}
	}
	return nil
}
