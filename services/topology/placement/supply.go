package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/isoline-project/isoline/internal/fact"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/model"
)

// supply is where unbound claims can get volumes.
type supply struct {
	byClaim   map[*pb.PersistentVolumeClaim]*offer
	byContent map[string]*offer
	volumes   map[*pb.Fact]*freeVolume
	pools     map[string]*byNode[*pool]
}

// offer is the supply for claims that ask the same.
type offer struct {
	id      int
	class   string
	bytes   int64
	volumes byNode[*freeVolume]
	// provisioned is the nodes for which the class can make a volume.
	provisioned *roaring.Bitmap
	// pools is nil if the driver does not publish its capacity.
	pools *byNode[*pool]
}

// freeVolume is a PersistentVolume that a claim could be bound to.
type freeVolume struct {
	bytes int64
	nodes *roaring.Bitmap
	taken bool
}

// pool is a CSIStorageCapacity.
type pool struct {
	*pb.CSIStorageCapacity
	spent int64
}

// byNode lists items by the nodes that reach them. Those with few nodes are
// listed under each, so that a lookup does not pass every local disk.
type byNode[T any] struct {
	local map[uint32][]T
	wide  []reached[T]
}

type reached[T any] struct {
	item  T
	nodes *roaring.Bitmap
}

func (x *byNode[T]) add(item T, nodes *roaring.Bitmap) {
	const few = 8
	if nodes.GetCardinality() > few {
		x.wide = append(x.wide, reached[T]{item, nodes})
		return
	}
	if x.local == nil {
		x.local = map[uint32][]T{}
	}
	for id := range roaring.Values(nodes) {
		x.local[id] = append(x.local[id], item)
	}
}

// first returns the first local item of a node that is usable, and the first wide one.
func (x *byNode[T]) first(node uint32, usable func(T) bool) (local, wide T) {
	if i := slices.IndexFunc(x.local[node], usable); i >= 0 {
		local = x.local[node][i]
	}
	if i := slices.IndexFunc(x.wide, func(r reached[T]) bool { return usable(r.item) && r.nodes.Contains(node) }); i >= 0 {
		wide = x.wide[i].item
	}
	return local, wide
}

// offer returns the supply for an unbound claim, and whether it is for that claim alone.
func (st *storage) offer(key, uid string, claim *pb.PersistentVolumeClaim) (o *offer, special bool) {
	if st.supply.byClaim == nil {
		st.supply = supply{map[*pb.PersistentVolumeClaim]*offer{}, map[string]*offer{}, map[*pb.Fact]*freeVolume{}, map[string]*byNode[*pool]{}}
	}
	if claim.SelectedNode != "" {
		return st.newOffer(claim, nil), true
	}
	// Of several volumes set aside for one claim, the scheduler looks at any one.
	var aside []*roaring.Bitmap
	for f := range st.state.Lookup(model.VolumesByClaim, key) {
		if pv := f.GetPersistentVolume(); suits(f, claim) && (pv.Claim.Uid == "" || pv.Claim.Uid == uid) {
			aside = append(aside, st.freeVolume(f).nodes)
		}
	}
	if len(aside) > 0 {
		volume := &freeVolume{nodes: roaring.FastAnd(aside...)}
		o = st.newOffer(claim, nil)
		o.volumes.add(volume, volume.nodes)
		return o, true
	}
	if o := st.supply.byClaim[claim]; o != nil {
		return o, false
	}
	content := contentKey(claim)
	if o = st.supply.byContent[content]; o == nil {
		o = st.newOffer(claim, st.freeVolumes(claim))
		o.id = len(st.supply.byContent)
		st.supply.byContent[content] = o
	}
	st.supply.byClaim[claim] = o
	return o, false
}

// suits applies the tests that even a volume set aside for the claim must pass.
func suits(f *pb.Fact, claim *pb.PersistentVolumeClaim) bool {
	pv := f.GetPersistentVolume()
	return f.DeleteTime == nil && pv.StorageClass == claim.GetStorageClass() && pv.CapacityBytes >= claim.RequestBytes &&
		pv.Block == claim.Block && pv.AttributesClass == claim.AttributesClass
}

// freeVolumes returns the volumes that could serve a claim, smallest first.
func (st *storage) freeVolumes(claim *pb.PersistentVolumeClaim) []*pb.Fact {
	selector := labels.Everything()
	if claim.Selector != nil {
		selector = labelSelector(claim.Selector)
	}
	var found []*pb.Fact
	for f := range st.state.Lookup(model.FreeVolumesByClass, claim.GetStorageClass()) {
		lacks := func(mode string) bool { return !slices.Contains(f.GetPersistentVolume().AccessModes, mode) }
		if suits(f, claim) && !slices.ContainsFunc(claim.AccessModes, lacks) && selector.Matches(labels.Set(f.Labels)) {
			found = append(found, f)
		}
	}
	slices.SortStableFunc(found, func(a, b *pb.Fact) int {
		return cmp.Compare(a.GetPersistentVolume().CapacityBytes, b.GetPersistentVolume().CapacityBytes)
	})
	return found
}

func (st *storage) newOffer(claim *pb.PersistentVolumeClaim, volumes []*pb.Fact) *offer {
	o := &offer{class: claim.GetStorageClass(), bytes: claim.RequestBytes, provisioned: roaring.New()}
	for _, f := range volumes {
		volume := st.freeVolume(f)
		o.volumes.add(volume, volume.nodes)
	}
	class := st.class(o.class)
	if class.Provisioner == "" {
		return o
	}
	o.provisioned = st.reach(class.AllowedTopologies, skipFields)
	driver := st.state.Get(fact.Key{Kind: pb.Kind_KIND_CSI_DRIVER, Name: class.Provisioner})
	if !driver.GetCsiDriver().GetStorageCapacity() || o.bytes == 0 {
		return o
	}
	if o.pools = st.supply.pools[o.class]; o.pools == nil {
		o.pools = &byNode[*pool]{}
		for f := range st.state.Lookup(model.CapacitiesByClass, o.class) {
			body := f.GetCsiStorageCapacity()
			o.pools.add(&pool{CSIStorageCapacity: body}, st.state.Select(labelSelector(body.NodeTopology)))
		}
		st.supply.pools[o.class] = o.pools
	}
	return o
}

// freeVolume follows the scheduler, which picks the volume, in skipping matchFields.
func (st *storage) freeVolume(f *pb.Fact) *freeVolume {
	if st.supply.volumes[f] == nil {
		pv := f.GetPersistentVolume()
		if slices.ContainsFunc(pv.NodeAffinity.GetTerms(), func(t *pb.NodeSelectorTerm) bool { return len(t.MatchFields) > 0 }) {
			note(&st.warnings, fmt.Sprintf("the free volume %s names its node in matchFields, which the scheduler skips: it may be bound for a pod on another node", f.Key.Name))
		}
		st.supply.volumes[f] = &freeVolume{bytes: pv.CapacityBytes, nodes: st.reach(pv.NodeAffinity, skipFields)}
	}
	return st.supply.volumes[f]
}

// holds follows the scheduler for a pool's first volume, and subtracts from then on.
func (p *pool) holds(bytes int64) bool {
	largest := cmp.Or(p.MaximumVolumeBytes, p.CapacityBytes)
	return largest != nil && *largest >= bytes && (p.spent == 0 || p.CapacityBytes == nil || *p.CapacityBytes-p.spent >= bytes)
}

// source returns the smallest free volume that a node reaches, or else the pool
// for a new one, if pools are known. Failing that it returns a cause.
func (o *offer) source(node uint32) (*freeVolume, *pool, pb.CauseType) {
	local, wide := o.volumes.first(node, func(v *freeVolume) bool { return !v.taken })
	switch {
	case local != nil && (wide == nil || local.bytes <= wide.bytes):
		return local, nil, 0
	case wide != nil:
		return wide, nil, 0
	case !o.provisioned.Contains(node):
		return nil, nil, pb.CauseType_CAUSE_TYPE_NO_VOLUME
	case o.pools == nil:
		return nil, nil, 0
	}
	if p := cmp.Or(o.pools.first(node, func(p *pool) bool { return p.holds(o.bytes) })); p != nil {
		return nil, p, 0
	}
	return nil, nil, pb.CauseType_CAUSE_TYPE_STORAGE_CAPACITY
}

// shares reports whether a claim that is in use can take one more pod on a node.
func (c *claim) shares(node uint32) bool {
	switch {
	case c.onePod:
		return false
	case c.oneNode:
		return node == c.node
	case c.volume != nil:
		return c.volume.nodes.Contains(node)
	default:
		return c.offer == nil || c.offer.provisioned.Contains(node)
	}
}

func (st *storage) check(v *volumes, s *slot, out *verdict) bool {
	for _, c := range v.uses {
		if c.users > 0 && !c.shares(s.ID) && out.fail(pb.CauseType_CAUSE_TYPE_CLAIM_IN_USE, c.name) {
			return false
		}
	}
	return st.checkPending(v.pending, s.ID, out)
}

// checkPending finds a source for the first claim, and keeps it from the rest.
func (st *storage) checkPending(pending []*claim, node uint32, out *verdict) bool {
	if len(pending) == 0 {
		return true
	}
	if c := pending[0]; c.users == 0 {
		switch volume, p, lack := c.offer.source(node); {
		case volume != nil:
			volume.taken = true
			defer func() { volume.taken = false }()
		case p != nil && st.gang:
			p.spent += c.offer.bytes
			defer func() { p.spent -= c.offer.bytes }()
		case lack == pb.CauseType_CAUSE_TYPE_NO_VOLUME && out.fail(lack, c.name),
			lack == pb.CauseType_CAUSE_TYPE_STORAGE_CAPACITY && out.fail(lack, c.offer.class):
			return false
		}
	}
	return st.checkPending(pending[1:], node, out)
}

// take gives a pod's claims their volumes on a node.
func (st *storage) take(v *volumes, node uint32) {
	for _, c := range v.pending {
		if c.users > 0 {
			continue
		}
		volume, p, _ := c.offer.source(node)
		if !c.private {
			c.volume = volume
		}
		if volume != nil {
			volume.taken = true
			st.undo = append(st.undo, func() { volume.taken = false })
		} else if p != nil {
			p.spent += c.offer.bytes
			st.undo = append(st.undo, func() { p.spent -= c.offer.bytes })
		}
	}
	for _, c := range v.uses {
		if c.users++; c.users == 1 {
			c.node = node
		}
		st.undo = append(st.undo, func() { c.users-- })
	}
}
