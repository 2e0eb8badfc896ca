package gangs

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
)

// timers has at most one time for each key.
type timers struct {
	byKey  map[fact.Key]time.Time
	byTime *btree.BTreeG[timer]
}

type timer struct {
	time time.Time
	key  fact.Key
}

func newTimers() timers {
	less := func(a, b timer) bool { return cmp.Or(a.time.Compare(b.time), a.key.Compare(b.key)) < 0 }
	return timers{map[fact.Key]time.Time{}, btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

// set replaces a key's timer. The zero time removes it.
func (a timers) set(key fact.Key, t time.Time) {
	a.byTime.Delete(timer{a.byKey[key], key})
	delete(a.byKey, key)
	if !t.IsZero() {
		a.byKey[key] = t
		a.byTime.Set(timer{t, key})
	}
}

// next returns the earliest time, or the zero time.
func (a timers) next() time.Time {
	first, _ := a.byTime.Min()
	return first.time
}

// fire moves the keys whose time has come to due.
func (a timers) fire(now time.Time, due sets.Set[fact.Key]) {
	for first, ok := a.byTime.Min(); ok && !now.Before(first.time); first, ok = a.byTime.Min() {
		a.set(first.key, time.Time{})
		due.Insert(first.key)
	}
}

func duration(setting *durationpb.Duration, byDefault time.Duration) time.Duration {
	if setting == nil {
		return byDefault
	}
	return setting.AsDuration()
}
