package readiness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/plan"
)

// eventReporter is the name that users' alerts and filters know these events by.
const eventReporter = "node-readiness-controller"

const (
	addTaint          = pb.ReadinessActionType_READINESS_ACTION_TYPE_ADD_TAINT
	removeTaint       = pb.ReadinessActionType_READINESS_ACTION_TYPE_REMOVE_TAINT
	adoptTaint        = pb.ReadinessActionType_READINESS_ACTION_TYPE_ADOPT_TAINT
	disownTaint       = pb.ReadinessActionType_READINESS_ACTION_TYPE_DISOWN_TAINT
	completeBootstrap = pb.ReadinessActionType_READINESS_ACTION_TYPE_COMPLETE_BOOTSTRAP
	cleanUp           = pb.ReadinessActionType_READINESS_ACTION_TYPE_CLEAN_UP
)

var actionWords = map[pb.ReadinessActionType]string{
	addTaint: "add", removeTaint: "remove", adoptTaint: "adopt", disownTaint: "disown",
	completeBootstrap: "complete bootstrap", cleanUp: "clean up",
}

// nodePlan is the outcome of all rules on one node.
type nodePlan struct {
	verdicts []verdict
	// writes has separate writes for separate taints, so that one which is refused,
	// or stopped by the brake, delays no other.
	writes []*write
	// unreadable is the keys of owner annotations that make no sense, sorted.
	unreadable []string
}

func (s *ruleSet) plan(node *pb.Fact) nodePlan {
	var p nodePlan
	if node == nil || node.Malformed != "" {
		return p
	}
	rules := s.active
	for key, value := range node.Annotations {
		if uid, ok := strings.CutPrefix(key, nrr.OwnerPrefix); ok && !s.known[key] {
			if r := deletedRule(uid, value); r != nil {
				rules = append(slices.Clip(rules), r)
			} else {
				p.unreadable = append(p.unreadable, key)
			}
		}
	}
	slices.Sort(p.unreadable)
	if extra := rules[len(s.active):]; len(extra) > 0 {
		slices.SortFunc(extra, func(a, b *rule) int { return strings.Compare(a.ownerKey, b.ownerKey) })
		slices.SortStableFunc(rules, byTaint)
	}

	p.verdicts = make([]verdict, len(rules))
	for i, r := range rules {
		p.verdicts[i] = r.evaluate(node)
	}
	for group := range runs(p.verdicts, func(v verdict) taintID { return v.rule.taint }) {
		writes := reconcileTaint(node, group, enforcing)
		if len(writes) == 0 && slices.ContainsFunc(group, func(v verdict) bool { return v.rule.phase == starting }) {
			// Say what new rules are going to do.
			writes = reconcileTaint(node, group, starting)
			for _, w := range writes {
				w.waitsFor = "the rule's finalizer"
			}
		}
		p.writes = append(p.writes, writes...)
	}
	return p
}

// reconcileTaint returns the writes that reconcile the verdicts about one taint. The taint
// stays while any rule requires it. Rules act from the given phase on.
func reconcileTaint(node *pb.Fact, group []verdict, from phase) []*write {
	acts := func(v verdict) bool { return v.rule.phase >= from && v.rule.phase != dryRun }
	var (
		required  bool // a rule wants the taint, even if it does not act yet
		enforced  bool // a rule that acts wants the taint
		removable bool // a rule that acts wants it gone
		cleared   bool // the same, for another reason than the rule's deletion
		owned     bool
	)
	for _, v := range group {
		required = required || v.want == taintPresent && v.rule.phase != dryRun
		enforced = enforced || v.want == taintPresent && acts(v)
		removable = removable || v.want == taintAbsent && acts(v)
		cleared = cleared || v.want == taintAbsent && acts(v) && (v.satisfied || v.rule.phase != deleting)
		owned = owned || v.owns()
	}
	taint, tainted := group[0].rule.taint, group[0].tainted
	remove := tainted && removable && !required

	// Adding the taint is a write of its own, because only that can need approval.
	add, rest := write{node: node, verb: "add", taint: taint}, write{node: node, verb: "update", taint: taint}
	rest.ruleGone = remove && !cleared
	for i := range group {
		v := &group[i]
		r := v.rule
		v.required = required
		if !acts(*v) {
			if remove && v.annotated {
				rest.unset(r.ownerKey)
			}
			continue
		}

		if v.want == taintPresent {
			switch {
			case !tainted:
				add.add(v)
			case !v.owns():
				rest.adopt(v, !owned)
				owned = true
			}
			continue
		}

		if remove && v.want == taintAbsent {
			rest.remove(v)
		}
		// The owner annotation is removed with the taint, or when another rule takes the taint over.
		if v.annotated && (!tainted || remove || enforced && v.want == taintAbsent) {
			rest.unset(r.ownerKey)
			if v.write == nil {
				rest.addAction(v, disownTaint)
			}
		}
		switch done := has(node, r.completedKey); {
		case r.phase == deleting && done:
			rest.unset(r.completedKey)
			rest.addAction(v, cleanUp)
		case r.phase != deleting && !done && v.satisfied && r.spec.BootstrapOnly:
			rest.set(r.completedKey, annotationValue{Rule: r.name})
			rest.addAction(v, completeBootstrap)
		}
	}
	return slices.DeleteFunc([]*write{&add, &rest}, func(w *write) bool { return len(w.patch.Actions) == 0 })
}

// write is one patch to a node, about one taint.
type write struct {
	node     *pb.Fact
	verb     string
	taint    taintID
	patch    pb.ReadinessNodeWrite
	events   []*pb.Event
	waitsFor string
	// ruleGone is true if the write removes the taint only because its rule is deleted.
	ruleGone bool
}

func (w *write) add(v *verdict) {
	if w.patch.Taint == nil {
		w.patch.Taint = &pb.ReadinessNodeWrite_AddTaint{AddTaint: v.rule.spec.Taint}
		w.emit(v, "TaintAdded", "AddTaint", "added")
	}
	w.set(v.rule.ownerKey, annotationValue{v.rule.name, w.taint.String()})
	w.addAction(v, addTaint)
}

// adopt records a rule as an owner. Only a taint that had none gets an Event.
func (w *write) adopt(v *verdict, first bool) {
	if first {
		w.emit(v, "TaintAdopted", "AdoptTaint", "is now managed")
	}
	w.set(v.rule.ownerKey, annotationValue{v.rule.name, w.taint.String()})
	w.addAction(v, adoptTaint)
}

func (w *write) remove(v *verdict) {
	if w.patch.Taint == nil || v.owns() {
		w.patch.Taint = &pb.ReadinessNodeWrite_RemoveTaint{RemoveTaint: &pb.Taint{Key: w.taint.key, Effect: w.taint.effect}}
		w.events = nil // an owner is the better one to name
		w.emit(v, "TaintRemoved", "RemoveTaint", "removed")
	}
	w.addAction(v, removeTaint)
}

func (w *write) set(key string, value annotationValue) {
	if w.patch.SetAnnotations == nil {
		w.patch.SetAnnotations = map[string]string{}
	}
	w.patch.SetAnnotations[key] = value.String()
}

func (w *write) unset(key string) { w.patch.RemoveAnnotations = append(w.patch.RemoveAnnotations, key) }

// addAction records that the write does something for a rule.
func (w *write) addAction(v *verdict, action pb.ReadinessActionType) {
	if v.rule.phase == deleting {
		if v.write == w {
			return
		}
		action = cleanUp
	}
	v.write = w
	w.patch.Actions = append(w.patch.Actions, &pb.ReadinessAction{Rule: v.rule.name, Type: action})
}

func (w *write) emit(v *verdict, reason, action, what string) {
	w.events = append(w.events, &pb.Event{
		Reason: reason, Action: action, Reporter: eventReporter,
		Note: fmt.Sprintf("Taint '%s' %s by rule '%s'", w.taint, what, v.rule.name),
	})
}

func (w *write) part() string { return w.verb + " " + w.taint.String() }

// summary gives, for example, "remove readiness.k8s.io/gpu:NoSchedule, complete bootstrap (rule gpu)".
func (w *write) summary() string {
	var phrases, rules []string
	for _, action := range w.patch.Actions {
		phrase := actionWords[action.Type]
		if action.Type != completeBootstrap {
			phrase += " " + w.taint.String()
		}
		if !slices.Contains(phrases, phrase) {
			phrases = append(phrases, phrase)
		}
		rules = append(rules, action.Rule)
	}
	return fmt.Sprintf("%s (rule %s)", strings.Join(phrases, ", "), plan.List(slices.Compact(rules)))
}

// failure returns the record that w is failing, or nil. So does a nil w.
func (w *write) failure(state *model.State) *pb.Fact {
	if w == nil {
		return nil
	}
	return state.Failure(fact.KeyOf(w.node), w.part())
}

func (w *write) step() plan.Step {
	step := plan.Step{
		WaitsFor: w.waitsFor,
		Intent:   intent(w.node, w.part(), w.summary(), &pb.ReadinessWrite{Write: &pb.ReadinessWrite_Node{Node: &w.patch}}),
	}
	step.Intent.Events = w.events
	for _, action := range w.patch.Actions {
		step.Concerns = append(step.Concerns, fact.Key{Kind: pb.Kind_KIND_NODE_READINESS_RULE, Name: action.Rule})
	}
	if w.ruleGone || w.patch.GetAddTaint().GetEffect() == "NoExecute" {
		step.Risks = []*pb.Fact{w.node}
	}
	return step
}

func intent(target *pb.Fact, part, summary string, write *pb.ReadinessWrite) *pb.Intent {
	return &pb.Intent{Target: target.Key, Part: part, Summary: summary, Observed: target, Action: &pb.Intent_Readiness{Readiness: write}}
}
