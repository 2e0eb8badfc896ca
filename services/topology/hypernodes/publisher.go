// Package hypernodes publishes a cluster's domains as Volcano HyperNodes.
//
// It compares the definitions of a [domains.Builder] with the observed objects, and
// orders the writes so that no HyperNode ever has two parents. Objects that belong to no
// running source are foreign: they are counted and checked, and never edited.
package hypernodes

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/multimap"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// Publisher is the result that keeps one cluster's HyperNodes equal to its domains.
type Publisher struct {
	domains *domains.Builder
	state   *model.State

	// desiredParents is the definitions that name each member.
	desiredParents multimap.Map[domains.Member, string]
	// foreign holds the spec of each foreign HyperNode.
	foreign map[string]*pb.HyperNodeSpec
	// selectors holds a test on nodes for each HyperNode with regex or label members.
	selectors map[string]func(node *pb.Fact) bool
	// tiers counts definitions and foreign objects by tier name and tier.
	tiers        tierCounts
	tiersChanged bool

	// These are the HyperNodes whose writes, and whose checks, this update must work out again.
	rewrite, recheck sets.Set[string]
}

// NewPublisher returns the result for an empty cluster. The caller must update the
// builder once before each Update, with the same state and changes.
func NewPublisher(b *domains.Builder) *Publisher {
	return &Publisher{
		domains:        b,
		desiredParents: multimap.Map[domains.Member, string]{},
		foreign:        map[string]*pb.HyperNodeSpec{},
		selectors:      map[string]func(*pb.Fact) bool{},
		tiers:          tierCounts{},
	}
}

// Needs implements [plan.Result].
func (*Publisher) Needs() []pb.Kind { return domains.Needs() }

// Update implements [plan.Result].
func (p *Publisher) Update(in *plan.Input, out *plan.Outputs) time.Time {
	p.state, p.rewrite, p.recheck, p.tiersChanged = in.State, sets.New[string](), sets.New[string](), false
	diff := p.domains.Diff()

	edited := len(diff.Reclassified) > 0
	for _, name := range diff.Reclassified {
		p.classify(name)
		p.touch(name, specOf(p.object(name)))
	}
	for _, c := range in.Changes {
		switch {
		case c.Key.Kind == pb.Kind_KIND_NODE && domains.NodeMoved(c):
			p.observeNode(c)
		case c.Key.Kind != pb.Kind_KIND_HYPER_NODE:
		case domains.HyperNodeEdited(c):
			edited = true
			p.observeEdit(c)
		default:
			p.rewrite.Insert(c.Key.Name)
			p.recheck.Insert(c.Key.Name)
		}
	}
	for name, old := range diff.Redefined {
		p.redefine(name, old)
	}
	if edited { // a foreign HyperNode's check reads the others
		for name := range p.foreign {
			p.recheck.Insert(name)
		}
	}

	for subject, findings := range diff.Findings {
		out.Set(subject, outputOf(findings))
	}
	p.setOutputs(out)
	return time.Time{}
}

func outputOf(f domains.Findings) (out plan.Output) {
	for _, problem := range f.Problems {
		if problem.EventOn != nil {
			out.Warn(problem.Reason, problem.EventOn, "%s", problem.Message)
		} else {
			out.Report(problem.Reason, problem.Object, "%s", problem.Message)
		}
	}
	if f.LevelsToRecord != nil {
		record := &pb.Fact{Key: fact.LevelsKey.Proto(), Body: &pb.Fact_Levels{Levels: f.LevelsToRecord}}
		out.Decisions = []plan.Decision{{Delta: fact.Put(record), ReadOnly: true}}
	}
	return out
}

func keyOf(name string) fact.Key { return fact.Key{Kind: pb.Kind_KIND_HYPER_NODE, Name: name} }

func specOf(object *pb.Fact) *pb.HyperNodeSpec { return object.GetHyperNode().GetSpec() }

func (p *Publisher) object(name string) *pb.Fact { return p.state.Get(keyOf(name)) }

// redefine takes in a name's new definition. It had old before; either may be nil.
func (p *Publisher) redefine(name string, old *domains.Definition) {
	if old != nil {
		p.countTier(old.Spec, -1)
		p.desiredParents.RemoveAll(domains.ExactMembers(old.Spec), name)
		p.touch(name, old.Spec)
	}
	if def := p.domains.Defined(name); def != nil {
		p.countTier(def.Spec, +1)
		p.desiredParents.AddAll(domains.ExactMembers(def.Spec), name)
		p.touch(name, def.Spec)
	}
	p.touch(name, specOf(p.object(name)))
}

// observeEdit takes in a HyperNode that came or went, or whose spec or labels changed.
func (p *Publisher) observeEdit(c model.Change) {
	name, spec := c.Key.Name, specOf(c.New)
	p.classify(name)
	p.touch(name, specOf(c.Old))
	p.touch(name, spec)
	delete(p.selectors, name)
	if selectsNodes(spec) {
		p.selectors[name] = nodeTest(spec)
	}
}

// classify brings a HyperNode's entry in foreign up to date.
func (p *Publisher) classify(name string) {
	if old, was := p.foreign[name]; was {
		delete(p.foreign, name)
		p.countTier(old, -1)
		p.recheck.Insert(name)
	}
	if p.domains.Foreign(name) {
		p.foreign[name] = specOf(p.object(name))
		p.countTier(p.foreign[name], +1)
	}
}

func (p *Publisher) countTier(spec *pb.HyperNodeSpec, n int) {
	p.tiers.add(spec, n)
	p.tiersChanged = true
}

// observeNode takes in a node that came, went or was relabelled.
func (p *Publisher) observeNode(c model.Change) {
	for name, selects := range p.selectors {
		if !p.rewrite.Has(name) && selects(c.Old) != selects(c.New) {
			p.rewrite.Insert(name)
		}
	}
	if c.Old == nil || c.New == nil {
		maps.Copy(p.recheck, p.domains.ObservedParents(domains.NodeMember(c.Key.Name)))
	}
}

// touch marks every HyperNode whose next write can depend on this one having
// this spec, whether observed or desired.
func (p *Publisher) touch(name string, spec *pb.HyperNodeSpec) {
	mark := func(m domains.Member) {
		if m.IsChild() {
			p.rewrite.Insert(m.Name)
		}
		for parent := range p.domains.ObservedParents(m) {
			if !p.domains.Foreign(parent) {
				p.rewrite.Insert(parent)
			}
		}
		maps.Copy(p.rewrite, p.desiredParents[m])
	}
	mark(domains.ChildMember(name))
	for m := range domains.ExactMembers(spec) {
		mark(m)
	}
}

// setOutputs works out the writes and checks of every marked HyperNode.
func (p *Publisher) setOutputs(out *plan.Outputs) {
	// When a HyperNode can be deleted depends on what its parents can do.
	for _, name := range p.rewrite.UnsortedList() {
		for m := range domains.ExactMembers(specOf(p.object(name))) {
			if m.IsChild() && p.obsolete(m.Name) {
				p.rewrite.Insert(m.Name)
			}
		}
	}
	for name := range p.rewrite {
		out.Set("write/"+name, p.publish(name))
	}
	for name := range p.recheck {
		out.Set("check/"+name, p.check(name))
	}
	if p.tiersChanged {
		out.Set("tiers", p.tiers.check())
	}
}
