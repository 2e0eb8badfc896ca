package hypernodes

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

var fabricSources = []fact.FabricSource{fact.Slurm, fact.UFM}

// fabricSource builds domains from one version of one source's tree. A node that
// comes or goes rebuilds only the domains that hold it, and those with children.
type fabricSource struct {
	source fact.FabricSource
	tree   *pb.Fabric
	ledger *ledger

	hosts   *hostTable
	parts   []*part // children first
	holding map[string][]*part
	// unusable is the hosts that could not be the name of a node.
	unusable []string
	wished   sets.Set[string]
}

// part is one domain of a fabric.
type part struct {
	*pb.FabricDomain
	tier     int64
	children []*part

	// nodes is its node members, sorted; stale says that they must be found again.
	nodes []string
	stale bool
	// name is that of its HyperNode, and wish is nil while it has no members.
	name string
	wish *wish
}

// runFabrics starts, stops and updates the fabric sources, but makes no wish. It
// returns the objects that have become foreign, or stopped being so.
func (r *Result) runFabrics(nodes []model.Change) (reclassified []model.Change) {
	l := r.ledger
	for _, source := range fabricSources {
		s, tree := r.fabrics[source], l.state.Get(source.Key()).GetFabric()
		switch {
		case s != nil && s.tree == tree:
			s.observeNodes(nodes)
		case s != nil || tree != nil:
			next := newFabricSource(source, tree, l)
			if s != nil {
				next.wished = s.wished
			}
			s, r.fabrics[source] = next, next
		default:
			continue
		}
		if on := s.runs(); on != l.running.Has(string(source)) {
			l.run(string(source), on)
			for object := range l.state.All(pb.Kind_KIND_HYPER_NODE) {
				if object.Labels[sourceLabel] == string(source) {
					reclassified = append(reclassified, model.Change{Key: fact.KeyOf(object), Old: object, New: object})
				}
			}
		}
	}
	return reclassified
}

func (r *Result) settleFabrics(out *plan.Outputs) {
	for _, source := range fabricSources {
		report := fabricFaults(r.ledger.state, source)
		if s := r.fabrics[source]; s != nil {
			if s.settle(&report); s.tree == nil {
				delete(r.fabrics, source)
			}
		}
		out.Set("fabric/"+string(source), report)
	}
}

// fabricFaults reports why a source's tree may be out of date.
func fabricFaults(state *model.State, source fact.FabricSource) (out plan.Output) {
	hasTree := state.Get(source.Key()) != nil
	report := func(cause string) {
		effect := "existing HyperNodes are left as they are"
		if hasTree {
			effect = "the last good tree stays in force"
		}
		out.Report("FabricUnreadable", source.Key().Proto(), "%s; %s", cause, effect)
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
func newFabricSource(source fact.FabricSource, tree *pb.Fabric, l *ledger) *fabricSource {
	s := &fabricSource{source: source, tree: tree, ledger: l, hosts: newHostTable(), holding: map[string][]*part{}}
	orphans, unusable := map[string]*part{}, sets.New[string]()
	for _, d := range tree.GetDomains() {
		p := &part{FabricDomain: d, tier: 1, stale: true}
		for _, name := range d.Children {
			if below := orphans[name]; below != nil {
				p.children, p.tier = append(p.children, below), max(p.tier, below.tier+1)
				delete(orphans, name)
			}
		}
		for _, host := range d.Hosts {
			s.hosts.hosts.Add(shortName(host), host)
			s.holding[host] = append(s.holding[host], p)
			if len(validation.IsDNS1123Subdomain(host)) > 0 {
				unusable.Insert(host)
			}
		}
		if source == fact.Slurm {
			p.name = slurmName(d.Name, p.tier)
		}
		orphans[d.Name], s.parts = p, append(s.parts, p)
	}
	s.unusable = sets.List(unusable)
	s.observeNodes(existing(l.state, pb.Kind_KIND_NODE))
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
		if touched.Insert(short); c.New != nil {
			s.hosts.nodes.Add(short, name)
		} else {
			s.hosts.nodes.Remove(short, name)
		}
	}
	for short := range touched {
		for _, host := range s.hosts.match(short) {
			for _, p := range s.holding[host] {
				p.stale = true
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

func (s *fabricSource) settle(out *plan.Output) {
	for _, p := range s.parts {
		if p.stale {
			members := sets.New[string]()
			for _, host := range p.Hosts {
				members.Insert(s.memberFor(host))
			}
			p.nodes = sets.List(members.Delete(""))
		}
	}
	if s.source == fact.UFM {
		s.nameGroups()
	}

	wished := sets.New[string]()
	for _, p := range s.parts {
		if p.stale || len(p.children) > 0 || p.wish != nil && p.wish.Name != p.name {
			if p.stale, p.wish = false, s.wishFor(p, out); p.wish != nil {
				s.ledger.want(p.name, p.wish)
			}
		}
		if p.wish != nil {
			wished.Insert(p.name)
		}
	}
	for name := range s.wished.Difference(wished) {
		s.ledger.want(name, nil)
	}
	s.wished = wished
	s.report(out)
}

// wishFor returns nil for a part with no members.
func (s *fabricSource) wishFor(p *part, out *plan.Output) *wish {
	var children []string
	for _, below := range p.children {
		if below.wish == nil || s.taken(below.name) {
			continue
		}
		if holder := s.ledger.foreignParent(below.name); holder != "" {
			out.Report("TwoParents", keyOf(below.name).Proto(), "it is kept out of %s, because %s names it too", p.name, holder)
			continue
		}
		children = append(children, below.name)
	}
	spec := &pb.HyperNodeSpec{Tier: p.tier, TierName: p.Level}
	for _, name := range slices.Sorted(slices.Values(children)) {
		spec.Members = append(spec.Members, child(name).proto())
	}
	for _, name := range p.nodes {
		spec.Members = append(spec.Members, node(name).proto())
	}
	if len(spec.Members) == 0 {
		return nil
	}
	def := domains.Definition{Name: p.name, Value: p.Name, Source: string(s.source), Spec: spec}
	if s.source == fact.UFM {
		def.Value = p.name
	}
	return &wish{Definition: def, labels: map[string]string{sourceLabel: def.Source}}
}

// taken reports whether an object that is not the source's has a name.
func (s *fabricSource) taken(name string) bool {
	object := s.ledger.object(name)
	return object != nil && object.Labels[sourceLabel] != string(s.source)
}

func (s *fabricSource) report(out *plan.Output) {
	key := s.source.Key().Proto()
	for _, warning := range s.tree.GetWarnings() {
		out.Report("DoubtfulFabric", key, "%s", warning)
	}
	if len(s.unusable) > 0 {
		out.Report("UnmatchedHosts", key, "these cannot be the names of nodes: %s", plan.List(s.unusable))
	}
	if len(s.hosts.ambiguous) > 0 {
		out.Report("UnmatchedHosts", key, "these short names stand for several hosts or nodes, so only whole names match: %s", plan.List(sets.List(s.hosts.ambiguous)))
	}
	if len(s.holding) > 0 && len(s.hosts.nodeOf) == 0 {
		effect := ""
		if !s.runs() {
			effect = "; existing HyperNodes are left as they are"
		}
		out.Report("UnmatchedHosts", key, "none of its hosts is a node: %s%s", plan.List(sets.List(sets.KeySet(s.holding))), effect)
	}
}
