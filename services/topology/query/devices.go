package query

import (
	"cmp"
	"slices"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// productAttributes are where the vendors' drivers name a device's model.
var productAttributes = []string{"productName", "model", "tpuGen", "instanceType"}

func nodeDevices(state *model.State, node *model.Node) (list []*pb.NodeDevice) {
	for _, pool := range state.LocalPools(node) {
		gpus := state.Accelerators().InPool(pool)
		for i, d := range pool.Devices {
			described := &pb.NodeDevice{
				Driver: pool.Driver, Pool: pool.Name, Name: d.Name, Gpu: gpus[i].Name, Partition: gpus[i].Role == model.GPUPartition,
				Attributes: fact.DeviceAttributes(d.Device), Capacity: fact.DeviceCapacity(d.Device), Taints: state.DeviceTaints(pool, &d),
			}
			for _, name := range productAttributes {
				described.Product = cmp.Or(described.Product, model.StringAttribute(pool.Driver, d.Device, name))
			}
			for _, use := range d.Uses {
				described.Claims = append(described.Claims, deviceClaim(use))
			}
			described.State = deviceState(pool, gpus, i, described.Taints)
			list = append(list, described)
		}
	}
	return list
}

func deviceState(pool *model.DevicePool, gpus []model.DeviceGPU, i int, taints []*pb.Taint) pb.DeviceState {
	switch d := &pool.Devices[i]; {
	case d.InUse() && d.AllowMultipleAllocations:
		return pb.DeviceState_DEVICE_STATE_SHARED
	case d.InUse():
		return pb.DeviceState_DEVICE_STATE_ALLOCATED
	case overlapped(pool, gpus, i):
		return pb.DeviceState_DEVICE_STATE_OVERLAPPED
	case !pool.Complete:
		return pb.DeviceState_DEVICE_STATE_INCOMPLETE
	case slices.ContainsFunc(taints, model.Repels):
		return pb.DeviceState_DEVICE_STATE_TAINTED
	}
	return pb.DeviceState_DEVICE_STATE_FREE
}

// overlapped reports whether another device of the same GPU is in use, and they are not both partitions.
func overlapped(pool *model.DevicePool, gpus []model.DeviceGPU, i int) bool {
	for j, other := range gpus {
		if other.Name != "" && other.Name == gpus[i].Name && pool.Devices[j].InUse() && (other.Role != model.GPUPartition || gpus[i].Role != model.GPUPartition) {
			return true
		}
	}
	return false
}

func deviceClaim(use model.DeviceUse) *pb.DeviceClaim {
	claim := &pb.DeviceClaim{Namespace: use.Claim.Key.Namespace, Name: use.Claim.Key.Name, AdminAccess: use.AdminAccess, ConsumedCapacity: map[string]string{}}
	for _, consumer := range use.Claim.GetResourceClaim().ReservedFor {
		claim.Consumers = append(claim.Consumers, fact.Consumer(consumer))
	}
	for _, q := range use.ConsumedCapacity {
		claim.ConsumedCapacity[q.Name] = q.Value
	}
	return claim
}
