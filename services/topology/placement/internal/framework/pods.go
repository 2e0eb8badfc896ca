package framework

import (
	"cmp"
	"iter"
	"slices"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// PodIndex finds pods by something other than their node. It must be comparable.
type PodIndex interface {
	// Values returns those under which a pod is listed.
	Values(pod *workload.Pod) []string
}

// podIndexes holds each index that has been used. Indexing the bound pods takes a pass
// over all of them, so only a snapshot that serves many questions does it.
type podIndexes struct {
	questions int
	built     map[PodIndex]*builtIndex
}

type builtIndex struct {
	pods      map[string]map[podKey]*PodInfo
	withBound bool
}

const (
	questionsBeforeIndexing = 8
	maxIndexes              = 16
)

// Lookup yields the pods that an index lists under any of the values, in no order and
// perhaps more than once. Bound must yield at least the bound ones among them. Any others
// that it yields may be passed on.
func (s *Snapshot) Lookup(index PodIndex, values []string, bound iter.Seq[*pb.Fact]) iter.Seq[*PodInfo] {
	built := s.index(index)
	return func(yield func(*PodInfo) bool) {
		if !built.withBound && !s.yieldBound(bound, yield) {
			return
		}
		for _, value := range values {
			for _, pod := range built.pods[value] {
				if s.NodeOf(pod) != nil && !yield(pod) {
					return
				}
			}
		}
	}
}

func (s *Snapshot) yieldBound(facts iter.Seq[*pb.Fact], yield func(*PodInfo) bool) bool {
	if s.options.Empty {
		return true
	}
	for f := range facts {
		if pod := s.bound(f); pod != nil && s.NodeOf(pod) != nil && !yield(pod) {
			return false
		}
	}
	return true
}

func (s *Snapshot) index(index PodIndex) *builtIndex {
	built := s.indexes.built[index]
	if built == nil {
		if s.indexes.built == nil || len(s.indexes.built) == maxIndexes {
			s.indexes.built = map[PodIndex]*builtIndex{}
		}
		built = &builtIndex{pods: map[string]map[podKey]*PodInfo{}}
		s.indexes.built[index] = built
		for _, pod := range s.assumed {
			built.add(index, pod)
		}
	}
	if !built.withBound && s.indexes.questions > questionsBeforeIndexing && !s.options.Empty {
		built.withBound = true
		for f := range s.State.All(pb.Kind_KIND_POD) {
			built.add(index, s.bound(f))
		}
	}
	return built
}

func (b *builtIndex) add(index PodIndex, pod *PodInfo) {
	if pod == nil {
		return
	}
	for _, value := range index.Values(&pod.Pod) {
		if b.pods[value] == nil {
			b.pods[value] = map[podKey]*PodInfo{}
		}
		b.pods[value][pod.key] = pod
	}
}

func (x *podIndexes) reindex(old, next *PodInfo) {
	for index, built := range x.built {
		if old != nil {
			for _, value := range index.Values(&old.Pod) {
				if delete(built.pods[value], old.key); len(built.pods[value]) == 0 {
					delete(built.pods, value)
				}
			}
		}
		if next != nil && (built.withBound || !next.isBound) {
			built.add(index, next)
		}
	}
}

// PodsOn yields the pods on a node, in no order.
func (s *Snapshot) PodsOn(node *NodeInfo) iter.Seq[*PodInfo] {
	return func(yield func(*PodInfo) bool) {
		if !s.options.Empty {
			for f := range s.State.Lookup(model.PodsByNode, node.Name) {
				if pod := s.bound(f); pod != nil && !yield(pod) {
					return
				}
			}
		}
		slices.Values(s.assumedOn[node.Name])(yield)
	}
}

// Assumed returns the pods that are expected on a node and pass a test, by name.
func (s *Snapshot) Assumed(test func(*PodInfo) bool) (pods []*PodInfo) {
	for _, pod := range s.assumed {
		if test(pod) && s.NodeOf(pod) != nil {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *PodInfo) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.key.id, b.key.id))
	})
	return pods
}

// AnyAssumed reports whether any pod is expected on a node.
func (s *Snapshot) AnyAssumed() bool { return len(s.assumed) > 0 }
