package domains

import (
	"sync"

	"github.com/tidwall/btree"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/multimap"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// catalog is what the sources share: their definitions, an index of the existing
// HyperNodes, and a record of what the current update has changed.
type catalog struct {
	state       *model.State
	running     sets.Set[string] // sources
	definitions *btree.BTreeG[*Definition]

	// observedParents is the existing HyperNodes that name each member.
	observedParents multimap.Map[Member, string]
	foreign         sets.Set[string]

	diff           Diff
	foreignChanged bool
}

func newCatalog() *catalog {
	return &catalog{
		running:         sets.New[string](),
		definitions:     btree.NewBTreeGOptions(func(a, b *Definition) bool { return a.Name < b.Name }, btree.Options{NoLocks: true}),
		observedParents: multimap.Map[Member, string]{},
		foreign:         sets.New[string](),
	}
}

func (c *catalog) begin(state *model.State) {
	c.state, c.foreignChanged = state, false
	c.diff = Diff{Redefined: map[string]*Definition{}, Findings: map[string]Findings{}}
}

func (c *catalog) report(subject string, f Findings) { c.diff.Findings[subject] = f }

func (c *catalog) definition(name string) *Definition {
	def, _ := c.definitions.Get(&Definition{Name: name})
	return def
}

// define replaces the definition of a name; nil removes it. Its members must all be exact names.
func (c *catalog) define(name string, def *Definition) {
	old := c.definition(name)
	if old.equal(def) {
		return
	}
	if def == nil {
		c.definitions.Delete(old)
	} else {
		c.definitions.Set(def)
	}
	if first, changed := c.diff.Redefined[name]; !changed {
		c.diff.Redefined[name] = old
	} else if first.equal(def) {
		delete(c.diff.Redefined, name)
	}
}

// foreignParent returns a foreign HyperNode that names a child, or "". A source
// must not define a second parent.
func (c *catalog) foreignParent(name string) string {
	for _, parent := range sets.List(c.observedParents[ChildMember(name)]) {
		if c.foreign.Has(parent) {
			return parent
		}
	}
	return ""
}

// run starts or stops a source, and returns the objects that this reclassifies, as
// changes to themselves. The objects of a stopped source stay, as foreign ones.
func (c *catalog) run(source string, on bool) (reclassified []model.Change) {
	if c.running.Has(source) == on {
		return nil
	}
	if on {
		c.running.Insert(source)
	} else {
		c.running.Delete(source)
	}
	for object := range c.state.All(pb.Kind_KIND_HYPER_NODE) {
		if name := object.Key.Name; object.Labels[SourceLabel] == source {
			c.classify(name, object)
			c.diff.Reclassified = append(c.diff.Reclassified, name)
			reclassified = append(reclassified, model.Change{Key: keyOf(name), Old: object, New: object})
		}
	}
	return reclassified
}

// observe takes in a change to a HyperNode.
func (c *catalog) observe(change model.Change) {
	name := change.Key.Name
	c.observedParents.RemoveAll(ExactMembers(specOf(change.Old)), name)
	c.observedParents.AddAll(ExactMembers(specOf(change.New)), name)
	c.classify(name, change.New)
}

func (c *catalog) classify(name string, object *pb.Fact) {
	if c.foreign.Has(name) {
		c.foreign.Delete(name)
		c.foreignChanged = true
	}
	if object != nil && !c.running.Has(object.Labels[SourceLabel]) {
		c.foreign.Insert(name)
		c.foreignChanged = true
	}
}

func (c *catalog) lazyTree() func() *Tree {
	state, defined, running := c.state, c.definitions.Copy(), c.running.Clone()
	return sync.OnceValue(func() *Tree {
		var definitions []Definition
		taken := sets.New[string]()
		for object := range state.All(pb.Kind_KIND_HYPER_NODE) {
			if running.Has(object.Labels[SourceLabel]) {
				continue
			}
			taken.Insert(object.Key.Name)
			if def := foreignDefinition(object); def.Source != sourceLabels || !IsPlaceholder(def.Value) {
				definitions = append(definitions, def)
			}
		}
		for def := range defined.Scan {
			if !taken.Has(def.Name) {
				definitions = append(definitions, *def)
			}
		}
		return buildWithUnpublished(state, definitions)
	})
}

func foreignDefinition(object *pb.Fact) Definition {
	def := Definition{Name: object.Key.Name, Value: object.Key.Name, Source: sourceManual, Spec: specOf(object)}
	if source, ok := object.Labels[SourceLabel]; ok { // left behind by a source that is off
		def.Source = source
		if value, ok := object.Labels[def.Spec.GetTierName()]; ok {
			def.Value = value
		}
	}
	return def
}

// addCount adds n to a count, and keeps no zeros.
func addCount[K comparable](counts map[K]int, key K, n int) {
	counts[key] += n
	if counts[key] == 0 {
		delete(counts, key)
	}
}
