package placement

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/filters"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// tierPrefix begins the name that every tier has besides that of its level. The domains of
// UFM and of a Slurm tree have no other.
const tierPrefix = "tier-"

// level is a workload's level, resolved in one cluster. The zero value is the whole cluster.
type level struct {
	workload.Level
	kind levelKind
}

type levelKind uint8

const (
	wholeCluster levelKind = iota
	// oneNode is kubernetes.io/hostname.
	oneNode
	// inTree is a level or tier that some domain of the tree has.
	inTree
	// byLabel is any other label of the nodes. Each of its values is a domain.
	byLabel
	unknownLevel
)

// String gives the level in words that an annotation accepts.
func (l level) String() string { return levelName(l.Name, l.Tier) }

func levelName(name string, tier int) string { return cmp.Or(name, tierPrefix+strconv.Itoa(tier)) }

// known reports whether the level is narrower than the cluster, and the cluster has it.
func (l level) known() bool { return l.kind != wholeCluster && l.kind != unknownLevel }

// covers reports whether a domain of the tree is one of the level's.
func (l level) covers(d *domains.Domain) bool {
	if l.Name != "" {
		return l.kind == inTree && d.Level == l.Name
	}
	return l.kind == inTree && d.Tier <= l.Tier
}

// labelValue returns a node's value of a level that is a label.
func (l level) labelValue(node *model.Node) (value string, ok bool) {
	value, ok = node.Fact.Labels[l.Name]
	return value, ok && !domains.IsPlaceholder(value)
}

// treeLevels is the levels that one tree has.
type treeLevels struct {
	tree *domains.Tree
	// names is as an annotation gives them, in the order of the tree.
	names []string
	named sets.Set[string]
	// tiers goes from the widest to the narrowest.
	tiers []int
}

func (s *Snapshot) treeLevels() *treeLevels {
	tree := s.tree()
	if s.levels != nil && s.levels.tree == tree {
		return s.levels
	}
	l := &treeLevels{tree: tree, named: sets.New[string]()}
	var last *domains.Domain
	for d := range tree.All() {
		if last != nil && d.Level == last.Level && d.Tier == last.Tier {
			continue
		}
		if name := levelName(d.Level, d.Tier); !slices.Contains(l.names, name) {
			l.names = append(l.names, name)
		}
		l.named.Insert(d.Level)
		l.tiers, last = append(l.tiers, d.Tier), d
	}
	slices.SortFunc(l.tiers, func(a, b int) int { return cmp.Compare(b, a) })
	l.tiers = slices.Compact(l.tiers)
	s.levels = l
	return l
}

// resolve looks a level up in the tree, then as tier-N, and then among the nodes' labels.
func (s *Snapshot) resolve(l workload.Level) level {
	switch {
	case !l.IsSet():
		return level{}
	case l == workload.NodeLevel:
		return level{l, oneNode}
	}
	levels := s.treeLevels()
	if l.Name != "" && levels.named.Has(l.Name) {
		return level{l, inTree}
	}
	if number, numbered := strings.CutPrefix(l.Name, tierPrefix); numbered {
		if tier, err := strconv.ParseUint(number, 10, 31); err == nil && tier > 0 {
			l = workload.Level{Tier: int(tier)}
		}
	}
	if l.Name == "" && len(levels.tiers) > 0 && slices.Min(levels.tiers) <= l.Tier {
		return level{l, inTree}
	}
	for value := range s.State().Values(l.Name) {
		if !domains.IsPlaceholder(value) {
			return level{l, byLabel}
		}
	}
	return level{l, unknownLevel}
}

// describeLevels lists the tree's levels, for a message about an unknown one.
func (s *Snapshot) describeLevels() string {
	if names := s.treeLevels().names; len(names) > 0 {
		return "the cluster's levels are " + strings.Join(names, ", ")
	}
	return "the cluster has no levels, so set --levels"
}

// domainsAround returns the nodes of each domain of a level that holds a node. There can be
// several if the cluster has several hierarchies.
func (s *Snapshot) domainsAround(l level, node *model.Node) (found []*roaring.Bitmap) {
	switch l.kind {
	case wholeCluster:
		return append(found, s.State().AllNodes())
	case oneNode:
		return append(found, roaring.BitmapOf(node.ID))
	case byLabel:
		if value, ok := l.labelValue(node); ok {
			found = append(found, s.State().WithLabel(l.Name, value))
		}
	case inTree:
		for _, leaf := range s.tree().Leaves(node.ID) {
			var widest *domains.Domain
			for d := leaf; d != nil; d = d.Parent {
				if l.covers(d) {
					widest = d
				}
			}
			if widest != nil {
				found = append(found, widest.Nodes)
			}
		}
	}
	return found
}

// describeDomain names a domain in a message, as "example.com/rack r7 of example.com/block b1".
func describeDomain(d *domains.Domain) string {
	text := levelName(d.Level, d.Tier) + " " + d.Value
	if d.Parent != nil {
		text += " of " + describeDomain(d.Parent)
	}
	return text
}

func nodeReference(name string) *pb.DomainReference {
	return &pb.DomainReference{Name: name, Level: workload.NodeLevel.Name, Value: name, Path: name}
}

func labelReference(key, value string) *pb.DomainReference {
	return &pb.DomainReference{Name: key + "=" + value, Level: key, Value: value, Path: value}
}

// NodesOf returns the nodes of a domain that an answer names. A nil domain is the whole cluster.
// The result must not be modified.
func (s *Snapshot) NodesOf(domain *pb.DomainReference) *roaring.Bitmap {
	switch {
	case domain == nil:
		return s.State().AllNodes()
	case domain.Level == workload.NodeLevel.Name:
		return filters.NodesNamed(s.State(), domain.Name)
	}
	if d := s.tree().Get(domain.Name); d != nil {
		return d.Nodes
	}
	return s.State().WithLabel(domain.Level, domain.Value)
}

// NodesAround returns the nodes that share a domain of a level with a node. The result must not be modified.
func (s *Snapshot) NodesAround(level workload.Level, node string) *roaring.Bitmap {
	return roaring.FastOr(s.domainsAround(s.resolve(level), s.State().Node(node))...)
}

// NarrowestDomain returns the domain of the lowest tier that holds some nodes, or the node itself if
// there is one. It returns nil for no node, and for the whole cluster.
func NarrowestDomain(state *model.State, tree func() *domains.Tree, names []string) *pb.DomainReference {
	if len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return name != names[0] }) {
		return nodeReference(names[0])
	}
	nodes := filters.NodesNamed(state, names...)
	if nodes.IsEmpty() {
		return nil
	}
	best := tree().Holding(nodes)
	if best == nil {
		return nil
	}
	return best.Reference()
}
