package placement

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// tie is a rule by which some pods, which carry it, depend on where others are,
// which it picks: anti-affinity, affinity or spread. It keeps its own counts.
type tie interface {
	picks(*Pod) bool
	// join tells the tie of a shape that has a role in it.
	join(role, *shape)
	// observe counts a resident that the tie picks.
	observe(*resident)
	// check applies the tie to one more pod. While pods that it picks have no node
	// yet, it fails only if no choice for them could mend it.
	check(role, *slot, *verdict) bool
	add(role, *slot)
	// remove takes back the last add.
	remove(role, *slot)
	// prepare readies the tie for a search among the nodes under top, and reports
	// whether the pods that are left could meet it there.
	prepare(top *spot) bool
}

// role is how a pod stands to a tie.
type role struct{ carries, picked bool }

type tied struct {
	tie
	role role
}

// members is the shapes that a tie picks, and those of them that also carry it.
type members struct{ picked, mutual []*shape }

func (m *members) join(r role, sh *shape) {
	if r.picked {
		m.picked = append(m.picked, sh)
	}
	if r.picked && r.carries {
		m.mutual = append(m.mutual, sh)
	}
}

func left(shapes []*shape) (n int) {
	for _, sh := range shapes {
		n += sh.left
	}
	return n
}

// term picks pods by namespace and labels.
type term struct {
	// id is equal for equal terms.
	id, key    string
	selector   labels.Selector
	namespaces []string
}

func (t *term) picks(pod *Pod) bool {
	return slices.Contains(t.namespaces, pod.Namespace) && t.selector.Matches(labels.Set(pod.Labels))
}

// tieSet is the ties of one question.
type tieSet struct {
	state *model.State
	all   []tie
	byID  map[string]tie
	terms map[termKey]*term
	// watched is, by namespace, the carried ties that may pick pods there.
	watched map[string][]tie
	// namespaces is those of the pods in the question, which a dump may lack.
	namespaces map[string]bool
}

type termKey struct {
	term              *pb.PodAffinityTerm
	namespace, values string
}

// maxTies is how many different ties the pods of a gang may carry.
const maxTies = 1024

// gather finds the ties that could bear on pods, and returns those that each
// carries, by its index.
func (ts *tieSet) gather(b *board, pods []*Pod, baseOf func(*pb.PodSpec) *base) (map[int][]tie, error) {
	*ts = tieSet{state: b.state, byID: map[string]tie{}, terms: map[termKey]*term{}, watched: map[string][]tie{}, namespaces: map[string]bool{}}
	for i, pod := range pods {
		if i == 0 || pod.Namespace != pods[i-1].Namespace {
			ts.namespaces[pod.Namespace] = true
		}
	}
	carried := map[int][]tie{}
	var ties []tie
	for i, pod := range pods {
		if i == 0 || pod.Spec != pods[i-1].Spec || pod.Namespace != pods[i-1].Namespace || readsOwnLabels(pod.Spec) {
			ties = ts.carriedBy(pod, baseOf)
		}
		if len(ties) > 0 {
			carried[i] = ties
		}
		if i > 0 && len(ts.all) > maxTies {
			return nil, fmt.Errorf("the pods have more than the limit of %d different rules of affinity and spread", maxTies)
		}
	}
	for r := range b.residents(maps.Keys(ts.repellers(pods)), b.guests) {
		for _, t := range r.Spec.GetPodAntiAffinity() {
			ts.repulsion(ts.term(t, &r.Pod)).mark(role{carries: true}, r.node, +1)
		}
	}
	return carried, nil
}

func readsOwnLabels(spec *pb.PodSpec) bool {
	keyed := func(t *pb.PodAffinityTerm) bool { return len(t.MatchLabelKeys)+len(t.MismatchLabelKeys) > 0 }
	return slices.ContainsFunc(spec.GetPodAffinity(), keyed) || slices.ContainsFunc(spec.GetPodAntiAffinity(), keyed) ||
		slices.ContainsFunc(spec.GetSpread(), func(c *pb.SpreadConstraint) bool { return len(c.MatchLabelKeys) > 0 })
}

func (ts *tieSet) carriedBy(pod *Pod, baseOf func(*pb.PodSpec) *base) (ties []tie) {
	for _, spec := range pod.Spec.GetPodAntiAffinity() {
		t := ts.term(spec, pod)
		ties = append(ties, ts.watch(ts.repulsion(t), t))
	}
	if specs := pod.Spec.GetPodAffinity(); len(specs) > 0 {
		id, terms := "affinity", make([]*term, len(specs))
		for i, spec := range specs {
			terms[i] = ts.term(spec, pod)
			id = joinKey(id, terms[i].id)
		}
		ties = append(ties, ts.watch(intern(ts, id, func() tie { return newAttraction(terms) }), terms[0]))
	}
	if constraints := pod.Spec.GetSpread(); len(constraints) > 0 {
		// Which nodes count depends on the pod's base and on all its constraints.
		of := baseOf(pod.Spec)
		scope := fmt.Sprintf("spread %p %s", of, contentKey(&pb.PodSpec{Spread: constraints}))
		for i, c := range constraints {
			t := spreadTerm(c, pod)
			create := func() tie { return newSpread(ts.state, t, c, pod.Spec, of) }
			ties = append(ties, ts.watch(intern(ts, joinKey(scope, strconv.Itoa(i), t.id), create), t))
		}
	}
	return ties
}

// repellers returns the bound pods whose anti-affinity may pick one of pods.
func (ts *tieSet) repellers(pods []*Pod) map[*pb.Fact]bool {
	if ts.state.Empty(model.PodsByRepelledLabel) {
		return nil
	}
	found, seen := map[*pb.Fact]bool{}, map[[2]string]bool{}
	look := func(value string) {
		for f := range ts.state.Lookup(model.PodsByRepelledLabel, value) {
			found[f] = true
		}
	}
	look(model.Any)
	for _, pod := range pods {
		for key, value := range pod.Labels {
			if label := [2]string{key, value}; !seen[label] {
				seen[label] = true
				look(key + "=" + value)
			}
		}
	}
	return found
}

func intern[T tie](ts *tieSet, id string, create func() T) T {
	if t, ok := ts.byID[id].(T); ok {
		return t
	}
	t := create()
	ts.byID[id], ts.all = t, append(ts.all, t)
	return t
}

func (ts *tieSet) repulsion(t *term) *repulsion {
	return intern(ts, joinKey("anti-affinity", t.id), func() *repulsion { return newRepulsion(t) })
}

func (ts *tieSet) watch(t tie, by *term) tie {
	for _, namespace := range by.namespaces {
		if !slices.Contains(ts.watched[namespace], t) {
			ts.watched[namespace] = append(ts.watched[namespace], t)
		}
	}
	return t
}

// term resolves a pod's term. The API server has already merged the label keys
// of a pod that exists.
func (ts *tieSet) term(spec *pb.PodAffinityTerm, pod *Pod) *term {
	key := termKey{term: spec, namespace: pod.Namespace}
	var match, mismatch []string
	if pod.UID == "" {
		match, mismatch = spec.MatchLabelKeys, spec.MismatchLabelKeys
	}
	for _, label := range slices.Concat(match, mismatch) {
		value, ok := pod.Labels[label]
		key.values = fmt.Sprint(key.values, ok, value, "\x00")
	}
	if t := ts.terms[key]; t != nil {
		return t
	}

	selector := narrow(narrow(labelSelector(spec.Selector), selection.In, match, pod), selection.NotIn, mismatch, pod)
	namespaces := slices.Clone(spec.Namespaces)
	if spec.NamespaceSelector != nil {
		namespaces = append(namespaces, ts.selectNamespaces(labelSelector(spec.NamespaceSelector))...)
	} else if len(namespaces) == 0 {
		namespaces = []string{pod.Namespace}
	}
	ts.terms[key] = newTerm(spec.TopologyKey, selector, namespaces)
	return ts.terms[key]
}

func (ts *tieSet) selectNamespaces(selector labels.Selector) (names []string) {
	for f := range ts.state.All(pb.Kind_KIND_NAMESPACE) {
		if selector.Matches(labels.Set(f.Labels)) {
			names = append(names, f.Key.Name)
		}
	}
	for name := range ts.namespaces {
		known := ts.state.Get(fact.Key{Kind: pb.Kind_KIND_NAMESPACE, Name: name}) != nil
		if !known && selector.Matches(labels.Set{corev1.LabelMetadataName: name}) {
			names = append(names, name)
		}
	}
	return names
}

func spreadTerm(c *pb.SpreadConstraint, pod *Pod) *term {
	selector := narrow(labelSelector(c.Selector), selection.In, c.MatchLabelKeys, pod)
	if selector.Empty() { // the scheduler counts no pod for it
		selector = labels.Nothing()
	}
	return newTerm(c.TopologyKey, selector, []string{pod.Namespace})
}

func newTerm(key string, selector labels.Selector, namespaces []string) *term {
	if _, selects := selector.Requirements(); !selects {
		namespaces = nil
	}
	slices.Sort(namespaces)
	namespaces = slices.Compact(namespaces)
	return &term{joinKey(key, selector.String(), strings.Join(namespaces, ",")), key, selector, namespaces}
}

// narrow adds to a selector the pod's own values of the label keys that it has.
func narrow(selector labels.Selector, op selection.Operator, keys []string, pod *Pod) labels.Selector {
	for _, key := range keys {
		if value, ok := pod.Labels[key]; ok {
			if r, err := labels.NewRequirement(key, op, []string{value}); err == nil {
				selector = selector.Add(*r)
			}
		}
	}
	return selector
}

// of returns a pod's ties, and a key that is equal where those are.
func (ts *tieSet) of(pod *Pod, carried []tie) (ties []tied, key string) {
	var id []byte
	for i, t := range ts.all {
		if r := (role{slices.Contains(carried, t), t.picks(pod)}); r.carries || r.picked {
			ties = append(ties, tied{t, r})
			id = strconv.AppendBool(strconv.AppendBool(strconv.AppendInt(id, int64(i), 10), r.carries), r.picked)
		}
	}
	return ties, string(id)
}

// count shows each carried tie the residents that it picks.
func (ts *tieSet) count(b *board) {
	for namespace, ties := range ts.watched {
		picked := func(yield func(*pb.Fact) bool) { // spares the others the search for their node
			pod := Pod{Namespace: namespace}
			for f := range b.state.InNamespace(pb.Kind_KIND_POD, namespace) {
				pod.Labels = f.Labels
				if slices.ContainsFunc(ties, func(t tie) bool { return t.picks(&pod) }) && !yield(f) {
					return
				}
			}
		}
		for r := range b.residents(picked, b.guests) {
			for _, t := range ties {
				if r.Namespace == namespace && t.picks(&r.Pod) {
					t.observe(r)
				}
			}
		}
	}
}
