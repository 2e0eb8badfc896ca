package framework

import (
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/isoline-project/isoline/internal/amount"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// Emptied reports whether the snapshot leaves out every pod of the state.
func (s *Snapshot) Emptied() bool { return s.options.Empty }

// MayRelease reports whether [Snapshot.Released] can be true of any claim.
func (s *Snapshot) MayRelease() bool {
	return s.options.Empty || s.options.Gone != nil || len(s.removed) > 0
}

// Released reports whether an allocated ResourceClaim counts as unallocated, because the
// snapshot leaves out all the pods that use it.
func (s *Snapshot) Released(claim *pb.Fact) bool {
	if s.options.Empty || !s.MayRelease() {
		return s.options.Empty
	}
	consumers := claim.GetResourceClaim().GetReservedFor()
	return len(consumers) > 0 && !slices.ContainsFunc(consumers, func(c *pb.ClaimConsumer) bool { return s.Keeps(claim, c) })
}

// Keeps reports whether the snapshot counts a consumer of a ResourceClaim.
func (s *Snapshot) Keeps(claim *pb.Fact, consumer *pb.ClaimConsumer) bool {
	key := podKey{claim.Key.Namespace, consumer.Name, consumer.Uid}
	if consumer.Resource == "" && s.options.Gone != nil {
		return s.counts(s.existing(key))
	}
	return !s.options.Empty && !s.removed.Has(key)
}

// RemoveConsumer counts a pod as gone from the ResourceClaims that list it. It does nothing for one that counts as bound.
func (s *Snapshot) RemoveConsumer(namespace, name, uid string) {
	key := podKey{namespace, name, uid}
	if s.removed.Has(key) || s.counts(s.existing(key)) {
		return
	}
	if s.removed == nil {
		s.removed = sets.New[podKey]()
	}
	s.removed.Insert(key)
	s.undo = append(s.undo, func() { s.removed.Delete(key) })
}

// AwaitingDevices yields the pods on a node whose claims may not be allocated yet, in no order.
func (s *Snapshot) AwaitingDevices(node *model.Node) iter.Seq[*PodInfo] {
	return func(yield func(*PodInfo) bool) {
		if pods := s.State.UnallocatedPods(node.ID); len(pods) > 0 && !s.yieldBound(slices.Values(pods), yield) {
			return
		}
		if len(s.assumedOn) > 0 {
			slices.Values(s.assumedOn[node.Name])(yield)
		}
	}
}

// Copies returns how many pods it stands for.
func (p *PodInfo) Copies() int { return int(1 + p.extra) }

// DeviceBacked returns the nodes on which an extended resource is served by the devices of a
// DeviceClass, or nil if there are none. Those nodes have no limit on it in
// [NodeInfo.Available], and leave it to the filter for devices.
func (s *Snapshot) DeviceBacked(resource string) *roaring.Bitmap {
	if s.State.Count(pb.Kind_KIND_DEVICE_CLASS) == 0 {
		return nil
	}
	nodes, known := s.deviceBacked[resource]
	if !known {
		const maxCached = 64
		if s.deviceBacked == nil || len(s.deviceBacked) == maxCached {
			s.deviceBacked = map[string]*roaring.Bitmap{}
		}
		nodes = findDeviceBacked(s.State, resource)
		s.deviceBacked[resource] = nodes
	}
	return nodes
}

func findDeviceBacked(state *model.State, resource string) *roaring.Bitmap {
	if state.DeviceClassFor(resource) == "" {
		return nil
	}
	ids := slices.DeleteFunc(state.AllNodes().ToArray(), func(id uint32) bool {
		own := state.NodeDevices(id)
		hasDevices := own != nil && len(own.Pools) > 0 || len(state.SharedDevicePools()) > 0
		return !hasDevices || state.NodeByID(id).Fact.GetNode().GetAllocatable()[resource] > 0
	})
	if len(ids) == 0 {
		return nil
	}
	return roaring.BitmapOf(ids...)
}

// backedResource is a resource of the node cache, with its [Snapshot.DeviceBacked] nodes.
type backedResource struct {
	index int
	nodes *roaring.Bitmap
}

// noteDeviceBacked is called for each resource of the node cache.
func (s *Snapshot) noteDeviceBacked(index int) {
	if nodes := s.DeviceBacked(s.nodes.resources[index].Value()); nodes != nil {
		s.nodes.backed = append(s.nodes.backed, backedResource{index, nodes})
	}
}

func (s *Snapshot) liftDeviceBacked(n *NodeInfo) {
	for _, r := range s.nodes.backed {
		if r.nodes.Contains(n.ID) {
			n.Available[r.index] = amount.MaxCapacity
		}
	}
}

// ChangesNodes reports whether a change can alter a node of a cluster with no pods.
func ChangesNodes(c model.Change) bool {
	return c.Key.Kind == pb.Kind_KIND_NODE || c.Key.Kind == pb.Kind_KIND_RESOURCE_SLICE || c.Key.Kind == pb.Kind_KIND_DEVICE_CLASS
}

func (s *Snapshot) updateDeviceBacked(changes []model.Change) {
	if !slices.ContainsFunc(changes, ChangesNodes) {
		return
	}
	before := s.nodes.backed
	s.deviceBacked, s.nodes.backed = nil, nil
	for i := range s.nodes.resources {
		s.noteDeviceBacked(i)
	}
	if !slices.EqualFunc(before, s.nodes.backed, func(a, b backedResource) bool { return a.index == b.index && a.nodes.Equals(b.nodes) }) {
		s.nodes.pages = nil
	}
}
