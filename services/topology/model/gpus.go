package model

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// gpuIndex is what counting GPUs needs besides the pools. It is never changed once it is published.
type gpuIndex struct {
	// accelerators is nil for the defaults.
	accelerators *Accelerators
	// taintRules is nil if there has never been a rule. It is a new value whenever one has changed.
	taintRules *taintRules
	// census counts the devices of all slices.
	census map[deviceGroup]int
	// fromSharedPools has, by node name, the parts of shared pools that only that node can use.
	fromSharedPools map[string][]*DevicePool
}

// deviceGroup is devices that are alike as far as counting GPUs goes.
type deviceGroup struct {
	driver, typeAttribute string
	kind                  DeviceKind
	shareable             bool
}

func groupOf(driver string, d *pb.Device) deviceGroup {
	return deviceGroup{driver, StringAttribute(driver, d, "type"), KindOf(driver, d), d.AllowMultipleAllocations}
}

// update returns the index for a state, given the changes that lead there and the shared pools before them.
func (x gpuIndex) update(s *State, changes []Change, sharedBefore []*DevicePool) gpuIndex {
	cloned := false
	if slices.ContainsFunc(changes, func(c Change) bool { return c.Key.Kind == pb.Kind_KIND_DEVICE_TAINT_RULE }) {
		x.taintRules = readTaintRules(s)
	}
	for _, c := range changes {
		if c.Key == fact.SettingsKey {
			x.accelerators = newAccelerators(s.Settings().GetAccelerators())
		} else if c.Key.Kind == pb.Kind_KIND_RESOURCE_SLICE {
			if !cloned {
				x.census, cloned = maps.Collect(maps.All(x.census)), true
			}
			x.tally(c.Old.GetResourceSlice(), -1)
			x.tally(c.New.GetResourceSlice(), +1)
		}
	}
	if !slices.Equal(sharedBefore, s.devices.shared) {
		x.fromSharedPools = splitByNode(s.devices.shared)
	}
	return x
}

func (x gpuIndex) tally(slice *pb.ResourceSlice, n int) {
	for _, d := range slice.GetDevices() {
		group := groupOf(slice.Driver, d)
		if x.census[group] += n; x.census[group] == 0 {
			delete(x.census, group)
		}
	}
}

func splitByNode(pools []*DevicePool) map[string][]*DevicePool {
	byNode := map[string][]*DevicePool{}
	for _, pool := range pools {
		parts := map[string]*DevicePool{}
		for _, d := range pool.Devices {
			node := d.Reach().GetName()
			if node == "" {
				continue
			}
			if parts[node] == nil {
				parts[node] = &DevicePool{Driver: pool.Driver, Name: pool.Name, Complete: pool.Complete}
				byNode[node] = append(byNode[node], parts[node])
			}
			parts[node].Devices = append(parts[node].Devices, d)
		}
	}
	return byNode
}

// LocalPools returns the devices that only one node can use, by driver and pool.
func (s *State) LocalPools(n *Node) []*DevicePool {
	var pools []*DevicePool
	if own := s.NodeDevices(n.ID); own != nil {
		pools = own.Pools
	}
	if more := s.gpus.fromSharedPools[n.Name]; len(more) > 0 {
		pools = slices.SortedFunc(slices.Values(slices.Concat(pools, more)), CompareDevicePools)
	}
	return pools
}

// DeviceGPU says how a device counts. It is the zero value for one that is no GPU.
type DeviceGPU struct {
	Role GPURole
	// Name identifies the GPU in its pool. It is empty for a partition of an unknown one.
	Name string
}

// InPool returns an entry for each device of a pool.
func (a *Accelerators) InPool(pool *DevicePool) []DeviceGPU {
	gpus, hasParts := make([]DeviceGPU, len(pool.Devices)), false
	for i, d := range pool.Devices {
		if kind := KindOf(pool.Driver, d.Device); a.counts(pool.Driver, kind) && kind.Role == WholeGPU {
			gpus[i] = DeviceGPU{WholeGPU, d.Name}
		} else if a.counts(pool.Driver, kind) {
			gpus[i].Role, hasParts = kind.Role, true
		}
	}
	if !hasParts {
		return gpus
	}
	wholes := map[string]string{}
	for i, d := range slices.Backward(pool.Devices) {
		if gpus[i].Role == WholeGPU {
			for _, id := range GPUIdentifiers(pool.Driver, d.Device, WholeGPU) {
				wholes[id] = d.Name
			}
		}
	}
	for i, d := range pool.Devices {
		if gpus[i].Role == WholeGPU {
			continue
		}
		ids := GPUIdentifiers(pool.Driver, d.Device, gpus[i].Role)
		if known := slices.IndexFunc(ids, func(id string) bool { return wholes[id] != "" }); known >= 0 {
			gpus[i].Name = wholes[ids[known]]
		} else if len(ids) > 0 {
			gpus[i].Name = ids[0]
		}
	}
	return gpus
}

// publishedGPUs is a count of the GPUs in some pools. One is unavailable if any part of it is in use or tainted.
type publishedGPUs struct {
	countedWith      *Accelerators
	taintedBy        *taintRules
	all, unavailable uint32
	// byVendor is indexed as vendors is.
	byVendor [len(vendors)]uint32
}

func (s *State) published(pools []*DevicePool) *publishedGPUs {
	count := &publishedGPUs{countedWith: s.Accelerators(), taintedBy: s.gpus.taintRules}
	for _, pool := range pools {
		all, unavailable := sets.New[string](), sets.New[string]()
		for i, gpu := range s.Accelerators().InPool(pool) {
			if gpu.Name == "" {
				continue
			}
			all.Insert(gpu.Name)
			if d := &pool.Devices[i]; d.InUse() || slices.ContainsFunc(s.DeviceTaints(pool, d), Repels) {
				unavailable.Insert(gpu.Name)
			}
		}
		count.all, count.unavailable = count.all+uint32(len(all)), count.unavailable+uint32(len(unavailable))
		for i, v := range vendors {
			if v.driver == pool.Driver {
				count.byVendor[i] += uint32(len(all))
			}
		}
	}
	return count
}

// publishedOn returns nil for a node with no devices. It keeps its result with the node's devices, unless it rests on shared pools too.
func (s *State) publishedOn(n *Node) *publishedGPUs {
	own := s.NodeDevices(n.ID)
	switch {
	case s.gpus.fromSharedPools[n.Name] != nil:
		return s.published(s.LocalPools(n))
	case own == nil:
		return nil
	}
	count := own.gpus.Load()
	if count == nil || count.countedWith != s.Accelerators() || count.taintedBy != s.gpus.taintRules {
		count = s.published(own.Pools)
		own.gpus.Store(count)
	}
	return count
}

// NodeGPUs counts a node's GPUs, and those that are free: neither in use nor tainted. A node that both advertises GPUs and
// publishes them in slices is taken to describe the same ones twice, unless they are of two known vendors.
func (s *State) NodeGPUs(n *Node) (all, free uint32) {
	advertised, freeAdvertised := s.Accelerators().advertised(n)
	published := s.publishedOn(n)
	if published == nil || published.all == 0 {
		return advertised, freeAdvertised
	}
	all = max(advertised, published.all)
	if advertised > 0 {
		all = max(all, s.Accelerators().ofKnownVendors(n, published))
	}
	left := int64(all) - int64(advertised) + int64(freeAdvertised) - int64(published.unavailable)
	if own := s.NodeDevices(n.ID); own != nil {
		for _, pod := range own.Unallocated {
			left -= int64(s.awaitedGPUs(pod, n))
		}
	}
	return all, addGPUs(0, left)
}
