package hypernodes

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// publish returns the writes that one HyperNode needs. The rules of order are:
//
//   - A child is created before a parent names it.
//   - A member leaves one HyperNode before it joins another.
//   - A HyperNode is deleted once its parents no longer name it.
//
// A HyperNode cannot be empty, so one whose members all leave cannot let go of
// them first. Nodes then do not wait for it, as a node in two leaves does no
// harm. Children must wait, so it is deleted early, and made again if still wanted.
func (l *ledger) publish(name string) (out plan.Output) {
	w, object := l.wish(name), l.object(name)
	switch {
	case object.GetMalformed() != "":
		out.Report("Malformed", object.Key, "cannot be read: %s", object.Malformed)
	case w != nil && object != nil && object.Labels[sourceLabel] != w.Source:
		out.Report("NameTaken", object.Key, "the %s source wants this name for %s, but the object lacks the label %s=%s and is left alone",
			w.Source, w.Value, sourceLabel, w.Source)
		out.Steps = l.countSteps(object)
	case w != nil:
		out.Steps = l.putSteps(w, object)
	case object == nil || object.DeleteTime != nil:
	case l.foreign.Has(name):
		out.Steps = l.countSteps(object)
	default:
		out.Steps = []plan.Step{deleteStep(object, "delete", l.awaitedParent(object))}
	}
	return out
}

// doomed reports whether a running source has a HyperNode that it no longer wants.
func (l *ledger) doomed(name string) bool {
	return l.wish(name) == nil && !l.foreign.Has(name) && l.object(name) != nil
}

func (l *ledger) putSteps(w *wish, object *pb.Fact) []plan.Step {
	all := slices.Collect(exactMembers(w.Spec))
	final, changes := l.putStep(w, object, all)
	if !changes {
		return l.countSteps(object)
	}
	ready, waitsFor := l.admissible(w)
	if len(ready) == len(all) {
		return []plan.Step{final}
	}

	final.WaitsFor, final.Intent.Part = waitsFor, "spec-later"
	if len(ready) > 0 {
		if partial, changes := l.putStep(w, object, ready); changes {
			return []plan.Step{partial, final}
		}
	} else if object != nil && object.DeleteTime == nil && l.deadlocked(w, object) {
		return []plan.Step{deleteStep(object, "delete, to free its children; it is then created again", ""), final}
	}
	return []plan.Step{final}
}

// admissible returns the wished members that a HyperNode may name now, and what
// the first of the others waits for.
func (l *ledger) admissible(w *wish) (ready []member, waitsFor string) {
	for m := range exactMembers(w.Spec) {
		if obstacle := l.obstacle(m, w.Name); obstacle == "" {
			ready = append(ready, m)
		} else if waitsFor == "" {
			waitsFor = obstacle
		}
	}
	return ready, waitsFor
}

func (l *ledger) obstacle(m member, parent string) string {
	if l.holders[m].Has(parent) {
		return ""
	}
	if m.isChild() && l.object(m.name) == nil {
		return m.name + " to be created"
	}
	for _, holder := range sets.List(l.holders[m]) {
		if m.isChild() || !l.wanters[m].Has(holder) && l.keepsAMember(holder) {
			return m.name + " to leave " + holder
		}
	}
	return ""
}

// keepsAMember reports whether one of our HyperNodes can drop members without waiting for new ones.
func (l *ledger) keepsAMember(name string) bool {
	if l.foreign.Has(name) {
		return false
	}
	for m := range exactMembers(specOf(l.object(name))) {
		if l.wanters[m].Has(name) {
			return true
		}
	}
	return false
}

// deadlocked reports whether a HyperNode that can name none of its wished members
// holds a child that another wants, and may never get to let go of it.
func (l *ledger) deadlocked(w *wish, object *pb.Fact) bool {
	rivals := l.rivals(object)
	if len(rivals) == 0 {
		return false
	}
	if slices.ContainsFunc(rivals, func(rival *wish) bool { return rival.Spec.Tier < w.Spec.Tier }) {
		return true // it may be waiting for that very rival
	}
	for m := range exactMembers(w.Spec) {
		if !slices.ContainsFunc(sets.List(l.holders[m]), func(holder string) bool { return !l.keepsAMember(holder) }) {
			return false // this member is on its way
		}
	}
	return true
}

// rivals returns the wishes for children that an object holds.
func (l *ledger) rivals(object *pb.Fact) (rivals []*wish) {
	for m := range exactMembers(specOf(object)) {
		for wanter := range l.wanters[m] {
			if m.isChild() && wanter != object.Key.Name {
				rivals = append(rivals, l.wish(wanter))
			}
		}
	}
	return rivals
}

// awaitedParent says which parent a doomed HyperNode's deletion waits for, if any.
func (l *ledger) awaitedParent(object *pb.Fact) string {
	inTheWay := len(l.rivals(object)) > 0
	for _, parent := range sets.List(l.holders[child(object.Key.Name)]) {
		if l.foreign.Has(parent) {
			continue
		}
		if w := l.wish(parent); w != nil {
			if ready, _ := l.admissible(w); len(ready) > 0 || !inTheWay {
				return parent + " to stop naming it"
			}
		} else if !inTheWay && specOf(l.object(parent)).GetTier() > specOf(object).GetTier() {
			return parent + " to be deleted"
		}
	}
	return ""
}

// putStep returns the write that gives a HyperNode these members, and whether it changes anything.
func (l *ledger) putStep(w *wish, object *pb.Fact, members []member) (step plan.Step, changes bool) {
	spec := &pb.HyperNodeSpec{Tier: w.Spec.Tier, TierName: w.Spec.TierName}
	kept := make(map[member]bool, len(members))
	var added, removed []string
	for _, m := range members {
		spec.Members = append(spec.Members, m.proto())
		kept[m] = true
		if !l.holders[m].Has(w.Name) {
			added = append(added, m.name)
			if m.isChild() {
				step.Locks = append(step.Locks, "parent of "+m.name)
			}
		}
	}
	for m := range exactMembers(specOf(object)) {
		if !kept[m] {
			removed = append(removed, m.name)
			if m.isChild() && l.doomed(m.name) {
				step.Risks = append(step.Risks, l.object(m.name))
			}
		}
	}

	summary := describe(w, object, spec, added, removed)
	step.Intent = &pb.Intent{
		Target: keyOf(w.Name).Proto(), Part: "spec", Summary: summary, Observed: object,
		Action: &pb.Intent_PutHyperNode{PutHyperNode: &pb.PutHyperNode{Labels: w.labels, Spec: spec}},
	}
	return step, summary != ""
}

// describe says how a write changes an object; "" if not at all. The order of members is no difference.
func describe(w *wish, object *pb.Fact, spec *pb.HyperNodeSpec, added, removed []string) string {
	if object == nil {
		return fmt.Sprintf("create for %s with %s", w.Value, plan.List(added))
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
	for key, value := range w.labels {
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
		Intent: &pb.Intent{
			Target: object.Key, Part: "delete", Summary: summary, Observed: object,
			Action: &pb.Intent_Delete{Delete: &pb.Delete{}},
		},
	}
}
