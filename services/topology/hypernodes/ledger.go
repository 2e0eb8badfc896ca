package hypernodes

import (
	"iter"
	"maps"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/multimap"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// wish is a HyperNode that a source wants. Its members are all exact names.
type wish struct {
	domains.Definition
	// labels includes the source label.
	labels map[string]string
}

// member is an exact member of a HyperNode.
type member struct {
	kind pb.MemberType
	name string
}

func child(name string) member { return member{pb.MemberType_MEMBER_TYPE_HYPER_NODE, name} }
func node(name string) member  { return member{pb.MemberType_MEMBER_TYPE_NODE, name} }

func (m member) isChild() bool { return m.kind == pb.MemberType_MEMBER_TYPE_HYPER_NODE }

func (m member) proto() *pb.Member {
	return &pb.Member{Type: m.kind, Selector: &pb.Member_Name{Name: m.name}}
}

// exactMembers yields the members that a spec gives by name.
func exactMembers(spec *pb.HyperNodeSpec) iter.Seq[member] {
	return func(yield func(member) bool) {
		for _, m := range spec.GetMembers() {
			if m.GetName() != "" && !yield(member{m.Type, m.GetName()}) {
				return
			}
		}
	}
}

// ledger holds wishes beside observed objects, and tracks which HyperNodes a
// change to either can affect.
type ledger struct {
	state   *model.State
	running sets.Set[string] // sources
	wishes  *btree.BTreeG[*wish]

	// holders is the observed HyperNodes that name each member, and wanters the wishes that do.
	holders, wanters multimap.Map[member, string]
	foreign          sets.Set[string]
	// selectors holds a test on nodes for each HyperNode with regex or label members.
	selectors map[string]func(node *pb.Fact) bool
	// tiers counts wishes and foreign objects by tier name and tier.
	tiers tierCounts

	// These say what file must do again.
	rewrite, recheck sets.Set[string]
	respecified      bool // some object's spec or labels changed
	reshaped         bool // the tree changed
}

func newLedger() *ledger {
	return &ledger{
		running: sets.New[string](),
		wishes: btree.NewBTreeGOptions(func(a, b *wish) bool { return a.Name < b.Name },
			btree.Options{NoLocks: true}),
		holders:   multimap.Map[member, string]{},
		wanters:   multimap.Map[member, string]{},
		foreign:   sets.New[string](),
		selectors: map[string]func(*pb.Fact) bool{},
		tiers:     tierCounts{},
		rewrite:   sets.New[string](),
		recheck:   sets.New[string](),
	}
}

func keyOf(name string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: name} }

func (l *ledger) object(name string) *pb.Fact { return l.state.Get(keyOf(name)) }

func (l *ledger) wish(name string) *wish {
	w, _ := l.wishes.Get(&wish{Definition: domains.Definition{Name: name}})
	return w
}

// foreignParent returns a foreign HyperNode that names a child, or "". A source
// must not wish for a second parent.
func (l *ledger) foreignParent(name string) string {
	for _, holder := range sets.List(l.holders[child(name)]) {
		if l.foreign.Has(holder) {
			return holder
		}
	}
	return ""
}

// run starts or stops a source. The objects of a stopped source stay, as foreign ones.
func (l *ledger) run(source string, on bool) {
	if l.running.Has(source) == on {
		return
	}
	if l.running.Delete(source); on {
		l.running.Insert(source)
	}
	for object := range l.state.All(pb.Kind_KIND_HYPER_NODE) {
		if object.Labels[sourceLabel] == source {
			l.classify(object.Key.Name, object, object)
			l.touch(object.Key.Name, specOf(object))
		}
	}
	l.respecified = true
}

// want replaces the wish for a name; nil withdraws it.
func (l *ledger) want(name string, w *wish) {
	old := l.wish(name)
	if old == nil && w == nil || old != nil && w != nil && maps.Equal(old.labels, w.labels) && proto.Equal(old.Spec, w.Spec) {
		return
	}
	l.reshaped = true
	if old != nil {
		l.wishes.Delete(old)
		l.tiers.add(old.Spec, -1)
		l.wanters.RemoveAll(exactMembers(old.Spec), name)
		l.touch(name, old.Spec)
	}
	if w != nil {
		l.wishes.Set(w)
		l.tiers.add(w.Spec, +1)
		l.wanters.AddAll(exactMembers(w.Spec), name)
		l.touch(name, w.Spec)
	}
	l.touch(name, specOf(l.object(name)))
}

// observe takes in a change to a HyperNode, and reports whether more than its
// status and other metadata changed.
func (l *ledger) observe(c model.Change) bool {
	name, before, after := c.Key.Name, specOf(c.Old), specOf(c.New)
	l.rewrite.Insert(name)
	if c.Old != nil && c.New != nil && c.Old.Uid == c.New.Uid && maps.Equal(c.Old.Labels, c.New.Labels) && proto.Equal(before, after) {
		l.recheck.Insert(name)
		return false
	}
	l.respecified = true
	l.holders.RemoveAll(exactMembers(before), name)
	l.holders.AddAll(exactMembers(after), name)
	l.classify(name, c.Old, c.New)
	l.touch(name, before)
	l.touch(name, after)
	if delete(l.selectors, name); selectsNodes(after) {
		l.selectors[name] = nodeTest(after)
	}
	return true
}

func (l *ledger) classify(name string, old, now *pb.Fact) {
	if l.foreign.Has(name) {
		l.foreign.Delete(name)
		l.tiers.add(specOf(old), -1)
		l.recheck.Insert(name)
		l.reshaped = true
	}
	if now != nil && !l.running.Has(now.Labels[sourceLabel]) {
		l.foreign.Insert(name)
		l.tiers.add(specOf(now), +1)
		l.reshaped = true
	}
}

// observeNode takes in a node that came, went or was relabelled.
func (l *ledger) observeNode(c model.Change) {
	for name, selects := range l.selectors {
		if !l.rewrite.Has(name) && selects(c.Old) != selects(c.New) {
			l.rewrite.Insert(name)
		}
	}
	if c.Old == nil || c.New == nil {
		maps.Copy(l.recheck, l.holders[node(c.Key.Name)])
	}
}

// touch marks every HyperNode whose next write can depend on this one having,
// or being wished to have, this spec.
func (l *ledger) touch(name string, spec *pb.HyperNodeSpec) {
	mark := func(m member) {
		if m.isChild() {
			l.rewrite.Insert(m.name)
		}
		for holder := range l.holders[m] {
			if !l.foreign.Has(holder) {
				l.rewrite.Insert(holder)
			}
		}
		maps.Copy(l.rewrite, l.wanters[m])
	}
	mark(child(name))
	for m := range exactMembers(spec) {
		mark(m)
	}
}

// file refiles everything that was marked.
func (l *ledger) file(out *plan.Outputs) {
	// When a HyperNode can be deleted depends on what its parents can do.
	for _, name := range l.rewrite.UnsortedList() {
		for m := range exactMembers(specOf(l.object(name))) {
			if m.isChild() && l.doomed(m.name) {
				l.rewrite.Insert(m.name)
			}
		}
	}
	for name := range l.rewrite {
		out.Set("write/"+name, l.publish(name))
	}

	if l.respecified {
		maps.Copy(l.recheck, l.foreign)
	}
	for name := range l.recheck {
		out.Set("check/"+name, l.check(name))
	}
	if l.reshaped {
		out.Set("tiers", l.tiers.check())
	}
	l.rewrite, l.recheck = sets.New[string](), sets.New[string]()
	l.respecified, l.reshaped = false, false
}

// bump adds n to a count, and keeps no zeros.
func bump[K comparable](counts map[K]int, key K, n int) {
	if counts[key] += n; counts[key] == 0 {
		delete(counts, key)
	}
}
