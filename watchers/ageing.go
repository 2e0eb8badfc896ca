package watchers

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// ager amends a fact with what depends on the time. It returns when the same
// object would give another fact, or the zero time.
type ager func(object runtime.Object, f *pb.Fact, now time.Time) time.Time

// ageing tracks the objects whose facts will change without an event. A nil ageing tracks none.
type ageing struct {
	ager ager
	due  map[fact.Key]appointment
}

type appointment struct {
	at      time.Time
	version string
}

func newAgeing(a ager) *ageing {
	if a == nil {
		return nil
	}
	return &ageing{a, map[fact.Key]appointment{}}
}

func (a *ageing) age(object runtime.Object, f *pb.Fact) {
	if a == nil {
		return
	}
	if at := a.ager(object, f, time.Now()); at.IsZero() {
		a.forget(f.Key)
	} else {
		a.due[fact.KeyOf(f)] = appointment{at, f.ResourceVersion}
	}
}

func (a *ageing) forget(key *pb.Key) {
	if a != nil {
		delete(a.due, fact.FromProto(key))
	}
}

func (a *ageing) reset() {
	if a != nil {
		clear(a.due)
	}
}

func (a *ageing) ticks() <-chan time.Time {
	if a == nil {
		return nil
	}
	return time.Tick(time.Second)
}

// revisit reads the objects that are due. One that has changed is left to the watch, to keep the order.
func (lw *listWatch) revisit(ctx context.Context) error {
	for key, due := range lw.ageing.due {
		if time.Now().Before(due.at) {
			continue
		}
		delete(lw.ageing.due, key)
		object, err := lw.resource.Get(ctx, key.Namespace, key.Name)
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		if version, _ := meta.NewAccessor().ResourceVersion(object); version == due.version {
			if _, err := lw.put(ctx, object); err != nil {
				return err
			}
		}
	}
	return nil
}
