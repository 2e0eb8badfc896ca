package disruption

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// ties says which pods bear on a gang other than by what they take of their own node. It errs towards saying that they do.
type ties struct {
	// attracting is the selectors of the gang's affinity and spread, and repelling those of its anti-affinity.
	attracting, repelling map[string]labels.Selector
	claims                sets.Set[string]
}

func newTies(gang *workload.Gang) *ties {
	t := &ties{map[string]labels.Selector{}, map[string]labels.Selector{}, sets.New[string]()}
	add := func(to map[string]labels.Selector, s *pb.LabelSelector) {
		if selector, err := model.Selector(s); s != nil && err == nil {
			to[selector.String()] = selector
		}
	}
	var last *pb.PodSpec
	for _, role := range gang.Roles {
		for _, m := range role.Members {
			for _, volume := range m.Spec.GetVolumes() {
				t.claims.Insert(volume.GetClaim(), volume.Name+"-"+m.Name)
			}
			if m.Spec == last {
				continue
			}
			last = m.Spec
			for _, term := range m.Spec.GetPodAffinity() {
				add(t.attracting, term.Selector)
			}
			for _, term := range m.Spec.GetPodAntiAffinity() {
				if widerThanNode(term) {
					add(t.repelling, term.Selector)
				}
			}
			for _, spread := range m.Spec.GetSpread() {
				add(t.attracting, spread.Selector)
			}
		}
	}
	t.claims.Delete("")
	return t
}

func widerThanNode(term *pb.PodAffinityTerm) bool { return term.TopologyKey != corev1.LabelHostname }

// attracts reports whether the gang might fit with a pod, and not without it.
func (t *ties) attracts(pod *pb.Fact) bool { return anyMatches(t.attracting, pod) }

// reaches reports whether a pod might keep the gang off other nodes than its own.
func (t *ties) reaches(pod *pb.Fact) bool {
	spec := pod.GetPod().GetSpec()
	return anyMatches(t.repelling, pod) || t.attracts(pod) || slices.ContainsFunc(spec.GetPodAntiAffinity(), widerThanNode) ||
		slices.ContainsFunc(spec.GetVolumes(), func(v *pb.PodVolume) bool { return t.claims.Has(v.GetClaim()) })
}

func anyMatches(selectors map[string]labels.Selector, pod *pb.Fact) bool {
	for _, selector := range selectors {
		if selector.Matches(labels.Set(pod.Labels)) {
			return true
		}
	}
	return false
}
