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

// interPodRules says which running pods affect a gang other than through the resources of their own node.
// When in doubt, it says that a pod does.
type interPodRules struct {
	// affinity has the selectors of the gang's pod affinity and topology spread, and antiAffinity
	// those of its anti-affinity across nodes.
	affinity, antiAffinity map[string]labels.Selector
	// volumeClaims and resourceClaims have the names of those that the gang's pods name.
	volumeClaims, resourceClaims sets.Set[string]
	// sharesDevices is true if the gang has resource claims, and the cluster has some that several nodes can reach.
	sharesDevices bool
}

func newInterPodRules(state *model.State, gang *workload.Gang) *interPodRules {
	r := &interPodRules{
		affinity: map[string]labels.Selector{}, antiAffinity: map[string]labels.Selector{}, volumeClaims: sets.New[string](), resourceClaims: sets.New[string](),
	}
	var last *pb.PodSpec
	for _, role := range gang.Roles {
		for _, m := range role.Members {
			if m.Spec != last {
				last = m.Spec
				r.add(m.Spec)
				r.sharesDevices = r.sharesDevices || len(m.Spec.GetResourceClaims()) > 0 && len(state.SharedDevicePools()) > 0
			}
		}
	}
	r.volumeClaims.Delete("")
	r.resourceClaims.Delete("")
	return r
}

func (r *interPodRules) add(spec *pb.PodSpec) {
	addSelector := func(to map[string]labels.Selector, s *pb.LabelSelector) {
		if selector, err := model.Selector(s); s != nil && err == nil {
			to[selector.String()] = selector
		}
	}
	for _, term := range spec.GetPodAffinity() {
		addSelector(r.affinity, term.Selector)
	}
	for _, spread := range spec.GetSpread() {
		addSelector(r.affinity, spread.Selector)
	}
	for _, term := range spec.GetPodAntiAffinity() {
		if widerThanNode(term) {
			addSelector(r.antiAffinity, term.Selector)
		}
	}
	for _, volume := range spec.GetVolumes() {
		r.volumeClaims.Insert(volume.GetClaim())
	}
	for _, source := range spec.GetResourceClaimSources() {
		r.resourceClaims.Insert(source.GetClaim())
	}
}

func widerThanNode(term *pb.PodAffinityTerm) bool { return term.TopologyKey != corev1.LabelHostname }

// mayNeed reports whether the gang might fit with a pod, and not without it.
func (r *interPodRules) mayNeed(pod *pb.Fact) bool { return anyMatches(r.affinity, pod) }

// mayBlockOtherNodes reports whether a pod might keep the gang off other nodes than its own.
func (r *interPodRules) mayBlockOtherNodes(pod *pb.Fact) bool {
	spec := pod.GetPod().GetSpec()
	return anyMatches(r.antiAffinity, pod) || r.mayNeed(pod) || slices.ContainsFunc(spec.GetPodAntiAffinity(), widerThanNode) ||
		slices.ContainsFunc(spec.GetVolumes(), func(v *pb.PodVolume) bool { return r.volumeClaims.Has(v.GetClaim()) }) ||
		slices.ContainsFunc(spec.GetResourceClaimSources(), func(c *pb.PodResourceClaim) bool { return r.sharesDevices || r.resourceClaims.Has(c.GetClaim()) })
}

func anyMatches(selectors map[string]labels.Selector, pod *pb.Fact) bool {
	for _, selector := range selectors {
		if selector.Matches(labels.Set(pod.Labels)) {
			return true
		}
	}
	return false
}
