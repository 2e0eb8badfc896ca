package filters

import (
	"iter"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"
)

var reasonAntiAffinity = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_POD_ANTI_AFFINITY, Text: "pod anti-affinity by %s"}

// podAntiAffinity is the half of InterPodAffinity that keeps pods apart. No domain may hold
// both a pod that owns a term and another that the term selects, whichever came first.
type podAntiAffinity struct{}

func (podAntiAffinity) Needs() []pb.Kind { return []pb.Kind{pb.Kind_KIND_NAMESPACE} }
func (podAntiAffinity) Permanent()       {}

func (podAntiAffinity) PreFilter(c *framework.CycleState) framework.Rule {
	var terms termSet[*antiAffinityTerm]
	snapshot := c.Snapshot
	intern := func(term *framework.Term) *antiAffinityTerm {
		return terms.intern(term.ID, func() *antiAffinityTerm {
			return &antiAffinityTerm{
				term: term, state: snapshot.State, topology: snapshot.Topology(term.TopologyKey),
				owners: map[int32]int{}, selected: map[int32]int{},
			}
		})
	}
	if c.AnySpec(func(spec *pb.PodSpec) bool { return len(spec.GetPodAntiAffinity()) > 0 }) {
		terms.gather(c, func(pod *workload.Pod) (owned []*antiAffinityTerm) {
			for _, spec := range pod.Spec.GetPodAntiAffinity() {
				owned = append(owned, intern(framework.AffinityTerm(spec, pod)))
			}
			return owned
		})
	}
	if c.Err != nil {
		return nil
	}
	for _, t := range terms.all {
		for _, pod := range c.Matching(t.term) {
			t.count(termRole{selected: true}, snapshot.NodeOf(pod), +1)
		}
	}
	for pod := range podsThatMayRepel(c) {
		for _, term := range pod.AntiAffinity() {
			intern(term).count(termRole{owner: true}, snapshot.NodeOf(pod), +1)
		}
	}
	// The snapshot yields pods in no order.
	slices.SortFunc(terms.all, func(a, b *antiAffinityTerm) int { return strings.Compare(a.term.ID, b.term.ID) })
	return terms.rule()
}

// repelledLabelIndex is [model.PodsByRepelledLabel] for a snapshot.
type repelledLabelIndex struct{}

func (repelledLabelIndex) Values(pod *workload.Pod) []string { return model.RepelledLabels(pod.Spec) }

// podsThatMayRepel yields the pods of the snapshot whose anti-affinity may select one of the question's.
func podsThatMayRepel(c *framework.CycleState) iter.Seq[*framework.PodInfo] {
	state := c.Snapshot.State
	if state.Empty(model.PodsByRepelledLabel) && !c.Snapshot.AnyAssumed() {
		return func(func(*framework.PodInfo) bool) {}
	}
	values, seen := []string{model.Any}, map[[2]string]bool{}
	for _, pod := range c.Pods {
		for key, value := range pod.Labels {
			if label := [2]string{key, value}; !seen[label] {
				seen[label], values = true, append(values, key+"="+value)
			}
		}
	}
	return c.Snapshot.Lookup(repelledLabelIndex{}, values, func(yield func(*pb.Fact) bool) {
		for _, value := range values {
			for f := range state.Lookup(model.PodsByRepelledLabel, value) {
				if !yield(f) {
					return
				}
			}
		}
	})
}

func (podAntiAffinity) PodEvents(before, after *framework.PodInfo) (events []framework.Event) {
	if before != nil && !countsAlike(before, after) {
		events = labelEvents(podLeft, before)
		for _, term := range before.AntiAffinity() {
			events = append(events, ownerLeft(term))
		}
	}
	return events
}

func ownerLeft(term *framework.Term) framework.Event { return podEvent("left with term", term.ID) }

type antiAffinityTerm struct {
	term     *framework.Term
	state    *model.State
	topology *framework.Topology
	classes  termClasses
	// owners and selected count pods by domain.
	owners, selected map[int32]int
	constraints      byRole
}

func (t *antiAffinityTerm) selects(pod *workload.Pod) bool { return t.term.Matches(t.state, pod) }

func (t *antiAffinityTerm) constraint(r termRole) framework.Constraint {
	return t.constraints.get(r, func() framework.Constraint { return &antiAffinity{t, r} })
}

func (t *antiAffinityTerm) count(r termRole, node *model.Node, sign int) {
	domain := t.topology.Domain(node)
	if domain != framework.NoDomain && r.owner {
		t.owners[domain] += sign
	}
	if domain != framework.NoDomain && r.selected {
		t.selected[domain] += sign
	}
}

// antiAffinity is a term as it applies to the pods of one role.
type antiAffinity struct {
	term *antiAffinityTerm
	role termRole
}

func (a *antiAffinity) Check(node *framework.NodeInfo, causes *framework.Causes) bool {
	t := a.term
	domain := t.topology.Domain(node.Node)
	if a.role.owner && t.selected[domain] > 0 || a.role.selected && t.owners[domain] > 0 {
		return causes.Add(reasonAntiAffinity.For(t.term.TopologyKey))
	}
	return true
}

func (a *antiAffinity) MaxPods(node *framework.NodeInfo, limit int) int {
	switch {
	case !a.Check(node, nil):
		return 0
	case a.role.owner && a.role.selected && a.term.topology.Domain(node.Node) != framework.NoDomain:
		return 1
	}
	return limit
}

// Prepare counts domains, as each takes only one of the pods that repel each other.
func (a *antiAffinity) Prepare(scope framework.Scope) bool {
	t := a.term
	need := podsLeft(t.classes.both)
	if !a.role.owner || !a.role.selected || need == 0 {
		return true
	}
	seen := roaring.New()
	for node, capacity := range scope(t.classes.both) {
		if domain := t.topology.Domain(node.Node); domain == framework.NoDomain {
			need -= capacity
		} else if seen.CheckedAdd(uint32(domain)) {
			need--
		}
		if need <= 0 {
			return true
		}
	}
	return false
}

func (a *antiAffinity) Signature() framework.Signature     { return a.role.signature(a.term.term.ID) }
func (a *antiAffinity) Join(class *framework.PodClass)     { a.term.classes.join(a.role, class) }
func (a *antiAffinity) Reserve(node *framework.NodeInfo)   { a.term.count(a.role, node.Node, +1) }
func (a *antiAffinity) Unreserve(node *framework.NodeInfo) { a.term.count(a.role, node.Node, -1) }

func (a *antiAffinity) WaitsFor() []framework.Event {
	return append(termEvents(a.term.term, podLeft), ownerLeft(a.term.term))
}
