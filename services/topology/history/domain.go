package history

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/store"
	"github.com/isoline-project/isoline/services/topology/view"
)

// Domain returns as a subject the domains that [domains.Tree.Find] gives for a name: their
// HyperNodes, those below them, and each node while it was in them. v is the cluster as
// it is now, where domains from labels need not exist any more.
func Domain(ctx context.Context, log *store.Log, v *view.View, name string) (*Subject, error) {
	s, found := newSubject(hyperNodeKey(name)), v.Tree().Find(name)
	for _, d := range found {
		s.addSubtree(v, d)
	}
	patterns := patternsFor(v, name, found)

	// shared is set once a node turns up in another domain of the same level and value.
	shared := false
	if len(patterns) > 0 {
		err := s.gather(ctx, log, pb.Kind_KIND_NODE, "", patterns[0].value, func(node *pb.Fact, during store.Range) {
			if slices.ContainsFunc(patterns, func(p labelPattern) bool { return p.matches(node) }) {
				s.add(fact.KeyOf(node), during)
			} else if hasOwnLabel(patterns, node) {
				shared = true
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return s, s.gather(ctx, log, pb.Kind_KIND_HYPER_NODE, "", "", func(object *pb.Fact, during store.Range) {
		key, members := fact.KeyOf(object), fact.Members(object.GetHyperNode().GetSpec())
		switch labelled := hasOwnLabel(patterns, object); {
		case labelled && !shared:
			s.add(key, always)
		case labelled:
			// A HyperNode carries only its own level's label, so its members say whose it was.
			if len(members) > 0 && !slices.ContainsFunc(members, func(m fact.Key) bool { return !s.has(m, during.First) }) {
				s.add(key, during)
			}
		case slices.Contains(s.members[key], always):
			for _, member := range members {
				s.add(member, during)
			}
		}
	})
}

func hyperNodeKey(name string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: name} }

// addSubtree adds the HyperNodes from d down, and the nodes that no label ties to them.
func (s *Subject) addSubtree(v *view.View, d *domains.Domain) {
	s.add(hyperNodeKey(d.Name), always)
	if !d.FromLabels() {
		for node := range v.Nodes(d.Direct) {
			s.add(fact.KeyOf(node.Fact), always)
		}
	}
	for _, child := range d.Children {
		s.addSubtree(v, child)
	}
}

// has reports whether an object belonged to the subject at a revision.
func (s *Subject) has(key fact.Key, revision uint64) bool {
	return slices.ContainsFunc(s.members[key], func(r store.Range) bool { return r.First <= revision && revision <= r.Last })
}

// labelPattern is the labels that put a node in a domain.
type labelPattern struct {
	level, value string
	// wider is the labels of the domain's ancestors.
	wider map[string]string
	// complete says that a node with all of those labels can be in no other domain of the level.
	complete bool
	// unique says that the same goes for a node that lacks some. If neither
	// decides, a node counts if it is among the present members.
	unique  bool
	members sets.Set[string]
}

func (p labelPattern) matches(node *pb.Fact) bool {
	if !p.ownLabelOn(node) {
		return false
	}
	hasAll := true
	for key, want := range p.wider {
		if got, ok := node.Labels[key]; !ok || domains.IsPlaceholder(got) {
			hasAll = false
		} else if got != want {
			return false
		}
	}
	return p.unique || p.complete && hasAll || p.members.Has(node.Key.Name)
}

func (p labelPattern) ownLabelOn(f *pb.Fact) bool {
	value, ok := f.Labels[p.level]
	return ok && value == p.value
}

func hasOwnLabel(patterns []labelPattern, f *pb.Fact) bool {
	return slices.ContainsFunc(patterns, func(p labelPattern) bool { return p.ownLabelOn(f) })
}

// patternsFor returns the patterns that a name stands for, which all have the same value.
func patternsFor(v *view.View, name string, found []*domains.Domain) (patterns []labelPattern) {
	if len(found) == 1 && found[0].FromLabels() && found[0].Value != name {
		return []labelPattern{patternOf(v, found[0])}
	}
	// The name is read as the values of consecutive levels, so it finds domains that have gone.
	path, fromRoot := strings.CutPrefix(name, "/")
	values := strings.Split(path, "/")
	last := len(values) - 1
	for _, h := range slices.Concat(v.Levels.GetHierarchies(), v.Tree().UnpublishedHierarchies()) {
		for top := 0; top+last < len(h.Levels) && (top == 0 || !fromRoot); top++ {
			p := labelPattern{level: h.Levels[top+last], value: values[last], wider: map[string]string{}, complete: true}
			for i, value := range values[:last] {
				p.wider[h.Levels[top+i]] = value
			}
			if !domains.IsPlaceholder(p.value) {
				patterns = append(patterns, p)
			}
		}
	}
	return patterns
}

// patternOf returns the pattern of a domain that exists and comes from labels.
func patternOf(v *view.View, d *domains.Domain) labelPattern {
	p := labelPattern{level: d.Level, value: d.Value, wider: map[string]string{}, unique: true, members: sets.New[string]()}
	top := d
	for top.Parent != nil && top.Parent.FromLabels() {
		top = top.Parent
		p.wider[top.Level] = top.Value
	}
	p.complete = slices.ContainsFunc(v.Levels.GetHierarchies(), func(h *pb.Hierarchy) bool { return slices.Index(h.Levels, top.Level) == 0 })
	for other := range v.Tree().All() {
		if other != d && other.Level == d.Level && other.Value == d.Value {
			p.unique = false
		}
	}
	for node := range v.Nodes(d.Nodes) {
		p.members.Insert(node.Name)
	}
	return p
}
