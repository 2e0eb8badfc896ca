package domains

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/multimap"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// nodeGroup is the nodes that have one position.
type nodeGroup struct {
	position
	nodes sets.Set[string]
	// domain is nil if the position can mean several.
	domain *labelDomain
}

// labelDomain is a domain of the label source. Its parent follows from its path.
type labelDomain struct {
	id       string
	label    label
	parent   *labelDomain
	children sets.Set[*labelDomain]
	groups   sets.Set[*nodeGroup]

	// spec is nil if the domain has no members; stale says that it must be made again.
	spec  *pb.HyperNodeSpec
	stale bool
	// name is that of its HyperNode, and is empty while spec is nil.
	name string
}

// labelSource builds domains from node labels, for one set of levels.
//
// A node's change rebuilds only the domains that it leaves and joins. When the first
// node with some labels comes, or the last goes, the positions that lack a wider label
// are resolved again too.
type labelSource struct {
	levels  *pb.Levels
	catalog *catalog
	graph   levelGraph
	rank    map[string]int // of each level key, from 0; parents rank above children

	groups map[string]*nodeGroup
	paths  pathIndex
	// partial is the groups that lack a wider label, by the widest one of their path.
	partial multimap.Map[label, *nodeGroup]
	// regrouped is set when a group comes or goes.
	regrouped bool
	// ambiguous is the groups that are in no domain, and secondParents counts groups by their secondParent.
	ambiguous     sets.Set[*nodeGroup]
	secondParents map[string]int

	domains map[string]*labelDomain
	// byLabel is the domains that end in each label, and repeated the labels with several.
	byLabel  multimap.Map[label, *labelDomain]
	repeated sets.Set[label]
	// objects is the source's observed HyperNodes, by the label that they carry.
	objects multimap.Map[label, string]
	dirty   []sets.Set[label] // by rank
}

func newLabelSource(levels *pb.Levels, c *catalog) *labelSource {
	rank, _ := rankLevels(levels) // chooseLevels lets no cycle through
	s := &labelSource{
		levels: levels, catalog: c, graph: newLevelGraph(levels), rank: rank,
		groups: map[string]*nodeGroup{}, paths: pathIndex{}, partial: multimap.Map[label, *nodeGroup]{},
		ambiguous: sets.New[*nodeGroup](), secondParents: map[string]int{},
		domains: map[string]*labelDomain{}, byLabel: multimap.Map[label, *labelDomain]{}, repeated: sets.New[label](),
		objects: multimap.Map[label, string]{},
	}
	for range rank {
		s.dirty = append(s.dirty, sets.New[label]())
	}
	s.update(existing(c.state, pb.Kind_KIND_NODE), existing(c.state, pb.Kind_KIND_HYPER_NODE))
	return s
}

func existing(state *model.State, kind pb.Kind) (changes []model.Change) {
	for f := range state.All(kind) {
		changes = append(changes, model.Change{New: f})
	}
	return changes
}

// withdraw takes back all of the source's HyperNodes and problems.
func (s *labelSource) withdraw() {
	for _, d := range s.domains {
		s.catalog.define(d.name, nil)
		s.catalog.report(subjectOf(d.label), Findings{})
	}
	s.catalog.report(nodeLabelsSubject, Findings{})
}

const nodeLabelsSubject = "labels"

func subjectOf(l label) string { return "labels/" + l.String() }

func (s *labelSource) update(nodes, objects []model.Change) {
	for _, c := range nodes {
		s.moveNode(c)
	}
	if s.regrouped {
		s.resolvePartial()
		s.regrouped = false
	}
	for _, c := range objects {
		s.indexObject(c.Old, s.objects.Remove)
		s.indexObject(c.New, s.objects.Add)
	}
	for _, labels := range s.dirty {
		for l := range labels {
			s.catalog.report(subjectOf(l), s.rebuild(l))
		}
		clear(labels)
	}
	if len(nodes) > 0 {
		s.catalog.report(nodeLabelsSubject, s.checkNodeLabels())
	}
}

// moveNode takes a node out of the groups that it has left, and puts it in its new ones.
func (s *labelSource) moveNode(c model.Change) {
	name, stays := cmp.Or(c.New, c.Old).Key.Name, sets.New[*nodeGroup]()
	for _, p := range s.graph.positions(c.New.GetLabels()) {
		g := s.groups[p.String()]
		if g == nil {
			g = s.addGroup(p)
		}
		stays.Insert(g)
		if !g.nodes.Has(name) {
			g.nodes.Insert(name)
			s.invalidate(g.domain)
		}
	}
	for _, p := range s.graph.positions(c.Old.GetLabels()) {
		if g := s.groups[p.String()]; !stays.Has(g) {
			s.invalidate(g.domain)
			g.nodes.Delete(name)
			if len(g.nodes) == 0 {
				s.removeGroup(g)
			}
		}
	}
}

func (s *labelSource) addGroup(p position) *nodeGroup {
	g := &nodeGroup{position: p, nodes: sets.New[string]()}
	s.groups[p.String()] = g
	s.countGroup(g, +1)
	if s.graph.partial(p) {
		s.partial.Add(p.path[0], g)
	} else {
		s.assign(g, s.domain(domainID{path: p.path}))
	}
	return g
}

func (s *labelSource) removeGroup(g *nodeGroup) {
	delete(s.groups, g.String())
	s.countGroup(g, -1)
	s.partial.Remove(g.path[0], g)
	s.ambiguous.Delete(g)
	s.assign(g, nil)
}

func (s *labelSource) countGroup(g *nodeGroup, n int) {
	s.regrouped = true
	s.paths.add(g.path, n)
	if g.secondParent != "" {
		addCount(s.secondParents, g.secondParent, n)
	}
}

func (s *labelSource) resolvePartial() {
	clear(s.ambiguous)
	for _, set := range s.partial {
		groups := set.UnsortedList()
		positions := make([]position, len(groups))
		for i, g := range groups {
			positions[i] = g.position
		}
		for i, id := range s.paths.resolve(positions) {
			s.assign(groups[i], s.domain(id))
			if id.path == nil {
				s.ambiguous.Insert(groups[i])
			}
		}
	}
}

// assign moves a group to a domain, which may be nil.
func (s *labelSource) assign(g *nodeGroup, d *labelDomain) {
	if g.domain == d {
		return
	}
	if g.domain != nil {
		g.domain.groups.Delete(g)
		s.invalidate(g.domain)
	}
	g.domain = d
	if d != nil {
		d.groups.Insert(g)
		s.invalidate(d)
	}
}

// domain returns the domain of an id, and adds it and its ancestors if they are new.
// It returns nil for an empty path.
func (s *labelSource) domain(id domainID) *labelDomain {
	if len(id.path) == 0 {
		return nil
	}
	key, last := id.String(), len(id.path)-1
	d := s.domains[key]
	if d == nil {
		d = &labelDomain{
			id: key, label: id.path[last], parent: s.domain(domainID{id.path[:last], id.scope}),
			children: sets.New[*labelDomain](), groups: sets.New[*nodeGroup](),
		}
		s.domains[key] = d
		s.byLabel.Add(d.label, d)
		if d.parent != nil {
			d.parent.children.Insert(d)
		}
		s.invalidate(d)
	}
	return d
}

// invalidate marks a domain, which may be nil, to be rebuilt.
func (s *labelSource) invalidate(d *labelDomain) {
	if d != nil {
		d.stale = true
		s.dirty[s.rank[d.label.key]].Insert(d.label)
	}
}

// indexObject adds an observed HyperNode to objects, or removes it.
func (s *labelSource) indexObject(object *pb.Fact, apply func(label, string)) {
	if object == nil {
		return
	}
	if object.Labels[SourceLabel] != sourceLabels {
		// It may have become, or stopped being, a foreign parent of ours.
		for m := range ExactMembers(specOf(object)) {
			if def := s.catalog.definition(m.Name); m.IsChild() && def != nil && def.Source == sourceLabels {
				for d := range s.byLabel[label{def.Spec.TierName, def.Value}] {
					if d.name == m.Name {
						s.invalidate(d)
						s.invalidate(d.parent)
					}
				}
			}
		}
		return
	}
	keys := append([]string{specOf(object).GetTierName()}, slices.Sorted(maps.Keys(s.rank))...)
	for _, key := range keys {
		rank, isLevel := s.rank[key]
		if value, ok := object.Labels[key]; ok && isLevel {
			apply(label{key, value}, object.Key.Name)
			s.dirty[rank].Insert(label{key, value})
			return
		}
	}
}

// rebuild brings the domains that end in one label up to date, once their children are.
// They are named together, because they compete for the same existing objects.
func (s *labelSource) rebuild(l label) (out Findings) {
	all := slices.SortedFunc(maps.Keys(s.byLabel[l]), func(a, b *labelDomain) int { return strings.Compare(a.id, b.id) })
	var populated []*labelDomain
	for _, d := range all {
		if d.stale {
			tier := d.spec.GetTier()
			d.spec = s.specFor(d)
			if d.spec.GetTier() != tier {
				s.invalidate(d.parent)
			}
		}
		if d.spec != nil {
			populated = append(populated, d)
		}
	}
	names := s.chooseNames(l, populated)

	for _, d := range all {
		if d.name == names[d] {
			continue
		}
		if old := s.catalog.definition(d.name); old != nil && old.Spec.TierName == l.key && old.Value == l.value {
			s.catalog.define(d.name, nil) // unless a domain of another label has adopted the name meanwhile
		}
		d.name, d.stale = names[d], true
		s.invalidate(d.parent)
	}
	for _, d := range all {
		if d.stale && d.spec != nil {
			s.catalog.define(d.name, &Definition{Name: d.name, Value: l.value, Source: sourceLabels, Spec: d.spec})
		}
		d.stale = false
		if len(d.groups)+len(d.children) == 0 {
			s.removeDomain(d)
		} else if parent := s.catalog.foreignParent(d.name); parent != "" && d.parent != nil {
			out.report("TwoParents", keyOf(d.name).Proto(), "%s is not added to %s, because the HyperNode %s already has it as a member", l, d.parent.label, parent)
		}
	}
	s.repeated.Delete(l)
	if len(s.byLabel[l]) > 1 {
		s.repeated.Insert(l)
	}
	return out
}

func (s *labelSource) removeDomain(d *labelDomain) {
	delete(s.domains, d.id)
	s.byLabel.Remove(d.label, d)
	if d.parent != nil {
		d.parent.children.Delete(d)
		s.invalidate(d.parent)
	}
}

// specFor returns nil for a domain with no members.
func (s *labelSource) specFor(d *labelDomain) *pb.HyperNodeSpec {
	spec := &pb.HyperNodeSpec{Tier: 1, TierName: d.label.key}
	if s.levels.Origin == pb.LevelsOrigin_LEVELS_ORIGIN_WELL_KNOWN {
		// Some machines lack a platform's lowest level; their domains keep the tier of the rest.
		spec.Tier = int64(s.rank[d.label.key]) + 1
	}
	var children []string
	for below := range d.children {
		if below.name != "" && s.catalog.foreignParent(below.name) == "" {
			children = append(children, below.name)
			spec.Tier = max(spec.Tier, below.spec.Tier+1)
		}
	}
	slices.Sort(children)
	for _, name := range children {
		spec.Members = append(spec.Members, ChildMember(name).Proto())
	}
	for _, name := range nodesOf(d.groups) {
		spec.Members = append(spec.Members, NodeMember(name).Proto())
	}
	if len(spec.Members) == 0 {
		return nil
	}
	return spec
}

// nodesOf returns the names of the groups' nodes, sorted.
func nodesOf(groups sets.Set[*nodeGroup]) (names []string) {
	for g := range groups {
		names = slices.AppendSeq(names, maps.Keys(g.nodes))
	}
	slices.Sort(names)
	return slices.Compact(names)
}
