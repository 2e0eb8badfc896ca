package cli

import (
	"slices"
	"time"

	"github.com/isoline-project/isoline/cmd/isoline/internal/listing"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/placement"
	"github.com/isoline-project/isoline/services/topology/readiness"
	"github.com/isoline-project/isoline/services/topology/view"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// This file says which kinds each question lists when it reads straight from a cluster.

func must(ids ...pb.Kind) listing.Need { return listing.Need{Kinds: ids} }
func may(ids ...pb.Kind) listing.Need  { return listing.Need{Kinds: ids, Optional: true} }

func mustIf(condition func(*listing.Cluster) bool, ids ...pb.Kind) listing.Need {
	return listing.Need{Kinds: ids, If: condition}
}

func idsOf(all []*kinds.Kind) []pb.Kind {
	return mapped(all, func(k *kinds.Kind) pb.Kind { return k.ID })
}

// treeNeeds is for the domains, and what is free in them.
func treeNeeds() []listing.Need {
	hasDevices := func(c *listing.Cluster) bool { return len(c.Of(pb.Kind_KIND_RESOURCE_SLICE)) > 0 }
	return []listing.Need{
		must(pb.Kind_KIND_NODE, pb.Kind_KIND_POD),
		may(pb.Kind_KIND_HYPER_NODE, pb.Kind_KIND_VOLCANO_CONFIG, pb.Kind_KIND_KUEUE_TOPOLOGY, pb.Kind_KIND_KAI_TOPOLOGY),
		may(pb.Kind_KIND_RESOURCE_SLICE, pb.Kind_KIND_DEVICE_CLASS),
		mustIf(hasDevices, pb.Kind_KIND_RESOURCE_CLAIM),
		{Kinds: []pb.Kind{pb.Kind_KIND_DEVICE_TAINT_RULE}, Optional: true, If: hasDevices},
	}
}

// customOwners is the owners of pods that a cluster may lack.
func customOwners() listing.Need { return may(append(idsOf(kinds.Owners), pb.Kind_KIND_POD_GROUP)...) }

func workloadNeeds() []listing.Need {
	return append(treeNeeds(), customOwners(), may(workload.SizedOwnerKinds()...))
}

// placementNeeds is for a question that places pods: those of the gang queue, those of a manifest
// unless that is nil, and with movesPods any that runs.
func placementNeeds(m *workload.Manifest, movesPods bool) []listing.Need {
	placed := func(pod *pb.Fact) bool {
		return !fact.Finished(pod.GetPod()) && (movesPods || workload.Managed(pod))
	}
	placesLivePods := func(c *listing.Cluster) bool { return slices.ContainsFunc(c.Of(pb.Kind_KIND_POD), placed) }
	placesVolumes := func(c *listing.Cluster) bool {
		return m != nil && mayHaveVolumes(m) || slices.ContainsFunc(c.Of(pb.Kind_KIND_POD), func(pod *pb.Fact) bool {
			return len(pod.GetPod().GetSpec().GetVolumes()) > 0 && placed(pod)
		})
	}
	storage := slices.DeleteFunc(placement.Needs(), func(kind pb.Kind) bool { return kind == pb.Kind_KIND_NAMESPACE })
	return append(treeNeeds(), customOwners(),
		may(pb.Kind_KIND_NAMESPACE, pb.Kind_KIND_PRIORITY_CLASS, pb.Kind_KIND_RESOURCE_QUOTA),
		may(pb.Kind_KIND_NODE_READINESS_RULE, pb.Kind_KIND_RESOURCE_CLAIM_TEMPLATE),
		mustIf(placesLivePods, workload.SizedOwnerKinds()...),
		mustIf(placesVolumes, storage...))
}

// mayHaveVolumes is true too for a manifest whose pods are not known until the cluster has been read.
func mayHaveVolumes(m *workload.Manifest) bool {
	for _, step := range m.Steps {
		for _, role := range step.Gang.Roles {
			if slices.ContainsFunc(role.Members, func(member workload.Member) bool { return len(member.Spec.GetVolumes()) > 0 }) {
				return true
			}
		}
	}
	return len(m.Steps) == 0
}

// evictionNeeds is for a plan that may evict pods.
func evictionNeeds(m *workload.Manifest) []listing.Need {
	return append(placementNeeds(m, true), must(pb.Kind_KIND_POD_DISRUPTION_BUDGET))
}

func readinessNeeds() []listing.Need { return []listing.Need{must(readiness.Kinds...)} }

// writeNeeds is for what Isoline would write.
func writeNeeds() []listing.Need {
	needs := []listing.Need{may(idsOf(kinds.All)...)}
	for _, p := range view.Of(defaultCluster, nil, time.Now()).Plans {
		needs = append(needs, must(slices.DeleteFunc(slices.Clone(p.Needs), func(kind pb.Kind) bool { return kind == pb.Kind_KIND_VOLCANO_CONFIG })...))
	}
	return needs
}
