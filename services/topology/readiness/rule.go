package readiness

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/isoline-project/isoline/internal/nrr"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// taintID identifies a taint. Its value plays no part.
type taintID struct{ key, effect string }

func idOf(t *pb.Taint) taintID { return taintID{t.GetKey(), t.GetEffect()} }

func (t taintID) String() string { return t.key + ":" + t.effect }

func (t taintID) compare(o taintID) int {
	return cmp.Or(cmp.Compare(t.key, o.key), cmp.Compare(t.effect, o.effect))
}

func (t taintID) on(node *pb.Fact) bool {
	return slices.ContainsFunc(node.GetNode().GetTaints(), func(have *pb.Taint) bool { return idOf(have) == t })
}

// valid reports whether a rule could name t. Isoline touches no other taint.
func (t taintID) valid() bool {
	return strings.HasPrefix(t.key, nrr.TaintPrefix) && len(validation.IsQualifiedName(t.key)) == 0 &&
		slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, t.effect)
}

// phase is where a rule is in its life.
type phase uint8

const (
	// starting rules lack the finalizer. They keep their taint from being removed,
	// but write nothing that a deletion could leave behind.
	starting phase = iota
	enforcing
	dryRun
	// deleting rules are deleted, and remove what they left on nodes.
	deleting
	// unreadable rules are ignored, and what they left on nodes stays.
	unreadable
	// gone rules are deleted and not cleaning up; other finalizers keep them.
	gone
)

// rule is a NodeReadinessRule made ready for use.
type rule struct {
	name     string
	fact     *pb.Fact // nil for a rule that is known only from a node's annotation
	spec     *pb.ReadinessRuleSpec
	phase    phase
	taint    taintID
	selector labels.Selector
	problems []problem

	// The keys of the rule's annotations on a node.
	ownerKey, completedKey, oldCompletedKey string
}

// problem is something wrong with a rule.
type problem struct{ reason, message string }

func newRule(f *pb.Fact) *rule {
	spec := f.GetNodeReadinessRule().GetSpec()
	r := matchingNoNode(f.Key.Name, f.Uid, idOf(spec.GetTaint()))
	r.fact, r.spec = f, spec

	readable := f.Malformed == "" && r.taint.valid() && len(spec.GetConditions()) > 0
	switch deleted := f.DeleteTime != nil; {
	case deleted && readable && r.finalized():
		r.phase = deleting
	case deleted:
		r.phase = gone
		return r
	case !readable:
		r.phase = unreadable
		r.addProblem("InvalidRule", "the rule is ignored: %s", cmp.Or(f.Malformed,
			"it needs a condition, and a taint with an effect and a key under "+nrr.TaintPrefix))
		return r
	case spec.DryRun:
		r.phase = dryRun
	case r.finalized():
		r.phase = enforcing
	}

	if selector, err := model.Selector(spec.NodeSelector); err != nil {
		r.addProblem("InvalidSelector", "the rule matches no node, because spec.nodeSelector is invalid: %v", err)
	} else {
		r.selector = selector
	}
	if problems := validation.IsValidLabelValue(spec.Taint.Value); len(problems) > 0 {
		r.addProblem("InvalidTaint", "no node will accept spec.taint.value %q: %s", spec.Taint.Value, problems[0])
	}
	return r
}

// matchingNoNode returns a rule that has only a name and a taint.
func matchingNoNode(name, uid string, taint taintID) *rule {
	return &rule{
		name: name, taint: taint, selector: labels.Nothing(),
		ownerKey:        nrr.OwnerPrefix + uid,
		completedKey:    nrr.CompletedPrefix + uid,
		oldCompletedKey: nrr.CompletedPrefix + name,
	}
}

func (r *rule) addProblem(reason, format string, args ...any) {
	r.problems = append(r.problems, problem{reason, clip(fmt.Sprintf(format, args...))})
}

func (r *rule) finalized() bool { return slices.Contains(r.fact.GetFinalizers(), nrr.Finalizer) }

func (r *rule) status() *pb.ReadinessRuleStatus { return r.fact.GetNodeReadinessRule().GetStatus() }

// sameRule reports whether a and b, either of which may be nil, differ in
// nothing that newRule reads.
func sameRule(a, b *pb.Fact) bool {
	return a != nil && b != nil && a.Uid == b.Uid && a.Malformed == b.Malformed &&
		(a.DeleteTime == nil) == (b.DeleteTime == nil) &&
		slices.Contains(a.Finalizers, nrr.Finalizer) == slices.Contains(b.Finalizers, nrr.Finalizer) &&
		proto.Equal(a.GetNodeReadinessRule().GetSpec(), b.GetNodeReadinessRule().GetSpec())
}

// annotationValue is the value of a rule's annotations on a node.
type annotationValue struct {
	Rule string `json:"rule-name"`
	// Taint is key:effect. It is in the owner annotation only, which must be enough
	// to clean up after a rule that is gone.
	Taint string `json:"taint,omitempty"`
}

func (n annotationValue) String() string {
	text, _ := json.Marshal(n) // two strings always encode
	return string(text)
}

// deletedRule rebuilds a rule that is gone from its owner annotation, to clean up after it. It
// returns nil if the annotation is not one that Isoline could have written.
func deletedRule(uid, annotation string) *rule {
	var n annotationValue
	if json.Unmarshal([]byte(annotation), &n) != nil || len(validation.IsDNS1123Subdomain(n.Rule)) > 0 {
		return nil
	}
	key, effect, _ := strings.Cut(n.Taint, ":")
	r := matchingNoNode(n.Rule, uid, taintID{key, effect})
	if !r.taint.valid() {
		return nil
	}
	r.phase = deleting
	return r
}

// ruleSet is the rules of one cluster.
type ruleSet struct {
	// all is sorted by name.
	all []*rule
	// active is the rules that are evaluated on nodes, by taint and then name.
	active []*rule
	// known holds the owner keys of the rules that are not gone.
	known map[string]bool
}

func newRuleSet(state *model.State) *ruleSet {
	set := &ruleSet{known: map[string]bool{}}
	for f := range state.All(pb.Kind_KIND_NODE_READINESS_RULE) {
		r := newRule(f)
		set.all = append(set.all, r)
		if r.phase == gone {
			continue
		}
		set.known[r.ownerKey] = true
		if r.phase != unreadable {
			set.active = append(set.active, r)
		}
	}
	slices.SortStableFunc(set.active, byTaint)
	for group := range runs(set.active, func(r *rule) taintID { return r.taint }) {
		reportConflicts(group)
	}
	return set
}

func byTaint(a, b *rule) int { return a.taint.compare(b.taint) }

func (s *ruleSet) get(name string) *rule {
	r, _ := find(s.all, name, func(r *rule) string { return r.name })
	return r
}
