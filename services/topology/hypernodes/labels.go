package hypernodes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/multimap"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// place identifies a domain of the label source, cluster-wide.
type place struct{ key, value string }

func (p place) String() string { return p.key + "=" + p.value }

func (p place) compare(o place) int {
	return cmp.Or(strings.Compare(p.key, o.key), strings.Compare(p.value, o.value))
}

// edge is one node's word that a domain lies within another.
type edge struct{ child, parent place }

// group is what the nodes say about one place.
type group struct {
	nodes sets.Set[string] // direct members
	votes map[place]int    // nodes for each parent

	parent   place // the zero place for a root
	children sets.Set[place]
	// name and tier are those of its wish; name is empty if it has no members.
	name string
	tier int64
}

// labelSource builds domains from node labels, for one set of levels. A node's
// change costs work only for the domains that it leaves and joins.
type labelSource struct {
	levels *pb.Levels
	ledger *ledger
	rank   map[string]int // of each level key, from 0; parents rank above children

	groups map[place]*group
	// claims is the source's observed objects, by the place that their labels give.
	claims multimap.Map[place, string]
	dirty  []sets.Set[place] // by rank
}

func newLabelSource(levels *pb.Levels, l *ledger, out *plan.Outputs) *labelSource {
	rank, _ := rankLevels(levels) // chooseLevels lets no cycle through
	s := &labelSource{levels: levels, ledger: l, rank: rank, groups: map[place]*group{}, claims: multimap.Map[place, string]{}}
	for range rank {
		s.dirty = append(s.dirty, sets.New[place]())
	}
	s.update(existing(l.state, pb.Kind_KIND_NODE), existing(l.state, pb.Kind_KIND_HYPER_NODE), out)
	return s
}

func existing(state *model.State, kind pb.Kind) (changes []model.Change) {
	for f := range state.All(kind) {
		changes = append(changes, model.Change{New: f})
	}
	return changes
}

// withdraw takes back all of the source's wishes and reports.
func (s *labelSource) withdraw(out *plan.Outputs) {
	for p, g := range s.groups {
		s.ledger.want(g.name, nil)
		out.Set(subjectOf(p), plan.Output{})
	}
}

func subjectOf(p place) string { return "labels/" + p.String() }

func (s *labelSource) update(nodes, objects []model.Change, out *plan.Outputs) {
	for _, c := range nodes {
		s.count(c.Old, -1)
		s.count(c.New, +1)
	}
	for _, c := range objects {
		s.claim(c.Old, s.claims.Remove)
		s.claim(c.New, s.claims.Add)
	}
	for _, places := range s.dirty {
		for p := range places {
			out.Set(subjectOf(p), s.settle(p))
		}
		clear(places)
	}
}

// edit returns a place's group, and marks it to be settled.
func (s *labelSource) edit(p place) *group {
	s.dirty[s.rank[p.key]].Insert(p)
	if s.groups[p] == nil {
		s.groups[p] = &group{nodes: sets.New[string](), votes: map[place]int{}, children: sets.New[place]()}
	}
	return s.groups[p]
}

// climb follows a node up each hierarchy until a label is missing. Where
// hierarchies share keys, the node is a direct member only of the lowest domain.
func (s *labelSource) climb(labels map[string]string) (leaves []place, edges []edge) {
	for _, h := range s.levels.Hierarchies {
		var below place
		for _, key := range slices.Backward(h.Levels) {
			value, ok := labels[key]
			if !ok {
				break
			}
			here := place{key, value}
			if below == (place{}) && !slices.Contains(leaves, here) {
				leaves = append(leaves, here)
			} else if e := (edge{below, here}); below != (place{}) && !slices.Contains(edges, e) {
				edges = append(edges, e)
			}
			below = here
		}
	}
	return slices.DeleteFunc(leaves, func(p place) bool {
		return slices.ContainsFunc(edges, func(e edge) bool { return e.parent == p })
	}), edges
}

// count adds a node's say (n = +1) or takes it back (-1).
func (s *labelSource) count(node *pb.Fact, n int) {
	leaves, edges := s.climb(node.GetLabels())
	for _, p := range leaves {
		if nodes := s.edit(p).nodes; n > 0 {
			nodes.Insert(node.Key.Name)
		} else {
			nodes.Delete(node.Key.Name)
		}
	}
	for _, e := range edges {
		bump(s.edit(e.child).votes, e.parent, n)
	}
}

// claim enters an observed HyperNode in claims, or strikes it out.
func (s *labelSource) claim(object *pb.Fact, apply func(place, string)) {
	if object == nil {
		return
	}
	if object.Labels[sourceLabel] != sourceLabels {
		// It may have become, or stopped being, a foreign parent of ours.
		for m := range exactMembers(specOf(object)) {
			if w := s.ledger.wish(m.name); m.isChild() && w != nil && w.Source == sourceLabels {
				if g := s.edit(place{w.Spec.TierName, w.Value}); g.parent != (place{}) {
					s.edit(g.parent)
				}
			}
		}
		return
	}
	keys := append([]string{specOf(object).GetTierName()}, slices.Sorted(maps.Keys(s.rank))...)
	for _, key := range keys {
		_, isLevel := s.rank[key]
		if value, ok := object.Labels[key]; ok && isLevel {
			apply(place{key, value}, object.Key.Name)
			s.edit(place{key, value})
			return
		}
	}
}

// settle works out a place's parent and wish, once its children are settled.
func (s *labelSource) settle(p place) (out plan.Output) {
	g := s.groups[p]
	if parent := elect(g.votes); parent != g.parent {
		if g.parent != (place{}) {
			s.edit(g.parent).children.Delete(p)
		}
		if g.parent = parent; parent != (place{}) {
			s.edit(parent).children.Insert(p)
		}
	}

	name, w := "", s.wishFor(p, g)
	if w != nil {
		name = w.Name
	}
	if old := s.ledger.wish(g.name); g.name != name && old != nil && old.Spec.TierName == p.key && old.Value == p.value {
		s.ledger.want(g.name, nil) // unless another domain has adopted the name meanwhile
	}
	if g.name != name && g.parent != (place{}) {
		s.edit(g.parent)
	}
	g.name = name
	if w == nil {
		if len(g.votes)+len(g.children) == 0 {
			delete(s.groups, p)
		}
		return out
	}
	g.tier = w.Spec.Tier
	s.ledger.want(name, w)

	if len(g.votes) > 1 {
		out.Report("TwoParents", keyOf(name).Proto(), "%s stays under %s, as most of its nodes say; check the labels of %s",
			p, g.parent, plan.List(s.dissenters(p, g.parent)))
	}
	if holder := s.ledger.foreignParent(name); holder != "" && g.parent != (place{}) {
		out.Report("TwoParents", keyOf(name).Proto(), "%s is kept out of %s, because %s names it too", p, g.parent, holder)
	}
	return out
}

// elect returns the parent that most nodes name, and the first in order on a tie.
func elect(votes map[place]int) (winner place) {
	for p, n := range votes {
		if n > votes[winner] || n == votes[winner] && p.compare(winner) < 0 {
			winner = p
		}
	}
	return winner
}

func (s *labelSource) dissenters(p, parent place) (nodes []string) {
	state := s.ledger.state
	for _, n := range state.SortedNodes(state.WithLabel(p.key, p.value)) {
		_, edges := s.climb(n.Fact.Labels)
		for _, e := range edges {
			if e.child == p && e.parent != parent {
				nodes = append(nodes, fmt.Sprintf("%s (%s)", n.Name, e.parent))
			}
		}
	}
	return nodes
}

// wishFor returns nil for a place with no members.
func (s *labelSource) wishFor(p place, g *group) *wish {
	spec := &pb.HyperNodeSpec{Tier: 1, TierName: p.key}
	if s.levels.Origin == pb.LevelsOrigin_LEVELS_ORIGIN_WELL_KNOWN {
		// Some machines lack a platform's lowest level; their domains keep the tier of the rest.
		spec.Tier = int64(s.rank[p.key]) + 1
	}
	var children []string
	for c := range g.children {
		if below := s.groups[c]; below.name != "" && s.ledger.foreignParent(below.name) == "" {
			children = append(children, below.name)
			spec.Tier = max(spec.Tier, below.tier+1)
		}
	}
	slices.Sort(children)
	for _, name := range children {
		spec.Members = append(spec.Members, child(name).proto())
	}
	for _, name := range sets.List(g.nodes) {
		spec.Members = append(spec.Members, node(name).proto())
	}
	if len(spec.Members) == 0 {
		return nil
	}
	return &wish{
		Definition: domains.Definition{Name: s.nameFor(p, spec.Tier), Value: p.value, Source: sourceLabels, Spec: spec},
		labels:     map[string]string{sourceLabel: sourceLabels, p.key: p.value},
	}
}

// nameFor adopts the first existing name of the right tier, preferring those made
// for the same hierarchy, and otherwise derives one.
func (s *labelSource) nameFor(p place, tier int64) string {
	stem, adopted := s.stemFor(p.key, tier), ""
	for _, name := range sets.List(s.claims[p]) {
		if n, ok := parseName(name); ok && n.adoptable(tier, p) {
			if n.stem == stem {
				return name
			}
			adopted = cmp.Or(adopted, name)
		}
	}
	if adopted != "" {
		return adopted
	}
	return deriveName(stem, tier, p).String()
}

// stemFor picks the first hierarchy that has a key at this tier, or else at any.
func (s *labelSource) stemFor(key string, tier int64) string {
	var first *pb.Hierarchy
	for _, h := range s.levels.Hierarchies {
		i := slices.Index(h.Levels, key)
		if i >= 0 && int64(len(h.Levels)-i) == tier {
			return stemOf(h.Name)
		}
		if i >= 0 && first == nil {
			first = h
		}
	}
	return stemOf(first.GetName())
}
