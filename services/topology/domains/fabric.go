package domains

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

var fabricSources = []fact.FabricSource{fact.Slurm, fact.UFM}

// fabricSource builds domains from one version of one source's tree. A node that
// comes or goes rebuilds only the domains that hold it, and those with children.
type fabricSource struct {
	source  fact.FabricSource
	tree    *pb.Fabric
	catalog *catalog

	hosts   *hostTable
	domains []*fabricDomain // children first
	byHost  map[string][]*fabricDomain
	// unusable is the hosts that could not be the name of a node.
	unusable []string
	defined  sets.Set[string]
}

// fabricDomain is one domain of a fabric.
type fabricDomain struct {
	*pb.FabricDomain
	tier     int64
	children []*fabricDomain

	// nodes is its node members, sorted; stale says that they must be found again.
	nodes []string
	stale bool
	// name is that of its HyperNode, and definition is nil while it has no members.
	name       string
	definition *Definition
}

// runFabrics starts, stops and updates the fabric sources, but defines nothing. It
// returns the objects that have become foreign, or stopped being so.
func (b *Builder) runFabrics(nodes []model.Change) (reclassified []model.Change) {
	c := b.catalog
	for _, source := range fabricSources {
		s, tree := b.fabrics[source], c.state.Get(source.Key()).GetFabric()
		switch {
		case s != nil && s.tree == tree:
			s.observeNodes(nodes)
		case s != nil || tree != nil:
			next := newFabricSource(source, tree, c)
			if s != nil {
				next.defined = s.defined
			}
			s, b.fabrics[source] = next, next
		default:
			continue
		}
		reclassified = append(reclassified, c.run(string(source), s.runs())...)
	}
	return reclassified
}

func (b *Builder) rebuildFabrics() {
	for _, source := range fabricSources {
		report := fabricFaults(b.catalog.state, source)
		if s := b.fabrics[source]; s != nil {
			s.rebuild(&report)
			if s.tree == nil {
				delete(b.fabrics, source)
			}
		}
		b.catalog.report("fabric/"+string(source), report)
	}
}

// fabricFaults reports why a source's tree may be out of date.
func fabricFaults(state *model.State, source fact.FabricSource) (out Findings) {
	hasTree := state.Get(source.Key()) != nil
	report := func(cause string) {
		effect := "existing HyperNodes are left as they are"
		if hasTree {
			effect = "the last good tree is still in use"
		}
		out.report("FabricUnreadable", source.Key().Proto(), "%s; %s", cause, effect)
	}
	if fault := state.Get(source.FaultKey()); fault != nil {
		report(fault.GetFabric().GetFault())
	}
	if source == fact.UFM && hasTree {
		for configMap := range state.All(pb.Kind_KIND_VOLCANO_CONFIG) {
			if config := configMap.GetVolcanoConfig(); config.GetFault() != "" && !config.ListsSources {
				report("Volcano's ConfigMap: " + config.Fault)
			}
		}
	}
	return out
}

// newFabricSource takes a nil tree for a source that has been turned off.
func newFabricSource(source fact.FabricSource, tree *pb.Fabric, c *catalog) *fabricSource {
	s := &fabricSource{source: source, tree: tree, catalog: c, hosts: newHostTable(), byHost: map[string][]*fabricDomain{}}
	parentless, unusable := map[string]*fabricDomain{}, sets.New[string]()
	for _, given := range tree.GetDomains() {
		d := &fabricDomain{FabricDomain: given, tier: 1, stale: true}
		for _, name := range given.Children {
			if below := parentless[name]; below != nil {
				d.children, d.tier = append(d.children, below), max(d.tier, below.tier+1)
				delete(parentless, name)
			}
		}
		for _, host := range given.Hosts {
			s.hosts.hosts.Add(shortName(host), host)
			s.byHost[host] = append(s.byHost[host], d)
			if len(validation.IsDNS1123Subdomain(host)) > 0 {
				unusable.Insert(host)
			}
		}
		if source == fact.Slurm {
			d.name = slurmName(given.Name, d.tier)
		}
		parentless[given.Name], s.domains = d, append(s.domains, d)
	}
	s.unusable = sets.List(unusable)
	s.observeNodes(existing(c.state, pb.Kind_KIND_NODE))
	return s
}

func (s *fabricSource) observeNodes(changes []model.Change) {
	touched := sets.New[string]()
	for _, c := range changes {
		name := cmp.Or(c.New, c.Old).Key.Name
		short := shortName(name)
		if s.hosts.hosts[short] == nil || c.Old != nil && c.New != nil {
			continue
		}
		touched.Insert(short)
		if c.New != nil {
			s.hosts.nodes.Add(short, name)
		} else {
			s.hosts.nodes.Remove(short, name)
		}
	}
	for short := range touched {
		for _, host := range s.hosts.match(short) {
			for _, d := range s.byHost[host] {
				d.stale = true
			}
		}
	}
}

// runs reports whether the source owns its HyperNodes. A topology.conf that names
// none of the nodes is taken for another cluster's, as it would delete them all.
func (s *fabricSource) runs() bool {
	return s.tree != nil && (s.source == fact.UFM || len(s.hosts.nodeOf) > 0)
}

// memberFor returns the name under which a host is published, or "". UFM's hosts
// are members even if they are not nodes, as in Volcano.
func (s *fabricSource) memberFor(host string) string {
	if node := s.hosts.nodeOf[host]; node != "" || s.source != fact.UFM {
		return node
	}
	if _, unusable := slices.BinarySearch(s.unusable, host); unusable {
		return ""
	}
	return host
}

func (s *fabricSource) rebuild(out *Findings) {
	for _, d := range s.domains {
		if d.stale {
			members := sets.New[string]()
			for _, host := range d.Hosts {
				members.Insert(s.memberFor(host))
			}
			d.nodes = sets.List(members.Delete(""))
		}
	}
	if s.source == fact.UFM {
		s.nameGroups()
	}

	defined := sets.New[string]()
	for _, d := range s.domains {
		if d.stale || len(d.children) > 0 || d.definition != nil && d.definition.Name != d.name {
			d.stale, d.definition = false, s.definitionOf(d, out)
			if d.definition != nil {
				s.catalog.define(d.name, d.definition)
			}
		}
		if d.definition != nil {
			defined.Insert(d.name)
		}
	}
	for name := range s.defined.Difference(defined) {
		s.catalog.define(name, nil)
	}
	s.defined = defined
	s.report(out)
}

// definitionOf returns nil for a domain with no members.
func (s *fabricSource) definitionOf(d *fabricDomain, out *Findings) *Definition {
	var children []string
	for _, below := range d.children {
		if below.definition == nil || s.taken(below.name) {
			continue
		}
		if parent := s.catalog.foreignParent(below.name); parent != "" {
			out.report("TwoParents", keyOf(below.name).Proto(), "it is not added to %s, because the HyperNode %s already has it as a member", d.name, parent)
			continue
		}
		children = append(children, below.name)
	}
	spec := &pb.HyperNodeSpec{Tier: d.tier, TierName: d.Level}
	for _, name := range slices.Sorted(slices.Values(children)) {
		spec.Members = append(spec.Members, ChildMember(name).Proto())
	}
	for _, name := range d.nodes {
		spec.Members = append(spec.Members, NodeMember(name).Proto())
	}
	if len(spec.Members) == 0 {
		return nil
	}
	def := &Definition{Name: d.name, Value: d.Name, Source: string(s.source), Spec: spec}
	if s.source == fact.UFM {
		def.Value = d.name
	}
	return def
}

// taken reports whether an object that is not the source's has a name.
func (s *fabricSource) taken(name string) bool {
	object := s.catalog.state.Get(keyOf(name))
	return object != nil && object.Labels[SourceLabel] != string(s.source)
}

func (s *fabricSource) report(out *Findings) {
	key := s.source.Key().Proto()
	for _, warning := range s.tree.GetWarnings() {
		out.report("DoubtfulFabric", key, "%s", warning)
	}
	if len(s.unusable) > 0 {
		out.report("UnmatchedHosts", key, "these hosts are skipped, because they are not valid node names: %s", fact.List(s.unusable))
	}
	if len(s.hosts.ambiguous) > 0 {
		out.report("UnmatchedHosts", key, "these short names are ambiguous, so only full names are matched: %s", fact.List(sets.List(s.hosts.ambiguous)))
	}
	if len(s.byHost) > 0 && len(s.hosts.nodeOf) == 0 {
		effect := ""
		if !s.runs() {
			effect = "; existing HyperNodes are left as they are"
		}
		out.report("UnmatchedHosts", key, "none of its hosts matches a node in the cluster: %s%s", fact.List(sets.List(sets.KeySet(s.byHost))), effect)
	}
}
