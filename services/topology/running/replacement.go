package running

import (
	"slices"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/gate"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// Replacement returns the pod that a controller would make after an eviction. It keeps the
// claims that the pod names, and gets new ephemeral ones. It lacks Isoline's pin.
func (p Pod) Replacement() workload.Pod {
	pod := workload.PodOf(p.Fact)
	pod.UID, pod.OnlyNode = "", ""
	if slices.ContainsFunc(pod.Spec.GetVolumes(), func(v *pb.PodVolume) bool { return v.GetEphemeral() != nil }) {
		pod.Name += ":new" // an ephemeral claim is named after its pod, and no claim has such a name
	}
	if node := gate.PinnedNode(p.Fact); node != "" {
		pod.Spec = unpinned(pod.Spec, node)
	}
	return pod
}

// unpinned takes the pin off the end of each term of a node affinity. A term that had nothing else stood for no affinity.
func unpinned(spec *pb.PodSpec, node string) *pb.PodSpec {
	spec = proto.CloneOf(spec)
	for _, term := range spec.NodeAffinity.Terms {
		for i, r := range slices.Backward(term.MatchFields) {
			if r.Key == metav1.ObjectNameField && r.Operator == "In" && slices.Equal(r.Values, []string{node}) {
				if term.MatchFields = slices.Delete(term.MatchFields, i, i+1); len(term.MatchFields)+len(term.MatchExpressions) == 0 {
					spec.NodeAffinity = nil
				}
				break
			}
		}
	}
	return spec
}
