package schedule

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

const (
	duplicated = pb.ReplicaStrategy_REPLICA_STRATEGY_DUPLICATED
	aggregated = pb.ReplicaStrategy_REPLICA_STRATEGY_AGGREGATED
	static     = pb.ReplicaStrategy_REPLICA_STRATEGY_STATIC
	dynamic    = pb.ReplicaStrategy_REPLICA_STRATEGY_DYNAMIC
)

// maxListed bounds a placement's affinities, its weights and its spread constraints.
const maxListed = 1000

// rules is a placement that has been checked.
type rules struct {
	// counted is true if the binding's clusters carry replica counts.
	counted  bool
	strategy pb.ReplicaStrategy
	// terms has at least one entry.
	terms   []term
	weights []weight
	// clusters bounds the selected clusters, and groupings the groups that they span.
	clusters  bounds
	groupings []grouping
}

// term is an affinity followed by its overflow affinities. A cluster's tier is
// the position of the first that it matches.
type term struct {
	name  string
	tiers []affinity
}

type weight struct {
	affinity
	weight int64
}

type bounds struct{ least, most int }

var unbounded = bounds{1, math.MaxInt32}

type grouping struct {
	bounds
	field, label string
}

type affinity struct {
	*pb.ClusterAffinity
	labels labels.Selector
}

func (r *rules) divided() bool { return r.counted && r.strategy != duplicated }

// byCapacity reports whether capacity decides how the replicas are divided.
func (r *rules) byCapacity() bool { return r.divided() && r.strategy != static }

// spreads reports whether spread constraints choose among the candidates. As in
// Karmada, static weights leave them only their part in the filters.
func (r *rules) spreads() bool {
	return r.strategy != static && (r.clusters != unbounded || len(r.groupings) > 0)
}

// weightOf returns the largest static weight that matches a cluster, or 0.
func (r *rules) weightOf(cluster *pb.Fact) (largest int64) {
	for _, w := range r.weights {
		if w.matches(cluster) {
			largest = max(largest, w.weight)
		}
	}
	return largest
}

func compile(b *pb.Binding) (*rules, error) {
	if b.Fault != "" {
		return nil, errors.New(b.Fault)
	}
	if b.Replicas < 0 {
		return nil, fmt.Errorf("spec.replicas is %d", b.Replicas)
	}
	p := b.Placement
	listed := len(p.Terms) + len(p.Weights) + len(p.Spreads)
	for _, t := range p.Terms {
		listed += len(t.Overflow)
	}
	if listed > maxListed {
		return nil, fmt.Errorf("its %d affinities, weights and spread constraints are more than the limit of %d", listed, maxListed)
	}
	hasCount := b.Replicas > 0 || b.Replica != nil
	r := &rules{counted: hasCount && b.Components < 2, strategy: p.Strategy, clusters: unbounded}
	if err := r.addTerms(p); err != nil {
		return nil, err
	}
	for i, w := range p.Weights {
		a, err := compileAffinity(w.Affinity)
		if err == nil && w.Weight < 1 {
			err = fmt.Errorf("weight %d is below 1", w.Weight)
		}
		if err != nil {
			return nil, fmt.Errorf("staticWeightList[%d]: %w", i, err)
		}
		r.weights = append(r.weights, weight{a, w.Weight})
	}
	for i, s := range p.Spreads {
		if err := r.addSpread(s); err != nil {
			return nil, fmt.Errorf("spreadConstraints[%d]: %w", i, err)
		}
	}
	return r, nil
}

func (r *rules) addTerms(p *pb.BindingPlacement) error {
	if len(p.Terms) == 0 {
		a, err := compileAffinity(p.Affinity)
		if err != nil {
			return fmt.Errorf("clusterAffinity: %w", err)
		}
		r.terms = []term{{tiers: []affinity{a}}}
		return nil
	}
	if p.Affinity != nil {
		return errors.New("it has both clusterAffinity and clusterAffinities")
	}
	for i, t := range p.Terms {
		if slices.ContainsFunc(r.terms, func(earlier term) bool { return earlier.name == t.Name }) {
			return fmt.Errorf("clusterAffinities[%d]: the name %q is used twice", i, t.Name)
		}
		compiled := term{name: t.Name}
		for _, tier := range append([]*pb.ClusterAffinity{t.Affinity}, t.Overflow...) {
			a, err := compileAffinity(tier)
			if err != nil {
				return fmt.Errorf("clusterAffinities[%d]: %w", i, err)
			}
			compiled.tiers = append(compiled.tiers, a)
		}
		if !r.byCapacity() {
			compiled.tiers = compiled.tiers[:1]
		}
		r.terms = append(r.terms, compiled)
	}
	return nil
}

func (r *rules) addSpread(s *pb.ClusterSpread) error {
	b := bounds{int(min(max(s.MinGroups, 1), math.MaxInt32)), int(min(s.MaxGroups, math.MaxInt32))}
	if b.most == 0 {
		b.most = unbounded.most
	}
	switch {
	case s.MinGroups < 0 || b.most < b.least:
		return fmt.Errorf("no number of groups is between minGroups %d and maxGroups %d", s.MinGroups, s.MaxGroups)
	case s.Field != "" && s.Label != "":
		return errors.New("it has both spreadByField and spreadByLabel")
	case s.Field == "cluster":
		r.clusters = bounds{max(r.clusters.least, b.least), min(r.clusters.most, b.most)}
	case s.Label != "" || isField(s.Field):
		r.groupings = append(r.groupings, grouping{b, s.Field, s.Label})
	default:
		return fmt.Errorf("spreadByField %q is not cluster, provider, region or zone", s.Field)
	}
	return nil
}

func compileAffinity(a *pb.ClusterAffinity) (affinity, error) {
	compiled := affinity{ClusterAffinity: a, labels: labels.Everything()}
	if a.GetLabels() != nil {
		var err error
		if compiled.labels, err = model.Selector(a.Labels); err != nil {
			return affinity{}, fmt.Errorf("labelSelector: %w", err)
		}
	}
	for _, f := range a.GetFields() {
		if !isField(f.Key) {
			return affinity{}, fmt.Errorf("fieldSelector: key %q is not provider, region or zone", f.Key)
		}
		if f.Operator != "In" && f.Operator != "NotIn" {
			return affinity{}, fmt.Errorf("fieldSelector: operator %q is not In or NotIn", f.Operator)
		}
	}
	return compiled, nil
}

func (a affinity) matches(cluster *pb.Fact) bool {
	name := cluster.Key.Name
	if slices.Contains(a.GetExcludedNames(), name) || len(a.GetNames()) > 0 && !slices.Contains(a.Names, name) {
		return false
	}
	for _, f := range a.GetFields() {
		listed := slices.ContainsFunc(fieldValues(cluster, f.Key), func(v string) bool { return slices.Contains(f.Values, v) })
		if listed != (f.Operator == "In") {
			return false
		}
	}
	return a.labels.Matches(labels.Set(cluster.Labels))
}

func isField(name string) bool { return name == "provider" || name == "region" || name == "zone" }

func fieldValues(cluster *pb.Fact, field string) []string {
	switch c := cluster.GetMemberCluster(); {
	case field == "zone":
		return c.GetZones()
	case field == "region" && c.GetRegion() != "":
		return []string{c.Region}
	case field == "provider" && c.GetProvider() != "":
		return []string{c.Provider}
	default:
		return nil
	}
}

// groups returns the groups that a cluster is in. Only zones give more than one.
func (g grouping) groups(cluster *pb.Fact) []string {
	if value, ok := cluster.Labels[g.label]; ok {
		return []string{value}
	}
	return fieldValues(cluster, g.field)
}
