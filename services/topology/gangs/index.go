package gangs

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
)

// alarms has at most one time for each key.
type alarms struct {
	byKey  map[fact.Key]time.Time
	byTime *btree.BTreeG[alarm]
}

type alarm struct {
	time time.Time
	key  fact.Key
}

func newAlarms() alarms {
	less := func(a, b alarm) bool { return cmp.Or(a.time.Compare(b.time), a.key.Compare(b.key)) < 0 }
	return alarms{map[fact.Key]time.Time{}, btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

// set replaces a key's alarm. The zero time removes it.
func (a alarms) set(key fact.Key, t time.Time) {
	a.byTime.Delete(alarm{a.byKey[key], key})
	delete(a.byKey, key)
	if !t.IsZero() {
		a.byKey[key] = t
		a.byTime.Set(alarm{t, key})
	}
}

// next returns the earliest time, or the zero time.
func (a alarms) next() time.Time {
	first, _ := a.byTime.Min()
	return first.time
}

// ring moves the keys whose time has come to due.
func (a alarms) ring(now time.Time, due sets.Set[fact.Key]) {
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
