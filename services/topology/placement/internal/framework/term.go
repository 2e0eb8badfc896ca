package framework

import (
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Term selects pods by namespace and labels, for affinity, anti-affinity or spread.
type Term struct {
	// ID is equal for equal terms.
	ID          string
	TopologyKey string
	Selector    labels.Selector

	namespaces []string
	// namespaceSelector is nil if only namespaces count.
	namespaceSelector labels.Selector
}

// AffinityTerm parses a pod's term of affinity or anti-affinity. For a pod that exists,
// the API server has already merged the label keys into the selector.
func AffinityTerm(spec *pb.PodAffinityTerm, pod *workload.Pod) *Term {
	selector := LabelSelector(spec.Selector)
	if pod.UID == "" {
		selector = withOwnLabels(selector, selection.In, spec.MatchLabelKeys, pod)
		selector = withOwnLabels(selector, selection.NotIn, spec.MismatchLabelKeys, pod)
	}
	t := &Term{TopologyKey: spec.TopologyKey, Selector: selector, namespaces: slices.Compact(slices.Sorted(slices.Values(spec.Namespaces)))}
	if spec.NamespaceSelector != nil {
		t.namespaceSelector = LabelSelector(spec.NamespaceSelector)
	} else if len(t.namespaces) == 0 {
		t.namespaces = []string{pod.Namespace}
	}
	return t.identified()
}

// SpreadTerm parses the selector of a pod's spread constraint.
func SpreadTerm(c *pb.SpreadConstraint, pod *workload.Pod) *Term {
	selector := withOwnLabels(LabelSelector(c.Selector), selection.In, c.MatchLabelKeys, pod)
	if selector.Empty() { // the scheduler counts no pod for it
		selector = labels.Nothing()
	}
	return (&Term{TopologyKey: c.TopologyKey, Selector: selector, namespaces: []string{pod.Namespace}}).identified()
}

func (t *Term) identified() *Term {
	if _, selects := t.Selector.Requirements(); !selects {
		t.namespaces, t.namespaceSelector = nil, nil
	}
	parts := []string{t.TopologyKey, t.Selector.String(), strings.Join(t.namespaces, ",")}
	if t.namespaceSelector != nil {
		if _, selects := t.namespaceSelector.Requirements(); selects {
			parts = append(parts, t.namespaceSelector.String())
		}
	}
	t.ID = strings.Join(parts, "\x00")
	return t
}

// LabelSelector takes an invalid selector to match nothing.
func LabelSelector(s *pb.LabelSelector) labels.Selector {
	selector, err := model.Selector(s)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

// withOwnLabels adds to a selector the pod's values of the label keys that it has.
func withOwnLabels(selector labels.Selector, op selection.Operator, keys []string, pod *workload.Pod) labels.Selector {
	for _, key := range keys {
		if value, ok := pod.Labels[key]; ok {
			if r, err := labels.NewRequirement(key, op, []string{value}); err == nil {
				selector = selector.Add(*r)
			}
		}
	}
	return selector
}

// AntiAffinity returns the pod's terms of required anti-affinity.
func (p *PodInfo) AntiAffinity() []*Term {
	if p.antiAffinity == nil {
		for _, spec := range p.Spec.GetPodAntiAffinity() {
			p.antiAffinity = append(p.antiAffinity, AffinityTerm(spec, &p.Pod))
		}
	}
	return p.antiAffinity
}

// Matches reports whether the term selects a pod.
func (t *Term) Matches(state *model.State, pod *workload.Pod) bool {
	return t.Selector.Matches(labels.Set(pod.Labels)) && t.covers(state, pod.Namespace)
}

func (t *Term) covers(state *model.State, namespace string) bool {
	switch {
	case slices.Contains(t.namespaces, namespace):
		return true
	case t.namespaceSelector == nil:
		return false
	}
	if f := state.Get(fact.Key{Kind: pb.Kind_KIND_NAMESPACE, Name: namespace}); f != nil {
		return t.namespaceSelector.Matches(labels.Set(f.Labels))
	}
	return t.namespaceSelector.Matches(labels.Set{corev1.LabelMetadataName: namespace}) // a dump may lack it
}

// NeededLabel returns a label key, and values of which every selected pod has one. The key
// is empty if the selector asks for no particular value.
func (t *Term) NeededLabel() (key string, values []string) {
	requirements, _ := t.Selector.Requirements()
	for _, r := range requirements {
		if op := r.Operator(); op == selection.In || op == selection.Equals {
			return r.Key(), r.Values().List()
		}
	}
	return "", []string{""}
}

// labelIndex lists pods by the value of one label. With no key, it lists all under "".
type labelIndex string

func (key labelIndex) Values(pod *workload.Pod) []string {
	if value, ok := pod.Labels[string(key)]; ok || key == "" {
		return []string{value}
	}
	return nil
}

// Matching returns the pods of the snapshot that a term selects, in no order. Terms that differ
// only in their topology key share the result.
func (c *CycleState) Matching(t *Term) []*PodInfo {
	selection := strings.TrimPrefix(t.ID, t.TopologyKey)
	pods, known := c.matching[selection]
	if !known {
		if c.matching == nil {
			c.matching = map[string][]*PodInfo{}
		}
		pods = slices.Collect(c.Snapshot.matching(t))
		c.matching[selection] = pods
	}
	return pods
}

func (s *Snapshot) matching(t *Term) iter.Seq[*PodInfo] {
	candidates := func(yield func(*pb.Fact) bool) {
		scans := []iter.Seq[*pb.Fact]{s.State.All(pb.Kind_KIND_POD)}
		if t.namespaceSelector == nil {
			scans = nil
			for _, namespace := range t.namespaces {
				scans = append(scans, s.State.InNamespace(pb.Kind_KIND_POD, namespace))
			}
		}
		for _, scan := range scans {
			for f := range scan {
				if t.Selector.Matches(labels.Set(f.Labels)) && !yield(f) {
					return
				}
			}
		}
	}
	return func(yield func(*PodInfo) bool) {
		if len(t.namespaces) == 0 && t.namespaceSelector == nil {
			return
		}
		key, values := t.NeededLabel()
		for pod := range s.Lookup(labelIndex(key), values, candidates) {
			if t.Matches(s.State, &pod.Pod) && !yield(pod) {
				return
			}
		}
	}
}
