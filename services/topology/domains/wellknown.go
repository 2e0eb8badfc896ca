package domains

import (
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// platform is the network labels that one provider or tool puts on nodes.
// Accelerator domains are left out: they need not nest inside a leaf switch.
type platform struct {
	name string
	keys []string // widest first
	// optionalLeaf is set if only some machine types have the last key.
	optionalLeaf bool
}

var platforms = []platform{
	{name: "topograph", keys: topographKeys()},
	{name: "topograph", keys: []string{
		"network.topology.nvidia.com/core", "network.topology.nvidia.com/spine", "network.topology.nvidia.com/leaf",
	}},
	{name: "gke", keys: []string{
		"cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-host",
	}},
	{name: "eks", optionalLeaf: true, keys: []string{
		"topology.k8s.aws/network-node-layer-1", "topology.k8s.aws/network-node-layer-2",
		"topology.k8s.aws/network-node-layer-3", "topology.k8s.aws/network-node-layer-4",
	}},
	{name: "oci", keys: []string{
		"oci.oraclecloud.com/rdma.hpc_island_id", "oci.oraclecloud.com/rdma.network_block_id", "oci.oraclecloud.com/rdma.local_block_id",
	}},
	{name: "oci", keys: []string{"oci.oraclecloud.com/host.network_block_id", "oci.oraclecloud.com/host.rack_id"}},
	{name: "nebius", optionalLeaf: true, keys: []string{
		"topology.nebius.com/gpu-cluster-id", "topology.nebius.com/tier-2", "topology.nebius.com/tier-1", "topology.nebius.com/tier-0",
	}},
	{name: "coreweave", keys: []string{"ib.coreweave.cloud/fabric", "ib.coreweave.cloud/superpod", "ib.coreweave.cloud/leafgroup"}},
}

func topographKeys() (keys []string) {
	for tier := 15; tier >= 0; tier-- {
		keys = append(keys, fmt.Sprintf("fabric.topograph.run/tier-%d", tier))
	}
	return keys
}

// wellKnown returns the levels of the first platform whose labels are on the nodes.
//
// They are a guess, and a guess must not replace HyperNodes that somebody
// configured: when Volcano's ConfigMap is deleted, its objects stay. So they apply
// only if they agree with every object that was not itself made from them.
func wellKnown(state *model.State, published publishedLevels, out *Findings) *pb.Levels {
	levels := &pb.Levels{Origin: pb.LevelsOrigin_LEVELS_ORIGIN_WELL_KNOWN}
	for _, p := range platforms {
		if levels.Hierarchies = p.hierarchies(state); levels.Hierarchies != nil {
			break
		}
	}
	if len(levels.Hierarchies)+len(published) == 0 {
		return &pb.Levels{}
	}
	rank, _ := rankLevels(levels)
	for level := range published {
		if slices.ContainsFunc(platforms, func(p platform) bool { return p.name == level.stem && slices.Contains(p.keys, level.key) }) {
			continue
		}
		if r, ok := rank[level.key]; !ok || int64(r)+1 != level.tier {
			out.report("NoLevels", nil, "HyperNodes made from node labels exist, but neither --levels nor Volcano's ConfigMap gives their levels; they are left as they are")
			return &pb.Levels{}
		}
	}
	return levels
}

func (p platform) hierarchies(state *model.State) []*pb.Hierarchy {
	var found []string
	var nodes []*roaring.Bitmap
	for _, key := range p.keys {
		if with := Labelled(state, key); !with.IsEmpty() {
			found, nodes = append(found, key), append(nodes, with)
		}
	}
	if len(found) == 0 {
		return nil
	}
	hierarchies := []*pb.Hierarchy{{Name: p.name, Levels: found}}
	last := len(found) - 1
	if p.optionalLeaf && last > 0 && found[last] == p.keys[len(p.keys)-1] && !nodes[last].Equals(nodes[last-1]) {
		hierarchies = append(hierarchies, &pb.Hierarchy{Name: p.name, Levels: found[:last]})
	}
	return hierarchies
}
