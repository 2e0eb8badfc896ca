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

func newRechecks(a heartbeatChecker) *rechecks {
	if a == nil {
		return nil
	}
	return &rechecks{a, map[fact.Key]recheck{}}
}

func (a *rechecks) check(object runtime.Object, f *pb.Fact, latest bool) {
	if a == nil {
		return
	}
	if at := a.checker(object, f, time.Now(), latest); at.IsZero() {
		a.forget(f.Key)
	} else {
		a.due[fact.KeyOf(f)] = recheck{at, f.ResourceVersion}
	}
}

func (a *rechecks) forget(key *pb.Key) {
	if a != nil {
		delete(a.due, fact.FromProto(key))
	}
}

func (a *rechecks) reset() {
	if a != nil {
		clear(a.due)
	}
}

func (a *rechecks) ticks() <-chan time.Time {
	if a == nil {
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
