package placement

import (
	"maps"
	"math/bits"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/multimap"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
)

// refusal says which changes could make a refused gang fit: one of the events, or resources
// that come free and bring a domain up to one of the demands.
type refusal struct {
	demands []demand
	events  []framework.Event
}

// demand is pods that need the resources of one domain.
type demand struct {
	level    level
	requests []request
	pods     int
	// others is the gang's other classes, which may compete for the same nodes.
	others []demand
	// survivors is true if the gang has any. The snapshot may not count what they take.
	survivors bool
}

var (
	anyChange = framework.Event{}
	// domainsChanged is a change to the tree, which every change to a node's labels brings.
	domainsChanged = framework.Event{Kind: pb.Kind_KIND_NODE, Subject: "domains changed"}
)

// refusal gathers what the gang's constraints wait for.
func (gs *gangSearch) refusal(root *group) *refusal {
	r, events := &refusal{}, sets.New[framework.Event]()
	for _, c := range root.counts {
		r.demands = append(r.demands, demand{level: root.level, requests: c.class.requests, pods: c.pods, survivors: len(gs.gang.survivors) > 0})
		events.Insert(gs.question.snapshot.deviceBackingEvents(c.class.requests)...)
	}
	if len(r.demands) > 1 {
		all := slices.Clone(r.demands)
		for i := range r.demands {
			r.demands[i].others = slices.Concat(all[:i], all[i+1:])
		}
	}
	for _, c := range gs.question.constraints {
		if requeuer, ok := c.(framework.Requeuer); ok {
			events.Insert(requeuer.WaitsFor()...)
		} else {
			events.Insert(anyChange)
		}
	}
	if len(gs.gang.survivors) > 0 { // a survivor's node may move to a domain that has capacity
		events.Insert(domainsChanged)
	}
	r.events = events.UnsortedList()
	return r
}

// deviceBackingEvents returns the changes by which devices could come to serve some requests on more nodes.
func (s *Snapshot) deviceBackingEvents(requests []request) (events []framework.Event) {
	for _, r := range requests {
		if s.State().DeviceClassFor(r.name) != "" {
			return filters.DeviceDefinitionEvents()
		}
	}
	return []framework.Event{{Kind: pb.Kind_KIND_DEVICE_CLASS}}
}

// Diff is what has changed in a snapshot.
type Diff struct {
	objects []model.Change
	pods    []framework.PodChange
	// arrived is the pods that are new to some questions, though they take no more from the snapshot.
	arrived []*framework.PodInfo
	// opened is nodes that gangs were kept off, and may now use.
	opened []string
}

// Opened returns the change of some nodes ceasing to be reserved.
func Opened(nodes []string) *Diff { return &Diff{opened: nodes} }

// Refused holds the gangs that one snapshot has refused, each under a key of the caller's. It
// says which of them a change could help, in time that depends on the change and not on how
// many gangs there are. It may name a gang that still does not fit, and misses none that does.
type Refused[K comparable] struct {
	// Reservations, if set, returns what keeps a gang off nodes now. Resources on those nodes then do not
	// help it, so the set must be told when they are [Opened], or when their estimated start moves later.
	Reservations func(K) Reservations

	snapshot *Snapshot
	// levels is those of the tree that the refusals rest on.
	levels  *treeLevels
	byKey   map[K]*refusal
	byEvent multimap.Map[framework.Event, K]
	buckets map[bucketKey]*bucket[K]
}

// bucketKey is equal for demands of one level whose requests are within a factor of two.
type bucketKey struct {
	level    level
	requests string
}

// bucket is similar demands, which a change can mostly be seen not to help all at once.
type bucket[K comparable] struct {
	demands map[*demand]K
	// smallest and largest bound the demands' requests, and fewest their pods.
	smallest, largest []request
	fewest            int
	// mixed is true if a demand has others or survivors, so that largest does not bound what a gang takes.
	mixed bool
}

// NewRefused returns an empty set for a snapshot.
func NewRefused[K comparable](s *Snapshot) *Refused[K] {
	return &Refused[K]{snapshot: s, byKey: map[K]*refusal{}, byEvent: multimap.Map[framework.Event, K]{}, buckets: map[bucketKey]*bucket[K]{}}
}

func (d *demand) bucketKey() bucketKey {
	var key []byte
	for _, r := range d.requests {
		key = append(append(key, r.name...), 0, byte(bits.Len64(uint64(r.amount))))
	}
	return bucketKey{d.level, string(key)}
}

// Has reports whether a gang is in the set.
func (r *Refused[K]) Has(key K) bool { return r.byKey[key] != nil }

// Add takes in the snapshot's latest answers for a gang, or for parts of it. None may fit. The
// gang counts as helped once any of them is.
func (r *Refused[K]) Add(key K, answers ...*Placement) {
	r.Remove(key)
	all := &refusal{}
	for _, answer := range answers {
		all.demands, all.events = append(all.demands, answer.refusal.demands...), append(all.events, answer.refusal.events...)
	}
	r.byKey[key], r.levels = all, r.snapshot.treeLevels()
	for _, event := range all.events {
		r.byEvent.Add(event, key)
	}
	for i := range all.demands {
		d := &all.demands[i]
		b := r.buckets[d.bucketKey()]
		if b == nil {
			b = &bucket[K]{demands: map[*demand]K{}, smallest: slices.Clone(d.requests), largest: slices.Clone(d.requests), fewest: d.pods}
			r.buckets[d.bucketKey()] = b
		}
		b.demands[d], b.fewest, b.mixed = key, min(b.fewest, d.pods), b.mixed || len(d.others) > 0 || d.survivors
		for j, request := range d.requests {
			b.smallest[j].amount, b.largest[j].amount = min(b.smallest[j].amount, request.amount), max(b.largest[j].amount, request.amount)
		}
	}
}

// AddUndecided takes in a gang for which there is no answer, or none that is wholly evaluated. The
// cause may lie in the cluster's devices, so the gang counts as helped by any change to those.
func (r *Refused[K]) AddUndecided(key K) {
	events := append(filters.DeviceDefinitionEvents(), framework.Event{Kind: pb.Kind_KIND_RESOURCE_CLAIM}, framework.Event{Kind: pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE})
	r.Add(key, &Placement{refusal: &refusal{events: append(events, framework.Event{Kind: pb.Kind_KIND_NODE})}})
}

// Remove takes a gang out, if it is there.
func (r *Refused[K]) Remove(key K) {
	old := r.byKey[key]
	if old == nil {
		return
	}
	delete(r.byKey, key)
	for _, event := range old.events {
		r.byEvent.Remove(event, key)
	}
	for i := range old.demands {
		d := &old.demands[i]
		bucketKey := d.bucketKey()
		delete(r.buckets[bucketKey].demands, d)
		if len(r.buckets[bucketKey].demands) == 0 {
			delete(r.buckets, bucketKey)
		}
	}
}

// TakeHelped removes and returns the gangs that a change to the snapshot could help, in no
// order. It must be given every Diff of the snapshot.
func (r *Refused[K]) TakeHelped(diff *Diff) []K {
	if len(r.byKey) == 0 {
		return nil
	}
	s, helped := r.snapshot, sets.New[K]()
	before, after := r.levels, s.treeLevels()
	r.levels = after
	if !slices.Equal(before.tiers, after.tiers) || !before.named.Equal(after.named) {
		helped = sets.KeySet(r.byKey) // a level may now mean something else
	} else {
		for event := range diff.events(before.tree != after.tree) {
			maps.Copy(helped, r.byEvent[event])
		}
		gains, open := s.gains(diff, before.tree, after.tree), r.openNodes()
		for key, b := range r.buckets {
			b.findHelped(s, key.level, gains, open, helped)
		}
	}
	for key := range helped {
		r.Remove(key)
	}
	return helped.UnsortedList()
}

// openNodes returns a function that gives the nodes which a gang may use, or nil for all.
func (r *Refused[K]) openNodes() func(K) *roaring.Bitmap {
	known, open := map[K]*roaring.Bitmap{}, r.snapshot.openNodes()
	return func(key K) *roaring.Bitmap {
		nodes, ok := known[key]
		if !ok && r.Reservations != nil {
			nodes = open(r.Reservations(key))
			known[key] = nodes
		}
		return nodes
	}
}

func (d *Diff) events(treeChanged bool) sets.Set[framework.Event] {
	events := sets.New[framework.Event]()
	if treeChanged {
		events.Insert(domainsChanged)
	}
	watchers := filtersThatAre[framework.ObjectWatcher]()
	for _, c := range d.objects {
		if fact.Watched(c.Key.Kind) {
			events.Insert(anyChange, framework.Event{Kind: c.Key.Kind}, framework.Event{Kind: c.Key.Kind, Subject: c.Key.Namespace + "/" + c.Key.Name})
		}
		for _, watcher := range watchers {
			events.Insert(watcher.(framework.ObjectWatcher).ObjectEvents(c)...)
		}
	}
	pods := slices.Clip(d.pods)
	for _, pod := range d.arrived {
		pods = append(pods, framework.PodChange{After: pod})
	}
	for _, c := range pods {
		events.Insert(anyChange)
		for _, filter := range filters.All {
			if watcher, ok := filter.(framework.PodWatcher); ok {
				events.Insert(watcher.PodEvents(c.Before, c.After)...)
			}
		}
	}
	return events
}
