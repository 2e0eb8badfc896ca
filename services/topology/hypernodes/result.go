// Package hypernodes derives a cluster's domains and publishes them as Volcano
// HyperNodes.
//
// A source, such as node labels, says which HyperNodes it wishes to exist. The
// publisher compares wishes with the observed objects and orders the writes so
// that no HyperNode ever has two parents. Objects that belong to no running
// source are foreign: they are counted and checked, and never edited.
package hypernodes

import (
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

const (
	// sourceLabel marks a HyperNode as belonging to a discovery source.
	sourceLabel = "volcano.sh/network-topology-source"

	sourceLabels = "label"
	sourceManual = "manual"
)

// Result is the HyperNodes of one cluster.
type Result struct {
	ledger *ledger
	census census
	levels *pb.Levels
	labels *labelSource
	// fabrics holds the sources that have a tree.
	fabrics map[fact.FabricSource]*fabricSource
	tree    func() *domains.Tree
}

// New returns the result for an empty cluster.
func New() *Result {
	return &Result{ledger: newLedger(), census: census{}, fabrics: map[fact.FabricSource]*fabricSource{}}
}

// Needs implements [plan.Result].
func (*Result) Needs() []pb.Kind {
	return []pb.Kind{pb.Kind_KIND_SETTINGS, pb.Kind_KIND_NODE, pb.Kind_KIND_HYPER_NODE, pb.Kind_KIND_VOLCANO_CONFIG}
}

// Levels returns the levels in force after the last Update.
func (r *Result) Levels() *pb.Levels { return r.levels }

// Tree returns the domains as of the last Update: those wished for, whether or
// not they are published yet, and the foreign ones. The function may be called
// from any goroutine, at any later time.
func (r *Result) Tree() func() *domains.Tree { return r.tree }

// Update implements [plan.Result]. It does not read in.Tree, which comes from it.
func (r *Result) Update(in *plan.Input, out *plan.Outputs) time.Time {
	l := r.ledger
	l.state = in.State

	var nodes, objects []model.Change
	relevant := r.tree == nil
	for _, c := range in.Changes {
		switch c.Key.Kind {
		case pb.Kind_KIND_NODE:
			if c.Old == nil || c.New == nil || !maps.Equal(c.Old.Labels, c.New.Labels) {
				nodes = append(nodes, c)
				l.observeNode(c)
			}
		case pb.Kind_KIND_HYPER_NODE:
			if l.observe(c) {
				objects = append(objects, c)
				r.census.add(c.Old, -1)
				r.census.add(c.New, +1)
			}
		case pb.Kind_KIND_SETTINGS, pb.Kind_KIND_VOLCANO_CONFIG, pb.Kind_KIND_LEVELS, pb.Kind_KIND_FABRIC:
			relevant = true
		}
	}

	if relevant || len(nodes)+len(objects) > 0 {
		// Which sources run decides which objects are foreign, so that is settled before any wish.
		reclassified := r.runFabrics(nodes)
		r.updateLabelSource(nodes, append(objects, reclassified...), out)
		r.settleFabrics(out)
	}
	if r.tree == nil || l.reshaped || len(nodes) > 0 {
		r.tree = l.lazyTree()
	}
	l.file(out)
	return time.Time{}
}

func (r *Result) updateLabelSource(nodes, objects []model.Change, out *plan.Outputs) {
	levels, report := chooseLevels(r.ledger.state, r.census)
	out.Set("levels", report)

	if r.levels != nil && proto.Equal(levels, r.levels) {
		if r.labels != nil {
			r.labels.update(nodes, objects, out)
		}
		return
	}
	if r.labels != nil {
		r.labels.withdraw(out)
	}
	r.levels, r.labels = levels, nil
	running := levels.Origin != pb.LevelsOrigin_LEVELS_ORIGIN_UNSPECIFIED
	r.ledger.run(sourceLabels, running)
	if running {
		r.labels = newLabelSource(levels, r.ledger, out)
	}
}

func (l *ledger) lazyTree() func() *domains.Tree {
	state, wishes, running := l.state, l.wishes.Copy(), l.running.Clone()
	return sync.OnceValue(func() *domains.Tree {
		var definitions []domains.Definition
		taken := sets.New[string]()
		for object := range state.All(pb.Kind_KIND_HYPER_NODE) {
			if !running.Has(object.Labels[sourceLabel]) {
				definitions = append(definitions, foreignDefinition(object))
				taken.Insert(object.Key.Name)
			}
		}
		for w := range wishes.Scan {
			if !taken.Has(w.Name) {
				definitions = append(definitions, w.Definition)
			}
		}
		return domains.Build(state, definitions)
	})
}

func foreignDefinition(object *pb.Fact) domains.Definition {
	def := domains.Definition{Name: object.Key.Name, Value: object.Key.Name, Source: sourceManual, Spec: specOf(object)}
	if source, ok := object.Labels[sourceLabel]; ok { // left behind by a source that is off
		def.Source = source
		if value, ok := object.Labels[def.Spec.GetTierName()]; ok {
			def.Value = value
		}
	}
	return def
}

func specOf(object *pb.Fact) *pb.HyperNodeSpec { return object.GetHyperNode().GetSpec() }
