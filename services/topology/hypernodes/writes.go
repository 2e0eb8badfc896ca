package hypernodes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/domains"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// publish returns the writes that one HyperNode needs. The rules of order are:
//
//   - A child is created before a parent names it.
//   - A member leaves one HyperNode before it joins another.
//   - A HyperNode is deleted once its parents no longer name it.
//   - A parent drops a child that is to be deleted in a write of its own, after its
//     other changes. The brake may block that write, and must not block the others.
//
// A HyperNode cannot be empty, so one whose members all leave cannot drop them first.
// Its nodes join their new HyperNode anyway, as a node in two leaves does no harm. Its
// children cannot, so it is deleted first, and created again if it is still wanted.
func (p *Publisher) publish(name string) (out plan.Output) {
	desired, object := p.domains.Defined(name), p.object(name)
	switch {
	case object.GetMalformed() != "":
		out.Report("Malformed", object.Key, "cannot be read: %s", object.Malformed)
	case desired != nil && object != nil && object.Labels[domains.SourceLabel] != desired.Source:
		out.Report("NameTaken", object.Key, "the %s source needs this name for %s, but an existing HyperNode has it; that one lacks the label %s=%s, so it is not changed",
			desired.Source, desired.Value, domains.SourceLabel, desired.Source)
		out.Steps = p.countSteps(object)
	case desired != nil:
		out.Steps = p.putSteps(desired, object)
	case object == nil || object.DeleteTime != nil:
	case p.domains.Foreign(name):
		out.Steps = p.countSteps(object)
	default:
		out.Steps = []plan.Step{deleteStep(object, "delete", p.awaitedParent(object))}
	}
	return out
}

// obsolete reports whether a running source has a HyperNode that it no longer wants.
func (p *Publisher) obsolete(name string) bool {
	return p.domains.Defined(name) == nil && !p.domains.Foreign(name) && p.object(name) != nil
}

func (p *Publisher) putSteps(desired *domains.Definition, object *pb.Fact) []plan.Step {
	all := slices.Collect(domains.ExactMembers(desired.Spec))
	final, changes := p.putStep(desired, object, all)
	if !changes {
		return p.countSteps(object)
	}
	ready, waitsFor := p.admissible(desired)
	if obsolete := p.obsoleteChildren(desired, object); len(ready) > 0 && len(obsolete) > 0 {
		if additions, changes := p.putStep(desired, object, slices.Concat(ready, obsolete)); changes {
			final.WaitsFor, final.Intent.Part = cmp.Or(waitsFor, "its other changes to be written"), "spec-later"
			return []plan.Step{additions, final}
		}
	}
	if len(ready) == len(all) {
		return []plan.Step{final}
	}

	final.WaitsFor, final.Intent.Part = waitsFor, "spec-later"
	if len(ready) > 0 {
		if partial, changes := p.putStep(desired, object, ready); changes {
			return []plan.Step{partial, final}
		}
	} else if object != nil && object.DeleteTime == nil && p.deadlocked(desired, object) {
		return []plan.Step{deleteStep(object, "delete, to free its children; it is then created again", ""), final}
	}
	return []plan.Step{final}
}

// obsoleteChildren returns the children that an object names, that are to be deleted,
// and that may stay below it until then.
func (p *Publisher) obsoleteChildren(desired *domains.Definition, object *pb.Fact) (children []domains.Member) {
	for m := range domains.ExactMembers(specOf(object)) {
		if m.IsChild() && p.obsolete(m.Name) && specOf(p.object(m.Name)).GetTier() < desired.Spec.Tier && !slices.Contains(children, m) {
			children = append(children, m)
		}
	}
	return children
}

// admissible returns the desired members that a HyperNode may name now, and what
// the first of the others waits for.
func (p *Publisher) admissible(desired *domains.Definition) (ready []domains.Member, waitsFor string) {
	for m := range domains.ExactMembers(desired.Spec) {
		if obstacle := p.obstacle(m, desired.Name); obstacle == "" {
			ready = append(ready, m)
		} else if waitsFor == "" {
			waitsFor = obstacle
		}
	}
	return ready, waitsFor
}

func (p *Publisher) obstacle(m domains.Member, parent string) string {
	if p.domains.ObservedParents(m).Has(parent) {
		return ""
	}
	if m.IsChild() && p.object(m.Name) == nil {
		return m.Name + " to be created"
	}
	for _, current := range sets.List(p.domains.ObservedParents(m)) {
		if m.IsChild() || !p.desiredParents[m].Has(current) && p.keepsAMember(current) {
			return m.Name + " to leave " + current
		}
	}
	return ""
}

// keepsAMember reports whether one of our HyperNodes can drop members without waiting for new ones.
func (p *Publisher) keepsAMember(name string) bool {
	if p.domains.Foreign(name) {
		return false
	}
	for m := range domains.ExactMembers(specOf(p.object(name))) {
		if p.desiredParents[m].Has(name) {
			return true
		}
	}
	return false
}

// deadlocked reports whether a HyperNode that can name none of its desired members
// has a child that another needs, and may never get to drop it.
func (p *Publisher) deadlocked(desired *domains.Definition, object *pb.Fact) bool {
	newParents := p.newParents(object)
	if len(newParents) == 0 {
		return false
	}
	if slices.ContainsFunc(newParents, func(parent *domains.Definition) bool { return parent.Spec.Tier < desired.Spec.Tier }) {
		return true // it may be waiting for that very parent
	}
	for m := range domains.ExactMembers(desired.Spec) {
		if !slices.ContainsFunc(sets.List(p.domains.ObservedParents(m)), func(current string) bool { return !p.keepsAMember(current) }) {
			return false // this member is on its way
		}
	}
	return true
}

// newParents returns the other definitions that want children of an object.
func (p *Publisher) newParents(object *pb.Fact) (newParents []*domains.Definition) {
	for m := range domains.ExactMembers(specOf(object)) {
		for parent := range p.desiredParents[m] {
			if m.IsChild() && parent != object.Key.Name {
				newParents = append(newParents, p.domains.Defined(parent))
			}
		}
	}
	return newParents
}

// awaitedParent says which parent an obsolete HyperNode's deletion waits for, if any.
func (p *Publisher) awaitedParent(object *pb.Fact) string {
	inTheWay := len(p.newParents(object)) > 0
	for _, parent := range sets.List(p.domains.ObservedParents(domains.ChildMember(object.Key.Name))) {
		if p.domains.Foreign(parent) {
			continue
		}
		if desired := p.domains.Defined(parent); desired != nil {
			if ready, _ := p.admissible(desired); len(ready) > 0 || !inTheWay {
				return parent + " to drop it as a member"
			}
		} else if !inTheWay && specOf(p.object(parent)).GetTier() > specOf(object).GetTier() {
			return parent + " to be deleted"
		}
	}
	return ""
}

// putStep returns the write that gives a HyperNode these members, and whether it changes anything.
func (p *Publisher) putStep(desired *domains.Definition, object *pb.Fact, members []domains.Member) (step plan.Step, changes bool) {
	spec := &pb.HyperNodeSpec{Tier: desired.Spec.Tier, TierName: desired.Spec.TierName}
	kept := make(map[domains.Member]bool, len(members))
	var added, removed []string
	for _, m := range members {
		spec.Members = append(spec.Members, m.Proto())
		kept[m] = true
		if !p.domains.ObservedParents(m).Has(desired.Name) {
			added = append(added, m.Name)
			if m.IsChild() {
				step.Locks = append(step.Locks, "parent of "+m.Name)
			}
		}
	}
	for m := range domains.ExactMembers(specOf(object)) {
		if !kept[m] {
			removed = append(removed, m.Name)
			if m.IsChild() && p.obsolete(m.Name) {
				step.Risks = append(step.Risks, p.object(m.Name))
			}
		}
	}

	summary := describe(desired, object, spec, added, removed)
	step.Intent = &pb.Intent{
		Target: keyOf(desired.Name).Proto(), Part: "spec", Summary: summary, Observed: object,
		Action: &pb.Intent_PutHyperNode{PutHyperNode: &pb.PutHyperNode{Labels: desired.Labels(), Spec: spec}},
	}
	if summary == "" {
		return step, false
	}
	before, after := sets.New(fact.Members(specOf(object))...), sets.New(fact.Members(spec)...)
	step.Concerns, step.Cumulative = before.SymmetricDifference(after).UnsortedList(), true
	return step, true
}

// describe says how a write changes an object; "" if not at all. The order of members is no difference.
func describe(desired *domains.Definition, object *pb.Fact, spec *pb.HyperNodeSpec, added, removed []string) string {
	if object == nil {
		return fmt.Sprintf("create for %s with %s", desired.Value, plan.List(added))
	}
	var parts []string
	have := specOf(object)
	if len(added) > 0 {
		parts = append(parts, "add "+plan.List(added))
	}
	if len(removed) > 0 {
		parts = append(parts, "remove "+plan.List(removed))
	}
	if len(have.GetMembers())+len(added)-len(removed) != len(spec.Members) {
		parts = append(parts, "remove repeated and inexact members")
	}
	if have.GetTier() != spec.Tier || have.GetTierName() != spec.TierName {
		parts = append(parts, fmt.Sprintf("set tier %d %s", spec.Tier, spec.TierName))
	}
	for key, value := range desired.Labels() {
		if got, ok := object.Labels[key]; !ok || got != value {
			parts = append(parts, "restore labels")
			break
		}
	}
	return strings.Join(parts, "; ")
}

func deleteStep(object *pb.Fact, summary, waitsFor string) plan.Step {
	return plan.Step{
		WaitsFor: waitsFor,
		Risks:    []*pb.Fact{object},
		Concerns: fact.Members(specOf(object)), Cumulative: true,
		Intent: &pb.Intent{
			Target: object.Key, Part: "delete", Summary: summary, Observed: object,
			Action: &pb.Intent_Delete{Delete: &pb.Delete{}},
		},
	}
}
