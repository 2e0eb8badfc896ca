package filters

import (
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
	"github.com/isoline-project/isoline/services/topology/placement/internal/framework"
	"github.com/isoline-project/isoline/services/topology/workload"

	corev1 "k8s.io/api/core/v1"
)

var reasonVolumeZone = &framework.Reason{Type: pb.CauseType_CAUSE_TYPE_VOLUME_ZONE, Text: "outside the zone or region of volume %s"}

// volumeZone applies the zone and region labels of bound volumes.
type volumeZone struct{}

func (volumeZone) Needs() []pb.Kind {
	return []pb.Kind{pb.Kind_KIND_PERSISTENT_VOLUME, pb.Kind_KIND_PERSISTENT_VOLUME_CLAIM}
}

func (volumeZone) Permanent() {}

func (volumeZone) PreFilter(c *framework.CycleState) framework.Rule {
	r := resolverFor(c)
	if r == nil {
		return nil
	}
	return func(list []framework.Constraint, pod *workload.Pod) []framework.Constraint {
		for _, claim := range r.claimsOf(pod) {
			if !claim.usable || !claim.body.Bound || claim.ephemeral {
				continue
			}
			if nodes := zoneNodes(r.state, claim.volume.Labels); nodes != nil {
				list = append(list, &framework.NodeRestriction{Cause: reasonVolumeZone.For(claim.body.VolumeName), Nodes: nodes, PerPod: true, Requeuer: claim.watch()})
			}
		}
		return list
	}
}

// zoneLabels pairs each label that confines a volume with the one that a node may have instead.
var zoneLabels = [...][2]string{
	{corev1.LabelTopologyZone, ""},
	{corev1.LabelTopologyRegion, ""},
	{corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyZone},
	{corev1.LabelFailureDomainBetaRegion, corev1.LabelTopologyRegion},
}

// zoneNodes returns the nodes that a volume's zone and region labels allow, or
// nil if it has none. A node with no such label at all is allowed.
func zoneNodes(state *model.State, labels map[string]string) *roaring.Bitmap {
	if len(labels) == 0 {
		return nil
	}
	var allowed *roaring.Bitmap
	for _, keys := range zoneLabels {
		values := strings.Split(labels[keys[0]], "__")
		if slices.Contains(values, "") {
			continue
		}
		nodes := roaring.New()
		for _, value := range values {
			nodes.Or(state.WithLabel(keys[0], value))
			nodes.Or(roaring.AndNot(state.WithLabel(keys[1], value), state.WithKey(keys[0])))
		}
		if allowed != nil {
			nodes.And(allowed)
		}
		allowed = nodes
	}
	if allowed == nil {
		return nil
	}
	unlabelled := state.AllNodes().Clone()
	for _, keys := range zoneLabels {
		unlabelled.AndNot(state.WithKey(keys[0]))
	}
	allowed.Or(unlabelled)
	return allowed
}
