package model

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// DevicePool is the devices of one driver's pool, with the claims that use them.
type DevicePool struct {
	Driver, Name string
	// Slices is those of the pool's highest generation, by name. Of a pool whose slices each
	// name a node and have no counters, every node gets only its own.
	Slices []*pb.Fact
	// Complete is false while that generation lacks a slice. Nothing is then allocated from the pool.
	Complete bool
	// Devices is those of the slices, in order.
	Devices []Device
}

// Device is a device of a pool.
type Device struct {
	*pb.Device
	Slice *pb.ResourceSlice
	// Uses is the allocations of the device, by claim. A claim's pods are in its ReservedFor.
	Uses []DeviceUse
}

// DeviceUse is one claim's allocation of a device.
type DeviceUse struct {
	*pb.AllocatedDevice
	Claim *pb.Fact
}

// InUse reports whether a claim has the device or a share of it, for more than administrative access.
func (d *Device) InUse() bool {
	return slices.ContainsFunc(d.Uses, func(use DeviceUse) bool { return !use.AdminAccess })
}

// Reach returns the nodes that can use the device, or nil if none can.
func (d *Device) Reach() *pb.NodeSelection { return cmp.Or(d.Slice.Nodes, d.Nodes) }

// NodeDevices is the devices of one node.
type NodeDevices struct {
	// Pools is those that only this node can use, by driver and name.
	Pools []*DevicePool
	// Unallocated is the node's running pods that ask for devices which no claim shows yet.
	// Pods and claims arrive on separate watches.
	Unallocated []*pb.Fact

	gpus atomic.Pointer[publishedGPUs]

	mu      sync.Mutex
	digests [8]struct{ key, value uint64 }
	oldest  uint8
}

// Digest remembers a few values that are worked out from the pools, each under a key other
// than zero. It may be called from any goroutine.
func (d *NodeDevices) Digest(key uint64, compute func() uint64) uint64 {
	d.mu.Lock()
	for i := range d.digests {
		if d.digests[i].key == key {
			value := d.digests[i].value
			d.mu.Unlock()
			return value
		}
	}
	d.mu.Unlock()
	value := compute()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.digests[d.oldest].key, d.digests[d.oldest].value = key, value
	d.oldest = (d.oldest + 1) % uint8(len(d.digests))
	return value
}

// NodeDevices returns the devices of the node with an id. It is nil if the node has no pool of
// its own and no unallocated pod. It is a new value whenever either has changed.
func (s *State) NodeDevices(id uint32) *NodeDevices {
	if int(id) >= len(s.devices.byNode) {
		return nil
	}
	return s.devices.byNode[id]
}

// UnallocatedPods returns [NodeDevices.Unallocated] for the node with an id. It is much quicker than
// reading that of every node, since few have any.
func (s *State) UnallocatedPods(id uint32) []*pb.Fact {
	if int(id) >= len(s.devices.unallocated) || !s.devices.unallocated[id] {
		return nil
	}
	return s.devices.byNode[id].Unallocated
}

// SharedDevicePools returns the pools that belong to no one node, by driver and name.
func (s *State) SharedDevicePools() []*DevicePool { return s.devices.shared }

// CompareDevicePools orders pools by driver and name.
func CompareDevicePools(a, b *DevicePool) int {
	return cmp.Or(strings.Compare(a.Driver, b.Driver), strings.Compare(a.Name, b.Name))
}

// deviceTable is never changed once it is published.
type deviceTable struct {
	byNode []*NodeDevices
	// unallocated says, by node id, whether there are any [NodeDevices.Unallocated].
	unallocated []bool
	shared      []*DevicePool
	digests     *digestTables
}

func poolKey(driver, pool string) string { return driver + "/" + pool }

// poolsOf returns the pool of a slice, or those from which a claim has devices.
func poolsOf(f *pb.Fact) (keys []string) {
	if slice := f.GetResourceSlice(); slice != nil && f.Key.Kind == pb.Kind_KIND_RESOURCE_SLICE {
		keys = append(keys, poolKey(slice.Driver, slice.Pool))
	} else if f.Key.Kind == pb.Kind_KIND_RESOURCE_CLAIM {
		for _, d := range f.GetResourceClaim().GetAllocation().GetDevices() {
			keys = append(keys, poolKey(d.Driver, d.Pool))
		}
	}
	return slices.Compact(keys)
}

// update returns the table for a state, given the changes that lead there.
func (t deviceTable) update(s *State, changes []Change) deviceTable {
	if s.Count(pb.Kind_KIND_RESOURCE_SLICE) == 0 {
		return deviceTable{}
	}
	pools, nodes := s.touchedByDevices(changes)
	if t.byNode == nil { // the first slices have come
		for node := range s.Nodes(s.AllNodes()) {
			nodes.Insert(node.Name)
		}
	}
	if len(pools)+len(nodes) == 0 && t.byNode != nil {
		return t
	}

	built := builtPools{}
	next := deviceTable{
		byNode: make([]*NodeDevices, len(s.nodes.byID)), unallocated: make([]bool, len(s.nodes.byID)),
		shared: slices.DeleteFunc(slices.Clone(t.shared), func(p *DevicePool) bool { return pools.Has(poolKey(p.Driver, p.Name)) }),
	}
	copy(next.byNode, t.byNode)
	copy(next.unallocated, t.unallocated)
	for key := range pools {
		if shared := built.get(s, key)[""]; shared != nil {
			next.shared = append(next.shared, shared)
		}
		for slice := range s.Lookup(SlicesByPool, key) {
			nodes.Insert(slice.GetResourceSlice().GetNodes().GetName())
		}
	}
	slices.SortFunc(next.shared, CompareDevicePools)
	for name := range nodes {
		if node := s.Node(name); node != nil {
			own := s.buildNodeDevices(node, built)
			next.byNode[node.ID], next.unallocated[node.ID] = own, own != nil && len(own.Unallocated) > 0
		}
	}
	for id, node := range s.nodes.byID {
		if node == nil {
			next.byNode[id], next.unallocated[id] = nil, false
		}
	}
	next.digests = t.digests.inherit(t.byNode, next.byNode)
	return next
}

// touchedByDevices returns the pools that some changes bear on, and the nodes besides those of the pools.
func (s *State) touchedByDevices(changes []Change) (pools, nodes sets.Set[string]) {
	pools, nodes = sets.New[string](), sets.New[string]()
	for _, c := range changes {
		for _, f := range []*pb.Fact{c.Old, c.New} {
			switch f.GetKey().GetKind() {
			case pb.Kind_KIND_NODE:
				nodes.Insert(c.Key.Name)
			case pb.Kind_KIND_POD:
				if spec := runningSpec(f); AsksForDevices(spec) {
					nodes.Insert(f.GetPod().NodeName)
				}
			case pb.Kind_KIND_RESOURCE_SLICE:
				pools.Insert(poolsOf(f)...)
				nodes.Insert(f.GetResourceSlice().GetNodes().GetName())
			case pb.Kind_KIND_RESOURCE_CLAIM:
				pools.Insert(poolsOf(f)...)
				nodes.Insert(s.nodesUsing(f)...)
			}
		}
	}
	nodes.Delete("")
	return pools, nodes
}

// builtPools has the parts of each pool by node name. A shared pool is under "".
type builtPools map[string]map[string]*DevicePool

func (b builtPools) get(s *State, key string) map[string]*DevicePool {
	if b[key] == nil {
		b[key] = s.buildPool(key)
	}
	return b[key]
}

func (s *State) buildPool(key string) map[string]*DevicePool {
	var current []*pb.Fact
	for f := range s.Lookup(SlicesByPool, key) {
		generation := f.GetResourceSlice().PoolGeneration
		if len(current) == 0 || generation > current[0].GetResourceSlice().PoolGeneration {
			current = []*pb.Fact{f}
		} else if generation == current[0].GetResourceSlice().PoolGeneration {
			current = append(current, f)
		}
	}
	uses := map[string][]DeviceUse{}
	for claim := range s.Lookup(ResourceClaimsByPool, key) {
		for _, d := range claim.GetResourceClaim().Allocation.Devices {
			if poolKey(d.Driver, d.Pool) == key {
				uses[d.Device] = append(uses[d.Device], DeviceUse{d, claim})
			}
		}
	}

	parts, shared := map[string]*DevicePool{}, isShared(current)
	for _, f := range current {
		slice := f.GetResourceSlice()
		node := slice.Nodes.GetName()
		if shared {
			node = ""
		}
		if parts[node] == nil {
			parts[node] = &DevicePool{Driver: slice.Driver, Name: slice.Pool, Complete: slice.PoolSliceCount == int64(len(current))}
		}
		pool := parts[node]
		pool.Slices, pool.Devices = append(pool.Slices, f), slices.Grow(pool.Devices, len(slice.Devices))
		for _, d := range slice.Devices {
			pool.Devices = append(pool.Devices, Device{d, slice, uses[d.Name]})
		}
	}
	return parts
}

// isShared reports whether several nodes may compete for the devices or counters of a pool's slices.
func isShared(pool []*pb.Fact) bool {
	var severalNodes, counters bool
	for _, f := range pool {
		slice := f.GetResourceSlice()
		if slice.Nodes.GetName() == "" {
			return true
		}
		severalNodes = severalNodes || slice.Nodes.Name != pool[0].GetResourceSlice().Nodes.Name
		counters = counters || len(slice.SharedCounters) > 0
	}
	return severalNodes && counters
}

func (s *State) buildNodeDevices(node *Node, built builtPools) *NodeDevices {
	d := &NodeDevices{}
	for f := range s.Lookup(SlicesByNode, node.Name) {
		if pool := built.get(s, poolsOf(f)[0])[node.Name]; pool != nil && !slices.Contains(d.Pools, pool) {
			d.Pools = append(d.Pools, pool)
		}
	}
	slices.SortFunc(d.Pools, CompareDevicePools)
	for pod := range s.Lookup(PodsByNode, node.Name) {
		if s.lacksAllocation(pod, node) {
			d.Unallocated = append(d.Unallocated, pod)
		}
	}
	if len(d.Pools)+len(d.Unallocated) == 0 {
		return nil
	}
	return d
}
